// Package bert reads the config.json of the encoders of BERT's family, and builds them as transformers does.
package bert

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/model/internal/family"
)

// A variant is what sets one model_type apart.
type variant struct {
	// class starts the names of transformers' classes, and prefix is the body's path in a model that has a head.
	class, prefix string
	vocabulary    int
	// offsetsPositions is set if positions count from after the padding token's id.
	offsetsPositions bool
}

var variants = map[string]variant{
	"bert":        {class: "Bert", prefix: "bert", vocabulary: 30522},
	"distilbert":  {class: "DistilBert", prefix: "distilbert", vocabulary: 30522},
	"roberta":     {class: "Roberta", prefix: "roberta", vocabulary: 50265, offsetsPositions: true},
	"xlm-roberta": {class: "XLMRoberta", prefix: "roberta", vocabulary: 30522, offsetsPositions: true},
	"mpnet":       {class: "MPNet", prefix: "mpnet", vocabulary: 30527, offsetsPositions: true},
}

// Types returns the model types, in order.
func Types() []string { return slices.Sorted(maps.Keys(variants)) }

// A Head is the end of the name of transformers' class.
type Head string

// Any other head is left out, as AutoModel leaves it.
const (
	NoHead       Head = ""
	SequenceHead Head = "ForSequenceClassification"
	TokenHead    Head = "ForTokenClassification"
)

// Config is a config.json. DistilBERT's settings are read into the fields that have BERT's names.
type Config struct {
	Type         string `json:"model_type"`
	Vocabulary   int    `json:"vocab_size"`
	Hidden       int    `json:"hidden_size"`
	Intermediate int    `json:"intermediate_size"`
	Layers       int    `json:"num_hidden_layers"`
	Heads        int    `json:"num_attention_heads"`
	Positions    int    `json:"max_position_embeddings"`
	TokenTypes   int    `json:"type_vocab_size"`
	Buckets      int    `json:"relative_attention_num_buckets"`
	PadID        *int   `json:"pad_token_id"`

	Activation        string   `json:"hidden_act"`
	Eps               float64  `json:"layer_norm_eps"`
	Spread            float64  `json:"initializer_range"`
	Dropout           float64  `json:"hidden_dropout_prob"`
	AttentionDropout  float64  `json:"attention_probs_dropout_prob"`
	ClassifierDropout *float64 `json:"classifier_dropout"`

	// Problem is "regression", "single_label_classification" or "multi_label_classification", or empty.
	Problem string `json:"problem_type"`

	Head   Head     `json:"-"`
	Labels []string `json:"-"`
	// Text is that of the config.json, with any change of head.
	Text []byte `json:"-"`

	variant
	// freshHead is set if the head is not the file's.
	freshHead bool
}

// otherSettings are those that Config does not keep as they stand.
type otherSettings struct {
	Architectures []string       `json:"architectures"`
	Labels        map[int]string `json:"id2label"`
	LabelCount    *int           `json:"num_labels"`

	PositionKind   string                           `json:"position_embedding_type"`
	Decoder        pyjson.Truth                     `json:"is_decoder"`
	CrossAttention pyjson.Truth                     `json:"add_cross_attention"`
	PrunedHeads    pyjson.Truth                     `json:"pruned_heads"`
	OwnCode        struct{ AutoModel pyjson.Truth } `json:"auto_map"`
}

// ErrUnsupported marks a model that transformers may run, and this package does not.
var ErrUnsupported = errors.New("is not supported")

// The limits are far above any published model's sizes.
const (
	maxLayers = 1 << 10
	maxSize   = 1 << 24
	maxLabels = 1 << 20
)

// Parse takes the text of a config.json. What it leaves out has transformers' default.
func Parse(text []byte) (*Config, error) {
	var kind struct {
		Type string `json:"model_type"`
	}
	if err := pyjson.Unmarshal(text, &kind); err != nil {
		return nil, err
	}
	v, known := variants[kind.Type]
	if !known {
		return nil, fmt.Errorf("the model_type %.40q %w as an encoder, as %s are", kind.Type, ErrUnsupported, strings.Join(Types(), ", "))
	}
	c := &Config{
		variant: v, Text: text, Vocabulary: v.vocabulary, Hidden: 768, Intermediate: 3072, Layers: 12, Heads: 12, Positions: 512,
		TokenTypes: 2, Buckets: 32, PadID: new(0), Activation: "gelu", Eps: 1e-12, Spread: 0.02, Dropout: 0.1, AttentionDropout: 0.1,
	}
	if v.offsetsPositions {
		c.PadID = new(1)
	}
	if kind.Type == "distilbert" {
		c.Layers = 6
	}
	var other otherSettings
	if err := cmp.Or(pyjson.Unmarshal(text, c), pyjson.Unmarshal(text, &other)); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.readOwnSettings(), c.readHead(other)); err != nil {
		return nil, err
	}
	return c, cmp.Or(other.refusal(), c.check())
}

// readOwnSettings reads those that a type has under other names, and resets those that it does not have.
func (c *Config) readOwnSettings() error {
	switch c.Type {
	case "mpnet":
		c.TokenTypes, c.PadID, c.ClassifierDropout = 0, new(1), nil
	case "distilbert":
		c.TokenTypes, c.Eps, c.ClassifierDropout = 0, 1e-12, new(0.2)
		c.Intermediate, c.Activation, c.Dropout, c.AttentionDropout = 3072, "gelu", 0.1, 0.1
		return pyjson.Unmarshal(c.Text, &struct {
			Hidden            *int     `json:"dim"`
			Intermediate      *int     `json:"hidden_dim"`
			Layers            *int     `json:"n_layers"`
			Heads             *int     `json:"n_heads"`
			Activation        *string  `json:"activation"`
			Dropout           *float64 `json:"dropout"`
			AttentionDropout  *float64 `json:"attention_dropout"`
			ClassifierDropout *float64 `json:"seq_classif_dropout"`
		}{
			Hidden: &c.Hidden, Intermediate: &c.Intermediate, Layers: &c.Layers, Heads: &c.Heads, Activation: &c.Activation,
			Dropout: &c.Dropout, AttentionDropout: &c.AttentionDropout, ClassifierDropout: c.ClassifierDropout,
		})
	}
	return nil
}

func (c *Config) readHead(other otherSettings) error {
	for _, head := range []Head{SequenceHead, TokenHead} {
		if len(other.Architectures) > 0 && strings.HasSuffix(other.Architectures[0], string(head)) {
			c.Head = head
		}
	}
	if c.Head == NoHead {
		return nil
	}
	count := *cmp.Or(other.LabelCount, new(cmp.Or(len(other.Labels), 2)))
	if count < 1 || count > maxLabels {
		return fmt.Errorf("it has %d labels, and must have from 1 to %d", count, maxLabels)
	}
	for id := range count {
		name, named := other.Labels[id]
		if !named || len(other.Labels) != count {
			name = fmt.Sprint("LABEL_", id)
		}
		c.Labels = append(c.Labels, name)
	}
	return nil
}

func (o otherSettings) refusal() error {
	var setting string
	switch {
	case o.PositionKind != "" && o.PositionKind != "absolute":
		setting = fmt.Sprintf("the position_embedding_type %.40q", o.PositionKind)
	case bool(o.Decoder):
		setting = "is_decoder"
	case bool(o.CrossAttention):
		setting = "add_cross_attention"
	case bool(o.PrunedHeads):
		setting = "pruned_heads"
	case bool(o.OwnCode.AutoModel):
		setting = "a model with Python code of its own, in auto_map,"
	default:
		return nil
	}
	return fmt.Errorf("%s %w", setting, ErrUnsupported)
}

func (c *Config) check() error {
	sizes := []int{c.Vocabulary, c.Hidden, c.Intermediate, c.Heads, c.Positions}
	rates := []float64{c.Dropout, c.AttentionDropout, c.classifierDropout()}
	switch {
	case slices.Min(sizes) < 1 || slices.Max(sizes) > maxSize:
		return fmt.Errorf("its vocabulary, sizes, heads and positions are %v, and each must be from 1 to %d", sizes, maxSize)
	case c.Layers < 1 || c.Layers > maxLayers:
		return fmt.Errorf("it has %d layers, and must have from 1 to %d", c.Layers, maxLayers)
	case c.Hidden%c.Heads != 0:
		return fmt.Errorf("a size of %d does not make %d heads", c.Hidden, c.Heads)
	case slices.Min(rates) < 0 || slices.Max(rates) > 1:
		return fmt.Errorf("its rates of dropout are %v, and each must be from 0 to 1", rates)
	case c.offsetsPositions && c.PadID == nil:
		return errors.New("it has no pad_token_id, from which its positions count")
	case c.PadID != nil && (*c.PadID < 0 || *c.PadID >= c.Vocabulary) || c.MaxLength() < 1:
		return fmt.Errorf("the pad_token_id %d does not fit its %d tokens and %d positions", *c.PadID, c.Vocabulary, c.Positions)
	case c.Type == "mpnet" && c.Buckets < 32:
		return fmt.Errorf("relative_attention_num_buckets is %d, and must be at least 32", c.Buckets)
	case family.Activation(c.Activation) == nil:
		return fmt.Errorf("the activation %.40q %w", c.Activation, ErrUnsupported)
	}
	return nil
}

// MaxLength is the most tokens that the model has positions for.
func (c *Config) MaxLength() int {
	if c.offsetsPositions {
		return c.Positions - *c.PadID - 1
	}
	return c.Positions
}

func (c *Config) classifierDropout() float64 {
	if c.Type == "distilbert" && c.Head == TokenHead {
		return c.Dropout
	}
	return *cmp.Or(c.ClassifierDropout, &c.Dropout)
}

// Prefix is the path of the body. It is empty for a model with no head.
func (c *Config) Prefix() string {
	if c.Head == NoHead {
		return ""
	}
	return c.prefix
}

// NewHead has the model built with a fresh classifier of whole texts, in place of any head that its file has.
func (c *Config) NewHead(labels []string) error {
	names, ids := map[int]string{}, map[string]int{}
	for id, label := range labels {
		names[id], ids[label] = label, id
	}
	if len(labels) == 0 || len(ids) != len(labels) {
		return fmt.Errorf("the option Labels must be one or more different names, and is %q", labels)
	}
	var raw map[string]json.RawMessage
	if err := pyjson.Unmarshal(c.Text, &raw); err != nil {
		return err
	}
	file := map[string]any{"architectures": []string{c.class + string(SequenceHead)}, "id2label": names, "label2id": ids}
	// These described the old head.
	outdated := []string{"num_labels", "problem_type", "sbert_ce_default_activation_function", "sentence_transformers"}
	for key, value := range raw {
		if file[key] == nil && !slices.Contains(outdated, key) {
			file[key] = value
		}
	}
	text, err := json.MarshalIndent(file, "", "  ")
	c.Text, c.Head, c.Labels, c.Problem, c.freshHead = text, SequenceHead, slices.Clone(labels), "", true
	return err
}
