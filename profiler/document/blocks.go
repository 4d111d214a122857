package document

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/gotpu/gotpu/internal/termtext"
)

// A Paragraph is one line of prose, which a terminal wraps. Spaces at its start indent it.
type Paragraph struct {
	// Lead is in bold where that is possible, and Rest follows it directly.
	Lead, Rest string
}

func (p Paragraph) isEmpty() bool { return p == Paragraph{} }

func (p Paragraph) lines(width int) []string {
	if p.isEmpty() {
		return nil
	}
	line := termtext.Inert(p.Lead + p.Rest)
	if width == 0 {
		return []string{line}
	}
	return wrap(line, width)
}

var quantity = regexp.MustCompile(`(\d) ([KMGTPE]iB|B|[nµm]?s)\b`)

// wrap keeps each size and time on one row with its unit.
func wrap(line string, width int) []string {
	const noBreakSpace = "\u00a0"
	if termtext.Width(line) <= width {
		return []string{line}
	}
	rows := termtext.Wrap(quantity.ReplaceAllString(line, "${1}"+noBreakSpace+"${2}"), width)
	for i, row := range rows {
		rows[i] = strings.ReplaceAll(row, noBreakSpace, " ")
	}
	return rows
}

func (p Paragraph) html() string {
	if p.isEmpty() {
		return ""
	}
	return fmt.Sprintf(`<p style="margin:4px 0"><b>%s</b>%s</p>`+"\n", Escape(p.Lead), Escape(p.Rest))
}

// Paragraph adds a paragraph that begins with a lead in bold.
func (d *Document) Paragraph(lead, format string, args ...any) {
	d.blocks = append(d.blocks, Paragraph{Lead: lead, Rest: fmt.Sprintf(format, args...)})
}

// Sentence adds a paragraph with no lead.
func (d *Document) Sentence(format string, args ...any) { d.Paragraph("", format, args...) }

type heading string

func (h heading) lines(width int) []string {
	return append([]string{""}, Paragraph{Lead: string(h)}.lines(width)...)
}

func (h heading) html() string {
	return fmt.Sprintf(`<p style="margin:12px 0 4px"><b>%s</b></p>`+"\n", Escape(string(h)))
}

// Heading begins a section.
func (d *Document) Heading(text string) { d.blocks = append(d.blocks, heading(text)) }

// A preformatted block is in a fixed-width font.
type preformatted struct {
	text string
	// fit makes rows of a line that is too wide. If it is nil, that is left to the terminal.
	fit func(line string, width int) []string
}

func (p preformatted) lines(width int) (lines []string) {
	for line := range strings.SplitSeq(p.text, "\n") {
		line = termtext.Inert(line)
		if p.fit != nil && width > 0 && termtext.Width(line) > width {
			lines = append(lines, p.fit(line, width)...)
		} else {
			lines = append(lines, line)
		}
	}
	return lines
}

// dropLastWords cuts a line at a space, since a part of a number would read as another number.
func dropLastWords(line string, width int) []string {
	line = termtext.Cut(line, width)
	if space := strings.LastIndexByte(line, ' '); space > 0 {
		line = strings.TrimRight(line[:space], " ") + " …"
	}
	return []string{line}
}

func (p preformatted) html() string {
	lines := p.lines(0)
	for i, line := range lines {
		lines[i] = Escape(line)
	}
	return `<pre style="margin:4px 0">` + strings.Join(lines, "\n") + "</pre>\n"
}

// Preformatted adds lines that are never wrapped or cut, such as code.
func (d *Document) Preformatted(text string) {
	d.blocks = append(d.blocks, preformatted{text: text})
}

// Values adds lines of numbers that are already laid out. A narrow terminal breaks them between numbers.
func (d *Document) Values(text string) {
	d.blocks = append(d.blocks, preformatted{text: text, fit: termtext.Wrap})
}

// Matrix adds rows of numbers, in columns of one width. A narrow terminal gets the first columns.
func (d *Document) Matrix(rows [][]string) {
	width := 0
	for _, row := range rows {
		for _, cell := range row {
			width = max(width, termtext.Width(cell))
		}
	}
	lines := make([]string, len(rows))
	for i, row := range rows {
		for _, cell := range row {
			lines[i] += " " + termtext.PadLeft(cell, width)
		}
	}
	d.blocks = append(d.blocks, preformatted{text: strings.Join(lines, "\n"), fit: dropLastWords})
}

// A Figure is a picture.
type Figure struct {
	// Description is for a reader who cannot see it.
	Description string
	// SVG is a whole image. It is trusted, so any user's text in it must have gone through Escape.
	SVG string
	// Text stands for it in a terminal, given the width or 0. If it is nil, nothing does.
	Text func(width int) string
	// Folded, if it is set, labels a control that hides the picture until it is clicked.
	Folded string
}

func (f Figure) lines(width int) []string {
	if f.Text == nil {
		return nil
	}
	return preformatted{text: f.Text(width), fit: dropLastWords}.lines(width)
}

func (f Figure) html() string {
	image := fmt.Sprintf(`<img alt="%s" src="data:image/svg+xml;base64,%s">`+"\n", Escape(f.Description), base64.StdEncoding.EncodeToString([]byte(f.SVG)))
	if f.Folded == "" {
		return image
	}
	return "<details><summary>" + Escape(f.Folded) + "</summary>\n" + image + "</details>\n"
}

// Figure adds a picture.
func (d *Document) Figure(f Figure) { d.blocks = append(d.blocks, f) }

// A literal is prose that ends in something to click or to copy, so a terminal gets it in one line.
type literal struct {
	before, text string
	isLink       bool
}

func (l literal) lines(int) []string { return []string{termtext.Inert(l.before + l.text)} }

func (l literal) html() string {
	element := "<code>" + Escape(l.text) + "</code>"
	if l.isLink && (strings.HasPrefix(l.text, "http://") || strings.HasPrefix(l.text, "https://")) {
		element = fmt.Sprintf(`<a href="%s" target="_blank" rel="noreferrer">%[1]s</a>`, Escape(l.text))
	}
	return `<p style="margin:4px 0">` + Escape(l.before) + element + "</p>\n"
}

// Link adds some words, and then a web address.
func (d *Document) Link(before, url string) {
	d.blocks = append(d.blocks, literal{before: before, text: url, isLink: true})
}

// Command adds some words, and then a command for the reader to copy.
func (d *Document) Command(before, command string) {
	d.blocks = append(d.blocks, literal{before: before, text: command})
}
