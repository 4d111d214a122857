package ops

// This file has the activation functions. ATen gives most of them a backward op, such as silu_backward,
// which PyTorch's autograd calls directly. An entry here states the derivative once. That becomes the
// backward op, and the forward op's gradient calls it.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

// An activation is the entry of an elementwise op and of its backward op. A field that unary also has means the same here.
type activation struct {
	Schema string
	// Backward is the backward op's schema. Its first argument is the cotangent, and its second is the
	// forward op's self, or its result if that is named output. The rest are the forward op's, by name.
	Backward string
	InPlace  bool
	Numbers  core.NumberPolicy
	DType    dtype.Rule
	Lower    func(x Tensor) Tensor
	// Grad is the backward op. It gets the call, and that op's first two arguments in their Wide dtype.
	Grad func(c *Call, g, x Tensor) Tensor
}

func (a activation) ops() []Op {
	backward := Op{Schema: a.Backward}
	backward.Parse()
	cotangent, operand := backward.Params[0].Name, backward.Params[1].Name
	backward.Compose = func(c *Call) Tensor {
		d := dtype.Numeric(c.CommonType(cotangent, operand).DType)
		return a.Grad(c, c.Self().Wide(), c.Tensor(operand).Wide()).To(d)
	}

	saved := "self"
	if operand == "output" {
		saved = core.Result
	}
	callBackward := func(g Tensor, s *Saved) Tensor {
		rest := core.Keywords{}
		for _, p := range backward.Params[2:] {
			if p.Name == "self_is_result" {
				rest[p.Name] = false
			} else {
				rest[p.Name] = s.Get(p.Name)
			}
		}
		return g.Call(backward.Name, s.Tensor(saved), rest)
	}
	forward := unary{
		Schema:  a.Schema,
		InPlace: a.InPlace,
		Numbers: a.Numbers,
		DType:   a.DType,
		Lower:   a.Lower,
		Grads:   []Formula{wrt("self", saved, callBackward)},
	}.op()
	return []Op{forward, backward}
}

func activationOps() []Op {
	all := slices.Concat(sigmoidOps(), reluOps(), eluOps(), gluOps())
	for _, a := range slices.Concat(smoothActivations(), piecewiseActivations()) {
		all = append(all, a.ops()...)
	}
	return all
}

func smoothActivations() []activation {
	return []activation{
		{
			Schema:   "tanh(Tensor self)",
			Backward: "tanh_backward(Tensor grad_output, Tensor output)",
			InPlace:  true,
			DType:    dtype.Floating,
			Lower:    Tensor.Tanh,
			Grad:     func(_ *Call, g, y Tensor) Tensor { return g.Mul(y.Square().OneMinus().Conj()) },
		},
		{
			Schema:   "gelu(Tensor self, *, str approximate='none')",
			Backward: "gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none')",
			InPlace:  true,
			DType:    dtype.OnlyFloat,
			Lower:    gelu,
			Grad:     geluGrad,
		},
		{
			Schema:   "silu(Tensor self)",
			Backward: "silu_backward(Tensor grad_output, Tensor self)",
			InPlace:  true,
			DType:    dtype.OnlyFloat,
			Lower:    func(x Tensor) Tensor { return x.Div(x.Neg().Exp().Add(1)) },
			Grad: func(_ *Call, g, x Tensor) Tensor {
				s := x.Sigmoid()
				return g.Mul(s).Mul(x.Mul(s.OneMinus()).Add(1))
			},
		},
		{
			Schema:   "mish(Tensor self)",
			Backward: "mish_backward(Tensor grad_output, Tensor self)",
			InPlace:  true,
			DType:    dtype.OnlyFloat,
			Lower:    func(x Tensor) Tensor { return x.Mul(softplus(x).Tanh()) },
			Grad: func(_ *Call, g, x Tensor) Tensor {
				t := x.Softplus().Tanh()
				return g.Mul(t.Add(x.Mul(x.Sigmoid()).Mul(t.Square().OneMinus())))
			},
		},
		{
			Schema:   "softplus(Tensor self, Scalar beta=1, Scalar threshold=20)",
			Backward: "softplus_backward(Tensor grad_output, Tensor self, Scalar beta, Scalar threshold)",
			DType:    dtype.OnlyFloat,
			Lower: func(x Tensor) Tensor {
				scaled := timesUnlessOne(x, "beta")
				return scaled.Gt(x.Argument("threshold")).Where(x, softplus(scaled).Div(x.Argument("beta")))
			},
			Grad: func(c *Call, g, x Tensor) Tensor {
				scaled := x.Mul(c.Get("beta"))
				return scaled.Gt(c.Get("threshold")).Where(g, g.Mul(scaled.Sigmoid()))
			},
		},
	}
}

// softplus returns log(1 + eˣ), in a form that cannot overflow.
func softplus(x Tensor) Tensor { return x.Maximum(0).Add(x.Abs().Neg().Exp().Log1p()) }

// The approximate GELU is x/2 · (1 + tanh(√(2/π) · (x + geluCubic·x³))).
const (
	geluCubic     = 0.044715
	sqrtTwoOverPi = math.Sqrt2 / math.SqrtPi
)

func isApproximate(c *Call) bool { return c.Choice("approximate", "none", "tanh") == "tanh" }

func gelu(x Tensor) Tensor {
	if isApproximate(x.LoweredBy()) {
		return x.Mul(0.5).Mul(x.Add(x.Mul(x).Mul(x).Mul(geluCubic)).Mul(sqrtTwoOverPi).Tanh().Add(1))
	}
	return x.Mul(0.5).Mul(x.Mul(1 / math.Sqrt2).Erf().Add(1))
}

func geluGrad(c *Call, g, x Tensor) Tensor {
	if isApproximate(c) {
		t := x.Add(x.Pow(3).Mul(geluCubic)).Mul(sqrtTwoOverPi).Tanh()
		innerDerivative := x.Square().Mul(3 * geluCubic).Add(1).Mul(sqrtTwoOverPi)
		return g.Mul(t.Add(1).Add(x.Mul(t.Square().OneMinus()).Mul(innerDerivative)).Mul(0.5))
	}
	twiceCDF := x.Mul(1 / math.Sqrt2).Erf().Add(1)
	bell := x.Square().Mul(-0.5).Exp()
	return g.Mul(twiceCDF.Add(x.Mul(bell).Mul(sqrtTwoOverPi)).Mul(0.5))
}

func piecewiseActivations() []activation {
	return []activation{
		{
			Schema:   "threshold(Tensor self, Scalar threshold, Scalar value)",
			Backward: "threshold_backward(Tensor grad_output, Tensor self, Scalar threshold)",
			InPlace:  true,
			Numbers:  core.MustFit,
			DType:    dtype.Numeric,
			Lower:    func(x Tensor) Tensor { return x.Le(x.Argument("threshold")).Where(x.Argument("value"), x) },
			Grad:     func(c *Call, g, x Tensor) Tensor { return x.Le(c.Get("threshold")).Where(0, g) },
		},
		{
			Schema:   "leaky_relu(Tensor self, Scalar negative_slope=0.01)",
			Backward: "leaky_relu_backward(Tensor grad_output, Tensor self, Scalar negative_slope, bool self_is_result)",
			InPlace:  true,
			DType:    dtype.OnlyFloat,
			Lower:    func(x Tensor) Tensor { return x.Gt(0).Where(x, timesArgument(x, "negative_slope")) },
			Grad:     func(c *Call, g, x Tensor) Tensor { return x.Gt(0).Where(g, g.Mul(c.Get("negative_slope"))) },
		},
		{
			Schema:   "hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1)",
			Backward: "hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val)",
			InPlace:  true,
			Numbers:  core.MustFit,
			DType:    dtype.Numeric,
			Lower:    func(x Tensor) Tensor { return x.Maximum(x.Argument("min_val")).Minimum(x.Argument("max_val")) },
			Grad: func(c *Call, g, x Tensor) Tensor {
				return x.Le(c.Get("min_val")).Or(x.Ge(c.Get("max_val"))).Where(0, g)
			},
		},
		{
			Schema:   "hardsigmoid(Tensor self)",
			Backward: "hardsigmoid_backward(Tensor grad_output, Tensor self)",
			InPlace:  true,
			DType:    dtype.OnlyFloat,
			Lower:    hardSigmoid,
			Grad:     func(_ *Call, g, x Tensor) Tensor { return x.Abs().Lt(3).Where(g.Div(6), 0) },
		},
		{
			Schema:   "hardswish(Tensor self)",
			Backward: "hardswish_backward(Tensor grad_output, Tensor self)",
			InPlace:  true,
			DType:    dtype.OnlyFloat,
			Lower:    func(x Tensor) Tensor { return x.Mul(hardSigmoid(x)) },
			Grad: func(_ *Call, g, x Tensor) Tensor {
				return x.Le(-3).Where(0, x.Lt(3).Where(g.Mul(x.Div(3).Add(0.5)), g))
			},
		},
		{
			Schema:   "hardshrink(Tensor self, Scalar lambd=0.5)",
			Backward: "hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd)",
			DType:    dtype.OnlyFloat,
			Lower:    func(x Tensor) Tensor { return x.Abs().Le(x.Argument("lambd")).Where(0, x) },
			Grad:     shrinkGrad,
		},
		{
			Schema:   "softshrink(Tensor self, Scalar lambd=0.5)",
			Backward: "softshrink_backward(Tensor grad_output, Tensor self, Scalar lambd)",
			DType:    dtype.OnlyFloat,
			Lower: func(x Tensor) Tensor {
				clamped := x.Maximum(x.Argument("lambd").Neg()).Minimum(x.Argument("lambd"))
				return x.Sub(clamped)
			},
			Grad: shrinkGrad,
		},
	}
}

func hardSigmoid(x Tensor) Tensor { return x.Add(3).Maximum(0).Minimum(6).Div(6) }

func shrinkGrad(c *Call, g, x Tensor) Tensor { return x.Abs().Le(c.Get("lambd")).Where(0, g) }

func sigmoidOps() []Op {
	return []Op{
		unary{
			Schema:         "sigmoid(Tensor self)",
			Aliases:        "special_expit",
			InPlace:        true,
			DType:          dtype.Floating,
			Lower:          Tensor.Sigmoid,
			GradFromResult: func(g, y Tensor) Tensor { return g.Mul(y.OneMinus().Mul(y)) },
		}.op(),
		{
			Schema: "sigmoid_backward(Tensor grad_output, Tensor output)",
			Compose: func(c *Call) Tensor {
				g, y := c.Self(), c.Tensor("output").Wide()
				return g.Mul(y.OneMinus().Mul(y).Conj()).To(dtype.Floating(c.CommonType("grad_output", "output").DType))
			},
		},
		unary{
			Schema: "log_sigmoid(Tensor self)",
			DType:  dtype.OnlyFloat,
			Lower:  func(x Tensor) Tensor { return softplus(x.Neg()).Neg() },
			Grad:   func(g, x Tensor) Tensor { return g.Mul(x.Neg().Sigmoid()) },
		}.op(),
	}
}

func reluOps() []Op {
	return []Op{
		unary{
			Schema:  "relu(Tensor self)",
			InPlace: true,
			DType:   dtype.Numeric,
			Lower:   func(x Tensor) Tensor { return x.Maximum(0) },
			Grads:   []Formula{wrt("self", "result", func(g Tensor, s *Saved) Tensor { return thresholdBackward(g, s.Tensor("result"), 0) })},
		}.op(),
		{
			Schema:  "relu6(Tensor self)",
			InPlace: true,
			Compose: func(c *Call) Tensor { return c.Self().HardTanh(0, 6) },
		},
		{
			Schema:    "prelu(Tensor self, Tensor weight)",
			Autocast:  core.ToNarrow,
			Recompute: true,
			Compose: func(c *Call) Tensor {
				x, weight := c.Self(), c.Tensor("weight")
				need.SameDType(x.Type, weight.Type)
				if ir.Count(weight.Dims) == 1 {
					weight = weight.Reshape(nil)
				} else {
					weight = perChannel("the weight", weight, x.Type)
				}
				return x.Gt(0).Where(x.WideFloat(), x.WideFloat().Mul(weight.Wide())).To(x.DType)
			},
		},
	}
}

func thresholdBackward(g, x Tensor, threshold core.Operand) Tensor {
	return g.Call("threshold_backward", x, threshold)
}

// These are SELU's constants, from its definition.
const (
	seluAlpha = 1.6732632423543772
	seluScale = 1.0507009873554805
)

// eluOps writes out elu_backward, whose arguments are not in the order that an activation needs.
func eluOps() []Op {
	return []Op{
		unary{
			Schema:  "elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)",
			InPlace: true,
			DType:   dtype.OnlyFloat,
			Lower: func(x Tensor) Tensor {
				isPositive := x.Gt(0)
				negativePart := timesUnlessOne(timesUnlessOne(x, "input_scale").Expm1(), "alpha")
				return timesUnlessOne(isPositive.Where(x, negativePart), "scale")
			},
			Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
				return eluBackward(g, s.Tensor("self"), s.Number("alpha"), s.Number("scale"), s.Number("input_scale"))
			})},
		}.op(),
		{
			Schema: "elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, Tensor self_or_result)",
			Compose: func(c *Call) Tensor {
				g, x := c.Self().WideFloat(), c.Tensor("self_or_result").Wide()
				scale, inputScale := c.Real("scale"), c.Real("input_scale")
				// Below zero, the result is depth · (exp(inputScale·x) − 1).
				depth := c.Real("alpha") * scale
				var exponential Tensor
				if c.Bool("is_result") {
					exponential = x.Add(depth)
				} else {
					exponential = x.ClampMax(0).Mul(inputScale).Exp().Mul(depth)
				}
				return g.Mul(x.Le(0).Where(exponential.Mul(inputScale), scale)).To(c.Self().DType)
			},
		},
		{
			Schema:  "selu(Tensor self)",
			InPlace: true,
			Compose: func(c *Call) Tensor { return elu(c.Self(), seluAlpha, seluScale, 1) },
		},
		{
			Schema:  "celu(Tensor self, Scalar alpha=1.0)",
			InPlace: true,
			Compose: func(c *Call) Tensor { return elu(c.Self(), c.Real("alpha"), 1, 1/c.Real("alpha")) },
		},
	}
}

func elu(x Tensor, alpha, scale, inputScale core.Operand) Tensor {
	return x.Call("elu", alpha, scale, inputScale)
}

// eluBackward takes elu's input as x.
func eluBackward(g, x Tensor, alpha, scale, inputScale core.Operand) Tensor {
	return g.Call("elu_backward", alpha, scale, inputScale, false, x)
}

func gluOps() []Op {
	return []Op{
		{
			Schema:    "glu(Tensor self, int dim=-1)",
			Recompute: true,
			Compose: func(c *Call) Tensor {
				l, dim := layoutAndDim(c)
				x := c.Self().WideFloat()
				if l.Dims[dim]%2 != 0 {
					fault.Fail("dimension %d of %v cannot be halved", dim, l.Type)
				}
				half := l.Dims[dim] / 2
				return x.Narrow(dim, 0, half).Mul(x.Narrow(dim, half, half).Sigmoid()).To(l.DType)
			},
		},
		backwardOf("glu", "glu_backward(Tensor grad_output, Tensor self, int dim)"),
	}
}
