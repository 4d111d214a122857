package document

// A table that is too wide gives way in four steps, and stops at the first that makes it fit:
//
//  1. Columns of words narrow, the widest first, to a comfortable width that keeps each word whole.
//  2. Columns that can be done without are dropped, empty ones first and then by their rank.
//  3. Columns of words narrow further, even if that breaks long words.
//  4. Columns are dropped from the right.
//
// Numbers and charts are never narrowed. Printed text wraps a narrowed cell onto more lines, and
// names the columns that it dropped. A browser cuts the cell, since the chosen row's details say more.

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/termtext"
)

const (
	// gap is the spaces before each column.
	gap = 2
	// These are the widths that steps 1 and 3 narrow a column to.
	comfortableWidth, tightWidth = 18, 10
	// longestKeptWord is the widest word that step 1 keeps whole. A path may be far wider.
	longestKeptWord = 28
)

// A Grid is a table's cells, made safe for a terminal and measured.
type Grid struct {
	Headings []string
	Cells    [][]string

	columns []gridColumn
}

type gridColumn struct {
	Column
	// natural is the width of the widest cell or the heading, and word that of the widest word.
	natural, word int
	empty         bool
}

// Grid returns every row and column of a table, for a browser.
func (t *Table) Grid() *Grid { return newGrid(t.Columns, t.Rows, true) }

func newGrid(columns []Column, rows []Row, forBrowser bool) *Grid {
	g := &Grid{Cells: make([][]string, len(rows))}
	for i, column := range columns {
		if column.BrowserOnly && !forBrowser {
			continue
		}
		heading := termtext.Inert(column.Heading)
		c := gridColumn{Column: column, natural: termtext.Width(heading), empty: true}
		for r, row := range rows {
			cell := termtext.Inert(row.Cells[i])
			g.Cells[r] = append(g.Cells[r], cell)
			c.measure(cell)
		}
		g.Headings = append(g.Headings, heading)
		g.columns = append(g.columns, c)
	}
	return g
}

func (c *gridColumn) measure(cell string) {
	width := termtext.Width(cell)
	c.natural = max(c.natural, width)
	c.empty = c.empty && cell == ""
	if width > c.word {
		for word := range strings.FieldsSeq(cell) {
			c.word = max(c.word, termtext.Width(word))
		}
	}
}

// comfortable is wider for an excerpt, which loses what does not fit.
func (c gridColumn) comfortable() int {
	if c.Kind == Excerpt {
		return longestKeptWord
	}
	return max(comfortableWidth, min(c.word, longestKeptWord))
}

func (g *Grid) hasHeadings() bool { return strings.Join(g.Headings, "") != "" }

// A Layout gives each of a grid's columns its width on one terminal.
type Layout struct {
	grid *Grid
	// shown has the indices of the columns that there is room for, and widths an entry for each of those.
	shown, widths []int
}

// Fit lays the grid out in so many columns of a terminal, with a margin of two on the left.
// A width of 0 sets no limit.
func (g *Grid) Fit(width int) Layout {
	l := Layout{grid: g}
	for i, c := range g.columns {
		l.shown = append(l.shown, i)
		l.widths = append(l.widths, c.natural)
	}
	if width == 0 {
		return l
	}
	tight := func(gridColumn) int { return tightWidth }
	for !l.narrow(width, gridColumn.comfortable) {
		drop := l.leastNeeded()
		if drop < 0 && l.narrow(width, tight) {
			break
		}
		if len(l.shown) == 1 {
			l.widths[0] = max(width-gap, 1)
			break
		}
		if drop < 0 {
			drop = len(l.shown) - 1
		}
		l.shown = slices.Delete(l.shown, drop, drop+1)
	}
	return l
}

// narrow sets the widths of the shown columns, none of them below its floor. It reports whether they fit.
func (l *Layout) narrow(width int, floor func(gridColumn) int) bool {
	l.widths = l.widths[:0]
	excess := -width
	for _, i := range l.shown {
		w := min(l.grid.columns[i].natural, width)
		l.widths = append(l.widths, w)
		excess += gap + w
	}
	for ; excess > 0; excess-- {
		widest := -1
		for at, i := range l.shown {
			c := l.grid.columns[i]
			canNarrow := c.Kind == Words || c.Kind == Excerpt
			if canNarrow && l.widths[at] > floor(c) && (widest < 0 || l.widths[at] > l.widths[widest]) {
				widest = at
			}
		}
		if widest < 0 {
			return false
		}
		l.widths[widest]--
	}
	return true
}

// leastNeeded returns the place in shown of the column to drop next, or -1 if all are needed.
func (l Layout) leastNeeded() int {
	least, rank := -1, 0
	for at, i := range l.shown {
		c := l.grid.columns[i]
		if c.empty {
			return at
		}
		if c.Drop > rank {
			least, rank = at, c.Drop
		}
	}
	return least
}

// dropped returns the headings of the columns that have something in them and are not shown.
func (l Layout) dropped() (headings []string) {
	for i, c := range l.grid.columns {
		if !c.empty && c.Heading != "" && !slices.Contains(l.shown, i) {
			headings = append(headings, c.Heading)
		}
	}
	return headings
}

// Line returns one of the grid's rows, or its headings, without the margin. It cuts cells that are too wide.
func (l Layout) Line(cells []string) string {
	parts := make([]string, len(l.shown))
	for at, i := range l.shown {
		if l.grid.columns[i].Kind == Number {
			parts[at] = termtext.PadLeft(cells[i], l.widths[at])
		} else {
			parts[at] = termtext.Pad(cells[i], l.widths[at])
		}
	}
	return strings.Join(parts, strings.Repeat(" ", gap))
}

// wrapped returns a row with its margin, in as many lines as its longest cell needs.
func (l Layout) wrapped(cells []string) (lines []string) {
	var parts [][]string // by line, and then by column
	for at, i := range l.shown {
		pieces := cells[i : i+1]
		if l.grid.columns[i].Kind != Excerpt {
			pieces = wrap(cells[i], l.widths[at])
		}
		for n, piece := range pieces {
			if n == len(parts) {
				parts = append(parts, make([]string, len(cells)))
			}
			parts[n][i] = piece
		}
	}
	for _, line := range parts {
		lines = append(lines, strings.TrimRight(strings.Repeat(" ", gap)+l.Line(line), " "))
	}
	return lines
}
