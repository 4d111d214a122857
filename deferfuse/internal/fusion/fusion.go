// Package fusion compiles a graph of primitives into kernels.
//
// Fusing never changes a number: every primitive keeps its own rounding, and a
// sum's order depends on its shape alone.
package fusion

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Version changes whenever a graph would compile to a different executable, or
// an executable would mean something else. It keeps old cache entries apart.
const Version = "fusion-8"

// A unit is a graph on its way through the passes.
type unit struct {
	*ir.Graph
	// cuts holds, for each node that gets a buffer of its own, the reason.
	cuts []string
	// placed marks each node that is only copied or reshaped into a buffer, and so is computed there.
	placed []bool
	// narrowed lists the conversions at which to cut, so that a product is stored in its narrow dtype.
	narrowed []int
	// inherits gives, for a folded constant that is not finite, the earlier node that first was not.
	inherits map[int]int
	// Until the last pass, a buffer's number is its node's.
	kernels []ir.Kernel
	result  *ir.Executable
}

// newUnit copies the graph's nodes, since passes change them.
func newUnit(g *ir.Graph) *unit {
	return &unit{Graph: &ir.Graph{Nodes: slices.Clone(g.Nodes), Outputs: g.Outputs, Donated: g.Donated}, inherits: map[int]int{}}
}

type pass struct {
	name string
	run  func(*unit)
}

// passes is a function, since a custom kernel's body goes through them in the middle of one.
func passes() []pass {
	return []pass{
		{name: "constants", run: (*unit).foldConstants},
		{name: "conversions", run: (*unit).moveConversions},
		// After those two, which make more nodes alike.
		{name: "common", run: (*unit).shareCommon},
		{name: "dead", run: (*unit).dropDead},
		{name: "cut", run: (*unit).cut},
		{name: "emit", run: (*unit).emit},
		// After emit, since only a kernel's accesses show whether it reads a result in order.
		{name: "product epilogues", run: (*unit).mergeProductEpilogues},
		{name: "narrow products", run: (*unit).narrowProducts},
		// Before a reduction takes an epilogue, which would leave it two stages.
		{name: "rows", run: (*unit).mergeRows},
		{name: "reduction epilogues", run: func(u *unit) { u.mergeEpilogues(cutReduction) }},
		{name: "operands", run: (*unit).fuseOperands},
		// Last, since it fixes each buffer's life.
		{name: "plan", run: (*unit).plan},
	}
}

// Compile returns the executable for a graph that passes Verify.
func Compile(g *ir.Graph) *ir.Executable {
	u := newUnit(g)
	for _, pass := range passes() {
		pass.run(u)
	}
	return u.result
}

// dropMerged takes out the kernels whose stages others have taken.
func (u *unit) dropMerged() {
	u.kernels = slices.DeleteFunc(u.kernels, func(k ir.Kernel) bool { return k.Stages == nil })
}

func resultOf(k *ir.Kernel) int { return k.Nodes[len(k.Nodes)-1] }

// eachLoad calls f for every access by which a kernel reads a buffer.
func eachLoad(k *ir.Kernel, f func(stage int, a *ir.Access)) {
	for s := range k.Stages {
		for i := range k.Stages[s].Loads {
			if a := &k.Stages[s].Loads[i]; a.Buffer >= 0 {
				f(s, a)
			}
		}
	}
}
