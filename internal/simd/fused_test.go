package simd

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd/internal/vector"
)

func sameBits(a, b float32) bool {
	return math.Float32bits(a) == math.Float32bits(b) || a != a && b != b
}

// A loopCase is an expression over rows of inputs at every pace, and what its routines make of them.
type loopCase struct {
	Expression
	rows, cols int
	inputs     [][]byte
	result     Term
	want       []float32
}

var loopDTypes = []ir.DType{ir.Float32, ir.Float32, ir.BFloat16, ir.Bool}

func newLoopCase(r *rand.Rand, steps int, tame bool) *loopCase {
	c := &loopCase{rows: 1 + r.IntN(3), cols: 1 + r.IntN(150)}
	n := c.rows * c.cols
	var terms []Term
	var values [][]float32
	for i := range 1 + r.IntN(10) {
		x, pace := samples(r, n), []Pace{Each, Each, PerRow, Uniform}[r.IntN(4)]
		seen, d := make([]float32, n), loopDTypes[r.IntN(len(loopDTypes))]
		for j := range x {
			if tame { // or most folds would be NaNs
				x[j] = r.Float32()
			}
		}
		data := ir.Type{DType: d, Dims: []int{n}}.NewBytes()
		ir.Encode(data, d, 0, 1, x)
		ir.Decode(x, d, data, 0, 1)
		for j := range x {
			seen[j] = x[map[Pace]int{Each: j, PerRow: j - j%c.cols}[pace]]
		}
		terms, values, c.inputs = append(terms, c.Input(i, pace, d)), append(values, seen), append(c.inputs, data)
	}
	terms, values = append([]Term{c.Number(0.75)}, terms...), append([][]float32{slices.Repeat([]float32{0.75}, n)}, values...)
	for range steps {
		p, y := vector.Primitives[r.IntN(len(vector.Primitives))], make([]float32, n)
		which := []int{len(terms) - 1, r.IntN(len(terms)), r.IntN(len(terms))}
		r.Shuffle(p.Arity(), func(i, j int) { which[i], which[j] = which[j], which[i] })
		Lookup(p)(y, values[which[0]], values[which[1]], values[which[2]])
		term := c.Apply(p, []Term{terms[which[0]], terms[which[1]], terms[which[2]]}[:p.Arity()]...)
		if r.IntN(6) == 0 {
			term = c.RoundBF16(term)
			RoundBF16(y, y)
		}
		terms, values = append(terms, term), append(values, y)
	}
	c.result, c.want = terms[len(terms)-1], values[len(values)-1]
	return c
}

func TestALoopGivesItsRoutinesBits(t *testing.T) {
	r, frame := rand.New(rand.NewPCG(5, 6)), NewFrame()
	for trial := range 1200 {
		c, fold := newLoopCase(r, trial%41, r.IntN(2) == 0), []ir.Prim{ir.Copy, ir.Copy, ir.Add, ir.Max, ir.Min}[trial%5]
		d := ir.Float32
		if fold == ir.Copy {
			d = loopDTypes[r.IntN(len(loopDTypes))]
		}
		switch d {
		case ir.BFloat16:
			c.result = c.RoundBF16(c.result)
			RoundBF16(c.want, c.want)
		case ir.Bool:
			c.result = c.Apply(ir.Lt, c.result, c.Number(0.5))
			Lookup(ir.Lt)(c.want, c.want, slices.Repeat([]float32{0.5}, len(c.want)), nil)
		}
		var loop *Loop
		var want []float32
		for row := range slices.Chunk(c.want, c.cols) {
			switch fold {
			case ir.Copy:
				loop, want = c.Store(c.result, d), append(append(want, row...), 1)
			case ir.Add:
				loop, want = c.Fold(fold, c.result), append(want, Sum(row), 1)
			default:
				loop, want = c.Fold(fold, c.result), append(want, Extreme(fold, row), 1)
			}
		}
		if (loop != nil) != canInstall {
			t.Fatalf("trial %d has the loop %v", trial, loop)
		}
		if !best.fuses {
			return
		}
		got, stored := slices.Repeat([]float32{1}, len(want)), ir.Type{DType: d, Dims: []int{len(want)}}.NewBytes()
		ir.Encode(stored, d, 0, 1, got)
		frame.Point(0, stored, len(stored)/c.rows)
		for i, x := range c.inputs {
			frame.Point(1+i, x, len(x)/c.rows)
		}
		loop.Run(frame, c.rows, c.cols, nil)
		ir.Decode(got, d, stored, 0, 1)
		runtime.KeepAlive(c)
		if !slices.EqualFunc(got, want, sameBits) {
			t.Fatalf("trial %d, %v:\n got %v\nwant %v", trial, fold, got, want)
		}
	}
}

func TestMovesAgreeWithPlainLoops(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	for trial := range 300 {
		n, rows := r.IntN(50), 1+r.IntN(4)
		x := samples(r, 200)
		halves, plain, back, plainBack := make([]byte, 2*n+2), make([]byte, 2*n+2), make([]float32, n), make([]float32, n)
		Encode(halves, ir.BFloat16, 1, 1, x[:n])
		ir.Encode(plain, ir.BFloat16, 1, 1, x[:n])
		Decode(back, ir.BFloat16, halves, 1, 1)
		ir.Decode(plainBack, ir.BFloat16, plain, 1, 1)

		offsets := make([]int, n)
		for j := range offsets {
			offsets[j] = j - 2 + trial%2*r.IntN(40)
			if r.IntN(5) == 0 {
				offsets[j] = -1
			}
		}
		got, want := samples(r, rows*n), make([]float32, rows*n)
		Gather(got, n, x, 30, rows, offsets)
		portable().gather(want, n, x, 30, rows, offsets)
		if !slices.EqualFunc(back, plainBack, sameBits) || !slices.EqualFunc(got, want, sameBits) {
			t.Fatalf("trial %d: %v, not %v; %v, not %v", trial, back, plainBack, got, want)
		}
	}
}
