package recompute

// Each call inside a checkpointed function gets a digest of its op and its arguments, in which a tensor
// counts as the digest of the call that made it. So two calls have the same digest only if they compute
// the same, and each value that the second run saves is checked by that.

import (
	"fmt"
	"hash/maphash"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
)

// A derivation collects what one of the user's calls depends on.
type derivation struct {
	// digest covers all but the tensors.
	digest   uint64
	operands []operand
	// promises are those that the call has made, or in a second run has kept.
	promises []*autograd.Save
	ended    bool
}

type operand struct {
	store   *core.Storage
	version int
	digest  uint64
}

var digestSeed = maphash.MakeSeed()

func mix(digest, more uint64) uint64 { return maphash.Comparable(digestSeed, [2]uint64{digest, more}) }

// digestOf stands for a tensor's values as they are now.
func (r *run) digestOf(t *core.Tensor) uint64 {
	s, layout := t.Store, t.Layout()
	if s.Lineage.Digest == 0 {
		s.Lineage = core.Lineage{Digest: mix(0, uint64(next(r.l))), Version: s.Version}
	}
	digest := mix(s.Lineage.Digest, uint64(s.Version-s.Lineage.Version))
	digest = mix(digest, uint64(layout.First)<<8|uint64(layout.DType))
	for d, size := range layout.Dims {
		digest = mix(mix(digest, uint64(size)), uint64(layout.Strides[d]))
	}
	return digest
}

func (r *run) BeginCall() { r.call = derivation{} }

func (r *run) Promised(s *autograd.Save) { r.call.promises = append(r.call.promises, s) }

func (r *run) Reads(t *core.Tensor) {
	if !r.call.ended {
		r.call.operands = append(r.call.operands, operand{store: t.Store, version: t.Store.Version, digest: r.digestOf(t)})
	}
}

func (r *run) DependsOn(values ...any) {
	var h maphash.Hash
	h.SetSeed(digestSeed)
	for _, v := range values {
		if numbers, isList := v.([]int); isList { // a custom kernel's may have millions
			for _, n := range numbers {
				r.call.digest = ir.SplitMix(r.call.digest, uint64(n))
			}
			v = [1]int{len(numbers)}
		}
		_, _ = fmt.Fprintf(&h, "%T %#v;", v, v) // a hash takes all that it is given
	}
	r.call.digest = mix(r.call.digest, h.Sum64())
}

func (r *run) Sending(t ir.Type, data []byte) { r.DependsOn(t, maphash.Bytes(digestSeed, data)) }

func (r *run) Returns(t *core.Tensor) {
	d, s := &r.call, t.Store
	written := d.end(s)
	switch {
	case s.Lineage.Digest == 0:
		d.digest = mix(d.digest, 0) // which sets several results apart
		s.Lineage = core.Lineage{Digest: d.digest, Version: s.Version, Run: r.number}
	case written:
		s.Lineage.Digest, s.Lineage.Version = d.digest, s.Version
	}
}

// end completes the digest, and reports whether the call has written its first result in place.
//
// Any other operand that the call has written holds running statistics, as a batch norm's. The result
// does not depend on them, and they differ in the second run, so they are left out.
func (d *derivation) end(result *core.Storage) (written bool) {
	if d.ended {
		return false
	}
	d.ended = true
	for _, x := range d.operands {
		changed := x.store.Version != x.version
		if !changed || x.store == result {
			d.digest = mix(d.digest, x.digest)
			written = written || changed
		}
	}
	for _, promise := range d.promises {
		promise.Verify(d.digest)
	}
	return written
}
