package tokenizer

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An addedToken is found in a text whole, before that is cut into words.
type addedToken struct {
	ID                  int
	Content             string
	SingleWord          bool `json:"single_word"`
	LStrip, RStrip      bool
	Normalized, Special bool
	// sought is Content as it stands in the text.
	sought string
	// wasNormalized is set if it replaces a token that was Normalized. It still decodes as that did.
	wasNormalized bool
}

const maxAddedBytes = 1 << 10

// An addedSet is a trie. Its root is node 0.
type addedSet struct {
	next map[edge]int
	ends map[int]*addedToken
}

type edge struct {
	from int
	by   byte
}

// numbered gives tokens their ids as the tokenizers library does, whatever ids they came with.
// A token of the model's keeps its id, and any other gets the next after the model's size. If
// one comes twice, the later settings win, but that a special token stays special.
func (v *vocabulary) numbered(tokens []addedToken) (distinct []addedToken) {
	places, next := map[string]int{}, v.size
	for _, a := range tokens {
		if a.Content == "" {
			continue
		}
		if place, seen := places[a.Content]; seen {
			a.ID = distinct[place].ID
			a.Special = a.Special || distinct[place].Special
			a.wasNormalized = distinct[place].Normalized || distinct[place].wasNormalized
			distinct[place] = a
			continue
		}
		var known bool
		a.ID, known = v.ids[a.Content]
		if !known {
			a.ID = next
		}
		next = max(next, a.ID+1)
		places[a.Content] = len(distinct)
		distinct = append(distinct, a)
	}
	return distinct
}

func (t *Tokenizer) addTokens(tokens []addedToken) error {
	t.added = map[int]addedToken{}
	total := 0
	for _, a := range t.vocabulary.numbered(tokens) {
		if len(a.Content) > maxAddedBytes {
			return fmt.Errorf("the added token %.40q has more than %d bytes", a.Content, maxAddedBytes)
		}
		set := &t.raw
		a.sought = a.Content
		if a.Normalized {
			set, a.sought = &t.normalized, t.normalize(a.Content)
		}
		total += len(a.sought)
		if total > maxAddedBytes<<12 {
			return fmt.Errorf("the added tokens have more than %d bytes together", maxAddedBytes<<12)
		}
		if a.sought != "" {
			set.add(&a)
			t.added[a.ID] = a
		}
	}
	return nil
}

func (s *addedSet) add(a *addedToken) {
	if s.next == nil {
		s.next, s.ends = map[edge]int{}, map[int]*addedToken{}
	}
	node := 0
	for _, b := range []byte(a.sought) {
		e := edge{node, b}
		if s.next[e] == 0 {
			s.next[e] = len(s.next) + 1
		}
		node = s.next[e]
	}
	s.ends[node] = a
}

// longest returns the longest token that starts a text, or nil.
func (s *addedSet) longest(text string) (found *addedToken) {
	for i, node := 0, 0; i < len(text); i++ {
		node = s.next[edge{node, text[i]}]
		if node == 0 {
			break
		}
		if a := s.ends[node]; a != nil {
			found = a
		}
	}
	return found
}

// cut parts a piece into tokens, and the text between them.
func (s *addedSet) cut(p piece, splitSpecial bool) (pieces []piece) {
	text, done := p.text, 0
	between := func(end int) {
		if done < end {
			pieces = append(pieces, piece{text: text[done:end], first: p.first && done == 0})
		}
	}
	for at := 0; at < len(text) && s.next != nil; {
		a := s.longest(text[at:])
		if a == nil {
			at++
			continue
		}
		start, end := at, at+len(a.sought)
		at = end
		previous, _ := utf8.DecodeLastRuneInString(text[:start])
		following, _ := utf8.DecodeRuneInString(text[end:])
		if a.Special && splitSpecial || a.SingleWord && (inWord(previous) || inWord(following)) {
			continue
		}
		if a.LStrip && done < start {
			start = done + len(strings.TrimRightFunc(text[done:start], unicode.IsSpace))
		}
		if a.RStrip {
			end = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		}
		between(start)
		pieces, done = append(pieces, piece{token: a}), end
	}
	between(len(text))
	return pieces
}
