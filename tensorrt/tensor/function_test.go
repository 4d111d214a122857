package tensor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExampleFunction() {
	// A straight-through estimator rounds, and passes the gradient on as if it had not.
	round := tensor.Function{
		Forward: func(_ *tensor.Context, in []*tensor.Tensor) []*tensor.Tensor {
			return []*tensor.Tensor{in[0].Round()}
		},
		Backward: func(_ *tensor.Context, grads []*tensor.Tensor) []*tensor.Tensor { return grads },
	}
	x := tensor.From([]float32{0.25, 1.75}).RequireGrad()
	y := round.Call(x)[0]
	y.Square().Sum().Backward()
	fmt.Println(y.Float64s(), x.Grad().Float64s())
	// Output: [0 2] [0 4]
}

// cubeAndProduct gives x³, x × w and the sign of x as a Bool. Its Backward reads an input, a result and a Go value.
var cubeAndProduct = tensor.Function{
	Name: "cubeAndProduct",
	Forward: func(ctx *tensor.Context, in tensors) tensors {
		x, w := in[0], in[1]
		cube := x.Mul(x).Mul(x)
		ctx.Save(x, nil, w, cube)
		ctx.Data = 3
		return tensors{cube, x.Mul(w), x.Gt(0)}
	},
	Backward: func(ctx *tensor.Context, grads tensors) tensors {
		saved := ctx.Saved()
		x, w, cube := saved[0], saved[2], saved[3]
		results := tensors{grads[0].Mul(cube.Div(x).Mul(ctx.Data)).Add(grads[1].Mul(w)), nil}
		if ctx.NeedsGrad(1) {
			results[1] = grads[1].Mul(x)
		}
		return results
	},
}

// withBackward is a function that doubles its input, and saves that.
func withBackward(backward func(ctx *tensor.Context, grads tensors) tensors) tensor.Function {
	forward := func(ctx *tensor.Context, in tensors) tensors {
		ctx.Save(in[0])
		return tensors{in[0].Mul(2)}
	}
	return tensor.Function{Name: "double", Forward: forward, Backward: backward}
}

// The expected values are those of the same formula in PyTorch.
func TestAFunctionHasSeveralInputsAndResults(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, w := tensor.From([]float32{1, -2, 4}).RequireGrad(), tensor.From([]float64{0.5}).Cast(tensor.Float64).RequireGrad()
		out := cubeAndProduct.Call(x, w)
		want(t, []bool{out[0].RequiresGrad(), out[1].RequiresGrad(), out[2].RequiresGrad()}, "[true true false]")
		out[0].Add(out[1].Square()).Sum().Backward()
		want(t, tensors{x.Grad(), w.Grad()}, "[f32[3] [3.5 11 50] f64[1] [21]]")

		x.ZeroGrad()
		cubeAndProduct.Call(x, tensor.Full(5.0))[1].Sum().Backward()
		want(t, x.Grad(), "f32[3] [5 5 5]")
	})
}

func TestAFunctionHasGradientsOfGradients(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, w := tensor.From([]float32{1, -2, 4}).RequireGrad(), tensor.From([]float32{0.5}).RequireGrad()
		out := cubeAndProduct.Call(x, w)
		first := tensor.Gradients(out[0].Add(out[1].Square()).Sum(), x)[0]
		second := tensor.Gradients(first.Sum(), x, w)
		third := tensor.Gradients(second[0].Sum(), x)[0]
		want(t, tensors{first, second[0], second[1], third}, "[f32[3] [3.5 11 50] f32[3] [6.5 -11.5 24.5] f32[1] [6] f32[3] [6 6 6]]")
	})
}

func TestAFunctionUnderCheckpoint(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, w := tensor.From([]float32{0.5, -1, 2}).RequireGrad(), tensor.From([]float32{0.5}).RequireGrad()
		calls, scale := 0, 2
		y := tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor {
			calls++
			out := cubeAndProduct.Call(x.Mul(scale), w)
			return out[0].Add(out[1].Square())
		}, x)
		scale = 100
		y.Sum().Backward()
		want(t, []any{calls, x.Grad(), w.Grad()}, "[2 f32[3] [7 22 100] f32[1] [21]]")
	})
}

func TestAFunctionUnderCompile(t *testing.T) {
	for _, inside := range []bool{false, true} {
		for _, checkpointed := range []bool{false, true} {
			runs, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
				w := tensor.Randn(4).RequireGrad()
				loss := func(x *tensor.Tensor) *tensor.Tensor {
					out := cubeAndProduct.Call(x.Exp(), w)
					return out[0].Add(out[1].Square()).Sum()
				}
				f := wrap(func(in tensors) tensors {
					var y *tensor.Tensor
					if checkpointed {
						y = tensor.Checkpoint(loss, in[0])
					} else {
						y = loss(in[0])
					}
					if inside {
						y.Backward()
					}
					return tensors{y}
				})
				w.Sum().Backward()
				for range 7 {
					x := tensor.Randn(4).RequireGrad()
					y := f(x)[0]
					if !inside {
						y.Backward()
					}
					see(y, x.Grad(), w.Grad())
				}
			})
			if runs != 3 || warnings != "" {
				t.Errorf("inside=%v, checkpointed=%v: it ran %d times, and warned %q", inside, checkpointed, runs, warnings)
			}
		}
	}
}

func TestABackwardThatIsNotLinearRunsOnlyIfAGradientReachesIt(t *testing.T) {
	ignoring := withBackward(func(ctx *tensor.Context, _ tensors) tensors { return ctx.Saved() })
	pair := tensor.Function{
		Forward:  func(_ *tensor.Context, in tensors) tensors { return tensors{in[0].Neg(), in[0].Abs()} },
		Backward: func(_ *tensor.Context, grads tensors) tensors { return tensors{grads[0].Add(grads[1].Exp())} },
	}
	for used := range 4 {
		_, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
			f := wrap(func(in tensors) tensors {
				return append(pair.Call(in[0]), ignoring.Call(in[0])[0], in[0].Square())
			})
			for range 3 {
				x := tensor.Randn(3).RequireGrad()
				f(x)[used].Sum().Backward()
				see(x.Grad())
			}
		})
		if warnings != "" {
			t.Errorf("with result %d it warned %q", used, warnings)
		}
	}
}

func TestABackwardThatCannotBeTracedAheadIsAGraphBreak(t *testing.T) {
	for cause, backward := range map[string]func(g, captured, total *tensor.Tensor) *tensor.Tensor{
		"has not saved":           func(g, captured, _ *tensor.Tensor) *tensor.Tensor { return g.Mul(captured) },
		"random numbers":          func(g, _, _ *tensor.Tensor) *tensor.Tensor { return g.Add(tensor.Randn(3)) },
		"an older tensor":         func(g, _, total *tensor.Tensor) *tensor.Tensor { return g.Mul(total.AddInPlace(1)) },
		"reads a tensor on the h": func(g, _, _ *tensor.Tensor) *tensor.Tensor { return g.Mul(g.Sum().Item()) },
	} {
		_, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
			captured, total := tensor.Randn(3), tensor.Zeros(3)
			double := withBackward(func(_ *tensor.Context, grads tensors) tensors { return tensors{backward(grads[0], captured, total)} })
			f := wrap(func(in tensors) tensors { return tensors{double.Call(in[0].Add(total))[0].Square().Sum()} })
			for range 4 {
				x := tensor.Randn(3).RequireGrad()
				f(x)[0].Backward()
				see(x.Grad(), total)
			}
		})
		if !strings.Contains(warnings, "graph break") || !strings.Contains(warnings, cause) {
			t.Errorf("got %q, want a graph break with %q", warnings, cause)
		}
	}
}

func TestAFunctionsMistakesAreErrors(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.Ones(2, 3).RequireGrad()
		for text, gradients := range map[string]func(g *tensor.Tensor) tensors{
			"for each of its 1 inputs, and returned 2":                         func(g *tensor.Tensor) tensors { return tensors{g, g} },
			"for each of its 1 inputs, and returned 0":                         func(*tensor.Tensor) tensors { return nil },
			"returned f32[3,2] as the gradient of input 0, which is f32[2,3]":  func(g *tensor.Tensor) tensors { return tensors{g.T()} },
			"returned pred[2,3] as the gradient of input 0, which is f32[2,3]": func(g *tensor.Tensor) tensors { return tensors{g.Gt(0)} },
			"returned a gradient on cpu for input 0":                           func(g *tensor.Tensor) tensors { return tensors{g.To("cpu")} },
			"changed a gradient that it was given in place":                    func(g *tensor.Tensor) tensors { return tensors{g.MulInPlace(2)} },
		} {
			double := withBackward(func(_ *tensor.Context, grads tensors) tensors { return gradients(grads[0]) })
			wantError(t, double.Call(x)[0].Square().Sum().Backward, "the Backward of double", text)
		}
		wantError(t, withBackward(nil).Call(x)[0].Sum().Backward, "double has no Backward")
		want(t, x.Grad() == nil, "true")

		for text, forward := range map[string]func(*tensor.Context, tensors) tensors{
			"it has no Forward":                   nil,
			"returned no tensor":                  func(*tensor.Context, tensors) tensors { return nil },
			"changed input 0 in place":            func(_ *tensor.Context, in tensors) tensors { return tensors{in[0].AddInPlace(1)} },
			"only inside the function's Backward": func(ctx *tensor.Context, _ tensors) tensors { return ctx.Saved() },
			"there is no input 1":                 func(ctx *tensor.Context, in tensors) tensors { ctx.NeedsGrad(1); return in },
			"not one of Forward's results": func(ctx *tensor.Context, in tensors) tensors {
				ctx.MarkNonDifferentiable(in[0].Neg())
				return in
			},
		} {
			wantError(t, func() { tensor.Function{Forward: forward}.Call(x.Exp()) }, text)
		}

		hidden := x.Neg()
		y := withBackward(func(_ *tensor.Context, grads tensors) tensors { return grads }).Call(hidden)[0].Sum()
		hidden.AddInPlace(1)
		wantError(t, y.Backward, "has since been changed in place")
	})
}

func TestAFunctionMayReturnItsInput(t *testing.T) {
	reverse := tensor.Function{
		Forward: func(ctx *tensor.Context, in tensors) tensors {
			mask := in[0].Sign()
			ctx.MarkNonDifferentiable(mask)
			return tensors{in[0], nil, mask}
		},
		Backward: func(_ *tensor.Context, grads tensors) tensors { return tensors{grads[0].Neg(), grads[2]} },
	}
	inEachMode(t, func(t *testing.T) {
		x := tensor.Ones(2).RequireGrad()
		out := reverse.Call(x, nil)
		out[0].MulInPlace(3).Sum().Backward()
		want(t, []any{x.Float64s(), x.Grad(), out[1] == nil, out[2].RequiresGrad()}, "[[1 1] f32[2] [-3 -3] true false]")
	})
}

func TestBackwardHasForwardsAutocastAndMayTakeGradients(t *testing.T) {
	start(t)
	var dtype tensor.DType
	square := tensor.Function{
		Forward: func(ctx *tensor.Context, in tensors) tensors {
			ctx.Save(in[0])
			return tensors{in[0].MatMul(in[0])}
		},
		Backward: func(ctx *tensor.Context, grads tensors) (results tensors) {
			tensor.EnableGrad(func() {
				x := ctx.Saved()[0].RequireGrad()
				y := x.MatMul(x)
				dtype, results = y.DType(), tensor.Gradients(y.Mul(grads[0]).Sum(), x)
			})
			return results
		},
	}
	x := tensor.From([][]float32{{1, 2}, {3, 4}}).RequireGrad()
	var y *tensor.Tensor
	tensor.Autocast(tensor.BFloat16, func() { y = square.Call(x)[0] })
	y.Sum().Backward()
	want(t, []any{dtype, x.Grad()}, "[bf16 f32[2,2] [[ 7 11] [ 9 13]]]")
}
