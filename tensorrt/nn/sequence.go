package nn

// The layers of a decoder need more than their input: the tokens' positions, a mask, and perhaps a cache.
// A Sequence carries those from the model down to each layer. It also holds what the layers would each
// compute alike, such as rotations, so that they are computed and saved once.

import (
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A Step is one of those that [tensor.Pipe] takes.
type Step = func(*tensor.Tensor) *tensor.Tensor

// A SequenceModule is a layer that takes a [Sequence]. Its Forward is ForwardWith for a new one.
type SequenceModule interface {
	Module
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
	// Flash has attention use [FlashAttention], which drops nothing out. Any Cache must then be empty.
	Flash bool
	// Checkpointing has each of the [Blocks] save only its input for the gradient.
	Checkpointing bool
	// Routes, unless it is nil, is told what each [Mixture] has routed by.
	Routes RouteObserver

	// shared is nil outside Pipe.
	shared map[any]*tensor.Tensor
}

// A Cache holds the keys and values of earlier tokens, in slots whose number never changes.
type Cache interface {
	// Positions returns those of the new tokens, as [batch, length].
	Positions() *tensor.Tensor
	// IsLong reports whether any row has more than so many tokens, with the new ones.
	IsLong(after int) bool
	// Extend stores the next layer's new keys and values, [batch, heads, length, size], and
	// returns all of that layer's slots, which the cache still owns. The values may be nil.
	Extend(key, value *tensor.Tensor) (keys, values *tensor.Tensor)
	// Visible says which slots each new token sees, as [batch, 1, repeats × length, slots]. A window of 0 hides none.
	Visible(window, repeats int) *tensor.Tensor
}

// A RouteObserver collects what an auxiliary loss needs from a model's routers.
type RouteObserver interface {
	// Routed is given the [tokens, experts] logits from which each token takes k experts. To hold them it calls Keep.
	Routed(logits *tensor.Tensor, k int)
}

// A Cached layer extends a [Cache] once in each run.
type Cached interface {
	// CacheSizes gives the heads and sizes of its keys and values. A valueSize of 0 says that it has only keys.
	CacheSizes() (heads, keySize, valueSize int)
}

// Part returns a step that runs a part of the running module, and labels its ops with a name.
// If the part is nil, the step returns its input.
func Part(name string, m Module) Step {
	if m == nil {
		return func(x *tensor.Tensor) *tensor.Tensor { return x }
	}
	return PartFunc(name, m, m.Forward)
}

// Part is [Part] for one that must not be nil, and gives s to a part that is a [SequenceModule].
func (s *Sequence) Part(name string, m Module) Step {
	if m == nil {
		tensor.Fail("Part", "%s is nil", name)
	}
	inner, takesSequence := m.(SequenceModule)
	if !takesSequence {
		return Part(name, m)
	}
	return PartFunc(name, m, func(x *tensor.Tensor) *tensor.Tensor { return inner.ForwardWith(x, s) })
}

// PartFunc is [Part] for a part that is run by another method than Forward.
func PartFunc(name string, m Module, forward Step) Step {
	return func(x *tensor.Tensor) *tensor.Tensor {
		entered := dispatch.EnterPart(name, typeName(m), handle(x))
		defer entered.Leave()
		y := forward(x)
		entered.Returns(handle(y))
		return y
	}
}

// Blocks returns a step for each block, which is named as "name.0", and follows s.Checkpointing.
func (s *Sequence) Blocks(name string, blocks Blocks) (steps []Step) {
	for i, block := range blocks {
		path := name + "." + strconv.Itoa(i)
		if block == nil {
			tensor.Fail("Blocks", "%s is nil; to leave a block out, take it from the list", path)
		}
		forward := func(x *tensor.Tensor) *tensor.Tensor { return block.ForwardWith(x, s) }
		if s.Checkpointing {
			forward = Recomputed(forward)
		}
		steps = append(steps, PartFunc(path, block, forward))
	}
	return steps
}

// Recomputed returns a step that runs another under [tensor.Checkpoint]. That must return a new tensor, and keep neither.
func Recomputed(forward Step) Step {
	return func(x *tensor.Tensor) *tensor.Tensor {
		again := false
		return tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor {
			y := forward(x)
			if again { // only what the second run saves is used, and outside cells nobody else frees these
				x.Free()
				y.Free()
			}
			again = true
			return y
		}, x)
	}
}

// Pipe is [tensor.Pipe] for a decoder's steps, among which [Sequence.Shared] computes each tensor once.
func (s *Sequence) Pipe(x *tensor.Tensor, steps ...Step) *tensor.Tensor {
	// A checkpointed block runs again after this has returned, and must do the same then.
	if s.shared == nil && !s.Checkpointing {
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
func (s *Sequence) Dropout(d *Dropout) Step {
	return func(x *tensor.Tensor) *tensor.Tensor {
		if rate := s.Rate(d); rate > 0 {
			return tensor.CallAs("Dropout", "dropout", x, rate, true)[0]
		}
		return x
	}
}

// Rate is [Dropout.Rate], or 0 with a cache.
func (s *Sequence) Rate(d *Dropout) float64 {
	if s.Cache != nil {
		return 0
	}
	return d.Rate()
}
