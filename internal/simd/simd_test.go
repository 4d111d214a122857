package simd

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

// samples mixes special values, ordinary ones and arbitrary bit patterns.
func samples(r *rand.Rand, n int) []float32 {
	inf := float32(math.Inf(1))
	special := []float32{0, -1 / inf, 1, -1, inf, -inf, inf - inf, math.MaxFloat32, 1e-45, 1e-39, 88.7, 88.8, -87.5, -103.5, -200}
	x := make([]float32, n)
	for i := range x {
		switch r.IntN(8) {
		case 0:
			x[i] = special[r.IntN(len(special))]
		case 1, 2:
			x[i] = math.Float32frombits(r.Uint32())
		default:
			x[i] = float32(r.NormFloat64() * math.Pow(4, float64(r.IntN(7)-3)))
		}
	}
	return x
}

// ulps is the number of floats from a to b.
func ulps(a, b float32) int64 {
	if a != a || b != b {
		return pick[int64](a != a && b != b, 0, math.MaxInt64)
	}
	d := int64(math.Float32bits(a)) - int64(math.Float32bits(b))
	return max(d, -d)
}

func TestAssemblyAgreesWithPortable(t *testing.T) {
	want := portable()
	allowed := map[ir.Prim]int64{ir.Exp: 1, ir.Log: 2, ir.Tanh: 3, ir.Erf: 1, ir.Expm1: 2, ir.Log1p: 2, ir.Sin: 2, ir.Cos: 2}
	r := rand.New(rand.NewPCG(1, 2))
	for _, impl := range supported() {
		for _, n := range []int{0, 1, 7, 8, 9, 31, 32, 45, 100_003} {
			a, b, c := samples(r, n), samples(r, n), samples(r, n)
			check := func(name string, allowed int64, f, reference Func) {
				got, expected := make([]float32, n+1), make([]float32, n)
				f(got[:n], a, b, c)
				reference(expected, a, b, c)
				for i := range expected {
					if ulps(got[i], expected[i]) > allowed {
						t.Fatalf("%s %s(%g, %g) = %g, want %g", impl.name, name, a[i], b[i], got[i], expected[i])
					}
				}
				if got[n] != 0 {
					t.Fatalf("%s %s wrote past %d elements", impl.name, name, n)
				}
			}
			for p, f := range impl.prims {
				if f != nil {
					check(p.String(), allowed[p], f, want.prims[p])
				}
			}
			check("roundBF16", 0, unary(impl.roundBF16), unary(want.roundBF16))
			check("fill", 0, func(d, _, _, _ []float32) { impl.fill(d, 3) }, func(d, _, _, _ []float32) { want.fill(d, 3) })
			for i := range a {
				a[i] = float32(r.NormFloat64())
			}
			if groups := a[:n&^31]; impl.sumLanes(Lanes{1}, groups) != want.sumLanes(Lanes{1}, groups) {
				t.Errorf("%s sums %d elements differently", impl.name, n)
			}
		}
	}
}

func randomMatrix(r *rand.Rand, d ir.DType, rows, cols int) Matrix {
	strides := [][2]int{{cols + 1, 1}, {1, rows}, {2 * cols, 2}, {0, 1}}[r.IntN(4)]
	x := make([]float32, 3+rows*strides[0]+cols*strides[1])
	for i := range x {
		x[i] = float32(r.NormFloat64())
	}
	m := Matrix{make([]byte, len(x)*d.Size()), d, 3, strides[0], strides[1]}
	ir.Encode(m.Data, d, 0, 1, x)
	return m
}

func (m Matrix) at(i, j int) float64 {
	var x [1]float64
	ir.Decode(x[:], m.DType, m.Data, m.From(i, j).First, 1)
	return x[0]
}

func TestMatMulAtEachPrecision(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	var w Workspace
	tolerance := map[ir.Precision]float64{ir.Medium: 0x1p-7, ir.High: 0x1p-15, ir.Highest: 0x1p-20, ir.PlainFloat: 0x1p-20}
	for trial := range 300 {
		m, n, k, level := 1+r.IntN([]int{40, 5}[r.IntN(2)]), 1+r.IntN(80), []int{0, 1, 13, 8, 64, 300}[r.IntN(6)], ir.Precision(trial%4)
		d := []ir.DType{ir.Float32, ir.Float32, ir.BFloat16}[r.IntN(3)]
		a, b := randomMatrix(r, d, m, k), randomMatrix(r, d, k, n)
		want := make([]float32, m*n)
		w.matMul(portable(), want, n, &a, &b, m, n, k, level, nil)
		for _, impl := range supported() {
			got, finished := samples(r, m*n), 0
			w.matMul(impl, got, n, &a, &b, m, n, k, level, func(lo, hi int) { finished += hi - lo })
			for e := range got {
				var exact, scale float64
				for l := range k {
					exact += a.at(e/n, l) * b.at(l, e%n)
					scale += math.Abs(a.at(e/n, l) * b.at(l, e%n))
				}
				if !(math.Abs(float64(got[e])-exact) <= tolerance[level]*scale) || level != ir.PlainFloat && got[e] != want[e] || finished != m {
					t.Fatalf("%s %dx%dx%d level %d: %g, portable %g, exact %g", impl.name, m, n, k, level, got[e], want[e], exact)
				}
			}
		}
	}
}

// lying is a Matrix of f32 as Patches.
type lying struct {
	Matrix
	k int
}

func (l lying) Columns(from, most int) (data []float32, offsets []int32, fresh bool) {
	for k := from; k < min(from+most, l.k); k++ {
		offsets = append(offsets, int32(k*l.ColStride))
	}
	return append(slices.Clone(ir.As[float32](l.Data)), make([]float32, FilterUnit)...), offsets, true
}

func TestEveryWayToMultiplyGivesTheSameBits(t *testing.T) {
	r := rand.New(rand.NewPCG(13, 14))
	var w Workspace
	for trial := range 24 {
		m, n, k, level := 1+trial*7%36, 1+r.IntN(70), []int{1, 7, 30, 263}[trial%4], []ir.Precision{ir.Medium, ir.Medium, ir.High}[trial%3]
		a, b := randomMatrix(r, ir.Float32, m, k), randomMatrix(r, ir.Float32, k, n)
		want, starts := make([]float32, m*n), make([]int32, m)
		w.matMul(portable(), want, n, &a, &b, m, n, k, level, nil)
		check := func(way string, got []float32, stride int) {
			for i := range m {
				if !slices.EqualFunc(got[i*stride:][:n], want[i*n:][:n], sameBits) {
					t.Fatalf("%s, %dx%dx%d at level %d: row %d differs", way, m, n, k, level, i)
				}
			}
		}
		for i := range starts {
			starts[i] = int32(a.From(i, 0).First)
		}
		for _, impl := range supported() {
			got, stride := w.convolve(impl, lying{a, k}, starts, &b, n, k, level)
			check(impl.name+" sliding", got, stride)
			turned, stride := w.filter(impl, lying{a, k}, int(starts[m-1])+1, &b, min(n, 5), k, level)
			for i := range m * min(n, 5) {
				if row, col := i%m, i/m; !sameBits(turned[col*stride+int(starts[row])], want[row*n+col]) {
					t.Fatalf("%s filtering, %dx%dx%d at level %d: row %d differs", impl.name, m, n, k, level, row)
				}
			}
		}
		if HasWeights() && level == ir.Medium {
			got, kept := make([]float32, m*n), make(Weights, WeightsType(n, k).Bytes()/4)
			w.PackWeights(kept, &b, n, k)
			for _, impl := range supported() {
				if impl.byWeights != nil {
					clear(got)
					w.byWeights(impl, got, n, &a, kept, m, n, k)
					check(impl.name+" by weights", got, n)
				}
			}
		}
	}
}

func TestInfinitySurvivesSplitting(t *testing.T) {
	a, b := Matrix{make([]byte, 4), ir.Float32, 0, 1, 1}, Matrix{make([]byte, 4), ir.Float32, 0, 1, 1}
	ir.As[float32](a.Data)[0], ir.As[float32](b.Data)[0] = float32(math.Inf(1)), 1.003
	for level := range ir.PlainFloat + 1 {
		c := []float32{0}
		new(Workspace).MatMul(c, 1, &a, &b, 1, 1, 1, level, nil)
		if !math.IsInf(float64(c[0]), 1) {
			t.Errorf("level %d gives %g", level, c[0])
		}
	}
}

func BenchmarkMatMulOneCore(b *testing.B) {
	const size = 1024
	x := Matrix{make([]byte, 4*size*size), ir.Float32, 0, size, 1}
	Fill(ir.As[float32](x.Data), 1)
	c := Aligned[float32](size * size)
	var w Workspace
	for _, impl := range supported() {
		b.Run(fmt.Sprint(impl.name), func(b *testing.B) {
			for b.Loop() {
				w.matMul(impl, c, size, &x, &x, size, BlockCols, size, ir.Medium, nil)
			}
			b.ReportMetric(2*size*size*BlockCols*float64(b.N)/b.Elapsed().Seconds()/1e9, "GFLOP/s")
		})
	}
}
