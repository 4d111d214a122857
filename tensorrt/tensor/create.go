package tensor

import (
	"github.com/gotpu/gotpu/dispatch"
)

// Zeros returns Float32 zeros.
func Zeros(shape ...int) *Tensor { return call("Zeros", "zeros", shape) }

// Ones returns Float32 ones.
func Ones(shape ...int) *Tensor { return call("Ones", "ones", shape) }

// Full repeats a number. A float gives Float32, an integer Int64, and a bool Bool.
func Full(value any, shape ...int) *Tensor { return call("Full", "full", shape, value) }

// Arange counts up to an end that is left out. It takes (end), (start, end) or
// (start, end, step), and gives Int64 unless one of them is a float.
func Arange(bounds ...any) *Tensor {
	switch len(bounds) {
	case 1:
		return call("Arange", "arange.start_step", 0, bounds[0])
	case 2, 3:
	default:
		dispatch.Fail("Arange", "it takes (end), (start, end) or (start, end, step), not %d arguments", len(bounds))
	}
	return call("Arange", "arange.start_step", append([]any{}, bounds...)...)
}

// ZerosLike returns zeros of t's shape, dtype and device.
func ZerosLike(t *Tensor) *Tensor { return call("ZerosLike", "zeros_like", t) }

// OnesLike returns ones of t's shape, dtype and device.
func OnesLike(t *Tensor) *Tensor { return call("OnesLike", "ones_like", t) }

// Eye returns the Float32 identity matrix of n rows.
func Eye(n int) *Tensor { return call("Eye", "eye", n) }

// Linspace returns count evenly spaced Float32 numbers, with both ends among them.
func Linspace(start, end float64, count int) *Tensor {
	return call("Linspace", "linspace", start, end, count)
}

// Rand draws Float32 numbers evenly from [0, 1).
func Rand(shape ...int) *Tensor { return call("Rand", "rand", shape) }

// Randn draws Float32 numbers from the standard normal distribution.
func Randn(shape ...int) *Tensor { return call("Randn", "randn", shape) }

// RandInt draws Int64 numbers evenly from low up to high, which is left out.
func RandInt(low, high int, shape ...int) *Tensor {
	return call("RandInt", "randint.low", low, high, shape)
}

// RandPerm returns the Int64 numbers below n, in a random order.
func RandPerm(n int) *Tensor { return call("RandPerm", "randperm", n) }

// Multinomial draws count indices for a vector of weights, or for each row of them.
// Without replacement, no index comes twice. Weights that are NaN, negative or all zero
// are an error by the next read.
func (t *Tensor) Multinomial(count int, replacement bool) *Tensor {
	return call("Multinomial", "multinomial", t, count, replacement)
}

// Seed restarts the random numbers, which are the same in every mode. They are
// not PyTorch's. A session starts as if seeded with 0.
func Seed(seed int) { dispatch.Seed(uint64(seed)) }
