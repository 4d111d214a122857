package drawing

// A flow lists launches of programs. Joining it gives each launch nodes of its own, in one list, in which
// an input of one launch is the node of another that made it.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/loops"
)

// Form says what a Graph's steps are.
type Form string

// The forms.
const (
	Kernels Form = "kernel"
	Ops     Form = "op"
)

// Graph is a cell's work: its steps in the order that they ran, and the inputs that they read from outside.
type Graph struct {
	*profiler.Flow
	Form  Form
	Nodes []Node
	// Runs has, for each launch, how many of the cell's it stands for.
	Runs []int
}

// Node is an input, or a step.
type Node struct {
	// Kind is "input", "op", or a kernel's.
	Kind, Shape string
	// Owner is what the user calls its result, and Parameter is set if that is a model's.
	Owner     string
	Parameter bool
	// Inputs are earlier nodes.
	Inputs []int
	// Calls has an op's own, or those with work in a kernel.
	Calls []*profiler.Call
	// Launch is the one that it is in, or that first reads it. Kernels are the nodes of that launch's
	// program that do its work. An input has its own there.
	Launch  int
	Kernels []int
}

// Program returns the program of a node's launch.
func (g *Graph) Program(n *Node) *profiler.Program { return &g.Programs[g.Launches[n.Launch].Program] }

// Fate returns what fuse mode would do with a step's result, or nil if there is no forecast of that.
func (g *Graph) Fate(n *Node) *profiler.Fate {
	l := &g.Launches[n.Launch]
	if len(l.Fates) == 0 || len(n.Kernels) == 0 || n.Kernels[len(n.Kernels)-1] < len(l.Inputs) {
		return nil
	}
	return &l.Fates[n.Kernels[len(n.Kernels)-1]-len(l.Inputs)]
}

// A joiner adds one launch after another.
type joiner struct {
	*Graph
	// nodeOf has the node that makes each buffer of each launch's program, or -1.
	nodeOf  [][]int
	outside map[int64]int
}

// Join returns the graph of a flow.
func Join(f *profiler.Flow, form Form) *Graph {
	j := joiner{Graph: &Graph{Flow: f, Form: form, Runs: slices.Repeat([]int{1}, len(f.Launches))}, outside: map[int64]int{}}
	for launch, l := range f.Launches {
		p := &f.Programs[l.Program]
		nodeOf := j.addInputs(launch, p)
		if form == Kernels {
			nodeOf = j.addKernels(launch, p, nodeOf)
		} else {
			nodeOf = j.addOps(launch, p, nodeOf)
		}
		for _, name := range l.Names {
			if node := nodeOf[name.Node]; node >= 0 {
				j.Nodes[node].Owner, j.Nodes[node].Parameter = name.Owner, name.Parameter
			}
		}
		j.nodeOf = append(j.nodeOf, nodeOf)
	}
	j.countRuns(f.Loops)
	return j.Graph
}

func (g *Graph) countRuns(all []loops.Loop) {
	for _, l := range all {
		for _, kind := range l.Kinds {
			for launch := kind.Start; launch < kind.End; launch++ {
				g.Runs[launch] *= kind.Count
			}
			g.countRuns(kind.Loops)
		}
	}
}

func (j *joiner) add(n Node) int {
	n.Inputs = slices.DeleteFunc(n.Inputs, func(in int) bool { return in < 0 })
	slices.Sort(n.Inputs)
	n.Inputs = slices.Compact(n.Inputs)
	j.Nodes = append(j.Nodes, n)
	return len(j.Nodes) - 1
}

func (j *joiner) addInputs(launch int, p *profiler.Program) (nodeOf []int) {
	nodeOf = make([]int, 0, len(p.Nodes))
	for i, from := range j.Launches[launch].Inputs {
		if from.Launch >= 0 {
			nodeOf = append(nodeOf, j.nodeOf[from.Launch][from.Node])
			continue
		}
		if _, known := j.outside[from.Buffer]; !known {
			j.outside[from.Buffer] = j.add(Node{Kind: input, Shape: p.Nodes[i].Shape, Owner: from.Owner, Parameter: from.Parameter, Launch: launch, Kernels: []int{i}})
		}
		nodeOf = append(nodeOf, j.outside[from.Buffer])
	}
	return nodeOf
}

func (j *joiner) addKernels(launch int, p *profiler.Program, nodeOf []int) []int {
	for i := len(nodeOf); i < len(p.Nodes); i++ {
		k := &p.Nodes[i]
		n := Node{Kind: k.Kind, Shape: k.Shape, Launch: launch, Kernels: []int{i}}
		for _, in := range k.Inputs {
			n.Inputs = append(n.Inputs, nodeOf[in])
		}
		for _, op := range k.Ops {
			n.Calls = append(n.Calls, &p.Calls[op.ID])
		}
		nodeOf = append(nodeOf, j.add(n))
	}
	return nodeOf
}

// addOps takes a kernel's result to be its last op's.
func (j *joiner) addOps(launch int, p *profiler.Program, nodeOf []int) []int {
	first := len(j.Nodes)
	for i := range p.Calls {
		c := &p.Calls[i]
		n := Node{Kind: string(Ops), Shape: c.Shape, Calls: []*profiler.Call{c}, Launch: launch, Kernels: c.Kernels}
		for _, in := range c.Reads {
			if in < len(nodeOf) {
				n.Inputs = append(n.Inputs, nodeOf[in])
			}
		}
		for _, in := range c.Inputs {
			n.Inputs = append(n.Inputs, first+in)
		}
		j.add(n)
	}
	for _, k := range p.Nodes[len(nodeOf):] {
		maker := -1
		if len(k.Ops) > 0 {
			maker = first + k.Ops[len(k.Ops)-1].ID
		} else if len(k.Inputs) > 0 { // it only copies
			maker = nodeOf[k.Inputs[0]]
		}
		nodeOf = append(nodeOf, maker)
	}
	return nodeOf
}

// isBoundary reports whether a launch's end is worth drawing. In the eager modes every op ends one, and a preview has no end.
func isBoundary(l *profiler.FlowLaunch) bool { return !event.Eager(l.Reason) && l.Reason != "pending" }
