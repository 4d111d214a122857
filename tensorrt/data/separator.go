package data

import (
	"fmt"
	"slices"
	"strings"
)

// separatorOf returns the one under which most rows agree on a width, and the text without a line that names it.
// A space stands for any run of spaces and tabs.
func separatorOf(text string) (rune, string, error) {
	const sampleRows, sampleBytes = 200, 4 << 20
	if first, rest, _ := strings.Cut(text, "\n"); len(first) == len("sep=,") && strings.HasPrefix(first, "sep=") {
		return rune(first[len("sep=")]), "\n" + rest, nil
	}
	start := text[:min(len(text), sampleBytes)]
	best, bestScore := ',', 0
	// The comma comes last, since it may also be a decimal mark.
	for _, separator := range "\t;|," {
		sample, _ := split(start, separator, sampleRows)
		if width, count := usualWidth(sample); width > 1 && count > bestScore {
			best, bestScore = separator, count
		}
	}
	spaced, _ := split(start, ' ', sampleRows)
	if best == '\t' {
		tabbed, _ := split(start, '\t', sampleRows)
		if isAligned(tabbed, spaced) {
			return ' ', text, nil
		}
		return '\t', splitPackedColumns(text, tabbed), nil
	}
	if best != ',' {
		return best, text, nil
	}
	lines, _ := split(start, ';', sampleRows)
	whole := func(r record) bool { return len(r.cells) == 1 && numeric(r.cells[0]) }
	allWhole := func(rows []record) bool { return !slices.ContainsFunc(rows, func(r record) bool { return !whole(r) }) }
	switch {
	case isSpaced(spaced, bestScore > 0) && len(lines) > 0 && allWhole(lines):
		return 0, "", oneOrSeveral(lines[0], " ")
	case isSpaced(spaced, bestScore > 0):
		return ' ', text, nil
	case bestScore > 0 && len(lines) > 1 && len(lines[0].cells) == 1 && !strings.Contains(lines[0].cells[0], ",") && allWhole(lines[1:]):
		// One column's name above decimal commas, or a title above two columns.
		if i := slices.IndexFunc(lines, func(r record) bool { return strings.Contains(r.cells[0], ",") }); i > 0 {
			return 0, "", oneOrSeveral(lines[i], ",")
		}
	}
	return best, text, nil
}

func oneOrSeveral(r record, separator string) error {
	return fmt.Errorf(`line %d, %.80q, could be one number or several; add a first line "sep=;" for one, or "sep=%s" for several`, r.line, r.cells[0], separator)
}

// isSpaced reports whether rows that are split at spaces make a table. Where commas
// make one too, the last row must be all numbers.
func isSpaced(rows []record, orCommas bool) bool {
	if len(rows) == 0 {
		return false
	}
	last := rows[len(rows)-1]
	numbers := 0
	for _, s := range last.cells {
		if numeric(s) && strings.Trim(s, ",") == s {
			numbers++
		}
	}
	even := !slices.ContainsFunc(rows, func(r record) bool { return r.filled() != last.filled() })
	return even && last.filled() > 1 && (numbers == last.filled() || numbers > 0 && !orCommas)
}

// isAligned reports whether a table with tabs in it is really separated by any run of spaces and
// tabs. It has its rows split both ways. Where the tabs make a table too, they are the separator
// unless they leave several numbers in one cell.
func isAligned(tabbed, spaced []record) bool {
	if !isSpaced(spaced, false) || len(tabbed) != len(spaced) {
		return false
	}
	if slices.ContainsFunc(tabbed, func(r record) bool { return slices.ContainsFunc(r.cells, severalNumbers) }) {
		return true
	}
	// Some rows are padded with a second tab, or have spaces in place of one.
	width := spaced[0].filled()
	uneven := slices.ContainsFunc(tabbed, func(r record) bool { return len(r.cells) != len(tabbed[0].cells) })
	return uneven && slices.ContainsFunc(tabbed, func(r record) bool { return r.filled() == width })
}

func severalNumbers(cell string) bool {
	parts := strings.Fields(cell)
	return len(parts) > 1 && !numeric(cell) && !slices.ContainsFunc(parts, isWord)
}

// splitPackedColumns is for a table whose tabs set off text without quotes, while only spaces part its
// numbers. It puts tabs between those. A column is packed if each row of the sample has as many
// numbers in it as the first row has numbers or names.
func splitPackedColumns(text string, sample []record) string {
	var packed []int
	for j, first := range sample[0].cells {
		count := len(strings.Fields(first))
		differs := func(r record) bool { return !severalNumbers(r.cell(j)) || len(strings.Fields(r.cell(j))) != count }
		if len(sample) > 1 && !slices.ContainsFunc(sample[1:], differs) {
			packed = append(packed, j)
		}
	}
	if len(packed) == 0 || strings.Contains(text, `"`) {
		return text
	}
	var result strings.Builder
	for line := range strings.SplitSeq(text, "\n") {
		cells := strings.Split(line, "\t")
		for _, j := range packed {
			if j < len(cells) && !strings.HasPrefix(line, "#") {
				cells[j] = strings.Join(strings.Fields(cells[j]), "\t")
			}
		}
		result.WriteString(strings.Join(cells, "\t") + "\n")
	}
	return result.String()
}

// tabsToSpaces changes the tabs that are outside quotes.
func tabsToSpaces(text string) string {
	if !strings.Contains(text, "\t") {
		return text
	}
	quoted := false
	return strings.Map(func(r rune) rune {
		switch {
		case r == '"':
			quoted = !quoted
		case r == '\n': // so that a stray quote changes only its own line
			quoted = false
		case r == '\t' && !quoted:
			return ' '
		}
		return r
	}, text)
}
