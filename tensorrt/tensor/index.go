package tensor

import (
	"math"
	"reflect"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
)

// End is a bound past the last element of any dimension.
const End = math.MaxInt

// Slice returns a view from start up to end along dim. As in Python, a negative
// bound counts from the far end, and one that is out of range is moved into it.
func (t *Tensor) Slice(dim, start, end int) *Tensor {
	return call("Slice", "slice.Tensor", t, dim, start, end)
}

// Range is part of a dimension, for [Tensor.Index].
type Range struct{ start, end, step int }

// Span is Python's start:end, with bounds as for [Tensor.Slice].
func Span(start, end int) Range { return Range{start, end, 1} }

// Step takes every nth element of the range.
func (r Range) Step(n int) Range { return Range{r.start, r.end, n} }

// Marker is an index that picks no elements, for [Tensor.Index].
type Marker int

// The markers, which are Python's :, None and ... .
const (
	All      Marker = iota + 1 // a whole dimension
	NewAxis                    // a new dimension of size 1
	Ellipsis                   // as many whole dimensions as are left over
)

// Index is PyTorch's t[...]. An index is an int, a [Range], a [Marker], an []int, or
// a tensor of integers or bools. The result is a view, unless an index is one of the
// last two. So x[0, 1:, ..., None] is
//
//	x.Index(0, tensor.Span(1, tensor.End), tensor.Ellipsis, tensor.NewAxis)
func (t *Tensor) Index(indices ...any) *Tensor {
	s := t.selection("Index", indices)
	defer s.free()
	if s.picks == nil {
		return call("Index", "alias", s.view)
	}
	return call("Index", "index.Tensor", s.view, s.picks)
}

// IndexPut is PyTorch's t[...] = value, which is a tensor or a Go number. It returns t.
func (t *Tensor) IndexPut(value any, indices ...any) *Tensor {
	const label = "IndexPut"
	s := t.selection(label, indices)
	defer s.free()
	given, isTensor := value.(*Tensor)
	if !isTensor {
		given = s.own(call(label, "new_full", t, []int{}, value))
	}
	if s.picks == nil {
		for rank := len(s.view.Shape()); len(given.handle().Type(label).Dims) > rank && given.Size(0) == 1; {
			given = s.own(given.Select(0, 0))
		}
		s.own(call(label, "copy_", s.view, given))
	} else {
		s.own(call(label, "index_put_", s.view, s.picks, s.own(call(label, "to.dtype", given, t.DType()))))
	}
	return t.Cast(t.DType())
}

// A selection is a view, and the tensors that then index its dimensions.
type selection struct {
	view         *Tensor
	picks, owned []*Tensor
}

func (s *selection) own(t *Tensor) *Tensor {
	s.owned = append(s.owned, t)
	return t
}

func (s *selection) free() {
	for _, t := range s.owned {
		t.Free()
	}
}

// covers returns how many dimensions an index stands for.
func covers(label string, index any) int {
	if t, ok := index.(*Tensor); ok && t.handle().Type(label).DType <= ir.Uint8 {
		return len(t.Shape())
	}
	if marker, _ := index.(Marker); marker == NewAxis || marker == Ellipsis {
		return 0
	}
	return 1
}

func (t *Tensor) selection(label string, indices []any) *selection {
	whole := t.handle().Type(label)
	spare := len(whole.Dims)
	for _, index := range indices {
		spare -= covers(label, index)
	}
	if spare < 0 {
		dispatch.Fail(label, "there are more indices than %v has dimensions", whole)
	}
	s, dim, passed := &selection{view: t}, 0, 0
	step := func(name string, args ...any) { s.view = s.own(call(label, name, append([]any{s.view}, args...)...)) }
	pick := func(index *Tensor) {
		s.picks = append(append(s.picks, make([]*Tensor, dim-passed)...), index)
		dim += covers(label, index)
		passed = dim
	}
	for _, index := range indices {
		switch index := index.(type) {
		case Range:
			step("slice.Tensor", dim, index.start, index.end, index.step)
			dim++
		case Marker:
			switch {
			case index == NewAxis:
				step("unsqueeze", dim)
			case index == Ellipsis && spare >= 0:
				dim, spare = dim+spare-1, -1
			case index != All:
				dispatch.Fail(label, "a marker is All, NewAxis or one Ellipsis")
			}
			dim++
		case []int:
			size := s.view.Size(dim)
			for _, n := range index {
				if n < -size || n >= size {
					dispatch.Fail(label, "index %d is out of bounds for a dimension of size %d in %v", n, size, whole)
				}
			}
			pick(s.own(call(label, "to.device", s.own(FromAs(Int64, index)), t.Device(), Int64)))
		case *Tensor:
			pick(index)
		default:
			if v := reflect.ValueOf(index); !v.CanInt() && !v.CanUint() {
				dispatch.Fail(label, "an index is an int, a Range, a Marker, an []int or a tensor, not a value of type %T", index)
			}
			step("select.int", dim, index)
		}
	}
	return s
}

// Narrow returns a view of length elements along dim, from start.
func (t *Tensor) Narrow(dim, start, length int) *Tensor {
	return call("Narrow", "narrow", t, dim, start, length)
}

// Select returns a view of one index along dim, which leaves the shape.
func (t *Tensor) Select(dim, index int) *Tensor { return call("Select", "select.int", t, dim, index) }

// IndexSelect copies the slices along dim that a vector of indices names. An
// index out of bounds is an error by the next read, and in Debug mode at once.
func (t *Tensor) IndexSelect(dim int, index *Tensor) *Tensor {
	return call("IndexSelect", "index_select", t, dim, index)
}

// Gather returns, for each element of index, t's element at the same place
// except along dim, where it is at that index. Bounds are as for [Tensor.IndexSelect].
func (t *Tensor) Gather(dim int, index *Tensor) *Tensor {
	return call("Gather", "gather", t, dim, index)
}

// Scatter is the reverse of [Tensor.Gather]: it returns a copy of t in which each
// place that index names has source's element, or a Go number.
func (t *Tensor) Scatter(dim int, index *Tensor, source any) *Tensor {
	if _, ok := source.(*Tensor); ok {
		return call("Scatter", "scatter.src", t, dim, index, source)
	}
	return call("Scatter", "scatter.value", t, dim, index, source)
}

// ScatterAdd is [Tensor.Scatter] that adds, once for each time that a place is named.
func (t *Tensor) ScatterAdd(dim int, index, source *Tensor) *Tensor {
	return call("ScatterAdd", "scatter_add", t, dim, index, source)
}

// IndexAdd returns a copy of t with source's slices added to those along dim that a vector of indices names.
func (t *Tensor) IndexAdd(dim int, index, source *Tensor) *Tensor {
	return call("IndexAdd", "index_add", t, dim, index, source)
}

// MaskedFill returns a copy of t with a value wherever a Bool mask is true.
func (t *Tensor) MaskedFill(mask *Tensor, value any) *Tensor {
	return call("MaskedFill", "masked_fill.Tensor", t, mask, value)
}

// NonZero returns the indices of each element that is not 0, as a row. Since its
// shape depends on them it waits for t, as does indexing by a mask.
func (t *Tensor) NonZero() *Tensor { return call("NonZero", "nonzero", t) }

// OneHot adds a last dimension of size classes, which is 1 at each integer's index and 0 elsewhere.
func (t *Tensor) OneHot(classes int) *Tensor { return call("OneHot", "one_hot", t, classes) }
