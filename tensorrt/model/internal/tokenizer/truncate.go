package tokenizer

import (
	"errors"
	"fmt"
)

// A Strategy says which text of a pair loses tokens.
type Strategy int

// LongestFirst shortens the longer text until both are of one length, and then both.
const (
	LongestFirst Strategy = iota
	OnlyFirst
	OnlySecond
)

// Lengths is what a tokenizer's files say about truncation and padding.
type Lengths struct {
	// Max is the most tokens that the model takes, or 0 if that is not stated.
	Max int
	// TruncatesLeft has a text lose its start, and PadsLeft puts the padding before it.
	TruncatesLeft, PadsLeft bool
}

// EncodeTexts encodes one text, or a pair. Unless limit is 0, the result has at most that many tokens, the template's included.
func (t *Tokenizer) EncodeTexts(texts []string, limit int, strategy Strategy) (Encoding, error) {
	tokens, sizes := make([][]int, len(texts)), [2]int{}
	for i, text := range texts {
		if err := t.Check(text); err != nil {
			return Encoding{}, err
		}
		tokens[i] = t.Encode(text, false)
		sizes[i] = len(tokens[i])
	}
	if limit == 0 {
		return t.frame(tokens...), nil
	}
	added := len(t.template.slotsFor(len(texts))) - len(texts)
	if limit < added {
		return Encoding{}, fmt.Errorf("a length of %d has no room for the %d tokens that go around the text", limit, added)
	}
	sizes, err := shorten(sizes, limit-added, strategy)
	if err != nil {
		return Encoding{}, err
	}
	for i, ids := range tokens {
		if t.Lengths.TruncatesLeft {
			tokens[i] = ids[len(ids)-sizes[i]:]
		} else {
			tokens[i] = ids[:sizes[i]]
		}
	}
	return t.frame(tokens...), nil
}

// shorten returns how many tokens each of two texts keeps, so that together they fit the room.
func shorten(sizes [2]int, room int, strategy Strategy) ([2]int, error) {
	excess := sizes[0] + sizes[1] - room
	switch {
	case excess <= 0:
		return sizes, nil
	case room == 0:
		return [2]int{}, nil
	case strategy == LongestFirst:
		shorter := 0
		if sizes[1] < sizes[0] {
			shorter = 1
		}
		sizes[shorter] = min(sizes[shorter], room/2)
		sizes[1-shorter] = room - sizes[shorter]
		return sizes, nil
	}
	chosen := int(strategy - OnlyFirst)
	if sizes[chosen] <= excess {
		return sizes, errors.New("the text that may be truncated would have no tokens left")
	}
	sizes[chosen] -= excess
	return sizes, nil
}
