package autograd

import "github.com/gotpu/gotpu/dispatch/core"

// A Search finds what tensors keep alive through views, gradients and the gradient graph.
// It visits nothing twice. The zero Search is ready for use.
type Search struct {
	seen map[any]bool
	work []any
}

func push[T any](s *Search, p *T) {
	if p == nil || s.seen[p] {
		return
	}
	if s.seen == nil {
		s.seen = map[any]bool{}
	}
	s.seen[p] = true
	s.work = append(s.work, p)
}

// From calls visit for t, and for each tensor that t keeps alive. A node does not keep its leaf.
func (s *Search) From(t *core.Tensor, visit func(*core.Tensor)) {
	push(s, t)
	s.run(func(found any) {
		if t, ok := found.(*core.Tensor); ok && t.Store != nil {
			visit(t)
		}
	})
}

// run visits tensors, nodes and regions. It is a loop, since a graph may be a million nodes deep.
func (s *Search) run(visit func(found any)) {
	for len(s.work) > 0 {
		next := s.work[len(s.work)-1]
		s.work = s.work[:len(s.work)-1]
		visit(next)
		switch p := next.(type) {
		case *core.Tensor:
			h := historyOf(p)
			push(s, h.base)
			push(s, h.grad)
			push(s, h.gradRows)
			push(s, h.node)
		case *Node:
			s.pushSaves(p.Saves)
			for _, e := range p.Edges {
				push(s, e.To)
			}
		case *Region:
			s.pushSaves(p.inputs)
		}
	}
}

func (s *Search) pushSaves(saves []Save) {
	for i := range saves {
		push(s, saves[i].t)
		push(s, saves[i].region)
	}
}
