package ops

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// wrapIndices checks indices that may count from the end, and returns ones that do not.
func wrapIndices(c *Call, name string, index Tensor, size int) Tensor {
	checkIndices(c, name, index, -size, size)
	return countFromStart(c, index, size)
}

// countFromStart is wrapped, for indices that have been checked.
func countFromStart(c *Call, index Tensor, size int) Tensor {
	x := c.Read(index).To(ir.Int64)
	return clampIndex(x.Lt(0).Where(x.Add(x.Integer(size)), x), size).Stored()
}

// A selection is NumPy's indexing by tensors, as one vector of indices into one dimension.
type selection struct {
	// order brings the indexed dimensions together, from first up to end.
	order      []int
	first, end int
	index      Tensor
	// shape is that of the indices, which takes the indexed dimensions' place.
	shape []int
}

func isMask(t Tensor) bool { return t != nil && (t.DType == ir.Bool || t.DType == ir.Uint8) }

func newSelection(c *Call) selection {
	x := c.Self()
	var dims []int
	var indexes []Tensor
	next := 0
	for _, t := range c.Get("indices").([]Tensor) {
		each := []Tensor{t}
		if isMask(t) {
			if next+t.Rank() > x.Rank() || t.Rank() == 0 || !slices.Equal(t.Dims, x.Dims[next:next+t.Rank()]) {
				fault.Fail("the mask %v does not match %v from dimension %d on", t.Type, x.Type, next)
			}
			each = t.NonzeroPerDim()
		}
		for _, index := range each {
			if next++; next > x.Rank() {
				fault.Fail("there are more indices than %v has dimensions", x.Type)
			}
			if index != nil {
				need.Indices("each index", index.Type)
				dims, indexes = append(dims, next-1), append(indexes, index)
			}
		}
	}
	if len(dims) == 0 {
		fault.Fail("at least one index must be a tensor")
	}
	s := selection{first: dims[0], shape: core.BroadcastShape(indexes...)}
	if dims[len(dims)-1]-dims[0] >= len(dims) { // they are not neighbours
		s.first = 0
	}
	s.order, s.end = slices.Insert(ir.Others(x.Rank(), dims), s.first, dims...), s.first+len(dims)
	for i, d := range dims {
		index := wrapIndices(c, fmt.Sprint("the index for dimension ", d), indexes[i], x.Dims[d])
		if i > 0 {
			index = index.Add(s.index.Mul(x.Dims[d]))
		}
		s.index = index
	}
	s.index = s.index.Flatten()
	return s
}

func (s selection) merged(x Tensor) Tensor { return x.Permute(s.order...).MergeDims(s.first, s.end) }

func putIndexed(c *Call) Tensor {
	x, values, indices := c.Self(), c.Tensor("values"), c.Get("indices").([]Tensor)
	need.SameDType(x.Type, values.Type)
	if len(indices) == 1 && isMask(indices[0]) && ir.Count(values.Dims) == 1 && !c.Bool("accumulate") {
		if mask := indices[0]; mask.Rank() <= x.Rank() && slices.Equal(mask.Dims, x.Dims[:mask.Rank()]) { // which need not wait for the mask
			return x.MaskedFill(mask.To(ir.Bool).Reshape(shape.Collapsed(x.Dims, shape.Range(mask.Rank(), x.Rank()))), values.Reshape(nil))
		}
	}
	s := newSelection(c)
	rows := s.merged(x)
	dims := slices.Concat(rows.Dims[:s.first], s.shape, rows.Dims[s.first+1:])
	for values.Rank() > len(dims) && values.Dims[0] == 1 {
		values = values.Select(0, 0)
	}
	need.Expands("values", values.Type, dims)
	update := "index_copy"
	if c.Bool("accumulate") {
		update = "index_add"
	}
	rows = rows.Call(update, s.first, s.index, values.Expand(dims).MergeDims(s.first, s.first+len(s.shape)))
	return rows.Reshape(ir.Pick(x.Dims, s.order)).Permute(shape.Inverse(s.order)...)
}

func advancedOps() []Op {
	return []Op{{
		Schema: "index.Tensor(Tensor self, Tensor?[] indices)", Aliases: "_unsafe_index.Tensor",
		Compose: func(c *Call) Tensor {
			s := newSelection(c)
			return s.merged(c.Self()).IndexSelect(s.first, s.index).SplitDim(s.first, s.shape...)
		},
	}, {
		Schema: "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)", Aliases: "_unsafe_index_put", InPlace: true,
		Compose: putIndexed,
	}, {
		Schema: "_index_put_impl_(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, bool unsafe=False)", Shares: true,
		Compose: func(c *Call) Tensor { return c.Self().Call("index_put_", c.Args[1:4]...) },
	}, {
		Schema: "nonzero(Tensor self)", Aliases: "argwhere",
		Compose: func(c *Call) Tensor {
			x, count := c.Self(), 0
			var places []int64
			for at, set := range core.ToHost[uint8](x.Detach().To(ir.Bool)) {
				if set == 0 {
					continue
				}
				count, places = count+1, append(places, make([]int64, x.Rank())...)
				for d, n := range slices.Backward(x.Dims) {
					places[(count-1)*x.Rank()+d], at = int64(at%n), at/n
				}
			}
			return c.FromHost(places, count, x.Rank())
		},
	}, {
		Schema:  "nonzero_numpy(Tensor self)",
		Several: func(c *Call) []Tensor { return c.Self().AtLeast1D().Nonzero().Unbind(1) },
	}, {
		Schema:  "where(Tensor condition)",
		Several: func(c *Call) []Tensor { return c.Self().NonzeroPerDim() },
	}, {
		Schema: "masked_select(Tensor self, Tensor mask)",
		Compose: func(c *Call) Tensor {
			need.Bool("mask", c.Tensor("mask").Type)
			dims := core.BroadcastShape(c.Self(), c.Tensor("mask"))
			return c.Self().Expand(dims).Flatten().IndexSelect(0, c.Tensor("mask").Expand(dims).Flatten().Nonzero().Flatten())
		},
	}, {
		Schema: "masked_scatter(Tensor self, Tensor mask, Tensor source)", InPlace: true,
		Compose: func(c *Call) Tensor {
			x, mask, source := c.Self(), c.Tensor("mask"), c.Tensor("source").Flatten()
			need.Bool("mask", mask.Type)
			need.SameDType(x.Type, source.Type)
			mask = mask.Expand(core.BroadcastShape(x, mask))
			asked, has := c.Read(mask.SumAll()), source.Dims[0]
			c.Expect(asked.Integer(has).Lt(asked), asked, func(asked int64) string {
				return fmt.Sprintf("the mask asks for %d elements, and the source has %d", asked, has)
			})
			if source.Dims[0] == 0 {
				source = source.Pad([]int{0, 1}, 0)
			}
			mask = c.Read(mask).UnlessFailed(c.Constant(0, ir.Bool, mask.Dims)).Stored()
			return mask.Where(source.IndexSelect(0, mask.Flatten().CumSum(0).Sub(1)).Reshape(mask.Dims), x)
		},
	}, {
		Schema: "one_hot(Tensor self, int num_classes=-1)",
		Compose: func(c *Call) Tensor {
			x, classes := indicesArgument(c, "self"), c.Count("num_classes", -1)
			if classes == -1 {
				classes = shape.Product(int(core.ToHost[int64](x.MaxAll())[0])+1, 1)
			}
			checkIndices(c, "self", x, 0, classes)
			return x.Unsqueeze(-1).Eq(c.Arange(classes).Stored()).To(ir.Int64)
		},
	}}
}
