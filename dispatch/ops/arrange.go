package ops

// This file has the ops that copy elements to new places without computing with them: joins, triangles,
// flips, rolls, diagonals and shuffles. Only cat has a primitive of its own. The rest select by
// position, or are compositions of views.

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
	return slices.Concat(joinOps(), rearrangeOps(), shuffleOps(), repeatOps())
}

func joinOps() []Op {
	return []Op{
		{
			Schema:  "cat(Tensor[] tensors, int dim=0)",
			Aliases: "concat concatenate",
			Lower:   lowerCat,
			Grads: []Formula{wrt("tensors", "", func(g Tensor, s *Saved) Tensor {
				dim := shape.WrapDim(s.Int("dim"), g.Type)
				part := joinedParts(s, dim)[s.Item]
				if isEmptyVector(part.Type) {
					return g.Zeros([]int{0})
				}
				return g.Narrow(dim, part.start, part.Dims[dim])
			})},
		},
		{
			Schema: "stack(Tensor[] tensors, int dim=0)",
			Compose: func(c *Call) Tensor {
				tensors, dim := c.Tensors("tensors"), c.Int("dim")
				parts := make([]Tensor, len(tensors))
				for i, t := range tensors {
					need.Shape("each tensor", t.Type, tensors[0].Dims)
					parts[i] = t.Unsqueeze(dim)
				}
				return core.Cat(dim, parts...)
			},
		},
		{
			Schema: "hstack(Tensor[] tensors)",
			Compose: func(c *Call) Tensor {
				parts := eachWithRank(c.Tensors("tensors"), 1)
				if parts[0].Rank() == 1 {
					return core.Cat(0, parts...)
				}
				return core.Cat(1, parts...)
			},
		},
		{
			Schema:  "vstack(Tensor[] tensors)",
			Compose: func(c *Call) Tensor { return core.Cat(0, eachWithRank(c.Tensors("tensors"), 2)...) },
		},
	}
}

// withRank puts dimensions of size 1 before x's, until there are at least so many.
func withRank(x Tensor, rank int) Tensor {
	for x.Rank() < rank {
		x = x.Unsqueeze(0)
	}
	return x
}

func eachWithRank(tensors []Tensor, rank int) []Tensor {
	results := make([]Tensor, len(tensors))
	for i, t := range tensors {
		results[i] = withRank(t, rank)
	}
	return results
}

// isEmptyVector reports whether t has the one shape that PyTorch joins to any other.
func isEmptyVector(t ir.Type) bool { return len(t.Dims) == 1 && t.Dims[0] == 0 }

func lowerCat(c *Call) Tensor {
	given := c.Get("tensors").([]Tensor)
	if len(given) == 0 {
		fault.Fail("there are no tensors to join")
	}
	var common ir.DType
	for _, t := range given {
		common = dtype.Promote(common, t.DType)
	}
	tensors := slices.DeleteFunc(slices.Clone(given), func(t Tensor) bool { return isEmptyVector(t.Type) })
	if len(tensors) == 0 {
		return c.Constant(0, common, []int{0})
	}

	first := tensors[0]
	dim := shape.WrapBelow(c.Int("dim"), first.Rank(), first.Type)
	across := shape.Resized(first.Dims, dim, 0)
	parts := make([]Tensor, len(tensors))
	length := 0
	for i, t := range tensors {
		if t.Rank() != first.Rank() || !slices.Equal(shape.Resized(t.Dims, dim, 0), across) {
			fault.Fail("%v and %v differ in more than dimension %d", first.Type, t.Type, dim)
		}
		parts[i] = c.Read(t).To(common)
		length += t.Dims[dim]
	}
	return c.Record(ir.Concat, common, shape.Resized(first.Dims, dim, length), []int{dim}, parts...)
}

// A joinedPart is an operand of cat, and where it starts in the result.
type joinedPart struct {
	ir.Type
	start int
}

// joinedParts returns the operands of a cat. The first call puts them in the place of
// the saved types, so that the gradients of n parts do not take time in n².
func joinedParts(s *Saved, dim int) []joinedPart {
	if parts, known := s.Args[0].([]joinedPart); known {
		return parts
	}
	types := s.Args[0].([]ir.Type)
	parts := make([]joinedPart, len(types))
	start := 0
	for i, t := range types {
		parts[i] = joinedPart{Type: t, start: start}
		if !isEmptyVector(t) {
			start += t.Dims[dim]
		}
	}
	s.Args[0] = parts
	return parts
}

func rearrangeOps() []Op {
	return []Op{
		{
			Schema:  "tril(Tensor self, int diagonal=0)",
			InPlace: true,
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self")
				return diagonalNumbers(x).Le(c.Integer(c.Int("diagonal"), x.Dims)).Where(x, 0)
			},
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor { return lowerTriangle(g, s.Int("diagonal")) })},
		},
		{
			Schema:  "triu(Tensor self, int diagonal=0)",
			InPlace: true,
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self")
				return diagonalNumbers(x).Ge(c.Integer(c.Int("diagonal"), x.Dims)).Where(x, 0)
			},
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor { return upperTriangle(g, s.Int("diagonal")) })},
		},
		{
			Schema: "flip(Tensor self, int[] dims)",
			Lower: func(c *Call) Tensor {
				x, dims := c.Lowered("self"), c.Ints("dims")
				if len(dims) == 0 {
					return x
				}
				for _, d := range shape.ReducedDims(dims, x.Type) {
					n := x.Dims[d]
					x = x.IndexSelect(d, c.Integer(n-1, []int{n}).Sub(c.Arange(n)))
				}
				return x
			},
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor { return g.Flip(s.Ints("dims")...) })},
		},
		{
			Schema: "roll(Tensor self, int[] shifts, int[] dims=[])",
			Compose: func(c *Call) Tensor {
				x, shifts, dims := c.Self(), c.Ints("shifts"), c.Ints("dims")
				if len(dims) == 0 {
					x = x.Flatten()
					dims = []int{0}
				}
				if len(shifts) != len(dims) {
					fault.Fail("the shifts %v are not one for each of the dimensions %v", shifts, dims)
				}
				for i, d := range dims {
					if n := x.Dims[shape.WrapBelow(d, x.Rank(), x.Type)]; n > 0 {
						sources := c.Arange(n).Add(c.Integer(n-shifts[i]%n, []int{n}))
						x = x.IndexSelect(d, sources.Fmod(sources.Integer(n)).To(positionDType(n)).Stored())
					}
				}
				return x.Reshape(c.Self().Dims)
			},
		},
		{
			Schema: "diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)",
			Compose: func(c *Call) Tensor {
				x, offset := c.Self(), c.Count("offset", -ir.MaxElements)
				need.Rank("self", x.Type, 1, ir.MaxRank)
				last := x.Rank() - 1
				side := x.Dims[last] + max(offset, -offset)
				squares := x.Zeros(append(slices.Clone(x.Dims[:last]), side, side))
				return diagonalScatter(squares, x, offset, -2, -1).MoveDims([]int{-2, -1}, []int{c.Int("dim1"), c.Int("dim2")})
			},
		},
		{
			Schema: "diag(Tensor self, int diagonal=0)",
			Compose: func(c *Call) Tensor {
				x := c.Self()
				need.Rank("self", x.Type, 1, 2)
				if x.Rank() == 1 {
					return diagEmbed(x, c.Int("diagonal"))
				}
				return diagonalCopy(x, c.Int("diagonal"))
			},
		},
	}
}

func lowerTriangle(x Tensor, diagonal int) Tensor { return x.Call("tril", diagonal) }
func upperTriangle(x Tensor, diagonal int) Tensor { return x.Call("triu", diagonal) }
func diagEmbed(x Tensor, offset int) Tensor       { return x.Call("diag_embed", offset) }

// diagonalNumbers gives each element of a lowered x the diagonal that it lies on: its column minus its row.
func diagonalNumbers(x Tensor) Tensor {
	need.Rank("self", x.Type, 2, ir.MaxRank)
	c, last := x.LoweredBy(), x.Rank()-1
	return c.Iota(x.Dims, last).Sub(c.Iota(x.Dims, last-1))
}

func shuffleOps() []Op {
	return []Op{
		{
			// [c n n, h, w] becomes [c, h n, w n].
			Schema: "pixel_shuffle(Tensor self, int upscale_factor)",
			Compose: func(c *Call) Tensor {
				n := c.Count("upscale_factor", 1)
				return regrouping{
					factors: [][]int{{-1, n, n}, {-1}, {-1}},
					order:   []int{0, 3, 1, 4, 2},
					merges:  []int{1, 2, 2},
				}.apply(c.Self())
			},
		},
		{
			// [c, h n, w n] becomes [c n n, h, w].
			Schema: "pixel_unshuffle(Tensor self, int downscale_factor)",
			Compose: func(c *Call) Tensor {
				n := c.Count("downscale_factor", 1)
				return regrouping{
					factors: [][]int{{-1}, {-1, n}, {-1, n}},
					order:   []int{0, 2, 4, 1, 3},
					merges:  []int{3},
				}.apply(c.Self())
			},
		},
		{
			// [groups c, pixels] becomes [c groups, pixels].
			Schema: "channel_shuffle(Tensor self, int groups)",
			Compose: func(c *Call) Tensor {
				x := c.Self()
				need.Rank("self", x.Type, 3, ir.MaxRank)
				return regrouping{
					factors: [][]int{{c.Count("groups", 1), -1}, {-1}},
					order:   []int{1, 0, 2},
					merges:  []int{2},
				}.apply(x.MergeDims(2, x.Rank())).Reshape(x.Dims)
			},
		},
	}
}

// A regrouping splits a tensor's last dimensions into parts, reorders the parts, and merges them anew.
type regrouping struct {
	// factors has the sizes of each dimension's parts, of which one is -1.
	factors [][]int
	order   []int
	// merges says how many parts make each new dimension, from the first on.
	merges []int
}

func (r regrouping) apply(x Tensor) Tensor {
	need.Rank("self", x.Type, len(r.factors), ir.MaxRank)
	first := x.Rank() - len(r.factors)
	for d, sizes := range slices.Backward(r.factors) {
		if x.Dims[first+d] == 0 { // from which no size can be inferred
			sizes = shape.Resized(sizes, slices.Index(sizes, -1), 0)
		}
		x = x.Unflatten(first+d, sizes)
	}
	order := shape.Range(0, first)
	for _, part := range r.order {
		order = append(order, first+part)
	}
	x = x.Permute(order...).Clone()
	for d, count := range r.merges {
		x = x.MergeDims(first+d, first+d+count)
	}
	return x
}
