package ops

import (
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

// An activation is an elementwise op, whose gradient is its backward op.
type activation struct {
	// schema is the op's. backward is its backward op's, whose second argument is the
	// input or the result, and whose others come from the op's by name.
	schema, backward string
	rule             dtype.Rule
	f                func(x Tensor) Tensor
	// slope multiplies g by the derivative. Both it and x have their Wide dtype.
	slope func(c *Call, g, x Tensor) Tensor
}

func (a activation) ops() []Op {
	backward := Op{Schema: a.backward}
	backward.Parse()
	name, params := backward.Name, backward.Params
	read := "self"
	if params[1].Name == "output" {
		read = "result"
	}
	forward := unary(a.schema, a.rule, a.f, wrt("self", read, func(g Tensor, s *Saved) Tensor {
		given := core.Keywords{}
		for _, p := range params[2:] {
			if given[p.Name] = s.Get(p.Name); p.Kind == "bool" {
				given[p.Name] = false
			}
		}
		return g.Call(name, s.Tensor(read), given)
	}))
	forward.InPlace = !strings.HasPrefix(a.schema, "soft") && !strings.HasPrefix(a.schema, "hardshrink")
	return []Op{forward, {Schema: a.backward, Compose: func(c *Call) Tensor {
		d := dtype.Numeric(c.CommonType(params[0].Name, params[1].Name).DType)
		return a.slope(c, c.Self().Wide(), c.Tensor(params[1].Name).Wide()).To(d)
	}}}
}

func softplus(x Tensor) Tensor { return x.Maximum(0).Add(x.Abs().Neg().Exp().Log1p()) }

func hardSigmoid(x Tensor) Tensor {
	return x.Add(3).Maximum(x.Constant(0)).Minimum(x.Constant(6)).Div(x.Constant(6))
}

const geluCubic, geluScale = 0.044715, math.Sqrt2 / math.SqrtPi

func activations() []activation {
	return []activation{{
		"tanh", "tanh_backward(Tensor grad_output, Tensor output)", dtype.Floating, prim(ir.Tanh),
		func(_ *Call, g, y Tensor) Tensor { return g.Mul(y.Square().OneMinus().Conj()) },
	}, {
		"threshold(Tensor self, Scalar threshold, Scalar value)", "threshold_backward(Tensor grad_output, Tensor self, Scalar threshold)", dtype.Numeric,
		func(x Tensor) Tensor { return x.Le(x.Argument("threshold")).Where(x.Argument("value"), x) },
		func(c *Call, g, x Tensor) Tensor { return x.Le(c.Get("threshold")).Where(0, g) },
	}, {
		"leaky_relu(Tensor self, Scalar negative_slope=0.01)",
		"leaky_relu_backward(Tensor grad_output, Tensor self, Scalar negative_slope, bool self_is_result)", dtype.OnlyFloat,
		func(x Tensor) Tensor { return x.Gt(0).Where(x, timesArgument(x, "negative_slope")) },
		func(c *Call, g, x Tensor) Tensor { return x.Gt(0).Where(g, g.Mul(c.Get("negative_slope"))) },
	}, {
		"elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)",
		"elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, Tensor self_or_result)", dtype.OnlyFloat,
		func(x Tensor) Tensor {
			return timesUnlessOne(x.Gt(0).Where(x, timesUnlessOne(timesUnlessOne(x, "input_scale").Expm1(), "alpha")), "scale")
		}, nil,
	}, {
		"gelu(Tensor self, *, str approximate='none')", "gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none')", dtype.OnlyFloat,
		func(x Tensor) Tensor {
			if x.LoweredBy().Choice("approximate", "none", "tanh") == "tanh" {
				return x.Mul(0.5).Mul(x.Add(x.Mul(x).Mul(x).Mul(geluCubic)).Mul(geluScale).Tanh().Add(1))
			}
			return x.Mul(0.5).Mul(x.Mul(1 / math.Sqrt2).Erf().Add(1))
		},
		func(c *Call, g, x Tensor) Tensor {
			if c.Choice("approximate", "none", "tanh") == "tanh" {
				t, inner := x.Add(x.Pow(3).Mul(geluCubic)).Mul(geluScale).Tanh(), x.Square().Mul(3*geluCubic).Add(1).Mul(geluScale)
				return g.Mul(t.Add(1).Add(x.Mul(t.Square().OneMinus()).Mul(inner)).Mul(0.5))
			}
			return g.Mul(x.Mul(1 / math.Sqrt2).Erf().Add(1).Add(x.Mul(x.Square().Mul(-0.5).Exp()).Mul(geluScale)).Mul(0.5))
		},
	}, {
		"silu", "silu_backward(Tensor grad_output, Tensor self)", dtype.OnlyFloat,
		func(x Tensor) Tensor { return x.Div(x.Neg().Exp().Add(1)) },
		func(_ *Call, g, x Tensor) Tensor {
			s := x.Sigmoid()
			return g.Mul(s).Mul(x.Mul(s.OneMinus()).Add(1))
		},
	}, {
		"mish", "mish_backward(Tensor grad_output, Tensor self)", dtype.OnlyFloat,
		func(x Tensor) Tensor { return x.Mul(softplus(x).Tanh()) },
		func(_ *Call, g, x Tensor) Tensor {
			t := x.Softplus().Tanh()
			return g.Mul(t.Add(x.Mul(x.Sigmoid()).Mul(t.Square().OneMinus())))
		},
	}, {
		"softplus(Tensor self, Scalar beta=1, Scalar threshold=20)", "softplus_backward(Tensor grad_output, Tensor self, Scalar beta, Scalar threshold)", dtype.OnlyFloat,
		func(x Tensor) Tensor {
			steep := timesUnlessOne(x, "beta")
			return x.Argument("threshold").Lt(steep).Where(x, softplus(steep).Div(x.Argument("beta")))
		},
		func(c *Call, g, x Tensor) Tensor {
			steep := x.Mul(c.Get("beta"))
			return steep.Gt(c.Get("threshold")).Where(g, g.Mul(steep.Sigmoid()))
		},
	}, {
		"hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1)", "hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val)", dtype.Numeric,
		func(x Tensor) Tensor { return x.Maximum(x.Argument("min_val")).Minimum(x.Argument("max_val")) },
		func(c *Call, g, x Tensor) Tensor {
			return x.Le(c.Get("min_val")).Or(x.Ge(c.Get("max_val"))).Where(0, g)
		},
	}, {
		"hardsigmoid", "hardsigmoid_backward(Tensor grad_output, Tensor self)", dtype.OnlyFloat, hardSigmoid,
		func(_ *Call, g, x Tensor) Tensor { return x.Abs().Lt(3).Where(g.Div(6), 0) },
	}, {
		"hardswish", "hardswish_backward(Tensor grad_output, Tensor self)", dtype.OnlyFloat,
		func(x Tensor) Tensor { return x.Mul(hardSigmoid(x)) },
		func(_ *Call, g, x Tensor) Tensor {
			return x.Le(-3).Where(0, x.Lt(3).Where(g.Mul(x.Div(3).Add(0.5)), g))
		},
	}, {
		"hardshrink(Tensor self, Scalar lambd=0.5)", "hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd)", dtype.OnlyFloat,
		func(x Tensor) Tensor { return x.Abs().Le(x.Argument("lambd")).Where(0, x) }, shrunk,
	}, {
		"softshrink(Tensor self, Scalar lambd=0.5)", "softshrink_backward(Tensor grad_output, Tensor self, Scalar lambd)", dtype.OnlyFloat,
		func(x Tensor) Tensor { return x.Sub(x.Maximum(x.Argument("lambd").Neg()).Minimum(x.Argument("lambd"))) }, shrunk,
	}}
}

func shrunk(c *Call, g, x Tensor) Tensor { return x.Abs().Le(c.Get("lambd")).Where(0, g) }

func activationOps() (all []Op) {
	for _, a := range activations() {
		if a.slope != nil {
			all = append(all, a.ops()...)
			continue
		}
		all = append(all, eluOps(a)...)
	}
	through := func(schema, name string, args func(c *Call) []any) Op {
		return Op{Schema: schema, InPlace: true, Compose: func(c *Call) Tensor { return c.Self().Call(name, args(c)...) }}
	}
	return append(all, []Op{
		unary("relu", dtype.Numeric, func(x Tensor) Tensor { return x.Maximum(0) },
			wrt("self", "result", func(g Tensor, s *Saved) Tensor { return g.Call("threshold_backward", s.Tensor("result"), 0) })),
		withAliases(unary("sigmoid", dtype.Floating, Tensor.Sigmoid, gradFrom("result", func(g, y Tensor) Tensor { return g.Mul(y.OneMinus().Mul(y)) })), "special_expit"),
		{Schema: "sigmoid_backward(Tensor grad_output, Tensor output)", Compose: func(c *Call) Tensor {
			y := c.Tensor("output").Wide()
			return c.Self().Mul(y.OneMinus().Mul(y).Conj()).To(dtype.Floating(c.CommonType("grad_output", "output").DType))
		}},
		through("relu6(Tensor self)", "hardtanh", func(*Call) []any { return []any{0, 6} }),
		through("selu(Tensor self)", "elu", func(*Call) []any { return []any{1.6732632423543772, 1.0507009873554805} }),
		through("celu(Tensor self, Scalar alpha=1.0)", "elu", func(c *Call) []any { return []any{c.Real("alpha"), 1, 1 / c.Real("alpha")} }),
		notInPlace(unary("log_sigmoid", dtype.OnlyFloat, func(x Tensor) Tensor { return softplus(x.Neg()).Neg() },
			gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Neg().Sigmoid()) }))),
		{Schema: "glu(Tensor self, int dim=-1)", Recompute: true, Compose: func(c *Call) Tensor {
			l, dim := layoutAndDim(c)
			x, half := c.Self().WideFloat(), l.Dims[dim]/2
			if l.Dims[dim]%2 != 0 {
				fault.Fail("dimension %d of %v cannot be halved", dim, l.Type)
			}
			return x.Narrow(dim, 0, half).Mul(x.Narrow(dim, half, half).Sigmoid()).To(l.DType)
		}},
		backwardOf("glu", "glu_backward(Tensor grad_output, Tensor self, int dim)"),
		{Schema: "prelu(Tensor self, Tensor weight)", Recompute: true, Compose: func(c *Call) Tensor {
			x, w := c.Self(), c.Tensor("weight")
			need.SameDType(x.Type, w.Type)
			if ir.Count(w.Dims) == 1 {
				w = w.Reshape(nil)
			} else {
				w = perChannel("the weight", w, x.Type)
			}
			return x.Gt(0).Where(x.WideFloat(), x.WideFloat().Mul(w.Wide())).To(x.DType)
		}},
	}...)
}

// eluOps has a backward op whose arguments are in an order of their own.
func eluOps(a activation) []Op {
	return []Op{
		unary(a.schema, a.rule, a.f, wrt("self", "self", func(g Tensor, s *Saved) Tensor {
			return g.Call("elu_backward", slices.Concat(s.Args[1:], []any{false, s.Tensor("self")})...)
		})),
		{Schema: a.backward, Compose: func(c *Call) Tensor {
			g, x, floor := c.Self().WideFloat(), c.Tensor("self_or_result").Wide(), c.Real("alpha")*c.Real("scale")
			above := x.Add(floor)
			if !c.Bool("is_result") {
				above = x.ClampMax(0).Mul(c.Real("input_scale")).Exp().Mul(floor)
			}
			return g.Mul(x.Le(0).Where(above.Mul(c.Real("input_scale")), c.Real("scale"))).To(c.Self().DType)
		}},
	}
}
