package paged

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A Span is the new tokens of one row: the position of the first, and how many there are. The rest of the row is padding.
type Span struct {
	First, Count int
	// Long is set if its sequence has more than the cache's LongAfter tokens.
	Long bool
}

// Rows describes those of one group, and every group is alike. Several may hold parts of one sequence, with the same pages.
type Rows struct {
	// Length is that of a row, with its padding. Padding is written to page 0, which must then be nobody's.
	Length int
	// Pages is Int32 [rows, any]: the page for each page size of positions.
	Pages *tensor.Tensor
	// These are Int32 [rows], and have each row's Span.
	First, Count, Long *tensor.Tensor
	// Spans returns the same on the host. A compiled function calls it at each replay.
	Spans func() []Span
}

// A Pass is the transformer.PagedCache for one run of a model, whose batch is groups × rows.
type Pass struct {
	op    string
	cache *Cache
	rows  Rows
	// stored counts the layers that have had their turn.
	stored int
	// shared has what the layers would each compute alike.
	shared map[any]*tensor.Tensor
}

// Begin starts a pass, which the caller must End. Errors are labelled with op.
func (c *Cache) Begin(op string, rows Rows) *Pass {
	p := &Pass{op: op, cache: c, rows: rows, shared: map[any]*tensor.Tensor{}}
	trace.Temporary(p)
	return p
}

// End frees what the layers have shared.
func (p *Pass) End() {
	for _, t := range p.shared {
		t.Free()
	}
}

// share returns what compute does, once for each key. The caller must not free it.
func (p *Pass) share(key any, compute func() *tensor.Tensor) *tensor.Tensor {
	if p.shared[key] == nil {
		tensor.Scope(func() { p.shared[key] = compute().Keep() })
	}
	return p.shared[key]
}

// upTo returns the Int32 numbers from 0, below n.
func upTo(n int) *tensor.Tensor { return tensor.Call("arange", n, tensor.Kw{"dtype": tensor.Int32})[0] }

// quotient divides integers that are not negative.
func quotient(x *tensor.Tensor, by int) *tensor.Tensor {
	return tensor.Call("div.Scalar_mode", x, by, tensor.Kw{"rounding_mode": "trunc"})[0]
}

// forEachGroup repeats [rows, ...] to [batch, ...]. A single row is left to broadcast.
func (p *Pass) forEachGroup(x *tensor.Tensor) *tensor.Tensor {
	groups, shape := p.cache.layout.Groups, x.Shape()
	if shape[0] == 1 {
		return x.Unsqueeze(0).Squeeze(0)
	}
	return x.Expand(append([]int{groups}, shape...)...).Flatten(0, 1)
}

// positions is [rows, length]. Padding repeats the position of its row's last token.
func (p *Pass) positions() *tensor.Tensor {
	return p.share("positions", func() *tensor.Tensor {
		last := p.rows.Count.Sub(1).Clamp(0, nil).Unsqueeze(1)
		return upTo(p.rows.Length).Minimum(last).Add(p.rows.First.Unsqueeze(1))
	})
}

// Positions implements transformer.Cache.
func (p *Pass) Positions() *tensor.Tensor { return tensor.Pipe(p.positions(), p.forEachGroup) }

// IsLong implements transformer.Cache.
func (p *Pass) IsLong(after int) bool {
	p.needLongAfter(after)
	spans := p.rows.Spans
	anyIsLong := func() bool { return slices.ContainsFunc(spans(), func(s Span) bool { return s.Long }) }
	trace.Guard(anyIsLong)
	return anyIsLong()
}

// LongRows implements transformer.PagedCache.
func (p *Pass) LongRows(after int) *tensor.Tensor {
	p.needLongAfter(after)
	return tensor.Pipe(p.rows.Long, func(long *tensor.Tensor) *tensor.Tensor { return p.forEachGroup(long.Ne(0)) })
}

func (p *Pass) needLongAfter(after int) {
	if own := p.cache.layout.LongAfter; after != own {
		tensor.Fail(p.op, "a Rotary's LongAfter is %d, and a cache can follow only that of the model's configuration, %d", after, own)
	}
}

// slots is [rows × length]: where each new token goes, counted through the pages.
func (p *Pass) slots() *tensor.Tensor {
	return p.share("slots", func() *tensor.Tensor {
		size, positions := p.cache.layout.PageSize, p.positions()
		place := quotient(positions, size)
		slots := p.rows.Pages.Gather(1, place).Sub(place).Mul(size).Add(positions)
		return slots.MaskedFill(upTo(p.rows.Length).Ge(p.rows.Count.Unsqueeze(1)), 0).Reshape(-1)
	})
}

// scaleSlots is the same for a layer's scales, as [heads of a shard × parts × rows × length].
func (p *Pass) scaleSlots(l *layer) *tensor.Tensor {
	type key struct{ vectors int }
	vectors, size, slots := l.shardHeads()*l.parts(), p.cache.layout.PageSize, p.slots()
	return p.share(key{vectors: vectors}, func() *tensor.Tensor {
		first := quotient(slots, size).Mul(size * (vectors - 1)).Add(slots)
		return first.Add(upTo(vectors).Mul(size).Unsqueeze(1)).Reshape(-1)
	})
}

// current is the layer that was stored last.
func (p *Pass) current() *layer {
	if p.stored == 0 {
		tensor.Fail(p.op, "a layer must store its keys before it attends to them")
	}
	return &p.cache.layers[p.stored-1]
}

// Store implements transformer.PagedCache.
func (p *Pass) Store(key, value *tensor.Tensor) {
	if p.stored == len(p.cache.layers) {
		tensor.Fail(p.op, "the cache has slots for %d layers, and the model has more; each must be a transformer.Cached when the cache is made", p.stored)
	}
	p.stored++
	l, layout := p.current(), p.cache.layout
	parts := []*tensor.Tensor{key, value}[:l.parts()]
	for i, size := range []int{l.keySize, l.valueSize} {
		p.needShape([]*tensor.Tensor{key, value}[i], l.heads, size)
	}
	tensor.Scope(func() {
		var scales []*tensor.Tensor
		for i, part := range parts {
			part = p.byShard(l, part)
			if l.scales != nil {
				var scale *tensor.Tensor
				part, scale = quantized(part, layout.DType)
				scales = append(scales, scale)
			}
			parts[i] = part.Cast(layout.DType)
		}
		if unused := l.width() - l.keySize - l.valueSize; unused > 0 {
			shape := parts[0].Shape()
			shape[len(shape)-1] = unused
			parts = append(parts, tensor.Call("new_zeros", parts[0], shape)[0])
		}
		p.write(l.pages, 3, p.slots(), tensor.Cat(-1, parts...))
		if l.scales != nil {
			flat := l.scales.View(layout.Groups, l.shards, -1)
			p.write(flat, 2, p.scaleSlots(l), tensor.Stack(3, scales...).Reshape(layout.Groups, l.shards, -1))
		}
	})
}

// write is index_copy_ for indices that are known to be in bounds.
func (p *Pass) write(into *tensor.Tensor, dim int, index, source *tensor.Tensor) {
	dispatch.CallPrivate(p.op, "write_slices_", (*dispatch.Handle)(into), dim, (*dispatch.Handle)(index), (*dispatch.Handle)(source))
}

// needShape checks a layer's keys or values. A size of 0 stands for none.
func (p *Pass) needShape(t *tensor.Tensor, heads, size int) {
	want := []int{p.cache.layout.Groups * p.rows.Pages.Size(0), heads, p.rows.Length, size}
	if t == nil && size == 0 || t != nil && slices.Equal(t.Shape(), want) {
		return
	}
	given := "none"
	if t != nil {
		given = t.Type()
	}
	tensor.Fail(p.op, "the cache takes %v, and a layer gives it %s; make a new one after changing the model", want, given)
}

// byShard takes [batch, heads, length, size] to [groups, shards, heads of a shard, rows × length, size].
func (p *Pass) byShard(l *layer, x *tensor.Tensor) *tensor.Tensor {
	groups, size := p.cache.layout.Groups, x.Size(3)
	if l.copies > 1 {
		x = x.RepeatInterleave(1, l.copies)
	}
	return x.Reshape(groups, -1, l.shards, l.shardHeads(), p.rows.Length, size).Permute(0, 2, 3, 1, 4, 5).Flatten(3, 4)
}

// quantized scales each vector so that it fills a dtype's range. A token's codes so depend on no other token.
func quantized(x *tensor.Tensor, dtype tensor.DType) (codes, scales *tensor.Tensor) {
	const leastScale = 1e-30
	limit := largest[dtype]
	x = x.Cast(tensor.Float32)
	scales = x.Abs().Max(-1).Div(limit).Clamp(leastScale, nil)
	codes = x.Div(scales.Unsqueeze(-1)).Clamp(-limit, limit)
	if dtype == tensor.Int8 {
		codes = codes.Round()
	}
	return codes, scales
}

// Last takes [batch, length, size] to the vector of each row's last token.
func (p *Pass) Last(x *tensor.Tensor) *tensor.Tensor {
	if p.rows.Length == 1 {
		return x.Select(1, 0)
	}
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		last := p.forEachGroup(p.rows.Count.Sub(1).Clamp(0, nil)).Reshape(-1, 1, 1)
		return x.Gather(1, last.Expand(x.Size(0), 1, x.Size(2))).Select(1, 0)
	})
}
