package core

// No graph or backend has a complex dtype. A lowered complex tensor is two real ones, as it is on a
// TPU, and each primitive on it is written here in primitives on those parts.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

type parts struct {
	re, im *Tensor
	// interleaved is the real array that the parts came from, if they came from one.
	interleaved *Tensor
}

// Complex makes a lowered complex tensor of two real ones.
func Complex(re, im *Tensor) *Tensor {
	t := ir.Type{DType: dtype.Complex(re.DType), Dims: re.Dims}
	return &Tensor{Type: t, ctx: re.ctx, call: re.call, parts: &parts{re: re, im: im}}
}

// Polar is Complex for a radius and an angle.
func Polar(radius, angle *Tensor) *Tensor {
	return Complex(radius.Mul(angle.Cos()), angle.Not().Where(angle, radius.Mul(angle.Sin())))
}

// Real returns the real part, which for a real x is x.
func (x *Tensor) Real() *Tensor {
	switch {
	case !x.IsLowered():
		return x.Call("real")
	case x.parts == nil:
		return x
	}
	return x.parts.re
}

// Imag returns the imaginary part. A stored x must be complex.
func (x *Tensor) Imag() *Tensor {
	switch {
	case !x.IsLowered():
		return x.Call("imag")
	case x.parts == nil:
		return x.Constant(0)
	}
	return x.parts.im
}

// ViewAsComplex takes a real tensor whose last dimension holds the two parts.
func (x *Tensor) ViewAsComplex() *Tensor {
	if !x.IsLowered() {
		return x.Call("view_as_complex")
	}
	last := x.Rank() - 1
	part := func(i int) *Tensor { return x.Window(last, &i, 1, 1).Reshape(x.Dims[:last]) }
	z := Complex(part(0), part(1))
	z.parts.interleaved = x
	return z
}

// ViewAsReal undoes ViewAsComplex.
func (x *Tensor) ViewAsReal() *Tensor {
	if !x.IsLowered() {
		return x.Call("view_as_real")
	}
	if x.parts.interleaved != nil {
		return x.parts.interleaved
	}
	t, last := shape.AsReal(x.Type), x.Rank()
	column := shape.Resized(t.Dims, last, 1)
	return x.call.Record(ir.Concat, t.DType, t.Dims, []int{last}, x.Real().Reshape(column), x.Imag().Reshape(column))
}

// actsOnEachPart reports whether a primitive treats the real and the imaginary parts alike, and apart.
func actsOnEachPart(p ir.Prim) bool {
	switch p {
	case ir.Copy, ir.Neg, ir.Add, ir.Sub, ir.Select, ir.Gather, ir.ScatterSet, ir.ScatterAdd, ir.UpdateSlice, ir.Concat, ir.ReduceSum, ir.ScanSum:
		return true
	}
	return p.IsLayout()
}

func (c *Call) recordComplex(p ir.Prim, d ir.DType, dims, attr []int, args []*Tensor) *Tensor {
	record := func(args ...*Tensor) *Tensor { return c.Record(p, d.Part(), dims, attr, args...) }
	switch {
	case actsOnEachPart(p):
		re, im := slices.Clone(args), slices.Clone(args)
		for i, arg := range args {
			if arg.parts != nil {
				re[i], im[i] = arg.Real(), arg.Imag()
			}
		}
		return Complex(record(re...), record(im...))
	case p == ir.Mul || p.IsProduct():
		x, y := args[0].parts, args[1].parts
		return Complex(record(x.re, y.re).Sub(record(x.im, y.im)), record(x.re, y.im).Add(record(x.im, y.re)))
	case p == ir.Convert:
		return convertComplex(args[0], d)
	case len(args) == 1:
		return unaryComplex(p, args[0])
	case len(args) == 2:
		return binaryComplex(p, args[0], args[1])
	}
	dtype.RefuseComplex()
	return nil
}

func convertComplex(x *Tensor, d ir.DType) *Tensor {
	re, im := x.Real(), x.Imag()
	switch {
	case d == ir.Bool:
		return re.To(d).Or(im.To(d))
	case d.IsComplex():
		return Complex(re.To(d.Part()), im.To(d.Part()))
	}
	return re.To(d)
}

func unaryComplex(p ir.Prim, x *Tensor) *Tensor {
	re, im := x.Real(), x.Imag()
	switch p {
	case ir.Exp:
		return Polar(re.Exp(), im)
	case ir.Log:
		return Complex(x.Abs().Log(), im.Atan2(re))
	case ir.Sqrt:
		return Polar(x.Abs().Sqrt(), im.Atan2(re).Mul(0.5))
	case ir.Sin:
		return Complex(re.Sin().Mul(im.Cosh()), re.Cos().Mul(im.Sinh()))
	case ir.Cos:
		return Complex(re.Cos().Mul(im.Cosh()), re.Sin().Mul(im.Sinh()).Neg())
	}
	dtype.RefuseComplex()
	return nil
}

func binaryComplex(p ir.Prim, x, y *Tensor) *Tensor {
	switch p {
	case ir.Eq:
		return x.Real().Eq(y.Real()).And(x.Imag().Eq(y.Imag()))
	case ir.Ne:
		return x.Eq(y).Not()
	case ir.Div:
		return divideComplex(x, y)
	case ir.Pow:
		// The product is taken in double precision, since Exp magnifies its rounding.
		power := x.To(ir.Complex128).Log().Mul(y.To(ir.Complex128)).Exp().To(x.DType)
		return y.Not().Where(1, x.Not().And(y.Real().Gt(0)).Where(x, power))
	}
	dtype.RefuseComplex()
	return nil
}

// divideComplex scales the divisor first, so that the squares of its parts cannot overflow.
func divideComplex(x, y *Tensor) *Tensor {
	a, b := x.Real(), x.Imag()
	scale := y.Real().Abs().Maximum(y.Imag().Abs())
	isZero := scale.Not()
	u := isZero.Where(1, y.Real().Div(scale))
	v := isZero.Where(y.Imag(), y.Imag().Div(scale))
	size := u.Square().Add(v.Square()).Mul(scale)
	return Complex(a.Mul(u).Add(b.Mul(v)).Div(size), b.Mul(u).Sub(a.Mul(v)).Div(size))
}
