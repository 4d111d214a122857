package paged

// This file serves a layer that does its own attention. It copies every page that a row could have out of the cache, which is slow.

import "github.com/gotpu/gotpu/tensorrt/tensor"

// Extend implements transformer.Cache.
func (p *Pass) Extend(key, value *tensor.Tensor) (keys, values *tensor.Tensor) {
	p.Store(key, value)
	l := p.current()
	part := func(part, start, size int) *tensor.Tensor {
		return tensor.Pipe(key, func(key *tensor.Tensor) *tensor.Tensor { return p.gathered(l, part, start, size).Cast(key.DType()) })
	}
	keys = part(0, 0, l.keySize)
	if value != nil {
		values = part(1, l.keySize, l.valueSize)
	}
	return keys, values
}

// gathered returns some features of each row's positions, as [batch, heads, positions, size]. Past a row's end they are zeros.
func (p *Pass) gathered(l *layer, part, start, size int) *tensor.Tensor {
	groups, pageSize, rows := p.cache.layout.Groups, p.cache.layout.PageSize, p.rows.Pages.Size(0)
	slots := p.rows.Pages.Mul(pageSize).Unsqueeze(2).Add(upTo(pageSize)).Reshape(-1)
	x := l.pages.Narrow(-1, start, size).IndexSelect(3, slots)
	if l.scales != nil {
		scales := l.scales.Select(4, part).IndexSelect(2, p.rows.Pages.Reshape(-1)).Transpose(2, 3).Flatten(3, 4)
		x = x.Cast(tensor.Float32).Mul(scales.Unsqueeze(-1))
	}
	isPast := upTo(p.reach()).Ge(p.rows.First.Add(p.rows.Count).Unsqueeze(1))
	x = x.MaskedFill(isPast.Reshape(-1, 1), 0)
	return x.Reshape(groups, l.heads, l.copies, rows, -1, size).Select(2, 0).Transpose(1, 2).Flatten(0, 1)
}

// reach is how many positions a row has pages for.
func (p *Pass) reach() int { return p.rows.Pages.Size(1) * p.cache.layout.PageSize }

// Visible implements transformer.Cache.
func (p *Pass) Visible(window, repeats int) *tensor.Tensor {
	return tensor.Pipe(p.positions(), func(positions *tensor.Tensor) *tensor.Tensor {
		queries, keys := positions.Repeat(1, repeats).Unsqueeze(1).Unsqueeze(3), upTo(p.reach())
		visible := keys.Le(queries)
		if window > 0 {
			visible = visible.And(queries.Sub(window).Lt(keys))
		}
		return p.forEachGroup(visible)
	})
}
