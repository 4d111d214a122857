package vector

import "math"

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const (
	ln2High = 355.0 / 512
	ln2Low  = math.Ln2 - ln2High
)

// polynomial evaluates coefficients, highest first, at x.
func (p *Program) polynomial(x Value, coefficients ...float64) Value {
	y := p.Number(coefficients[0])
	for _, c := range coefficients[1:] {
		y = p.do(MulAdd, y, x, p.Number(c))
	}
	return y
}

// splitExp returns m and n with exp(kx) = 2ⁿ(1 + km), where k is 1 or 2. The integer n + bias is in the
// low bits of the second. Unless it is to be exact for a large n, it takes ln 2 in one part.
func (p *Program) splitExp(x Value, k, bias float64, exact bool) (m, n Value) {
	magic := p.Number(0x1.8p23 + bias) // among whose neighbours only integers lie
	n = p.do(MulAdd, x, p.Number(k*math.Log2E), magic)
	whole, parts := p.do(Sub, n, magic), []float64{math.Ln2}
	if exact {
		parts = []float64{ln2High, ln2Low}
	}
	for _, part := range parts {
		x = p.do(NegMulAdd, whole, p.Number(part/k), x)
	}
	// A minimax fit of (exp r − 1 − r) / r² up to |r| = ln 2 / 2.
	fit := []float64{0.00138663396, 0.0083680125, 0.041667603, 0.166665271, 0.49999997}
	for i := range fit {
		fit[i] *= math.Pow(k, float64(len(fit)-i))
	}
	return p.do(MulAdd, p.polynomial(x, fit...), p.do(Mul, x, x), x), n
}

// The clamps below name the bound first, so that a NaN passes.
func (p *Program) exp(x Value) Value {
	m, n := p.splitExp(p.do(Min, p.Number(89), x), 1, 2*127, true)
	// Two factors reach the results that overflow or are subnormal.
	half := p.Emit(ShiftRight, 1, n)
	scale := p.Emit(ShiftLeft, 23, half)
	y := p.do(Mul, p.do(MulAdd, m, scale, scale), p.Emit(ShiftLeft, 23, p.do(SubInts, n, half)))
	// Clamping a masked score would make it underflow, which is slow.
	return p.do(And, y, p.Emit(Compare, notLess, x, p.Number(-105)))
}

// tanh x = e / (e + 1) with e = (exp(2x) − 1) / 2, which stays accurate near 0.
func (p *Program) tanh(x Value) Value {
	m, n := p.splitExp(p.do(Min, p.Number(10), p.abs(x)), 2, 127, false)
	scale := p.Emit(ShiftLeft, 23, n)
	e := p.do(MulAdd, m, scale, p.do(MulAdd, scale, p.Number(0.5), p.Number(-0.5)))
	return p.signOf(x, p.do(Div, e, p.do(Add, e, p.Number(1))))
}

// The polynomials are least-squares fits: of erf(x)/x − 1 in x² up to 1, and of
// log erfc x in x − 1 up to 4, where erf rounds to 1.
func (p *Program) erf(x Value) Value {
	size := p.do(Min, p.Number(4), p.abs(x))
	m, n := p.splitExp(p.polynomial(p.do(Sub, size, p.Number(1)), 0.000131959344, -0.00159620512, 0.00955531123, -0.0412958059, -0.84316947, -2.63896263, -1.84960557), 1, 127, false)
	scale := p.Emit(ShiftLeft, 23, n)
	far := p.do(Sub, p.Number(1), p.do(MulAdd, m, scale, scale))
	near := p.polynomial(p.do(Mul, size, size), 7.88249711e-05, -0.000801885499, 0.00518931194, -0.0268543288, 0.112835975, -0.376126269, 0.128379166)
	near = p.do(MulAdd, near, size, size)
	return p.signOf(x, p.choose(p.Emit(Compare, less, size, p.Number(1)), near, far))
}

// With x = 2ᵏ(1 + f) and s = f / (2 + f), log(1 + f) = 2 artanh s.
func (p *Program) log(x Value) Value {
	rootHalf, subnormal := p.Number(math.Sqrt2/2), p.Emit(Compare, less, x, p.Number(0x1p-126))
	shifted := p.do(SubInts, p.choose(subnormal, p.do(Mul, x, p.Number(0x1p23)), x), rootHalf)
	k := p.do(Sub, p.do(ToFloat, p.Emit(ShiftRightSigned, 23, shifted)), p.do(And, subnormal, p.Number(23)))
	f := p.do(Sub, p.do(AddInts, p.do(And, shifted, p.bits(0x7fffff)), rootHalf), p.Number(1))
	s := p.do(Div, f, p.do(Add, f, p.Number(2)))
	square := p.do(Mul, s, s)
	y := p.do(MulAdd, p.do(MulSub, p.polynomial(square, 2.0/9, 2.0/7, 2.0/5, 2.0/3), square, f), s, f)
	y = p.do(MulAdd, k, p.Number(ln2High), p.do(MulAdd, k, p.Number(ln2Low), y))
	y = p.choose(p.Emit(Compare, less, x, p.bits(infinity)), y, x)
	y = p.choose(p.Emit(Compare, equal, x, p.Number(0)), p.bits(signBit|infinity), y)
	return p.choose(p.Emit(Compare, less, x, p.Number(0)), p.bits(quietNaN), y)
}

func (p *Program) expm1(x Value) Value {
	m, n := p.splitExp(p.do(Max, p.Number(-20), p.do(Min, p.Number(89), x)), 1, 126, true)
	half := p.Emit(ShiftLeft, 23, n) // of 2ⁿ, which may itself overflow
	y := p.do(MulAdd, m, half, p.do(Sub, half, p.Number(0.5)))
	return p.choose(p.Emit(Compare, less, p.abs(x), p.Number(0x1p-25)), x, p.do(Add, y, y))
}

// log1p puts back, to first order, what adding 1 has lost.
func (p *Program) log1p(x Value) Value {
	u := p.do(Add, x, p.Number(1))
	lost := p.do(Div, p.do(Sub, x, p.do(Sub, u, p.Number(1))), u)
	y := p.do(Add, p.log(u), p.do(And, lost, p.Emit(Compare, equal, lost, lost)))
	return p.choose(p.Emit(Compare, equal, u, p.Number(1)), x, y)
}

func (p *Program) round(x Value) Value {
	size, whole := p.abs(x), p.Number(0x1p23) // from which on there are only integers
	return p.choose(p.Emit(Compare, less, size, whole), p.signOf(x, p.do(Sub, p.do(Add, size, whole), whole)), x)
}

func (p *Program) floor(x Value) Value {
	nearest := p.round(x)
	return p.do(Sub, nearest, p.do(And, p.Emit(Compare, less, x, nearest), p.Number(1)))
}

// maxAngle is where three parts of π/2 are no longer enough.
const maxAngle = 1 << 16

// wave is the sine of x and some quarter turns. From maxAngle on it is x itself.
func (p *Program) wave(x Value, quarters float64) Value {
	r, magic := p.abs(x), p.Number(0x1.8p23+quarters)
	small, n := p.Emit(Compare, less, r, p.Number(maxAngle)), p.do(MulAdd, r, p.Number(2/math.Pi), magic)
	whole := p.do(Sub, n, magic)
	for _, part := range []float64{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50} {
		r = p.do(NegMulAdd, whole, p.Number(part), r)
	}
	// The polynomials are minimax fits up to π/4.
	square := p.do(Mul, r, r)
	sine := p.do(MulAdd, p.do(Mul, p.polynomial(square, -0.000195139393, 0.00833215099, -0.166666538), square), r, r)
	cosine := p.polynomial(square, 2.44316252e-05, -0.00138873036, 0.0416666456, -0.5, 1)
	sign := p.Emit(ShiftLeft, 30, n)
	if quarters == 0 {
		sign = p.do(Xor, sign, x)
	}
	y := p.do(Xor, p.choose(p.Emit(ShiftLeft, 31, n), cosine, sine), p.do(And, sign, p.bits(signBit)))
	return p.choose(small, y, x)
}
