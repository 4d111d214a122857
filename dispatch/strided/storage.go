// Package strided serves a front end that sees tensors as PyTorch does: as sizes, strides and an offset
// into a storage of bytes, with gradients that the front end works out by itself.
//
// The runtime has no such storages. Its values are typed and shaped, and its views are lists of steps.
// A Storage keeps one such value, and turns each layout that is asked of it into steps. Strides therefore
// cost nothing: they only say which element is which.
package strided

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/internal/ir"
)

// Layout places a tensor's elements in a Storage.
type Layout = dispatch.Layout

// A Storage is a run of bytes on a device. One goroutine uses it at a time.
type Storage struct {
	// whole is all of one of the runtime's storages.
	whole *dispatch.Handle
	// layout says where whole's elements lie. It has no gaps and no repeats.
	layout Layout
	// order lists whole's dimensions from the outermost to the innermost. It is nil if they are in that order already.
	order []int
	// tail has the last bytes, if they are too few for an element of the present dtype.
	tail []byte
	// listed has the views that reports know by name.
	listed []*dispatch.Handle
}

// Adopt takes over a handle, and returns a storage of its elements. Its dimensions lie there in some order,
// outermost first. A nil order is row-major. A tensor that shares its elements is copied.
func Adopt(h *dispatch.Handle, order []int) *Storage {
	s := new(Storage)
	s.hold(h, order)
	return s
}

// hold makes h the storage's value. It takes over the roles of the value before, which it frees.
func (s *Storage) hold(h *dispatch.Handle, order []int) {
	unshared := false
	h.IfLive(func(_ *dispatch.Locked, t *core.Tensor) { unshared = t.Unshared() })
	if !unshared {
		shared := h
		defer shared.Free()
		h = dispatch.Call("clone", "clone", shared)[0]
	}
	h.IfLive(func(l *dispatch.Locked, t *core.Tensor) {
		t.Store.Flag(func(o *deferfuse.Owner) {
			o.Counted = true
			if old := l.Live(s.whole); old != nil {
				copyRoles(&old.Store.Owner, o)
			}
		})
	})
	s.Free()
	if slices.IsSorted(order) {
		order = nil
	}
	s.whole, s.order, s.layout = h, order, InOrder(h.Type(""), order)
}

// InOrder returns the layout without gaps whose dimensions lie in some order, outermost first. A nil order is row-major.
func InOrder(t ir.Type, order []int) Layout {
	strides, stride := make([]int, len(t.Dims)), 1
	for place := range slices.Backward(t.Dims) {
		d := place
		if order != nil {
			d = order[place]
		}
		strides[d] = stride
		stride *= max(t.Dims[d], 1)
	}
	return Layout{Type: t, Strides: strides}
}

// OrderOf returns the dimensions from that of the greatest stride to that of the least.
func OrderOf(strides []int) []int {
	order := shape.Range(0, len(strides))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(strides[b], strides[a]) })
	return order
}

// Free gives the storage's memory back, once no view of it is left.
func (s *Storage) Free() {
	s.Unlist()
	s.whole.Free()
}

// Layout returns that of the tensor that the storage was made from, or was last rewritten as.
func (s *Storage) Layout() Layout { return s.layout }

// Bytes returns the storage's size.
func (s *Storage) Bytes() int64 { return s.layout.Bytes() + int64(len(s.tail)) }

// Launch starts computing the storage, and does not wait for it.
func (s *Storage) Launch(reason string) { s.whole.Launch("", reason) }

// CopyFrom gives the storage the bytes of another of the same size, whatever their dtype.
func (s *Storage) CopyFrom(other *Storage) {
	s.hold(dispatch.Call("copy_", "clone", other.whole)[0], other.order)
	s.tail = other.tail
}

// View returns a new handle to the elements at a layout. A write to it changes the storage. A later
// View may move the storage to another value, after which this one can only be read.
func (s *Storage) View(l Layout) *dispatch.Handle {
	s.check(l)
	own := s.layout.DType
	switch {
	case l.DType == own && samePlaces(l, s.layout):
		return s.whole.Share("")
	case l.DType.IsComplex() && l.DType.Part() == own:
		s.makeRowMajor()
		return step(s.View(l.Parts()), "view_as_complex")
	case l.DType != own && l.DType != own.Part():
		s.reinterpret(l)
		return s.View(l)
	}

	source := s.whole.Share("")
	from := shape.Dense(s.layout.Type)
	if s.order != nil {
		source, from = step(source, "permute", s.order), core.Permuted(from, s.order).Layout
	}
	if l.DType != own {
		source, from = step(source, "view_as_real"), from.Parts()
	}
	steps, found := core.StepsTo(from.Type, l)
	if s.order != nil && (!found || needsCopy(from, steps)) {
		source.Free()
		s.makeRowMajor()
		return s.View(l)
	}
	if !found {
		return step(source, core.Private+"as_strided", l.Dims, l.Strides, l.First)
	}
	for _, next := range steps {
		if next.Op == "expand" { // whose second argument is a keyword
			next.Args = next.Args[:1]
		}
		source = step(source, next.Op, next.Args...)
	}
	return source
}

// check fails unless a layout lies within the storage.
func (s *Storage) check(l Layout) {
	last := l.First
	for d, size := range l.Dims {
		last += (size - 1) * l.Strides[d]
	}
	if int64(last+1)*int64(l.DType.Size()) > s.Bytes() {
		dispatch.Fail("", "%v with the strides %v, from %d, does not fit its storage of %d bytes", l.Type, l.Strides, l.First, s.Bytes())
	}
}

// samePlaces reports whether two layouts of one dtype have the same shape, and each element in the same place.
func samePlaces(a, b Layout) bool {
	if a.First != b.First || !slices.Equal(a.Dims, b.Dims) {
		return false
	}
	for d, size := range a.Dims {
		if size > 1 && a.Strides[d] != b.Strides[d] {
			return false
		}
	}
	return true
}

// step applies a view op to h, and frees h.
func step(h *dispatch.Handle, op string, args ...any) *dispatch.Handle {
	defer h.Free()
	return dispatch.CallOp(op, ops.Named(op), append([]any{h}, args...)...)[0]
}

// needsCopy reports whether one of some steps is a reshape that the strides before it do not allow.
func needsCopy(from Layout, steps []core.View) bool {
	for _, next := range steps {
		from = next.Over(from).Layout
		if from.Strides == nil {
			return true
		}
	}
	return false
}

// makeRowMajor moves the elements to where the front end believes them to be.
func (s *Storage) makeRowMajor() {
	if s.order != nil {
		s.hold(step(s.whole.Share(""), "permute", s.order), nil)
	}
}

// reinterpret gives the storage's bytes the dtype of a layout, and its shape too if it covers them in order.
// No primitive does that, so they pass through the host.
func (s *Storage) reinterpret(as Layout) {
	data, err := s.readAll("reinterpreting bytes")
	if err != nil && !dispatch.ShapesOnly() {
		panic(err)
	}
	t := ir.Type{DType: as.DType, Dims: []int{int(s.Bytes()) / as.DType.Size()}}
	if as.Contiguous() && as.Bytes() == t.Bytes() {
		t = as.Type
	}
	tail := make([]byte, s.Bytes()-t.Bytes())
	if err == nil {
		copy(tail, data[t.Bytes():])
	}
	s.hold(dispatch.Write("view.dtype", t, func(dst []byte) { copy(dst, data) }), nil)
	s.tail = tail
}

// readAll waits for the storage's bytes.
func (s *Storage) readAll(op string) (data []byte, err error) {
	err = dispatch.Try(func() {
		s.whole.Read(op, s.layout.DType.Size(), func(l Layout, storage []byte) {
			if s.order != nil {
				l = core.Permuted(l, s.order).Layout
			}
			data = append(gather(l, storage), s.tail...)
		})
	})
	return data, err
}

// Read waits for the elements at a layout, and returns their bytes in row-major order.
func (s *Storage) Read(op string, l Layout) (data []byte) {
	if l.DType.Part() != s.layout.DType.Part() {
		s.check(l)
		all, err := s.readAll(op)
		if err != nil {
			panic(err)
		}
		return gather(l, all)
	}
	view := s.View(l)
	defer view.Free()
	view.Read(op, l.DType.Size(), func(l Layout, storage []byte) { data = gather(l, storage) })
	return data
}

// gather copies the elements at a layout into row-major order.
func gather(l Layout, storage []byte) []byte {
	size, data := l.DType.Size(), make([]byte, l.Bytes())
	l.Runs(func(lo, hi, first, stride int) {
		if stride == 1 {
			copy(data[lo*size:hi*size], storage[first*size:])
			return
		}
		for i := range hi - lo {
			copy(data[(lo+i)*size:][:size], storage[(first+i*stride)*size:])
		}
	})
	return data
}
