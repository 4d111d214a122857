package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// restrided is a view that no layout primitive expresses, so it gathers and scatters.
// Its geometry works on any layout of self's shape.
func restrided(schema string, geometry func(a *arguments, from Layout) Layout) op {
	dense := func(a *arguments, t ir.Type) Layout { return geometry(a, denseLayout(t)) }
	return op{
		Schema: schema,
		View: func(c *call) view {
			l := dense(&c.arguments, c.self().Type)
			return view{
				Layout: geometry(&c.arguments, c.self().layout()),
				read: func(x value) value {
					places := x.c.places(l).atLeast1D()
					last := len(places.Dims) - 1
					return x.flat().expand(resized(places.Dims, last, ir.Count(x.Dims))).gather(last, places).reshape(l.Dims)
				},
				write: func(x, update value) value {
					if l.repeats() {
						fail("the view repeats its elements, so it cannot be written; Clone it first")
					}
					return x.flat().scatter(ir.ScatterSet, 0, x.c.places(l).flat(), update.flat()).reshape(x.Dims)
				},
			}
		},
		Grads: []formula{wrt("self", "", func(g *tensor, s *saved) *tensor {
			in, c := s.typ("self"), &call{rt: g.rt, device: g.device()}
			places := c.places(dense(&s.arguments, in)).flat().tensor()
			return g.zeros([]int{ir.Count(in.Dims)}).do("index_add", 0, places, g.flat()).reshape(in.Dims)
		})},
	}
}

// places gives each element's position in a layout.
func (c *call) places(l Layout) value {
	at := c.offset(l.First, l.Dims)
	for d, stride := range l.Strides {
		at = at.add(c.iota(l.Dims, d).mul(at.integer(stride)))
	}
	return at
}

// extent is how many elements of a storage lie from a strided tensor's first to its last.
func extent(t ir.Type, strides []int) int {
	must(t.Check())
	if len(strides) != len(t.Dims) {
		fail("the strides %v are not one for each dimension of %v", strides, t)
	}
	length := 1
	for d, n := range t.Dims {
		length += sizeProduct(max(n-1, 0), strides[d])
	}
	return length * min(ir.Count(t.Dims), 1)
}

// withinStorage is as_strided for a self that is all of its storage, in order.
const withinStorage = private + "as_strided"

func stridedOps() []op {
	return []op{
		restrided("diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1)", func(a *arguments, l Layout) Layout {
			rows, cols, offset := wrapBelow(a.integer("dim1"), len(l.Dims), l.Type), wrapBelow(a.integer("dim2"), len(l.Dims), l.Type), a.integer("offset")
			if rows == cols {
				fail("dimension %d is given twice", rows)
			}
			down, across := -max(min(offset, 0), -l.Dims[rows]), min(max(offset, 0), l.Dims[cols])
			rest := ir.Others(len(l.Dims), []int{rows, cols})
			return Layout{
				ir.Type{DType: l.DType, Dims: append(ir.Pick(l.Dims, rest), min(l.Dims[rows]-down, l.Dims[cols]-across))},
				l.First + down*l.Strides[rows] + across*l.Strides[cols], append(ir.Pick(l.Strides, rest), l.Strides[rows]+l.Strides[cols]),
			}
		}),
		restrided("unfold(Tensor self, int dimension, int size, int step)", func(a *arguments, l Layout) Layout {
			dim, size, step := wrapDim(a.integer("dimension"), l.Type), a.count("size", 0), a.count("step", 1)
			dims, strides := append(slices.Clone(l.Dims), 1), append(slices.Clone(l.Strides), 1)
			if size > dims[dim] {
				fail("a window of %d does not fit dimension %d of %v", size, dim, l.Type)
			}
			stride := strides[dim]
			dims[dim], strides[dim] = (dims[dim]-size)/step+1, stride*min(step, dims[dim]+1)
			dims[len(l.Dims)], strides[len(l.Dims)] = size, stride
			return Layout{ir.Type{DType: l.DType, Dims: dims}, l.First, strides}
		}),
		restrided(withinStorage+"(Tensor self, int[] size, int[] stride, int offset)", func(a *arguments, l Layout) Layout {
			t, offset := ir.Type{DType: l.DType, Dims: a.ints("size")}, a.count("offset", 0)
			if length := extent(t, a.ints("stride")); length > 0 && offset+length > ir.Count(l.Dims) {
				fail("%v with the strides %v, from %d, does not fit a storage of %d elements", t, a.ints("stride"), offset, ir.Count(l.Dims))
			}
			return Layout{t, offset, a.ints("stride")}
		}),
		viewing("as_strided(Tensor self, int[] size, int[] stride, int? storage_offset=None)", func(c *call, x *tensor) *tensor {
			return x.storage().do(withinStorage, c.ints("size"), c.ints("stride"), c.intOr("storage_offset", x.layout().First))
		}).rebinding(),
		{Schema: "resize_(Tensor self, int[] size, *, " + memoryFormat + ")", Shares: true, Rebinds: true, Compose: func(c *call) *tensor {
			x, t := c.self(), c.made(0)
			if must(t.Check()); x.gradNode() != nil {
				fail("a tensor that has a gradient cannot be resized")
			}
			all, first := x.storage().flat(), x.layout().First
			if lacking := first + ir.Count(t.Dims) - all.Dims[0]; lacking > 0 {
				all = all.do("constant_pad_nd", []int{0, lacking})
			}
			return all.narrow(0, first, ir.Count(t.Dims)).do("view", t.Dims)
		}},
	}
}

// storage returns all the elements that t is a view of, in order, as t's dtype.
func (t *tensor) storage() *tensor {
	if t.packed() {
		fail("a packed weight has no strides; Clone it first")
	}
	if t.store.traced != t.rt.tracer.ident() && len(t.views) > 0 { // whose offset would be frozen
		t.rt.tracer.giveUp(t.rt.at, "it looks past a view at its storage")
	}
	root := t.root()
	for _, x := range []*tensor{t, root} {
		if x.DType == t.DType && x.Bytes() == t.store.Bytes() && x.layout().contiguous() {
			return x
		}
	}
	rt, all := t.rt, t.rt.newTensor(t.store.Type, t.store, nil)
	if path := root.views; !rt.noGrad && root.gradNode() != nil {
		all.setNode(rt.newNode(edge{to: root.node, Type: root.Type, fn: func(g *tensor, _ *saved) *tensor { return g.dense().replay(path) }}))
	}
	switch {
	case all.DType == t.DType:
		return all
	case t.DType.IsComplex():
		return all.do("view", []int{-1, 2}).do("view_as_complex")
	}
	return all.do("view_as_real")
}
