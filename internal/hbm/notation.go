package hbm

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

var (
	shapeSyntax   = regexp.MustCompile(`^(\w+)\[([\d,]*)\](?:\{([\d,]*)(?::([^}]*))?\})?$`)
	tileSyntax    = regexp.MustCompile(`T\(([\d,]+)\)`)
	elementSyntax = regexp.MustCompile(`E\((8|16|32|64)\)`)
)

// sizedLike gives, for each of XLA's element types, a dtype of the same size.
var sizedLike = map[string]ir.DType{
	"pred": ir.Int8, "s8": ir.Int8, "u8": ir.Int8, "f8e4m3fn": ir.Int8, "f8e5m2": ir.Int8,
	"s16": ir.Int16, "u16": ir.Int16, "f16": ir.Int16, "bf16": ir.Int16,
	"s32": ir.Int32, "u32": ir.Int32, "f32": ir.Int32,
	"s64": ir.Int64, "u64": ir.Int64, "f64": ir.Int64, "c64": ir.Int64,
}

// Measure returns the size, with and without padding, of a shape in XLA's
// notation such as "bf16[8,3]{1,0:T(8,128)(2,1)}". A shape with no layout gets
// the one that the ledger would charge.
func (c Chip) Measure(shape string) (withPadding, without int64, err error) {
	m := shapeSyntax.FindStringSubmatch(strings.Join(strings.Fields(shape), ""))
	if m == nil {
		return 0, 0, fmt.Errorf("%q is not a shape such as f32[32,128] or bf16[8,3]{1,0:T(8,128)}", shape)
	}
	t := ir.Type{DType: sizedLike[m[1]], Dims: numbers(m[2])}
	if !t.DType.Valid() {
		return 0, 0, fmt.Errorf("%q is not an element type such as f32, bf16, s32 or pred", m[1])
	}
	if t.Check() != nil {
		return 0, 0, fmt.Errorf("%q needs at most %d sizes, and at most 2^46 elements", shape, ir.MaxRank)
	}
	order := numbers(m[3])
	if len(order) == 0 || len(t.Dims) < 2 && m[4] == "" {
		return c.Size(t), t.Bytes(), nil
	}
	if len(order) != len(t.Dims) || len(ir.Others(len(t.Dims), order)) > 0 {
		return 0, 0, fmt.Errorf("{%s} does not list each of the %d dimensions once", m[3], len(t.Dims))
	}
	tile, size := []int{8, lanes}, t.DType.Size()
	if found := tileSyntax.FindStringSubmatch(m[4]); found != nil {
		tile = numbers(found[1])
		if slices.Min(tile) < 1 || slices.Max(tile) > 1<<20 {
			return 0, 0, fmt.Errorf("%s is not a tile", found[0])
		}
	}
	if found := elementSyntax.FindStringSubmatch(m[4]); found != nil {
		size = numbers(found[1])[0] / 8
	}
	slices.Reverse(tile)
	return padded(t.Dims, order, tile, size), t.Bytes(), nil
}

// numbers reads a list with commas. What is not a number becomes -1.
func numbers(list string) []int {
	if list == "" {
		return nil
	}
	var all []int
	for field := range strings.SplitSeq(list, ",") {
		n, err := strconv.Atoi(field)
		if err != nil {
			n = -1
		}
		all = append(all, n)
	}
	return all
}
