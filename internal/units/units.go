// Package units writes and reads sizes, counts and times as people do.
package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const prefixes = "KMGTPE"

// Bytes formats a size in binary units: "512 B", "8.0 GiB", "256 MiB".
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, prefix := float64(n)/1024, 0
	for size >= 1023.5 {
		size /= 1024
		prefix++
	}
	if size >= 99.95 {
		return fmt.Sprintf("%.0f %ciB", size, prefixes[prefix])
	}
	return fmt.Sprintf("%.1f %ciB", size, prefixes[prefix])
}

// ParseBytes reads a positive size such as "65536", "64MiB" or "1.5 G". A bare
// prefix is binary, as in XLA's reports; "MB" and its kin are decimal.
func ParseBytes(s string) (int64, error) {
	upper := strings.ToUpper(strings.TrimSpace(s))
	number := strings.TrimRight(upper, prefixes+"IB ")
	n, err := strconv.ParseFloat(number, 64)
	if unit := strings.TrimSpace(upper[len(number):]); unit != "" && unit != "B" {
		base := map[string]float64{"": 1024, "I": 1024, "IB": 1024, "B": 1000}[unit[1:]]
		power := strings.IndexByte(prefixes, unit[0]) + 1
		if power == 0 {
			n = 0
		}
		for range power {
			n *= base
		}
	}
	if err != nil || !(n >= 1 && n < 1<<62) {
		return 0, fmt.Errorf("%q is not a size such as 64MiB or 2GiB", s)
	}
	return int64(n), nil
}

// Count formats a number of things: "1 kernel", "5,400 kernels", "2 launches".
func Count(n int, thing string) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	switch {
	case thing == "":
		return digits
	case n == 1:
		return digits + " " + thing
	case strings.HasSuffix(thing, "ch"):
		return digits + " " + thing + "es"
	}
	return digits + " " + thing + "s"
}

// Duration formats a time in the unit that suits it: "456 ns", "1.5 ms", "12.0 s".
func Duration(seconds float64) string {
	switch {
	case seconds == 0:
		return "0 s"
	case seconds < 1e-9:
		return "<1 ns"
	case seconds < 1e-6:
		return fmt.Sprintf("%.0f ns", seconds*1e9)
	case seconds < 1e-5:
		return fmt.Sprintf("%.1f µs", seconds*1e6)
	case seconds < 0.001:
		return fmt.Sprintf("%.0f µs", seconds*1e6)
	case seconds < 1:
		return fmt.Sprintf("%.1f ms", seconds*1e3)
	}
	return fmt.Sprintf("%.1f s", seconds)
}

// Number formats a number to four digits, or a whole one in full.
func Number(x float64) string {
	if x == math.Trunc(x) && math.Abs(x) < 1e9 {
		return strconv.FormatInt(int64(x), 10)
	}
	return strconv.FormatFloat(x, 'g', 4, 64)
}

// Ends formats the ends of a range, with as many digits as tell them apart.
func Ends(low, high float64) (lowText, highText string) {
	lowText, highText = Number(low), Number(high)
	for digits := 5; lowText == highText && digits < 18; digits++ {
		lowText, highText = fmt.Sprintf("%.*g", digits, low), fmt.Sprintf("%.*g", digits, high)
	}
	return lowText, highText
}
