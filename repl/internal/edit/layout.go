package edit

import (
	"strings"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/repl/internal/style"
	"github.com/gotpu/gotpu/repl/internal/syntax"
)

const tab = "    "

// A Layout is text in the rows of a terminal.
type Layout struct {
	Rows []string
	// Row and Column are the cursor's.
	Row, Column int
}

// Lay highlights text, and wraps it to a width. The bytes that are marked stand out.
func Lay(text string, cursor, width int, p style.Painter, marked func(r *syntax.Reading, at int) bool) (l Layout) {
	reading := syntax.Read(text)
	spans := reading.Spans
	var row, run strings.Builder
	column, current := 0, style.Plain
	endRun := func() {
		row.WriteString(p.Paint(current, run.String()))
		run.Reset()
	}
	endRow := func() {
		endRun()
		l.Rows, column = append(l.Rows, row.String()), 0
		row.Reset()
	}
	for at := 0; at <= len(text); {
		cluster := style.Cluster(text[at:])
		shown, n := show(cluster)
		if column > 0 && column+n > width {
			endRow()
		}
		if at <= cursor {
			l.Row, l.Column = len(l.Rows), column
		}
		if cluster == "" || cluster == "\n" {
			endRow()
			at++
			continue
		}
		for len(spans) > 0 && spans[0].End <= at {
			spans = spans[1:]
		}
		s := style.Plain
		if marked != nil && marked(&reading, at) {
			s = style.Marked
		} else if len(spans) > 0 && spans[0].Start <= at {
			s = spans[0].Style
		}
		if s != current {
			endRun()
		}
		run.WriteString(shown)
		at, column, current = at+len(cluster), column+n, s
	}
	return l
}

func show(cluster string) (shown string, width int) {
	switch {
	case cluster == "" || cluster == "\n":
		return "", 0
	case cluster == "\t":
		return tab, len(tab)
	case len(cluster) == 1 && cluster >= " " && cluster <= "~":
		return cluster, 1
	}
	shown = style.Inert(cluster)
	return shown, termtext.Width(shown)
}
