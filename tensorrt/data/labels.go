package data

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// ignoredLabel is the label that losses pass over.
const ignoredLabel = -100

// Labels numbers the classes in a column. It returns each row's as Int64 [rows], and their
// names in order: by value if all are numbers or truth values, and otherwise as strings.
//
// A cell that is empty or a mark such as NA gives -100, which losses pass over. Among words, None is
// a class. It panics with a [*tensor.Error] if the name is unknown, or if two classes look like
// spellings of one, such as "Cat" and "cat"; [CSVOptions] can allow those.
func (t *Table) Labels(name string) (labels *tensor.Tensor, classes []string) {
	c := t.columns[t.index("Labels", name)]
	cells := t.strings("Labels", name)
	byValue := c.problem == nil && !c.text

	// Each class is known by its first row, and named as it is written there.
	keyOf := map[string]string{}
	firstRow := map[string]int{}
	for i, cell := range cells {
		if _, seen := keyOf[cell]; seen {
			continue
		}
		key := t.classKey(cell, byValue)
		keyOf[cell] = key
		if _, seen := firstRow[key]; !seen && key != "" {
			firstRow[key] = i
		}
	}
	ordered := slices.Sorted(maps.Keys(firstRow))
	if byValue {
		slices.SortStableFunc(ordered, func(a, b string) int { return cmp.Compare(c.values[firstRow[a]], c.values[firstRow[b]]) })
	}

	numberOf := map[string]int{"": ignoredLabel}
	for number, key := range ordered {
		numberOf[key] = number
		classes = append(classes, cells[firstRow[key]])
	}
	if a, b, found := twoSpellings(classes); found && !t.exactLabels {
		dispatch.Fail("Labels", "%s: column %q has both %.80q and %.80q; spell them alike, or if they are two classes, pass data.CSVOptions{ExactLabels: true} to ReadCSV",
			t.path, name, a, b)
	}
	numbers := make([]int, len(cells))
	for i, cell := range cells {
		numbers[i] = numberOf[keyOf[cell]]
	}
	return tensor.From(numbers), classes
}

// missingWords are the marks for a missing value among words. They are fewer than among numbers,
// since None, Na and Nan may be classes.
var missingWords = []string{"NA", "na", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "?"}

// zeroFraction matches the end of 1.0, which is how pandas writes 1 in a column that has gaps.
var zeroFraction = regexp.MustCompile(`[.,]0{1,2}$`)

// classKey returns what all the cells of one class have in common, or "" for a missing cell.
func (t *Table) classKey(cell string, byValue bool) string {
	switch {
	case t.exactLabels:
		return cell
	case byValue && missing(cell), slices.Contains(missingWords, cell):
		return ""
	case !byValue:
		// An accent may be part of its letter or follow it, and a letter may be full-width.
		return norm.NFC.String(width.Fold.String(cell))
	}
	if x, ok := boolean(cell); ok {
		return plain(x)
	}
	// Numbers are not compared by value, since 07 and 7, or 1.1 and 1.10, may be different codes.
	return zeroFraction.ReplaceAllString(strings.TrimPrefix(cell, "+"), "")
}

// twoSpellings finds two classes that differ only in case, or by a full stop at the end. It passes
// over the shortest, since a and A, or Aa and AA, are usually meant to differ.
func twoSpellings(classes []string) (a, b string, found bool) {
	const shortest = 3
	seen := map[string]string{}
	for _, class := range classes {
		folded := strings.ToLower(strings.TrimSuffix(class, "."))
		if other, ok := seen[folded]; ok && utf8.RuneCountInString(folded) >= shortest {
			return other, class, true
		}
		seen[folded] = class
	}
	return "", "", false
}
