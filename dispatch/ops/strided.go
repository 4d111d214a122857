package ops

// This file has the views that no layout primitive expresses: diagonal, unfold and as_strided. Each is
// defined by a function from self's layout to its own. Applied to a dense layout, that function gives
// the offset in self of each element, so a read is a gather, a write is a scatter, and the gradient
// adds at those offsets.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func stridedOps() []Op {
	return []Op{
		stridedView("diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1)", diagonalLayout),
		stridedView("unfold(Tensor self, int dimension, int size, int step)", unfoldLayout),
		stridedView(core.Private+"as_strided(Tensor self, int[] size, int[] stride, int offset)", givenLayout),
		{
			Schema:  "as_strided(Tensor self, int[] size, int[] stride, int? storage_offset=None)",
			Shares:  true,
			InPlace: true,
			Compose: func(c *Call) Tensor {
				x := c.Self()
				return viewOfStorage(wholeStorage(x), c.Ints("size"), c.Ints("stride"), c.IntOr("storage_offset", x.Layout().First))
			},
		},
		{
			Schema:  "resize_(Tensor self, int[] size, *, " + memoryFormat + ")",
			Shares:  true,
			Rebinds: true,
			Compose: func(c *Call) Tensor {
				x, resized := c.Self(), typeToMake(c, 0)
				fault.Must(resized.Check())
				if autograd.NodeOf(x) != nil {
					fault.Fail("a tensor that has a gradient cannot be resized")
				}
				storage := wholeStorage(x).Flatten()
				first, count := x.Layout().First, ir.Count(resized.Dims)
				if lacking := first + count - storage.Dims[0]; lacking > 0 {
					storage = storage.Pad([]int{0, lacking}, 0)
				}
				return storage.Narrow(0, first, count).View(resized.Dims)
			},
		},
	}
}

// viewOfStorage is as_strided for an x that is all of its storage, in order.
func viewOfStorage(x Tensor, dims, strides []int, offset int) Tensor {
	return x.Call(core.Private+"as_strided", dims, strides, offset)
}

func diagonalLayout(a *core.Arguments, from shape.Layout) shape.Layout {
	rank := len(from.Dims)
	rowDim := shape.WrapBelow(a.Int("dim1"), rank, from.Type)
	columnDim := shape.WrapBelow(a.Int("dim2"), rank, from.Type)
	if rowDim == columnDim {
		fault.Fail("dimension %d is given twice", rowDim)
	}
	rows, columns, offset := from.Dims[rowDim], from.Dims[columnDim], a.Int("offset")
	rowStride, columnStride := from.Strides[rowDim], from.Strides[columnDim]
	firstRow := -max(min(offset, 0), -rows)
	firstColumn := min(max(offset, 0), columns)

	others := ir.Others(rank, []int{rowDim, columnDim})
	dims := append(ir.Pick(from.Dims, others), min(rows-firstRow, columns-firstColumn))
	strides := append(ir.Pick(from.Strides, others), rowStride+columnStride)
	return from.With(dims, from.First+firstRow*rowStride+firstColumn*columnStride, strides)
}

func unfoldLayout(a *core.Arguments, from shape.Layout) shape.Layout {
	dim := shape.WrapDim(a.Int("dimension"), from.Type)
	size, step := a.Count("size", 0), a.Count("step", 1)
	// The new last dimension starts with size 1, so that it can stand for a scalar's dimension 0.
	last := len(from.Dims)
	dims := append(slices.Clone(from.Dims), 1)
	strides := append(slices.Clone(from.Strides), 1)
	length, stride := dims[dim], strides[dim]
	if size > length {
		fault.Fail("a window of %d does not fit dimension %d of %v", size, dim, from.Type)
	}
	dims[dim] = (length-size)/step + 1
	strides[dim] = stride * min(step, length+1)
	dims[last] = size
	strides[last] = stride
	return from.With(dims, from.First, strides)
}

// givenLayout is the layout that the arguments spell out, which must lie within from.
func givenLayout(a *core.Arguments, from shape.Layout) shape.Layout {
	t := ir.Type{DType: from.DType, Dims: a.Ints("size")}
	strides, offset, stored := a.Ints("stride"), a.Count("offset", 0), ir.Count(from.Dims)
	if length := stridedExtent(t, strides); length > 0 && offset+length > stored {
		fault.Fail("%v with the strides %v, from %d, does not fit a storage of %d elements", t, strides, offset, stored)
	}
	return from.With(t.Dims, offset, strides)
}

// stridedView makes the entry for a view. Its function must work on any layout of self's shape.
func stridedView(schema string, layoutOf func(a *core.Arguments, from shape.Layout) shape.Layout) Op {
	return Op{
		Schema: schema,
		View: func(c *Call) core.View {
			inSelf := layoutOf(&c.Arguments, shape.Dense(c.Self().Type))
			return core.View{
				Layout: layoutOf(&c.Arguments, c.Self().Layout()),
				Read:   func(x Tensor) Tensor { return readStrided(x, inSelf) },
				Write:  func(x, update Tensor) Tensor { return writeStrided(x, inSelf, update) },
			}
		},
		Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
			self := s.Type("self")
			c := g.Context().NewCall(g.Device(), core.Arguments{})
			offsets := stridedOffsets(c, layoutOf(&s.Arguments, shape.Dense(self))).Flatten().To(positionDType(ir.Count(self.Dims))).Stored()
			return g.Zeros([]int{ir.Count(self.Dims)}).IndexAdd(0, offsets, g.Flatten()).Reshape(self.Dims)
		})},
	}
}

func readStrided(x Tensor, layout shape.Layout) Tensor {
	offsets := stridedOffsets(x.LoweredBy(), layout).AtLeast1D()
	last := offsets.Rank() - 1
	rows := x.Flatten().Expand(shape.Resized(offsets.Dims, last, ir.Count(x.Dims)))
	return rows.Gather(last, offsets).Reshape(layout.Dims)
}

func writeStrided(x Tensor, layout shape.Layout, update Tensor) Tensor {
	if layout.Repeats() {
		fault.Fail("the view repeats its elements, so it cannot be written; Clone it first")
	}
	flat := x.Flatten()
	offsets := stridedOffsets(x.LoweredBy(), layout).Flatten()
	return scatter(flat, ir.ScatterSet, 0, offsets, update.Flatten()).Reshape(x.Dims)
}

// stridedOffsets gives each element's position in a layout.
func stridedOffsets(c *Call, layout shape.Layout) Tensor {
	offsets := c.Integer(layout.First, layout.Dims)
	for d, stride := range layout.Strides {
		offsets = offsets.Add(c.Iota(layout.Dims, d).Mul(offsets.Integer(stride)))
	}
	return asPositions(offsets, layout.First+stridedExtent(layout.Type, layout.Strides))
}

// stridedExtent is how many elements of a storage lie from a strided tensor's first to its last.
func stridedExtent(t ir.Type, strides []int) int {
	fault.Must(t.Check())
	if len(strides) != len(t.Dims) {
		fault.Fail("the strides %v are not one for each dimension of %v", strides, t)
	}
	length := 1
	for d, n := range t.Dims {
		length += shape.Product(max(n-1, 0), strides[d])
	}
	if ir.Count(t.Dims) == 0 {
		return 0
	}
	return length
}

// wholeStorage returns all the elements that t is a view of, in order, as t's dtype.
func wholeStorage(t Tensor) Tensor {
	if t.IsPacked() {
		fault.Fail("a packed weight has no strides; Clone it first")
	}
	ctx := t.Context()
	if t.Store.TraceMark != ctx.TraceMark() && len(t.Views) > 0 { // a trace would freeze the view's offset
		ctx.BreakGraph("it looks past a view at its storage")
	}
	root := autograd.Root(t)
	for _, x := range []Tensor{t, root} {
		if x.DType == t.DType && x.Bytes() == t.Store.Bytes() && x.Layout().Contiguous() {
			return x
		}
	}
	whole, path := ctx.Whole(t.Store), root.Views
	autograd.DescendsFrom(whole, root, func(g Tensor) Tensor { return g.Dense().Replay(path) })
	switch {
	case whole.DType == t.DType:
		return whole
	case t.DType.IsComplex():
		return whole.View([]int{-1, 2}).ViewAsComplex()
	}
	return whole.ViewAsReal()
}
