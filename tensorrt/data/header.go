package data

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/units"
)

// maxTitleLines is how many lines may stand above the header.
const maxTitleLines = 100

var totalLabel = regexp.MustCompile(`(?i)^(grand )?(totals?|sum):?$`)

func isWord(s string) bool { return !missing(s) && !numeric(s) }

// splitHeader drops any title, and returns the columns' names and the data.
func splitHeader(records []record, options CSVOptions) (names []string, rows []record, err error) {
	if len(records) == 0 {
		return nil, nil, errors.New("the file is empty")
	}
	width := 0
	for _, r := range records {
		width = max(width, r.filled())
	}
	usual, _ := usualWidth(records)
	if !options.NoHeader {
		records = withoutTitle(records, min(width, usual))
	}
	if last := records[len(records)-1]; len(records) > 2 && totalLabel.MatchString(last.cells[0]) {
		return nil, nil, fmt.Errorf("line %d, %q, looks like a row of totals; remove it, or rename it if it is data", last.line, last.cells[0])
	}

	hasHeader := options.Header
	if !options.Header && !options.NoHeader {
		if hasHeader, err = isHeader(records); err != nil {
			return nil, nil, err
		}
	}
	var header record
	if hasHeader {
		header, records = records[0], records[1:]
		if len(records) == 0 {
			return nil, nil, errors.New("there is a header, and no data; if that row is data, pass data.CSVOptions{NoHeader: true}")
		}
		usual = len(header.cells)
	}
	width = min(width, usual)
	for _, r := range records {
		if r.filled() > width || len(r.cells) < width {
			return nil, nil, fmt.Errorf("line %d has %s, where %d are expected", r.line, units.Count(len(r.cells), "cell"), width)
		}
	}
	return namesIn(header, width), records, nil
}

// withoutTitle drops the rows of words that stand above a table of some width, and are narrower than it.
func withoutTitle(records []record, width int) []record {
	hasWords := func(r record) bool { return slices.ContainsFunc(r.cells, isWord) }
	isTitle := func(r record, rest []record) bool {
		if !hasWords(r) || r.filled() == 1 && width > 1 {
			return hasWords(r)
		}
		header := false
		if r.filled() < rest[0].filled() && hasWords(rest[0]) {
			header, _ = isHeader(rest)
		}
		return header
	}
	for n := 0; n < maxTitleLines && len(records) > 1 && isTitle(records[0], records[1:]); n++ {
		records = records[1:]
	}
	return records
}

// namesIn numbers a column that has no name, or the name of an earlier one.
func namesIn(header record, width int) []string {
	names, uses := make([]string, width), map[string]int{}
	for i := range names {
		base := header.cell(i)
		if base == "" {
			base = strconv.Itoa(i)
		}
		for names[i] = base; uses[names[i]] > 0; uses[base]++ {
			names[i] = base + "." + strconv.Itoa(uses[base])
		}
		uses[names[i]] = 1
	}
	return names
}

// isHeader reports whether the first row names the columns. It fails if that row may
// as well be numbers with a mistake among them.
func isHeader(records []record) (bool, error) {
	first, below := records[0], records[1:]
	below = below[:min(len(below), maxCells/len(first.cells))]
	// misplaced is the words that have a number or a truth value below them.
	var misplaced []string
	for i, s := range first.cells {
		isValue := func(r record) bool { return numeric(r.cell(i)) || isBoolean(r.cell(i)) && !isBoolean(s) }
		if isWord(s) && slices.ContainsFunc(below, isValue) {
			misplaced = append(misplaced, s)
		}
	}
	switch numbers := numbersIn(first); {
	case len(numbers) == 0:
		return len(misplaced) > 0 || !isLikeTheRest(first, below), nil
	case len(misplaced) == 0:
		return len(below) > 0 && isLabelling(first, below[0]), nil
	case spreadsheetError.MatchString(misplaced[0]):
		return false, nil
	case len(misplaced) >= len(numbers) || counts(numbers) || len(numbers) > 2 && slices.IsSorted(numbers) && numbers[0] < numbers[1]:
		return true, nil
	}
	return false, fmt.Errorf("line %d could be a header, or numbers with the stray word %.80q; correct that, or pass data.CSVOptions{Header: true} or {NoHeader: true}", first.line, misplaced[0])
}

// isLikeTheRest reports whether a row without numbers is data: more than half of its cells are
// truth values, marks for a missing value, or words that come again in their columns.
func isLikeTheRest(r record, below []record) bool {
	alike := 0
	for i, s := range r.cells {
		recurs := func(other record) bool { return other.cell(i) == s || isBoolean(s) && isBoolean(other.cell(i)) }
		if s != "" && (missing(s) || slices.ContainsFunc(below, recurs)) {
			alike++
		}
	}
	return 2*alike > r.filled()
}

var spreadsheetError = regexp.MustCompile(`^#[A-Z/0]+[!?]$`)

func numbersIn(r record) (numbers []float64) {
	for _, s := range r.cells {
		if numeric(s) {
			x, ok := number(s, '.')
			if !ok {
				x, _ = number(s, ',')
			}
			numbers = append(numbers, x)
		}
	}
	return numbers
}

// counts reports whether whole numbers go up by one.
func counts(numbers []float64) bool {
	for i, x := range numbers {
		if x != math.Trunc(numbers[0])+float64(i) {
			return false
		}
	}
	return len(numbers) > 1
}

// isLabelling reports whether a row's numbers are years, or count from 0 as pandas'
// names do, and the next row's are nothing of the kind.
func isLabelling(r, next record) bool {
	numbers, others := numbersIn(r), numbersIn(next)
	year := func(x float64) bool { return x >= 1900 && x <= 2100 && x == math.Trunc(x) }
	fraction := func(s string) bool { return numeric(s) && strings.ContainsAny(s, ".,") }
	switch {
	case len(numbers) < 2 || slices.ContainsFunc(r.cells, fraction):
		return false
	case !slices.ContainsFunc(numbers, func(x float64) bool { return !year(x) }):
		return slices.IsSorted(numbers) && !slices.ContainsFunc(others, year)
	}
	unlikely := len(numbers) > 4 || r.cells[0] == "" || len(numbers) > 2 && slices.ContainsFunc(next.cells, fraction)
	return numbers[0] == 0 && counts(numbers) && !counts(others) && unlikely
}
