package tensor_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type tensors = []*tensor.Tensor

func ExampleCompile() {
	w := tensor.Ones(2)
	f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		return []*tensor.Tensor{in[0].Mul(w).Sum()}
	})
	fmt.Println(f.Call(tensor.From([]float32{1, 2}))[0].Item())
	w.MulInPlace(10)
	fmt.Println(f.Call(tensor.From([]float32{3, 4}))[0].Item())
	// Output:
	// 3
	// 70
}

// A wrapper is Compile, or leaves a function as it is.
type wrapper func(f func(tensors) tensors) func(...*tensor.Tensor) tensors

func plain(f func(tensors) tensors) func(...*tensor.Tensor) tensors {
	return func(in ...*tensor.Tensor) tensors { return f(in) }
}

// agrees runs a program plainly in Strict mode, and compiled in the others. It returns the
// most times that the function ran when compiled, and what that warned. A trace that lasts runs
// the function at its 1st, 2nd, 4th and 8th calls.
func agrees(t *testing.T, program func(wrap wrapper, see func(...*tensor.Tensor))) (traces int, warnings string) {
	t.Helper()
	run := func(mode string, wrap wrapper) (seen []string) {
		start(t, "mode", mode)
		program(wrap, func(all ...*tensor.Tensor) {
			for _, x := range all {
				if x == nil {
					seen = append(seen, "nil")
				} else {
					seen = append(seen, fmt.Sprint(x.DType(), x.Shape(), x.Add(0).Complex128s()))
				}
			}
		})
		return seen
	}
	want := run("strict", plain)
	for _, mode := range []string{"strict", "fuse"} {
		var got []string
		count := 0
		warnings = stderrOf(t, func() {
			got = run(mode, func(f func(tensors) tensors) func(...*tensor.Tensor) tensors {
				return tensor.Compile(func(in tensors) tensors { count++; return f(in) }).Call
			})
		})
		traces = max(traces, count)
		for i := range want {
			if got[i] != want[i] {
				t.Fatalf("observation %d in %s mode is\n%.300s, not\n%.300s", i, mode, got[i], want[i])
			}
		}
	}
	return traces, warnings
}

func TestRandomFunctionsAgreeWhenCompiled(t *testing.T) {
	for seed := range uint64(60) {
		traces, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
			data, w, state := tensor.Randn(9, 4, 4), tensor.Randn(4, 4).RequireGrad(), tensor.Zeros(4, 4)
			f := wrap(func(in tensors) tensors {
				r, pool := rand.New(rand.NewPCG(seed, 1)), tensors{in[0], w, state.Clone(), in[0].MatMul(w)}
				for range 14 {
					x, y, dim := pool[r.IntN(len(pool))], pool[len(pool)-1], r.IntN(2)
					pool = append(pool, []func() *tensor.Tensor{
						func() *tensor.Tensor { return x.Mul(y).Tanh() },
						func() *tensor.Tensor { return x.T().MatMul(y).Softmax(dim) },
						func() *tensor.Tensor { return y.Add(tensor.Randn(4)).GELU() },
						func() *tensor.Tensor { return y.Sub(tensor.From([]float32{1, 2, 3, 4}).MulInPlace(2)) },
						func() *tensor.Tensor { return y.Clone().IndexPut(x.Index(0), tensor.All, dim) },
						func() *tensor.Tensor { return tensor.Call("layer_norm", y, 4, x.Index(1))[0] },
						func() *tensor.Tensor { return y.FFT(dim).Real().Flip(0) },
						func() *tensor.Tensor { state.Select(dim, 1).AddInPlace(y.Detach().Index(2)); return y.Neg() },
						func() *tensor.Tensor {
							return tensor.Checkpoint(func(y *tensor.Tensor) *tensor.Tensor { return tensor.Call("dropout", y.Sin(), 0.3, true)[0].Mul(w) }, y)
						},
					}[r.IntN(9)]())
				}
				y := pool[len(pool)-1]
				if seed%2 == 0 {
					w.ZeroGrad()
					y.Square().Sum().Add(w.Sum()).Backward()
					return tensors{y.Detach().T(), nil, w.Grad(), in[0]}
				}
				return tensors{y.T(), y.Gt(0), w.Sum()}
			})
			for i := range 5 {
				out := f(data.Index(2 * i))
				see(out...)
				if seed%2 == 1 {
					out[0].Square().Sum().Add(out[2]).Backward()
				}
				see(state, w.Grad())
				tensor.NoGrad(func() { w.SubInPlace(w.Grad().Mul(0.01)) })
			}
		})
		if traces != 3 || warnings != "" {
			t.Errorf("seed %d ran %d times in 5 calls, and warned %q", seed, traces, warnings)
		}
	}
}

func TestACompiledTrainingStep(t *testing.T) {
	for name, fresh := range map[string]func(tensors) (optim.Optimizer, *float64){
		"AdamW": func(p tensors) (optim.Optimizer, *float64) {
			o := optim.NewAdamW(p, 0.01)
			o.Schedule = optim.Cosine(8, 0.1)
			return o, &o.LR
		},
		"SGD": func(p tensors) (optim.Optimizer, *float64) {
			o := optim.NewSGD(p, 0.01)
			o.Momentum, o.WeightDecay = 0.9, 1
			return o, &o.WeightDecay
		},
	} {
		traces, _ := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
			model := nn.Sequential{nn.NewBatchNorm(4), nn.NewDropout(0.2), nn.NewTransformerBlock(8, 2, 16)}
			o, setting := fresh(nn.Parameters(model))
			step := wrap(func(in tensors) tensors {
				o.ZeroGrad()
				loss := nn.MSE(model.Forward(in[0]), in[0])
				loss.Backward()
				optim.ClipNorm(nn.Parameters(model), 1)
				o.Step()
				return tensors{loss}
			})
			for i := range 11 {
				*setting *= 0.9
				switch i {
				case 5:
					nn.Eval(model)
				case 8:
					if err := o.LoadStateDict(o.StateDict()); err != nil {
						t.Fatal(err)
					}
				}
				see(step(tensor.Randn(3, 4, 8))[0], tensor.Full(o.Rate()))
			}
			see(append(nn.Parameters(model), model[0].(*nn.BatchNorm).RunningVar, model[0].(*nn.BatchNorm).Batches)...)
		})
		if traces != 3+2+2 {
			t.Errorf("%s ran %d times, and not for one trace, another for Eval and a third for the new state", name, traces)
		}
	}
}

func TestACompiledCallIsOneLaunchAndLeavesNothing(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, "mode", mode)
		model, x := nn.Sequential{}, tensor.From(make([][4][8]float32, 2))
		for range 6 {
			model = append(model, nn.NewTransformerBlock(8, 2, 16))
		}
		o := optim.NewAdamW(nn.Parameters(model), 0.01)
		f := tensor.Compile(func(in tensors) tensors {
			o.ZeroGrad()
			model.Forward(in[0]).Square().Sum().Backward()
			o.Step()
			return nil
		})
		var figures []string
		for range 5 {
			dispatch.Current().BeginCell("step")
			tensor.Scope(func() { f.Call(x) })
			g := profiler.GraphAfterCompiles()
			figures = append(figures, fmt.Sprint(g.Launches, g.Executables[0].Reason, profiler.CacheAfterCompiles().Compiles, profiler.HBMAfterGC().LiveBytes))
		}
		if figures[2] != figures[3] || figures[2] != figures[4] || !strings.HasPrefix(figures[3], "1compiled call") {
			t.Errorf("in %s mode: %q", mode, figures)
		}
	}
}

func TestWhatIsInASignature(t *testing.T) {
	traces, _ := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
		a, b := tensor.Randn(4, 4), tensor.Randn(4, 4)
		top := a.Slice(0, 0, 2)
		f := wrap(func(in tensors) tensors {
			in[0].AddInPlace(1)
			return tensors{in[0].MatMul(in[1].T()).Add(top.Sum())}
		})
		for range 3 {
			see(f(a, b)[0], f(b, a)[0], f(b, b)[0], f(b.T(), a.Clone())[0], f(b, a.Clone().RequireGrad())[0])
			see(f(top, top)[0], f(a.Slice(0, 1, 3), a.Slice(0, 2, 4))[0], f(b.Slice(0, 0, 2), a.Clone())[0], f(b.Slice(0, 2, 4), a.Clone())[0])
			tensor.Autocast(tensor.BFloat16, func() { see(f(a, b)[0], a, b) })
		}
	})
	if traces != 8*2+3 {
		t.Errorf("it ran %d times, and not for 9 signatures, of which one has 6 calls", traces)
	}
}

func TestGraphBreaksAreReportedAndChangeNoResult(t *testing.T) {
	for because, body := range map[string]func(x, w *tensor.Tensor) *tensor.Tensor{
		"it reads a tensor on the host": func(x, _ *tensor.Tensor) *tensor.Tensor { return x.Mul(math.Copysign(1, x.Sum().Item())) },
		"reads a tensor":                func(x, _ *tensor.Tensor) *tensor.Tensor { return x.Index(x.Gt(0)) },
		"it sets the seed":              func(x, _ *tensor.Tensor) *tensor.Tensor { tensor.Seed(x.Size(0)); return x.Add(tensor.Rand(4)) },
		"it returns a view":             func(x, _ *tensor.Tensor) *tensor.Tensor { return x.Index(1) },
		"ops that ran before it":        func(x, w *tensor.Tensor) *tensor.Tensor { x.Sum().Backward(); return w.Grad().Clone() },
		"an older tensor's gradient":    func(x, w *tensor.Tensor) *tensor.Tensor { return x.AddInPlace(w) },
	} {
		traces, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
			w := tensor.Ones(4).RequireGrad()
			f := wrap(func(in tensors) tensors { return tensors{body(in[0], w)} })
			for range 3 {
				see(f(tensor.Randn(4).Add(w))...)
			}
		})
		if traces != 3 || strings.Count(warnings, "\n") != 1 || !strings.Contains(warnings, sourcetest.File()+":") || !strings.Contains(warnings, because) {
			t.Errorf("%s: it ran %d times, and warned %q", because, traces, warnings)
		}
	}
}

func TestCompileRefusesWhatItCannotDo(t *testing.T) {
	start(t)
	x := tensor.Ones(2).RequireGrad()
	f := tensor.Compile(func(in tensors) tensors { return tensors{in[0].Exp().Sum()} })
	slope := tensor.Gradients(f.Call(x)[0], x)[0]
	want(t, slope, "f32[2] [2.7182817 2.7182817]")
	wantError(t, slope.Sum().Backward, "cannot be differentiated again")
}

func TestCompileChecksItsCalls(t *testing.T) {
	start(t)
	w := tensor.Ones(2).RequireGrad()
	f := tensor.Compile(func(in tensors) tensors { return tensors{in[0].Mul(w).Mul(w).Sum()} })
	wantError(t, func() { f.Call(tensor.Ones(3)) }, "shapes do not broadcast")
	for range 2 {
		y := f.Call(tensor.Ones(2))[0]
		tensor.NoGrad(func() { w.MulInPlace(2) })
		wantError(t, y.Backward, "has since been changed in place")
	}
	wantError(t, func() { f.Call(nil) }, "the tensor is nil")
	wantError(t, func() { new(tensor.Compiled).Call() }, "make one with tensor.Compile")
	w.Free()
	wantError(t, func() { f.Call(tensor.Ones(2)) }, "the tensor was freed")
}
