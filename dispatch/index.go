package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

func needIndexes(name string, t ir.Type) {
	if t.DType != ir.Int64 && t.DType != ir.Int32 && (ir.Count(t.Dims) > 0 || !t.DType.IsInt()) {
		fail("%s must hold Int64 or Int32 indices, not be %v; Cast it", name, t)
	}
}

// indexes returns an argument that holds indices, as Int64.
func (c *call) indexes(name string) value { return c.read(c.wholeNumbers(name)).to(ir.Int64) }

// indexesAlong returns self and the argument index, with at least one dimension,
// and the one that is indexed.
func (c *call) indexesAlong() (x, index value, dim int) {
	x, dim = c.scanned()
	index = c.indexes("index").atLeast1D()
	c.checkIndexes("index", c.tensor("index"), 0, x.Dims[dim])
	return x, index, dim
}

// atLeast1D treats a scalar as a vector of one element.
func (x value) atLeast1D() value {
	if len(x.Dims) == 0 {
		return x.reshape([]int{1})
	}
	return x
}

// corner returns the start of x that an index covers, along every dimension but skip.
func (x value) corner(index value, skip int) value {
	whole := x.Type
	for d := range max(len(x.Dims), len(index.Dims)) {
		if len(x.Dims) != len(index.Dims) || d != skip && index.Dims[d] > x.Dims[d] {
			fail("the index %v does not fit inside %v", index.Type, whole)
		}
		if d != skip {
			x = x.slice(d, new(0), index.Dims[d], 1)
		}
	}
	return x
}

func (x value) scatter(p ir.Prim, dim int, index, updates value) value {
	needSameDType(x.Type, updates.Type)
	if ir.Count(index.Dims) == 0 {
		return x
	}
	if x.Dims[dim] == 0 {
		fail("%v has no elements to change along dimension %d", x.Type, dim)
	}
	// Where the index is shorter than x, only a corner of x changes.
	for d, n := range index.Dims {
		if d != dim && n < x.Dims[d] {
			return x.updateSlice(d, new(0), 1, x.slice(d, new(0), n, 1).scatter(p, dim, index, updates))
		}
	}
	updates = x.harmlessUpdates(p, dim, index, updates)
	if p == ir.ScatterSet {
		return x.c.record(p, x.DType, x.Dims, []int{dim}, x, index, updates)
	}
	return x.c.record(p, ir.Wide(x.DType), x.Dims, []int{dim}, x.wide(), index, updates.wide()).to(x.DType)
}

// harmlessUpdates returns a scatter's updates, or if the unit writes in place and one of its
// checks fails, updates that change nothing.
func (x value) harmlessUpdates(p ir.Prim, dim int, index, updates value) value {
	if x.c.rt.unit.failed == nil {
		return updates
	}
	switch p {
	case ir.ScatterAdd:
		return updates.unlessFailed(updates.like(0))
	case ir.ScatterMul:
		return updates.unlessFailed(updates.like(1))
	}
	return updates.unlessFailed(x.gather(dim, index))
}

// scattering returns a scatter's operands, with the updates cut to the index's shape.
func (c *call) scattering() (x value, dim int, index, updates value) {
	x, index, dim = c.indexesAlong()
	switch {
	case ir.Count(index.Dims) == 0:
		return x, dim, index, x
	case c.has("src"):
		updates = c.value("src").atLeast1D().corner(index, -1)
	default:
		updates = c.filling("value", x.DType, index.Dims)
	}
	x.corner(index, dim)
	return x, dim, index, updates
}

func scatterWith(p ir.Prim) func(*call) value {
	return func(c *call) value {
		x, dim, index, updates := c.scattering()
		return x.scatter(p, dim, index, updates).reshape(c.self().Dims)
	}
}

// gathered takes from t, which has the result's shape, what each element of src went to.
func (s *saved) gathered(t *tensor) *tensor {
	src, index := s.typ("src"), s.tensor("index")
	if ir.Count(index.Dims) == 0 {
		return t.zeros(src.Dims)
	}
	var pad []int
	for d, n := range slices.Backward(index.Dims[:min(index.rank(), len(src.Dims))]) {
		pad = append(pad, 0, src.Dims[d]-n)
	}
	return t.do("gather", s.integer("dim"), index).do("constant_pad_nd", pad).reshape(src.Dims)
}

func indexOps() []op {
	const operands = "(Tensor self, int dim, Tensor index"
	toSource := wrt("src", "index", func(g *tensor, s *saved) *tensor { return s.gathered(g) })
	set := op{
		Schema: "scatter.src" + operands + ", Tensor src)", InPlace: true, Lower: scatterWith(ir.ScatterSet),
		Grads: []formula{toSource, wrt("self", "index", func(g *tensor, s *saved) *tensor {
			return g.do("scatter.value", s.integer("dim"), s.tensor("index"), 0)
		})},
	}
	combining := op{Schema: "scatter.reduce" + operands + ", Tensor src, *, str reduce)", InPlace: true, Lower: func(c *call) value {
		if c.needsGrad() {
			fail("it has no gradient; use aten.scatter_reduce.two")
		}
		return scatterWith(map[string]ir.Prim{"add": ir.ScatterAdd, "multiply": ir.ScatterMul}[c.choice("reduce", "add", "multiply")])(c)
	}}
	return slices.Concat(sliceIndexOps(), []op{{
		Schema: "gather" + operands + ", *, bool sparse_grad=False)",
		Lower: func(c *call) value {
			x, index, dim := c.indexesAlong()
			if ir.Count(index.Dims) == 0 {
				return c.constant(0, x.DType, index.Dims)
			}
			return x.corner(index, dim).gather(dim, index).reshape(c.tensor("index").Dims)
		},
		Grads: []formula{wrt("self", "index", func(g *tensor, s *saved) *tensor {
			return g.zeros(s.typ("self").Dims).do("scatter_add", s.integer("dim"), s.tensor("index"), g)
		})},
	},
		set, set.variant(".src", ".value", "Tensor src", "Scalar value"),
		combining, combining.variant(".reduce", ".value_reduce", "Tensor src", "Scalar value"),
		{
			Schema: "scatter_add" + operands + ", Tensor src)", InPlace: true, Lower: scatterWith(ir.ScatterAdd),
			Grads: []formula{wrt("self", "", unchanged), toSource},
		}, {
			Schema: "scatter_reduce.two" + operands + ", Tensor src, str reduce, *, bool include_self=True)", InPlace: true,
			Lower: lowerScatterReduce,
			Grads: []formula{
				wrt("self", "self index src result", func(g *tensor, s *saved) *tensor { return s.reducedScatterGrads(g)[0] }),
				wrt("src", "self index src result", func(g *tensor, s *saved) *tensor { return s.reducedScatterGrads(g)[1] }),
			},
		},
		{Schema: "take(Tensor self, Tensor index)", Compose: func(c *call) *tensor { return c.self().flat().do("index.Tensor", []*tensor{c.wholeNumbers("index")}) }},
		{Schema: "take_along_dim(Tensor self, Tensor indices, int? dim=None)", Compose: func(c *call) *tensor {
			x, index := c.self(), c.wholeNumbers("indices")
			if !c.has("dim") {
				x, index = x.flat(), index.flat()
			}
			needRank("the indices", index.Type, x.rank(), x.rank())
			dim := wrapBelow(c.intOr("dim", 0), x.rank(), x.Type)
			dims, ok := broadcastDims(resized(x.Dims, dim, 1), index.Dims)
			if !ok {
				fail("shapes do not broadcast: %v and %v", x.Type, index.Type)
			}
			c.checkIndexes("indices", c.tensor("indices"), -x.Dims[dim], x.Dims[dim])
			return x.expand(resized(dims, dim, x.Dims[dim])).do("gather", dim, c.fromStart(index, x.Dims[dim]).expand(dims))
		}},
	})
}

func (c *call) wholeNumbers(name string) *tensor {
	needIndexes(name, c.tensor(name).Type)
	return c.tensor(name)
}

// sliceIndexOps take a vector of indices, each of which names a whole slice.
func sliceIndexOps() []op {
	const operands = "(Tensor self, int dim, Tensor index"
	vector := func(c *call) (x, index value, dim int) {
		x, index, dim = c.indexesAlong()
		needRank("the index", index.Type, 0, 1)
		return x, index.broadcast(resized(x.Dims, dim, index.Dims[0]), []int{dim}), dim
	}
	update := func(p ir.Prim) func(*call) value {
		return func(c *call) value {
			x, index, dim := vector(c)
			source := c.value("source").atLeast1D()
			needShape("the source", source.Type, index.Dims)
			if c.has("alpha") {
				source = source.wide().scaled("alpha").to(source.DType)
			}
			return x.scatter(p, dim, index, source).reshape(c.self().Dims)
		}
	}
	picked := func(g *tensor, s *saved) *tensor {
		return g.pick(s.integer("dim"), s.tensor("index")).reshape(s.typ("source").Dims)
	}
	fill := op{Schema: "index_fill.int_Tensor" + operands + ", Tensor value)", InPlace: true, Compose: func(c *call) *tensor {
		x := c.self().atLeast1D()
		dim := wrapDim(c.integer("dim"), x.Type)
		index := c.wrapped("index", c.wholeNumbers("index"), x.Dims[dim]).atLeast1D()
		needRank("the index", index.Type, 0, 1)
		named := c.constant(0, ir.Bool, x.Dims[dim:dim+1]).tensor().do("scatter.value", 0, index, true)
		return x.do("masked_fill.Tensor", named.reshape(collapsed(x.Dims[dim:], span(1, x.rank()-dim))), c.get("value")).reshape(c.self().Dims)
	}}
	return []op{{
		Schema: "index_select" + operands + ")",
		Lower: func(c *call) value {
			x, index, dim := vector(c)
			if c.self().rank() == 0 {
				needShape("the index of a scalar", index.Type, []int{1})
				return x.reshape(nil)
			}
			return x.gather(dim, index)
		},
		Grads: []formula{wrt("self", "index", func(g *tensor, s *saved) *tensor {
			return g.zeros(s.typ("self").Dims).do("index_add", s.integer("dim"), s.tensor("index"), g)
		})},
	}, {
		Schema: "index_add" + operands + ", Tensor source, *, Scalar alpha=1)", InPlace: true, Lower: update(ir.ScatterAdd),
		Grads: []formula{wrt("self", "", unchanged), wrt("source", "index", func(g *tensor, s *saved) *tensor { return timesAlpha(picked(g, s), s) })},
	}, {
		Schema: "index_copy" + operands + ", Tensor source)", InPlace: true, Lower: update(ir.ScatterSet),
		Grads: []formula{wrt("source", "index", picked), wrt("self", "index", func(g *tensor, s *saved) *tensor {
			return g.do("index_copy", s.integer("dim"), s.tensor("index"), g.zeros(s.typ("source").Dims))
		})},
	}, fill, fill.variant("int_Tensor", "int_Scalar", "Tensor value", "Scalar value")}
}
