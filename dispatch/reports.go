package dispatch

import (
	"cmp"
	"slices"
	"weak"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/source"
)

// SourceText returns the text of a cell or a file that the session has run, what an
// exported program quotes of a file, or "".
func SourceText(unit string) string {
	if c := cells.Load(); c != nil {
		if texts, ok := (*c).(interface{ SourceText(unit string) string }); ok {
			return cmp.Or(texts.SourceText(unit), source.Quoted(unit))
		}
	}
	return source.Quoted(unit)
}

// Holding lists the buffers that a session variable keeps alive, by their IDs.
type Holding struct {
	// Variable is empty for what optimisers hold.
	Variable string
	Buffers  []int64
}

// optimised has the handles that optimisers keep to parameters, where no search of a variable finds them.
var optimised []weak.Pointer[Handle]

// Optimised notes that an optimiser keeps h, so that no report promises that dropping the model frees it.
func (h *Handle) Optimised() {
	h.ifLive(func() {
		if len(optimised) == cap(optimised) {
			optimised = slices.DeleteFunc(optimised, func(p weak.Pointer[Handle]) bool { return p.Value() == nil })
			optimised = slices.Grow(optimised, len(optimised))
		}
		optimised = append(optimised, weak.Make(h))
	})
}

// Holdings follows each variable of the catalogue through views, gradients, the
// gradient graph and recipes. Counts of references would not do, since a tensor that
// has been in a slice or a struct keeps one that only the collector ends.
func Holdings() (all []Holding) {
	with("", func(rt *runtime) {
		var r *reach
		add := func(variable, _ string, t *tensor) bool {
			if len(all) == 0 || all[len(all)-1].Variable != variable {
				all, r = append(all, Holding{Variable: variable}), &reach{seen: map[any]bool{}, values: map[*deferfuse.Value]bool{}}
			}
			last := &all[len(all)-1]
			last.Buffers = r.from(t, last.Buffers)
			return true
		}
		rt.eachListed(add)
		for _, p := range optimised {
			if h := p.Value(); h != nil && h.t != nil && h.t.rt == rt {
				add("", "", h.t)
			}
		}
	})
	return all
}

// A reach is a search for what tensors keep alive.
type reach struct {
	seen   map[any]bool
	values map[*deferfuse.Value]bool
	work   []any
}

func visit[T any](r *reach, p *T) {
	if p != nil && !r.seen[p] {
		r.seen[p], r.work = true, append(r.work, p)
	}
}

func (r *reach) saves(saves []save) {
	for _, s := range saves {
		visit(r, s.t)
		visit(r, s.region)
	}
}

// from appends the buffers that have not been found before. It is a loop, since a graph
// may be a million nodes deep. A node does not keep its leaf.
func (r *reach) from(t *tensor, buffers []int64) []int64 {
	for visit(r, t); len(r.work) > 0; {
		next := r.work[len(r.work)-1]
		switch r.work = r.work[:len(r.work)-1]; p := next.(type) {
		case *tensor:
			if p.store != nil {
				buffers = p.store.value.Reach(r.values, buffers)
			}
			visit(r, p.base)
			visit(r, p.grad)
			visit(r, p.node)
		case *node:
			r.saves(p.saves)
			for _, e := range p.edges {
				visit(r, e.to)
			}
		case *region:
			r.saves(p.inputs)
		}
	}
	return buffers
}
