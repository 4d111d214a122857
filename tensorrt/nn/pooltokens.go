package nn

import (
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// PoolTokens makes one vector of each text's, as sentence-transformers does. It takes x [batch, length, size] and a
// mask [batch, length], which is 0 at the tokens that do not count. It returns [batch, modes × size]. The modes are:
//
//	"mean"                  their mean
//	"cls", "lasttoken"      the first that counts, or the last
//	"max"                   the greatest of each element
//	"mean_sqrt_len_tokens"  their sum, over the root of their number
//	"weightedmean"          their mean, weighted by position in the row, from 1
func PoolTokens(x, mask *tensor.Tensor, modes ...string) *tensor.Tensor {
	const op = "PoolTokens"
	if len(modes) == 0 {
		tensor.Fail(op, `it needs a mode, such as "mean"`)
	}
	if len(x.Shape()) != 3 || len(mask.Shape()) != 2 || x.Size(0) != mask.Size(0) || x.Size(1) != mask.Size(1) {
		tensor.Fail(op, "x must be [batch, length, size] and the mask [batch, length], and they are %v and %v", x.Shape(), mask.Shape())
	}
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		// Sums are taken in Float32 at least.
		wide := x.Cast(max(x.DType(), tensor.Float32))
		counts := mask.Ne(0).Unsqueeze(-1).Cast(wide.DType())
		var parts []*tensor.Tensor
		for _, mode := range modes {
			if !IsPoolingMode(mode) {
				tensor.Fail(op, "the mode %q is not cls, lasttoken, max, mean, mean_sqrt_len_tokens or weightedmean", mode)
			}
			parts = append(parts, poolers[mode](wide, counts))
		}
		return tensor.Cat(-1, parts...).Cast(x.DType())
	})
}

// IsPoolingMode reports whether [PoolTokens] takes a mode.
func IsPoolingMode(mode string) bool { return poolers[mode] != nil }

// poolers take weights [batch, length, 1], which are 1 at the tokens that count.
var poolers = map[string]func(x, weights *tensor.Tensor) *tensor.Tensor{
	"mean": weightedMean,
	"cls":  func(x, weights *tensor.Tensor) *tensor.Tensor { return tokenAt(x, weights.ArgMax(1)) },
	"lasttoken": func(x, weights *tensor.Tensor) *tensor.Tensor {
		return tokenAt(x.Mul(weights), weights.Mul(positionsFromOne(x)).ArgMax(1))
	},
	"max": func(x, weights *tensor.Tensor) *tensor.Tensor {
		return x.MaskedFill(weights.Eq(0), math.Inf(-1)).Max(1)
	},
	"mean_sqrt_len_tokens": func(x, weights *tensor.Tensor) *tensor.Tensor {
		return x.Mul(weights).Sum(1).Div(totalWeight(weights).Sqrt())
	},
	"weightedmean": func(x, weights *tensor.Tensor) *tensor.Tensor {
		return weightedMean(x, weights.Mul(positionsFromOne(x)))
	},
}

func weightedMean(x, weights *tensor.Tensor) *tensor.Tensor {
	return x.Mul(weights).Sum(1).Div(totalWeight(weights))
}

// totalWeight is never 0, so a text with no tokens gives zeros.
func totalWeight(weights *tensor.Tensor) *tensor.Tensor { return weights.Sum(1).Maximum(1e-9) }

// positionsFromOne returns [length, 1].
func positionsFromOne(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Arange(1, x.Size(1)+1).To(x.Device()).Unsqueeze(-1)
}

// tokenAt takes one position for each text, as [batch, 1].
func tokenAt(x, positions *tensor.Tensor) *tensor.Tensor {
	return x.Gather(1, positions.Unsqueeze(-1).Expand(-1, 1, x.Size(2))).Squeeze(1)
}

// Normalize is a module that gives each vector a length of 1, so that dot products are cosines.
type Normalize struct{}

// Forward scales the last dimension. A vector of zeros stays as it is.
func (Normalize) Forward(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor { return x.Div(x.Norm(2, -1).Maximum(1e-12).Unsqueeze(-1)) })
}
