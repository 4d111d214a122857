package tokenizer

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// A charsmap is SentencePiece's table of replacements, which the Precompiled normalizer holds.
// Its bytes are the size of a trie, that trie as a darts-clone double array, and then
// the replacements, each ended by a zero.
type charsmap struct {
	units        []trieUnit
	replacements string
}

// A trieUnit is a node of the double array. The child for a byte b is at the node's index ^ offset ^ b.
type trieUnit uint32

func (u trieUnit) label() uint32  { return uint32(u) & (1<<31 | 0xff) }
func (u trieUnit) endsKey() bool  { return u&(1<<8) != 0 }
func (u trieUnit) offset() uint32 { return uint32(u) >> 10 << (u & (1 << 9) >> 6) }
func (u trieUnit) value() int     { return int(u &^ (1 << 31)) }

func parseCharsmap(encoded string) (*charsmap, error) {
	damaged := errors.New("its precompiled_charsmap is damaged")
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(data) < 4 {
		return nil, damaged
	}
	count, data := int(binary.LittleEndian.Uint32(data)/4), data[4:]
	if count == 0 || count > len(data)/4 || !utf8.Valid(data[4*count:]) {
		return nil, damaged
	}
	c := &charsmap{units: make([]trieUnit, count), replacements: string(data[4*count:])}
	for i := range c.units {
		c.units[i] = trieUnit(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return c, nil
}

// growth is the number of characters in the longest replacement.
func (c *charsmap) growth() int {
	longest := 1
	for text := range strings.SplitSeq(c.replacements, "\x00") {
		longest = max(longest, utf8.RuneCountInString(text))
	}
	return longest
}

// lookup returns the replacement for the shortest key that starts a text.
func (c *charsmap) lookup(text string) (string, bool) {
	at := c.units[0].offset()
	for _, b := range []byte(text) {
		at ^= uint32(b)
		if b == 0 || int(at) >= len(c.units) || c.units[at].label() != uint32(b) {
			break
		}
		unit := c.units[at]
		at ^= unit.offset()
		if unit.endsKey() && int(at) < len(c.units) && c.units[at].value() <= len(c.replacements) {
			found, _, _ := strings.Cut(c.replacements[c.units[at].value():], "\x00")
			return found, utf8.ValidString(found)
		}
	}
	return "", false
}

// normalize follows the tokenizers library, which differs from SentencePiece. A short grapheme
// is replaced whole if any key starts it, and any other one character by character.
func (c *charsmap) normalize(text string) string {
	const maxGraphemeBytes = 5
	var out strings.Builder
	for clusters := graphemes.FromString(text); clusters.Next(); {
		cluster := clusters.Value()
		if len(cluster) <= maxGraphemeBytes {
			if found, known := c.lookup(cluster); known {
				out.WriteString(found)
				continue
			}
		}
		for _, r := range cluster {
			if found, known := c.lookup(string(r)); known {
				out.WriteString(found)
			} else {
				out.WriteRune(r)
			}
		}
	}
	return out.String()
}
