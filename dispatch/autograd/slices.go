package autograd

// The gradient of a slice is the size of the whole tensor, and mostly zeros. Making one for each of n
// slices, as Unbind or a loop over rows needs, would take time in n². So when a backward pass meets many
// slices of one tensor, or slices of those, it treats them as a family. Each member's gradient is added
// straight into its own window of one sum, which reaches the tensor after the last member.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
)

// minFamily is the fewest slices that make a family. Fewer fuse better as they are.
const minFamily = 8

// A family is one pass's state for the views that come from one node.
type family struct {
	// source is the edge to that node.
	source Edge
	slices int
	// last is the member that the pass comes to last, and sum what the others have given so far.
	last *Node
	sum  *core.Tensor
}

// A member is a view's place in its family.
type member struct {
	*family
	// window places its elements among those of the source.
	window shape.Layout
}

// findFamilies returns the members among the pass's nodes. A view whose own gradient is
// wanted, or at which the pass ends, starts a new family.
func (p *Pass) findFamilies() map[*Node]member {
	var views []*Node // each after its parent
	sliced := 0
	for _, n := range slices.Backward(p.Nodes) {
		if n.step == nil || p.ends[n] || !p.follows(n.Edges[0]) || n.Edges[0].Sharding != nil {
			continue
		}
		views = append(views, n)
		if n.step.Window != nil {
			sliced++
		}
	}
	if sliced < minFamily {
		return nil
	}
	members, families := map[*Node]member{}, map[*Node]*family{}
	for _, n := range views {
		e := n.Edges[0]
		m, related := members[e.To]
		related = related && !p.isTarget(e.To) && len(e.To.Hooks) == 0
		if related {
			m.window = n.step.Over(m.window).Layout
		}
		if !related || len(m.window.Strides) != len(m.window.Dims) {
			if families[e.To] == nil {
				families[e.To] = &family{source: e, last: n}
			}
			m = member{family: families[e.To], window: n.step.Over(shape.Dense(e.Type)).Layout}
		}
		if n.step.Window != nil {
			m.slices++
		}
		members[n] = m
	}
	for n, m := range members {
		if m.slices < minFamily {
			delete(members, n)
		}
	}
	return members
}

// addToFamily takes a node's gradient, which may be nil, to its family's sum. It reports false if the
// gradient must go along the node's edge instead.
func (p *Pass) addToFamily(n *Node, g *core.Tensor) (taken bool) {
	m, isMember := p.members[n]
	if !isMember {
		return false
	}
	defer p.ctx.ReleaseScratch(len(p.ctx.Scratch))
	if g != nil && g.Store.Value.Sharding == nil {
		taken = m.add(g)
	}
	if n == m.last && m.sum != nil {
		p.add(m.source.To, m.source.Place(m.sum))
		m.setSum(nil)
	}
	return taken
}

// add reports false if no steps lead to the member's window.
func (m member) add(g *core.Tensor) bool {
	window := m.window
	for d, stride := range window.Strides {
		if stride == 0 && window.Dims[d] > 1 {
			window.Dims = shape.Resized(window.Dims, d, 1)
		}
	}
	if _, ok := core.StepsTo(m.source.Type, window); !ok {
		return false
	}
	g.Context().Unit.Device = g.Device()
	sum := m.sum
	if sum == nil {
		sum = g.Zeros(m.source.Dims)
	}
	m.setSum(sum.AddToWindow(g.SumTo(window.Dims), window.Strides, window.First))
	return true
}

// setSum lets go of the old sum, so that the new one takes over its buffer.
func (f *family) setSum(sum *core.Tensor) {
	holdSaved(sum)
	dropSaved(f.sum)
	f.sum = sum
}
