package autograd

// Beside its inputs, a region may keep some of the values that it makes. Its second run then puts each in the
// place of the one that it has recorded again, which nothing reads, and so nothing computes.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A keptValue is a storage of a region's first run.
type keptValue struct {
	Save
	// source is the storage that the function made, and sourceVersion the version that was kept. Close clears them.
	source        *core.Storage
	sourceVersion int
	// promisesBefore counts the region's promises at the time.
	promisesBefore int
}

// ExpectValues must come before the first op of a region that may call KeepValue.
func (r *Region) ExpectValues() { r.promised = map[*core.Storage]bool{} }

// KeepValue has a region that is in its first run keep t's storage, in HBM or on the host. It returns the
// place by which Adopt finds that.
func (r *Region) KeepValue(t *core.Tensor, onHost bool) (place int) {
	s := t.Store
	place = slices.IndexFunc(r.kept, func(k *keptValue) bool { return k.source == s && k.sourceVersion == s.Version })
	if place >= 0 {
		return place
	}
	ctx, inside := r.ctx, r.ctx.Region
	defer func() { ctx.Region = inside }()
	ctx.Region = r.around.Region // to a region around this one, it is saved as the inputs are
	whole := ctx.Whole(s)
	if onHost {
		whole = whole.Offloaded()
	}
	k := &keptValue{source: s, sourceVersion: s.Version, promisesBefore: len(r.promises)}
	k.Keep(whole)
	r.kept = append(r.kept, k)
	return len(r.kept) - 1
}

// dropUselessValues ends the first run. A value is of no use if it has been written since it was kept, or if
// no gradient needs it or anything that was made later.
func (r *Region) dropUselessValues() {
	for _, k := range r.kept {
		isLast := k.promisesBefore == len(r.promises) && !r.promised[k.source]
		if isLast || k.source.Version != k.sourceVersion {
			k.free()
		}
		k.source = nil
	}
	r.promised = nil
}

// restoreValues returns the kept storages as tensors of the call's scratch, and nil for each that was dropped.
func (r *Region) restoreValues(site *event.Site) []*core.Tensor {
	values := make([]*core.Tensor, len(r.kept))
	for i, k := range r.kept {
		if k.t != nil || k.region != nil {
			values[i] = k.Restore(site).Detach()
		}
	}
	return values
}

// Adopt is for a second run. It gives t the storage that the first run has kept at a place, and does the same
// for what this run has saved of t's own. It returns false if that value was dropped.
func (r *Region) Adopt(t *core.Tensor, place int) bool {
	if r.values[place] == nil {
		return false
	}
	if r.values[place].Store.Value.Space == ir.InHost {
		r.values[place] = r.values[place].Reloaded().Retain()
		r.reloaded = append(r.reloaded, r.values[place])
	}
	own, kept := t.Store, r.values[place].Store
	if !own.Equal(kept.Type) || own.Version != kept.Version {
		failToRepeat()
	}
	for _, s := range r.met {
		if s.t != nil && s.t.Store == own {
			own.Owner.Saved--
			kept.Owner.Saved++
			s.t.Rehouse(s.t.Type, kept, s.t.Views)
		}
	}
	t.Rehouse(t.Type, kept, t.Views)
	return true
}

// CheckpointOf returns the innermost region of a user's function that the caller is in, or nil.
func CheckpointOf(ctx *core.Context) *Region { return checkpointIn(&ctx.Scopes) }

// Outer returns the verifier of the checkpointed function that a region is in, or nil.
func (r *Region) Outer() Verifier { return verifierIn(&r.around) }
