// Package transformer has the parts of which language models and encoders are built: attention with grouped heads,
// rotary positions, gated perceptrons, mixtures of experts, and the blocks that join them. Each is an [nn.Module].
package transformer

// The layers of a decoder need more than their input: the tokens' positions, a mask, and perhaps a cache.
// A Sequence carries those from the model down to each layer. It also holds what the layers would each
// compute alike, such as rotations, so that they are computed and saved once.

import (
	"strconv"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A SequenceModule is a layer that takes a [Sequence]. Its Forward is ForwardWith for a new one.
type SequenceModule interface {
	nn.Module
	ForwardWith(x *tensor.Tensor, s *Sequence) *tensor.Tensor
}

// Blocks are the layers of a decoder, in order.
type Blocks []SequenceModule

// A Sequence describes one run of a decoder over [batch, length] tokens. In its zero value they
// begin at position 0, and each sees itself and all before it.
type Sequence struct {
	// Mask is nil, or Bool [batch, length] and false for the tokens that none may look at. It does not go with a Cache.
	Mask *tensor.Tensor
	// Cache is nil, or holds the tokens that came before these. With one, nothing is dropped out.
	Cache Cache
	// Flash has attention use [nn.FlashAttention], which drops nothing out. Any Cache must then be empty.
	Flash bool
	// Checkpointing has each of the [Blocks] save only its input for the gradient.
	Checkpointing bool
	// Policy has them keep more, or keep it on the host: see [CheckpointNames]. Unless it is empty, it implies Checkpointing.
	Policy tensor.Policy
	// Narrow has the blocks pass on their vectors in the 16-bit dtype of any [tensor.Autocast], whatever the weights' dtype.
	Narrow bool
	// Routes, unless it is nil, is told what each [Mixture] has routed by.
	Routes RouteObserver

	// shared is nil outside Pipe.
	shared map[any]*tensor.Tensor
}

// A RouteObserver collects what an auxiliary loss needs from a model's routers.
type RouteObserver interface {
	// Routed is given the [tokens, experts] logits from which each token takes k experts. To hold them it calls Keep.
	Routed(logits *tensor.Tensor, k int)
}

// Part is [nn.Part] for one that must not be nil, and gives s to a part that is a [SequenceModule].
func (s *Sequence) Part(name string, m nn.Module) nn.Step {
	if m == nil {
		tensor.Fail("Part", "%s is nil", name)
	}
	inner, takesSequence := m.(SequenceModule)
	if !takesSequence {
		return nn.Part(name, m)
	}
	return nn.PartFunc(name, m, func(x *tensor.Tensor) *tensor.Tensor { return inner.ForwardWith(x, s) })
}

// Blocks returns a step for each block, which is named as "name.0", and follows s.Checkpointing.
// With s.Narrow, a conversion comes first.
func (s *Sequence) Blocks(name string, blocks Blocks) (steps []nn.Step) {
	if s.Narrow {
		steps = append(steps, narrowed)
	}
	for i, block := range blocks {
		path := name + "." + strconv.Itoa(i)
		if block == nil {
			tensor.Fail("Blocks", "%s is nil; to leave a block out, take it from the list", path)
		}
		forward := func(x *tensor.Tensor) *tensor.Tensor { return block.ForwardWith(x, s) }
		if s.checkpoints() {
			forward = nn.RecomputedWith(s.Policy, forward)
		}
		steps = append(steps, nn.PartFunc(path, block, forward))
	}
	return steps
}

func narrowed(x *tensor.Tensor) *tensor.Tensor {
	if to := tensor.AutocastDType(); to != 0 && x.DType() == tensor.Float32 {
		return x.Cast(to)
	}
	return x
}

func (s *Sequence) checkpoints() bool { return s.Checkpointing || !s.Policy.IsEmpty() }

// CheckpointNames lists the names that this package's blocks give their tensors, for a [tensor.Policy]:
//
//   - "input" is the block's.
//   - "q", "k" and "v" are what attention is given, with their positions.
//   - "softmax" is its weights, one for each head, query and key. Flash attention has none.
//   - "attention" is its result, before the output projection, and "out" that projection's.
//   - "mlp-in" is what the perceptron's first projections give, and "mlp-out" its result.
func CheckpointNames() []string {
	return []string{"input", "q", "k", "v", "softmax", "attention", "out", "mlp-in", "mlp-out"}
}

// Pipe is [tensor.Pipe] for a decoder's steps, among which [Sequence.Shared] computes each tensor once.
func (s *Sequence) Pipe(x *tensor.Tensor, steps ...nn.Step) *tensor.Tensor {
	// A checkpointed block runs again after this has returned, and must do the same then.
	if s.shared == nil && !s.checkpoints() {
		s.shared = map[any]*tensor.Tensor{}
		defer func() {
			for _, t := range s.shared {
				t.Free()
			}
			s.shared = nil
		}()
	}
	return tensor.Pipe(x, steps...)
}

// Shared returns what compute does, which must depend only on s and the key. The caller must not free it.
func (s *Sequence) Shared(key any, compute func() *tensor.Tensor) *tensor.Tensor {
	if s.shared == nil {
		return compute()
	}
	if s.shared[key] == nil {
		tensor.Scope(func() { s.shared[key] = compute().Keep() })
	}
	return s.shared[key]
}

// Positions returns those of length tokens, as [batch or 1, length].
func (s *Sequence) Positions(length int) *tensor.Tensor {
	if s.Cache != nil {
		return s.Cache.Positions()
	}
	return tensor.Arange(length).Unsqueeze(0)
}

// Dropout returns a step that drops out as d would, and records nothing where it would drop nothing.
func (s *Sequence) Dropout(d *nn.Dropout) nn.Step {
	return func(x *tensor.Tensor) *tensor.Tensor {
		if rate := s.Rate(d); rate > 0 {
			return tensor.CallAs("Dropout", "dropout", x, rate, true)[0]
		}
		return x
	}
}

// Rate is [nn.Dropout.Rate], or 0 with a cache.
func (s *Sequence) Rate(d *nn.Dropout) float64 {
	if s.Cache != nil {
		return 0
	}
	return d.Rate()
}
