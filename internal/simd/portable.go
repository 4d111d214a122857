package simd

import (
	"math"

	"github.com/gotpu/gotpu/internal/ir"
)

// Real is a type in which tiles are computed.
type Real interface{ float32 | float64 | int64 }

// Portable returns the plain Go routine for an elementwise primitive whose
// operands and result are all of type T, or nil if there is none.
func Portable[T Real](p ir.Prim) func(dst, a, b, c []T) {
	if p == ir.Floor { // which is one instruction, unless it is called through a variable
		return func(dst, a, _, _ []T) { each(dst, a, a, func(x, _ T) T { return T(math.Floor(float64(x))) }) }
	}
	if f := realFunctions[p]; f != nil {
		return func(dst, a, _, _ []T) {
			for i := range dst {
				dst[i] = T(f(float64(a[i])))
			}
		}
	}
	switch p {
	case ir.Add, ir.Sub, ir.Mul:
		return arithmetic[T](p)
	case ir.Neg:
		return func(dst, a, _, _ []T) { each(dst, a, a, func(x, _ T) T { return -x }) }
	case ir.Abs:
		return func(dst, a, _, _ []T) { each(dst, a, a, func(x, _ T) T { return max(x, -x) }) }
	case ir.Div:
		return func(dst, a, b, _ []T) { each(dst, a, b, divide) }
	case ir.Rem:
		return func(dst, a, b, _ []T) { each(dst, a, b, remainder) }
	case ir.Pow, ir.Atan2:
		f := map[ir.Prim]func(x, y float64) float64{ir.Pow: math.Pow, ir.Atan2: math.Atan2}[p]
		return func(dst, a, b, _ []T) {
			each(dst, a, b, func(x, y T) T { return T(f(float64(x), float64(y))) })
		}
	case ir.And, ir.Or, ir.Xor, ir.ShiftLeft, ir.ShiftRight:
		f, _ := any(bitwise(p)).(func(dst, a, b, c []T))
		return f
	case ir.Max:
		return func(dst, a, b, _ []T) { each(dst, a, b, func(x, y T) T { return pick(x > y || x != x, x, y) }) }
	case ir.Min:
		return func(dst, a, b, _ []T) { each(dst, a, b, func(x, y T) T { return pick(x < y || x != x, x, y) }) }
	}
	return nil
}

var realFunctions = map[ir.Prim]func(float64) float64{
	ir.Sqrt: math.Sqrt, ir.Exp: math.Exp, ir.Log: math.Log,
	ir.Tanh: math.Tanh, ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Tan: math.Tan,
	ir.Round: math.RoundToEven, ir.Expm1: math.Expm1, ir.Log1p: math.Log1p,
	ir.Erf: math.Erf, ir.Erfc: math.Erfc, ir.ErfInv: math.Erfinv,
}

func bitwise(p ir.Prim) func(dst, a, b, c []int64) {
	f := map[ir.Prim]func(x, y int64) int64{
		ir.And:        func(x, y int64) int64 { return x & y },
		ir.Or:         func(x, y int64) int64 { return x | y },
		ir.Xor:        func(x, y int64) int64 { return x ^ y },
		ir.ShiftLeft:  func(x, y int64) int64 { return x << uint64(y) },
		ir.ShiftRight: func(x, y int64) int64 { return x >> uint64(y) },
	}[p]
	return func(dst, a, b, _ []int64) { each(dst, a, b, f) }
}

// arithmetic spells out the commonest loops, which then need no call per element.
func arithmetic[T Real](p ir.Prim) func(dst, a, b, c []T) {
	return func(dst, a, b, _ []T) {
		a, b = a[:len(dst)], b[:len(dst)]
		switch p {
		case ir.Add:
			for i := range dst {
				dst[i] = a[i] + b[i]
			}
		case ir.Sub:
			for i := range dst {
				dst[i] = a[i] - b[i]
			}
		default:
			for i := range dst {
				dst[i] = a[i] * b[i]
			}
		}
	}
}

func divide[T Real](x, y T) T {
	if isInteger := T(1)/2 == 0; isInteger && y == 0 {
		return -1
	}
	return x / y
}

func remainder[T Real](x, y T) T {
	switch isInteger := T(1)/2 == 0; {
	case !isInteger:
		return T(math.Mod(float64(x), float64(y)))
	case y == 0:
		return x
	}
	return T(int64(x) % int64(y))
}

// Compare returns the plain Go routine for a comparison.
func Compare[T Real](p ir.Prim) func(dst []float32, a, b []T) {
	return func(dst []float32, a, b []T) {
		a, b = a[:len(dst)], b[:len(dst)]
		// An index needs no branch, which data would mispredict.
		answers := [2]float32{0, 1}
		if p == ir.Ne {
			answers = [2]float32{1, 0}
		}
		switch p {
		case ir.Lt:
			for i := range dst {
				dst[i] = answers[bit(a[i] < b[i])]
			}
		case ir.Le:
			for i := range dst {
				dst[i] = answers[bit(a[i] <= b[i])]
			}
		default:
			for i := range dst {
				dst[i] = answers[bit(a[i] == b[i])]
			}
		}
	}
}

func bit(holds bool) (n uint8) {
	if holds {
		n = 1
	}
	return n & 1
}

// Select takes a's element where the condition is not 0, and b's elsewhere.
func Select[T Real](dst []T, condition []float32, a, b []T) {
	for i := range dst {
		dst[i] = pick(condition[i] != 0, a[i], b[i])
	}
}

func each[T Real](dst, a, b []T, f func(x, y T) T) {
	for i := range dst {
		dst[i] = f(a[i], b[i])
	}
}

func pick[T Real](first bool, x, y T) T {
	if first {
		return x
	}
	return y
}

func portable() *routines {
	r := &routines{
		name:  "portable",
		prims: map[ir.Prim]Func{ir.Select: Select[float32]},
		roundBF16: func(dst, a []float32) {
			for i := range dst {
				dst[i] = math.Float32frombits(uint32(ir.ToBFloat16(a[i])) << 16)
			}
		},
		fill: func(dst []float32, x float32) {
			for i := range dst {
				dst[i] = x
			}
		},
		sumLanes: func(lanes Lanes, a []float32) Lanes {
			for i, x := range a {
				lanes[i&31] += x
			}
			return lanes
		},
		roughSum: portableRoughSum,
		threefry: portableThreefry,
	}
	for p := ir.Neg; p < ir.Select; p++ {
		if p.IsCompare() {
			r.prims[p] = binary(Compare[float32](p))
		} else {
			r.prims[p] = Portable[float32](p)
		}
	}
	return r.multiplyBy(2, 4, portableKernel, portableSlide)
}

func portableKernel(c []float32, stride int, a, b []float32, depth int, add bool) {
	top, bottom := (*[4]float32)(c), (*[4]float32)(c[stride:])
	if !add {
		*top, *bottom = [4]float32{}, [4]float32{}
	}
	t0, t1, t2, t3, u0, u1, u2, u3 := top[0], top[1], top[2], top[3], bottom[0], bottom[1], bottom[2], bottom[3]
	for k, x := range a[:depth] {
		y, row := a[panelStride+k], (*[4]float32)(b[4*k:])
		t0, t1, t2, t3 = t0+x*row[0], t1+x*row[1], t2+x*row[2], t3+x*row[3]
		u0, u1, u2, u3 = u0+y*row[0], u1+y*row[1], u2+y*row[2], u3+y*row[3]
	}
	*top, *bottom = [4]float32{t0, t1, t2, t3}, [4]float32{u0, u1, u2, u3}
}
