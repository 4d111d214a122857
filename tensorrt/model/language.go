package model

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/model/internal/family"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/model/internal/weights"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// LanguageModel is an [nn.Module] from tokens to logits, whose state dict has transformers' names.
// It is made of package nn's layers, and any of them may be changed or replaced.
type LanguageModel struct {
	// Tokenizer is nil unless the model was loaded with a tokenizer.json.
	Tokenizer *Tokenizer
	// Checkpointing has each block save only its input for the gradient.
	Checkpointing bool
	// CheckpointPolicy has each block keep more, or keep it on the host, by [transformer.CheckpointNames].
	// Unless it is empty, it implies Checkpointing.
	CheckpointPolicy tensor.Policy
	// NarrowActivations has Float32 weights give 16-bit activations throughout under [tensor.Autocast], as in MaxText.
	// Otherwise the vectors that pass between blocks, and that a checkpoint saves, stay Float32, as in transformers.
	NarrowActivations bool
	// LossChunks, if it is more than 1, has Loss hold only that part of the logits at a time: see [nn.ChunkedCrossEntropy].
	// A forward hook on the whole model is then given the loss in place of the logits.
	LossChunks int
	// WideLogits has Loss convert 16-bit logits to Float32, and save those, as transformers does.
	// With their gradient, they then take several times the room.
	WideLogits bool
	// FlashAttention has Forward use [nn.FlashAttention], which drops nothing out.
	// So does Next, for what it reads into an empty cache.
	FlashAttention bool
	// BalanceWeight multiplies the auxiliary loss that keeps a mixture's experts evenly used, which Loss adds.
	// As in transformers, it is router_aux_loss_coef if output_router_logits is set, and otherwise 0.
	BalanceWeight float64

	// Model is all but the output layer. GPT-2 has Transformer in its place.
	Model       *transformer.Decoder     `nn:"model"`
	Transformer *transformer.GPT2Decoder `nn:"transformer"`
	// Head is the output layer. In a tied model, its weight is the embedding's.
	Head nn.Module `nn:"lm_head"`

	config Config
	// source is where the model was loaded from, or nil.
	source *hub.Source `nn:"-"`
}

func init() { dispatch.CountReferences(reflect.TypeFor[LanguageModel]()) }

// NewLanguageModel returns a model in training mode, with weights that are drawn as
// transformers draws them. A dtype of 0 is the configuration's.
func NewLanguageModel(c Config, dtype tensor.DType) (*LanguageModel, error) {
	return buildLanguageModel(c, weights.Random(cmp.Or(dtype, c.DType)))
}

func checkModelDType(dtype tensor.DType) error {
	if !weights.IsModelDType(dtype) {
		return fmt.Errorf("a language model's dtype is Float32, BFloat16, Float16 or Float64, not %v", dtype)
	}
	return nil
}

func buildLanguageModel(c Config, w *weights.Source) (*LanguageModel, error) {
	if err := cmp.Or(c.check(), checkModelDType(w.DType())); err != nil {
		return nil, err
	}
	body, head, err := c.architecture().Build(w)
	if err != nil {
		return nil, err
	}
	m := &LanguageModel{config: c, Head: head, BalanceWeight: c.parsed.BalanceWeight}
	m.Model, _ = body.(*transformer.Decoder)
	m.Transformer, _ = body.(*transformer.GPT2Decoder)
	return m, nil
}

// Config returns the architecture and the sizes with which the model was made.
func (m *LanguageModel) Config() Config { return m.config }

// firstWeight is usually the embedding's. Its dtype and device are the model's, which nn.Cast and nn.To may change.
func (m *LanguageModel) firstWeight() (first *tensor.Tensor) {
	var embedding nn.Module
	if m.Transformer != nil {
		embedding = m.Transformer.Tokens
	} else {
		embedding = m.Model.Tokens
	}
	for _, part := range []any{embedding, m} {
		walk.Find(part, 0, func(_ string, t *tensor.Tensor) {
			if first == nil && weights.IsModelDType(t.DType()) {
				first = t
			}
		})
		if first != nil {
			break
		}
	}
	return first
}

func (m *LanguageModel) dtype() tensor.DType { return m.firstWeight().DType() }

// onDevice runs f with new tensors going to the model's device.
func (m *LanguageModel) onDevice(f func()) { tensor.OnDevice(m.firstWeight().Device(), f) }

func (m *LanguageModel) blocks() transformer.Blocks {
	if m.Transformer != nil {
		return m.Transformer.Blocks
	}
	return m.Model.Blocks
}

func (m *LanguageModel) isMade() bool {
	return m != nil && m.config.Type != "" && (m.Model != nil || m.Transformer != nil)
}

// String describes the model in a line.
func (m *LanguageModel) String() string {
	if !m.isMade() {
		return "no language model"
	}
	c, experts := m.config, ""
	if c.Experts > 0 {
		experts = fmt.Sprintf(", %d of %d experts", c.ActiveExperts, c.Experts)
	}
	return fmt.Sprintf("%s in %v: %d layers of size %d, %d heads%s, %d tokens, %d positions",
		c.Type, m.dtype(), len(m.blocks()), c.Hidden, c.Heads, experts, c.Vocabulary, c.Context)
}

func (m *LanguageModel) need(op string) {
	if !m.isMade() {
		dispatch.Fail(op, "the model is nil or a zero value; make one with LoadLanguageModel or NewLanguageModel")
	}
}

// measure checks some tokens, and returns their shape.
func (m *LanguageModel) measure(op string, ids *tensor.Tensor) (batch, length int) {
	m.need(op)
	t := (*dispatch.Handle)(ids).Type(op)
	if d := tensor.DType(t.DType); len(t.Dims) != 2 || min(t.Dims[0], t.Dims[1]) == 0 || d != tensor.Int64 && d != tensor.Int32 {
		dispatch.Fail(op, "the tokens must be Int64 or Int32 of the shape [batch, length], not %v", t)
	}
	trace.GuardFields(m)
	return t.Dims[0], t.Dims[1]
}

// decode gives a step the vectors from which logits would be made.
func (m *LanguageModel) decode(ids *tensor.Tensor, s *transformer.Sequence, top nn.Step) *tensor.Tensor {
	defer trace.EnterModule(m, nil).Leave()
	trace.Temporary(s)
	body := s.Part("model", m.Model)
	if m.Transformer != nil {
		body = s.Part("transformer", m.Transformer)
	}
	return tensor.Pipe(ids, body, top)
}

// head takes vectors to logits. As in published recipes, an 8-bit Autocast leaves it in 16 bits.
func (m *LanguageModel) head(x *tensor.Tensor) (logits *tensor.Tensor) {
	capped := func(x *tensor.Tensor) *tensor.Tensor { return nn.SoftCap(x, m.config.parsed.LogitCap) }
	tensor.In16Bits(func() { logits = tensor.Pipe(x, nn.Part(family.Head, m.Head), capped) })
	return logits
}

// Forward takes tokens [batch, length] to the logits of the token that follows each, as
// [batch, length, vocabulary]. Pad shorter rows at their ends, or use [LanguageModel.ForwardMasked].
func (m *LanguageModel) Forward(ids *tensor.Tensor) *tensor.Tensor {
	return m.forward("Forward", ids, nil, nil, m.head)
}

// ForwardMasked is Forward with transformers' attention_mask: [batch, length], and 0 or false for the tokens that
// none may look at. It may be nil. As in transformers, positions count from the start of a row, padded or not.
func (m *LanguageModel) ForwardMasked(ids, mask *tensor.Tensor) *tensor.Tensor {
	return m.forward("ForwardMasked", ids, mask, nil, m.head)
}

// forward runs the model, with top in the place of its head.
func (m *LanguageModel) forward(op string, ids, mask *tensor.Tensor, routes transformer.RouteObserver, top nn.Step) *tensor.Tensor {
	return nn.Run(m, ids, func(ids *tensor.Tensor) (logits *tensor.Tensor) {
		if _, length := m.measure(op, ids); length > m.config.Context {
			dispatch.Fail(op, "the model has %d positions, not %d", m.config.Context, length)
		}
		s := &transformer.Sequence{Flash: m.FlashAttention, Checkpointing: m.Checkpointing, Policy: m.CheckpointPolicy, Narrow: m.NarrowActivations, Routes: routes}
		if mask != nil {
			needSameShape(op, ids, "mask", mask)
			s.Mask = mask.Ne(0)
			defer s.Mask.Free()
		}
		m.onDevice(func() { logits = m.decode(ids, s, top) })
		return logits
	})
}

func needSameShape(op string, ids *tensor.Tensor, what string, other *tensor.Tensor) {
	if !slices.Equal(ids.Shape(), other.Shape()) {
		dispatch.Fail(op, "the tokens are %v, and the %s %v", ids.Shape(), what, other.Shape())
	}
}
