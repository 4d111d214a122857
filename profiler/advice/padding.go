package advice

// HBM holds whole tiles, so a dimension that is just past a multiple of one takes nearly another. This file
// finds such a size in the source, and rounds it down wherever it is a dimension.

import (
	"cmp"
	"fmt"
	"go/ast"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

const (
	// The sides of a tile.
	lanes, sublanes = 128, 8
	// maxRoundings bounds the sizes that are tried.
	maxRoundings = 2
	// maxMultiple is the most times a size that another is taken to be worked out from it, as a perceptron's 4×width is.
	maxMultiple = 8
)

// roundedDown returns the multiple of a tile's side below n, if that is within an eighth of it, and otherwise n.
func roundedDown(n int) int {
	side := lanes
	if n < lanes {
		side = sublanes
	}
	if n%side <= n/8 {
		return n - n%side
	}
	return n
}

func withSize(t ir.Type, resize func(int) int) ir.Type {
	dims := make([]int, len(t.Dims))
	for d, n := range t.Dims {
		dims[d] = resize(n)
	}
	return ir.Type{DType: t.DType, Dims: dims}
}

// A waste is the padding that rounding one size would end.
type waste struct {
	bytes int64
	// worst is the type that has most of it.
	worst      ir.Type
	worstBytes int64
}

func (s *study) padding() (proposals []*proposal) {
	types, counts := map[string]ir.Type{}, map[string]int64{}
	for _, fact := range s.facts {
		if slices.ContainsFunc(fact.Dims, func(n int) bool { return roundedDown(n) != n }) {
			types[fact.String()] = fact.Type
			counts[fact.String()]++
		}
	}
	wastes := map[int]waste{}
	for _, name := range slices.Sorted(maps.Keys(types)) {
		t := types[name]
		for _, n := range slices.Compact(slices.Sorted(slices.Values(t.Dims))) {
			round := withSize(t, func(m int) int {
				if m == n {
					return roundedDown(n)
				}
				return m
			})
			// What goes with the elements themselves is no padding.
			saved := s.chip.Size(t) - s.chip.Size(round) - (t.Bytes() - round.Bytes())
			w := wastes[n]
			w.bytes += saved * counts[name]
			if saved > w.worstBytes {
				w.worst, w.worstBytes = t, saved
			}
			wastes[n] = w
		}
	}
	sizes := slices.Sorted(maps.Keys(wastes))
	slices.SortStableFunc(sizes, func(a, b int) int { return cmp.Compare(wastes[b].bytes, wastes[a].bytes) })
	for _, n := range sizes {
		if len(proposals) < maxRoundings && wastes[n].bytes > s.base.PeakBytes/20 && len(s.sizeLiterals(n)) > 0 {
			proposals = append(proposals, s.rounding(n, wastes[n].worst))
		}
	}
	return proposals
}

// sizeLiterals lists where the sources have a number, but for the counts of loops and what is compared with it.
func (s *study) sizeLiterals(n int) []*rewrite.Node {
	return slices.DeleteFunc(s.sources.Literals(n), func(literal *rewrite.Node) bool {
		switch around := literal.Parent.Syntax.(type) {
		case *ast.RangeStmt:
			return true
		case *ast.BinaryExpr:
			return around.Op.Precedence() < 4
		}
		return false
	})
}

func (s *study) rounding(n int, worst ir.Type) *proposal {
	round, literals := roundedDown(n), s.sizeLiterals(n)
	follows := map[int]bool{n: true}
	for k := 2; k <= maxMultiple; k++ {
		follows[k*n] = len(s.sizeLiterals(k*n)) == 0
	}
	resize := func(m int) int {
		if follows[m] {
			return m / n * round
		}
		return m
	}
	r := &resizing{study: s, from: n, to: round, sizes: func(_ int, sizes []int) []int { return withSize(ir.Type{Dims: sizes}, resize).Dims }}
	// Any smaller tensor saves something, even one that has the size twice. Padding is what is saved beyond that.
	shrinks := 1 - float64(round*round)/float64(n*n)
	return &proposal{
		Remedy: Remedy{
			Kind: KindPadding, Title: fmt.Sprintf("Make the size %d into %d", n, round),
			Why: fmt.Sprintf("A size of %d is padded to whole tiles: %v takes %s of HBM, for %s of elements.",
				n, worst, units.Bytes(s.chip.Size(worst)), units.Bytes(worst.Bytes())),
			Caveat: "The model or its data become a little smaller.",
		},
		at: literals[0].At(), measures: []Measure{Peak, Time}, group: fmt.Sprint(n),
		change: func(d *draft) {
			r.apply(d)
			for i, old := range d.Storages {
				d.Storages[i].Type = withSize(old.Type, resize)
			}
		},
		splices: func() (splices []rewrite.Splice) {
			for _, literal := range literals {
				splices = append(splices, literal.Replace(literal.Syntax, fmt.Sprint(round)))
			}
			return append(splices, r.mendedSplices()...)
		},
		accepts: func(t trial) bool { return max(s.saves(Peak, t), s.saves(Time, t)) > shrinks+leastShare/2 },
	}
}
