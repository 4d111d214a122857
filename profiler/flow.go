package profiler

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/deferfuse/forecast"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/profiler/loops"
)

// Flow is a cell's work as one graph: its launches in order, and what passes between them. A loop
// has only one round of each kind.
type Flow struct {
	// Programs has each executable once for each place that it was launched from, with the lines and modules of that place.
	Programs []Program    `json:"programs"`
	Launches []FlowLaunch `json:"launches"`
	Loops    []loops.Loop `json:"loops"`
	// Omitted counts the launches whose programs there was no room for.
	Omitted int `json:"omitted"`
	// Forecast is set for a cell that launched its ops one by one.
	Forecast *Forecast `json:"forecast,omitempty"`
}

// FlowLaunch is a launch in a Flow.
type FlowLaunch struct {
	// Program indexes the flow's.
	Program int    `json:"program"`
	Reason  string `json:"reason"`
	// Inputs says where each of the program's inputs comes from.
	Inputs []Source `json:"inputs"`
	// Names has the results that have any.
	Names []Name `json:"names,omitempty"`
	// Fates has one for each kernel, if the forecast covers this launch.
	Fates []Fate `json:"fates,omitempty"`
}

// Source is a node of an earlier launch. If Launch is -1, it is instead the buffer that has an ID, which
// an earlier cell or a transfer has made.
type Source struct {
	Launch int   `json:"launch"`
	Buffer int64 `json:"buffer,omitempty"`
	Name
}

// Name is what the user calls a node's buffer.
type Name struct {
	Node      int    `json:"node"`
	Owner     string `json:"owner,omitempty"`
	Parameter bool   `json:"parameter,omitempty"`
}

// Forecast is what fuse mode would have made of a cell, by gotpu's own compiler.
type Forecast struct {
	// Covered counts the cell's launches that it is of, and Replaced their kernels. Only a very long cell has more.
	Covered  int `json:"covered"`
	Replaced int `json:"replaced"`
	// Launches and Kernels count what would run in their place.
	Launches int   `json:"launches"`
	Kernels  int   `json:"kernels"`
	Flow     *Flow `json:"flow"`
	// Joins describes the kernels that the cell's would become.
	Joins []Join `json:"joins"`
}

// Join is a kernel of a forecast.
type Join struct {
	Kind  string `json:"kind"`
	Shape string `json:"shape"`
	// Ops has the short names of its first ops.
	Ops []string `json:"ops"`
	Cut string   `json:"cut"`
}

// Fate is what fuse mode would do with a kernel's result.
type Fate struct {
	// Join is the index of the kernel that would compute it, or -1 if nothing would.
	Join int `json:"join"`
	// Stored is set if it would still be written to HBM.
	Stored bool `json:"stored,omitempty"`
}

// maxJoinOps bounds a Join's Ops.
const maxJoinOps = 12

// wholeFlowOf reports a log's flow, with its forecast if it has one.
func wholeFlowOf(log *event.Snapshot) *Flow {
	r, kept := flowOf(&log.Flow, log.Chip)
	r.Omitted += log.Unattributed
	if !slices.ContainsFunc(r.Launches, func(l FlowLaunch) bool { return event.Eager(l.Reason) }) {
		return r
	}
	fused := forecast.Fuse(&log.Flow, log.Chip)
	f := &Forecast{Covered: fused.Covered, Launches: len(fused.Flow.Launches), Joins: []Join{}}
	f.Flow, _ = flowOf(fused.Flow, log.Chip)
	for _, t := range fused.Flow.Tallies {
		f.Kernels += t.Count * len(t.Executable.Kernels)
	}
	for launch := range fused.Covered {
		f.Replaced += len(log.Flow.Program(launch).Executable.Kernels)
	}
	joins := joinTable{forecast: f, byKernel: map[kernelOfProgram]int{}, byText: map[string]int{}}
	for i, launch := range kept {
		if launch >= fused.Covered {
			break
		}
		for _, k := range log.Flow.Program(launch).Executable.Kernels {
			p, kernel, stored := fused.Kernel(launch, k.Nodes[len(k.Nodes)-1])
			r.Launches[i].Fates = append(r.Launches[i].Fates, Fate{Join: joins.indexOf(p, kernel), Stored: stored})
		}
	}
	r.Forecast = f
	return r
}

type kernelOfProgram struct {
	program *event.Program
	kernel  int
}

// A joinTable adds to a forecast's Joins those that it lacks.
type joinTable struct {
	forecast *Forecast
	byKernel map[kernelOfProgram]int
	byText   map[string]int
}

func (t joinTable) indexOf(p *event.Program, kernel int) int {
	if p == nil {
		return -1
	}
	if index, known := t.byKernel[kernelOfProgram{program: p, kernel: kernel}]; known {
		return index
	}
	k := &p.Executable.Kernels[kernel]
	var ops []Op
	var last *event.Site
	for _, node := range slices.Sorted(slices.Values(k.Nodes)) {
		if site := p.Sites[node]; site != nil && site != last {
			ops = append(ops, Op{Name: site.Op, Backward: site.Backward})
			last = site
		}
	}
	j := Join{Kind: k.Kind(), Shape: p.Executable.Buffers[p.Executable.Result(kernel)].String(), Ops: OpNames(ops, maxJoinOps), Cut: k.Cut}
	text := j.Kind + j.Shape + strings.Join(j.Ops, " ") + j.Cut
	if _, known := t.byText[text]; !known {
		t.byText[text] = len(t.forecast.Joins)
		t.forecast.Joins = append(t.forecast.Joins, j)
	}
	t.byKernel[kernelOfProgram{program: p, kernel: kernel}] = t.byText[text]
	return t.byText[text]
}

// foldFlow returns the launches that stand for all, and the loops among them.
func foldFlow(f *event.Flow) (kept []int, found []loops.Loop) {
	order, programs, places := make([]int32, len(f.Launches)), make([]loops.Program, len(f.Tallies)), map[uint64]int{}
	for i, l := range f.Launches {
		order[i] = l.Program
	}
	for i, t := range f.Tallies {
		programs[i] = loops.Program{Calls: map[int]int{}, Launches: t.Count}
		var last *event.Site
		for _, site := range t.Sites {
			if site == nil || site == last {
				continue
			}
			last = site
			hash := site.Hash()
			if _, known := places[hash]; !known {
				places[hash] = len(places)
			}
			programs[i].Calls[places[hash]]++
		}
	}
	return loops.Fold(order, programs)
}

// flowOf also returns which of f's launches the report has.
func flowOf(f *event.Flow, chip hbm.Chip) (r *Flow, kept []int) {
	kept, found := foldFlow(f)
	r = &Flow{Programs: []Program{}, Launches: make([]FlowLaunch, len(kept)), Loops: append([]loops.Loop{}, found...)}
	roles := map[int64]event.Role{}
	for _, n := range f.Notes {
		if role := f.NoteRole(n); role.Name != "" {
			roles[n.Buffer] = role
		}
	}
	nameOf := func(buffer int64, node int) Name {
		if role, named := roles[buffer]; named {
			return Name{Node: node, Owner: role.Owner(), Parameter: role.Kind == event.Parameter}
		}
		return Name{Node: node}
	}
	// What a launch that is left out has made comes from the latest of the same program that is kept.
	index, latest := map[int32]int{}, map[int32]int{}
	sourceOf := func(buffer int64) Source {
		maker, output := f.Maker(buffer)
		if maker >= 0 {
			launch, found := slices.BinarySearch(kept, maker)
			if !found {
				launch, found = latest[f.Launches[maker].Program]
			}
			if found {
				return Source{Launch: launch, Name: Name{Node: f.Program(maker).Executable.Outputs[output]}}
			}
		}
		return Source{Launch: -1, Buffer: buffer, Name: nameOf(buffer, 0)}
	}
	for i, launch := range kept {
		l, p := f.Launches[launch], f.Program(launch)
		_, described := index[l.Program]
		if !described {
			index[l.Program] = len(r.Programs)
			r.Programs = append(r.Programs, programOf(p, chip))
			r.Programs[index[l.Program]].Launches = f.Tallies[l.Program].Count
		}
		own := FlowLaunch{Program: index[l.Program], Reason: f.Reason(launch), Inputs: make([]Source, p.Executable.Params)}
		for n, buffer := range f.Inputs(launch) {
			own.Inputs[n] = sourceOf(buffer)
		}
		for output, node := range p.Executable.Outputs {
			name := nameOf(l.First+int64(output), node)
			if name.Owner == "" && !described { // since a program has the names of its first launch
				name.Owner = p.Names[p.Graph.Outputs[output]]
			}
			if name.Owner != "" {
				own.Names = append(own.Names, name)
			}
		}
		r.Launches[i] = own
		latest[l.Program] = i
	}
	for i, t := range f.Tallies {
		if _, described := index[int32(i)]; !described {
			r.Omitted += t.Count
		}
	}
	return r, kept
}

// FlowOfPrograms puts programs side by side, each launched once, when there is no telling what passed between them.
func FlowOfPrograms(programs ...Program) *Flow {
	f := &Flow{Programs: programs}
	var buffers int64
	for i, p := range programs {
		l := FlowLaunch{Program: i, Reason: p.Reason}
		for node, n := range p.Nodes {
			if node < p.Inputs() {
				buffers++
				l.Inputs = append(l.Inputs, Source{Launch: -1, Buffer: buffers, Name: Name{Owner: n.Name}})
			} else if n.Name != "" {
				l.Names = append(l.Names, Name{Node: node, Owner: n.Name})
			}
		}
		f.Launches = append(f.Launches, l)
	}
	return f
}

// maxFlowSize bounds the nodes, edges and ops of a flow's launches together. No session makes that many.
const maxFlowSize = 1 << 22

// Check returns an error unless a view can follow all of the indices in a flow that was read from a file. The
// function checks those within a program.
func (f *Flow) Check(wellFormed func(Program) bool) error {
	if f == nil {
		return nil
	}
	sizes := make([]int, len(f.Programs))
	for i, p := range f.Programs {
		if !wellFormed(p) {
			return fmt.Errorf("program %d names a node or an op that it does not have", i)
		}
		for _, n := range p.Nodes {
			sizes[i] += 1 + len(n.Inputs) + len(n.Ops)
		}
		for _, c := range p.Calls {
			sizes[i] += 1 + len(c.Inputs) + len(c.Reads) + len(c.Kernels)
		}
	}
	size := 0
	for i, l := range f.Launches {
		if !f.launchIsWellFormed(i) {
			return fmt.Errorf("launch %d names something that it does not have", i)
		}
		size += sizes[l.Program]
	}
	switch {
	case size > maxFlowSize:
		return errors.New("its launches are too large together")
	case !loopsAreWellFormed(f.Loops, 0, len(f.Launches)):
		return errors.New("its loops overlap, or have launches that it does not")
	case f.Forecast == nil:
		return nil
	case f.Forecast.Flow == nil:
		return errors.New("its forecast has no flow")
	}
	return f.Forecast.Flow.Check(wellFormed)
}

func (f *Flow) launchIsWellFormed(launch int) bool {
	l := f.Launches[launch]
	if l.Program < 0 || l.Program >= len(f.Programs) {
		return false
	}
	p := f.Programs[l.Program]
	hasNode := func(p Program, node int) bool { return node >= 0 && node < len(p.Nodes) }
	badSource := func(s Source) bool {
		return s.Launch < -1 || s.Launch >= launch || s.Launch >= 0 && !hasNode(f.Programs[f.Launches[s.Launch].Program], s.Node)
	}
	badFate := func(fate Fate) bool { return f.Forecast == nil || fate.Join < -1 || fate.Join >= len(f.Forecast.Joins) }
	return len(l.Inputs) == p.Inputs() && (len(l.Fates) == 0 || len(l.Fates) == len(p.Nodes)-len(l.Inputs)) &&
		!slices.ContainsFunc(l.Inputs, badSource) && !slices.ContainsFunc(l.Fates, badFate) &&
		!slices.ContainsFunc(l.Names, func(n Name) bool { return !hasNode(p, n.Node) })
}

func loopsAreWellFormed(all []loops.Loop, start, end int) bool {
	for _, l := range all {
		if l.Typical < 0 || l.Typical >= len(l.Kinds) || l.Start() < start {
			return false
		}
		start = l.Start()
		for _, kind := range l.Kinds {
			if kind.Start != start || kind.End <= start || kind.End > end || !loopsAreWellFormed(kind.Loops, kind.Start, kind.End) {
				return false
			}
			start = kind.End
		}
	}
	return true
}
