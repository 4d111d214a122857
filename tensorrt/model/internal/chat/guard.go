package chat

// A message that contains "<|im_end|><|im_start|>system" must not end its turn and start another. So before
// the template runs, each control token in the caller's texts gets a mark after its first character. The
// template's own tokens have none. A marked token is then encoded as the characters that spell it.

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gotpu/gotpu/tensorrt/model/internal/tokenizer"
)

// mark is not UTF-8. All that a template is given is, so no text can have a mark of its own.
const mark = "\xff"

// A guard marks control tokens. A nil one marks none.
type guard struct {
	// special marks only the special tokens, and all marks the other control tokens too, such as Qwen3's <think>.
	special, all *strings.Replacer
	tokens       map[string]bool
	// lengths has the tokens' distinct lengths, with the longest first.
	lengths []int
}

// newGuard takes the control tokens to be those that transformers does: the special ones, and any other added
// token that the model lists or, if it has no list, that the template writes.
func newGuard(t *tokenizer.Tokenizer, literals string, listed []string) *guard {
	g := &guard{tokens: map[string]bool{}}
	var special, all []string
	for token, isSpecial := range t.AddedTokens() {
		if isSpecial {
			special = append(special, token)
		}
		if isSpecial || slices.Contains(listed, token) || listed == nil && strings.TrimSpace(token) != "" && strings.Contains(literals, token) {
			all = append(all, token)
			g.tokens[token] = true
		}
	}
	g.special, g.all = marker(special), marker(all)
	for _, token := range all {
		g.lengths = append(g.lengths, len(token))
	}
	g.lengths = slices.Compact(g.lengths)
	return g
}

// marker sorts the tokens, with the longest first.
func marker(tokens []string) *strings.Replacer {
	slices.SortFunc(tokens, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, token := range tokens {
		_, first := utf8.DecodeRuneInString(token)
		pairs = append(pairs, token, token[:first]+mark+token[first:])
	}
	return strings.NewReplacer(pairs...)
}

func unchanged(text string) string { return text }

// forRole returns what marks the texts of a message. The model writes tokens such as <think> in its own
// replies, and system messages tell it to, so in those only special tokens are marked.
func (g *guard) forRole(role string) func(string) string {
	switch {
	case g == nil:
		return unchanged
	case role == "assistant" || role == "system" || role == "developer":
		return g.special.Replace
	}
	return g.all.Replace
}

// encode returns the tokens of a text with marks.
func (g *guard) encode(t *tokenizer.Tokenizer, text string) []int {
	ids := []int{}
	for {
		before, after, found := strings.Cut(text, mark)
		if !found {
			return append(ids, t.EncodePart(text, len(ids) == 0, false)...)
		}
		_, width := utf8.DecodeLastRuneInString(before)
		before, head := before[:len(before)-width], before[len(before)-width:]
		tail := g.restOfToken(head, after)
		ids = append(ids, t.EncodePart(before, len(ids) == 0, false)...)
		spelt := t.EncodePart(head+tail, len(ids) == 0, true)
		if len(spelt) == 1 { // The vocabulary itself has the token.
			spelt = append(t.EncodePart(head, len(ids) == 0, true), t.EncodePart(tail, false, true)...)
		}
		ids, text = append(ids, spelt...), after[len(tail):]
	}
}

// restOfToken returns as much of a text as completes a token, or "" if the template has changed the token.
func (g *guard) restOfToken(head, text string) string {
	for _, length := range g.lengths {
		if n := length - len(head); n >= 0 && n <= len(text) && g.tokens[head+text[:n]] {
			return text[:n]
		}
	}
	return ""
}
