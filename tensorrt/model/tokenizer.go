package model

import (
	"fmt"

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

// String gives the number of tokens.
func (t *Tokenizer) String() string {
	if t == nil || t.inner == nil {
		return "no tokenizer"
	}
	return "a tokenizer of " + units.Count(t.inner.Size(), "token")
}
