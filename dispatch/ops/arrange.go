package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func arrangeOps() []Op {
	joining := func(name string, rank int, dim func(first Tensor) int) Op {
		return Op{Schema: name + "(Tensor[] tensors)", Compose: func(c *Call) Tensor {
			parts := slices.Clone(c.Tensors("tensors"))
			for i := range parts {
				for parts[i].Rank() < rank {
					parts[i] = parts[i].Unsqueeze(0)
				}
			}
			return core.Cat(dim(parts[0]), parts...)
		}}
	}
	triangle := func(name string, keeps func(column, edge Tensor) Tensor) Op {
		return Op{
			Schema: name + "(Tensor self, int diagonal=0)", InPlace: true,
			Lower: func(c *Call) Tensor {
				x, last := c.Lowered("self"), c.Self().Rank()-1
				need.Rank("self", x.Type, 2, ir.MaxRank)
				return keeps(c.Iota(x.Dims, last).Sub(c.Iota(x.Dims, last-1)), c.Integer(c.Int("diagonal"), x.Dims)).Where(x, 0)
			},
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor { return g.Call(name, s.Int("diagonal")) })},
		}
	}
	return slices.Concat(repeatOps(), shuffleOps(), []Op{{
		Schema: "cat(Tensor[] tensors, int dim=0)", Aliases: "concat concatenate",
		Lower: lowerCat,
		Grads: []Formula{wrt("tensors", "", func(g Tensor, s *Saved) Tensor {
			dim := shape.WrapDim(s.Int("dim"), g.Type)
			part := joinedParts(s, dim)[s.Item]
			if isPlaceholder(part.Type) {
				return g.Zeros([]int{0})
			}
			return g.Narrow(dim, part.start, part.Dims[dim])
		})},
	}, {
		Schema: "stack(Tensor[] tensors, int dim=0)",
		Compose: func(c *Call) Tensor {
			parts := slices.Clone(c.Tensors("tensors"))
			for i, t := range parts {
				need.Shape("each tensor", t.Type, c.Tensors("tensors")[0].Dims)
				parts[i] = t.Unsqueeze(c.Int("dim"))
			}
			return core.Cat(c.Int("dim"), parts...)
		},
	},
		joining("hstack", 1, func(first Tensor) int { return min(first.Rank()-1, 1) }), joining("vstack", 2, func(Tensor) int { return 0 }),
		triangle("tril", func(column, edge Tensor) Tensor { return column.Le(edge) }), triangle("triu", func(column, edge Tensor) Tensor { return edge.Le(column) }),
		{
			Schema: "flip(Tensor self, int[] dims)",
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self")
				if len(c.Ints("dims")) == 0 {
					return x
				}
				for _, d := range shape.ReducedDims(c.Ints("dims"), x.Type) {
					x = x.IndexSelect(d, c.Integer(x.Dims[d]-1, x.Dims[d:d+1]).Sub(c.Arange(x.Dims[d])))
				}
				return x
			},
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor { return g.Flip(s.Ints("dims")...) })},
		},
		{Schema: "roll(Tensor self, int[] shifts, int[] dims=[])", Compose: func(c *Call) Tensor {
			x, shifts, dims := c.Self(), c.Ints("shifts"), c.Ints("dims")
			if len(dims) == 0 {
				x, dims = x.Flatten(), []int{0}
			}
			if len(shifts) != len(dims) {
				fault.Fail("the shifts %v are not one for each of the dimensions %v", shifts, dims)
			}
			for i, d := range dims {
				if n := x.Dims[shape.WrapBelow(d, x.Rank(), x.Type)]; n > 0 {
					places := c.Arange(n).Add(c.Integer(n-shifts[i]%n, []int{n}))
					x = x.IndexSelect(d, places.Fmod(places.Integer(n)).Stored())
				}
			}
			return x.Reshape(c.Self().Dims)
		}},
		{Schema: "diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)", Compose: func(c *Call) Tensor {
			x, offset := c.Self(), c.Count("offset", -ir.MaxElements)
			need.Rank("self", x.Type, 1, ir.MaxRank)
			side := x.Dims[x.Rank()-1] + max(offset, -offset)
			square := x.Zeros(append(slices.Clone(x.Dims[:x.Rank()-1]), side, side))
			return square.Call("diagonal_scatter", x, offset, -2, -1).MoveDims([]int{-2, -1}, []int{c.Int("dim1"), c.Int("dim2")})
		}},
		{Schema: "diag(Tensor self, int diagonal=0)", Compose: func(c *Call) Tensor {
			need.Rank("self", c.Self().Type, 1, 2)
			return c.Self().Call([]string{1: "diag_embed", "diagonal_copy"}[c.Self().Rank()], c.Int("diagonal"))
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
func joinedParts(s *Saved, dim int) []joinedPart {
	if types, first := s.Args[0].([]ir.Type); first {
		parts, start := make([]joinedPart, len(types)), 0
		for i, t := range types {
			parts[i] = joinedPart{Type: t, start: start}
			if !isPlaceholder(t) {
				start += t.Dims[dim]
			}
		}
		s.Args[0] = parts
	}
	return s.Args[0].([]joinedPart)
}

// isPlaceholder reports whether t is an empty vector, which PyTorch joins to anything.
func isPlaceholder(t ir.Type) bool { return len(t.Dims) == 1 && t.Dims[0] == 0 }

func lowerCat(c *Call) Tensor {
	tensors, d := c.Get("tensors").([]Tensor), ir.DType(0)
	if len(tensors) == 0 {
		fault.Fail("there are no tensors to join")
	}
	for _, t := range tensors {
		d = dtype.Promote(d, t.DType)
	}
	if tensors = slices.DeleteFunc(slices.Clone(tensors), func(t Tensor) bool { return isPlaceholder(t.Type) }); len(tensors) == 0 {
		return c.Constant(0, d, []int{0})
	}
	first, parts := tensors[0].Type, make([]Tensor, len(tensors))
	dim, total := shape.WrapBelow(c.Int("dim"), len(first.Dims), first), 0
	for i, t := range tensors {
		if len(t.Dims) != len(first.Dims) || !slices.Equal(shape.Resized(t.Dims, dim, 0), shape.Resized(first.Dims, dim, 0)) {
			fault.Fail("%v and %v differ in more than dimension %d", first, t.Type, dim)
		}
		parts[i], total = c.Read(t).To(d), total+t.Dims[dim]
	}
	return c.Record(ir.Concat, d, shape.Resized(first.Dims, dim, total), []int{dim}, parts...)
}

func shuffleOps() []Op {
	// shuffle splits each of the last dimensions by its factors, reorders the parts, and merges them anew.
	shuffle := func(x Tensor, factors [][]int, order []int, merged ...int) Tensor {
		need.Rank("self", x.Type, len(factors), ir.MaxRank)
		first := x.Rank() - len(factors)
		for d, sizes := range slices.Backward(factors) {
			if x.Dims[first+d] == 0 {
				sizes[slices.Index(sizes, -1)] = 0
			}
			x = x.Unflatten(first+d, sizes)
		}
		for i := range order {
			order[i] += first
		}
		x = x.Permute(append(shape.Range(0, first), order...)...).Clone()
		for d, count := range merged {
			x = x.MergeDims(first+d, first+d+count)
		}
		return x
	}
	return []Op{
		{Schema: "pixel_shuffle(Tensor self, int upscale_factor)", Compose: func(c *Call) Tensor {
			n := c.Count("upscale_factor", 1)
			return shuffle(c.Self(), [][]int{{-1, n, n}, {-1}, {-1}}, []int{0, 3, 1, 4, 2}, 1, 2, 2)
		}},
		{Schema: "pixel_unshuffle(Tensor self, int downscale_factor)", Compose: func(c *Call) Tensor {
			n := c.Count("downscale_factor", 1)
			return shuffle(c.Self(), [][]int{{-1}, {-1, n}, {-1, n}}, []int{0, 2, 4, 1, 3}, 3)
		}},
		{Schema: "channel_shuffle(Tensor self, int groups)", Compose: func(c *Call) Tensor {
			x := c.Self()
			need.Rank("self", x.Type, 3, ir.MaxRank)
			return shuffle(x.MergeDims(2, x.Rank()), [][]int{{c.Count("groups", 1), -1}, {-1}}, []int{1, 0, 2}, 2).Reshape(x.Dims)
		}},
	}
}
