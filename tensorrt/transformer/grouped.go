package transformer

import (
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// GroupedAttention is a decoder's self-attention, in which groups of query heads share a key's and a value's
// (Ainslie et al., 2023). Its parts have transformers' names.
type GroupedAttention struct {
	// Sinks is nil, or [Heads]: see [AttendOptions].
	Sinks *tensor.Tensor `nn:"sinks"`
	// The projections take [tokens, features].
	Query nn.Module `nn:"q_proj"`
	Key   nn.Module `nn:"k_proj"`
	Value nn.Module `nn:"v_proj"`
	// QKV, unless it is nil, makes those three at once, side by side.
	QKV nn.Module `nn:"qkv_proj"`
	Out nn.Module `nn:"o_proj"`
	// QueryNorm and KeyNorm are nil, or normalise each head.
	QueryNorm nn.Module `nn:"q_norm"`
	KeyNorm   nn.Module `nn:"k_norm"`
	// Rotary is nil if the layer has no positions.
	Rotary  *Rotary    `nn:"-"`
	Dropout nn.Dropout `nn:"dropout"`

	Heads, KVHeads, HeadSize int
	// KVCopies, if it is above 1, repeats each key-value head so many times, which changes no result. dist.Mesh.Spread
	// sets it when there are too few heads for each device to have its own.
	KVCopies int
	// Window, Scale and SoftCap are as in [AttendOptions].
	Window         int
	Scale, SoftCap float64
}

// NewGroupedAttention returns Llama's attention, over vectors of a size that the heads divide.
func NewGroupedAttention(size, heads, kvHeads int) *GroupedAttention {
	if min(size, heads, kvHeads) < 1 || size%heads != 0 || heads%kvHeads != 0 {
		tensor.Fail("NewGroupedAttention", "a size of %d does not make %d heads that share %d key-value heads", size, heads, kvHeads)
	}
	headSize := size / heads
	return &GroupedAttention{
		Rotary: NewRotary(headSize, 10000),
		Query:  newUnbiased(size, size),
		Key:    newUnbiased(size, kvHeads*headSize),
		Value:  newUnbiased(size, kvHeads*headSize),
		Out:    newUnbiased(size, size),
		Heads:  heads, KVHeads: kvHeads, HeadSize: headSize,
	}
}

func newUnbiased(in, out int) *nn.Linear {
	return &nn.Linear{Weight: nn.NewParameter(nn.FanInUniform(in), out, in)}
}

// CacheSizes implements [Cached].
func (a *GroupedAttention) CacheSizes() (heads, keySize, valueSize int) {
	return a.KVHeads * max(a.KVCopies, 1), a.HeadSize, a.HeadSize
}

// splitKV is a step from keys or values to [batch, length, heads, size], with each head's copies.
func (a *GroupedAttention) splitKV(t tokens) nn.Step {
	if a.KVCopies <= 1 {
		return t.split(a.KVHeads)
	}
	copied := func(x *tensor.Tensor) *tensor.Tensor { return x.RepeatHeads(a.KVHeads, a.KVCopies) }
	return func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, copied, t.split(a.KVHeads*a.KVCopies)) }
}

// QueryHeads returns Heads: see [Cached].
func (a *GroupedAttention) QueryHeads() int { return a.Heads }

// Forward keeps the shape [batch, length, size].
func (a *GroupedAttention) Forward(x *tensor.Tensor) *tensor.Tensor {
	return a.ForwardWith(x, new(Sequence))
}

// ForwardWith implements [SequenceModule].
func (a *GroupedAttention) ForwardWith(x *tensor.Tensor, s *Sequence) *tensor.Tensor {
	return nn.Run(a, x, func(x *tensor.Tensor) *tensor.Tensor {
		t := tokensOf("GroupedAttention", x)
		attend := func(rows *tensor.Tensor) *tensor.Tensor {
			queries, keys := a.Heads*a.HeadSize, a.KVHeads*a.HeadSize
			toQuery, toKey, toValue := nn.Part("q_proj", a.Query), nn.Part("k_proj", a.Key), nn.Part("v_proj", a.Value)
			if a.QKV != nil {
				rows = nn.Part("qkv_proj", a.QKV)(rows)
				toQuery, toKey, toValue = features(0, queries), features(queries, keys), features(queries+keys, keys)
			}
			turn := func(x *tensor.Tensor) *tensor.Tensor { return a.Rotary.Turn(x, s) }
			query := tensor.Pipe(rows, toQuery, t.split(a.Heads), nn.Part("q_norm", a.QueryNorm), headsFirst, turn)
			key := tensor.Pipe(rows, toKey, a.splitKV(t), nn.Part("k_norm", a.KeyNorm), headsFirst, turn)
			value := tensor.Pipe(rows, toValue, a.splitKV(t), headsFirst)
			options := AttendOptions{Window: a.Window, Scale: a.Scale, SoftCap: a.SoftCap, Sinks: a.Sinks, Dropout: s.Rate(&a.Dropout)}
			return s.SelfAttend(query, key, value, options)
		}
		return tensor.Pipe(x, t.rows, attend, t.join, nn.Part("o_proj", a.Out), t.restore)
	})
}

// tokens is the batch and the length of a layer's input. Its methods are steps that change the arrangement.
type tokens struct{ batch, length int }

func tokensOf(label string, x *tensor.Tensor) tokens {
	shape := x.Shape()
	if len(shape) != 3 {
		tensor.Fail(label, "the input must be [batch, length, size], not %s", x.Type())
	}
	return tokens{batch: shape[0], length: shape[1]}
}

// rows merges the batch and the length. A linear layer is then one product, which
// reads its weight once, and not once for each of the batch.
func (t tokens) rows(x *tensor.Tensor) *tensor.Tensor { return x.Reshape(t.batch*t.length, -1) }

func (t tokens) restore(x *tensor.Tensor) *tensor.Tensor { return x.Reshape(t.batch, t.length, -1) }

// split takes each token's features to [batch, length, heads, size].
func (t tokens) split(heads int) nn.Step {
	return func(x *tensor.Tensor) *tensor.Tensor { return x.Reshape(t.batch, t.length, heads, -1) }
}

// join takes [batch, heads, length, size] to rows.
func (t tokens) join(x *tensor.Tensor) *tensor.Tensor { return t.rows(x.Transpose(1, 2)) }

func headsFirst(x *tensor.Tensor) *tensor.Tensor { return x.Transpose(1, 2) }

func features(start, count int) nn.Step {
	return func(x *tensor.Tensor) *tensor.Tensor { return x.Narrow(-1, start, count) }
}
