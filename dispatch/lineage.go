package dispatch

// A checkpointed function runs again for its gradient, by when a variable that it reads may have changed.
// Two things keep the gradient right.
//
// The second run's ops are given the first run's numbers and captured tensors: see operands.go.
//
// And whatever that cannot mend is an error. Each call inside the function gets a digest of its op and
// its arguments, in which a tensor counts as the digest of the call that made it. So two calls have
// the same digest only if they compute the same, and the second run's saves are checked by that.

import (
	"fmt"
	"hash/maphash"

	"github.com/gotpu/gotpu/internal/ir"
)

// A lineage stands for the values that a storage had at some version. It is zero until a
// checkpointed function makes or reads the storage.
type lineage struct {
	digest  uint64
	version int
	// run is the number of the run of a checkpointed function that has made the storage, or 0.
	run int
}

// A derivation collects what one of the user's calls depends on, inside a checkpointed function.
type derivation struct {
	// digest covers all but the tensors.
	digest   uint64
	operands []operand
	// promises are those that the call has made, or in a second run has kept.
	promises []*save
	ended    bool
}

type operand struct {
	store   *storage
	version int
	digest  uint64
}

var digestSeed = maphash.MakeSeed()

func mix(digest, more uint64) uint64 { return maphash.Comparable(digestSeed, [2]uint64{digest, more}) }

// checkpoint returns the innermost run of a user's function that r is, or is inside.
func (r *region) checkpoint() *region {
	for r != nil && r.ofOp {
		r = r.scopes.region
	}
	return r
}

// digest stands for the tensor's values as they are now.
func (t *tensor) digest() uint64 {
	s := t.store
	if s.lineage.digest == 0 {
		t.rt.lineages++
		s.lineage = lineage{digest: mix(0, uint64(t.rt.lineages)), version: s.version}
	}
	l := t.layout()
	digest := mix(mix(s.lineage.digest, uint64(s.version-s.lineage.version)), uint64(l.First)<<8|uint64(l.DType))
	for d, size := range l.Dims {
		digest = mix(mix(digest, uint64(size)), uint64(l.Strides[d]))
	}
	return digest
}

// noteOperand says that the running call reads t.
func (rt *runtime) noteOperand(t *tensor) {
	if d := &rt.derivation; !d.ended && rt.region.checkpoint() != nil {
		d.operands = append(d.operands, operand{store: t.store, version: t.store.version, digest: t.digest()})
	}
}

// noteArguments says that the running call depends on some values, which hold no pointers.
func (rt *runtime) noteArguments(values ...any) {
	if rt.region.checkpoint() == nil {
		return
	}
	var h maphash.Hash
	h.SetSeed(digestSeed)
	for _, v := range values {
		_, _ = fmt.Fprintf(&h, "%T %#v;", v, v) // a hash takes all that it is given
	}
	rt.derivation.digest = mix(rt.derivation.digest, h.Sum64())
}

// notingData returns fill, in a form that also tells a checkpoint or a trace what it has sent to a device.
func (rt *runtime) notingData(t ir.Type, fill func([]byte)) func([]byte) {
	checked := rt.tracer.whole() && cells.Load() == nil
	if !checked && rt.region.checkpoint() == nil {
		return fill
	}
	return func(dst []byte) {
		fill(dst)
		digest := maphash.Bytes(digestSeed, dst)
		rt.noteArguments(t, digest)
		if checked {
			rt.tracer.data = mix(rt.tracer.data, digest)
		}
	}
}

// noteResult says that the running call gives t to the user.
func (rt *runtime) noteResult(t *tensor) {
	r := rt.region.checkpoint()
	if r == nil {
		return
	}
	d, s := &rt.derivation, t.store
	written := d.end(s)
	switch {
	case s.lineage.digest == 0:
		d.digest = mix(d.digest, 0) // which sets several results apart
		s.lineage = lineage{digest: d.digest, version: s.version, run: r.run}
	case written:
		s.lineage.digest, s.lineage.version = d.digest, s.version
	}
}

// end completes the digest, and reports whether the call has written its first result in place.
//
// Any other operand that the call has written holds running statistics, as a batch norm's. The result
// does not depend on them, and they differ in the second run, so they are left out.
func (d *derivation) end(result *storage) (written bool) {
	if d.ended {
		return false
	}
	d.ended = true
	for _, x := range d.operands {
		changed := x.store.version != x.version
		if !changed || x.store == result {
			d.digest = mix(d.digest, x.digest)
			written = written || changed
		}
	}
	for _, promise := range d.promises {
		if promise.unverified {
			promise.unverified = promise.digest != d.digest
		} else {
			promise.digest = d.digest
		}
	}
	return written
}
