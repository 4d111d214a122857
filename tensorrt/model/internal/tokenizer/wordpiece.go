package tokenizer

import (
	"cmp"
	"unicode/utf8"
)

// wordPiece is BERT's model (Wu et al., 2016). It takes the longest token that starts what is
// left of a word. If there is none, the whole word is unknown.
type wordPiece struct {
	*vocabulary
	unknownID int
	// prefix marks the tokens that continue a word.
	prefix string
	// A word of more than maxWord characters is unknown.
	maxWord      int
	longestToken int
}

func newWordPiece(file *modelFile, v *vocabulary) (model, error) {
	if err := v.read(file.Vocab); err != nil {
		return nil, err
	}
	w := &wordPiece{vocabulary: v, prefix: file.Prefix, maxWord: *cmp.Or(file.MaxWord, new(100))}
	var err error
	if w.unknownID, err = v.unknown(file.Unknown); err != nil {
		return nil, err
	}
	w.longestToken, err = v.longest()
	return w, err
}

func (w *wordPiece) encode(ids []int, word string) []int {
	if utf8.RuneCountInString(word) > w.maxWord {
		return append(ids, w.unknownID)
	}
	before := len(ids)
	for prefix := ""; word != ""; prefix = w.prefix {
		id, size := w.first(prefix, word)
		if size == 0 {
			return append(ids[:before], w.unknownID)
		}
		ids, word = append(ids, id), word[size:]
	}
	return ids
}

// first returns the longest token that starts prefix+rest, and how many bytes of rest it covers, or 0.
func (w *wordPiece) first(prefix, rest string) (id, size int) {
	for size = min(len(rest), w.longestToken-len(prefix)); size > 0; size-- {
		if id, known := w.ids[prefix+rest[:size]]; known {
			return id, size
		}
	}
	return 0, 0
}

// wordLevel has one token for each word.
type wordLevel struct {
	*vocabulary
	unknownID int
}

func newWordLevel(file *modelFile, v *vocabulary) (model, error) {
	if err := v.read(file.Vocab); err != nil {
		return nil, err
	}
	unknown, err := v.unknown(file.Unknown)
	return &wordLevel{vocabulary: v, unknownID: unknown}, err
}

func (w *wordLevel) encode(ids []int, word string) []int {
	if id, known := w.ids[word]; known {
		return append(ids, id)
	}
	return append(ids, w.unknownID)
}
