package tokenizer

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

func (t *Tokenizer) addNormalizer(s *step) (err error) {
	var f func(string) string
	switch s.Type {
	case "NFC":
		f = normalForm(norm.NFC, norm.NFD)
	case "NFD":
		f = normalForm(norm.NFD, norm.NFD)
	case "NFKC":
		f = normalForm(norm.NFKC, norm.NFKD)
	case "NFKD":
		f = normalForm(norm.NFKD, norm.NFKD)
	case "Lowercase":
		f = lowercase
	case "StripAccents":
		f = func(text string) string { return without(isCombiningMark, text) }
	case "Strip":
		f = s.strip
	case "Nmt":
		f = func(text string) string { return strings.Map(cleanForNMT, text) }
	case "BertNormalizer":
		f = s.normalizeForBERT
	case "ByteLevel":
		f = spellBytes
	case "Precompiled":
		f, err = s.precompiled()
	case "Prepend":
		f = func(text string) string {
			if text == "" {
				return ""
			}
			return s.Prepend + text
		}
	case "Replace":
		f, err = s.replacer()
	default:
		return errUnsupported
	}
	t.normalizers = append(t.normalizers, f)
	return err
}

func (t *Tokenizer) normalize(text string) string {
	for _, f := range t.normalizers {
		text = f(text)
	}
	return text
}

// Lowercase has the text lowercased before the other normalizers run, as sentence-transformers'
// do_lower_case asks. It must be called before the tokenizer is shared.
func (t *Tokenizer) Lowercase() { t.normalizers = slices.Insert(t.normalizers, 0, lowercase) }

// lowercase takes each character alone, so a final Σ becomes σ. Only İ becomes two.
func lowercase(text string) string {
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
}

func without(dropped func(rune) bool, text string) string {
	return strings.Map(func(r rune) rune {
		if dropped(r) {
			return -1
		}
		return r
	}, text)
}

func (s *step) strip(text string) string {
	if s.StripLeft {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if s.StripRight {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	}
	return text
}

// cleanForNMT is SentencePiece's rule for translation. It makes spaces of separators, and drops most control characters.
func cleanForNMT(r rune) rune {
	switch {
	case strings.ContainsRune("\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029▁\ufeff\ufffd", r):
		return ' '
	case r > 0 && r < ' ', r == 0x7f, r == 0x8f, r == 0x9f:
		return -1
	}
	return r
}

func (s *step) normalizeForBERT(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case s.CleanText && (r == utf8.RuneError || isControl(r)):
		case s.CleanText && unicode.IsSpace(r):
			out.WriteByte(' ')
		case s.Chinese && unicode.Is(ideographs, r):
			out.WriteString(" " + string(r) + " ")
		default:
			out.WriteRune(r)
		}
	}
	text = out.String()
	if *cmp.Or(s.StripAccents, &s.Lowercase) {
		text = without(isAccent, normalForm(norm.NFD, norm.NFD)(text))
	}
	if s.Lowercase {
		text = lowercase(text)
	}
	return text
}

func (s *step) precompiled() (func(string) string, error) {
	if s.Charsmap == nil {
		return nil, errors.New("it has no precompiled_charsmap")
	}
	table, err := parseCharsmap(*s.Charsmap)
	return table.normalize, err
}

func (s *step) replacer() (func(string) string, error) {
	find, err := s.finder()
	return func(text string) string {
		var out strings.Builder
		for _, part := range spans(text, find) {
			if part.match {
				out.WriteString(s.Content)
			} else {
				out.WriteString(text[part.start:part.end])
			}
		}
		return out.String()
	}, err
}

// normalForm works around package norm, which breaks up a run of over 30 combining marks
// with a joiner. Such text is normalised here, as Unicode's annex 15 defines it.
func normalForm(form, decomposed norm.Form) func(string) string {
	return func(text string) string {
		if out := form.String(text); strings.Count(out, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
			return out
		}
		var runes []rune
		for _, r := range text {
			runes = append(runes, []rune(decomposed.String(string(r)))...)
		}
		for start, end := 0, 0; end <= len(runes); end++ {
			if end == len(runes) || combiningClass(runes[end]) == 0 {
				slices.SortStableFunc(runes[start:end], func(a, b rune) int { return cmp.Compare(combiningClass(a), combiningClass(b)) })
				start = end + 1
			}
		}
		if form != decomposed {
			runes = compose(runes)
		}
		return string(runes)
	}
}

func combiningClass(r rune) uint8 { return norm.NFD.PropertiesString(string(r)).CCC() }

// compose joins each character to the last starter, unless one between them blocks it.
func compose(runes []rune) (out []rune) {
	starter := -1
	for _, r := range runes {
		if last := len(out) - 1; starter >= 0 && (starter == last || combiningClass(out[last]) < combiningClass(r)) {
			pair := norm.NFC.String(string([]rune{out[starter], r}))
			if joined, size := utf8.DecodeRuneInString(pair); size == len(pair) {
				out[starter] = joined
				continue
			}
		}
		if combiningClass(r) == 0 {
			starter = len(out)
		}
		out = append(out, r)
	}
	return out
}
