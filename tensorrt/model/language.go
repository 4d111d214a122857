package model

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LanguageModel is GPT-2, or one of Llama's family. It is an [nn.Module] from tokens
// to logits, whose state dict has transformers' names.
type LanguageModel struct {
	// Tokenizer is nil unless the model was loaded with a tokenizer.json.
	Tokenizer *Tokenizer
	// Checkpointing has each block save only its input for the gradient.
	Checkpointing bool
	// FlashAttention has Forward use [nn.FlashAttention], which drops nothing out.
	// So does Next, for what it reads into an empty cache.
	FlashAttention bool

	config Config
	// source is where the model was loaded from, or nil.
	source *hub.Source `nn:"-"`
	// One of these is set.
	gpt2  *gpt2     `nn:"transformer"`
	llama *llama    `nn:"model"`
	head  nn.Module `nn:"lm_head"`
}

func init() { dispatch.CountReferences(reflect.TypeFor[LanguageModel]()) }

// NewLanguageModel returns a model in training mode, with weights that are drawn as
// transformers draws them. A dtype of 0 is the configuration's.
func NewLanguageModel(c Config, dtype tensor.DType) (*LanguageModel, error) {
	return buildLanguageModel(c, &weightSource{dtype: cmp.Or(dtype, c.DType)})
}

func checkModelDType(dtype tensor.DType) error {
	if dtype < tensor.Float16 || dtype > tensor.Float64 {
		return fmt.Errorf("a language model's dtype is Float32, BFloat16, Float16 or Float64, not %v", dtype)
	}
	return nil
}

func buildLanguageModel(c Config, w *weightSource) (*LanguageModel, error) {
	if err := cmp.Or(c.check(), checkModelDType(w.dtype)); err != nil {
		return nil, err
	}
	m := &LanguageModel{config: c}
	err := tensor.Try(func() {
		var embedding *tensor.Tensor
		if c.Type == "gpt2" {
			m.gpt2 = newGPT2(&c, w)
			embedding = m.gpt2.Tokens.Weight
		} else {
			m.llama = newLlama(&c, w)
			embedding = m.llama.Tokens.Weight
		}
		m.head = (&nn.Linear{Weight: embedding})
		if !c.Tied {
			m.head = w.linear("lm_head", c.spread, c.Hidden, c.Vocabulary, false)
		}
	})
	if err = cmp.Or(err, w.problem()); err != nil {
		freeEach(w.made...)
		return nil, err
	}
	return m, nil
}

// Config returns the model's architecture and sizes.
func (m *LanguageModel) Config() Config { return m.config }

// finalScale is a weight that is never quantised. Its dtype and device are the model's, which nn.Cast and nn.To may change.
func (m *LanguageModel) finalScale() *tensor.Tensor {
	if m.gpt2 != nil {
		return m.gpt2.Norm.Weight
	}
	return m.llama.Norm.Weight
}

func (m *LanguageModel) dtype() tensor.DType { return m.finalScale().DType() }

// onDevice runs f with new tensors going to the model's device.
func (m *LanguageModel) onDevice(f func()) { tensor.OnDevice(m.finalScale().Device(), f) }

// String describes the model in a line.
func (m *LanguageModel) String() string {
	if m == nil || m.head == nil {
		return "no language model"
	}
	c := m.config
	return fmt.Sprintf("%s in %v: %d layers of size %d, %d heads, %d tokens, %d positions", c.Type, m.dtype(), c.Layers, c.Hidden, c.Heads, c.Vocabulary, c.Context)
}

func (m *LanguageModel) need(op string) {
	if m == nil || m.head == nil {
		dispatch.Fail(op, "the model is nil or a zero value; make one with LoadLanguageModel or NewLanguageModel")
	}
}

func (m *LanguageModel) newPass(op string, ids *tensor.Tensor) *pass {
	m.need(op)
	t := (*dispatch.Handle)(ids).Type(op)
	if d := tensor.DType(t.DType); len(t.Dims) != 2 || min(t.Dims[0], t.Dims[1]) == 0 || d != tensor.Int64 && d != tensor.Int32 {
		dispatch.Fail(op, "the tokens must be Int64 or Int32 of the shape [batch, length], not %v", t)
	}
	trace.Guard(func() [2]bool { return [2]bool{m.Checkpointing, m.FlashAttention} })
	return &pass{config: &m.config, batch: t.Dims[0], length: t.Dims[1], checkpointed: m.Checkpointing, flash: m.FlashAttention}
}

func (m *LanguageModel) logits(ids *tensor.Tensor, p *pass) *tensor.Tensor {
	defer trace.EnterModule(m, nil).Leave()
	if m.gpt2 != nil {
		return chain(m.gpt2.hidden(ids, p)).through("lm_head", m.head).end()
	}
	return chain(m.llama.hidden(ids, p)).through("lm_head", m.head).end()
}

// Forward takes tokens [batch, length] to the logits of the token that follows each, as
// [batch, length, vocabulary]. Pad shorter rows at their ends.
func (m *LanguageModel) Forward(ids *tensor.Tensor) *tensor.Tensor { return nn.Run(m, ids, m.forward) }

func (m *LanguageModel) forward(ids *tensor.Tensor) *tensor.Tensor {
	const op = "Forward"
	p := m.newPass(op, ids)
	if p.length > m.config.Context {
		dispatch.Fail(op, "the model has %d positions, not %d", m.config.Context, p.length)
	}
	var logits *tensor.Tensor
	m.onDevice(func() { logits = m.logits(ids, p) })
	return logits
}

// Loss is the mean cross-entropy, in Float32, of predicting each label from the tokens before
// it. As in transformers, the labels are usually the tokens themselves, with -100 for those
// that are left out.
func (m *LanguageModel) Loss(ids, labels *tensor.Tensor) *tensor.Tensor {
	const op = "Loss"
	p := m.newPass(op, ids)
	if q := m.newPass(op, labels); q.batch != p.batch || q.length != p.length {
		dispatch.Fail(op, "the tokens are %v, and the labels %v", ids.Shape(), labels.Shape())
	}
	// Shifting the labels spares a copy of the logits.
	following := chain(labels.Pad(-100, -1, 1)).op("reshape", []int{-1}).end()
	defer following.Free()
	scores := chain(m.Forward(ids)).op("reshape", []int{-1, m.config.Vocabulary}).cast(max(m.dtype(), tensor.Float32))
	return scores.then(func(scores *tensor.Tensor) *tensor.Tensor { return nn.CrossEntropy(scores, following) }).end()
}
