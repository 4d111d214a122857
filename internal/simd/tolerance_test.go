package simd

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

// Each is the first that the tolerance after its own allows.
var intolerable = [...]float32{OnlyFinite: float32(math.Inf(-1)), MinusInf: float32(math.Inf(1)), Infinities: float32(math.NaN())}

func TestARoughSumMissesNothing(t *testing.T) {
	for _, impl := range supported() {
		for n := 1; n < 150; n++ {
			values := slices.Repeat([]float32{2}, n+1)
			values[n] = intolerable[Infinities]
			if sum := impl.roughSum(values[:n]); sum != float32(2*n) {
				t.Fatalf("%s adds %d twos up to %v", impl.name, n, sum)
			}
			for i := range n {
				values[i] = intolerable[i%len(intolerable)]
				sum, least := float64(impl.roughSum(values[:n])), Tolerance(i%len(intolerable))+1
				if (least - 1).Allows(sum) || !least.Allows(sum) {
					t.Fatalf("%s gives %v with %v at %d of %d", impl.name, sum, values[i], i, n)
				}
				values[i] = 2
			}
		}
	}
}

// The loop overwrites its input with 1/x, which is also infinite in the lanes past the end of a row.
func TestAGuardStopsBeforeTheInputIsGone(t *testing.T) {
	if !Fuses(ir.Div) {
		return
	}
	r, frame := rand.New(rand.NewPCG(3, 4)), NewFrame()
	for trial := range 3000 {
		d, rows, cols := []ir.DType{ir.Float32, ir.BFloat16}[trial%2], 1+r.IntN(3), 1+r.IntN(90)
		var e Expression
		loop := e.StoreGuarded(e.Apply(ir.Div, e.Number(1), e.Input(0, Each, d)), d)
		tolerance, kind, at := Tolerance(r.IntN(4)), Tolerance(r.IntN(3)), r.IntN(rows*cols)
		values, data := slices.Repeat([]float32{4}, rows*cols), ir.Type{DType: d, Dims: []int{rows, cols}}.NewBytes()
		values[at] = 1 / intolerable[kind]
		ir.Encode(data, d, 0, 1, values)
		frame.Point(0, data, cols*d.Size())
		frame.Point(1, data, cols*d.Size())
		Tolerate(frame, tolerance)
		done := loop.Run(frame, rows, cols, nil)
		runtime.KeepAlive(data)
		if stops := tolerance <= kind; stops && (done > at || done <= at-32) || !stops && done != rows*cols {
			t.Fatalf("with tolerance %d and %v at %d of %d×%d, it does %d", tolerance, intolerable[kind], at, rows, cols, done)
		}
		ir.Decode(values, d, data, 0, 1)
		for i, x := range values {
			if i != at && (i < done && x != 0.25 || i >= done && x != 4) {
				t.Fatalf("after %d of %d×%d, element %d is %v", done, rows, cols, i, x)
			}
		}
	}
}
