package profiler

import (
	"iter"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/profiler/cost"
)

// GraphAfterCompiles reports the last cell that ran ops.
func GraphAfterCompiles() Graph { return GraphOfRun(0) }

// GraphOfRun reports a cell's run, without its Flow. One that is no longer kept has an empty graph.
func GraphOfRun(run int) Graph { return launchesOf(logOf(run, event.MaxLaunches, 0)) }

// WholeGraphOfRun is GraphOfRun with the Flow, for which it may compile all of the cell's work again.
func WholeGraphOfRun(run int) Graph { return graphOf(logOf(run, event.MaxLaunches, 0)) }

// logOf copies a run's log. It waits for the compiler only if it is asked for the latest run,
// since a launch that is waiting may begin one.
func logOf(run, launches, others int) *event.Snapshot {
	if run == 0 {
		return dispatch.LogAfterCompiles(launches, others)
	}
	return dispatch.LogNow(run, launches, others)
}

func graphOf(log *event.Snapshot) Graph {
	r := launchesOf(log)
	r.Flow = wholeFlowOf(log)
	return r
}

func launchesOf(log *event.Snapshot) Graph {
	r := Graph{
		Backend: log.Backend, Mode: log.Mode, Cell: log.Cell, Run: log.Run, Chip: log.Chip.Name, Sources: map[string]string{},
		Launches: log.Launches, Ops: log.Ops, Kernels: log.Kernels,
		Dropped: log.Launches - len(log.Recent), Executables: make([]Launch, len(log.Recent)), Programs: []Program{},
	}
	for i, l := range log.Recent {
		r.Executables[i] = launchOf(l)
	}
	for _, p := range log.Programs() {
		r.Programs = append(r.Programs, programOf(&p, log.Chip))
	}
	for unit := range unitsOf(log) {
		if text := dispatch.SourceText(unit); text != "" {
			r.Sources[unit] = text
		}
	}
	return r
}

// unitsOf returns the cells and files that a log's ops were called from, however indirectly.
func unitsOf(log *event.Snapshot) map[string]bool {
	units := map[string]bool{log.Cell: true}
	for _, t := range log.Tallies {
		var last *event.Site
		for _, site := range t.Sites {
			if site == nil || site == last {
				continue
			}
			last = site
			units[site.At.Unit] = true
			for s := range callers(site) {
				units[s.Unit] = true
			}
		}
	}
	return units
}

// callers yields the lines that led to a site's, in the order of Call's Callers.
func callers(site *event.Site) iter.Seq[source.Pos] {
	return func(yield func(source.Pos) bool) {
		for _, s := range [...]*source.Stack{site.Forward, site.Stack} {
			for ; s != nil; s = s.Caller {
				if s.Pos != site.At && !yield(s.Pos) {
					return
				}
			}
		}
	}
}

// Preview compiles the work that a tensor is waiting for, and reports it with its
// predicted cost. It runs nothing, and the cache does not hear of it. It returns false if
// the tensor is not pending.
func Preview(h *dispatch.Handle) (Program, bool) { return pendingOf(inspect.Preview(h)) }

// PreviewTensor is Preview for the tensor that TensorsNow lists under a name.
func PreviewTensor(name string) (Program, bool) { return pendingOf(inspect.PreviewListed(name)) }

func pendingOf(p snapshot.Preview, pending bool) (Program, bool) {
	if !pending {
		return Program{}, false
	}
	return programOf(p.Program, p.Chip), true
}

func launchOf(l event.Launch) Launch {
	return Launch{Key: l.Key, Reason: l.Reason, Ops: l.Ops, Kernels: l.Kernels, At: l.At.String()}
}

func programOf(p *event.Program, chip hbm.Chip) Program {
	r := Program{Launch: launchOf(p.First), Launches: p.Launches, PeakBytes: p.Peak, XLA: xlaOf(p.Executable.Analysis)}
	x := p.Executable
	add := func(kind string, graphNode int) *Node {
		t := x.Buffers[len(r.Nodes)]
		r.Nodes = append(r.Nodes, Node{
			Kind: kind, Name: p.Names[graphNode], Shape: t.String(), Bytes: t.Bytes(), PaddedBytes: p.Sizes[len(r.Nodes)],
			Inputs: []int{}, Edges: []Edge{}, Ops: []Op{},
		})
		return &r.Nodes[len(r.Nodes)-1]
	}
	for i, n := range p.Graph.Nodes {
		if n.Prim == ir.Param {
			add("input", i)
		}
	}
	var callOf []int
	var total cost.Sum
	r.Calls, callOf = callsOf(p)
	costs := cost.OfProgram(p, chip)
	for i, k := range x.Kernels {
		n := add(k.Kind(), k.Nodes[len(k.Nodes)-1])
		n.Cut, n.Cost = k.Cut, costs[i]
		total.Add(n.Cost, 1)
		for _, s := range k.Stages {
			for _, a := range s.Loads {
				if a.Buffer >= 0 && !slices.Contains(n.Inputs, a.Buffer) {
					n.Inputs = append(n.Inputs, a.Buffer)
				}
			}
		}
		for _, from := range n.Inputs {
			if from >= x.Params {
				n.Edges = append(n.Edges, Edge{From: from, Reason: r.Nodes[from].Cut, Bytes: p.Sizes[from]})
			}
		}
		for _, node := range slices.Sorted(slices.Values(k.Nodes)) {
			if p.Sites[node] == nil {
				continue
			}
			if c := &r.Calls[callOf[node]]; len(c.Kernels) == 0 || c.Kernels[len(c.Kernels)-1] != x.Result(i) {
				n.Ops = append(n.Ops, c.Op)
				c.Kernels = append(c.Kernels, x.Result(i))
			}
		}
	}
	for _, b := range x.Outputs {
		r.Nodes[b].Output = true
	}
	r.Cost = total.Cost
	return r
}

func newCall(id int, site *event.Site) Call {
	op := Op{ID: id, Name: site.Op, At: site.At.String(), Backward: site.Backward, Module: site.Module, ModuleTypes: site.ModuleTypes}
	c := Call{Op: op, Inputs: []int{}, Reads: []int{}, Kernels: []int{}}
	for at := range callers(site) {
		c.Callers = append(c.Callers, at.String())
	}
	if site.Backward && site.Stack != nil {
		c.Pass = site.Stack.String()
	}
	return c
}

// callsOf groups a graph's nodes by the op that recorded them. It also returns each
// node's call, or for a parameter its index among those.
func callsOf(p *event.Program) (calls []Call, callOf []int) {
	calls, callOf = []Call{}, make([]int, len(p.Graph.Nodes))
	var last *event.Site
	var results []ir.Type
	params := 0
	for i, n := range p.Graph.Nodes {
		site := p.Sites[i]
		if site == nil {
			callOf[i] = params
			params++
			continue
		}
		if site != last {
			calls = append(calls, newCall(len(calls), site))
			results = append(results, n.Type)
		}
		c := &calls[len(calls)-1]
		last, callOf[i], results[c.ID] = site, c.ID, n.Type
		for _, arg := range n.Args {
			if p.Sites[arg] == nil {
				c.Reads = append(c.Reads, callOf[arg])
			} else if callOf[arg] != c.ID {
				c.Inputs = append(c.Inputs, callOf[arg])
			}
		}
	}
	// Of an op's several results, the largest stands for it: a batch norm's output, and not its statistics.
	noteResult := func(node int) {
		if t := p.Graph.Nodes[node].Type; p.Sites[node] != nil && ir.Count(t.Dims) > ir.Count(results[callOf[node]].Dims) {
			results[callOf[node]] = t
		}
	}
	for i, n := range p.Graph.Nodes {
		for _, arg := range n.Args {
			if callOf[arg] != callOf[i] {
				noteResult(arg)
			}
		}
	}
	for _, node := range p.Graph.Outputs {
		noteResult(node)
	}
	for i := range calls {
		c := &calls[i]
		slices.Sort(c.Inputs)
		slices.Sort(c.Reads)
		c.Shape = results[i].String()
		c.Inputs = slices.Compact(c.Inputs)
		c.Reads = slices.Compact(c.Reads)
	}
	return calls, callOf
}
