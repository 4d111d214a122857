package dispatch

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// wrapped checks indices that may count from the end, and returns ones that do not.
func (c *call) wrapped(name string, index *tensor, size int) *tensor {
	c.checkIndexes(name, index, -size, size)
	return c.fromStart(index, size)
}

// fromStart is wrapped, for indices that have been checked.
func (c *call) fromStart(index *tensor, size int) *tensor {
	x := c.read(index).to(ir.Int64)
	return x.negative().choose(x.add(x.integer(size)), x).within(size).tensor()
}

// A selection is NumPy's indexing by tensors, as one vector of indices into one dimension.
type selection struct {
	// order brings the indexed dimensions together, from first up to end.
	order      []int
	first, end int
	index      *tensor
	// shape is that of the indices, which takes the indexed dimensions' place.
	shape []int
}

func isMask(t *tensor) bool { return t != nil && (t.DType == ir.Bool || t.DType == ir.Uint8) }

func (c *call) selection() selection {
	x := c.self()
	var dims []int
	var indexes []*tensor
	next := 0
	for _, t := range c.get("indices").([]*tensor) {
		each := []*tensor{t}
		if isMask(t) {
			if next+t.rank() > x.rank() || t.rank() == 0 || !slices.Equal(t.Dims, x.Dims[next:next+t.rank()]) {
				fail("the mask %v does not match %v from dimension %d on", t.Type, x.Type, next)
			}
			each = t.all("nonzero_numpy")
		}
		for _, index := range each {
			if next++; next > x.rank() {
				fail("there are more indices than %v has dimensions", x.Type)
			}
			if index != nil {
				needIndexes("each index", index.Type)
				dims, indexes = append(dims, next-1), append(indexes, index)
			}
		}
	}
	if len(dims) == 0 {
		fail("at least one index must be a tensor")
	}
	s := selection{first: dims[0], shape: broadcastAll(indexes...)}
	if dims[len(dims)-1]-dims[0] >= len(dims) { // they are not neighbours
		s.first = 0
	}
	s.order, s.end = slices.Insert(ir.Others(x.rank(), dims), s.first, dims...), s.first+len(dims)
	for i, d := range dims {
		index := c.wrapped(fmt.Sprint("the index for dimension ", d), indexes[i], x.Dims[d])
		if i > 0 {
			index = index.add(s.index.mul(x.Dims[d]))
		}
		s.index = index
	}
	s.index = s.index.flat()
	return s
}

func (s selection) merged(x *tensor) *tensor { return x.permute(s.order...).merge(s.first, s.end) }

func putIndexed(c *call) *tensor {
	x, values, indices := c.self(), c.tensor("values"), c.get("indices").([]*tensor)
	needSameDType(x.Type, values.Type)
	if len(indices) == 1 && isMask(indices[0]) && ir.Count(values.Dims) == 1 && !c.flag("accumulate") {
		if mask := indices[0]; mask.rank() <= x.rank() && slices.Equal(mask.Dims, x.Dims[:mask.rank()]) { // which need not wait for the mask
			return x.do("masked_fill.Tensor", mask.cast(ir.Bool).reshape(collapsed(x.Dims, span(mask.rank(), x.rank()))), values.reshape(nil))
		}
	}
	s := c.selection()
	rows := s.merged(x)
	dims := slices.Concat(rows.Dims[:s.first], s.shape, rows.Dims[s.first+1:])
	for values.rank() > len(dims) && values.Dims[0] == 1 {
		values = values.at(0, 0)
	}
	needExpands("values", values.Type, dims)
	update := "index_copy"
	if c.flag("accumulate") {
		update = "index_add"
	}
	rows = rows.do(update, s.first, s.index, values.expand(dims).merge(s.first, s.first+len(s.shape)))
	return rows.reshape(ir.Pick(x.Dims, s.order)).permute(inverse(s.order)...)
}

func advancedOps() []op {
	return []op{{
		Schema: "index.Tensor(Tensor self, Tensor?[] indices)", Also: "_unsafe_index.Tensor",
		Compose: func(c *call) *tensor {
			s := c.selection()
			return s.merged(c.self()).pick(s.first, s.index).divide(s.first, s.shape...)
		},
	}, {
		Schema: "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)", Also: "_unsafe_index_put", InPlace: true,
		Compose: putIndexed,
	}, {
		Schema: "_index_put_impl_(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, bool unsafe=False)", Shares: true,
		Compose: func(c *call) *tensor { return c.self().do("index_put_", c.args[1:4]...) },
	}, {
		Schema: "nonzero(Tensor self)", Also: "argwhere",
		Compose: func(c *call) *tensor {
			x, count := c.self(), 0
			var places []int64
			for at, set := range fetch[uint8](x.detached().cast(ir.Bool)) {
				if set == 0 {
					continue
				}
				count, places = count+1, append(places, make([]int64, x.rank())...)
				for d, n := range slices.Backward(x.Dims) {
					places[(count-1)*x.rank()+d], at = int64(at%n), at/n
				}
			}
			return c.integers(places, count, x.rank())
		},
	}, {
		Schema:  "nonzero_numpy(Tensor self)",
		Several: func(c *call) []*tensor { return c.self().atLeast1D().do("nonzero").all("unbind.int", 1) },
	}, {
		Schema:  "where(Tensor condition)",
		Several: func(c *call) []*tensor { return c.self().all("nonzero_numpy") },
	}, {
		Schema: "masked_select(Tensor self, Tensor mask)",
		Compose: func(c *call) *tensor {
			needBool("mask", c.tensor("mask").Type)
			dims := broadcastAll(c.self(), c.tensor("mask"))
			return c.self().expand(dims).flat().pick(0, c.tensor("mask").expand(dims).flat().do("nonzero").flat())
		},
	}, {
		Schema: "masked_scatter(Tensor self, Tensor mask, Tensor source)", InPlace: true,
		Compose: func(c *call) *tensor {
			x, mask, source := c.self(), c.tensor("mask"), c.tensor("source").flat()
			needBool("mask", mask.Type)
			needSameDType(x.Type, source.Type)
			mask = mask.expand(broadcastAll(x, mask))
			asked, has := c.read(mask.do("sum")), source.Dims[0]
			c.expect(asked.integer(has).lt(asked), asked, func(asked int64) string {
				return fmt.Sprintf("the mask asks for %d elements, and the source has %d", asked, has)
			})
			if source.Dims[0] == 0 {
				source = source.do("constant_pad_nd", []int{0, 1})
			}
			mask = c.read(mask).unlessFailed(c.constant(0, ir.Bool, mask.Dims)).tensor()
			return mask.where(source.pick(0, mask.flat().do("cumsum", 0).sub(1)).reshape(mask.Dims), x)
		},
	}, {
		Schema: "one_hot(Tensor self, int num_classes=-1)",
		Compose: func(c *call) *tensor {
			x, classes := c.wholeNumbers("self"), c.count("num_classes", -1)
			if classes == -1 {
				classes = sizeProduct(int(fetch[int64](x.do("max"))[0])+1, 1)
			}
			c.checkIndexes("self", x, 0, classes)
			return x.unsqueeze(-1).eq(c.upTo(classes).tensor()).cast(ir.Int64)
		},
	}}
}
