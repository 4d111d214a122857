package simd

import (
	"math"

	"github.com/gotpu/gotpu/internal/ir"
)

// RandomBits computes that primitive, for 32-bit integers that are held in 64 bits. An operand may be dst itself.
func RandomBits(dst, key0, key1, counter []int64) { best.randomBits(dst, key0, key1, counter) }

func (r *routines) randomBits(dst, key0, key1, counter []int64) {
	// The routines take slices of floats, and here only their bits matter.
	const block = 128
	var words [3][block]float32
	for start := 0; start < len(dst); start += block {
		n := min(block, len(dst)-start)
		for operand, from := range [][]int64{key0, key1, counter} {
			to := words[operand][:n]
			for i, x := range from[start:][:n] {
				to[i] = math.Float32frombits(uint32(x))
			}
		}
		results := words[2][:n]
		r.threefry(results, words[0][:n], words[1][:n], results)
		for i, x := range results {
			dst[start+i] = int64(int32(math.Float32bits(x)))
		}
	}
}

func portableThreefry(dst, key0, key1, counter []float32) {
	for i := range dst {
		bits := ir.Threefry(math.Float32bits(key0[i]), math.Float32bits(key1[i]), math.Float32bits(counter[i]))
		dst[i] = math.Float32frombits(bits)
	}
}
