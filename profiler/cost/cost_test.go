package cost

import (
	"math"
	"testing"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// chip tiles as the default one does, and has round peaks.
func chip() hbm.Chip {
	c := hbm.Chips[0]
	c.FLOPs, c.Bandwidth, c.VectorOps, c.Link = 1e14, 1e12, 1e12, 1e11
	return c
}

// ideal has a chip reach its peaks, and start everything at once.
func ideal() *Constants {
	return &Constants{MatrixEfficiency: map[string]float64{OtherChips: 1}, MemoryEfficiency: 1, ElementwiseEfficiency: 1, LinkEfficiency: 1, OverlapShare: 1}
}

func price(c *Constants, x *ir.Executable, on hbm.Chip) Estimate {
	return c.Price(Run{Launches: []Launch{{Kernels: Measure(&event.Program{Executable: x}, on, nil), Count: 1}}})
}

func f32(dims ...int) ir.Type { return ir.Type{DType: ir.Float32, Dims: dims} }

func executable(stage ir.Stage, buffers ...ir.Type) *ir.Executable {
	kernel := ir.Kernel{Stages: []ir.Stage{stage}, Reuses: ir.NoBuffer}
	return &ir.Executable{Buffers: buffers, Params: len(buffers) - 1, Kernels: []ir.Kernel{kernel}}
}

func matmul(n int, precision ir.Precision) *ir.Executable {
	loads := []ir.Access{{Buffer: 0, Strides: []int{n, 0, 1}}, {Buffer: 1, Strides: []int{0, 1, n}}}
	return executable(ir.Stage{Prim: ir.Dot, Loops: []int{n, n, n}, Precision: precision, Loads: loads}, f32(n, n), f32(n, n), f32(n, n))
}

// negateRows negates the first rows of a matrix that has 128 columns.
func negateRows(rows, of int) *ir.Executable {
	stage := ir.Stage{
		Prim: ir.Copy, Loops: []int{rows, 128}, Loads: []ir.Access{{Buffer: 0, Strides: []int{128, 1}}},
		Code: []ir.Instr{{Prim: ir.Param, Args: []int{0}}, {Prim: ir.Neg, Args: []int{0}}},
	}
	return executable(stage, f32(of, 128), f32(rows, 128))
}

func near(got, want float64) bool { return math.Abs(got-want) <= 1e-12*want }

func TestAKernelTakesTheLongerOfItsArithmeticAndItsTraffic(t *testing.T) {
	const n, cube = 4096, 2 * 4096 * 4096 * 4096
	for name, c := range map[string]struct {
		x    *ir.Executable
		want Cost
	}{
		"matmul":       {x: matmul(n, ir.Medium), want: Cost{FLOPs: cube, MatrixFLOPs: cube, Bytes: 3 * 4 * n * n, ModelledSeconds: cube / 1e14, Bound: "compute"}},
		"three passes": {x: matmul(n, ir.High), want: Cost{FLOPs: cube, MatrixFLOPs: cube, Bytes: 3 * 4 * n * n, ModelledSeconds: 3 * cube / 1e14, Bound: "compute"}},
		"elementwise":  {x: negateRows(64, 64), want: Cost{FLOPs: 64 * 128, Bytes: 2 * 4 * 64 * 128, ModelledSeconds: 2 * 4 * 64 * 128 / 1e12, Bound: "memory"}},
		"slice":        {x: negateRows(8, 1<<20), want: Cost{FLOPs: 8 * 128, Bytes: 2 * 4 * 8 * 128, ModelledSeconds: 2 * 4 * 8 * 128 / 1e12, Bound: "memory"}},
		"empty":        {x: negateRows(0, 8), want: Cost{}},
	} {
		got := price(ideal(), c.x, chip()).Cost
		if near(got.ModelledSeconds, c.want.ModelledSeconds) {
			got.ModelledSeconds = c.want.ModelledSeconds
		}
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAKernelOnTheHostTakesNoneOfTheChipsTime(t *testing.T) {
	got := OfProgram(&event.Program{Executable: matmul(8, ir.PlainFloat), OnHost: true}, chip())[0]
	if want := (Cost{FLOPs: 2 * 8 * 8 * 8}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestACustomKernelMovesABlockOnlyWhenItChanges(t *testing.T) {
	array := ir.Blocked{Type: f32(24, 128), Block: []int{8, 128}}
	// Each step has its position, the input's block and the output's. The input's never changes.
	steps := []int{1, 0, 0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 0, 2, 0}
	loop := &ir.Loop{Grid: ir.Grid{In: []ir.Blocked{array}, Out: []ir.Blocked{array}, Rank: 1, Steps: steps}, Body: negateRows(8, 8)}
	got := price(ideal(), executable(ir.Stage{Prim: ir.Custom, Loop: loop}, array.Type, array.Type), chip())
	if got.Bytes != (1+3)*4*8*128 || got.FLOPs != 3*8*128 {
		t.Errorf("got %+v, want four blocks moved and three negated", got)
	}
}

func TestASumIsBoundByWhatTakesMostOfItsTime(t *testing.T) {
	var sum Sum
	for _, step := range []struct {
		add   Cost
		times float64
	}{
		{add: Cost{ModelledSeconds: 3, Bound: "compute"}, times: 1},
		{add: Cost{ModelledSeconds: 2, Bound: "memory"}, times: 2},
		{add: Cost{ModelledSeconds: 1, LinkSeconds: 1, Bound: "links"}, times: 5},
	} {
		sum.Add(step.add, step.times)
		if sum.Bound != step.add.Bound {
			t.Errorf("after %v of %+v, the sum is bound by %s", step.times, step.add, sum.Bound)
		}
	}
	if sum.ModelledSeconds != 12 || sum.LinkSeconds != 5 {
		t.Errorf("the sum is %+v", sum.Cost)
	}
}

func TestARaggedProductCostsItsRowsAndTheMatricesThatTheyCanReach(t *testing.T) {
	const groups, side = 64, 1024
	for _, c := range []struct{ rows, share, multiplied, matrices int }{
		{rows: 8, share: 1, multiplied: 8, matrices: 8},
		{rows: 512, share: 1, multiplied: 512, matrices: groups},
		{rows: 128, share: 4, multiplied: 32, matrices: 32},
	} {
		stage := ir.Stage{Prim: ir.RaggedDot, Loops: []int{groups, c.rows, side, side}, Share: c.share, Loads: []ir.Access{
			{Buffer: 0, Strides: []int{0, side, 0, 1}}, {Buffer: 1, Strides: []int{side * side, 0, 1, side}}, {Buffer: 2, Strides: []int{1, 0, 0, 0}},
		}}
		ends := ir.Type{DType: ir.Int32, Dims: []int{groups}}
		got := price(ideal(), executable(stage, f32(c.rows, side), f32(groups, side, side), ends, f32(c.rows, side)), chip())
		bytes := float64(4 * side * (c.multiplied + c.matrices*side + c.rows))
		if got.MatrixFLOPs != float64(2*c.multiplied*side*side) || got.Bytes < bytes || got.Bytes > bytes+float64(chip().Size(ends)) {
			t.Errorf("%+v: got %+v, want %v bytes and those of the ends", c, got, bytes)
		}
	}
}

func TestAProductRunsAtTheRateOfItsDTypeOnThePartOfTheMatrixUnitThatItFills(t *testing.T) {
	for _, c := range []struct {
		chip    string
		dtype   ir.DType
		m, n, k int
		share   float64 // of the bf16 peak
	}{
		{chip: "v6e", dtype: ir.BFloat16, m: 512, n: 512, k: 512, share: 1},
		{chip: "v6e", dtype: ir.BFloat16, m: 512, n: 512, k: 128, share: 0.5},
		{chip: "v5e", dtype: ir.BFloat16, m: 512, n: 512, k: 128, share: 1},
		{chip: "v5e", dtype: ir.BFloat16, m: 2, n: 192, k: 128, share: 0.25 * 0.75},
		{chip: "v5e", dtype: ir.BFloat16, m: 256, n: 16, k: 128, share: 1},
		{chip: "v6e", dtype: ir.Int8, m: 512, n: 512, k: 512, share: 2},
		{chip: "v6e", dtype: ir.Float8E4M3FN, m: 512, n: 512, k: 512, share: 1},
		{chip: "v7x", dtype: ir.Float8E4M3FN, m: 512, n: 512, k: 512, share: 2},
		{chip: "v7x", dtype: ir.Int8, m: 512, n: 512, k: 512, share: 1},
	} {
		x, on := matmul(1, ir.Medium), hbm.Named(c.chip)
		x.Kernels[0].Stages[0].Loops = []int{c.m, c.n, c.k}
		x.Buffers[0].DType, x.Buffers[1].DType = c.dtype, c.dtype
		if w := measureKernel(x, 0, on); !near(w.MatrixFLOPs/w.MatrixSeconds, c.share*on.FLOPs) {
			t.Errorf("%+v reaches %v of the peak", c, w.MatrixFLOPs/w.MatrixSeconds/on.FLOPs)
		}
	}
}

func TestTheVectorUnitBoundsALongFormula(t *testing.T) {
	x := negateRows(64, 64)
	stage := &x.Kernels[0].Stages[0]
	for range 15 {
		stage.Code = append(stage.Code, ir.Instr{Prim: ir.Neg, Args: []int{len(stage.Code) - 1}})
	}
	starting := ideal()
	starting.KernelStart = 1e-6
	if got := price(starting, x, chip()); got.Bound != "compute" || !near(got.Parts.Elementwise, 1e-6+16*64*128/1e12) {
		t.Errorf("got %+v", got)
	}
}
