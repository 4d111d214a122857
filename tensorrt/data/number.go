package data

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

// missing reports whether a cell stands for a number that is not known.
func missing(s string) bool {
	if len(s) > 4 || s != "" && s[0] >= '0' && s[0] <= '9' {
		return false
	}
	return slices.Contains([]string{"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?"}, strings.ToLower(s))
}

// boolean reads true and false, in any case, as 1 and 0.
func boolean(s string) (x float64, ok bool) {
	if strings.EqualFold(s, "true") {
		return 1, true
	}
	return 0, strings.EqualFold(s, "false")
}

func isBoolean(s string) bool {
	_, ok := boolean(s)
	return ok
}

var (
	signs = strings.NewReplacer("−", "-", "\u00a0", " ", "\u202f", " ", "’", "'")
	// grouped matches a number with thousands marked, by its decimal mark.
	grouped = map[byte]*regexp.Regexp{
		'.': regexp.MustCompile(`^[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?$`),
		',': regexp.MustCompile(`^[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?$`),
	}
	ungroup = map[byte]*strings.Replacer{
		'.': strings.NewReplacer(",", "", " ", "", "'", ""),
		',': strings.NewReplacer(".", "", " ", "", "'", ""),
	}
)

// number reads a cell whose decimal mark is '.' or ','.
func number(s string, mark byte) (float64, bool) {
	if n, plain := digits(s); plain {
		return n, true
	}
	if s != "" && s[0] >= 'A' && s[0] <= 'z' && len(s) > len("infinity") {
		return 0, false
	}
	if strings.ContainsAny(s, "_xXpP") { // Go's own spellings
		return 0, false
	}
	if x, err := strconv.ParseFloat(s, 64); err == nil && (mark == '.' || !strings.Contains(s, ".")) {
		return x, true
	}
	s = signs.Replace(width.Fold.String(s))
	if grouped[mark].MatchString(s) {
		s = ungroup[mark].Replace(s)
	} else if mark == ',' && strings.Contains(s, ".") {
		return 0, false
	}
	x, err := strconv.ParseFloat(strings.Replace(s, string(mark), ".", 1), 64)
	return x, err == nil
}

// digits is the quick way for a short whole number, as pixels are.
func digits(s string) (float64, bool) {
	n := 0
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' || i == 15 {
			return 0, false
		}
		n = 10*n + int(s[i]-'0')
	}
	return float64(n), s != ""
}

func numeric(s string) bool {
	_, point := number(s, '.')
	_, comma := number(s, ',')
	return !missing(s) && (point || comma)
}

// decimalMarks returns the marks that the file's numbers may have: both if no
// cell settles it.
func decimalMarks(records []record, separator rune) string {
	var points, commas int
	anyComma := false
	for _, r := range records {
		for _, s := range r.cells {
			if _, plain := digits(s); plain || !strings.ContainsAny(s, ".,") {
				continue
			}
			_, point := number(s, '.')
			_, comma := number(s, ',')
			anyComma = anyComma || point && strings.Contains(s, ",")
			if point && !comma {
				points++
			} else if comma && !point {
				commas++
			}
		}
	}
	switch {
	case commas > points:
		return ","
	case points > 0 || separator != ';' && !anyComma:
		return "."
	}
	return ".,"
}
