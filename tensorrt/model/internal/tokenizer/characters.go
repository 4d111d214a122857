package tokenizer

// This file has the classes of characters that the normalizers and the pre-tokenizers use.

import (
	"unicode"

	"golang.org/x/text/unicode/rangetable"
)

// The tokenizers library takes the categories for BERT's steps from Unicode 8, and its combining
// marks from Unicode 9. A later character is in none of them.
var unicode8, unicode9 = rangetable.Assigned("8.0.0"), rangetable.Assigned("9.0.0")

// isPunctuation includes ASCII's symbols, such as $ and +.
func isPunctuation(r rune) bool {
	if r <= unicode.MaxASCII {
		return unicode.IsPunct(r) || unicode.IsSymbol(r)
	}
	return unicode.IsPunct(r) && unicode.Is(unicode8, r)
}

func isAccent(r rune) bool { return unicode.Is(unicode.Mn, r) && unicode.Is(unicode8, r) }

func isCombiningMark(r rune) bool { return unicode.IsMark(r) && unicode.Is(unicode9, r) }

// isControl includes the characters for formatting and for private use, but not tabs and line ends.
func isControl(r rune) bool {
	return r != '\t' && r != '\n' && r != '\r' && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co) && unicode.Is(unicode8, r)
}

// inWord is Unicode's \w.
func inWord(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}

// ideographs are the Chinese characters, each of which BERT takes for a word.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{
		{Lo: 0x3400, Hi: 0x4dbf, Stride: 1},
		{Lo: 0x4e00, Hi: 0x9fff, Stride: 1},
		{Lo: 0xf900, Hi: 0xfaff, Stride: 1},
	},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2a6df, Stride: 1},
		{Lo: 0x2a700, Hi: 0x2b81f, Stride: 1},
		{Lo: 0x2b920, Hi: 0x2ceaf, Stride: 1},
		{Lo: 0x2f800, Hi: 0x2fa1f, Stride: 1},
	},
}
