// Package document is the one model in which reports are shown. A report describes itself once,
// as paragraphs, tables and figures. This package renders that as text for a terminal of any
// width, as HTML for a notebook, and as pages for the REPL's browsers.
//
// Every string in a document is plain text, and may come from a user: a map key, a file's name or
// a line of a cell. The renderers escape it. The one exception is a figure's SVG, whose maker
// calls [Escape].
//
// The HTML has no script, style sheet or inline SVG, since JupyterLab strips those from a
// notebook that is not trusted.
package document

import (
	"fmt"
	"html"
	"strings"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/termtext"
)

// A Report is a value that can be shown. Its JSON is what --json prints.
type Report interface {
	Document() *Document
}

// Document is a list of blocks. The zero value is empty, and ready to use.
type Document struct {
	// Plain is set if the document is printed on standard output, even in a notebook.
	Plain bool

	blocks []block
}

// A block is a part of a document that begins on a new line.
type block interface {
	// lines returns the block as text. A width of 0 sets no limit.
	lines(width int) []string
	html() string
}

// Text renders the document for a terminal of so many columns, with no newline at the end.
// A width of 0 sets no limit, as for a file or a pipe.
func (d *Document) Text(width int) string {
	var all []string
	afterTable := false
	for _, b := range d.blocks {
		lines := b.lines(width)
		if len(lines) == 0 {
			continue
		}
		table, isTable := b.(*Table)
		if isTable && afterTable && table.Caption.isEmpty() {
			all = append(all, "")
		}
		all = append(all, lines...)
		afterTable = isTable
	}
	return strings.Trim(strings.Join(all, "\n"), "\n")
}

// HTML renders the document for a notebook.
func (d *Document) HTML() string {
	var markup strings.Builder
	for _, b := range d.blocks {
		markup.WriteString(b.html())
	}
	return markup.String()
}

// Bundle returns both forms, with the text as wide as the screen that it will be shown on.
func (d *Document) Bundle() display.Bundle {
	return display.Bundle{display.Text: d.Text(display.Columns()), display.HTML: d.HTML()}
}

// Print writes a report on standard output, to the terminal's width if that is one.
func Print(r Report) error {
	_, err := fmt.Println(r.Document().Text(display.Columns()))
	return err
}

// Escape makes text safe inside HTML or SVG.
func Escape(text string) string { return html.EscapeString(termtext.Inert(text)) }
