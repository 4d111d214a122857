package tensor_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func ExampleTensor_GroupedMatMul() {
	rows := tensor.From([][]float32{{1}, {2}, {3}, {4}})
	matrices := tensor.From([][][]float32{{{10}}, {{100}}, {{1000}}})
	fmt.Println(rows.GroupedMatMul(matrices, tensor.From([]int{2, 2, 3})).Float64s())
	// Output: [10 20 3000 0]
}

// groupByGroup is GroupedMatMul with a MatMul for each group.
func groupByGroup(rows, matrices *tensor.Tensor, ends []int) *tensor.Tensor {
	var parts []*tensor.Tensor
	start := 0
	for group, end := range ends {
		parts = append(parts, rows.Slice(0, start, end).MatMul(matrices.Select(0, group)))
		start = end
	}
	return tensor.Cat(0, parts...).Pad(0, 0, 0, 0, rows.Size(0)-start)
}

// withGradients returns a product, and the gradients of its operands.
func withGradients(rows, matrices *tensor.Tensor, multiply func(rows, matrices *tensor.Tensor) *tensor.Tensor) (all []float64) {
	rows, matrices = rows.Detach().RequireGrad(), matrices.Detach().RequireGrad()
	y := multiply(rows, matrices)
	y.Sin().Sum().Backward()
	return slices.Concat(y.Float64s(), rows.Grad().Float64s(), matrices.Grad().Float64s())
}

func wantWithin(t *testing.T, what string, got, want []float64, tolerance float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %d elements, want %d", what, len(got), len(want))
	}
	for i := range want {
		if !(math.Abs(got[i]-want[i]) <= tolerance*(1+math.Abs(want[i]))) {
			t.Fatalf("%s, element %d: got %v, want %v", what, i, got[i], want[i])
		}
	}
}

func TestAGroupedMatMulHasTheBitsOfItsGroupsMatMuls(t *testing.T) {
	ends := []int{0, 1, 4, 4, 150, 167}
	for _, c := range []struct {
		mode, precision string
		dtype           tensor.DType
	}{
		{mode: "fuse", precision: "medium", dtype: tensor.Float32},
		{mode: "strict", precision: "highest", dtype: tensor.Float32},
		{mode: "debug", precision: "medium", dtype: tensor.BFloat16},
		{mode: "fuse", precision: "high", dtype: tensor.Float16},
		{mode: "fuse", precision: "medium", dtype: tensor.Float64},
	} {
		start(t, "mode", c.mode, "precision", c.precision)
		rows, matrices := tensor.Randn(170, 72).Cast(c.dtype), tensor.Randn(6, 131, 72).Cast(c.dtype)
		got := withGradients(rows, matrices, func(x, w *tensor.Tensor) *tensor.Tensor { return x.GroupedMatMul(w.Transpose(1, 2), tensor.From(ends)) })
		wanted := withGradients(rows, matrices, func(x, w *tensor.Tensor) *tensor.Tensor { return groupByGroup(x, w.Transpose(1, 2), ends) })
		wantWithin(t, fmt.Sprint(c), got, wanted, 0)
	}
}

func TestAGroupedMatMulOfNothing(t *testing.T) {
	start(t, "mode", "fuse")
	none := tensor.Zeros(0).Cast(tensor.Int32)
	want(t, tensor.Ones(2, 3).GroupedMatMul(tensor.Ones(0, 3, 1), none).Float64s(), "[0 0]")
	want(t, tensor.Ones(2, 0).GroupedMatMul(tensor.Ones(1, 0, 1), tensor.From([]int{2})).Float64s(), "[0 0]")
	want(t, tensor.Ones(2, 0).GroupedMatMul(tensor.Ones(0, 1), tensor.From([]int{0})).Float64s(), "[0 0]")
	want(t, mixByRouting(tensor.Ones(0, 3), tensor.Zeros(0, 2).Cast(tensor.Int64), tensor.Ones(4, 3, 5)).Type(), "f32[0,5]")
}

func TestBadGroupsAndChoices(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		rows, matrices := tensor.Ones(4, 3), tensor.Ones(2, 3, 5)
		for group, cases := range [][][]int{{{-1, 2}, {5, 5}, {1 << 32, 4}}, {{3, 2}, {0, 5}}} {
			for _, ends := range cases {
				message := fmt.Sprint("must rise from 0 to at most 4, and that of group ", group)
				wantError(t, func() { rows.GroupedMatMul(matrices, tensor.From(ends)).Float64s() }, "GroupedMatMul", message)
			}
		}
		ends := tensor.From([]int{1, 4})
		wantError(t, func() { rows.GroupedMatMul(matrices, tensor.From([]int{4})) }, "has 2 matrices, and there are ends for 1 groups")
		wantError(t, func() { rows.GroupedMatMul(matrices, ends.Cast(tensor.Float32)) }, "a vector of Int32 or Int64")
		wantError(t, func() { rows.GroupedMatMul(matrices, nil) }, "it needs the ends of the groups")
		wantError(t, func() { rows.T().GroupedMatMul(matrices, ends) }, "inner sizes differ")
		wantError(t, func() { rows.Cast(tensor.BFloat16).GroupedMatMul(matrices, ends) }, "dtypes differ")

		chosen := tensor.From([][]int{{0}, {1}, {2}, {0}})
		wantError(t, func() { mixByRouting(rows, chosen, matrices).Float64s() }, "Route", "2, which is out of bounds for size 2")
		r := tensor.Route(chosen.Clamp(0, 1), matrices)
		wantError(t, func() { r.Dispatch(tensor.Ones(5, 3)) }, "a row for each of the 4 tokens")
		wantError(t, func() { r.Linear(tensor.Ones(5, 3), matrices, nil) }, "as Dispatch gives them")
		wantError(t, func() { r.Linear(rows, matrices, tensor.Ones(5)) }, "does not match the matrices")
		wantError(t, func() { r.Combine(rows, tensor.Ones(4, 2)) }, "one for each choice")
		wantError(t, func() { new(tensor.Routing).Dispatch(rows) }, "make one with tensor.Route")
	})
}

func mixByRouting(x, chosen, matrices *tensor.Tensor) *tensor.Tensor {
	r := tensor.Route(chosen, matrices)
	return r.Combine(r.Linear(r.Dispatch(x), matrices, nil), chosen.Add(1).Cast(x.DType()))
}

// mixByIndexing is the same with a copy of a matrix for each choice.
func mixByIndexing(x, chosen, matrices *tensor.Tensor) *tensor.Tensor {
	return tensor.Einsum("ti,tkio,tk->to", x, matrices.Index(chosen), chosen.Add(1).Cast(x.DType()))
}

func TestRoutingUnderABoundSharesExecutables(t *testing.T) {
	start(t, "mode", "fuse", "precision", "highest")
	matrices := tensor.Randn(5, 6, 3).RequireGrad()
	step := func(mix func(x, chosen, matrices *tensor.Tensor) *tensor.Tensor) func([]*tensor.Tensor) []*tensor.Tensor {
		return func(in []*tensor.Tensor) []*tensor.Tensor {
			x := in[0].Detach().RequireGrad()
			_, chosen := x.Narrow(1, 0, 5).TopK(1, 2)
			y := mix(x, chosen, matrices)
			grads := tensor.Gradients(y.Sin().Sum(), x, matrices)
			return []*tensor.Tensor{tensor.Cat(0, y.Sum(0), grads[0].Sum(0), grads[1].Flatten(0, -1)).Detach()}
		}
	}
	compiled := tensor.Compile(step(mixByRouting))
	for i, length := range []int{9, 10, 13, 31} {
		x := tensor.Randn(length, 6)
		wanted := step(mixByIndexing)([]*tensor.Tensor{x})[0].Float64s()
		x.Float64s()
		before := profiler.CacheAfterCompiles().Compiles
		wantWithin(t, fmt.Sprint(length), compiled.Call(x.Bound(0, 32))[0].Float64s(), wanted, 1e-5)
		if got := profiler.CacheAfterCompiles().Compiles - before; i > 0 && got > 0 {
			t.Errorf("%d compiles at length %d: %v", got, length, misses())
		}
	}
}

func TestAutocastNarrowsGroupedProducts(t *testing.T) {
	start(t)
	rows, matrices := tensor.Ones(2, 3), tensor.Ones(2, 3, 5).RequireGrad()
	tensor.Autocast(tensor.BFloat16, func() {
		want(t, rows.GroupedMatMul(matrices, tensor.From([]int{1, 2})).Type(), "bf16[2,5]")
		r := tensor.Route(tensor.From([][]int{{1}, {1}}), matrices)
		y := r.Linear(r.Dispatch(rows), matrices, tensor.Ones(2, 5))
		want(t, y.Type(), "bf16[2,5]")
		y.Sum().Backward()
	})
	want(t, matrices.Grad().Sum(1, 2), "f32[2] [0 30]")
}

// packedStack returns FP4 matrices with a scale for every 16 elements, and with so many global scales.
func packedStack(globals int, dims ...int) *tensor.Tensor {
	random := func(high int, dims ...int) *tensor.Tensor { return tensor.RandInt(1, high, dims...) }
	elements := random(128, dims[1], dims[2]/2).Cast(tensor.Uint8).Add(random(128, dims[0], 1, dims[2]/2).Cast(tensor.Uint8))
	scales, global := random(9, dims[0], dims[1], dims[2]/16).Cast(tensor.Float8E4M3FN), random(9, globals).Cast(tensor.Float32)
	packing := dispatch.Packing{Type: ir.Type{DType: ir.Float32, Dims: dims}, Block: []int{1, 1, 16}}
	return (*tensor.Tensor)((*dispatch.Handle)(elements).Unpack("w", packing, (*dispatch.Handle)(scales), (*dispatch.Handle)(global)))
}

func TestPackedExpertsGiveWhatDecodedOnesDo(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		for _, globals := range []int{1, 4, 8, 16} {
			packed := packedStack(globals, 8, 4, 32).Transpose(1, 2)
			results := func(x, chosen, matrices *tensor.Tensor) *tensor.Tensor {
				x = x.Detach().RequireGrad()
				y := mixByRouting(x, chosen, matrices)
				return tensor.Cat(1, y, tensor.Gradients(y.Sin().Sum(), x)[0]).Detach()
			}
			compiled := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{results(in[0], in[1], packed)} })
			for _, tokens := range []int{3, 3, 3, 9} {
				x, chosen := tensor.Randn(tokens, 32), tensor.RandInt(0, 8, tokens, 2)
				wanted := results(x, chosen, packed.Clone()).Float64s()
				wantWithin(t, fmt.Sprint(globals, " global scales, compiled"), compiled.Call(x, chosen)[0].Float64s(), wanted, 0)
				wantWithin(t, fmt.Sprint(globals, " global scales"), results(x, chosen, packed).Float64s(), wanted, 0)
			}
		}
	})
}

func TestALargePackedStackIsDecodedInPieces(t *testing.T) {
	start(t, "mode", "fuse")
	const side = 1024
	packed := packedStack(1, 25, side, side).Transpose(1, 2)
	decoded := packed.Clone()
	for _, tokens := range []int{9, 40} {
		x, chosen := tensor.Randn(tokens, side), tensor.RandInt(0, 25, tokens, 2)
		wantWithin(t, fmt.Sprint(tokens), mixByRouting(x, chosen, packed).Float64s(), mixByRouting(x, chosen, decoded).Float64s(), 0)
	}
}

func TestPackedExpertsAreNotAllInHBMAtOnce(t *testing.T) {
	const experts, side = 128, 1024
	const decodedExpert = 4 * side * side
	for tokens, atOnce := range map[int]int64{1: 2, 256: experts / 8} {
		start(t, "backend", "dry")
		packed := packedStack(experts, experts, side, side).Transpose(1, 2)
		x, chosen := tensor.Ones(tokens, side), tensor.RandInt(0, experts, tokens, 2)
		tpu.Synchronize()
		before := profiler.HBMAfterGC().LiveBytes
		dispatch.Current().BeginCell("mix")
		mixByRouting(x, chosen, packed)
		if grown := profiler.PeakAfterGC().Bytes - before; grown <= 0 || grown > atOnce*decodedExpert/2 {
			t.Errorf("%d tokens took as much as %.1f decoded experts, and the %d that a product reads must stay packed", tokens, float64(grown)/decodedExpert, atOnce)
		}
	}
}
