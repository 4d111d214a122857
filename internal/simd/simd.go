// Package simd holds the emulator's float32 routines: in assembly where the
// processor has AVX2 and FMA, or NEON, and in portable Go elsewhere.
//
// An element's result never depends on its position, on the slice's length or on
// the number of threads, which is what lets the modes agree bit for bit. The
// portable and the assembly routines agree exactly, except for transcendental functions
// and unrounded matrix products, which may differ in the last places.
package simd

//go:generate go run ./gen -out simd_amd64.s -stubs stubs_amd64.go -pkg simd

import "github.com/gotpu/gotpu/internal/ir"

// A Func sets dst from the same elements of its operands; those past its arity
// are ignored. An operand may be dst itself, but must not otherwise overlap it.
// Comparisons give 0 or 1, which is also what Select reads.
type Func func(dst, a, b, c []float32)

// routines is one implementation of everything here.
type routines struct {
	name      string
	prims     map[ir.Prim]Func
	roundBF16 func(dst, a []float32)
	fill      func(dst []float32, x float32)
	sumLanes  func(lanes Lanes, a []float32) Lanes
	roughSum  func(a []float32) float32
	threefry  Func

	kernel     kernel
	rows, cols int
	// slide is the same for slideRows of Patches.
	slide slider
	// filter adds to dst what follows each offset in a, times its weight. Those are a step apart.
	filter func(dst, a []float32, offsets []int32, weights []float32, step int)

	// The rest are only quicker ways, and may be missing.
	short        kernel          // a kernel of RowUnit rows
	rounding     packer          // of f32, to bf16
	byWeights    []weightsKernel // in the order of their rows
	prefetch     func(data []byte)
	pairUp       func(dst []uint32, src []float32)
	packers      map[ir.DType]packer
	thin         map[thinKind]thinKernel
	widen        func(dst []float32, src []uint16)
	widenBytes   func(dst []float32, src []byte)
	narrow       func(dst []uint16, src []float32)
	gather8      func(dst []float32, dstStride int, src []float32, srcStride, count int, offsets [8]int32, first int, even bool)
	extremeLanes func(p ir.Prim, a []float32) [8]float32
	// fuses is set if an Expression can become machine code.
	fuses bool
}

// A kernel sets or adds to some tiles of c, side by side, the products of a packed panel of A with panels of B that are a step apart.
type (
	kernel func(c []float32, stride int, a, b []float32, depth int, add bool, tiles, step int)
	slider func(c []float32, stride int, a, b []float32, depth int, add bool, starts *[slideRows]int, offsets []int32, tiles, step int)
)

// multiplyBy sets the kernels from routines for one tile.
func (r *routines) multiplyBy(rows, cols int, plain func([]float32, int, []float32, []float32, int, bool),
	sliding func([]float32, int, []float32, []float32, int, bool, *[slideRows]int, []int32),
) *routines {
	r.rows, r.cols, r.filter = rows, cols, portableFilter
	r.kernel = func(c []float32, stride int, a, b []float32, depth int, add bool, tiles, step int) {
		for t := range tiles {
			plain(c[t*cols:], stride, a, b[t*step:], depth, add)
		}
	}
	r.slide = func(c []float32, stride int, a, b []float32, depth int, add bool, starts *[slideRows]int, offsets []int32, tiles, step int) {
		for t := range tiles {
			sliding(c[t*cols:], stride, a, b[t*step:], depth, add, starts, offsets)
		}
	}
	return r
}

// A packer moves blocks of one dtype into panels. The source's stride is in bytes.
type packer struct {
	copy16, transpose8 func(dst []float32, dstStride int, src []byte, srcStride, count int)
}

// best is the fastest implementation that this processor can run.
var best = supported()[0]

// Lookup returns the routine for an elementwise primitive, or nil if it has none.
func Lookup(p ir.Prim) Func { return best.prims[p] }

// RoundBF16 rounds each element of a to the nearest bfloat16.
func RoundBF16(dst, a []float32) { best.roundBF16(dst, a[:len(dst)]) }

// Fill sets every element to x.
func Fill(dst []float32, x float32) { best.fill(dst, x) }

func unary(f func(dst, a []float32)) Func {
	return func(dst, a, _, _ []float32) { f(dst, a[:len(dst)]) }
}

// wave completes a routine that leaves large angles as they are.
func wave(quick func(dst, a []float32), exact func(float64) float64) Func {
	return func(dst, a, _, _ []float32) {
		quick(dst, a[:len(dst)])
		for i, x := range dst {
			if x*x > 2 {
				dst[i] = float32(exact(float64(x)))
			}
		}
	}
}

func binary(f func(dst, a, b []float32)) Func {
	return func(dst, a, b, _ []float32) { f(dst, a[:len(dst)], b[:len(dst)]) }
}
