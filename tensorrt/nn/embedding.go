package nn

import (
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Embedding looks up a vector for each integer.
type Embedding struct {
	// Weight is [count, size].
	Weight *tensor.Tensor `nn:"weight"`
	// Sparse has Backward collect a gradient for only the rows that were looked up. See [tensor.Tensor.SparseGrad].
	Sparse bool
}

// NewEmbedding returns count vectors of a size, drawn from the standard normal distribution.
func NewEmbedding(count, size int) *Embedding {
	checkSizes("NewEmbedding", count, size)
	return &Embedding{Weight: NewParameter(Normal(0, 1), count, size)}
}

// Forward takes integers [...] to [..., size].
func (e *Embedding) Forward(indices *tensor.Tensor) *tensor.Tensor {
	return Run(e, indices, func(indices *tensor.Tensor) *tensor.Tensor {
		return tensor.CallAs("Embedding", "embedding", e.Weight, indices, tensor.Kw{"sparse": e.Sparse})[0]
	})
}

// EmbeddingBag looks up a vector for each integer of a bag, and pools those into one.
type EmbeddingBag struct {
	// Weight is [count, size].
	Weight *tensor.Tensor `nn:"weight"`
	// Pooling is "sum", "mean" or "max". An empty bag gives zeros.
	Pooling string
	// Sparse is as for [Embedding].
	Sparse bool
}

// Bags are bags of different lengths.
type Bags struct {
	// Indices is integers [total], with one bag after another.
	Indices *tensor.Tensor
	// Offsets is integers [bags], which say where each begins. The first is 0.
	Offsets *tensor.Tensor
	// Weights is nil, or [total], and scales each vector. It needs the pooling "sum".
	Weights *tensor.Tensor
}

// NewEmbeddingBag returns count vectors of a size, drawn from the standard normal distribution, which it pools by their mean.
func NewEmbeddingBag(count, size int) *EmbeddingBag {
	checkSizes("NewEmbeddingBag", count, size)
	return &EmbeddingBag{Weight: NewParameter(Normal(0, 1), count, size), Pooling: "mean"}
}

// Forward takes integers [bags, length] to [bags, size].
func (e *EmbeddingBag) Forward(indices *tensor.Tensor) *tensor.Tensor {
	lookUp := func(indices *tensor.Tensor) *tensor.Tensor {
		e.mode()
		if len(indices.Shape()) != 2 || indices.Size(1) == 0 {
			tensor.Fail("EmbeddingBag", "it takes [bags, length] with a length of at least 1, not %s; ForwardBags takes bags of any lengths", indices.Type())
		}
		return tensor.CallAs("EmbeddingBag", "embedding", e.Weight, indices, tensor.Kw{"sparse": e.Sparse})[0]
	}
	pool := func(vectors *tensor.Tensor) *tensor.Tensor {
		switch e.Pooling {
		case "sum":
			return vectors.Sum(1)
		case "mean":
			return vectors.Mean(1)
		}
		return tensor.CallAs("EmbeddingBag", "max.dim", vectors, 1)[0]
	}
	return Run(e, indices, func(indices *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(indices, lookUp, pool) })
}

// ForwardBags returns [bags, size].
func (e *EmbeddingBag) ForwardBags(bags Bags) *tensor.Tensor {
	if bags.Indices == nil || bags.Offsets == nil {
		tensor.Fail("EmbeddingBag", "the bags' Indices or Offsets are nil")
	}
	pool := func(indices *tensor.Tensor) *tensor.Tensor {
		options := tensor.Kw{"mode": e.mode(), "sparse": e.Sparse, "per_sample_weights": bags.Weights}
		return tensor.CallAs("EmbeddingBag", "embedding_bag", e.Weight, indices, bags.Offsets, options)[0]
	}
	return Run(e, bags.Indices, func(indices *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(indices, pool) })
}

// mode returns ATen's number for the pooling.
func (e *EmbeddingBag) mode() int {
	mode := slices.Index([]string{"sum", "mean", "max"}, e.Pooling)
	if mode < 0 {
		tensor.Fail("EmbeddingBag", `Pooling must be "sum", "mean" or "max", not %q`, e.Pooling)
	}
	return mode
}
