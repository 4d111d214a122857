// Package typo finds the name that a misspelt one was meant to be.
package typo

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hbollon/go-edlib"
)

// Hint returns "; did you mean X?" for the nearest of some names, or "" if none is near.
func Hint(word string, names []string) string {
	// One slip is allowed in three letters, and none but of case in a shorter name.
	allowed := min(utf8.RuneCountInString(word)/3, 3)
	best, least := "", allowed+1
	for _, name := range slices.Sorted(slices.Values(names)) {
		if name == word || len(name) > len(word)+8 || len(word) > len(name)+8 {
			continue
		}
		// This counts the letters that are added, dropped, changed or swapped.
		distance := edlib.OSADamerauLevenshteinDistance(strings.ToLower(word), strings.ToLower(name))
		// Of two names that are as near, the longer wins, since letters are left out more often than added.
		if distance < least || distance == least && best != "" && len(name) > len(best) {
			best, least = name, distance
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
