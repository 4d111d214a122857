package dispatch

import "github.com/gotpu/gotpu/internal/ir"

// repeated puts count copies of dimension dim side by side: of the whole, or with
// after set, of each element.
func (t *tensor) repeated(dim, count int, after bool) *tensor {
	at := dim
	if after {
		at++
	}
	sizeProduct(t.Dims[dim], count)
	x := t.unsqueeze(at)
	return x.expand(resized(x.Dims, at, count)).merge(dim, dim+2)
}

func repeatOps() []op {
	tile := func(c *call) *tensor {
		x, counts := c.self(), c.args[1].([]int)
		if len(counts) < x.rank() && c.op.name == "repeat" {
			fail("%v is not a count for each dimension of %v", counts, x.Type)
		}
		for x.rank() < len(counts) {
			x = x.unsqueeze(0)
		}
		for i, count := range counts {
			x = x.repeated(x.rank()-len(counts)+i, count, false)
		}
		return x
	}
	interleaved := func(c *call) *tensor {
		x := c.self()
		if !c.has("dim") {
			x = x.flat()
		}
		dim := wrapBelow(c.intOr("dim", 0), x.rank(), x.Type)
		if count, even := c.get("repeats").(int); even {
			return x.repeated(dim, count, true)
		}
		counts := c.tensor("repeats")
		needExpands("repeats", counts.Type, x.Dims[dim:dim+1])
		return x.pick(dim, counts.expand(x.Dims[dim:dim+1]).do("repeat_interleave.Tensor", Keywords{"output_size": c.get("output_size")}))
	}
	const size = "*, int? output_size=None)"
	return []op{
		{Schema: "repeat(Tensor self, int[] repeats)", Compose: tile}, {Schema: "tile(Tensor self, int[] dims)", Compose: tile},
		{Schema: "repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, " + size, Compose: interleaved},
		{Schema: "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, " + size, Compose: interleaved},
		{Schema: "repeat_interleave.Tensor(Tensor repeats, " + size, Compose: func(c *call) *tensor {
			counts, total := c.self(), c.intOr("output_size", 0)
			needRank("repeats", counts.Type, 1, 1)
			if c.indexes("repeats"); !c.has("output_size") {
				for _, count := range fetch[int64](counts) {
					total = sizeProduct(total+sizeProduct(int(count), 1), 1)
				}
			} else {
				x := c.indexes("repeats")
				sum := x.reduce(ir.ReduceSum, []int{0}, false)
				c.require(x.negative().not(), "repeats holds a negative number")
				c.require(sum.eq(sum.integer(total)), "output_size is not the sum of repeats")
			}
			return counts.do("cumsum", 0).do("searchsorted.Tensor", c.upTo(total).tensor(), Keywords{"right": true}).cast(counts.DType)
		}},
	}
}
