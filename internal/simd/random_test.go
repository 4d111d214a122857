package simd

import (
	"math/rand/v2"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

func TestEveryImplementationDrawsThreefrysBits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, impl := range supported() {
		for _, n := range []int{0, 1, 7, 8, 33, 128, 129, 512} {
			key0, key1, counter, want := make([]int64, n), make([]int64, n), make([]int64, n), make([]int64, n)
			for i := range n {
				key0[i], key1[i], counter[i] = int64(int32(random.Uint32())), int64(int32(random.Uint32())), int64(int32(random.Uint32()))
				want[i] = int64(int32(ir.Threefry(uint32(key0[i]), uint32(key1[i]), uint32(counter[i]))))
			}
			impl.randomBits(counter, key0, key1, counter)
			for i, got := range counter {
				if got != want[i] {
					t.Fatalf("%s: element %d of %d is %d, want %d", impl.name, i, n, got, want[i])
				}
			}
		}
	}
}
