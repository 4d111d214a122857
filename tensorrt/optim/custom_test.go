package optim_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// RMSprop is PyTorch's, without momentum.
type RMSprop struct {
	optim.Base
	Alpha float64
}

func NewRMSprop(parameters []*tensor.Tensor, rate float64) *RMSprop {
	return &RMSprop{Base: optim.NewBase("NewRMSprop", parameters, rate, optim.State{Name: "square_avg"}), Alpha: 0.99}
}

func (o *RMSprop) Step() {
	o.Apply(optim.Rule{Update: func(u optim.Update) {
		share := u.Vary(func(optim.Step) float64 { return 1 - o.Alpha })
		rate := u.Vary(func(s optim.Step) float64 { return s.Rate })
		squares := u.State("square_avg")
		squares.CopyInPlace(squares.Lerp(u.Grad.Square(), share))
		u.Param.SubInPlace(u.Grad.Div(squares.Sqrt().Add(1e-8)).Mul(rate))
	}})
}

func ExampleBase() {
	x := tensor.Zeros(2).RequireGrad()
	opt := NewRMSprop([]*tensor.Tensor{x}, 0.1)
	opt.Schedule = optim.Linear(10, 0)
	step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		opt.ZeroGrad()
		x.Sub(in[0]).Square().Sum().Backward()
		opt.Step()
		return nil
	})
	for range 10 {
		step.Call(tensor.From([]float32{3, -2}))
	}
	fmt.Printf("%.4f\n", x.Float64s())
	// Output: [2.4191 -1.9011]
}

// ruled is an optimiser with any rule.
type ruled struct {
	optim.Base
	update func(u optim.Update)
}

func (o *ruled) Step() { o.Apply(optim.Rule{Update: o.update}) }

// descend takes some calls of a function with steps of a rule, and returns the parameter after each, and how often the function ran.
func descend(compiled bool, calls, steps int, update func(u optim.Update), states ...optim.State) (values string, runs int) {
	x := tensor.From([]float32{1, -2, 3}).RequireGrad()
	opt := &ruled{Base: optim.NewBase("ruled", []*tensor.Tensor{x}, 0.5, states...), update: update}
	opt.Schedule = optim.StepDecay(1, 0.75)
	f := func([]*tensor.Tensor) []*tensor.Tensor {
		runs++
		for range steps {
			opt.ZeroGrad()
			x.Sin().Sum().Backward()
			opt.Step()
		}
		return nil
	}
	call := tensor.Compile(f).Call
	if !compiled {
		call = func(...*tensor.Tensor) []*tensor.Tensor { return f(nil) }
	}
	for range calls {
		call()
		values += fmt.Sprintln(x.Float64s())
	}
	return values, runs
}

func TestEachOpThatTakesAVaryingNumberFollowsIt(t *testing.T) {
	call := func(name string, args ...any) *tensor.Tensor { return tensor.Call(name, args...)[0] }
	for name, op := range map[string]func(g *tensor.Tensor, n any) *tensor.Tensor{
		"add": (*tensor.Tensor).Add, "sub": (*tensor.Tensor).Sub, "mul": (*tensor.Tensor).Mul, "div": (*tensor.Tensor).Div,
		"maximum": (*tensor.Tensor).Maximum, "minimum": (*tensor.Tensor).Minimum,
		"eq": (*tensor.Tensor).Eq, "ne": (*tensor.Tensor).Ne, "lt": (*tensor.Tensor).Lt,
		"le": (*tensor.Tensor).Le, "gt": (*tensor.Tensor).Gt, "ge": (*tensor.Tensor).Ge,
		"alpha": func(g *tensor.Tensor, n any) *tensor.Tensor {
			return call("sub.Tensor", g, g.Sign(), tensor.Kw{"alpha": n})
		},
		"rsub":                        func(g *tensor.Tensor, n any) *tensor.Tensor { return call("rsub.Scalar", g, n) },
		"lerp":                        func(g *tensor.Tensor, n any) *tensor.Tensor { return g.Lerp(g.Sign(), n) },
		"addcmul":                     func(g *tensor.Tensor, n any) *tensor.Tensor { return call("addcmul", g, g, g, tensor.Kw{"value": n}) },
		"addcdiv":                     func(g *tensor.Tensor, n any) *tensor.Tensor { return call("addcdiv", g, g, g, tensor.Kw{"value": n}) },
		"clamp":                       func(g *tensor.Tensor, n any) *tensor.Tensor { return g.Clamp(n, 2) },
		"clip, which is an alias":     func(g *tensor.Tensor, n any) *tensor.Tensor { return call("clip", g, n, 2) },
		"clamp_min":                   func(g *tensor.Tensor, n any) *tensor.Tensor { return call("clamp_min", g, n) },
		"clamp_max":                   func(g *tensor.Tensor, n any) *tensor.Tensor { return call("clamp_max", g, n) },
		"where":                       func(g *tensor.Tensor, n any) *tensor.Tensor { return tensor.Where(g.Gt(0), g, n) },
		"masked_fill":                 func(g *tensor.Tensor, n any) *tensor.Tensor { return g.MaskedFill(g.Lt(0), n) },
		"fill":                        func(g *tensor.Tensor, n any) *tensor.Tensor { return call("fill_.Scalar", g.Clone(), n) },
		"full":                        func(g *tensor.Tensor, n any) *tensor.Tensor { return g.Abs().Pow(tensor.Full(n)) },
		"full_like":                   func(g *tensor.Tensor, n any) *tensor.Tensor { return call("full_like", g, n) },
		"pow, which is a graph break": func(g *tensor.Tensor, n any) *tensor.Tensor { return g.Abs().Pow(n) },
	} {
		start(t, "fuse")
		update := func(u optim.Update) {
			// It is 1, for which ops have short cuts, at the calls that are traced.
			n := u.Vary(func(s optim.Step) float64 { return []float64{1, 1, 0.25, 1, -0.5, 0.5, 0.75}[s.Count-1] })
			u.Param.SubInPlace(op(u.Grad.Mul(4).Round().Add(0.5).Div(2), n).Cast(tensor.Float32))
		}
		want, _ := descend(false, 7, 1, update)
		got, runs := descend(true, 7, 1, update)
		if breaks := strings.Contains(name, "break"); got != want || (runs == 7) != breaks {
			t.Errorf("%s: in %d runs it gives\n%s, not\n%s", name, runs, got, want)
		}
	}
}

func TestAGuardSeesTheCountOfItsOwnStep(t *testing.T) {
	for steps := 1; steps <= 3; steps++ {
		for threshold := 1; threshold <= 7*steps; threshold++ {
			start(t, "fuse")
			update := func(u optim.Update) {
				direction := u.Grad
				if u.Guard(func(count int) bool { return count > threshold }) {
					direction = direction.Sign()
				}
				u.Param.SubInPlace(direction.Mul(u.Vary(func(s optim.Step) float64 { return s.Rate / math.Sqrt(float64(s.Count)) })))
			}
			want, _ := descend(false, 8, steps, update)
			if got, _ := descend(true, 8, steps, update); got != want {
				t.Fatalf("with %d steps a call, and a change after %d, it gives\n%s, not\n%s", steps, threshold, got, want)
			}
		}
	}
}

// newFactored keeps a number for each row, which starts at 1.
func newFactored(parameters ...*tensor.Tensor) optim.Optimizer {
	rows := optim.State{Name: "rows", Fill: 1, Shape: func(shape []int) []int { return []int{shape[0], 1} }}
	return &ruled{Base: optim.NewBase("newFactored", parameters, 0.01, rows), update: func(u optim.Update) {
		sums := u.State("rows").AddInPlace(u.Grad.Square().Sum(1).Unsqueeze(1))
		u.Param.SubInPlace(u.Grad.Div(sums.Sqrt()).Mul(u.Vary(func(s optim.Step) float64 { return s.Rate * float64(s.Count) })))
	}}
}

func TestAUsersOptimiserHasMasterCopiesAndSavedState(t *testing.T) {
	start(t, "fuse")
	x := tensor.Ones(2, 3).Cast(tensor.BFloat16).RequireGrad()
	first := newFactored(x)
	train(first, x, 3)
	state := first.StateDict()
	if got := fmt.Sprint(slices.Sorted(maps.Keys(state)), state["state.0.rows"].Type()); got != "[state.0.master state.0.rows state.0.step steps]f32[2,1]" {
		t.Errorf("the state has %s", got)
	}
	y := x.Detach().Clone().RequireGrad()
	second := newFactored(y)
	if err := second.LoadStateDict(state); err != nil {
		t.Fatal(err)
	}
	train(first, x, 3)
	train(second, y, 3)
	if got, want := second.StateDict()["state.0.master"], state["state.0.master"]; !got.AllClose(want, 0, 0) || got.Max().Item() >= 1 {
		t.Errorf("the resumed run has %v, not %v", got, want)
	}
	state["state.0.rows"] = tensor.Ones(2, 3)
	if err := second.LoadStateDict(state); !strings.Contains(fmt.Sprint(err), `"state.0.rows" is [2 3] and not [2 1]`) {
		t.Errorf("got %v", err)
	}
}

func TestAStepThatFailsInTheUsersRuleIsUndone(t *testing.T) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		start(t, mode)
		layer := nn.NewLinear(2, 2)
		opt := &ruled{Base: optim.NewBase("ruled", nn.Parameters(layer), 1, optim.State{Name: "sum"})}
		opt.Schedule = optim.StepDecay(1, 0.5)
		opt.update = func(u optim.Update) {
			u.Param.SubInPlace(u.State("sum").AddInPlace(u.Grad))
			if opt.LR > 1 && len(u.Param.Shape()) == 1 {
				u.State("other")
			}
		}
		layer.Forward(tensor.Ones(2)).Sum().Backward()
		opt.Step()
		before := fmt.Sprint(nn.StateDict(layer), opt.StateDict())
		opt.LR = 2
		err := tensor.Try(opt.Step)
		if after := fmt.Sprint(nn.StateDict(layer), opt.StateDict()); !strings.Contains(fmt.Sprint(err), `no state "other"`) || after != before {
			t.Errorf("%s: got %v, and the state\n%s, not\n%s", mode, err, after, before)
		}
	}
}

func TestStateFollowsAModelThatIsCastOrMoved(t *testing.T) {
	for _, compiled := range []bool{false, true} {
		start(t, "fuse")
		layer := &nn.Linear{Weight: tensor.Ones(1, 2).RequireGrad()}
		opt := optim.NewAdam(nn.Parameters(layer), 0x1p-4)
		f := func([]*tensor.Tensor) []*tensor.Tensor {
			opt.ZeroGrad()
			layer.Weight.Sum().Backward()
			opt.Step()
			return nil
		}
		step := func() { f(nil) }
		if call := tensor.Compile(f).Call; compiled {
			step = func() { call() }
		}
		var seen []string
		for _, convert := range []func(){
			func() {},
			func() { nn.Cast(layer, tensor.BFloat16) },
			func() { nn.To(layer, "cpu") },
			func() { nn.Cast(layer, tensor.Float64) },
		} {
			convert()
			for range 3 {
				step()
			}
			state := opt.StateDict()
			mean := state["state.0.exp_avg"]
			seen = append(seen, fmt.Sprintf("%.4f %v %s %v", layer.Weight.Max().Item(), mean.DType(), mean.Device(), state["state.0.master"] != nil))
		}
		// With a constant gradient, each of Adam's steps is the rate.
		const want = "[0.8125 f32 tpu:0 false 0.6250 f32 tpu:0 true 0.4375 f32 cpu true 0.2500 f64 cpu false]"
		if got := fmt.Sprint(seen); got != want || profiler.HBMAfterGC().LiveBytes != 0 {
			t.Errorf("compiled=%v: got %s, with %d bytes left in HBM", compiled, got, profiler.HBMAfterGC().LiveBytes)
		}
	}
}
