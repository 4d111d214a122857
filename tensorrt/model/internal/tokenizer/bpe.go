package tokenizer

import (
	"container/heap"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// mergeFile is ["a", "b"], or in older files "a b".
type mergeFile []string

func (m *mergeFile) UnmarshalJSON(text []byte) error {
	if text[0] != '"' {
		return json.Unmarshal(text, (*[]string)(m))
	}
	var line string
	err := json.Unmarshal(text, &line)
	*m = strings.Split(line, " ")
	return err
}

// bpe is a byte-pair encoding (Sennrich et al., 2016).
type bpe struct {
	*vocabulary
	merges map[[2]int]merge
	// prefix marks the tokens that continue a word, and suffix those that end one.
	prefix, suffix string
	// unknownID is -1 if a character that has no token is dropped.
	unknownID                               int
	fuseUnknown, byteFallback, ignoreMerges bool
}

// Merges of a lower rank are made first.
type merge struct{ rank, id int }

const maxAffixBytes = 32

func newBPE(file *modelFile, v *vocabulary) (model, error) {
	switch {
	case file.Merges == nil:
		return nil, errors.New("its BPE model has no merges")
	case file.Dropout != 0:
		return nil, errors.New("BPE with dropout is not supported")
	case len(file.Prefix)+len(file.Suffix) > maxAffixBytes:
		return nil, fmt.Errorf("its continuing_subword_prefix and end_of_word_suffix have more than %d bytes", maxAffixBytes)
	}
	if err := v.read(file.Vocab); err != nil {
		return nil, err
	}
	b := &bpe{
		vocabulary: v, merges: map[[2]int]merge{}, prefix: file.Prefix, suffix: file.Suffix, unknownID: -1,
		fuseUnknown: file.FuseUnknown, byteFallback: file.ByteFallback, ignoreMerges: file.IgnoreMerges,
	}
	for rank, pair := range file.Merges {
		if len(pair) != 2 {
			return nil, fmt.Errorf("merge %d is of %d tokens, and not 2", rank, len(pair))
		}
		var ids [3]int
		for i, token := range [3]string{pair[0], pair[1], pair[0] + strings.TrimPrefix(pair[1], b.prefix)} {
			var known bool
			ids[i], known = b.ids[token]
			if !known {
				return nil, fmt.Errorf("merge %d needs the token %.40q, which the vocab lacks", rank, token)
			}
		}
		b.merges[[2]int(ids[:2])] = merge{rank, ids[2]}
	}
	if id, err := v.unknown(file.Unknown); err == nil {
		b.unknownID = id
	}
	return b, nil
}

// characters returns a word's tokens before any merge.
func (b *bpe) characters(word string) (ids []int) {
	afterUnknown := false
	for prefix := ""; word != ""; prefix = b.prefix {
		_, size := utf8.DecodeRuneInString(word)
		token := prefix + word[:size]
		if size == len(word) {
			token += b.suffix
		}
		found := b.character(token)
		switch {
		case found != nil:
			ids = append(ids, found...)
		case b.unknownID >= 0 && (!afterUnknown || !b.fuseUnknown):
			ids = append(ids, b.unknownID)
		}
		word, afterUnknown = word[size:], found == nil
	}
	return ids
}

func (b *bpe) character(c string) []int {
	if id, known := b.ids[c]; known {
		return []int{id}
	}
	if b.byteFallback {
		return b.bytes(c)
	}
	return nil
}

// encode keeps the possible merges in a heap, since a word may be a whole text.
func (b *bpe) encode(out []int, word string) []int {
	if id, known := b.ids[word]; known && b.ignoreMerges {
		return append(out, id)
	}
	const gone = -1
	ids := b.characters(word)
	previous, next := make([]int, len(ids)), make([]int, len(ids))
	for i := range ids {
		previous[i], next[i] = i-1, i+1
	}
	mergeAt := func(i int) (m merge, possible bool) {
		if i >= 0 && next[i] < len(ids) {
			m, possible = b.merges[[2]int{ids[i], ids[next[i]]}]
		}
		return m, possible
	}
	var waiting candidates
	offer := func(i int) {
		if m, possible := mergeAt(i); possible {
			heap.Push(&waiting, candidate{m, i})
		}
	}
	for i := range ids {
		offer(i)
	}
	for len(waiting) > 0 {
		c := heap.Pop(&waiting).(candidate)
		if m, possible := mergeAt(c.at); !possible || m.id != c.id {
			continue
		}
		right := next[c.at]
		ids[c.at], ids[right] = c.id, gone
		next[c.at] = next[right]
		if next[right] < len(ids) {
			previous[next[right]] = c.at
		}
		offer(previous[c.at])
		offer(c.at)
	}
	for _, id := range ids {
		if id != gone {
			out = append(out, id)
		}
	}
	return out
}

type candidate struct {
	merge
	at int
}

type candidates []candidate

func (c candidates) Len() int      { return len(c) }
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *candidates) Push(x any)   { *c = append(*c, x.(candidate)) }

func (c candidates) Less(i, j int) bool {
	return c[i].rank < c[j].rank || c[i].rank == c[j].rank && c[i].at < c[j].at
}

func (c *candidates) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
