package transformer

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Rotary gives queries and keys their positions, by turning pairs of their features (Su et al., 2021).
// A layer holds it in a field with the tag `nn:"-"`, so that it is not saved, and [nn.Cast] does not round it.
type Rotary struct {
	// Frequencies is Float32 [pairs]: the angle by which each pair turns from one position to the next.
	// The pairs are a head's first features. Any others stay as they are.
	Frequencies *tensor.Tensor
	// Long is nil, or takes the place of Frequencies in a sequence of more than LongAfter tokens.
	Long      *tensor.Tensor
	LongAfter int
	// Factor multiplies the features that turn.
	Factor float64
	// Interleaved pairs each feature with its neighbour. Otherwise a pair has one from each half.
	Interleaved bool
}

// NewRotary returns the usual positions for an even number of features. Theta is often 10000.
func NewRotary(size int, theta float64) *Rotary {
	if size < 2 || size%2 != 0 || !(theta > 1) {
		tensor.Fail("NewRotary", "it needs an even size and a theta above 1, not %d and %v", size, theta)
	}
	frequencies := make([]float32, size/2)
	for i := range frequencies {
		frequencies[i] = float32(math.Pow(theta, -2*float64(i)/float64(size)))
	}
	return &Rotary{Frequencies: tensor.From(frequencies), Factor: 1}
}

// Turn takes [batch, heads, length, size]. Interleaved pairs come back as two halves, which changes no
// product of a query and a key. A nil Rotary returns x itself.
func (r *Rotary) Turn(x *tensor.Tensor, s *Sequence) *tensor.Tensor {
	if r == nil {
		return x
	}
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		cos, sin := r.rotation(x, s)
		pairs, size := r.Frequencies.Size(0), x.Size(-1)
		if 2*pairs > size {
			tensor.Fail("Rotary", "it turns %d features, and a head has only %d", 2*pairs, size)
		}
		turning := x
		if 2*pairs < size {
			turning = x.Narrow(-1, 0, 2*pairs)
		}
		if r.Interleaved {
			turning = turning.Reshape(slices.Concat(x.Shape()[:3], []int{pairs, 2})...).Transpose(-2, -1).Flatten(-2, -1)
		}
		across := tensor.Pipe(turning,
			func(x *tensor.Tensor) *tensor.Tensor {
				return tensor.Cat(-1, x.Narrow(-1, pairs, pairs).Neg(), x.Narrow(-1, 0, pairs))
			},
			func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(sin) },
		)
		turned := turning.Mul(cos).Add(across)
		if 2*pairs < size {
			return tensor.Cat(-1, turned, x.Narrow(-1, 2*pairs, size-2*pairs))
		}
		return turned
	})
}

// rotation returns the cosines and sines for x's positions, as [batch or 1, 1, length, 2 × pairs].
func (r *Rotary) rotation(x *tensor.Tensor, s *Sequence) (cos, sin *tensor.Tensor) {
	// It is no part of a model's state, so it has to follow a move by itself.
	if device := x.Device(); device != r.Frequencies.Device() {
		nn.To(r, device)
	}
	type key struct {
		rotary *Rotary
		what   string
		length int
		dtype  tensor.DType
	}
	length, dtype := x.Size(2), x.DType()
	shared := func(what string, compute func() *tensor.Tensor) *tensor.Tensor {
		return s.Shared(key{rotary: r, what: what, length: length, dtype: dtype}, compute)
	}
	scaled := func(t *tensor.Tensor) *tensor.Tensor {
		if r.Factor != 1 {
			t = t.Mul(r.Factor)
		}
		return t.Cast(dtype)
	}
	angles := shared("angles", func() *tensor.Tensor { return r.angles(s, length) })
	cos = shared("cos", func() *tensor.Tensor { return scaled(angles.Cos()) })
	sin = shared("sin", func() *tensor.Tensor { return scaled(angles.Sin()) })
	return cos, sin
}

func (r *Rotary) angles(s *Sequence, length int) *tensor.Tensor {
	frequencies := r.Frequencies.Repeat(2)
	switch pages, isPaged := s.Cache.(PagedCache); {
	case r.Long == nil:
	case isPaged:
		frequencies = tensor.Where(pages.LongRows(r.LongAfter).Reshape(-1, 1, 1, 1), r.Long.Repeat(2), frequencies)
	case s.isLong(length, r.LongAfter):
		frequencies = r.Long.Repeat(2)
	}
	return s.Positions(length).Cast(tensor.Float32).Reshape(-1, 1, length, 1).Mul(frequencies)
}

// isLong reports whether a row has more than so many tokens, with length new ones.
func (s *Sequence) isLong(length, after int) bool {
	if s.Cache != nil {
		return s.Cache.IsLong(after)
	}
	return length > after
}
