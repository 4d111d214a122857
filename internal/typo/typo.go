// Package typo finds the name that a misspelt one was meant to be.
package typo

import (
	"slices"
	"strings"
	"unicode"
)

// Hint returns "; did you mean X?" for the nearest of some names, or "" if none is near.
func Hint(word string, names []string) string {
	letters := []rune(strings.ToLower(word))
	// One slip is allowed in three letters, and none but of case in a shorter name.
	best, least := "", min(len(letters)/3, 3)+1
	for _, name := range slices.Sorted(slices.Values(names)) {
		if name == word || len(name) > len(word)+8 || len(word) > len(name)+8 {
			continue
		}
		if d := distance(letters, []rune(strings.ToLower(name))); d < least || d == least && best != "" && len(name) > len(best) { // letters are left out more than added
			best, least = name, d
		}
	}
	if best == "" {
		best = strings.Join(abbreviations(word, names), " or ")
	}
	if best == "" {
		return ""
	}
	return "; did you mean " + best + "?"
}

// abbreviations returns the names that start with the capitals of a word that has three or more,
// as MSE does for MeanSquaredError.
func abbreviations(word string, names []string) (found []string) {
	initials := strings.Join(strings.FieldsFunc(word, func(r rune) bool { return !unicode.IsUpper(r) }), "")
	for _, name := range names {
		if len(initials) >= 3 && name != word && strings.HasPrefix(name, initials) {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// distance counts the letters added, dropped, changed or swapped between a and b.
func distance(a, b []rune) int {
	var twoAbove, above []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = above[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(twoAbove[j-2], above[j], row[j-1])
			default:
				row[j] = 1 + min(above[j-1], above[j], row[j-1])
			}
		}
		twoAbove, above = above, row
	}
	return above[len(b)]
}
