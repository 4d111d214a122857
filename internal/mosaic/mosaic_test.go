package mosaic

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

// rowSums adds up scalar·x along the rows of f32[16,200], in blocks that overhang.
func rowSums() (*ir.Grid, *ir.Graph) {
	grid := &ir.Grid{
		Name: `row "sums"`, Batched: 1, Rank: 3,
		In:  []ir.Blocked{{Type: irtest.F32(16, 200), Block: []int{8, 128}}},
		Out: []ir.Blocked{{Type: irtest.F32(16, 1), Block: []int{8, 1}}},
	}
	for step := range 4 {
		row, col := step/2, step%2
		grid.Steps = append(grid.Steps, 1-col, row, col, row, col, row, 0)
	}
	var b irtest.Builder
	b.Param(irtest.S64(3))
	x, sums := b.Param(irtest.F32(8, 128)), b.Param(irtest.F32(8, 1))
	scaled := b.Map(ir.Mul, x, b.Scalar(b.Type(x)))
	b.Outputs = []int{b.Map(ir.Add, sums, b.Reshape(b.Reduce(ir.ReduceSum, scaled, 1), 8, 1))}
	return grid, &b.Graph
}

// jaxlib judges what is printed, in test/test_mosaic.py. This file shows when it changes. If a kernel
// then means something else, stablehlo.Version must change too.
func TestGoldenKernel(t *testing.T) {
	grid, body := rowSums()
	k, err := Lower(grid, body, []int{3})
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "sums.mlir", k.Text)
}

// gridOf has the positions of a box that keep allows. A run is the steps that differ only in the last number.
func gridOf(box []int, keep func(at []int) bool) *ir.Grid {
	grid := &ir.Grid{Rank: 1 + len(box)}
	var before []int
	for step := range ir.Count(box) {
		at := make([]int, len(box))
		for d, stride := range ir.Strides(box) {
			at[d] = step / stride % box[d]
		}
		if !keep(at) {
			continue
		}
		begins := 0
		if before == nil || !slices.Equal(before, at[:len(at)-1]) {
			begins = 1
		}
		before = at[:len(at)-1]
		grid.Steps = append(append(grid.Steps, begins), at...)
	}
	return grid
}

func TestASchedulesLoopsGiveTheSteps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		// Whether a position is kept depends on some of its numbers.
		box, weights, salt := make([]int, 4), make([]int, 4), random.Uint64()
		for d := range box {
			box[d], weights[d] = 1+random.IntN(3), random.IntN(2)<<(2*d)
		}
		grid := gridOf(box, func(at []int) bool {
			sum := 0
			for d, n := range at {
				sum += n * weights[d]
			}
			return sum == 0 || ir.SplitMix(salt, uint64(sum))%3 > 0
		})
		s, steps := newSchedule(grid), []int{}
		strides := ir.Strides(s.axes)
		for step := range ir.Count(s.axes) {
			for _, c := range s.columns {
				at := 0
				for _, a := range c.by {
					at = at*s.axes[a] + step/strides[a]%s.axes[a]
				}
				switch {
				case slices.ContainsFunc(c.gates, func(a int) bool { return step/strides[a]%s.axes[a] != 0 }):
					at = 0
				case len(c.by) == 0:
					at = c.constant
				case !c.counts:
					at = s.table[c.offset+at]
				}
				steps = append(steps, at)
			}
			if step%ir.Count(s.axes[s.parallel:]) == 0 && steps[step*grid.Rank] != 1 {
				t.Fatalf("a run of %v crosses one of the first %d of the axes %v", grid.Steps, s.parallel, s.axes)
			}
		}
		if !slices.Equal(steps, grid.Steps) {
			t.Fatalf("the axes %v give %v, and not %v", s.axes, steps, grid.Steps)
		}
	}
}

func TestOnlyTheIrregularPartOfAGridIsInTheTable(t *testing.T) {
	s := newSchedule(gridOf([]int{8, 100, 100, 4}, func(at []int) bool { return at[2] <= at[1] }))
	if !slices.Equal(s.axes, []int{8, 5050, 4}) || len(s.table) != 2*5050 {
		t.Errorf("the axes are %v, and the table has %d numbers", s.axes, len(s.table))
	}
}

func TestATableMustFitSMEM(t *testing.T) {
	grid, body := rowSums()
	grid.Steps = nil
	for step := range maxTable + 1 {
		grid.Steps = append(grid.Steps, 0, step, 2*step, 0, 0, 0, 0)
	}
	grid.Steps[0] = 1
	if _, err := Lower(grid, body, []int{1}); err == nil || !strings.Contains(err.Error(), "SMEM has room for") {
		t.Errorf("the error is %v", err)
	}
}
