package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A junction is one pass's state at an op whose results' gradients are taken together.
type junction struct{ seeds, slopes []*tensor }

// attachJointly is attachSparsely for a backward that is given zeros for an output that nothing read.
func (rt *runtime) attachJointly(what string, inputs, outputs, residuals []*tensor, backward func(seeds, residuals []*tensor) []*tensor) {
	types := make([]ir.Type, len(outputs))
	for i, t := range outputs {
		if t != nil {
			types[i] = t.Type
		}
	}
	rt.attachSparsely(what, inputs, outputs, residuals, func(seeds, residuals []*tensor) []*tensor {
		for i, t := range types {
			if seeds[i] == nil && t.DType.Valid() {
				seeds[i] = rt.do("zeros", t.Dims, Keywords{"dtype": t.DType})
			}
		}
		return backward(seeds, residuals)
	})
}

// attachSparsely gives each output that is not nil a node that leaves its gradient with the
// pass, and leads to one that calls backward for them all. That is given nil for an
// output that nothing read, and returns a gradient or nil for each input. Errors call the op what.
func (rt *runtime) attachSparsely(what string, inputs, outputs, residuals []*tensor, backward func(seeds, residuals []*tensor) []*tensor) {
	count := len(outputs)
	var edges []edge
	for i, x := range inputs {
		if x == nil || x.gradNode() == nil {
			continue
		}
		edges = append(edges, edge{to: x.node, Type: x.Type, fn: func(_ *tensor, s *saved) *tensor {
			j := s.pass.junction(s.n, count)
			if j.slopes == nil {
				j.cross(what, s, backward)
			}
			return j.slopes[i]
		}})
	}
	hub := rt.newNode(edges...)
	hub.saves = make([]save, len(residuals))
	for i, x := range residuals {
		hub.saves[i].keep(x)
	}
	for i, t := range outputs {
		if t == nil {
			continue
		}
		t.setNode(rt.newNode(edge{to: hub, Type: ir.Type{DType: ir.Float32}, fn: func(g *tensor, s *saved) *tensor {
			s.pass.junction(hub, count).seeds[i] = g.retain()
			return g.rt.do("zeros", []int{})
		}}))
	}
	hub.retain().release()
}

func (j *junction) cross(what string, s *saved, backward func(seeds, residuals []*tensor) []*tensor) {
	rt, history := s.pass.rt, slices.Clone(s.n.edges)
	seeds, residuals := make([]*tensor, len(j.seeds)), make([]*tensor, len(s.n.saves))
	for i, seed := range j.seeds {
		if seed == nil {
			continue
		}
		seeds[i] = seed.detached().dense()
		if seed.gradNode() != nil {
			history = append(history, edge{to: seed.node})
		}
	}
	for i := range residuals {
		residuals[i] = s.n.saves[i].restore(s.n.site)
	}
	for i := range history {
		history[i].fn = func(*tensor, *saved) *tensor {
			fail("a gradient through %s cannot be differentiated again", what)
			return nil
		}
	}
	j.slopes = backward(seeds, residuals)
	for _, slope := range j.slopes {
		if slope.retain() != nil && !rt.noGrad {
			slope.setNode(rt.newNode(history...))
		}
	}
}

func (p *pass) junction(n *node, outputs int) *junction {
	if p.junctions == nil {
		p.junctions = map[*node]*junction{}
	}
	if p.junctions[n] == nil {
		p.junctions[n] = &junction{seeds: make([]*tensor, outputs)}
	}
	return p.junctions[n]
}

func (p *pass) leave(n *node) {
	if j := p.junctions[n]; j != nil {
		for _, t := range slices.Concat(j.seeds, j.slopes) {
			t.release()
		}
		delete(p.junctions, n)
	}
}
