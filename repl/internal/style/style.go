// Package style colours text for a terminal.
package style

import (
	"os"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
)

// A Style is SGR parameters. They use the terminal's own palette, so that they suit its theme.
type Style string

// The styles, by what they are for.
const (
	Plain    Style = ""
	Error    Style = "31"
	Faint    Style = "2"
	Bold     Style = "1"
	Accent   Style = "1;34"
	Selected Style = "7"
	Marked   Style = "1;4"
	Keyword  Style = "35"
	Builtin  Style = "36"
	String   Style = "32"
	Number   Style = "33"
)

// A Painter that is false leaves text as it is. So no meaning may rest on a style alone.
type Painter bool

// For returns the painter for a file, which must be a terminal that allows colour to get any.
func For(f *os.File) Painter {
	return Painter(os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && term.IsTerminal(int(f.Fd())))
}

// Paint styles text.
func (p Painter) Paint(s Style, text string) string {
	if !p || s == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[m"
}

// Inert shows the characters that would steer a terminal, in place of sending them.
func Inert(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\t':
			return ' '
		case r < ' ':
			return '␀' + r
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Cluster returns the first of text's characters as a reader counts them, accents included.
func Cluster(text string) string {
	if len(text) < 2 || text[0] <= unicode.MaxASCII && text[1] <= unicode.MaxASCII || text[0] < ' ' {
		return text[:min(len(text), 1)]
	}
	cluster, _ := ansi.FirstGraphemeCluster(text, ansi.GraphemeWidth)
	return cluster
}
