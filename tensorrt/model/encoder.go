package model

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/model/internal/bert"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/model/internal/sentence"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// Encoder is a model of BERT's family, with what makes embeddings or scores of its vectors.
// It is an [nn.Module], whose state dict has transformers' names.
//
// Its methods that take texts are for inference. Those that take a [Batch] record gradients.
type Encoder struct {
	// Tokenizer is nil if the model's files have none.
	Tokenizer *Tokenizer
	// MaxLength is the most tokens that are kept of a text or a pair, special ones included.
	MaxLength int
	// BatchSize is the most texts that run at once. It starts at 32.
	BatchSize int
	// Prompts has the texts that may go before each input, by name. "query" and "document" are always there, and may be empty.
	Prompts map[string]string
	// DefaultPrompt names the one for Embed and Score, or is empty.
	DefaultPrompt string
	// Pooling has the modes of [transformer.PoolTokens] that make an embedding of a text's vectors.
	Pooling []string
	// Dimensions, unless it is 0, is how many of an embedding's elements are kept. They are not normalised again.
	Dimensions int

	// The body is in one of these, since transformers puts a prefix before its paths only in a model that has a head.
	bare     *transformer.BERT            `nn:""`
	prefixed map[string]*transformer.BERT `nn:""`

	// PreClassifier is nil, or the first of the two layers in DistilBERT's head.
	PreClassifier nn.Module  `nn:"pre_classifier"`
	Dropout       nn.Dropout `nn:"dropout"`
	// Classifier is nil for a model with no head.
	Classifier nn.Module `nn:"classifier"`
	// ScoreActivation turns logits into the results of Score. If it is nil, they are the logits.
	ScoreActivation nn.Module `nn:"activation_fn"`
	// AfterPooling has sentence-transformers' Dense and Normalize modules. A Dense is a Sequential of a Linear and any activation.
	AfterPooling nn.Sequential `nn:"after_pooling"`

	config   *bert.Config       `nn:"-"`
	settings *sentence.Settings `nn:"-"`
	// source is where the model was loaded from.
	source *hub.Source `nn:"-"`
}

func init() { dispatch.CountReferences(reflect.TypeFor[Encoder]()) }

func (e *Encoder) need(op string) {
	if e == nil || e.config == nil {
		dispatch.Fail(op, "the encoder is nil or a zero value; make one with LoadEncoder")
	}
}

// Body returns the network without its head. Its parts can be replaced.
func (e *Encoder) Body() *transformer.BERT {
	e.need("Body")
	return cmp.Or(e.bare, e.prefixed[e.config.Prefix()])
}

// Labels names the classes, in the order of their logits. It is empty for a model with no head.
func (e *Encoder) Labels() []string {
	e.need("Labels")
	return slices.Clone(e.config.Labels)
}

// Vocabulary returns how many tokens the model has.
func (e *Encoder) Vocabulary() int {
	e.need("Vocabulary")
	return e.config.Vocabulary
}

// firstScale is a weight that is never quantised. Its dtype and device are the model's, which nn.Cast and nn.To may change.
func (e *Encoder) firstScale() *tensor.Tensor {
	if norm, isBuiltIn := e.Body().Embeddings.Norm.(*nn.LayerNorm); isBuiltIn {
		return norm.Weight
	}
	for _, t := range nn.NamedParameters(e) {
		return t
	}
	dispatch.Fail("Encoder", "it has no parameters")
	return nil
}

// String describes the model in a line.
func (e *Encoder) String() string {
	if e == nil || e.config == nil {
		return "no encoder"
	}
	c := e.config
	text := fmt.Sprintf("%s in %v: %d layers of size %d, %d heads, texts of up to %d tokens", c.Type, e.firstScale().DType(), c.Layers, c.Hidden, c.Heads, e.MaxLength)
	if c.Head != bert.NoHead {
		text += ", " + units.Count(len(c.Labels), "label")
	}
	return text
}

// Forward takes tokens [batch, length], with no padding, to a vector for each: [batch, length, size].
func (e *Encoder) Forward(ids *tensor.Tensor) *tensor.Tensor {
	return e.run("Forward", Batch{IDs: ids})
}

// Hidden returns a vector for each token, as [texts, length, size]. The batch's Mask and TypeIDs may be nil.
func (e *Encoder) Hidden(b Batch) *tensor.Tensor { return e.run("Hidden", b) }

// Pooled returns a batch's embeddings, as [texts, size]. It is [Encoder.Embed] with gradients.
func (e *Encoder) Pooled(b Batch) *tensor.Tensor { return e.pooled("Pooled", b, 0) }

// pooled leaves so many tokens at the start of each text out of the pooling.
func (e *Encoder) pooled(op string, b Batch, skipped int) *tensor.Tensor {
	pool := func(x *tensor.Tensor) *tensor.Tensor {
		mask := b.Mask
		if mask == nil {
			mask = tensor.OnesLike(b.IDs)
		}
		if skipped > 0 {
			mask = mask.Mul(mask.CumSum(1).Gt(skipped))
		}
		return transformer.PoolTokens(x, mask, e.Pooling...)
	}
	finish := func(x *tensor.Tensor) *tensor.Tensor {
		x = nn.Part("after_pooling", e.AfterPooling)(x)
		if e.Dimensions > 0 {
			return x.Slice(1, 0, e.Dimensions)
		}
		return x
	}
	return e.run(op, b, pool, finish)
}

// Logits returns the head's result, as [texts, labels], or for a model that labels each token, as [texts, length, labels].
func (e *Encoder) Logits(b Batch) *tensor.Tensor { return e.logits("Logits", b) }

func (e *Encoder) logits(op string, b Batch) *tensor.Tensor {
	e.needHead(op)
	var head []nn.Step
	if e.config.Head != bert.TokenHead {
		head = append(head, func(x *tensor.Tensor) *tensor.Tensor { return x.Select(1, 0) })
	}
	if pooler := e.Body().Pooler; pooler != nil && e.config.Head == bert.SequenceHead {
		head = append(head, nn.Part(e.config.Prefix()+".pooler.dense", pooler), (*tensor.Tensor).Tanh)
	}
	if e.PreClassifier != nil {
		head = append(head, nn.Part("pre_classifier", e.PreClassifier), (*tensor.Tensor).ReLU)
	}
	return e.run(op, b, append(head, nn.Part("dropout", &e.Dropout), nn.Part("classifier", e.Classifier))...)
}

func (e *Encoder) needHead(op string) {
	e.need(op)
	if e.Classifier == nil {
		dispatch.Fail(op, "the model has no head that classifies; Embed gives its embeddings, and LoadEncoder's option Labels gives it a new head to train")
	}
}

// run takes a batch through the body, and then through some steps.
func (e *Encoder) run(op string, b Batch, steps ...nn.Step) *tensor.Tensor {
	e.need(op)
	t := (*dispatch.Handle)(b.IDs).Type(op)
	if d := tensor.DType(t.DType); len(t.Dims) != 2 || min(t.Dims[0], t.Dims[1]) == 0 || d != tensor.Int64 && d != tensor.Int32 {
		dispatch.Fail(op, "the tokens must be Int64 or Int32 of the shape [batch, length], not %v", t)
	}
	if t.Dims[1] > e.config.MaxLength() {
		dispatch.Fail(op, "the model has %d positions, not %d; Tokenize truncates texts", e.config.MaxLength(), t.Dims[1])
	}
	for _, other := range []*tensor.Tensor{b.Mask, b.TypeIDs} {
		if other != nil && !slices.Equal(other.Shape(), t.Dims) {
			dispatch.Fail(op, "the Mask and the TypeIDs must have the tokens' shape, %v, and not %v", t.Dims, other.Shape())
		}
	}
	encode := func(ids *tensor.Tensor) *tensor.Tensor { return e.Body().Encode(ids, b.Mask, b.TypeIDs) }
	if prefix := e.config.Prefix(); prefix != "" {
		encode = nn.PartFunc(prefix, e.Body(), encode)
	}
	return nn.Run(e, b.IDs, func(ids *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(ids, append([]nn.Step{encode}, steps...)...)
	})
}
