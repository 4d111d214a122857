package emulated

import (
	"math"
	"math/bits"
	"math/cmplx"
)

// A fourier is the tables for transforms of one length. A length that is no power
// of two becomes a convolution of one that is (Bluestein, 1970), so that even a
// prime takes n log n steps.
type fourier struct {
	n, size int
	roots   []complex128 // of unity, the first size/2
	// chirp and filter are nil for a power of two.
	chirp, filter []complex128
	pause         func()
}

func paddedLength(n int) int {
	if n&(n-1) == 0 {
		return n
	}
	return 1 << bits.Len(uint(2*n-1))
}

func newFourier(n int, pause func()) *fourier {
	f := &fourier{n: n, size: paddedLength(n), pause: pause}
	turns := func(count int, numerator func(k int) uint64, denominator int) []complex128 {
		table := make([]complex128, count)
		for k := range table {
			if k%tile == 0 {
				pause()
			}
			table[k] = cmplx.Rect(1, -2*math.Pi*float64(numerator(k))/float64(denominator))
		}
		return table
	}
	f.roots = turns(f.size/2, func(k int) uint64 { return uint64(k) }, f.size)
	if f.size == n {
		return f
	}
	f.chirp = turns(n, func(k int) uint64 {
		hi, lo := bits.Mul64(uint64(k), uint64(k))
		return bits.Rem64(hi, lo, uint64(2*n))
	}, 2*n)
	f.filter = make([]complex128, f.size)
	for k, z := range f.chirp {
		z = cmplx.Conj(z) / complex(float64(f.size), 0)
		f.filter[k], f.filter[(f.size-k)%f.size] = z, z
	}
	f.radix2(f.filter)
	return f
}

// transform replaces the first n of size values with their transform.
func (f *fourier) transform(x []complex128) {
	if f.chirp == nil {
		f.radix2(x)
		return
	}
	for k, z := range f.chirp {
		x[k] *= z
	}
	clear(x[f.n:])
	f.radix2(x)
	for k, z := range f.filter {
		x[k] = cmplx.Conj(x[k] * z)
	}
	f.radix2(x)
	for k, z := range f.chirp {
		x[k] = cmplx.Conj(x[k]) * z
	}
}

func (f *fourier) radix2(x []complex128) {
	shift := 65 - bits.Len(uint(f.size))
	for i := range x {
		if j := int(bits.Reverse64(uint64(i)) >> shift); i < j {
			x[i], x[j] = x[j], x[i]
		}
	}
	for half := 1; half < f.size; half *= 2 {
		f.pause()
		step := f.size / (2 * half)
		for start := 0; start < f.size; start += 2 * half {
			low, high := x[start:][:half], x[start+half:][:half]
			for k := range low {
				turned := high[k] * f.roots[k*step]
				low[k], high[k] = low[k]+turned, low[k]-turned
			}
		}
	}
}
