package dispatch

// The gradient of a slice is the size of the whole tensor, and mostly zeros. Making one for each of n
// slices, as Unbind or a loop over rows needs, would take time in n². So when a backward pass meets many
// slices of one tensor, or slices of those, it treats them as a family. Each member's gradient is added
// straight into its own window of one sum, which reaches the tensor after the last member.

import "github.com/gotpu/gotpu/internal/ir"

// minFamily is the fewest slices that make a family. Fewer fuse better as they are.
const minFamily = 8

// A viewFamily is one pass's state for the views that come from one node.
type viewFamily struct {
	// source is the edge to that node.
	source edge
	slices int
	// last is the member that the pass comes to last, and sum what the others have given so far.
	last *node
	sum  *tensor
}

// A member is a view's place in its family.
type member struct {
	*viewFamily
	// window places its elements among those of the source.
	window Layout
}

// findFamilies returns the members among the pass's nodes. A view whose own gradient is
// wanted, or at which the pass ends, starts a new family.
func (p *pass) findFamilies() map[*node]member {
	var views []*node // each after its parent
	sliced := 0
	for i := len(p.nodes) - 1; i >= 0; i-- {
		n := p.nodes[i]
		if n.step != nil && !p.ends[n] && p.follows(n.edges[0]) && n.edges[0].sharding == nil {
			views = append(views, n)
			sliced += countSlices([]view{*n.step})
		}
	}
	if sliced < minFamily {
		return nil
	}
	members, families := map[*node]member{}, map[*node]*viewFamily{}
	for _, n := range views {
		e := n.edges[0]
		m, related := members[e.to]
		wanted := p.isTarget(e.to) || len(e.to.hooks) > 0
		if related && !wanted {
			m.window = n.step.over(m.window).Layout
		}
		if !related || wanted || len(m.window.Strides) != len(m.window.Dims) {
			if families[e.to] == nil {
				families[e.to] = &viewFamily{source: e, last: n}
			}
			m = member{viewFamily: families[e.to], window: n.step.over(denseLayout(e.Type)).Layout}
		}
		m.slices += countSlices([]view{*n.step})
		members[n] = m
	}
	for n, m := range members {
		if m.slices < minFamily {
			delete(members, n)
		}
	}
	return members
}

// gather takes a node's gradient, which may be nil, to its family's sum. It reports false if the
// gradient must go along the node's edge instead.
func (p *pass) gather(n *node, g *tensor) (taken bool) {
	m, isMember := p.members[n]
	if !isMember {
		return false
	}
	defer p.rt.releaseScratch(len(p.rt.scratch))
	if g != nil && g.store.value.Sharding == nil {
		taken = m.add(g)
	}
	if n == m.last && m.sum != nil {
		p.add(m.source.to, m.sum.gradientAt(m.source))
		m.setSum(nil)
	}
	return taken
}

// add reports false if no steps lead to the member's window.
func (m member) add(g *tensor) bool {
	window := m.window
	for d, stride := range window.Strides {
		if stride == 0 && window.Dims[d] > 1 {
			window.Dims = resized(window.Dims, d, 1)
		}
	}
	if _, ok := stepsTo(m.source.Type, window); !ok {
		return false
	}
	g.rt.unit.device = g.device()
	sum := m.sum
	if sum == nil {
		sum = g.zeros(m.source.Dims)
	}
	m.setSum(sum.do(addToWindow, g.sumTo(window.Dims), window.Strides, window.First))
	return true
}

// setSum lets go of the old sum, so that the new one takes over its buffer.
func (f *viewFamily) setSum(sum *tensor) {
	holdGradient(sum)
	dropGradient(f.sum)
	f.sum = sum
}

// watchFamilies tells Debug mode of the values that are not finite in the sums which some nodes deliver.
func (p *pass) watchFamilies(w *watch, nodes []*node) {
	for _, n := range nodes {
		if m := p.members[n]; m.viewFamily != nil && m.last == n && m.sum != nil {
			nans, infinities := nonFinite(m.sum)
			w.nans += nans + infinities
		}
	}
}

// addToWindow returns self with a piece added to the elements at some strides from an offset.
const addToWindow = private + "add_to_window"

func addToWindowOp() op {
	path := func(a *arguments, whole, piece ir.Type) []view {
		steps, _ := stepsTo(whole, Layout{Type: piece, First: a.integer("offset"), Strides: a.ints("stride")})
		return steps
	}
	return op{
		Schema: addToWindow + "(Tensor self, Tensor piece, int[] stride, int offset)",
		Lower: func(c *call) value {
			whole, piece := c.value("self"), c.value("piece")
			steps, window := path(&c.arguments, whole.Type, piece.Type), whole
			for _, v := range steps {
				window = v.read(window)
			}
			return c.writeThrough(whole, steps, window.wide().add(piece.wide()).to(whole.DType))
		},
		Grads: []formula{wrt("self", "", unchanged), wrt("piece", "", func(g *tensor, s *saved) *tensor {
			return g.replay(path(&s.arguments, s.typ("self"), s.typ("piece")))
		})},
	}
}
