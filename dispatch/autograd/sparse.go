package autograd

// A sparse gradient belongs to a table of which a pass has read only some rows. It is two tensors: the rows'
// indices, in ascending order, and a row of values for each. An index that was read several times is
// listed as often, so that no shape depends on the indices. One of its entries has the sum, and the others are zeros.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
)

// Rows is a table's gradient at some indices, which may repeat and be in any order.
type Rows struct{ Indices, Values *core.Tensor }

// SparseParts holds what a pass has found of its leaves' sparse gradients.
type SparseParts struct {
	byLeaf map[*Node][]Rows
	// edges has the edges that each diverted node had.
	edges map[*Node][]Edge
}

// DivertSparse has each edge that leads straight to a leaf, and whose formula is sparse, leave its gradient
// in the result and not in the pass. A leaf that has hooks is given a dense one. The caller must call Close.
func (p *Pass) DivertSparse() *SparseParts {
	parts := &SparseParts{byLeaf: map[*Node][]Rows{}, edges: map[*Node][]Edge{}}
	for _, n := range p.Nodes {
		for i, e := range n.Edges {
			if e.formula == nil || e.formula.Sparse == nil || e.To.Leaf == nil || len(e.To.Hooks) > 0 {
				continue
			}
			if parts.edges[n] == nil {
				parts.edges[n], n.Edges = n.Edges, slices.Clone(n.Edges)
			}
			n.Edges[i].formula, n.Edges[i].Fn = nil, parts.collector(e)
		}
	}
	return parts
}

func (s *SparseParts) collector(e Edge) func(*core.Tensor, *Pass, *Node) *core.Tensor {
	return func(g *core.Tensor, _ *Pass, from *Node) *core.Tensor {
		indices, values := e.formula.Sparse(g, &core.Saved{Arguments: from.inputs, Item: e.Item, Tensors: from})
		if indices == nil {
			return from.applyFormula(e, g)
		}
		holdSaved(indices)
		holdSaved(values)
		s.byLeaf[e.To] = append(s.byLeaf[e.To], Rows{Indices: indices, Values: values})
		return nil
	}
}

// Of returns what has reached a leaf's node.
func (s *SparseParts) Of(n *Node) []Rows { return s.byLeaf[n] }

// Drop lets go of what has reached a leaf's node.
func (s *SparseParts) Drop(n *Node) {
	for _, rows := range s.byLeaf[n] {
		dropSaved(rows.Indices)
		dropSaved(rows.Values)
	}
	delete(s.byLeaf, n)
}

// Close lets go of every part, and gives the nodes their edges back. It must come before the pass's own Close.
func (s *SparseParts) Close() {
	for n := range s.byLeaf {
		s.Drop(n)
	}
	for n, edges := range s.edges {
		n.Edges = edges
	}
}

// Coalesce joins parts that are on a table's device into its sparse gradient.
func Coalesce(table *core.Tensor, parts []Rows) Rows {
	indices, values := make([]*core.Tensor, len(parts)), make([]*core.Tensor, len(parts))
	for i, part := range parts {
		part = part.placedFor(table)
		indices[i], values[i] = part.Indices.To(ir.Int64), part.Values.WideFloat()
	}
	all, terms := core.Cat(0, indices...), core.Cat(0, values...)
	sorted := all.Call("sort")
	lastEntry := sorted.SearchSortedRight(all).Sub(1)
	return Rows{Indices: sorted, Values: terms.Call("zeros_like").IndexAdd(0, lastEntry, terms).To(table.DType)}.placedFor(table)
}

// placedFor gives each device of a mesh every index, and of the values the columns that it has of the table.
func (r Rows) placedFor(table *core.Tensor) Rows {
	placed := table.Sharding().Settled()
	if placed == nil {
		placed = r.Values.Sharding()
		if placed == nil {
			return r
		}
		placed = placed.Mesh.Replicate()
	}
	const columns = ir.Placement(1)
	for axis, placement := range placed.Of {
		if placement != columns {
			placed = placed.With(axis, ir.Replicated, false)
		}
	}
	return Rows{Indices: r.Indices.Reshard(placed.Mesh.Replicate()), Values: r.Values.Reshard(placed)}
}

// Dense returns the same gradient in the table's shape.
func (r Rows) Dense(table *core.Tensor) *core.Tensor {
	dense := table.Detach().Call("zeros_like").IndexAdd(0, r.Indices, r.Values)
	return Edge{To: &Node{Leaf: table}}.Place(dense)
}

// GradRows returns the indices of a leaf's sparse gradient, whose values [Grad] returns. It is nil for a dense gradient.
func GradRows(t *core.Tensor) *core.Tensor { return historyOf(t).gradRows }

// SetGradRows replaces those indices. It tells no trace or journal.
func SetGradRows(t, indices *core.Tensor) {
	if indices != nil || GradRows(t) != nil {
		replaceGradient(t, &editHistory(t).gradRows, indices)
	}
}
