package transformer

import (
	"cmp"
	"math"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LatentAttention is DeepSeek's self-attention (DeepSeek-AI, 2024). Every head's key and value are made from one
// short vector for each token, and the heads share the part of the key that has positions. A cache holds only those two.
type LatentAttention struct {
	// Query makes the queries. If it is nil, QueryDown, QueryNorm and QueryUp do, in turn.
	Query     nn.Module `nn:"q_proj"`
	QueryDown nn.Module `nn:"q_a_proj"`
	QueryNorm nn.Module `nn:"q_a_layernorm"`
	QueryUp   nn.Module `nn:"q_b_proj"`
	// KVDown makes the latent vector and, after it, the shared part of the key.
	KVDown nn.Module `nn:"kv_a_proj_with_mqa"`
	KVNorm nn.Module `nn:"kv_a_layernorm"`
	// KVUp makes the rest of each head's key, and its value. With a cache, a [nn.Linear] that has only a weight
	// is not called, nor are its hooks: the weight is applied to the queries and the results, which are far fewer.
	KVUp    nn.Module  `nn:"kv_b_proj"`
	Out     nn.Module  `nn:"o_proj"`
	Rotary  *Rotary    `nn:"-"`
	Dropout nn.Dropout `nn:"dropout"`

	Heads, LatentSize int
	// A query or a key has PlainSize features, and then RotarySize that have positions.
	PlainSize, RotarySize, ValueSize int
	// Scale is as in [AttendOptions].
	Scale float64
}

// CacheSizes implements [Cached].
func (a *LatentAttention) CacheSizes() (heads, keySize, valueSize int) {
	return 1, a.LatentSize + a.RotarySize, 0
}

// QueryHeads returns Heads: see [Cached].
func (a *LatentAttention) QueryHeads() int { return a.Heads }

// Forward keeps the shape [batch, length, size].
func (a *LatentAttention) Forward(x *tensor.Tensor) *tensor.Tensor {
	return a.ForwardWith(x, new(Sequence))
}

// ForwardWith implements [SequenceModule].
func (a *LatentAttention) ForwardWith(x *tensor.Tensor, s *Sequence) *tensor.Tensor {
	return nn.Run(a, x, func(x *tensor.Tensor) *tensor.Tensor {
		t := tokensOf("LatentAttention", x)
		attend := func(rows *tensor.Tensor) *tensor.Tensor {
			query := tensor.Pipe(rows, a.project, t.split(a.Heads), headsFirst)
			plain, turned := query.Narrow(-1, 0, a.PlainSize), a.Rotary.Turn(query.Narrow(-1, a.PlainSize, a.RotarySize), s)

			down := nn.Part("kv_a_proj_with_mqa", a.KVDown)(rows)
			latent := tensor.Pipe(down, features(0, a.LatentSize), nn.Part("kv_a_layernorm", a.KVNorm), t.split(1), headsFirst)
			shared := a.Rotary.Turn(tensor.Pipe(down, features(a.LatentSize, a.RotarySize), t.split(1), headsFirst), s)
			fresh := tensor.Cat(-1, latent, shared)

			options := AttendOptions{Scale: a.Scale, Dropout: s.Rate(&a.Dropout)}
			if up := bareWeight(a.KVUp); up != nil && s.Cache != nil && !s.Flash {
				return a.attendToLatents(plain, turned, fresh, up, s, options)
			}
			kept, _ := s.Remember(fresh, nil)
			keys, values := a.expand(kept)
			return s.Attend(tensor.Cat(-1, plain, turned), keys, values, options)
		}
		return tensor.Pipe(x, t.rows, attend, t.join, nn.Part("o_proj", a.Out), t.restore)
	})
}

func (a *LatentAttention) project(rows *tensor.Tensor) *tensor.Tensor {
	if a.Query != nil {
		return nn.Part("q_proj", a.Query)(rows)
	}
	return tensor.Pipe(rows, nn.Part("q_a_proj", a.QueryDown), nn.Part("q_a_layernorm", a.QueryNorm), nn.Part("q_b_proj", a.QueryUp))
}

// expand takes [batch, 1, length, LatentSize + RotarySize] to each head's keys and values.
func (a *LatentAttention) expand(kept *tensor.Tensor) (keys, values *tensor.Tensor) {
	t := tokens{batch: kept.Size(0), length: kept.Size(2)}
	both := tensor.Pipe(kept, features(0, a.LatentSize), t.rows, nn.Part("kv_b_proj", a.KVUp), t.split(a.Heads), headsFirst)
	shared := kept.Narrow(-1, a.LatentSize, a.RotarySize).Expand(t.batch, a.Heads, t.length, a.RotarySize)
	return tensor.Cat(-1, both.Narrow(-1, 0, a.PlainSize), shared), both.Narrow(-1, a.PlainSize, a.ValueSize)
}

// attendToLatents adds fresh ones to the cache. It gives what expanding them would, since q · (W × c) is (Wᵀ × q) · c.
func (a *LatentAttention) attendToLatents(plain, turned, fresh, up *tensor.Tensor, s *Sequence, options AttendOptions) *tensor.Tensor {
	options.Scale = cmp.Or(options.Scale, 1/math.Sqrt(float64(a.PlainSize+a.RotarySize)))
	byHead := up.Reshape(a.Heads, a.PlainSize+a.ValueSize, a.LatentSize)
	query := tensor.Cat(-1, tensor.Einsum("bhlp,hpc->bhlc", plain, byHead.Narrow(1, 0, a.PlainSize)), turned)
	var heard *tensor.Tensor
	if pages, isPaged := s.Cache.(PagedCache); isPaged {
		s.store(pages, fresh, nil)
		heard = pages.Attend(query, a.LatentSize, options)
	} else {
		kept, _ := s.Remember(fresh, nil)
		heard = s.Attend(query, kept, kept.Narrow(-1, 0, a.LatentSize), options)
	}
	return tensor.Einsum("bhlc,hvc->bhlv", heard, byHead.Narrow(1, a.PlainSize, a.ValueSize))
}

// bareWeight returns the [out, in] matrix of a layer that does nothing but multiply by it, and otherwise nil.
func bareWeight(m nn.Module) *tensor.Tensor {
	if l, isLinear := m.(*nn.Linear); isLinear && l != nil && *l == (nn.Linear{Weight: l.Weight}) {
		return l.Weight
	}
	return nil
}
