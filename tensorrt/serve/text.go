package serve

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/gotpu/gotpu/tensorrt/model"
)

// A candidate is a token with its log probability.
type candidate struct {
	bytes   []byte
	logProb float64
}

// spelling writes a token that is only part of a character as OpenAI does, with \x escapes after a prefix.
func (c candidate) spelling(prefix string) string {
	if utf8.Valid(c.bytes) {
		return string(c.bytes)
	}
	var text strings.Builder
	text.WriteString(prefix)
	for _, b := range c.bytes {
		fmt.Fprintf(&text, `\x%02x`, b)
	}
	return text.String()
}

// A scoredToken is one that was generated, with the likeliest in its place.
type scoredToken struct {
	candidate
	top []candidate
	// offset counts the characters of the choice's text before it.
	offset int
}

// A piece is the next part of one choice.
type piece struct {
	choice int
	text   string
	// tokens are those that begin in the text. There are none unless log probabilities were asked for.
	tokens []scoredToken
	// finish is "stop" or "length" in the last piece.
	finish string
}

// A transcript makes pieces of one choice's tokens. It holds a token's scores back with its text, so those of a stop are never sent.
type transcript struct {
	choice int
	stream *model.TextStream
	// sent counts the characters in the pieces so far, and scored those before the newest token.
	sent, scored int
	waiting      []scoredToken
}

// score must come before add for the same token.
func (t *transcript) score(token scoredToken) {
	held := t.stream.Held()
	// A token that goes on with a character has that character's offset.
	if len(token.bytes) > 0 && !utf8.RuneStart(token.bytes[0]) {
		held = strings.TrimRight(held, "\ufffd")
	}
	t.scored = max(t.scored, t.sent+utf8.RuneCountInString(held))
	token.offset = t.scored
	t.waiting = append(t.waiting, token)
}

func (t *transcript) add(id int) piece { return t.release(t.stream.Add(id)) }

// end returns the last piece. Its reason is the given one, unless a stop is found in what was held back.
func (t *transcript) end(finish string) piece {
	p := t.release(t.stream.End())
	if p.finish == "" {
		p.finish, p.tokens = finish, append(p.tokens, t.waiting...)
	}
	return p
}

func (t *transcript) release(text string, stopped bool) piece {
	p := piece{choice: t.choice, text: text}
	if stopped {
		p.finish = "stop"
	}
	t.sent += utf8.RuneCountInString(text)
	for len(t.waiting) > 0 && t.waiting[0].offset < t.sent {
		p.tokens, t.waiting = append(p.tokens, t.waiting[0]), t.waiting[1:]
	}
	return p
}
