package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// A splitter is a pre-tokenizer: it cuts text into the words that the model cuts into tokens.
type splitter func(piece) []piece

func (t *Tokenizer) addSplitter(s *step) error {
	add := func(more ...splitter) { t.splitters = append(t.splitters, more...) }
	switch s.Type {
	case "Split":
		find, err := s.finder()
		add(splitAt(find, s.Behavior, s.Invert))
		return cmp.Or(checkBehavior(s.Behavior), err)
	case "Punctuation":
		behavior := cmp.Or(s.Behavior, "Isolated")
		add(splitAt(anyOf(isPunctuation), behavior, false))
		return checkBehavior(behavior)
	case "Digits":
		add(splitAt(anyOf(unicode.IsNumber), map[bool]string{true: "Isolated", false: "Contiguous"}[s.IndividualDigits], false))
	case "WhitespaceSplit":
		add(splitAtSpaces)
	case "Whitespace":
		add(splitAtSpaces, splitAt(anyOf(inWord), "Contiguous", false))
	case "BertPreTokenizer":
		add(splitAtSpaces, splitAt(anyOf(isPunctuation), "Isolated", false))
	case "CharDelimiterSplit":
		if utf8.RuneCountInString(s.Delimiter) != 1 {
			return errors.New("its delimiter must be one character")
		}
		add(splitAt(literal(s.Delimiter), "Removed", false))
	case "FixedLength":
		length := *cmp.Or(s.Length, new(5))
		if length < 1 {
			return fmt.Errorf("its length is %d", length)
		}
		add(splitAt(firstCharacters(length), "Isolated", false))
	case "ByteLevel":
		if unlessOff(s.AddPrefixSpace) {
			add(rewrite(func(p piece) string { return " " + strings.TrimPrefix(p.text, " ") }))
		}
		if unlessOff(s.UseRegex) {
			add(splitAt(gpt2Words(), "Isolated", false))
		}
		add(rewrite(func(p piece) string { return spellBytes(p.text) }))
	case "Metaspace":
		scheme, err := s.scheme()
		add(rewrite(func(p piece) string {
			text := strings.ReplaceAll(p.text, " ", s.Replacement)
			if scheme == "always" || scheme == "first" && p.first {
				return s.Replacement + strings.TrimPrefix(text, s.Replacement)
			}
			return text
		}))
		if unlessOff(s.Split) {
			add(splitAt(literal(s.Replacement), "MergedWithNext", false))
		}
		return err
	default:
		return errUnsupported
	}
	return nil
}

func unlessOff(flag *bool) bool { return flag == nil || *flag }

// scheme says where Metaspace adds a space: "always", "first" or "never".
func (s *step) scheme() (string, error) {
	if utf8.RuneCountInString(s.Replacement) != 1 {
		return "", errors.New("its replacement must be one character")
	}
	if !unlessOff(s.AddPrefixSpace) {
		return "never", nil
	}
	return cmp.Or(s.PrependScheme, "always"), nil
}

func rewrite(f func(piece) string) splitter {
	return func(p piece) []piece { return []piece{{text: f(p), first: p.first}} }
}

// joins says, for each behavior, whether two neighbours are one word, by whether each is a match.
var joins = map[string]func(left, right bool) bool{
	"Isolated":           func(_, _ bool) bool { return false },
	"Removed":            func(_, _ bool) bool { return false },
	"Contiguous":         func(left, right bool) bool { return left == right },
	"MergedWithPrevious": func(left, right bool) bool { return !left && right },
	"MergedWithNext":     func(left, right bool) bool { return left && !right },
}

func checkBehavior(behavior string) error {
	if joins[behavior] == nil {
		return fmt.Errorf("the behavior %.40q is not supported", behavior)
	}
	return nil
}

var splitAtSpaces = splitAt(anyOf(unicode.IsSpace), "Removed", false)

func splitAt(find finder, behavior string, invert bool) splitter {
	return func(p piece) (words []piece) {
		all, start := spans(p.text, find), 0
		for i, s := range all {
			match := s.match != invert
			if i+1 < len(all) && joins[behavior](match, all[i+1].match != invert) {
				continue
			}
			if !match || behavior != "Removed" {
				words = append(words, piece{text: p.text[start:s.end], first: p.first && start == 0})
			}
			start = s.end
		}
		return words
	}
}

var gpt2Words = sync.OnceValue(func() finder {
	find, _ := compile(`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+` + spaceTail)
	return find
})

// GPT-2 spells each byte as a visible character: itself in Latin-1, or else the next from U+0100 on.
var byteRunes, runeBytes = func() (runes [256]rune, bytes map[rune]byte) {
	bytes, spare := map[rune]byte{}, rune(0x100)
	for b := range rune(256) {
		runes[b] = b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			runes[b] = spare
			spare++
		}
		bytes[runes[b]] = byte(b)
	}
	return runes, bytes
}()

func spellBytes(text string) string {
	out := make([]byte, 0, 2*len(text))
	for i := range len(text) {
		out = utf8.AppendRune(out, byteRunes[text[i]])
	}
	return string(out)
}
