package data

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// Below these, every whole number is exact in its type.
const (
	maxExactFloat32 = 1 << 24
	maxExactFloat64 = 1 << 53
)

// checkFloat32 returns an error if Float32 would lose what a column says.
//
// In a long column of measurements some neighbours always round to the same Float32, and nothing
// is lost by that. So two numbers that become one are an error only if their difference matters.
// It does if they are so large that even whole numbers are rounded, as timestamps and identifiers
// are, or if it is a visible part of the column's whole range.
func (t *Table) checkFloat32(c column) error {
	low, high := math.Inf(1), math.Inf(-1)
	for i, x := range c.values {
		if math.IsNaN(x) || math.IsInf(x, 0) {
			continue
		}
		if math.IsInf(float64(float32(x)), 0) {
			return fmt.Errorf("%s: row %d of column %q is %v, which is too large for Float32; use TensorAs(tensor.Float64)", t.path, i+1, c.name, x)
		}
		low, high = min(low, x), max(high, x)
	}
	const visiblePart, float64Noise = 1e-3, 1e-14
	largest := max(-low, high)
	visible := max(visiblePart*(high-low), float64Noise*largest)
	widestRounding := max(largest/(maxExactFloat32/2), math.SmallestNonzeroFloat32)
	if low > high || largest < maxExactFloat32 && widestRounding < visible {
		return nil
	}

	sorted := slices.Compact(slices.Sorted(slices.Values(c.values)))
	first := 0 // of the numbers that round as this one does
	for i, x := range sorted {
		if float32(x) != float32(sorted[first]) || math.IsNaN(x) {
			first = i
			continue
		}
		if gap := x - sorted[first]; gap > visible || math.Abs(x) >= maxExactFloat32 && gap > float64Noise*math.Abs(x) {
			return t.collapsed(c, plain(sorted[first]), plain(x))
		}
	}
	if largest >= maxExactFloat32 {
		return t.checkLongDigits(c)
	}
	return nil
}

// checkLongDigits looks at the whole numbers that differ too little for even a float64 to be sure of it.
func (t *Table) checkLongDigits(c column) error {
	const long = 1e14
	if !slices.ContainsFunc(c.values, func(x float64) bool { return math.Abs(x) >= long }) {
		return nil
	}
	seen := map[float32]int64{}
	for _, cell := range t.strings("Tensor", c.name) {
		n, err := strconv.ParseInt(cell, 10, 64)
		if err != nil {
			continue
		}
		if other, ok := seen[float32(n)]; ok && other != n {
			return t.collapsed(c, strconv.FormatInt(other, 10), cell)
		}
		seen[float32(n)] = n
	}
	return nil
}

func (t *Table) collapsed(c column, a, b string) error {
	return fmt.Errorf("%s: %s and %s in column %q are the same number in Float32; name only the other columns, "+
		"or use TensorAs with tensor.Float64 or tensor.Int64 and subtract an offset. TensorAs(tensor.Float32) rounds them", t.path, a, b, c.name)
}

// plain writes a number without an exponent, unless it is huge or tiny.
func plain(x float64) string {
	if size := math.Abs(x); size >= 1 && size < 1e21 {
		return strconv.FormatFloat(x, 'f', -1, 64)
	}
	return fmt.Sprint(x)
}
