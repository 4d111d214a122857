package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// loweredIndices returns an argument that holds indices, as Int64.
func loweredIndices(c *Call, name string) Tensor {
	return c.Read(indicesArgument(c, name)).To(ir.Int64)
}

// indicesAlong returns self and the argument index, with at least one dimension,
// and the one that is indexed.
func indicesAlong(c *Call) (x, index Tensor, dim int) {
	x, dim = selfAndDim(c)
	index = loweredIndices(c, "index").AtLeast1D()
	checkIndices(c, "index", c.Tensor("index"), 0, x.Dims[dim])
	return x, index, dim
}

// corner returns the start of x that an index covers, along every dimension but skip.
func corner(x Tensor, index Tensor, skip int) Tensor {
	whole := x.Type
	for d := range max(len(x.Dims), len(index.Dims)) {
		if len(x.Dims) != len(index.Dims) || d != skip && index.Dims[d] > x.Dims[d] {
			fault.Fail("the index %v does not fit inside %v", index.Type, whole)
		}
		if d != skip {
			x = x.Window(d, new(0), index.Dims[d], 1)
		}
	}
	return x
}

func scatter(x Tensor, p ir.Prim, dim int, index, updates Tensor) Tensor {
	need.SameDType(x.Type, updates.Type)
	if ir.Count(index.Dims) == 0 {
		return x
	}
	if x.Dims[dim] == 0 {
		fault.Fail("%v has no elements to change along dimension %d", x.Type, dim)
	}
	// Where the index is shorter than x, only a corner of x changes.
	for d, n := range index.Dims {
		if d != dim && n < x.Dims[d] {
			return x.UpdateWindow(d, new(0), 1, scatter(x.Window(d, new(0), n, 1), p, dim, index, updates))
		}
	}
	updates = harmlessUpdates(x, p, dim, index, updates)
	if p == ir.ScatterSet {
		return x.LoweredBy().Record(p, x.DType, x.Dims, []int{dim}, x, index, updates)
	}
	return x.LoweredBy().Record(p, ir.Wide(x.DType), x.Dims, []int{dim}, x.Wide(), index, updates.Wide()).To(x.DType)
}

// harmlessUpdates returns a scatter's updates, or if the unit writes in place and one of its
// checks fails, updates that change nothing.
func harmlessUpdates(x Tensor, p ir.Prim, dim int, index, updates Tensor) Tensor {
	if !x.Context().Unit.MayFail() {
		return updates
	}
	switch p {
	case ir.ScatterAdd:
		return updates.UnlessFailed(updates.Constant(0))
	case ir.ScatterMul:
		return updates.UnlessFailed(updates.Constant(1))
	}
	return updates.UnlessFailed(x.Gather(dim, index))
}

// scatterOperands returns a scatter's operands, with the updates cut to the index's shape.
func scatterOperands(c *Call) (x Tensor, dim int, index, updates Tensor) {
	x, index, dim = indicesAlong(c)
	switch {
	case ir.Count(index.Dims) == 0:
		return x, dim, index, x
	case c.Has("src"):
		updates = corner(c.Lowered("src").AtLeast1D(), index, -1)
	default:
		updates = c.FillValue("value", x.DType, index.Dims)
	}
	corner(x, index, dim)
	return x, dim, index, updates
}

func scatterWith(p ir.Prim) func(*Call) Tensor {
	return func(c *Call) Tensor {
		x, dim, index, updates := scatterOperands(c)
		return scatter(x, p, dim, index, updates).Reshape(c.Self().Dims)
	}
}

// gatherToSource takes from t, which has the result's shape, what each element of src went to.
func gatherToSource(s *Saved, t Tensor) Tensor {
	src, index := s.Type("src"), s.Tensor("index")
	if ir.Count(index.Dims) == 0 {
		return t.Zeros(src.Dims)
	}
	var pad []int
	for d, n := range slices.Backward(index.Dims[:min(index.Rank(), len(src.Dims))]) {
		pad = append(pad, 0, src.Dims[d]-n)
	}
	return t.Gather(s.Int("dim"), index).Pad(pad, 0).Reshape(src.Dims)
}

func indexOps() []Op {
	const operands = "(Tensor self, int dim, Tensor index"
	toSource := wrt("src", "index", func(g Tensor, s *Saved) Tensor { return gatherToSource(s, g) })
	set := Op{
		Schema: "scatter.src" + operands + ", Tensor src)", InPlace: true, Lower: scatterWith(ir.ScatterSet),
		Grads: []Formula{toSource, wrt("self", "index", func(g Tensor, s *Saved) Tensor {
			return g.ScatterValue(s.Int("dim"), s.Tensor("index"), 0)
		})},
	}
	combining := Op{Schema: "scatter.reduce" + operands + ", Tensor src, *, str reduce)", InPlace: true, Lower: func(c *Call) Tensor {
		if autograd.NeedsGrad(c) {
			fault.Fail("it has no gradient; use aten.scatter_reduce.two")
		}
		return scatterWith(map[string]ir.Prim{"add": ir.ScatterAdd, "multiply": ir.ScatterMul}[c.Choice("reduce", "add", "multiply")])(c)
	}}
	return slices.Concat(sliceIndexOps(), []Op{{
		Schema: "gather" + operands + ", *, bool sparse_grad=False)",
		Lower: func(c *Call) Tensor {
			x, index, dim := indicesAlong(c)
			if ir.Count(index.Dims) == 0 {
				return c.Constant(0, x.DType, index.Dims)
			}
			return corner(x, index, dim).Gather(dim, index).Reshape(c.Tensor("index").Dims)
		},
		Grads: []Formula{wrt("self", "index", func(g Tensor, s *Saved) Tensor {
			return g.Zeros(s.Type("self").Dims).ScatterAdd(s.Int("dim"), s.Tensor("index"), g)
		})},
	},
		set, variant(set, ".src", ".value", "Tensor src", "Scalar value"),
		combining, variant(combining, ".reduce", ".value_reduce", "Tensor src", "Scalar value"),
		{
			Schema: "scatter_add" + operands + ", Tensor src)", InPlace: true, Lower: scatterWith(ir.ScatterAdd),
			Grads: []Formula{wrt("self", "", unchanged), toSource},
		}, {
			Schema: "scatter_reduce.two" + operands + ", Tensor src, str reduce, *, bool include_self=True)", InPlace: true,
			Lower: lowerScatterReduce,
			Grads: []Formula{
				wrt("self", "self index src result", func(g Tensor, s *Saved) Tensor { return scatterReduceGrads(s, g)[0] }),
				wrt("src", "self index src result", func(g Tensor, s *Saved) Tensor { return scatterReduceGrads(s, g)[1] }),
			},
		},
		{Schema: "take(Tensor self, Tensor index)", Compose: func(c *Call) Tensor {
			return c.Self().Flatten().Call("index.Tensor", []Tensor{indicesArgument(c, "index")})
		}},
		{Schema: "take_along_dim(Tensor self, Tensor indices, int? dim=None)", Compose: func(c *Call) Tensor {
			x, index := c.Self(), indicesArgument(c, "indices")
			if !c.Has("dim") {
				x, index = x.Flatten(), index.Flatten()
			}
			need.Rank("the indices", index.Type, x.Rank(), x.Rank())
			dim := shape.WrapBelow(c.IntOr("dim", 0), x.Rank(), x.Type)
			dims, ok := shape.Broadcast(shape.Resized(x.Dims, dim, 1), index.Dims)
			if !ok {
				fault.Fail("shapes do not broadcast: %v and %v", x.Type, index.Type)
			}
			checkIndices(c, "indices", c.Tensor("indices"), -x.Dims[dim], x.Dims[dim])
			return x.Expand(shape.Resized(dims, dim, x.Dims[dim])).Gather(dim, countFromStart(c, index, x.Dims[dim]).Expand(dims))
		}},
	})
}

func indicesArgument(c *Call, name string) Tensor {
	need.Indices(name, c.Tensor(name).Type)
	return c.Tensor(name)
}

// sliceIndexOps take a vector of indices, each of which names a whole slice.
func sliceIndexOps() []Op {
	const operands = "(Tensor self, int dim, Tensor index"
	vector := func(c *Call) (x, index Tensor, dim int) {
		x, index, dim = indicesAlong(c)
		need.Rank("the index", index.Type, 0, 1)
		return x, index.BroadcastInDim(shape.Resized(x.Dims, dim, index.Dims[0]), []int{dim}), dim
	}
	update := func(p ir.Prim) func(*Call) Tensor {
		return func(c *Call) Tensor {
			x, index, dim := vector(c)
			source := c.Lowered("source").AtLeast1D()
			need.Shape("the source", source.Type, index.Dims)
			if c.Has("alpha") {
				source = timesUnlessOne(source.Wide(), "alpha").To(source.DType)
			}
			return scatter(x, p, dim, index, source).Reshape(c.Self().Dims)
		}
	}
	picked := func(g Tensor, s *Saved) Tensor {
		return g.IndexSelect(s.Int("dim"), s.Tensor("index")).Reshape(s.Type("source").Dims)
	}
	fill := Op{Schema: "index_fill.int_Tensor" + operands + ", Tensor value)", InPlace: true, Compose: func(c *Call) Tensor {
		x := c.Self().AtLeast1D()
		dim := shape.WrapDim(c.Int("dim"), x.Type)
		index := wrapIndices(c, "index", indicesArgument(c, "index"), x.Dims[dim]).AtLeast1D()
		need.Rank("the index", index.Type, 0, 1)
		named := c.Constant(0, ir.Bool, x.Dims[dim:dim+1]).Stored().ScatterValue(0, index, true)
		return x.MaskedFill(named.Reshape(shape.Collapsed(x.Dims[dim:], shape.Range(1, x.Rank()-dim))), c.Get("value")).Reshape(c.Self().Dims)
	}}
	return []Op{{
		Schema: "index_select" + operands + ")",
		Lower: func(c *Call) Tensor {
			x, index, dim := vector(c)
			if c.Self().Rank() == 0 {
				need.Shape("the index of a scalar", index.Type, []int{1})
				return x.Reshape(nil)
			}
			return x.Gather(dim, index)
		},
		Grads: []Formula{wrt("self", "index", func(g Tensor, s *Saved) Tensor {
			return g.Zeros(s.Type("self").Dims).IndexAdd(s.Int("dim"), s.Tensor("index"), g)
		})},
	}, {
		Schema: "index_add" + operands + ", Tensor source, *, Scalar alpha=1)", InPlace: true, Lower: update(ir.ScatterAdd),
		Grads: []Formula{wrt("self", "", unchanged), wrt("source", "index", func(g Tensor, s *Saved) Tensor { return timesAlpha(picked(g, s), s) })},
	}, {
		Schema: "index_copy" + operands + ", Tensor source)", InPlace: true, Lower: update(ir.ScatterSet),
		Grads: []Formula{wrt("source", "index", picked), wrt("self", "index", func(g Tensor, s *Saved) Tensor {
			return g.IndexCopy(s.Int("dim"), s.Tensor("index"), g.Zeros(s.Type("source").Dims))
		})},
	}, fill, variant(fill, "int_Tensor", "int_Scalar", "Tensor value", "Scalar value")}
}

// clampIndex clamps lowered integers to [0, size).
func clampIndex(x Tensor, size int) Tensor { return x.Minimum(x.Integer(size - 1)).Maximum(0) }
