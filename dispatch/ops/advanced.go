package ops

// This file is NumPy's advanced indexing, by tensors of indices or by masks, and the ops of masks that go
// with it. The indexed dimensions are brought together and merged, so that one vector of indices serves
// for all of them. An op whose shape depends on a mask waits for that on the host.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func advancedOps() []Op {
	return []Op{
		{
			Schema:  "index.Tensor(Tensor self, Tensor?[] indices)",
			Aliases: "_unsafe_index.Tensor",
			Compose: func(c *Call) Tensor {
				s := newSelection(c)
				return s.merge(c.Self()).IndexSelect(s.first, s.index).SplitDim(s.first, s.dims...)
			},
		},
		{
			Schema:  "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)",
			Aliases: "_unsafe_index_put",
			InPlace: true,
			Compose: indexPut,
		},
		{
			Schema: "_index_put_impl_(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, bool unsafe=False)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				return indexPutInPlace(c.Self(), indexList(c), c.Tensor("values"), c.Bool("accumulate"))
			},
		},
		{
			Schema:  "nonzero(Tensor self)",
			Aliases: "argwhere",
			Compose: nonzeroIndices,
		},
		{
			Schema:  "nonzero_numpy(Tensor self)",
			Several: func(c *Call) []Tensor { return c.Self().AtLeast1D().Nonzero().Unbind(1) },
		},
		{
			Schema:  "where(Tensor condition)",
			Several: func(c *Call) []Tensor { return c.Self().NonzeroPerDim() },
		},
		{
			Schema: "masked_select(Tensor self, Tensor mask)",
			Compose: func(c *Call) Tensor {
				mask := c.Tensor("mask")
				need.Bool("mask", mask.Type)
				dims := core.BroadcastShape(c.Self(), mask)
				flat := c.Self().Expand(dims).Flatten()
				return flat.IndexSelect(0, mask.Expand(dims).Flatten().Nonzero().Flatten())
			},
		},
		{
			Schema:  "masked_scatter(Tensor self, Tensor mask, Tensor source)",
			InPlace: true,
			Compose: maskedScatter,
		},
		{
			Schema: "one_hot(Tensor self, int num_classes=-1)",
			Compose: func(c *Call) Tensor {
				x, classes := indicesArgument(c, "self"), c.Count("num_classes", -1)
				if classes == -1 {
					greatest := core.ToHost[int64](x.MaxAll())[0]
					classes = checkedSize(int(greatest) + 1)
				}
				checkIndices(c, "self", x, 0, classes)
				return x.Unsqueeze(-1).Eq(c.Arange(classes).Stored()).To(ir.Int64)
			},
		},
	}
}

func indexBy(x Tensor, indices ...Tensor) Tensor { return x.Call("index.Tensor", indices) }

func indexPutInPlace(x Tensor, indices []Tensor, values Tensor, accumulate bool) Tensor {
	return x.Call("index_put_", indices, values, accumulate)
}

// indexList returns the argument indices, in which nil takes all of a dimension.
func indexList(c *Call) []Tensor { return c.Get("indices").([]Tensor) }

func isMask(t Tensor) bool { return t != nil && (t.DType == ir.Bool || t.DType == ir.Uint8) }

// wrapIndices checks indices that may count from the end, and returns ones that count from the start.
func wrapIndices(c *Call, name string, index Tensor, size int) Tensor {
	checkIndices(c, name, index, -size, size)
	return countFromStart(c, index, size)
}

// countFromStart is wrapIndices, for indices that have been checked.
func countFromStart(c *Call, index Tensor, size int) Tensor {
	x := c.Read(index).To(positionDType(size))
	return clampIndex(x.Lt(0).Where(x.Add(x.Integer(size)), x), size).Stored()
}

// A selection is a list of indices, as one vector of indices into one merged dimension.
type selection struct {
	// order brings the indexed dimensions together, from first up to end.
	order      []int
	first, end int
	index      Tensor
	// dims is the shape that the indices broadcast to, which takes the indexed dimensions' place.
	dims []int
}

func newSelection(c *Call) selection {
	x := c.Self()
	indexed, indices := indexedDims(x, indexList(c))
	s := selection{dims: core.BroadcastShape(indices...)}
	// As in NumPy, the indexed dimensions stay where they are if they are neighbours, and otherwise come first.
	if span := indexed[len(indexed)-1] - indexed[0] + 1; span == len(indexed) {
		s.first = indexed[0]
	}
	s.end = s.first + len(indexed)
	s.order = slices.Insert(ir.Others(x.Rank(), indexed), s.first, indexed...)
	for i, d := range indexed {
		index := wrapIndices(c, fmt.Sprint("the index for dimension ", d), indices[i], x.Dims[d])
		if i > 0 {
			merged := positionDType(ir.Count(ir.Pick(x.Dims, indexed)))
			index, s.index = index.To(merged), s.index.To(merged)
			index = index.Add(s.index.Mul(x.Dims[d]))
		}
		s.index = index
	}
	s.index = s.index.Flatten()
	return s
}

// indexedDims returns the dimensions of x that a list indexes, and the indices into each.
// A mask stands for the indices of its true elements, in as many dimensions as it has.
func indexedDims(x Tensor, list []Tensor) (dims []int, indices []Tensor) {
	dim := 0
	for _, item := range list {
		perDim := []Tensor{item}
		if isMask(item) {
			if item.Rank() == 0 || !maskFits(item, x, dim) {
				fault.Fail("the mask %v does not match %v from dimension %d on", item.Type, x.Type, dim)
			}
			perDim = item.NonzeroPerDim()
		}
		for _, index := range perDim {
			if dim >= x.Rank() {
				fault.Fail("there are more indices than %v has dimensions", x.Type)
			}
			if index != nil {
				need.Indices("each index", index.Type)
				dims = append(dims, dim)
				indices = append(indices, index)
			}
			dim++
		}
	}
	if len(dims) == 0 {
		fault.Fail("at least one index must be a tensor")
	}
	return dims, indices
}

// maskFits reports whether a mask has the sizes that x has from dimension first on.
func maskFits(mask, x Tensor, first int) bool {
	end := first + mask.Rank()
	return end <= x.Rank() && slices.Equal(mask.Dims, x.Dims[first:end])
}

// merge makes one dimension of those of x that are indexed.
func (s selection) merge(x Tensor) Tensor { return x.Permute(s.order...).MergeDims(s.first, s.end) }

func indexPut(c *Call) Tensor {
	x, values, list := c.Self(), c.Tensor("values"), indexList(c)
	need.SameDType(x.Type, values.Type)
	// Storing one number through one mask need not wait for the mask.
	oneMask := len(list) == 1 && isMask(list[0]) && maskFits(list[0], x, 0)
	if oneMask && ir.Count(values.Dims) == 1 && !c.Bool("accumulate") {
		return x.MaskedFill(withTrailingDims(list[0].To(ir.Bool), x.Rank()), values.Reshape(nil))
	}

	s := newSelection(c)
	merged := s.merge(x)
	selected := slices.Concat(merged.Dims[:s.first], s.dims, merged.Dims[s.first+1:])
	for values.Rank() > len(selected) && values.Dims[0] == 1 {
		values = values.Select(0, 0)
	}
	need.Expands("values", values.Type, selected)
	values = values.Expand(selected).MergeDims(s.first, s.first+len(s.dims))
	if c.Bool("accumulate") {
		merged = merged.IndexAdd(s.first, s.index, values)
	} else {
		merged = merged.IndexCopy(s.first, s.index, values)
	}
	return merged.Reshape(ir.Pick(x.Dims, s.order)).Permute(shape.Inverse(s.order)...)
}

// nonzeroIndices works on the host, since the shape of its result depends on self's elements.
func nonzeroIndices(c *Call) Tensor {
	x := c.Self()
	strides := ir.Strides(x.Dims)
	var indices []int64
	count := 0
	for position, set := range core.ToHost[uint8](x.Detach().To(ir.Bool)) {
		if set == 0 {
			continue
		}
		count++
		for d, size := range x.Dims {
			indices = append(indices, int64(position/strides[d]%size))
		}
	}
	return c.FromHost(indices, count, x.Rank())
}

// maskedScatter gives the kth true element of the mask the kth element of source. It does not wait for the mask.
func maskedScatter(c *Call) Tensor {
	x, mask := c.Self(), c.Tensor("mask")
	source := c.Tensor("source").Flatten()
	need.Bool("mask", mask.Type)
	need.SameDType(x.Type, source.Type)
	mask = mask.Expand(core.BroadcastShape(x, mask))

	asked, available := c.Read(mask.SumAll()), source.Dims[0]
	c.Expect(asked.Integer(available).Lt(asked), asked, func(asked int64) string {
		return fmt.Sprintf("the mask asks for %d elements, and the source has %d", asked, available)
	})
	if available == 0 { // a gather needs an element, even if none is used
		source = source.Pad([]int{0, 1}, 0)
	}
	mask = c.Read(mask).UnlessFailed(c.Constant(0, ir.Bool, mask.Dims)).Stored()
	ordinals := mask.Flatten().CumSum(0).Sub(1).To(positionDType(ir.Count(mask.Dims)))
	return mask.Where(source.IndexSelect(0, ordinals).Reshape(mask.Dims), x)
}
