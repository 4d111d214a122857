package tokenizer

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// A decoder may change the slice that it is given.
type decoder func(tokens []string) []string

const replacement = string(utf8.RuneError)

func (t *Tokenizer) addDecoder(s *step) error {
	add := func(d decoder) { t.decoders = append(t.decoders, d) }
	switch s.Type {
	case "ByteLevel":
		t.byteLevel = true
		add(decodeBytes)
	case "ByteFallback":
		t.byteFallback = true
		add(decodeFallback)
	case "Fuse":
		add(joinWith(""))
	case "Replace":
		replace, err := s.replacer()
		add(eachToken(func(_ int, token string) string { return replace(token) }))
		return err
	case "Strip":
		add(eachToken(func(_ int, token string) string {
			for range min(s.Start, len(token)) {
				token = strings.TrimPrefix(token, s.Content)
			}
			for range min(s.Stop, len(token)) {
				token = strings.TrimSuffix(token, s.Content)
			}
			return token
		}))
	case "WordPiece":
		add(eachToken(func(i int, token string) string {
			if rest, continues := strings.CutPrefix(token, s.Prefix); i > 0 && continues {
				token = rest
			} else if i > 0 {
				token = " " + token
			}
			return s.cleanUp(token)
		}))
	case "BPEDecoder":
		add(s.decodeSuffixes)
	case "CTC":
		add(s.decodeCTC)
	case "Metaspace":
		scheme, err := s.scheme()
		add(eachToken(func(i int, token string) string {
			if i == 0 && scheme != "never" {
				return strings.ReplaceAll(token, s.Replacement, "")
			}
			return strings.ReplaceAll(token, s.Replacement, " ")
		}))
		return err
	default:
		return errUnsupported
	}
	return nil
}

// cleanUpSpaces takes out the spaces that joining words has put before punctuation, and in English contractions.
func cleanUpSpaces(text string) string {
	for _, spaced := range []string{" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"} {
		text = strings.ReplaceAll(text, spaced, strings.TrimSpace(spaced))
	}
	return text
}

// cleanUp is a decoder's option, which has one rule more than transformers' cleanUpSpaces.
func (s *step) cleanUp(token string) string {
	if !s.Cleanup {
		return token
	}
	return strings.ReplaceAll(cleanUpSpaces(token), " do not", " don't")
}

// decodeSuffixes makes a space of each mark for the end of a word, but for the last token's.
func (s *step) decodeSuffixes(tokens []string) []string {
	return eachToken(func(i int, token string) string {
		if i == len(tokens)-1 {
			return strings.ReplaceAll(token, s.Suffix, "")
		}
		return strings.ReplaceAll(token, s.Suffix, " ")
	})(tokens)
}

// decodeCTC drops repeats and blanks from what a speech model has heard.
func (s *step) decodeCTC(tokens []string) (out []string) {
	for _, token := range slices.Compact(tokens) {
		token = s.cleanUp(strings.ReplaceAll(token, s.PadToken, ""))
		if s.Cleanup {
			token = strings.ReplaceAll(token, s.WordDelimiter, " ")
		}
		if token != "" {
			out = append(out, token)
		}
	}
	return out
}

// wholeText makes a decoder of a function that sees all the tokens joined.
func wholeText(f func(string) string) decoder {
	return func(tokens []string) []string { return []string{f(strings.Join(tokens, ""))} }
}

func eachToken(f func(i int, token string) string) decoder {
	return func(tokens []string) []string {
		for i, token := range tokens {
			tokens[i] = f(i, token)
		}
		return tokens
	}
}

func joinWith(separator string) decoder {
	return func(tokens []string) []string { return []string{strings.Join(tokens, separator)} }
}

func decodeBytes(tokens []string) []string {
	var raw []byte
	for _, token := range tokens {
		raw = appendBytes(raw, token)
	}
	// This replaces as many broken sequences as Rust does, where strings.ToValidUTF8 would join them.
	text, _ := unicode.UTF8.NewDecoder().Bytes(raw)
	return []string{string(text)}
}

// appendBytes appends those that a byte-level token stands for.
func appendBytes(raw []byte, token string) []byte {
	start := len(raw)
	for _, r := range token {
		b, known := runeBytes[r]
		if !known { // as in an added token
			return append(raw[:start], token...)
		}
		raw = append(raw, b)
	}
	return raw
}

// fallbackByte reads a token such as <0xE2>.
func fallbackByte(token string) (b byte, isByte bool) {
	if len(token) != 6 || !strings.HasPrefix(token, "<0x") || token[5] != '>' {
		return 0, false
	}
	value, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(value), err == nil
}

// decodeFallback turns each run of tokens such as <0xE2> into its text.
func decodeFallback(tokens []string) (out []string) {
	var run []byte
	flush := func() {
		if !utf8.Valid(run) {
			out = append(out, slices.Repeat([]string{replacement}, len(run))...)
		} else if len(run) > 0 {
			out = append(out, string(run))
		}
		run = nil
	}
	for _, token := range tokens {
		if b, isByte := fallbackByte(token); isByte {
			run = append(run, b)
			continue
		}
		flush()
		out = append(out, token)
	}
	flush()
	return out
}

// Decode returns the text of some tokens, with or without the special ones. It passes over
// ids that have no token, since a model's vocabulary is often padded.
func (t *Tokenizer) Decode(ids []int, special bool) string {
	var tokens []string
	for _, id := range ids {
		if a, added := t.added[id]; added {
			text := a.sought
			if a.wasNormalized {
				text = t.normalize(a.Content)
			}
			// As in the tokenizers library, a special token that normalising has changed is kept.
			if special || !a.Special || text != a.Content {
				tokens = append(tokens, text)
			}
		} else if token, known := t.vocabulary.tokens[id]; known {
			tokens = append(tokens, token)
		}
	}
	return t.join(tokens...)
}

func (t *Tokenizer) join(tokens ...string) string {
	for _, d := range t.decoders {
		tokens = d(tokens)
	}
	return strings.Join(tokens, "")
}

// Bytes returns what a token adds in the middle of a text, which may be part of a character.
// It is empty for an id that has no token.
func (t *Tokenizer) Bytes(id int) []byte {
	if a, added := t.added[id]; added {
		return []byte(a.Content)
	}
	token, known := t.vocabulary.tokens[id]
	b, isByte := fallbackByte(token)
	switch {
	case !known:
		return []byte{}
	case t.byteLevel:
		return appendBytes([]byte{}, token)
	case t.byteFallback && isByte:
		return []byte{b}
	}
	// A token that comes first would lose its space.
	const before = "a"
	return []byte(strings.TrimPrefix(t.join(before, token), t.join(before)))
}

// A Stream decodes tokens as they come, without the special ones. A token's text depends on
// its neighbours: a character may take several, and a text's first space may be dropped.
type Stream struct {
	t *Tokenizer
	// earlier are some tokens whose text has been given out, and waiting those after them.
	earlier, waiting []int
}

// Stream starts after some tokens.
func (t *Tokenizer) Stream(prompt []int) *Stream { return &Stream{t: t, earlier: prompt} }

// Add returns the text that a token completes.
func (s *Stream) Add(id int) string {
	s.waiting = append(s.waiting, id)
	text := s.Rest()
	if text == "" || strings.HasSuffix(text, replacement) {
		return ""
	}
	s.earlier, s.waiting = s.waiting, nil
	return text
}

// Rest returns the text that Add is holding back.
func (s *Stream) Rest() string {
	if text, follows := strings.CutPrefix(s.t.Decode(slices.Concat(s.earlier, s.waiting), false), s.t.Decode(s.earlier, false)); follows {
		return text
	}
	return s.t.Decode(s.waiting, false)
}
