// Package paged keeps a decoder's keys and values in pages, and attends to them with one kernel.
//
// A [Cache] is the pages, and knows nothing of who has them. A [Pass] is one run of a model: it says which
// pages each row has, as tensors. So no shape depends on how long a sequence is, and one executable serves all.
package paged

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// DefaultPageSize is in tokens. It decides the order of attention's sums, so all that should agree to the bit share it.
const DefaultPageSize = 64

// Layout describes a [Cache].
type Layout struct {
	// Groups is how many parts of the batch have pages of their own. Each has Pages of PageSize tokens.
	Groups, Pages, PageSize int
	// DType is what the pages hold. An 8-bit one has a scale for each key and each value.
	DType tensor.DType
	// LongAfter is the length at which the model's rotary frequencies change, or 0.
	LongAfter int
}

// largest has the greatest magnitude of each dtype that is stored with scales.
var largest = map[tensor.DType]float64{tensor.Int8: 127, tensor.Float8E4M3FN: 448, tensor.Float8E5M2: 57344}

// CanHold reports whether pages may have a dtype.
func CanHold(d tensor.DType) bool { return largest[d] > 0 || ir.DType(d).IsFloat() }

// A Cache has the pages of every layer. A page's number stands for the same tokens in all of them.
type Cache struct {
	layout Layout
	layers []layer `nn:"layers"`
}

// A layer has its heads in shards, which the devices of a mesh share out, and a step of the kernel has a page of one
// shard. With fewer heads than devices, each head is stored several times.
type layer struct {
	// pages is [groups, shards, heads of a shard, pages × page size, width]. A key and its value lie side by
	// side, so that one transfer fetches both, and heads of 64 features fill a TPU's 128 lanes.
	pages *tensor.Tensor
	// scales is nil, or Float32 [groups, shards, pages, heads of a shard, parts, page size].
	scales *tensor.Tensor

	heads, keySize, valueSize int
	shards, copies            int
}

func (l *layer) shardHeads() int { return l.heads * l.copies / l.shards }

// leastBlockBytes is enough to hide what a step costs by itself.
const leastBlockBytes = 128 << 10

// pieces returns into how many parts each shard can be cut with pages of at least that size. Cores can then share one sequence.
func (l *layer) pieces(layout Layout) int {
	heads := l.shardHeads()
	pieces := max(min(heads*layout.PageSize*l.width()*ir.DType(layout.DType).Size()/leastBlockBytes, heads), 1)
	for heads%pieces != 0 {
		pieces--
	}
	return pieces
}

// width is that of a key and a value, in whole lanes if there is more than one set of them. Otherwise XLA would
// store the pages transposed, to pad them less, and copy them all into Mosaic's order at each step.
func (l *layer) width() int {
	if width := l.keySize + l.valueSize; width > lanes {
		return PagesFor(width, lanes) * lanes
	}
	return l.keySize + l.valueSize
}

// parts counts the vectors of one token and head: a key, and perhaps a value.
func (l *layer) parts() int { return 1 + min(l.valueSize, 1) }

// NewCache returns pages of zeros on the usual device. Those of a layer whose weights are split over a mesh are split by heads.
func NewCache(op string, layers []transformer.Cached, layout Layout) *Cache {
	c, made := &Cache{layout: layout}, false
	defer func() {
		if !made {
			c.Free()
		}
	}()
	c.layers = make([]layer, len(layers))
	for i, attention := range layers {
		l := &c.layers[i]
		l.heads, l.keySize, l.valueSize = attention.CacheSizes()
		byHeads := headSharding(op, attention, l.heads)
		l.shards = byHeads.Ways(shardDim)
		l.copies = l.shards / gcd(l.shards, l.heads)
		l.shards *= l.pieces(layout)
		placed := alsoByGroups(byHeads, layout.Groups)
		l.pages = zeros(op, placed, layout.DType, layout.Groups, l.shards, l.shardHeads(), layout.Pages*layout.PageSize, l.width())
		if largest[layout.DType] > 0 {
			l.scales = zeros(op, placed, tensor.Float32, layout.Groups, l.shards, layout.Pages, l.shardHeads(), l.parts(), layout.PageSize)
		}
	}
	made = true
	return c
}

const groupDim, shardDim = 0, 1

// headSharding splits the shards along each axis of tensor parallelism, as far as the query's heads can be. It is nil off a mesh.
func headSharding(op string, attention transformer.Cached, heads int) (byHeads *ir.Sharding) {
	if grouped, ok := attention.(interface{ QueryHeads() int }); ok {
		heads = grouped.QueryHeads()
	}
	walk.Find(attention, 0, func(_ string, weight *tensor.Tensor) {
		has := sharding.Of(op, (*dispatch.Handle)(weight))
		if has == nil {
			return
		}
		if byHeads == nil {
			byHeads = has.Mesh.Replicate()
		}
		for a, axis := range has.Mesh.Axes {
			// A weight that yields is FSDP's, which is gathered before it is used.
			if has.Along(a) >= 0 && !has.Yielding(a) && byHeads.Along(a) < 0 && heads%(byHeads.Ways(shardDim)*axis.Size) == 0 {
				byHeads = byHeads.With(a, shardDim, false)
			}
		}
	})
	return byHeads
}

// batchAxes has the names by which package dist knows the axes that split a batch.
var batchAxes = []string{"data", "fsdp", "expert"}

// alsoByGroups splits the groups along those, if they divide them.
func alsoByGroups(s *ir.Sharding, groups int) *ir.Sharding {
	if s == nil {
		return nil
	}
	split := s
	for a, axis := range s.Mesh.Axes {
		if slices.Contains(batchAxes, axis.Name) && s.Along(a) < 0 {
			split = split.With(a, groupDim, false)
		}
	}
	if groups%split.Ways(groupDim) != 0 {
		return s
	}
	return split
}

// zeros never has the whole of a sharded tensor on one device.
func zeros(op string, s *ir.Sharding, dtype tensor.DType, shape ...int) *tensor.Tensor {
	if s == nil {
		return tensor.Call("zeros", shape, tensor.Kw{"dtype": dtype})[0]
	}
	seedShape := slices.Repeat([]int{1}, len(shape))
	seedShape[groupDim], seedShape[shardDim] = shape[groupDim], shape[shardDim]
	seed := tensor.Call("zeros", seedShape, tensor.Kw{"dtype": dtype})[0]
	defer seed.Free()
	spread := (*tensor.Tensor)(sharding.Distribute(op, (*dispatch.Handle)(seed), s))
	defer spread.Free()
	return tensor.Pipe(spread, func(x *tensor.Tensor) *tensor.Tensor { return x.Expand(shape...).Clone() })
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// PagesFor returns how many pages of a size hold some tokens.
func PagesFor(tokens, pageSize int) int { return (tokens + pageSize - 1) / pageSize }

// Bytes is the size of all the pages and scales, on all devices and without padding.
func (c *Cache) Bytes() (bytes int64) {
	for _, l := range c.layers {
		for _, t := range []*tensor.Tensor{l.pages, l.scales} {
			if t != nil {
				bytes += int64(t.NumElements()) * int64(ir.DType(t.DType()).Size())
			}
		}
	}
	return bytes
}

// Free gives up the pages' memory.
func (c *Cache) Free() {
	for _, l := range c.layers {
		l.pages.Free()
		l.scales.Free()
	}
}
