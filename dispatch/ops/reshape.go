package ops

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// viewing is a composition of views.
func viewing(schema string, f func(c *Call, x Tensor) Tensor) Op {
	return Op{Schema: schema, Shares: true, Compose: func(c *Call) Tensor { return f(c, c.Self()) }}
}

// rebinding also makes the overload that changes what self's handle refers to.
func rebinding(o Op) Op {
	o.InPlace = true
	return o
}

func reshapeOps() []Op {
	squeeze := func(c *Call, x Tensor) Tensor {
		gone := slices.DeleteFunc(c.ReducedDims(x.Type), func(d int) bool { return x.Dims[d] != 1 || emptyList(c.Get("dim")) })
		return x.View(ir.Pick(x.Dims, ir.Others(x.Rank(), gone)))
	}
	transpose := viewing("transpose.int(Tensor self, int dim0, int dim1)", func(c *Call, x Tensor) Tensor {
		order := shape.Range(0, x.Rank())
		if a, b := shape.WrapDim(c.Args[1].(int), x.Type), shape.WrapDim(c.Args[2].(int), x.Type); a != b {
			order[a], order[b] = b, a
		}
		return x.Permute(order...)
	})
	transposeInPlace := renamed(transpose, "transpose_")
	transposeInPlace.Rebinds = true
	move := viewing("movedim.intlist(Tensor self, int[] source, int[] destination)", moveDims)
	all := []Op{
		{
			Schema: reshapedCopy + "(Tensor self, int[] shape)",
			Lower:  func(c *Call) Tensor { return c.Lowered("self").Reshape(c.Ints("shape")) },
			Grads:  []Formula{wrt("self", "", reshapedBack)},
		},
		withAliases(viewing("alias(Tensor self)", func(_ *Call, x Tensor) Tensor { return x.Permute(shape.Range(0, x.Rank())...) }), "lift_fresh"),
		rebinding(viewing("detach(Tensor self)", func(_ *Call, x Tensor) Tensor { return x.Detach() })),
		viewing("reshape(Tensor self, int[] shape)", reshape), viewing("_unsafe_view(Tensor self, int[] size)", reshape),
		viewing("view_as(Tensor self, Tensor other)", func(c *Call, x Tensor) Tensor { return x.View(c.Tensor("other").Dims) }),
		viewing("reshape_as(Tensor self, Tensor other)", func(c *Call, x Tensor) Tensor { return x.Call("reshape", c.Tensor("other").Dims) }),
		viewing("expand_as(Tensor self, Tensor other)", func(c *Call, x Tensor) Tensor { return x.Expand(c.Tensor("other").Dims) }),
		viewing("broadcast_to(Tensor self, int[] size)", func(c *Call, x Tensor) Tensor { return x.Expand(c.Ints("size")) }),
		viewing("flatten.using_ints(Tensor self, int start_dim=0, int end_dim=-1)", func(c *Call, x Tensor) Tensor {
			lo, hi := shape.WrapDim(c.Int("start_dim"), x.Type), shape.WrapDim(c.Int("end_dim"), x.Type)
			if lo > hi {
				fault.Fail("dimension %d comes after dimension %d", lo, hi)
			}
			return x.AtLeast1D().MergeDims(lo, hi+1)
		}),
		viewing("unflatten.int(Tensor self, int dim, int[] sizes)", func(c *Call, x Tensor) Tensor {
			_, dim := layoutAndDim(c)
			return x.SplitDim(dim, shape.Infer(c.Ints("sizes"), ir.Type{DType: x.DType, Dims: x.Dims[dim : dim+1]})...)
		}),
		rebinding(viewing("unsqueeze(Tensor self, int dim)", func(c *Call, x Tensor) Tensor {
			return x.View(slices.Insert(slices.Clone(x.Dims), shape.WrapBelow(c.Int("dim"), x.Rank()+1, x.Type), 1))
		})),
		rebinding(viewing("squeeze(Tensor self)", squeeze)), rebinding(viewing("squeeze.dim(Tensor self, int dim)", squeeze)),
		rebinding(viewing("squeeze.dims(Tensor self, int[] dim)", squeeze)),
		transpose, transposeInPlace, variant(transpose, "transpose.int", "swapaxes", "dim", "axis"),
		rebinding(viewing("t(Tensor self)", func(_ *Call, x Tensor) Tensor {
			if x.Rank() > 2 {
				fault.Fail("%v has more than 2 dimensions; say which to Transpose", x.Type)
			}
			return x.Transpose(0, -1)
		})),
		viewing("mT(Tensor self)", func(_ *Call, x Tensor) Tensor { return x.Transpose(-min(x.Rank(), 2), -1) }),
		viewing("numpy_T(Tensor self)", func(_ *Call, x Tensor) Tensor {
			order := shape.Range(0, x.Rank())
			slices.Reverse(order)
			return x.Permute(order...)
		}),
		move, variant(move, "intlist", "int", "int[]", "int"),
		viewing("narrow(Tensor self, int dim, int start, int length)", func(c *Call, x Tensor) Tensor {
			l, dim := layoutAndDim(c)
			size, start, length := l.Dims[dim], sliceBound(c, "start", l.Dims[dim], 0), c.Int("length")
			if given := c.Int("start"); given < -size || given > size || length < 0 || length > size-start {
				fault.Fail("%d elements from %d are out of bounds for dimension %d of %v", length, given, dim, l.Type)
			}
			return x.Slice(dim, start, start+length)
		}),
		{Schema: "broadcast_tensors(Tensor[] tensors)", Shares: true, Several: func(c *Call) (results []Tensor) {
			for _, t := range c.Tensors("tensors") {
				results = append(results, t.Expand(core.BroadcastShape(c.Tensors("tensors")...)))
			}
			return results
		}},
		{Schema: "meshgrid(Tensor[] tensors)", Shares: true, Several: meshGrid},
		{Schema: "meshgrid.indexing(Tensor[] tensors, *, str indexing)", Shares: true, Several: meshGrid},
	}
	return slices.Concat(all, splitOps(), copiesOfViews(), measureOps())
}

func emptyList(x any) bool {
	list, isList := x.([]int)
	return isList && len(list) == 0
}

func reshape(c *Call, x Tensor) Tensor {
	dims := shape.Infer(c.Args[1].([]int), x.Type)
	if x.Layout().ReshapedStrides(dims) == nil {
		return x.Call(reshapedCopy, dims)
	}
	return x.View(dims)
}

// reshapedCopy is stored in its new shape, and so is padded as that.
const reshapedCopy = core.Private + "reshape"

func moveDims(c *Call, x Tensor) Tensor {
	list := func(name string) []int {
		dims := slices.Clone(core.Or(c, name, []int{c.IntOr(name, 0)}))
		shape.ReducedDims(dims, x.Type) // which refuses repeats
		for i, d := range dims {
			dims[i] = shape.WrapDim(d, x.Type)
		}
		return dims
	}
	from, to := list("source"), list("destination")
	if len(from) != len(to) {
		fault.Fail("%v and %v differ in length", from, to)
	}
	order, rest := make([]int, x.Rank()), ir.Others(x.Rank(), from)
	for d := range order {
		if i := slices.Index(to, d); i >= 0 {
			order[d] = from[i]
		} else {
			order[d], rest = rest[0], rest[1:]
		}
	}
	return x.Permute(order...)
}

func meshGrid(c *Call) (grids []Tensor) {
	vectors := c.Tensors("tensors")
	order := shape.Range(0, len(vectors))
	if c.Choice("indexing", "ij", "xy") == "xy" && len(order) > 1 {
		order[0], order[1] = 1, 0
	}
	dims := make([]int, len(vectors))
	for i, t := range vectors {
		need.Rank("each tensor", t.Type, 0, 1)
		dims[order[i]] = ir.Count(t.Dims)
	}
	for i, t := range vectors {
		grids = append(grids, t.Reshape(shape.Collapsed(dims, ir.Others(len(dims), order[i:i+1]))).Expand(dims))
	}
	return grids
}

// measureOps give what PyTorch gives as a number, as a tensor of no dimensions.
func measureOps() []Op {
	measure := func(schema string, f func(c *Call, l shape.Layout) int) Op {
		return Op{Schema: schema, Shares: true, Compose: func(c *Call) Tensor { return c.Integer(f(c, c.Self().Layout()), nil).Stored() }}
	}
	return []Op{
		measure("sym_size.int(Tensor self, int dim)", func(c *Call, _ shape.Layout) int { l, dim := layoutAndDim(c); return l.Dims[dim] }),
		measure("sym_stride.int(Tensor self, int dim)", func(c *Call, _ shape.Layout) int { l, dim := layoutAndDim(c); return l.Strides[dim] }),
		measure("sym_numel(Tensor self)", func(_ *Call, l shape.Layout) int { return ir.Count(l.Dims) }),
		measure("sym_storage_offset(Tensor self)", func(c *Call, l shape.Layout) int {
			c.Context().BreakGraph("it asks where a view starts")
			return l.First
		}),
		{ // An exported program has the strides and the device that it had in PyTorch, so those are not checked.
			Schema: "_assert_tensor_metadata(Tensor a, int[]? size=None, int[]? stride=None, ScalarType? dtype=None, *, Device? device=None, Layout? layout=None)",
			Shares: true,
			Several: func(c *Call) []Tensor {
				x := c.Self()
				if want := (ir.Type{DType: c.DTypeOr(x.DType), Dims: core.Or(c, "size", x.Dims)}); !want.Equal(x.Type) {
					fault.Fail("the tensor is %v, and should be %v", x.Type, want)
				}
				return nil
			},
		},
		{Schema: "sym_is_contiguous(Tensor self, MemoryFormat memory_format=0)", Shares: true, Compose: func(c *Call) Tensor {
			x := c.Self()
			if strings.HasPrefix(c.Get("memory_format").(string), "channels_last") {
				x = x.MoveDim(min(x.Rank(), 2)-1, -1)
			}
			n := core.Bool(x.Layout().Contiguous())
			return c.Literal(ir.Scalar, n, ir.Bool, nil).Stored()
		}},
	}
}
