// Package tokenizer reads tokenizer.json, the format of Hugging Face's tokenizers, for
// the byte-pair encodings that language models use: over bytes, as GPT-2's, Llama 3's
// and Qwen's, and over characters with bytes to fall back on, as Llama 2's.
//
// Text is cut at added tokens, normalised, cut into words, and merged; a template then
// adds the tokens that start and end it. A step that is not known is refused by name.
// Truncation and padding are left to the caller, as transformers leaves them.
//
// Parse follows that file alone, as the tokenizers library does. Load changes it as
// transformers does, by the other files of a model.
package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	// raw are the added tokens that are sought before normalising, and normalized those after.
	raw, normalized addedSet
	added           map[int]addedToken
	normalizers     []func(string) string
	splitters       []splitter
	model           *bpe
	before, after   []int
	decoders        []decoder
	// splitSpecial has special tokens in a text read as ordinary text.
	splitSpecial bool
	// fillMarker, unless it is empty, asks Code Llama's tokenizer to rearrange the text around it.
	fillMarker string
}

// A step is any part of the pipeline, as the file has it.
type step struct {
	Type string
	// Those of a Sequence.
	Normalizers, Pretokenizers, Processors, Decoders []*step

	Pattern          stepPattern
	Content, Prepend string
	Behavior         string
	Invert           bool
	AddPrefixSpace   *bool `json:"add_prefix_space"`
	UseRegex         *bool `json:"use_regex"`
	IndividualDigits bool  `json:"individual_digits"`
	Replacement      string
	PrependScheme    string `json:"prepend_scheme"`
	Split            *bool
	Start, Stop      int

	Single        []struct{ SpecialToken, Sequence *struct{ ID string } }
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
}

type stepPattern struct{ String, Regex *string }

// The limits keep a short text from becoming a huge one.
const (
	maxSteps    = 32
	maxGrowth   = 1024
	maxTemplate = 64
)

// A pipeline is what a tokenizer.json holds.
type pipeline struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    *step
	PreTokenizer  *step `json:"pre_tokenizer"`
	PostProcessor *step `json:"post_processor"`
	Decoder       *step
	Model         *modelFile
	Padding       *struct {
		Token string `json:"pad_token"`
	}
}

var errNoModel = errors.New("it has no model, so it is not a tokenizer.json")

// Parse takes the text of a tokenizer.json.
func Parse(text []byte) (*Tokenizer, error) {
	var file pipeline
	if err := pyjson.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	if file.Model == nil {
		return nil, errNoModel
	}
	return file.build()
}

func (file *pipeline) build() (*Tokenizer, error) {
	t := new(Tokenizer)
	var err error
	if t.model, err = newBPE(file.Model); err != nil {
		return nil, err
	}
	count, growth := 0, 1
	for _, stage := range []struct {
		name string
		root *step
		add  func(*step) error
	}{
		{"normalizer", file.Normalizer, t.addNormalizer}, {"pre_tokenizer", file.PreTokenizer, t.addSplitter},
		{"post_processor", file.PostProcessor, t.addTemplate}, {"decoder", file.Decoder, t.addDecoder},
	} {
		for _, s := range stage.root.flat() {
			count, growth = count+1, growth*s.growth()
			if count > maxSteps || growth > maxGrowth {
				return nil, fmt.Errorf("its steps are more than %d, or could make a text over %d times as long", maxSteps, maxGrowth)
			}
			if err := stage.add(s); err != nil {
				return nil, fmt.Errorf("the %s %.40q: %w", stage.name, s.Type, err)
			}
		}
	}
	if file.Decoder == nil {
		t.decoders = []decoder{joinWith(" ")}
	}
	return t, t.addTokens(file.Added)
}

var errUnsupported = errors.New("it is not supported")

func (s *step) flat() (steps []*step) {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*step{s}
	}
	for _, inner := range slices.Concat(s.Normalizers, s.Pretokenizers, s.Processors, s.Decoders) {
		steps = append(steps, inner.flat()...)
	}
	return steps
}

// growth is about how many times as many characters a step can make.
func (s *step) growth() int {
	if s.Type == "ByteLevel" {
		return 2
	}
	return min(max(len([]rune(s.Content)), 1+len([]rune(s.Prepend))), maxGrowth+1)
}

func (t *Tokenizer) addTemplate(s *step) error {
	switch s.Type {
	case "ByteLevel": // which changes only offsets
		return nil
	case "TemplateProcessing":
	default:
		return errUnsupported
	}
	var sides [2][]int
	texts := 0
	for _, item := range s.Single {
		if item.SpecialToken == nil {
			texts++
			continue
		}
		token, known := s.SpecialTokens[item.SpecialToken.ID]
		if !known {
			return fmt.Errorf("it does not define %.40q", item.SpecialToken.ID)
		}
		side := &sides[min(texts, 1)]
		*side = append(*side, token.IDs...)
		if len(*side) > maxTemplate {
			return fmt.Errorf("it adds more than %d tokens", maxTemplate)
		}
	}
	if texts != 1 {
		return fmt.Errorf("it has the text %d times", texts)
	}
	t.before, t.after = append(sides[0], t.before...), append(t.after, sides[1]...)
	return nil
}

// A piece is part of a text, or an added token.
type piece struct {
	text string
	// first says that it starts the whole text.
	first bool
	token *addedToken
}

// Check returns an error for a text that Encode would not read as transformers does.
func (t *Tokenizer) Check(text string) error {
	if t.fillMarker != "" && strings.Contains(text, t.fillMarker) {
		return fmt.Errorf("filling in at %s is not supported; write the tokens for the prefix, the suffix and the middle into the text", t.fillMarker)
	}
	return nil
}

// Encode returns a text's tokens, and if framed is set, with those that the template puts around them.
func (t *Tokenizer) Encode(text string, framed bool) []int {
	ids := []int{}
	for _, p := range t.raw.cut(piece{text: text, first: true}, t.splitSpecial) {
		if p.token != nil {
			ids = append(ids, p.token.ID)
			continue
		}
		p.text = t.normalize(p.text)
		for _, p := range t.normalized.cut(p, t.splitSpecial) {
			if p.token != nil {
				ids = append(ids, p.token.ID)
			} else {
				ids = t.encodeWords(ids, p, t.splitters)
			}
		}
	}
	if framed {
		return slices.Insert(append(ids, t.after...), 0, t.before...)
	}
	return ids
}

func (t *Tokenizer) encodeWords(ids []int, p piece, splitters []splitter) []int {
	if p.text == "" {
		return ids
	}
	if len(splitters) == 0 {
		return t.model.encode(ids, p.text)
	}
	for _, word := range splitters[0](p) {
		ids = t.encodeWords(ids, word, splitters[1:])
	}
	return ids
}

// Size counts the tokens.
func (t *Tokenizer) Size() int {
	size := len(t.model.tokens)
	for id := range t.added {
		if _, counted := t.model.tokens[id]; !counted {
			size++
		}
	}
	return size
}
