// Package tokenizer reads tokenizer.json, the format of Hugging Face's tokenizers, with its four
// models: byte-pair encoding, WordPiece, WordLevel and Unigram.
//
// Text is cut at added tokens, normalised, and cut into words, which the model cuts into tokens.
// One text or a pair is then truncated, and a template adds the tokens around it. A step that is
// not known is refused by name. Padding is left to the caller.
//
// Parse follows that file alone, as the tokenizers library does. Load changes it as
// transformers does, by the other files of a model.
package tokenizer

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/pyjson"
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	Lengths Lengths
	// raw are the added tokens that are sought before normalising, and normalized those after.
	raw, normalized addedSet
	added           map[int]addedToken
	normalizers     []func(string) string
	splitters       []splitter
	vocabulary      vocabulary
	model           model
	template        *template
	decoders        []decoder
	// byteLevel and byteFallback say that one of the decoders makes bytes of tokens.
	byteLevel, byteFallback bool
	// roles has the special tokens that have a role, such as "pad_token".
	roles roles
	// hidesTypes is set if the model is not given type ids.
	hidesTypes bool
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
	Delimiter        string
	Length           *int
	StripLeft        bool    `json:"strip_left"`
	StripRight       bool    `json:"strip_right"`
	Charsmap         *string `json:"precompiled_charsmap"`

	// Those of a BertNormalizer.
	CleanText    bool  `json:"clean_text"`
	Chinese      bool  `json:"handle_chinese_chars"`
	StripAccents *bool `json:"strip_accents"`
	Lowercase    bool

	// Those of the decoders WordPiece, BPEDecoder and CTC.
	Prefix, Suffix string
	Cleanup        bool
	PadToken       string `json:"pad_token"`
	WordDelimiter  string `json:"word_delimiter_token"`

	// Those of a post-processor. Cls and Sep are each a token and its id.
	Cls, Sep      [2]any
	Single, Pair  []templateItem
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
		Token     string `json:"pad_token"`
		Direction string
	}
	Truncation *struct {
		MaxLength int `json:"max_length"`
		Direction string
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
	t := &Tokenizer{template: bare}
	var err error
	if t.model, err = newModel(file.Model, &t.vocabulary); err != nil {
		return nil, err
	}
	if file.Padding != nil {
		t.roles = named("pad_token", file.Padding.Token)
		t.Lengths.PadsLeft = file.Padding.Direction == "Left"
	}
	if file.Truncation != nil {
		t.Lengths.Max = max(file.Truncation.MaxLength, 0)
		t.Lengths.TruncatesLeft = file.Truncation.Direction == "Left"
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
	growth := max(utf8.RuneCountInString(s.Content), 1+utf8.RuneCountInString(s.Prepend))
	switch {
	case s.Type == "ByteLevel":
		growth = 2
	case s.Type == "BertNormalizer", s.Type == "CTC", s.Type == "BPEDecoder":
		growth = 3
	case s.Charsmap != nil:
		if table, err := parseCharsmap(*s.Charsmap); err == nil {
			growth = table.growth()
		}
	}
	return min(growth, maxGrowth+1)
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
	ids := t.EncodePart(text, true, false)
	if framed {
		return t.frame(ids).IDs
	}
	return ids
}

// EncodePart returns the tokens of a part of a text, with none around them. First says that the part
// starts the text, where some tokenizers put a space. If plain is set, no added token is sought in it.
func (t *Tokenizer) EncodePart(text string, first, plain bool) []int {
	ids := []int{}
	if plain {
		return t.encodeWords(ids, piece{text: t.normalize(text), first: first}, t.splitters)
	}
	for _, p := range t.raw.cut(piece{text: text, first: first}, t.splitSpecial) {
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

// ID looks a token up, among the added ones first.
func (t *Tokenizer) ID(token string) (id int, known bool) {
	for id, a := range t.added {
		if a.Content == token {
			return id, true
		}
	}
	id, known = t.vocabulary.ids[token]
	return id, known
}

// Special returns the special token that has a role, such as "pad_token", or "".
func (t *Tokenizer) Special(role string) string { return t.roles.token(role) }

// SpecialTokens returns the special tokens by their roles, as transformers' special_tokens_map.
func (t *Tokenizer) SpecialTokens() map[string]string {
	tokens := map[string]string{}
	for _, token := range t.roles {
		if token.Content != "" {
			tokens[token.role] = token.Content
		}
	}
	return tokens
}

// AddedTokens yields each added token in the order of their ids, and whether it is special.
func (t *Tokenizer) AddedTokens() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for _, id := range slices.Sorted(maps.Keys(t.added)) {
			if !yield(t.added[id].Content, t.added[id].Special) {
				return
			}
		}
	}
}

// Size counts the tokens.
func (t *Tokenizer) Size() int {
	size := len(t.vocabulary.tokens)
	for id := range t.added {
		if _, counted := t.vocabulary.tokens[id]; !counted {
			size++
		}
	}
	return size
}
