package inspect

import (
	"slices"
	"weak"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
)

// Holding lists the buffers that a session variable keeps alive, by their IDs.
type Holding struct {
	// Variable is empty for what is held by optimisers that no variable is found to lead to.
	Variable string
	Buffers  []int64
}

// optimised has the handles that optimisers keep to parameters, since a search of the variables may not find them all.
type optimised []weak.Pointer[dispatch.Handle]

// Optimised notes that an optimiser keeps h, so that no report promises that dropping the model frees it.
func Optimised(h *dispatch.Handle) {
	h.IfLive(func(l *dispatch.Locked, _ *core.Tensor) {
		list := dispatch.Local[optimised](l)
		if len(*list) == cap(*list) {
			*list = slices.DeleteFunc(*list, func(p weak.Pointer[dispatch.Handle]) bool { return p.Value() == nil })
			*list = slices.Grow(*list, len(*list))
		}
		*list = append(*list, weak.Make(h))
	})
}

// OptimiserState notes that h is what an optimiser keeps beside a parameter, so that reports give it that kind.
func OptimiserState(h *dispatch.Handle) {
	h.IfLive(func(_ *dispatch.Locked, t *core.Tensor) { t.Store.Owner.EditLabels().OptimiserState = true })
}

// Holdings follows each variable of the catalogue through views, gradients, the
// gradient graph and recipes. Counts of references would not do, since a tensor that
// has been in a slice or a struct keeps one that only the collector ends.
func Holdings() (all []Holding) {
	dispatch.With("", func(l *dispatch.Locked) {
		var search *autograd.Search
		var seen map[*deferfuse.Value]bool
		add := func(variable string, t *core.Tensor) {
			if len(all) == 0 || all[len(all)-1].Variable != variable {
				all = append(all, Holding{Variable: variable})
				search, seen = &autograd.Search{}, map[*deferfuse.Value]bool{}
			}
			last := &all[len(all)-1]
			search.From(t, func(kept *core.Tensor) { last.Buffers = kept.Store.Value.Reach(seen, last.Buffers) })
		}
		found := map[*dispatch.Handle]bool{}
		for e := range held(l) {
			add(e.variable, e.t)
			found[e.handle] = true
		}
		for _, p := range *dispatch.Local[optimised](l) {
			if h := p.Value(); l.Live(h) != nil && !found[h] {
				add("", l.Live(h))
			}
		}
	})
	return all
}
