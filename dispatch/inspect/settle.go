package inspect

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
)

// CatalogueIsCurrent tells the next Settle that every variable has just been catalogued, after the last of the user's code.
func CatalogueIsCurrent() {
	dispatch.With("", func(l *dispatch.Locked) { dispatch.Local[catalogue](l).current = true })
}

// Settle makes the HBM figures of the latest cell final, so that nothing which is dropped later changes them.
// If the catalogue is current and leads to every buffer, that takes no collection. One that is not current
// is of no use, since what is left of it depends on the collector.
func Settle() {
	dispatch.With("", func(l *dispatch.Locked) {
		c := dispatch.Local[catalogue](l)
		current := c.current
		c.current = false
		if l.Engine.Settled() {
			return
		}
		var search autograd.Search
		reached := map[*deferfuse.Value]bool{}
		if current {
			for e := range held(l) {
				search.From(e.t, func(kept *core.Tensor) { kept.Store.Value.Reach(reached, nil) })
			}
		}
		l.Engine.Settle(reached)
	})
}

// NameOwners brings the names of buffers up to date in a message that quotes one of the cell's errors of memory.
// Tensors in slices, maps and fields get their names only when their cell ends, which is after the error.
func NameOwners(message string) (named string) {
	dispatch.With("", func(l *dispatch.Locked) { named = l.Engine.NameOwners(message) })
	return named
}
