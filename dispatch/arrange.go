package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

func arrangeOps() []op {
	joining := func(name string, rank int, dim func(first *tensor) int) op {
		return op{Schema: name + "(Tensor[] tensors)", Compose: func(c *call) *tensor {
			parts := slices.Clone(c.list("tensors"))
			for i := range parts {
				for parts[i].rank() < rank {
					parts[i] = parts[i].unsqueeze(0)
				}
			}
			return cat(dim(parts[0]), parts...)
		}}
	}
	triangle := func(name string, keeps func(column, edge value) value) op {
		return op{
			Schema: name + "(Tensor self, int diagonal=0)", InPlace: true,
			Lower: func(c *call) value {
				x, last := c.value("self"), c.self().rank()-1
				needRank("self", x.Type, 2, ir.MaxRank)
				return keeps(c.iota(x.Dims, last).sub(c.iota(x.Dims, last-1)), c.offset(c.integer("diagonal"), x.Dims)).choose(x, x.like(0))
			},
			Grads: []formula{wrt("self", "", func(g *tensor, s *saved) *tensor { return g.do(name, s.integer("diagonal")) })},
		}
	}
	return slices.Concat(repeatOps(), shuffleOps(), []op{{
		Schema: "cat(Tensor[] tensors, int dim=0)", Also: "concat concatenate",
		Lower: lowerCat,
		Grads: []formula{wrt("tensors", "", func(g *tensor, s *saved) *tensor {
			dim := wrapDim(s.integer("dim"), g.Type)
			part := s.joinedParts(dim)[s.item]
			if isPlaceholder(part.Type) {
				return g.zeros([]int{0})
			}
			return g.narrow(dim, part.start, part.Dims[dim])
		})},
	}, {
		Schema: "stack(Tensor[] tensors, int dim=0)",
		Compose: func(c *call) *tensor {
			parts := slices.Clone(c.list("tensors"))
			for i, t := range parts {
				needShape("each tensor", t.Type, c.list("tensors")[0].Dims)
				parts[i] = t.unsqueeze(c.integer("dim"))
			}
			return cat(c.integer("dim"), parts...)
		},
	},
		joining("hstack", 1, func(first *tensor) int { return min(first.rank()-1, 1) }), joining("vstack", 2, func(*tensor) int { return 0 }),
		triangle("tril", value.le), triangle("triu", func(column, edge value) value { return edge.le(column) }),
		{
			Schema: "flip(Tensor self, int[] dims)",
			Lower: func(c *call) value {
				x := c.value("self")
				if len(c.ints("dims")) == 0 {
					return x
				}
				for _, d := range reducedDims(c.ints("dims"), x.Type) {
					x = x.pick(d, c.offset(x.Dims[d]-1, x.Dims[d:d+1]).sub(c.upTo(x.Dims[d])))
				}
				return x
			},
			Grads: []formula{wrt("self", "", func(g *tensor, s *saved) *tensor { return g.do("flip", s.ints("dims")) })},
		},
		{Schema: "roll(Tensor self, int[] shifts, int[] dims=[])", Compose: func(c *call) *tensor {
			x, shifts, dims := c.self(), c.ints("shifts"), c.ints("dims")
			if len(dims) == 0 {
				x, dims = x.flat(), []int{0}
			}
			if len(shifts) != len(dims) {
				fail("the shifts %v are not one for each of the dimensions %v", shifts, dims)
			}
			for i, d := range dims {
				if n := x.Dims[wrapBelow(d, x.rank(), x.Type)]; n > 0 {
					places := c.upTo(n).add(c.offset(n-shifts[i]%n, []int{n}))
					x = x.pick(d, places.binary(ir.Rem, places.integer(n)).tensor())
				}
			}
			return x.reshape(c.self().Dims)
		}},
		{Schema: "diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)", Compose: func(c *call) *tensor {
			x, offset := c.self(), c.count("offset", -ir.MaxElements)
			needRank("self", x.Type, 1, ir.MaxRank)
			side := x.Dims[x.rank()-1] + max(offset, -offset)
			square := x.zeros(append(slices.Clone(x.Dims[:x.rank()-1]), side, side))
			return square.do("diagonal_scatter", x, offset, -2, -1).do("movedim.intlist", []int{-2, -1}, []int{c.integer("dim1"), c.integer("dim2")})
		}},
		{Schema: "diag(Tensor self, int diagonal=0)", Compose: func(c *call) *tensor {
			needRank("self", c.self().Type, 1, 2)
			return c.self().do([]string{1: "diag_embed", "diagonal_copy"}[c.self().rank()], c.integer("diagonal"))
		}},
	})
}

// A joinedPart is an operand of cat, and where it starts in the result.
type joinedPart struct {
	ir.Type
	start int
}

// joinedParts returns the operands of a cat. The first call puts them in the place of
// the saved types, so that the gradients of n parts do not take time in n².
func (s *saved) joinedParts(dim int) []joinedPart {
	if types, first := s.args[0].([]ir.Type); first {
		parts, start := make([]joinedPart, len(types)), 0
		for i, t := range types {
			parts[i] = joinedPart{Type: t, start: start}
			if !isPlaceholder(t) {
				start += t.Dims[dim]
			}
		}
		s.args[0] = parts
	}
	return s.args[0].([]joinedPart)
}

// isPlaceholder reports whether t is an empty vector, which PyTorch joins to anything.
func isPlaceholder(t ir.Type) bool { return len(t.Dims) == 1 && t.Dims[0] == 0 }

func lowerCat(c *call) value {
	tensors, d := c.get("tensors").([]*tensor), ir.DType(0)
	if len(tensors) == 0 {
		fail("there are no tensors to join")
	}
	for _, t := range tensors {
		d = promote(d, t.DType)
	}
	if tensors = slices.DeleteFunc(slices.Clone(tensors), func(t *tensor) bool { return isPlaceholder(t.Type) }); len(tensors) == 0 {
		return c.constant(0, d, []int{0})
	}
	first, parts := tensors[0].Type, make([]value, len(tensors))
	dim, total := wrapBelow(c.integer("dim"), len(first.Dims), first), 0
	for i, t := range tensors {
		if len(t.Dims) != len(first.Dims) || !slices.Equal(resized(t.Dims, dim, 0), resized(first.Dims, dim, 0)) {
			fail("%v and %v differ in more than dimension %d", first, t.Type, dim)
		}
		parts[i], total = c.read(t).to(d), total+t.Dims[dim]
	}
	return c.record(ir.Concat, d, resized(first.Dims, dim, total), []int{dim}, parts...)
}

func shuffleOps() []op {
	// shuffle splits each of the last dimensions by its factors, reorders the parts, and merges them anew.
	shuffle := func(x *tensor, factors [][]int, order []int, merged ...int) *tensor {
		needRank("self", x.Type, len(factors), ir.MaxRank)
		first := x.rank() - len(factors)
		for d, sizes := range slices.Backward(factors) {
			if x.Dims[first+d] == 0 {
				sizes[slices.Index(sizes, -1)] = 0
			}
			x = x.do("unflatten.int", first+d, sizes)
		}
		for i := range order {
			order[i] += first
		}
		x = x.permute(append(span(0, first), order...)...).do("clone")
		for d, count := range merged {
			x = x.merge(first+d, first+d+count)
		}
		return x
	}
	return []op{
		{Schema: "pixel_shuffle(Tensor self, int upscale_factor)", Compose: func(c *call) *tensor {
			n := c.count("upscale_factor", 1)
			return shuffle(c.self(), [][]int{{-1, n, n}, {-1}, {-1}}, []int{0, 3, 1, 4, 2}, 1, 2, 2)
		}},
		{Schema: "pixel_unshuffle(Tensor self, int downscale_factor)", Compose: func(c *call) *tensor {
			n := c.count("downscale_factor", 1)
			return shuffle(c.self(), [][]int{{-1}, {-1, n}, {-1, n}}, []int{0, 2, 4, 1, 3}, 3)
		}},
		{Schema: "channel_shuffle(Tensor self, int groups)", Compose: func(c *call) *tensor {
			x := c.self()
			needRank("self", x.Type, 3, ir.MaxRank)
			return shuffle(x.merge(2, x.rank()), [][]int{{c.count("groups", 1), -1}, {-1}}, []int{1, 0, 2}, 2).reshape(x.Dims)
		}},
	}
}
