package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A junction is one pass's state at an op whose results' gradients are taken together.
type junction struct{ seeds, residuals, slopes []*tensor }

// A branch is some of such an op's outputs, and the residuals that their gradients need, both by index.
// A Backward through one branch frees only its own, so the others can have a Backward each.
type branch struct{ outputs, residuals []int }

// attachJointly is attachSparsely for one branch, and a backward that is given zeros for an output that nothing read.
func (rt *runtime) attachJointly(what string, inputs, outputs, residuals []*tensor, backward func(seeds, residuals []*tensor) []*tensor) {
	types := make([]ir.Type, len(outputs))
	all := branch{residuals: span(0, len(residuals))}
	for i, t := range outputs {
		if t != nil {
			types[i] = t.Type
			all.outputs = append(all.outputs, i)
		}
	}
	rt.attachSparsely(what, inputs, outputs, residuals, []branch{all}, func(seeds, residuals []*tensor) []*tensor {
		for i, t := range types {
			if seeds[i] == nil && t.DType.Valid() {
				seeds[i] = rt.do("zeros", t.Dims, Keywords{"dtype": t.DType})
			}
		}
		return backward(seeds, residuals)
	})
}

// attachSparsely gives each output of a branch a node that leaves its gradient with the pass. Those lead to a node
// for the branch, which does the same with its residuals, and then to one that calls backward for them all. That is
// given nil for what no gradient has reached, and returns a gradient or nil for each input. Errors call the op what.
func (rt *runtime) attachSparsely(what string, inputs, outputs, residuals []*tensor, branches []branch, backward func(seeds, residuals []*tensor) []*tensor) {
	outputCount, residualCount := len(outputs), len(residuals)
	var edges []edge
	for i, x := range inputs {
		if x == nil || x.gradNode() == nil {
			continue
		}
		edges = append(edges, edge{to: x.node, Type: x.Type, fn: func(_ *tensor, s *saved) *tensor {
			j := s.pass.junction(s.n, outputCount, residualCount)
			if j.slopes == nil {
				j.cross(what, s, backward)
			}
			return j.slopes[i]
		}})
	}
	hub := rt.newNode(edges...).retain()
	defer hub.release()
	token := ir.Type{DType: ir.Float32}
	for _, b := range branches {
		saver := rt.newNode(edge{to: hub, Type: token, fn: func(g *tensor, s *saved) *tensor {
			j := s.pass.junction(hub, outputCount, residualCount)
			for at, i := range b.residuals {
				if j.residuals[i] == nil {
					j.residuals[i] = s.n.saves[at].restore(s.n.site).retain()
				}
			}
			return g
		}})
		saver.saves = make([]save, len(b.residuals))
		for at, i := range b.residuals {
			saver.saves[at].keep(residuals[i])
		}
		for _, i := range b.outputs {
			outputs[i].setNode(rt.newNode(edge{to: saver, Type: token, fn: func(g *tensor, s *saved) *tensor {
				s.pass.junction(hub, outputCount, residualCount).seeds[i] = g.retain()
				return g.rt.do("zeros", []int{})
			}}))
		}
		saver.retain().release()
	}
}

func (j *junction) cross(what string, s *saved, backward func(seeds, residuals []*tensor) []*tensor) {
	rt, history := s.pass.rt, slices.Clone(s.n.edges)
	seeds := make([]*tensor, len(j.seeds))
	for i, seed := range j.seeds {
		if seed == nil {
			continue
		}
		seeds[i] = seed.detached().dense()
		if seed.gradNode() != nil {
			history = append(history, edge{to: seed.node})
		}
	}
	for i := range history {
		history[i].fn = func(*tensor, *saved) *tensor {
			fail("a gradient through %s cannot be differentiated again", what)
			return nil
		}
	}
	j.slopes = backward(seeds, j.residuals)
	for _, slope := range j.slopes {
		if slope.retain() != nil && !rt.noGrad {
			slope.setNode(rt.newNode(history...))
		}
	}
}

func (p *pass) junction(n *node, outputs, residuals int) *junction {
	if p.junctions == nil {
		p.junctions = map[*node]*junction{}
	}
	if p.junctions[n] == nil {
		p.junctions[n] = &junction{seeds: make([]*tensor, outputs), residuals: make([]*tensor, residuals)}
	}
	return p.junctions[n]
}

func (p *pass) leave(n *node) {
	if j := p.junctions[n]; j != nil {
		for _, t := range slices.Concat(j.seeds, j.residuals, j.slopes) {
			t.release()
		}
		delete(p.junctions, n)
	}
}
