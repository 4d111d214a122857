package bert

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/model/internal/family"
	"github.com/gotpu/gotpu/tensorrt/model/internal/weights"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// oldNames are those of the first checkpoints, which came from TensorFlow.
var oldNames = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")

// Rename takes one of a file's names to the model's, or to "" for a tensor that the model does without.
func (c *Config) Rename(stored string) string {
	name := oldNames.Replace(strings.TrimPrefix(stored, c.prefix+"."))
	part, rest, _ := strings.Cut(name, ".")
	switch {
	case rest == "position_ids" || rest == "token_type_ids": // which older versions of transformers saved
		return ""
	case slices.Contains([]string{"embeddings", "encoder", "transformer"}, part):
		return c.inBody(name)
	case part == "pooler" && (c.Head == NoHead || c.usesPooler()):
		return c.inBody(name)
	case (part == "classifier" || part == "pre_classifier") && c.Head != NoHead && !c.freshHead:
		return name
	}
	return ""
}

func (c *Config) inBody(name string) string { return strings.TrimPrefix(c.Prefix()+"."+name, ".") }

func (c *Config) usesPooler() bool { return c.Type == "bert" && c.Head == SequenceHead }

// Parts are the modules of an encoder. Those that its head does not have are nil.
type Parts struct {
	Body                      *transformer.BERT
	PreClassifier, Classifier nn.Module
	// Dropout is the rate before the Classifier.
	Dropout float64
}

// Build takes the weights from a source, within its Build.
func (c *Config) Build(w *weights.Source) Parts {
	b := builder{Config: c, weights: w}
	p := Parts{Body: b.body(), Dropout: c.classifierDropout()}
	labels := len(c.Labels)
	switch {
	case c.Head == NoHead:
	case c.Head == TokenHead || c.Type == "bert":
		p.Classifier = b.headLinear("classifier", labels)
	case c.Type == "distilbert":
		p.PreClassifier, p.Classifier = b.headLinear("pre_classifier", c.Hidden), b.headLinear("classifier", labels)
	default:
		p.Classifier = &transformer.ClassificationHead{
			Dense: b.headLinear("classifier.dense", c.Hidden), Dropout: nn.Dropout{P: p.Dropout}, Out: b.headLinear("classifier.out_proj", labels),
		}
		p.Dropout = 0
	}
	return p
}

type builder struct {
	*Config
	weights *weights.Source
}

func (b builder) body() *transformer.BERT {
	body := &transformer.BERT{Embeddings: b.embeddings()}
	for i := range b.Layers {
		index := strconv.Itoa(i) + "."
		switch b.Type {
		case "distilbert":
			block := b.block("transformer.layer."+index, reflect.TypeFor[transformer.DistilBERTBlock]())
			block.OutDropout.P = 0
			body.DistilBlocks = append(body.DistilBlocks, (*transformer.DistilBERTBlock)(block))
		case "mpnet":
			body.Blocks = append(body.Blocks, (*transformer.MPNetBlock)(b.block("encoder.layer."+index, reflect.TypeFor[transformer.MPNetBlock]())))
		default:
			body.Blocks = append(body.Blocks, b.block("encoder.layer."+index, reflect.TypeFor[transformer.BERTBlock]()))
		}
	}
	if b.Type == "mpnet" {
		body.RelativeBias = &nn.Embedding{Weight: b.table("encoder.relative_attention_bias", b.Buckets, b.Heads)}
	}
	switch pooler := b.inBody("pooler.dense"); {
	case b.weights.Has(pooler + ".weight"):
		body.Pooler = b.linear("pooler.dense", b.Hidden, b.Hidden)
	case b.usesPooler():
		body.Pooler = b.headLinear(pooler, b.Hidden)
	}
	return body
}

func (b builder) embeddings() *transformer.BERTEmbeddings {
	e := &transformer.BERTEmbeddings{Dropout: nn.Dropout{P: b.Dropout}}
	if b.offsetsPositions {
		e.Padding = b.PadID
	}
	e.Tokens = &transformer.TokenEmbedding{Weight: b.table("embeddings.word_embeddings", b.Vocabulary, b.Hidden), Padding: b.PadID}
	e.Positions = &transformer.TokenEmbedding{Weight: b.table("embeddings.position_embeddings", b.Positions, b.Hidden), Padding: e.Padding}
	if b.TokenTypes > 0 {
		e.Types = &nn.Embedding{Weight: b.table("embeddings.token_type_embeddings", b.TokenTypes, b.Hidden)}
	}
	e.Norm = b.norm("embeddings.LayerNorm")
	return e
}

// block takes the names of its parts from the tags of a type.
func (b builder) block(at string, named reflect.Type) *transformer.BERTBlock {
	path := func(field string) string {
		declared, _ := named.FieldByName(field)
		return at + declared.Tag.Get("nn")
	}
	return &transformer.BERTBlock{
		Query:            b.linear(path("Query"), b.Hidden, b.Hidden),
		Key:              b.linear(path("Key"), b.Hidden, b.Hidden),
		Value:            b.linear(path("Value"), b.Hidden, b.Hidden),
		AttentionDropout: nn.Dropout{P: b.AttentionDropout},
		Out:              b.linear(path("Out"), b.Hidden, b.Hidden),
		AttentionNorm:    b.norm(path("AttentionNorm")),
		OutDropout:       nn.Dropout{P: b.Dropout},
		Up:               b.linear(path("Up"), b.Hidden, b.Intermediate),
		Activation:       family.Activation(b.Activation),
		Down:             b.linear(path("Down"), b.Intermediate, b.Hidden),
		MLPNorm:          b.norm(path("MLPNorm")),
		MLPDropout:       nn.Dropout{P: b.Dropout},
		Heads:            b.Heads,
	}
}

func (b builder) table(name string, rows, size int) *tensor.Tensor {
	return b.weights.Drawn(b.inBody(name)+".weight", b.Spread, rows, size)
}

func (b builder) linear(name string, in, out int) *nn.Linear {
	return b.weights.Linear(b.inBody(name), b.Spread, in, out, true)
}

func (b builder) norm(name string) *nn.LayerNorm {
	name = b.inBody(name)
	return &nn.LayerNorm{Weight: b.weights.Filled(name+".weight", 1, b.Hidden), Bias: b.weights.Filled(name+".bias", 0, b.Hidden), Eps: b.Eps}
}

// headLinear takes a whole path, and draws the layer if the head is a fresh one.
func (b builder) headLinear(path string, out int) *nn.Linear {
	if !b.freshHead {
		return b.weights.Linear(path, b.Spread, b.Hidden, out, true)
	}
	l := weights.Random(b.weights.DType()).Linear(path, b.Spread, b.Hidden, out, true)
	b.weights.Own(l.Weight)
	b.weights.Own(l.Bias)
	return l
}
