// Package termtext measures, cuts and wraps text for a terminal, and draws small charts in
// characters. Widths are in columns, so a CJK character counts as two and an accent as none.
package termtext

import (
	"math"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

// Inert replaces the characters that would steer a terminal or reorder a line. Any text
// that comes from a user or a file, such as a map key, goes through it before it is shown.
func Inert(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\t':
			return ' '
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

var byClusters atomic.Bool

// MeasureClusters is for a terminal that has said that it draws a joined emoji as one character.
func MeasureClusters() { byClusters.Store(true) }

func method() ansi.Method {
	if byClusters.Load() {
		return ansi.GraphemeWidth
	}
	return ansi.WcWidth
}

// Width is how many columns text takes.
func Width(text string) int { return method().StringWidth(text) }

// Cut shortens text to a width, and ends it with an ellipsis if it was longer.
func Cut(text string, width int) string { return method().Truncate(text, max(width, 1), "…") }

// Pad cuts text, or adds spaces after it, so that it has a width.
func Pad(text string, width int) string {
	text = Cut(text, width)
	return text + strings.Repeat(" ", max(width-Width(text), 0))
}

// PadLeft is Pad with the spaces before the text.
func PadLeft(text string, width int) string {
	text = Cut(text, width)
	return strings.Repeat(" ", max(width-Width(text), 0)) + text
}

// Wrap breaks one line into rows, each with the line's indent. It breaks at spaces, and inside
// a word only if that is wider than a row. Unlike ansi.Wrap it does not break at hyphens, which
// would split flags and negative numbers.
func Wrap(line string, width int) (rows []string) {
	if Width(line) <= width {
		return []string{line}
	}
	text := strings.TrimLeft(line, " ")
	indent := strings.Repeat(" ", min(len(line)-len(text), width/2))
	room := max(width-len(indent), 2) // which a wide character needs
	row := ""
	endRow := func() {
		rows = append(rows, indent+strings.TrimRight(row, " "))
		row = ""
	}
	for word := range strings.SplitSeq(text, " ") {
		if row != "" && Width(row)+1+Width(word) <= room {
			row += " " + word
			continue
		}
		for piece := range strings.SplitSeq(method().Hardwrap(word, room, false), "\n") {
			if row != "" {
				endRow()
			}
			row = piece
		}
	}
	if row != "" || len(rows) == 0 {
		endRow()
	}
	return rows
}

// Bar draws a share, from 0 to 1, of so many columns, to the nearest eighth below.
func Bar(share float64, columns int) string {
	eighths := int(min(max(share, 0), 1) * float64(8*columns))
	last := []rune(" ▏▎▍▌▋▊▉")[eighths%8]
	return strings.TrimSpace(strings.Repeat("█", eighths/8) + string(last))
}

// Block returns the character that fills so many eighths of a row's height, from 0 to 8.
func Block(eighths int) rune { return []rune(" ▁▂▃▄▅▆▇█")[eighths] }

// Sparkline draws heights from 0 to top in one line. Only 0 is blank.
func Sparkline(heights []float64, top float64) string {
	line := make([]rune, len(heights))
	for i, height := range heights {
		line[i] = ' '
		if height > 0 {
			line[i] = Block(min(max(int(math.Round(8*height/top)), 1), 8))
		}
	}
	return string(line)
}
