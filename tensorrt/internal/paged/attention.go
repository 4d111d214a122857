package paged

// Paged attention is flash attention whose blocks of keys are pages. A step has one tile of queries, with all of a shard's
// heads, and one page in its own dtype. For each query it carries the greatest score, the sum of exponentials and the
// weighted sum of values.
//
// A query's result depends on nothing else in its batch, bit for bit. It takes its pages in order, its sums are each over one
// whole page, and a page that it cannot see multiplies its state by exactly 1 and adds exactly 0.

import (
	"cmp"
	"math"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

const (
	// tileBytes bounds a tile's weighted sums. A step has about ten such arrays, and the least VMEM is 16 MiB.
	tileBytes = 1 << 20
	// lanes is the multiple to which a TPU pads a tensor's last size.
	lanes = 128
	// lowest stands for the greatest score before there is one. Unlike −Inf, it can be subtracted from itself.
	lowest = -1e30
)

// attention is the geometry of one call.
type attention struct {
	transformer.AttendOptions
	tiling
	// heads counts those of a shard's keys, and group the query's heads for each.
	heads, group int
	// The values are valueSize features from valueStart on.
	keySize, valueStart, valueSize int
	isScaled                       bool
	// wide is the dtype of sums.
	wide tensor.DType
}

// Attend implements transformer.PagedCache.
func (p *Pass) Attend(query *tensor.Tensor, valueSize int, options transformer.AttendOptions) *tensor.Tensor {
	l := p.current()
	a := p.measure(l, query, valueSize, options)
	groups, batch, heads, length := p.cache.layout.Groups, query.Size(0), query.Size(1), p.rows.Length
	tiling, spans := a.tiling, p.rows.Spans
	table := &tensor.Table{
		Rows:  p.share(tiling, func() *tensor.Tensor { return tiling.table(p.rows) }),
		Count: func() int { return tiling.count(spans()) },
	}
	tiled := func(query *tensor.Tensor) *tensor.Tensor {
		if padding := a.perRow*a.height - length; padding > 0 {
			query = query.Pad(0, 0, 0, 0, padding)
		}
		query = query.Reshape(groups, -1, l.shards, a.heads, a.group, a.perRow, a.height, a.keySize)
		return query.Permute(0, 2, 1, 5, 3, 4, 6, 7).Reshape(groups, l.shards, -1, a.heads, a.group*a.height, a.keySize)
	}
	attend := func(tiles *tensor.Tensor) *tensor.Tensor {
		in := []*tensor.Tensor{tiles, l.pages}
		if a.isScaled {
			in = append(in, l.scales)
		}
		if a.Sinks != nil {
			sinks := a.Sinks.Cast(a.wide).Reshape(l.shards, a.heads, a.group, 1).Expand(groups, l.shards, a.heads, a.group, a.height)
			in = append(in, sinks.Reshape(groups, l.shards, a.heads, -1, 1))
		}
		return a.kernel(table, tiles.Size(2), l).Call(in...)[0]
	}
	untiled := func(heard *tensor.Tensor) *tensor.Tensor {
		heard = heard.Reshape(groups, l.shards, -1, a.perRow, a.heads, a.group, a.height, a.valueSize)
		return heard.Permute(0, 2, 1, 4, 5, 3, 6, 7).Reshape(batch, heads, -1, a.valueSize).Narrow(2, 0, length)
	}
	return tensor.Pipe(query, tiled, attend, untiled)
}

func (p *Pass) measure(l *layer, query *tensor.Tensor, valueSize int, options transformer.AttendOptions) *attention {
	stored := l.heads * l.copies
	if shape := query.Shape(); len(shape) != 4 || shape[1] == 0 || shape[1]%stored != 0 {
		tensor.Fail(p.op, "the queries must be [batch, heads, length, size], with a multiple of %d heads, not %s", stored, query.Type())
	}
	p.needShape(query, query.Size(1), l.keySize)
	a := &attention{
		AttendOptions: options,
		heads:         l.shardHeads(), group: query.Size(1) / stored,
		keySize: l.keySize, valueStart: l.keySize, valueSize: l.valueSize,
		isScaled: l.scales != nil, wide: max(query.DType(), tensor.Float32),
	}
	if l.valueSize == 0 {
		a.valueStart, a.valueSize = 0, valueSize
	}
	a.Scale = cmp.Or(a.Scale, 1/math.Sqrt(float64(l.keySize)))
	a.pageSize = p.cache.layout.PageSize
	if options.Window < p.reach() {
		a.window = options.Window
	}
	bytesPerToken := 4 * a.heads * a.group * max(a.keySize, a.valueSize, a.pageSize, lanes)
	a.perRow = PagesFor(p.rows.Length, max(tileBytes/bytesPerToken, 1))
	a.height = PagesFor(p.rows.Length, a.perRow)
	return a
}

// kernel is batched over groups and shards. Its inputs are the tiles, the pages, any scales and any sinks.
func (a *attention) kernel(table *tensor.Table, tiles int, l *layer) tensor.Kernel {
	const none = -1
	queries := a.group * a.height
	ofTile := func(size int) tensor.Block {
		return tensor.Block{Shape: []int{a.heads, queries, size}, Columns: []int{tileColumn, none, none, none}}
	}
	in := []tensor.Block{ofTile(a.keySize), {Shape: []int{a.heads, a.pageSize, l.width()}, Columns: []int{none, pageColumn, none}}}
	if a.isScaled {
		in = append(in, tensor.Block{Shape: []int{a.heads, l.parts(), a.pageSize}, Columns: []int{pageColumn, none, none, none}})
	}
	if a.Sinks != nil {
		in = append(in, tensor.Block{})
	}
	hasSinks, column := a.Sinks != nil, []int{a.heads, queries, 1}
	return tensor.Kernel{
		Name: "paged_attention", Batched: 2, Table: table, In: in,
		Out: []tensor.Output{{Shape: []int{tiles, a.heads, queries, a.valueSize}, Block: ofTile(a.valueSize)}},
		Scratch: []tensor.Scratch{
			{Shape: column, DType: a.wide, Fill: lowest},
			{Shape: column, DType: a.wide},
			{Shape: []int{a.heads, queries, a.valueSize}, DType: a.wide},
		},
		Body: func(s tensor.Step) { a.step(s, hasSinks) },
	}
}

func (a *attention) step(s tensor.Step, hasSinks bool) {
	greatest, sum, heard := s.Scratch[0], s.Scratch[1], s.Scratch[2]
	// Comparing floats is faster, and they are exact. What a page's last user left in it may be a NaN, which no weight would hide.
	slots := tensor.Arange(a.pageSize).Cast(tensor.Float32)
	filled := s.At[filledColumn].Cast(tensor.Float32)
	page := s.In[1].Cast(a.wide).MaskedFill(slots.Unsqueeze(1).Ge(filled), 0)
	scaled := func(x *tensor.Tensor, part int) *tensor.Tensor {
		if !a.isScaled {
			return x
		}
		return x.Mul(s.In[2].Narrow(1, part, 1).MaskedFill(slots.Ge(filled), 0))
	}

	scores := scaled(s.In[0].Cast(a.wide).MatMul(page.Narrow(2, 0, a.keySize).Transpose(1, 2)), 0).Mul(a.Scale)
	scores = nn.SoftCap(scores, a.SoftCap).MaskedFill(a.hidden(slots, s.At[offsetColumn]), math.Inf(-1))
	now := greatest.Maximum(scores.Max(2).Unsqueeze(2))
	weights, kept := scores.Sub(now).Exp(), greatest.Sub(now).Exp()
	greatest.CopyInPlace(now)
	sum.CopyInPlace(sum.Mul(kept).Add(weights.Sum(2).Unsqueeze(2)))
	heard.CopyInPlace(scaled(weights, min(a.valueStart, 1)).MatMul(page.Narrow(2, a.valueStart, a.valueSize)).Add(heard.Mul(kept)))

	// The sum is at least 1 once a query has seen a key.
	divisor := sum.Clamp(1, nil)
	if hasSinks {
		divisor = divisor.Add(s.In[len(s.In)-1].Sub(now).Exp())
	}
	s.Out[0].CopyInPlace(heard.Div(divisor))
}

// hidden says which of a page's slots each query does not see. A tile has all the tokens of one head, and then those of the next.
func (a *attention) hidden(slots, offset *tensor.Tensor) *tensor.Tensor {
	if a.height > 1 {
		offset = tensor.Call("fmod.Scalar", tensor.Arange(a.group*a.height).Unsqueeze(1), a.height)[0].Add(offset)
	}
	own := offset.Cast(tensor.Float32)
	hidden := slots.Gt(own)
	if a.window > 0 {
		hidden = hidden.Or(slots.Le(own.Sub(a.window)))
	}
	return hidden
}
