// Package padding rewrites a graph so that some of its dimensions have padded sizes,
// and their true ones are scalars. Graphs that differ only in those then have one key.
//
// The padding may hold anything. Each primitive that would mix it with true elements
// masks it first, so the result is right whichever dimensions are padded. Choosing
// them, in classes.go, only decides how many graphs there are.
package padding

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Mark is how a dimension is padded. The zero Mark is not at all.
type Mark struct {
	Padded int
	// factors are the dimensions that a reshape merged into this one, so that another can part them.
	factors []factor
}

type factor struct {
	size int
	Mark
}

func marked(marks []Mark) bool {
	return slices.ContainsFunc(marks, func(m Mark) bool { return m.Padded > 0 })
}

// smallest is the first padded size, which is the width of a tile in HBM.
const smallest = 128

// For returns the mark for a size that varies up to a bound. Padded sizes double, so
// there are few, and none is twice what it needs to be.
func For(size, bound int) Mark { return Mark{Padded: min(doubledTo(size, smallest).Padded, bound)} }

func doubledTo(size, padded int) Mark {
	for padded < size {
		padded *= 2
	}
	return Mark{Padded: padded}
}

// Graph is a graph that has been padded.
type Graph struct {
	*ir.Graph
	Scalars []ir.Number
	// Origins gives, for each node, the one in the original that it serves.
	Origins []int
	// Marks gives those of each output's dimensions.
	Marks [][]Mark

	// inputs and outputs are those of the original.
	inputs, outputs []port
}

// A port is a buffer that goes into or out of a graph, with its true type.
type port struct {
	ir.Type
	// node is one that a copy of it is put down to.
	node            int
	padded, donated bool
}

// Pad pads the dimensions that marks gives for a node, and those that go with them. A Copy
// with attributes also marks one: they are the dimension and its padded size. Pad returns
// nil if nothing is padded.
func Pad(g *ir.Graph, scalars []ir.Number, marks func(node int) []Mark) *Graph {
	c := newClasses(g, marks)
	if !marked(c.marks) {
		return nil
	}
	r := &rewriter{classes: c, out: &Graph{Graph: new(ir.Graph)}, paddedNode: make([]int, len(g.Nodes)), ranges: g.Ranges()}
	for i, n := range g.Nodes {
		if (ir.Type{DType: n.Type.DType, Dims: c.padded(i)}).Check() != nil {
			return nil
		}
	}
	for i, n := range g.Nodes {
		r.current = i
		if n.Prim == ir.Scalar {
			r.paddedNode[i] = r.scalar(scalars[0], n.Type.DType, c.padded(i), n.Attr != nil)
			scalars = scalars[1:]
		} else {
			r.paddedNode[i] = r.rewrite(n)
		}
	}
	for _, out := range g.Outputs {
		r.out.Outputs = append(r.out.Outputs, r.paddedNode[out])
		r.out.Marks = append(r.out.Marks, c.marksOf(out))
		r.out.outputs = append(r.out.outputs, port{Type: g.Nodes[out].Type, node: r.paddedNode[out], padded: marked(c.marksOf(out))})
	}
	readers := make([]int, len(g.Nodes))
	for i, n := range slices.Backward(g.Nodes) {
		for _, arg := range n.Args {
			readers[arg] = r.paddedNode[i]
		}
	}
	for i, n := range g.Nodes {
		if n.Prim != ir.Param {
			continue
		}
		in := port{Type: n.Type, node: readers[i], padded: marked(c.marksOf(i)), donated: slices.Contains(g.Donated, i)}
		r.out.inputs = append(r.out.inputs, in)
		if in.padded || in.donated {
			r.out.Donated = append(r.out.Donated, r.paddedNode[i])
		}
	}
	return r.out
}
