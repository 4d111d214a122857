package textfile

import (
	"slices"
	"unicode/utf8"

	"github.com/wlynxg/chardet/consts"
	"github.com/wlynxg/chardet/probe"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

// encodings has those that gotpu takes, by chardet's names for them.
var encodings = map[string]encoding.Encoding{
	consts.UTF8:     encoding.Nop,
	consts.UTF16Le:  unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	consts.UTF16Be:  unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	consts.ISO88591: charmap.Windows1252,
}

// newDetector sets chardet up to choose among those. Its defaults are for prose in any
// encoding, and they misread a table or a program that has only one accent in it.
func newDetector() probe.CharSetGroupProbe {
	utf16 := probe.NewUTF1632Probe()
	utf16.MinCharsForDetection = 1
	utf16.ExpectedRatio = 0.55 // of ASCII among the characters

	// With no other single-byte encoding to tell it from, every pair of letters is a likely one.
	const likely = 3
	western := probe.NewLatin1Probe()
	western.ClassModel = slices.Repeat([]int{likely}, len(western.ClassModel))

	return probe.NewCharSetGroupProbe(consts.UnknownLangFilter, []probe.Probe{utf16Probe{utf16}, &utf8Probe{}, western})
}

// utf8Probe is chardet's probe with the standard library's test for valid UTF-8. In chardet
// v1.0.5, the probe's own table rejects emoji and the escape character.
type utf8Probe struct{ probe.UTF8Probe }

func (*utf8Probe) Feed(raw []byte) consts.ProbingState {
	if utf8.Valid(raw) {
		return consts.FoundItProbingState
	}
	return consts.NotMeProbingState
}

// utf16Probe has chardet's probe answer as soon as it is sure. In v1.0.5 a later Ø, among other
// characters, makes it rule out UTF-16LE.
type utf16Probe struct{ *probe.UTF1632Probe }

func (p utf16Probe) Feed(raw []byte) consts.ProbingState {
	for pair := range slices.Chunk(raw, 4) {
		if p.UTF1632Probe.Feed(pair) != consts.DetectingProbingState {
			break
		}
	}
	return p.State()
}
