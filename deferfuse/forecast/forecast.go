// Package forecast works out what fuse mode would have launched, for a cell that ran in strict or debug mode.
//
// It plays the cell's flow again. Each launch joins its device's pending graph, which ends where fuse mode would
// end it: when the host reads a pending value, when ops repeat, and at each flush that all modes share. The graph's
// outputs are the values that are still held then. The real compiler makes its kernels.
//
// Fuse mode also learns: a local that it has fused away, and that is read after all, is recomputed once and stored
// from then on. The forecast is of those later rounds.
//
// Debug mode calls a compiled function plainly, so its forecast is of the cell without Compile.
package forecast

import (
	"github.com/gotpu/gotpu/deferfuse/internal/period"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// maxCompiled bounds the primitives that one forecast compiles. It covers no launch after that.
const maxCompiled = 1 << 18

// Forecast is a cell as fuse mode would have run it.
type Forecast struct {
	// Flow's programs have no keys, but for those that the cell really launched.
	Flow *event.Flow
	// Covered counts the cell's launches, from its first, that Flow stands for.
	Covered int

	places []place
}

// A place is where one of the cell's launches is in a joined graph.
type place struct {
	graph  *joined
	member int
}

// Kernel returns the kernel that would compute a node of a launch's graph, and whether that node would be
// its result, and so be written to HBM. The program is nil if nothing would need the node.
func (f *Forecast) Kernel(launch, node int) (p *event.Program, kernel int, stored bool) {
	at := f.places[launch]
	node = int(at.graph.nodeOf[at.member][node])
	if node < 0 || at.graph.kernelOf[node] < 0 {
		return nil, 0, false
	}
	p, kernel = at.graph.program, int(at.graph.kernelOf[node])
	nodes := p.Executable.Kernels[kernel].Nodes
	return p, kernel, nodes[len(nodes)-1] == node
}

// A value is an output of one of the cell's launches.
type value struct {
	// lastRead is the last launch that reads it.
	lastRead int32
	// launch and output say where it is made.
	launch, output int32
	// wanted is set if the runtime would know that it is needed. Any other is left to the collector.
	wanted   bool
	released bool
	// id is its buffer's in the forecast, or 0 while it is pending.
	id int64
}

// A device is the work that fuse mode would have pending.
type device struct {
	number     int32
	launches   []int
	primitives int
	repeats    period.Finder
}

// A player goes through a flow in order of time.
type player struct {
	flow *event.Flow
	chip hbm.Chip
	// values has every launch's outputs in turn, and firstValue each launch's first.
	values     []value
	firstValue []int
	// reads has each launch's inputs, as indices into values, or -1.
	reads [][]int32

	devices []*device
	// units has the hashes of each program's ops, once they are known.
	units    [][]uint64
	graphs   map[string]*joined
	compiled int

	result event.FlowBuilder
	// The forecast's buffers have IDs from firstID on, which is after those of the cell's that it names.
	firstID, nextID int64
	places          []place
}

// Fuse forecasts a flow.
func Fuse(flow *event.Flow, chip hbm.Chip) *Forecast {
	p := newPlayer(flow, chip)
	notes, covered := flow.Notes, 0
	for ; covered < flow.Unbroken && p.compiled < maxCompiled; covered++ {
		for ; len(notes) > 0 && notes[0].Time < flow.Launches[covered].First; notes = notes[1:] {
			p.playNote(notes[0])
		}
		p.playLaunch(covered)
	}
	for ; len(notes) > 0 && covered == len(flow.Launches); notes = notes[1:] {
		p.playNote(notes[0])
	}
	p.flushAll(event.ReasonCellEnd)
	p.copyNames()
	p.result.Unbroken = len(p.result.Launches)
	return &Forecast{Flow: &p.result.Flow, Covered: covered, places: p.places}
}

func newPlayer(flow *event.Flow, chip hbm.Chip) *player {
	n := flow.Unbroken
	p := &player{
		flow: flow, chip: chip, firstValue: make([]int, n), reads: make([][]int32, n), places: make([]place, n),
		units: make([][]uint64, len(flow.Tallies)), graphs: map[string]*joined{},
	}
	// Until a cell has ended, there is no telling what it has left to the collector.
	ended := false
	for _, note := range flow.Notes {
		ended = ended || note.Kind == event.Flushed && flow.NoteReason(note) == event.ReasonCellEnd
	}
	for launch := range n {
		inputs := flow.Inputs(launch)
		p.reads[launch] = make([]int32, len(inputs))
		for i, buffer := range inputs {
			p.reads[launch][i] = int32(p.indexOf(buffer))
			if v := p.valueOf(buffer); v != nil {
				v.lastRead = int32(launch)
			}
		}
		p.firstValue[launch] = len(p.values)
		outputs := len(flow.Program(launch).Graph.Outputs)
		for output := range outputs {
			p.values = append(p.values, value{launch: int32(launch), output: int32(output), wanted: !ended})
		}
		p.firstID = flow.Launches[launch].First + int64(outputs)
	}
	p.nextID = p.firstID
	for _, note := range flow.Notes {
		if v := p.valueOf(note.Buffer); v != nil && note.Kind != event.Named {
			v.wanted = true
		}
	}
	return p
}

// indexOf returns a buffer's index in values, or -1.
func (p *player) indexOf(buffer int64) int {
	launch, output := p.flow.Maker(buffer)
	if launch < 0 || launch >= len(p.firstValue) {
		return -1
	}
	return p.firstValue[launch] + output
}

func (p *player) valueOf(buffer int64) *value {
	if i := p.indexOf(buffer); i >= 0 {
		return &p.values[i]
	}
	return nil
}

func (p *player) deviceOf(launch int) *device {
	number := p.flow.Launches[launch].Device
	for _, d := range p.devices {
		if d.number == number {
			return d
		}
	}
	d := &device{number: number}
	p.devices = append(p.devices, d)
	return d
}

func (p *player) playNote(n event.Note) {
	v := p.valueOf(n.Buffer)
	switch {
	case n.Kind == event.Flushed:
		p.flushAll(p.flow.NoteReason(n))
	case v == nil:
	case n.Kind == event.Released:
		v.released = true
	case n.Kind == event.Needed && v.id == 0:
		p.flushAndForget(p.deviceOf(int(v.launch)), p.flow.NoteReason(n))
	}
}

func (p *player) playLaunch(launch int) {
	own, program, reason := p.deviceOf(launch), p.flow.Program(launch), p.flow.Reason(launch)
	for _, d := range p.devices {
		if d.repeats.Cut() {
			p.flush(d, event.ReasonRepeated)
		}
	}
	// A padded graph's parameters have other shapes than their buffers, so it joins no other.
	alone := program.Padded || reason == event.ReasonCompiled
	if alone {
		p.flushAndForget(own, reason)
	} else if own.primitives >= period.MaxPending {
		p.flush(own, event.ReasonLimit)
	}
	own.launches = append(own.launches, launch)
	own.primitives += len(program.Graph.Nodes) - program.Executable.Params
	if alone || !event.Eager(reason) {
		p.flushAndForget(own, reason)
		return
	}
	for _, hash := range p.unitsOf(launch) {
		own.repeats.Add(hash)
	}
}

// unitsOf hashes the primitives and types of each op of a launch.
func (p *player) unitsOf(launch int) []uint64 {
	units, program := &p.units[p.flow.Launches[launch].Program], p.flow.Program(launch)
	if *units != nil {
		return *units
	}
	var last *event.Site
	for i, n := range program.Graph.Nodes {
		if program.Sites[i] == nil {
			continue
		}
		if program.Sites[i] != last {
			*units = append(*units, 0)
			last = program.Sites[i]
		}
		hash := &(*units)[len(*units)-1]
		*hash = ir.SplitMix(*hash, uint64(n.Prim)<<8|uint64(n.Type.DType))
		for _, size := range n.Type.Dims {
			*hash = ir.SplitMix(*hash, uint64(size))
		}
	}
	return *units
}

func (p *player) flushAll(reason string) {
	for _, d := range p.devices {
		p.flushAndForget(d, reason)
	}
}

// flushAndForget also ends the search for a period.
func (p *player) flushAndForget(d *device, reason string) {
	p.flush(d, reason)
	d.repeats.Reset()
}

// flush adds a device's pending graph to the result.
func (p *player) flush(d *device, reason string) {
	if len(d.launches) == 0 {
		return
	}
	plan := p.planOf(d.launches, reason == event.ReasonRepeated)
	g := p.graphs[string(plan.identity)]
	if g == nil {
		g = p.join(plan)
		p.graphs[string(plan.identity)] = g
	}
	for member, launch := range d.launches {
		p.places[launch] = place{graph: g, member: member}
	}
	d.launches, d.primitives = d.launches[:0], 0
	if g.program == nil {
		return
	}
	p.result.Tallies[g.program.Index].Count++
	p.result.AddLaunch(event.FlowLaunch{First: p.nextID, Program: int32(g.program.Index), Device: d.number}, reason)
	for _, outside := range g.params {
		buffer := plan.outside[outside]
		if v := p.valueOf(buffer); v != nil && v.id != 0 {
			buffer = v.id
		}
		p.result.AddInput(buffer)
	}
	for _, v := range plan.outputs {
		v.id = p.nextID
		p.nextID++
	}
}

// copyNames gives the forecast's buffers the roles that the cell's had.
func (p *player) copyNames() {
	for _, n := range p.flow.Notes {
		role := p.flow.NoteRole(n)
		if v := p.valueOf(n.Buffer); v != nil {
			n.Buffer = v.id
		} else if n.Buffer >= p.firstID {
			continue
		}
		if role.Name != "" && n.Buffer != 0 {
			p.result.AddRole(event.Note{Kind: event.Named, Buffer: n.Buffer}, role)
		}
	}
}
