package data

// This file decides which columns are numbers. Leaving a column out by mistake is silent, and
// so is worse than an error. A column is therefore text only if it is mostly words, or is plainly
// one of codes. In any other, a cell that is no number is an error for whoever asks for the column.

import (
	"fmt"
	"math"
	"regexp"
	"strings"
)

type column struct {
	name   string
	values []float64
	// problem is why the column is not numbers, if it is not.
	problem error
	// text marks a column of words or codes, or an empty one, which Tensor leaves out unless asked for it.
	text bool
}

// A tally counts a column's cells by kind. Missing cells are in no count.
type tally struct {
	// numbers has the cells that were meant as numbers, though they may not be good ones.
	numbers int
	// notDigits counts the numbers that are more than digits, and beyondOne those that are not 0 or 1.
	notDigits, beyondOne int
	booleans             int
	// words has all other cells, and codes those of them that look like identifiers.
	words, codes int
	// longCode is set if a code is too long to be a number with a slip in it, as O5 may be.
	longCode bool
	// firstBoolean is the row of the first truth value.
	firstBoolean int
}

var (
	// code matches an identifier with capitals and digits, such as C536379, B/7 1234 or 85123A.
	code = regexp.MustCompile(`^([A-Z]+\d[\w./ -]*|[A-Z][A-Z./ -][\w./ -]*\d\w*|\d{5,}[A-Z]{1,2}|\d{5}-\d{4})$`)
	// price matches what would otherwise pass for a code.
	price = regexp.MustCompile(`^(USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD) ?\d`)
)

func (t *tally) addWord(s string) {
	t.words++
	// Past a few, words that outnumber the numbers need no closer look.
	const enough = 1000
	if t.words < enough+t.numbers && code.MatchString(s) && !price.MatchString(s) {
		t.codes++
		t.longCode = t.longCode || len(s) > 4
	}
}

func (t *tally) addNumber(s string, x float64) {
	t.numbers++
	if strings.Trim(s, "0123456789") != "" {
		t.notDigits++
	}
	if x != 0 && x != 1 {
		t.beyondOne++
	}
}

// isText reports whether the column is empty, mostly words, or codes of which some happen to be
// all digits.
func (t *tally) isText() bool {
	values := t.numbers + t.booleans
	isCodes := (t.codes > 1 || t.longCode) && 2*t.codes >= t.words && t.notDigits == 0
	return values == 0 || t.words > values || isCodes
}

// readColumns goes along the rows, which is the order that they lie in memory.
func readColumns(path string, names []string, records []record, marks string) []column {
	columns := make([]column, len(names))
	tallies := make([]tally, len(names))
	for j, name := range names {
		columns[j] = column{name: name, values: make([]float64, len(records))}
	}
	complain := func(r record, j int, problem string) {
		if c := &columns[j]; c.problem == nil {
			c.problem = fmt.Errorf("%s:%d: %.80q in column %.80q %s", path, r.line, r.cell(j), c.name, problem)
		}
	}
	for i, r := range records {
		for j := range columns {
			s, t := r.cell(j), &tallies[j]
			if missing(s) {
				columns[j].values[i] = math.NaN()
				continue
			}
			if x, ok := boolean(s); ok {
				if t.booleans == 0 {
					t.firstBoolean = i
				}
				t.booleans++
				columns[j].values[i] = x
				continue
			}
			x, problem, word := readCell(s, marks)
			columns[j].values[i] = x
			if word {
				t.addWord(s)
			} else {
				t.addNumber(s, x)
			}
			if problem != "" {
				complain(r, j, problem)
			}
		}
	}
	for j, t := range tallies {
		columns[j].text = t.isText()
		if t.booleans > 0 && t.beyondOne > 0 {
			complain(records[t.firstBoolean], j, "is a truth value among numbers other than 0 and 1")
		}
	}
	return columns
}

// readCell also says what is wrong with a cell, and whether it is a word or was meant as a number.
func readCell(s, marks string) (x float64, problem string, word bool) {
	x, ok := number(s, marks[0])
	switch {
	case !ok && numeric(s):
		return x, "has another decimal mark than the rest of the file", false
	case !ok:
		// A number with a unit is a mistake to report, and no reason to drop its column.
		return x, "is not a number; correct it, or name only the other columns", !numeric(strings.Trim(s, "%$€£¥() "))
	case len(marks) > 1:
		if other, _ := number(s, marks[1]); other != x {
			return x, fmt.Sprintf("could be %v or %v; save the file without thousands separators", x, other), false
		}
	}
	return x, "", false
}
