package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// modelFile is the "model" of a tokenizer.json. Each type uses some of its fields.
type modelFile struct {
	Type         string
	Vocab        json.RawMessage
	Merges       []mergeFile
	Dropout      float64
	Unknown      *string `json:"unk_token"`
	UnknownID    *int    `json:"unk_id"`
	Prefix       string  `json:"continuing_subword_prefix"`
	Suffix       string  `json:"end_of_word_suffix"`
	MaxWord      *int    `json:"max_input_chars_per_word"`
	FuseUnknown  bool    `json:"fuse_unk"`
	ByteFallback bool    `json:"byte_fallback"`
	IgnoreMerges bool    `json:"ignore_merges"`
}

// A model cuts words into tokens.
type model interface {
	// encode appends the tokens of a word, which is not empty.
	encode(ids []int, word string) []int
}

// kind is the model's type. Older files do not state it, and it follows from their fields.
func (file *modelFile) kind() string {
	switch {
	case file.Type != "":
		return file.Type
	case file.Merges != nil:
		return "BPE"
	case file.MaxWord != nil:
		return "WordPiece"
	case strings.HasPrefix(string(file.Vocab), "["):
		return "Unigram"
	}
	return "WordLevel"
}

// newModel also fills in the vocabulary.
func newModel(file *modelFile, v *vocabulary) (model, error) {
	switch file.kind() {
	case "BPE":
		return newBPE(file, v)
	case "WordPiece":
		return newWordPiece(file, v)
	case "WordLevel":
		return newWordLevel(file, v)
	case "Unigram":
		return newUnigram(file, v)
	}
	return nil, fmt.Errorf("the model %.40q is not supported, as BPE, WordPiece, WordLevel and Unigram are", file.Type)
}

// A vocabulary has a model's tokens, without the added ones.
type vocabulary struct {
	ids    map[string]int
	tokens map[int]string
	// size is the id of the first added token.
	size int
}

// read takes a JSON object from tokens to ids.
func (v *vocabulary) read(text json.RawMessage) error {
	if json.Unmarshal(text, &v.ids) != nil {
		return errors.New("its vocab does not map tokens to ids")
	}
	v.tokens, v.size = make(map[int]string, len(v.ids)), len(v.ids)
	for token, id := range v.ids {
		if id < 0 {
			return fmt.Errorf("the token %.40q has the id %d", token, id)
		}
		v.tokens[id] = max(v.tokens[id], token) // the same on every run, should two share an id
	}
	return nil
}

// unknown returns the id of the token for what the vocabulary lacks.
func (v *vocabulary) unknown(token *string) (int, error) {
	if token == nil {
		return 0, errors.New("its model has no unk_token")
	}
	id, known := v.ids[*token]
	if !known {
		return 0, fmt.Errorf("its vocab lacks the unk_token %.40q", *token)
	}
	return id, nil
}

// maxTokenBytes bounds the work for each character, in the models that look up every prefix of a word.
const maxTokenBytes = 1 << 10

// longest returns the size in bytes of the longest token.
func (v *vocabulary) longest() (int, error) {
	size := 0
	for token := range v.ids {
		size = max(size, len(token))
	}
	if size > maxTokenBytes {
		return 0, fmt.Errorf("its vocab has a token of more than %d bytes", maxTokenBytes)
	}
	return size, nil
}

// bytes spells a text in tokens such as <0xE2>. It returns nil if one of those is missing.
func (v *vocabulary) bytes(text string) (ids []int) {
	for i := range len(text) {
		id, known := v.ids[fmt.Sprintf("<0x%02X>", text[i])]
		if !known {
			return nil
		}
		ids = append(ids, id)
	}
	return ids
}
