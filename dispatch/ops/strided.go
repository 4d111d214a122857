package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// restrided is a view that no layout primitive expresses, so it gathers and scatters.
// Its geometry works on any layout of self's shape.
func restrided(schema string, geometry func(a *core.Arguments, from shape.Layout) shape.Layout) Op {
	dense := func(a *core.Arguments, t ir.Type) shape.Layout { return geometry(a, shape.Dense(t)) }
	return Op{
		Schema: schema,
		View: func(c *Call) core.View {
			l := dense(&c.Arguments, c.Self().Type)
			return core.View{
				Layout: geometry(&c.Arguments, c.Self().Layout()),
				Read: func(x Tensor) Tensor {
					places := stridedOffsets(x.LoweredBy(), l).AtLeast1D()
					last := len(places.Dims) - 1
					return x.Flatten().Expand(shape.Resized(places.Dims, last, ir.Count(x.Dims))).Gather(last, places).Reshape(l.Dims)
				},
				Write: func(x, update Tensor) Tensor {
					if l.Repeats() {
						fault.Fail("the view repeats its elements, so it cannot be written; Clone it first")
					}
					return scatter(x.Flatten(), ir.ScatterSet, 0, stridedOffsets(x.LoweredBy(), l).Flatten(), update.Flatten()).Reshape(x.Dims)
				},
			}
		},
		Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
			in, c := s.Type("self"), g.Context().NewCall(g.Device(), core.Arguments{})
			places := stridedOffsets(c, dense(&s.Arguments, in)).Flatten().Stored()
			return g.Zeros([]int{ir.Count(in.Dims)}).IndexAdd(0, places, g.Flatten()).Reshape(in.Dims)
		})},
	}
}

// stridedOffsets gives each element's position in a layout.
func stridedOffsets(c *Call, l shape.Layout) Tensor {
	at := c.Integer(l.First, l.Dims)
	for d, stride := range l.Strides {
		at = at.Add(c.Iota(l.Dims, d).Mul(at.Integer(stride)))
	}
	return at
}

// extent is how many elements of a storage lie from a strided tensor's first to its last.
func extent(t ir.Type, strides []int) int {
	fault.Must(t.Check())
	if len(strides) != len(t.Dims) {
		fault.Fail("the strides %v are not one for each dimension of %v", strides, t)
	}
	length := 1
	for d, n := range t.Dims {
		length += shape.Product(max(n-1, 0), strides[d])
	}
	return length * min(ir.Count(t.Dims), 1)
}

// withinStorage is as_strided for a self that is all of its storage, in order.
const withinStorage = core.Private + "as_strided"

func stridedOps() []Op {
	return []Op{
		restrided("diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1)", func(a *core.Arguments, l shape.Layout) shape.Layout {
			rows, cols, offset := shape.WrapBelow(a.Int("dim1"), len(l.Dims), l.Type), shape.WrapBelow(a.Int("dim2"), len(l.Dims), l.Type), a.Int("offset")
			if rows == cols {
				fault.Fail("dimension %d is given twice", rows)
			}
			down, across := -max(min(offset, 0), -l.Dims[rows]), min(max(offset, 0), l.Dims[cols])
			rest := ir.Others(len(l.Dims), []int{rows, cols})
			dims := append(ir.Pick(l.Dims, rest), min(l.Dims[rows]-down, l.Dims[cols]-across))
			strides := append(ir.Pick(l.Strides, rest), l.Strides[rows]+l.Strides[cols])
			return l.With(dims, l.First+down*l.Strides[rows]+across*l.Strides[cols], strides)
		}),
		restrided("unfold(Tensor self, int dimension, int size, int step)", func(a *core.Arguments, l shape.Layout) shape.Layout {
			dim, size, step := shape.WrapDim(a.Int("dimension"), l.Type), a.Count("size", 0), a.Count("step", 1)
			dims, strides := append(slices.Clone(l.Dims), 1), append(slices.Clone(l.Strides), 1)
			if size > dims[dim] {
				fault.Fail("a window of %d does not fit dimension %d of %v", size, dim, l.Type)
			}
			stride := strides[dim]
			dims[dim], strides[dim] = (dims[dim]-size)/step+1, stride*min(step, dims[dim]+1)
			dims[len(l.Dims)], strides[len(l.Dims)] = size, stride
			return l.With(dims, l.First, strides)
		}),
		restrided(withinStorage+"(Tensor self, int[] size, int[] stride, int offset)", func(a *core.Arguments, l shape.Layout) shape.Layout {
			t, offset := ir.Type{DType: l.DType, Dims: a.Ints("size")}, a.Count("offset", 0)
			if length := extent(t, a.Ints("stride")); length > 0 && offset+length > ir.Count(l.Dims) {
				fault.Fail("%v with the strides %v, from %d, does not fit a storage of %d elements", t, a.Ints("stride"), offset, ir.Count(l.Dims))
			}
			return l.With(t.Dims, offset, a.Ints("stride"))
		}),
		rebinding(viewing("as_strided(Tensor self, int[] size, int[] stride, int? storage_offset=None)", func(c *Call, x Tensor) Tensor {
			return wholeStorage(x).Call(withinStorage, c.Ints("size"), c.Ints("stride"), c.IntOr("storage_offset", x.Layout().First))
		})),
		{Schema: "resize_(Tensor self, int[] size, *, " + memoryFormat + ")", Shares: true, Rebinds: true, Compose: func(c *Call) Tensor {
			x, t := c.Self(), typeToMake(c, 0)
			if fault.Must(t.Check()); autograd.NodeOf(x) != nil {
				fault.Fail("a tensor that has a gradient cannot be resized")
			}
			all, first := wholeStorage(x).Flatten(), x.Layout().First
			if lacking := first + ir.Count(t.Dims) - all.Dims[0]; lacking > 0 {
				all = all.Pad([]int{0, lacking}, 0)
			}
			return all.Narrow(0, first, ir.Count(t.Dims)).View(t.Dims)
		}},
	}
}

// wholeStorage returns all the elements that t is a view of, in order, as t's dtype.
func wholeStorage(t Tensor) Tensor {
	if t.IsPacked() {
		fault.Fail("a packed weight has no strides; Clone it first")
	}
	if t.Store.TraceMark != t.Context().TraceMark() && len(t.Views) > 0 { // whose offset would be frozen
		t.Context().BreakGraph("it looks past a view at its storage")
	}
	root := autograd.Root(t)
	for _, x := range []Tensor{t, root} {
		if x.DType == t.DType && x.Bytes() == t.Store.Bytes() && x.Layout().Contiguous() {
			return x
		}
	}
	all, path := t.Context().Whole(t.Store), root.Views
	autograd.DescendsFrom(all, root, func(g Tensor) Tensor { return g.Dense().Replay(path) })
	switch {
	case all.DType == t.DType:
		return all
	case t.DType.IsComplex():
		return all.View([]int{-1, 2}).ViewAsComplex()
	}
	return all.ViewAsReal()
}
