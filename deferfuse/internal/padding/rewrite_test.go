package padding

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/internal/backend/backendtest"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestPaddingChangesNoValue(t *testing.T) {
	// Each case gets [[-1 -2] [-3 -4] [-5 -6]]. It is computed so that its padding holds 10.
	ones := []int{1, 1}
	squares := (&ir.Pool{Size: []int{2, 2}, Stride: ones, Dilation: ones, Padding: []int{0, 0}, Spread: ones}).Attr()
	for name, c := range map[string]struct {
		result  func(b builder, x int) int
		scalars []ir.Number
		want    []float64
	}{
		"sum":     {want: []float64{-9, -12}, result: func(b builder, x int) int { return b.Reduce(ir.ReduceSum, x, 0) }},
		"product": {want: []float64{720}, result: func(b builder, x int) int { return b.Reduce(ir.ReduceProd, x, 0, 1) }},
		"maximum": {want: []float64{-1, -3, -5}, result: func(b builder, x int) int { return b.Reduce(ir.ReduceMax, x, 1) }},
		"matmul":  {want: []float64{35, 44, 44, 56}, result: func(b builder, x int) int { return b.Dot(b.Transpose(x, 1, 0), x) }},
		"reshape": {want: []float64{-1, -3, -5, -2, -4, -6}, result: func(b builder, x int) int { return b.Reshape(b.Transpose(x, 1, 0), 6) }},
		"slice":   {scalars: []ir.Number{1}, want: []float64{-3, -4, -5, -6}, result: func(b builder, x int) int { return b.Slice(x, 0, 2, 1) }},
		"concatenation": {want: []float64{-1, -2, -3, -4, -5, -6, 1, 2, 3, 4, 5, 6}, result: func(b builder, x int) int {
			return b.Concat(0, x, b.Map(ir.Neg, x))
		}},
		"update": {scalars: []ir.Number{0}, want: []float64{9, 9, -3, -4, 9, 9}, result: func(b builder, x int) int {
			return b.Add(ir.UpdateSlice, f32(3, 2), []int{0, 2}, x, b.Scalar(irtest.S64()), b.Const(f32(2, 2), 9))
		}},
		"update from a computed start": {want: []float64{-1, -2, 9, 9, -5, -6}, result: func(b builder, x int) int {
			return b.Add(ir.UpdateSlice, f32(3, 2), []int{0, 1}, x, b.Map(ir.Neg, b.Const(irtest.S64(), -1)), b.Const(f32(1, 2), 9))
		}},
		"sums of windows": {want: []float64{-10, -6, -18, -10, -11, -6}, result: func(b builder, x int) int {
			return b.Add(ir.PoolSum, f32(3, 2), squares, x)
		}},
		"maxima of windows": {want: []float64{-1, -2, -3, -4, -5, -6}, result: func(b builder, x int) int {
			return b.Add(ir.PoolMax, f32(3, 2), squares, x)
		}},
		"winners of windows": {want: []float64{3, 3, 5, 5, 5, 5}, result: func(b builder, x int) int {
			return b.Add(ir.PoolArgMax, irtest.S64(3, 2), squares, b.Map(ir.Neg, x))
		}},
		"sending to the winners": {want: []float64{0, 0, 0, -3, 0, -18}, result: func(b builder, x int) int {
			return b.Add(ir.PoolScatter, f32(3, 2), squares, b.Map(ir.Neg, x), x)
		}},
		"descending sort": {want: []float64{0, 1, 2, 0, 1, 2}, result: func(b builder, x int) int {
			return b.Add(ir.ArgSort, irtest.S64(2, 3), []int{1}, b.Transpose(x, 1, 0))
		}},
		"gather past the end": {want: []float64{-5, -6}, result: func(b builder, x int) int {
			return b.Add(ir.Gather, f32(1, 2), []int{0}, x, b.Const(irtest.S64(1, 2), 5))
		}},
		"scatter that adds": {want: []float64{-9, -12}, result: func(b builder, x int) int {
			return b.Add(ir.ScatterAdd, f32(1, 2), []int{0}, b.Const(f32(1, 2), 0), b.Const(irtest.S64(3, 2), 0), x)
		}},
		"scatter that sets": {want: []float64{-5, -6}, result: func(b builder, x int) int {
			return b.Add(ir.ScatterSet, f32(1, 2), []int{0}, b.Const(f32(1, 2), 0), b.Const(irtest.S64(3, 2), 0), x)
		}},
	} {
		for dim := range 2 {
			t.Run(fmt.Sprint(name, " along ", dim), func(t *testing.T) {
				var b irtest.Builder
				x := b.Map(ir.Add, b.Param(f32(3, 2)), b.Const(f32(3, 2), 10))
				g := b.Return(t, c.result(&b, x))
				padded := Pad(g, c.scalars, markFirst(dim, 8))
				if err := padded.Verify(); err != nil {
					t.Fatal(err)
				}
				device := emulated.New()
				program := backendtest.Load(t, device, padded.Link(fusion.Compile(padded.Graph)))
				got := backendtest.Run(t, device, program, g, padded.Scalars, []float64{-11, -12, -13, -14, -15, -16})
				if !slices.Equal(got[0], c.want) {
					t.Errorf("got %v, want %v, from\n%s", got[0], c.want, irtest.FormatGraph(padded.Graph))
				}
			})
		}
	}
}
