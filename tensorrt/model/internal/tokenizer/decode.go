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
		add(decodeBytes)
	case "ByteFallback":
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
		start := len(raw)
		for _, r := range token {
			b, known := runeBytes[r]
			if !known { // as in an added token
				raw = append(raw[:start], token...)
				break
			}
			raw = append(raw, b)
		}
	}
	// This replaces as many broken sequences as Rust does, where strings.ToValidUTF8 would join them.
	text, _ := unicode.UTF8.NewDecoder().Bytes(raw)
	return []string{string(text)}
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
		if len(token) == 6 && strings.HasPrefix(token, "<0x") && token[5] == '>' {
			if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
				run = append(run, byte(b))
				continue
			}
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
		if a, added := t.added[id]; added && (special || !a.Special) {
			text := a.sought
			if a.wasNormalized {
				text = t.normalize(a.Content)
			}
			tokens = append(tokens, text)
		} else if token, known := t.model.tokens[id]; known && !added {
			tokens = append(tokens, token)
		}
	}
	for _, d := range t.decoders {
		tokens = d(tokens)
	}
	return strings.Join(tokens, "")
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
