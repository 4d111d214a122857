package dispatch

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A storage points at its current value. Writing through any view of it gives
// it a new one.
type storage struct {
	ir.Type
	// site is that of the unit that made it.
	site *event.Site
	// traced tells in which trace it was made, or else when: see tracer.ident.
	traced  int
	value   *deferfuse.Value
	owner   deferfuse.Owner
	refs    int
	version int
	lineage lineage
}

// flag changes the storage's owner. A value that was fused away, and now turns
// out to be needed, is computed at the next flush.
func (s *storage) flag(change func(o *deferfuse.Owner)) {
	before := s.owner.Flagged()
	if change(&s.owner); !before && s.owner.Flagged() {
		s.value.Want()
	}
}

// A tensor is a view of a storage, with its place in the gradient graph.
type tensor struct {
	ir.Type
	rt    *runtime
	store *storage
	refs  int
	// views leads from the storage's value to this tensor's.
	views []view

	// node takes this tensor's gradient onward, and is nil if none is needed.
	node *node
	// base is the tensor that a view's gradient goes to. A write to the storage
	// after version outdates the view's node.
	base    *tensor
	version int
	// fromBase leads from the base to this tensor, while it has one.
	fromBase []view
	grad     *tensor
	// frozen is set once it has stopped collecting a gradient. It is still a parameter.
	frozen bool
}

// newTensor returns a tensor that lives as long as the call's scratch.
func (rt *runtime) newTensor(t ir.Type, s *storage, views []view) *tensor {
	s.refs++
	made := &tensor{Type: t, rt: rt, store: s, refs: 1, views: views, version: s.version}
	rt.scratch = append(rt.scratch, made)
	return made
}

func (rt *runtime) own(t ir.Type, v *deferfuse.Value) *tensor {
	s := &storage{Type: t, site: rt.unit.site, traced: rt.tracer.ident(), value: v}
	v.Hold(&s.owner)
	return rt.newTensor(t, s, nil)
}

// detached shares t's elements, and not its gradient.
func (t *tensor) detached() *tensor { return t.rt.newTensor(t.Type, t.store, t.views) }

func (t *tensor) device() *deferfuse.Device { return t.store.value.Device }

func (t *tensor) retain() *tensor {
	if t != nil {
		t.refs++
	}
	return t
}

func (t *tensor) release() {
	if t == nil {
		return
	}
	if t.refs--; t.refs > 0 {
		return
	}
	if t.isLeaf() {
		t.node.leaf = nil
	}
	t.setGrad(nil)
	t.setNode(nil)
	t.base.release()
	t.store.release()
	t.store, t.base = nil, nil
}

// releaseScratch lets go of the tensors made since scratch had length mark,
// except for keep.
func (rt *runtime) releaseScratch(mark int, keep ...*tensor) {
	for _, t := range keep {
		t.retain()
	}
	for i, t := range rt.scratch[mark:] {
		t.release()
		rt.scratch[mark+i] = nil
	}
	rt.scratch = append(rt.scratch[:mark], keep...)
}

// Layout places a tensor's elements in its storage.
type Layout struct {
	ir.Type
	First   int
	Strides []int
}

func (t *tensor) layout() Layout {
	if len(t.views) > 0 {
		return t.views[len(t.views)-1].Layout
	}
	return Layout{t.Type, 0, ir.Strides(t.Dims)}
}

func (l Layout) contiguous() bool {
	return ir.Count(l.Dims) == 0 || ir.Access{Strides: l.Strides}.Contiguous(l.Dims)
}

// Parts returns the layout of a complex tensor's parts, along a new last dimension,
// and any other layout itself.
func (l Layout) Parts() Layout {
	if !l.DType.IsComplex() {
		return l
	}
	strides := make([]int, len(l.Strides)+1)
	for d, stride := range l.Strides {
		strides[d] = 2 * stride
	}
	strides[len(l.Strides)] = 1
	return Layout{packedType(l.Type), 2 * l.First, strides}
}

// Runs calls f for each run of evenly spaced elements, in row-major order, with
// its range among the tensor's elements and its place in the storage.
func (l Layout) Runs(f func(lo, hi, first, stride int)) {
	outer, length, stride := len(l.Dims), 1, 1
	for ; outer > 0; outer-- {
		n, s := l.Dims[outer-1], l.Strides[outer-1]
		if length == 1 {
			stride = s
		} else if n != 1 && s != length*stride {
			break
		}
		length *= n
	}
	for lo, count := 0, ir.Count(l.Dims); lo < count; lo += length {
		first := l.First
		for d, rest := outer-1, lo/length; d >= 0; d, rest = d-1, rest/l.Dims[d] {
			first += rest % l.Dims[d] * l.Strides[d]
		}
		f(lo, lo+length, first, stride)
	}
}

// Decode returns a tensor's elements from the bytes of its storage. It is for the
// function given to Read, which an interrupt then ends early.
func Decode[T ir.Element](l Layout, storage []byte) []T {
	values := make([]T, ir.Count(l.Dims))
	const piece = 1 << 16
	l.Runs(func(lo, hi, first, stride int) {
		for at := lo; at < hi; at += piece {
			stopIfInterrupted()
			ir.Decode(values[at:min(at+piece, hi)], l.DType, storage, first+(at-lo)*stride, stride)
		}
	})
	return values
}
