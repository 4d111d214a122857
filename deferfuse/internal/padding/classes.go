package padding

// This file chooses the dimensions to pad. A union-find groups those that the typing rules need to be
// equal, and a group is padded as a whole. A group is pinned if a primitive cannot work on it padded.
// Marks then propagate by guesses, across slices, joins and reshapes. A wrong guess costs a compile,
// and never a wrong result.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// classes groups the dimensions of a graph's nodes that its primitives need to be equal.
type classes struct {
	nodes []ir.Node
	// first gives each node's first slot, of which it has one for each dimension.
	first  []int
	parent []int
	// These are kept at a class's root.
	marks  []Mark
	pinned []bool
}

func newClasses(g *ir.Graph, marks func(node int) []Mark) *classes {
	c := &classes{nodes: g.Nodes, first: make([]int, len(g.Nodes))}
	for i, n := range g.Nodes {
		c.first[i] = len(c.parent)
		for range n.Type.Dims {
			c.parent = append(c.parent, len(c.parent))
		}
	}
	c.marks = make([]Mark, len(c.parent))
	c.pinned = make([]bool, len(c.parent))
	for i := range g.Nodes {
		c.unify(i)
	}
	seed := func(node, dim int, m Mark) {
		if root := c.find(node, dim); c.paddable(node, dim) && m.Padded > c.marks[root].Padded {
			c.marks[root] = m
		}
	}
	for i, n := range g.Nodes {
		for d, m := range marks(i) {
			seed(i, d, m)
		}
		if n.Prim == ir.Copy && len(n.Attr) > 0 {
			seed(i, n.Attr[0], Mark{Padded: n.Attr[1]})
		}
	}
	for changed := marked(c.marks); changed; {
		changed = false
		for i := range g.Nodes {
			changed = c.propagate(i) || changed
		}
	}
	return c
}

func (c *classes) dims(node int) []int { return c.nodes[node].Type.Dims }

func (c *classes) find(node, dim int) int {
	at := c.first[node] + dim
	for c.parent[at] != at {
		c.parent[at] = c.parent[c.parent[at]]
		at = c.parent[at]
	}
	return at
}

func (c *classes) mark(node, dim int) Mark   { return c.marks[c.find(node, dim)] }
func (c *classes) varies(node, dim int) bool { return c.mark(node, dim).Padded > 0 }
func (c *classes) pin(node, dim int)         { c.pinned[c.find(node, dim)] = true }

// paddable reports whether a dimension may be padded. One of size 1 may not, since ops treat it apart.
func (c *classes) paddable(node, dim int) bool {
	return c.dims(node)[dim] > 1 && !c.pinned[c.find(node, dim)]
}

func (c *classes) marksOf(node int) []Mark {
	marks := make([]Mark, len(c.dims(node)))
	for d := range marks {
		marks[d] = c.mark(node, d)
	}
	return marks
}

func (c *classes) padded(node int) []int {
	dims := slices.Clone(c.dims(node))
	for d := range dims {
		dims[d] = max(dims[d], c.mark(node, d).Padded)
	}
	return dims
}

func (c *classes) join(a, dimA, b, dimB int) {
	x, y := c.find(a, dimA), c.find(b, dimB)
	c.parent[x], c.pinned[y] = y, c.pinned[x] || c.pinned[y]
}

// joinExcept joins the same dimensions of two nodes, except one.
func (c *classes) joinExcept(a, b, except int) {
	for d := range c.dims(a) {
		if d != except {
			c.join(a, d, b, d)
		}
	}
}

// unify joins what node i's typing rule needs to be equal, and pins what it cannot have padded.
func (c *classes) unify(i int) {
	const none = -1
	n := c.nodes[i]
	last := len(n.Type.Dims) - 1
	switch p := n.Prim; {
	case p <= ir.Iota:
	case p.IsElementwise() || p.IsScan():
		for _, arg := range n.Args {
			c.joinExcept(i, arg, none)
		}
	case p == ir.Broadcast:
		for from, to := range n.Attr {
			if c.dims(n.Args[0])[from] != 1 {
				c.join(n.Args[0], from, i, to)
			}
		}
	case p == ir.Transpose:
		for to, from := range n.Attr {
			c.join(n.Args[0], from, i, to)
		}
	case p.IsReduce():
		for to, from := range ir.Others(len(c.dims(n.Args[0])), n.Attr) {
			c.join(n.Args[0], from, i, to)
		}
	case p == ir.Reshape && ir.Count(n.Type.Dims) > 0:
		for _, g := range groups(c.dims(n.Args[0]), n.Type.Dims) {
			if len(g.from) == 1 && len(g.to) == 1 {
				c.join(n.Args[0], g.from[0], i, g.to[0])
			}
		}
	case p == ir.Slice:
		c.joinExcept(i, n.Args[0], n.Attr[0])
	case p == ir.Concat:
		for _, arg := range n.Args {
			c.joinExcept(i, arg, n.Attr[0])
		}
	case p == ir.Gather:
		c.joinExcept(i, n.Args[0], n.Attr[0])
		c.joinExcept(i, n.Args[1], none)
	case p.IsScatter() || p == ir.UpdateSlice:
		c.joinExcept(i, n.Args[0], none)
		c.joinExcept(i, n.Args[2], n.Attr[0])
		if p.IsScatter() {
			c.joinExcept(n.Args[1], n.Args[2], none)
		}
	case p == ir.ArgSort && c.dims(n.Args[0])[last] == n.Type.Dims[last]:
		c.joinExcept(i, n.Args[0], none)
	case p == ir.ArgSort:
		c.joinExcept(i, n.Args[0], last)
		c.pin(i, last)
	case p == ir.FFT:
		c.joinExcept(i, n.Args[0], none)
		c.pin(i, last)
		c.pin(i, last-1)
	case p == ir.Dot:
		c.joinExcept(i, n.Args[0], last)
		c.joinExcept(i, n.Args[1], last-1)
		c.join(n.Args[0], last, n.Args[1], last-1)
	case p.IsRagged():
		c.tieRagged(i)
	case p == ir.Conv:
		c.tieConvolution(i)
	case p.IsPool():
		c.tiePool(i)
	default:
		for _, node := range append([]int{i}, n.Args...) {
			for d := range c.dims(node) {
				c.pin(node, d)
			}
		}
	}
}

// tieRagged joins the dimensions that follow one loop. The groups are never padded.
func (c *classes) tieRagged(i int) {
	n := c.nodes[i]
	operands, result := (&ir.Graph{Nodes: c.nodes}).RaggedAt(i).Labels()
	nodes, labels := append([]int{i}, n.Args...), append([][]int{result}, operands...)
	for a := range nodes {
		for b := range a {
			for d, loop := range labels[a] {
				if same := slices.Index(labels[b], loop); same >= 0 {
					c.join(nodes[a], d, nodes[b], same)
				}
			}
		}
	}
	c.pin(n.Args[2], len(operands[2])-1)
}

func (c *classes) window(n ir.Node) *ir.Window {
	return ir.WindowOf(n.Attr[1:], c.dims(n.Args[0]), c.dims(n.Args[1]))
}

func (c *classes) tieConvolution(i int) {
	n := c.nodes[i]
	input, kernel := n.Args[0], n.Args[1]
	c.join(i, 0, input, 1)
	c.join(i, 1, input, 0)
	c.join(i, 1, kernel, 0)
	c.join(i, 2, kernel, 1)
	c.join(input, 2, kernel, 2)
	for d := 3; d < len(n.Type.Dims) && c.window(n).Reversed; d++ {
		c.pin(kernel, d)
	}
}

func (c *classes) pool(node int) *ir.Pool { return (&ir.Graph{Nodes: c.nodes}).PoolAt(node) }

func (c *classes) tiePool(i int) {
	n := c.nodes[i]
	for _, arg := range n.Args {
		for d := range c.pool(i).Leading() {
			c.join(i, d, arg, d)
		}
	}
	if n.Prim == ir.PoolScatter {
		c.joinExcept(i, n.Args[0], -1)
	}
}

// followPool marks the counts of windows along the marked dimensions of a plane.
func (c *classes) followPool(i int) (changed bool) {
	n, pool, windows := c.nodes[i], c.pool(i), i
	if n.Prim == ir.PoolScatter {
		windows = n.Args[1]
	}
	for s, stride := range pool.Stride {
		d := pool.Leading() + s
		changed = c.suggest(windows, d, (c.mark(n.Args[0], d).Padded*pool.Spread[s]+stride-1)/stride) || changed
	}
	return changed
}

// suggest marks a dimension that has no mark, with a size of padded or some doubling of it.
func (c *classes) suggest(node, dim, padded int) bool {
	if padded == 0 || !c.paddable(node, dim) || c.varies(node, dim) {
		return false
	}
	c.marks[c.find(node, dim)] = doubledTo(c.dims(node)[dim], padded)
	return true
}

// propagate marks the dimensions whose sizes are likely to follow a marked one's, across node i.
func (c *classes) propagate(i int) (changed bool) {
	n := c.nodes[i]
	// A part that covers half of the whole or more is taken to grow with it, and a smaller one to be fixed.
	follow := func(whole, part, step int) bool {
		dim := n.Attr[0]
		return 2*step*c.dims(part)[dim]+1 >= c.dims(whole)[dim] && c.suggest(part, dim, c.mark(whole, dim).Padded)
	}
	switch p := n.Prim; {
	case p == ir.Slice:
		return follow(n.Args[0], i, n.Attr[1])
	case p == ir.UpdateSlice:
		return follow(i, n.Args[2], n.Attr[1])
	case p == ir.Gather:
		return follow(n.Args[0], i, 1)
	case p.IsScatter():
		return follow(i, n.Args[2], 1)
	case p == ir.Concat:
		total := 0
		for _, arg := range n.Args {
			total += c.mark(arg, n.Attr[0]).Padded
		}
		return c.suggest(i, n.Attr[0], total)
	case p == ir.Conv:
		w := c.window(n)
		for s, stride := range w.Stride {
			if d := 3 + s; !c.varies(n.Args[1], d) {
				changed = c.suggest(i, d, (c.mark(n.Args[0], d).Padded*w.Spread[s]+stride-1)/stride) || changed
			}
		}
	case p.IsPool():
		return c.followPool(i)
	case p == ir.Reshape && ir.Count(n.Type.Dims) > 0:
		for _, g := range groups(c.dims(n.Args[0]), n.Type.Dims) {
			changed = c.regroup(n.Args[0], g.from, i, g.to) || c.regroup(i, g.to, n.Args[0], g.from) || changed
		}
	}
	return changed
}

// regroup carries marks from one side of a reshape's group to the other, if that has
// none, and does not cut a marked dimension in two.
func (c *classes) regroup(a int, from []int, b int, to []int) (changed bool) {
	var factors []factor
	for _, d := range from {
		if m := c.mark(a, d); m.factors != nil {
			factors = append(factors, m.factors...)
		} else {
			factors = append(factors, factor{size: c.dims(a)[d], Mark: m})
		}
	}
	if slices.ContainsFunc(to, func(d int) bool { return c.varies(b, d) }) {
		return false
	}
	for _, d := range to {
		merged, varies := Mark{Padded: 1}, false
		for left := c.dims(b)[d]; left > 1; {
			f := factors[0]
			switch {
			case left%f.size == 0:
				factors = factors[1:]
			case f.Padded == 0 && f.size%left == 0:
				f.size, factors[0].size = left, f.size/left
			default:
				return changed
			}
			left, varies = left/f.size, varies || f.Padded > 0
			merged = Mark{Padded: merged.Padded * max(f.size, f.Padded), factors: append(merged.factors, f)}
		}
		if varies && c.paddable(b, d) {
			c.marks[c.find(b, d)], changed = merged, true
		}
	}
	return changed
}

// A group is the dimensions on each side of a reshape that hold the same elements.
type group struct{ from, to []int }

// groups gives the smallest ones, for shapes that are not empty, and leaves out sizes of 1.
func groups(from, to []int) (all []group) {
	var g group
	for i, j, left, right := 0, 0, 1, 1; i < len(from) || j < len(to); {
		if i < len(from) && (left <= right || j == len(to)) {
			left *= from[i]
			if from[i] > 1 {
				g.from = append(g.from, i)
			}
			i++
		} else {
			right *= to[j]
			if to[j] > 1 {
				g.to = append(g.to, j)
			}
			j++
		}
		if left == right && left > 1 {
			all = append(all, g)
			g = group{}
			left, right = 1, 1
		}
	}
	return all
}
