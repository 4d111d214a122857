package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/model/internal/chat"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/model/internal/tokenizer"
)

// Tokenizer turns text into a model's tokens, and back. It is safe for concurrent use.
type Tokenizer struct {
	inner *tokenizer.Tokenizer
	// source is the folder or repository that it was loaded from, or nil.
	source *hub.Source `nn:"-"`
	// file is the path of the lone tokenizer.json that it was loaded from, or empty.
	file string
	// chat has its chat templates. It is nil for a lone tokenizer.json.
	chat *chat.Files `nn:"-"`
}

const maxTokenizerBytes = 64 << 20

// LoadTokenizer reads the tokenizer of a folder, or of a model on the Hugging Face Hub, as
// transformers' AutoTokenizer does: tokenizer.json, with the changes that tokenizer_config.json
// and the files beside it ask for. BERT's vocab.txt may stand in for tokenizer.json.
// Given the path of a tokenizer.json, it reads that file alone.
func LoadTokenizer(source string) (*Tokenizer, error) {
	if isFile(source) {
		t := &Tokenizer{file: source}
		err := parseFile(source, maxTokenizerBytes, func(text []byte) (err error) {
			t.inner, err = tokenizer.Parse(text)
			return err
		})
		if err != nil {
			return nil, err
		}
		return t, nil
	}
	files, err := hub.Open(source)
	if err != nil {
		return nil, err
	}
	return loadTokenizer(files)
}

// loadTokenizer's error is one for an absent file only if there is no tokenizer.json.
func loadTokenizer(files *hub.Source) (*Tokenizer, error) {
	_, noJSON := fetchFile(files, "tokenizer.json")
	if noJSON != nil && !hub.IsAbsent(noJSON) {
		return nil, noJSON
	}
	if noJSON != nil {
		if _, err := fetchFile(files, "vocab.txt"); hub.IsAbsent(err) {
			return nil, noJSON
		}
	}
	var unread error
	inner, err := tokenizer.Load(files.Name, func(name string, into any) error {
		_, unread = readOptional(files, name, maxTokenizerBytes, into)
		return unread
	})
	if err != nil && unread == nil && noJSON != nil {
		return nil, fmt.Errorf("%w, and vocab.txt cannot stand in for it: %w", noJSON, err)
	}
	if err != nil {
		return nil, err
	}
	templates, err := openChat(files)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{inner: inner, source: files, chat: templates}, nil
}

// readOptional reads a file that a model may lack: into a *string as it is, and into anything else as JSON.
func readOptional(files *hub.Source, name string, limit int64, into any) (found bool, err error) {
	path, err := fetchFile(files, name)
	if hub.IsAbsent(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if text, isText := into.(*string); isText {
		*text, err = textfile.ReadUTF8(path, limit)
		return true, err
	}
	return true, readJSON(path, limit, into)
}

func (t *Tokenizer) encode(op, text string, framed bool) []int {
	if err := t.need(op).Check(text); err != nil {
		dispatch.Fail(op, "%v", err)
	}
	return t.inner.Encode(text, framed)
}

func (t *Tokenizer) need(op string) *tokenizer.Tokenizer {
	if t == nil || t.inner == nil {
		dispatch.Fail(op, "there is no tokenizer; LoadTokenizer reads one from a tokenizer.json")
	}
	return t.inner
}

// Encode returns a text's tokens, with any that the model expects around them, as Llama's <s>.
// A special token that is written out in the text, as <|im_start|>, becomes that token.
func (t *Tokenizer) Encode(text string) []int { return t.encode("Encode", text, true) }

// EncodeBare is [Tokenizer.Encode] with nothing around the text.
func (t *Tokenizer) EncodeBare(text string) []int { return t.encode("EncodeBare", text, false) }

// Decode returns the text of some tokens, special ones included. Bytes that are not UTF-8 become U+FFFD.
func (t *Tokenizer) Decode(ids []int) string { return t.need("Decode").Decode(ids, true) }

// DecodeBare is [Tokenizer.Decode] without the special tokens, such as padding.
func (t *Tokenizer) DecodeBare(ids []int) string { return t.need("DecodeBare").Decode(ids, false) }

// TokenBytes returns what a token adds in the middle of a text. That may be only part of a character.
func (t *Tokenizer) TokenBytes(id int) []byte { return t.need("TokenBytes").Bytes(id) }

// Source returns the name, the folder or the file that the tokenizer was loaded from.
func (t *Tokenizer) Source() string {
	t.need("Source")
	if t.source != nil {
		return t.source.Name
	}
	return t.file
}

// String gives the number of tokens.
func (t *Tokenizer) String() string {
	if t == nil || t.inner == nil {
		return "no tokenizer"
	}
	return "a tokenizer of " + units.Count(t.inner.Size(), "token")
}

// A TextStream decodes tokens as they come, without the special ones, and ends the text before a stop.
// It gives whole characters, and holds back an ending that may be the start of a stop.
type TextStream struct {
	tokens *tokenizer.Stream
	stops  []string
	// held has been decoded, and not given out.
	held    string
	stopped bool
}

// NewTextStream returns a stream whose text reads as it would after some tokens, which may be nil.
func (t *Tokenizer) NewTextStream(before []int, stops ...string) *TextStream {
	const op = "NewTextStream"
	if slices.Contains(stops, "") {
		dispatch.Fail(op, "a stop is empty, which would end the text at once")
	}
	return &TextStream{tokens: t.need(op).Stream(before), stops: stops}
}

// Add returns the text that a token completes, and whether a stop has been reached. After a stop there is no more text.
func (s *TextStream) Add(id int) (text string, stopped bool) { return s.give(s.tokens.Add(id), false) }

// End is called once, after the last token. It returns the text that was held back, up to any stop in it.
func (s *TextStream) End() (text string, stopped bool) { return s.give(s.tokens.Rest(), true) }

// Held returns the text that is being held back. In it, an unfinished character is U+FFFD.
func (s *TextStream) Held() string { return s.held + s.tokens.Rest() }

func (s *TextStream) give(decoded string, last bool) (string, bool) {
	if s.stopped {
		return "", true
	}
	text := s.held + decoded
	end := len(text)
	for _, stop := range s.stops {
		if i := strings.Index(text, stop); i >= 0 {
			end, s.stopped = min(end, i), true
		}
	}
	for i := 0; i < end && !s.stopped && !last; i++ {
		if slices.ContainsFunc(s.stops, func(stop string) bool { return strings.HasPrefix(stop, text[i:]) }) {
			end = i
		}
	}
	s.held = text[end:]
	return text[:end], s.stopped
}
