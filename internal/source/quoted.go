package source

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// quoted holds single lines of files that are not here, such as an exported model's Python.
var quoted struct {
	sync.Mutex
	files map[string]map[int]string
}

const maxQuotedLine = 1 << 16

// Quote notes the text of a line, in place of any that it had.
func Quote(at Pos, text string) {
	if at.Line < 1 || at.Line > maxQuotedLine || text == "" {
		return
	}
	quoted.Lock()
	defer quoted.Unlock()
	if quoted.files == nil {
		quoted.files = map[string]map[int]string{}
	}
	if quoted.files[at.Unit] == nil {
		quoted.files[at.Unit] = map[int]string{}
	}
	quoted.files[at.Unit][at.Line] = text
}

// QuotedUnits returns the names of the files that have quoted lines, in order.
func QuotedUnits() []string {
	quoted.Lock()
	defer quoted.Unlock()
	return slices.Sorted(maps.Keys(quoted.files))
}

// Quoted returns a file's quoted lines, with the others blank, or "" if it has none.
func Quoted(unit string) string {
	quoted.Lock()
	defer quoted.Unlock()
	var lines []string
	for number, text := range quoted.files[unit] {
		lines = append(lines, make([]string, max(0, number-len(lines)))...)
		lines[number-1] = text
	}
	return strings.Join(lines, "\n")
}
