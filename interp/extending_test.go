package interp

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// runExtendingPage runs the page's examples, and checks that each prints what the page shows.
// test/test_extending.py checks that PyTorch gives the same.
func (n *notebook) runExtendingPage() {
	n.t.Helper()
	page, err := os.ReadFile("../docs/extending.md")
	if err != nil {
		n.t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```go\n(.*?)```\n(?:```text\n(.*?)```)?").FindAllStringSubmatch(string(page), -1)
	if len(examples) < 5 {
		n.t.Fatalf("the page has only %d examples", len(examples))
	}
	for _, example := range examples {
		n.run(example[1])
		if got, warnings := n.stdout.String(), n.stderr.String(); got != example[2] || warnings != "" {
			n.t.Errorf("%s\nprints %q and warns %q, want %q", example[1], got, warnings, example[2])
		}
	}
}

func TestTheExamplesOfExtending(t *testing.T) { inEachMode(t, (*notebook).runExtendingPage) }

// trainExtended declares a step that uses all that the page has declared.
const trainExtended = `
	type Quantized struct{ Weight T }
	func (q *Quantized) Forward(x T) T { return x.MatMul(round.Call(q.Weight)[0]) }
	tensor.Seed(1)
	model := nn.Sequential{
		nn.Checkpointed{&Quantized{nn.NewParameter(nn.Normal(0, 1), 4, 8)}},
		NewCenter(8), nn.Tanh{}, nn.NewLinear(8, 2),
	}
	nn.RegisterForwardHook(model, "2", func(_, y T) T { return y.Mul(2) })
	nn.Parameters(model)[0].RegisterHook(func(grad T) T { return grad.Neg() })
	lion := NewLion(nn.Parameters(model), 0.05)
	lion.Schedule, lion.WeightDecay = optim.Warmup(3, optim.Cosine(20, 0)), 0.1
	inputs, labels := tensor.Randn(16, 4), tensor.RandInt(0, 2, 16)
	func train(in []T) []T {
		lion.ZeroGrad()
		loss := nn.CrossEntropy(model.Forward(in[0]), labels)
		loss.Backward()
		lion.Step()
		return []T{loss}
	}`

func TestAUsersOptimiserIsTracedOnce(t *testing.T) {
	changes := []struct {
		cell   string
		traces bool
	}{
		{cell: "", traces: true},
		{cell: ""},
		{cell: "lion.LR = 0.2"},
		{cell: "lion.Beta1, lion.WeightDecay = 0.5, 0.3"},
		{cell: "lion.Schedule = func(step int) float64 { return 1 / float64(step) }"},
		{cell: "lion.WeightDecay = 0", traces: true},
		{cell: "nn.Eval(model)", traces: true},
		{cell: "nn.Train(model)"},
		{cell: `unhook := nn.RegisterForwardPreHook(model, "1", func(x T) T { return x.Abs() })`, traces: true},
		{cell: "unhook()"},
		{cell: "nn.Cast(model, tensor.BFloat16)\ninputs = inputs.Cast(tensor.BFloat16)", traces: true},
		{cell: "lion.LR = 0.001"},
	}
	var plain []string
	for _, way := range []struct{ mode, call string }{
		{mode: "strict", call: "train([]T{inputs})[0]"},
		{mode: "strict", call: "compiled.Call(inputs)[0]"},
		{mode: "fuse", call: "compiled.Call(inputs)[0]"},
	} {
		n := open(t, "mode", way.mode)
		n.runExtendingPage()
		n.run(trainExtended + "\ncompiled := tensor.Compile(train)")
		for i, change := range changes {
			n.run(change.cell)
			ran := n.ran(way.call)
			warnings := n.stderr.String()
			state := n.run("for _, p := range nn.NamedParameters(model) { fmt.Println(p.Float64s()) }")
			if len(plain) < len(changes) {
				plain = append(plain, state)
			} else if state != plain[i] || ran != change.traces || warnings != "" {
				t.Errorf("%s, after %q: ran=%v, it warned %q, and the parameters are\n%s, not\n%s", way.mode, change.cell, ran, warnings, state, plain[i])
			}
		}
		n.Close()
	}
}

func TestARunWithAUsersOptimiserIsResumed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.safetensors")
	const goOn = "for range 3 { fmt.Println(train([]T{inputs})[0].Item(), lion.Rate(), lion.Beta1) }"
	var printed []string
	for _, cell := range []string{
		"lion.Beta1 = 0.7\nfor range 4 { train([]T{inputs}) }\ncheckpoint.SaveRun(`" + path + "`, 4, model, lion)",
		"if _, err := checkpoint.LoadRun(`" + path + "`, model, lion); err != nil { panic(err) }",
	} {
		n := open(t, "mode", "fuse")
		n.runExtendingPage()
		n.run(trainExtended)
		n.run(cell)
		printed = append(printed, n.run(goOn))
		n.Close()
	}
	if printed[0] != printed[1] {
		t.Errorf("the resumed run prints\n%s, not\n%s", printed[1], printed[0])
	}
}

func TestHooksSeeTheLayersOfACellOnce(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(`type T = *tensor.Tensor
			type Twice[N any] struct{ Factor N }
			func (l *Twice[N]) Forward(x T) T { return x.Mul(l.Factor) }
			type Wrapped struct{ nn.Linear }
			func (l *Wrapped) Forward(x T) T { return nn.Run(l, x, l.Linear.Forward) }
			type Value struct{ inner *Twice[int] }
			func (v Value) Forward(x T) T { return v.inner.Forward(x) }
			type Net struct {
				own    Twice[float64]
				Layers nn.Sequential
			}
			func (m *Net) Forward(x T) T { return m.Layers.Forward(m.own.Forward(x)) }
			net := &Net{Twice[float64]{2}, nn.Sequential{&Wrapped{nn.Linear{Weight: tensor.Full(3.0, 1, 1)}}, Value{&Twice[int]{5}}}}
			for path := range nn.NamedModules(net) {
				nn.RegisterForwardHook(net, path, func(x, y T) T {
					fmt.Printf("%s:%v>%v ", path, x.Item(), y.Item())
					return y.Add(1)
				})
			}`)
		n.want("net.Forward(tensor.Ones(1)).Item()", "own:1>2 Layers.0:3>9 Layers.1.inner:10>50 Layers.1:10>51 Layers:3>52 :1>53 54")
		if left := uncollected(); left != 0 {
			n.t.Errorf("%d buffers were left to the collector", left)
		}
	})
}

func TestAHookThatRecordsIsCalledUnderCompile(t *testing.T) {
	warnings := bothWays(t, "fuse", `
		net := nn.Sequential{nn.NewLinear(2, 2), nn.ReLU{}}
		f := wrap(func(in []T) []T { return []T{net.Forward(in[0]).Sum()} })
		var seen []T
		for i := range 10 {
			if i == 3 {
				nn.RegisterForwardHook(net, "0", func(_, y T) T {
					seen = append(seen, y.Detach())
					y.RegisterHook(func(grad T) T { seen = append(seen, grad); return nil })
					return nil
				})
			}
			f(tensor.Randn(2))[0].Backward()
		}
		fmt.Println(len(seen), seen)`)
	if !strings.Contains(warnings, "graph break") {
		t.Errorf("it warned %q", warnings)
	}
}

func TestACompiledFunctionFollowsWhatACustomBackwardUses(t *testing.T) {
	for body, breaks := range map[string]bool{"": false, "last = grads[0]": true} {
		warnings := bothWays(t, "fuse", `
			strength, last := 1.0, tensor.Zeros()
			reverse := tensor.Function{
				Forward:  func(ctx *tensor.Context, in []T) []T { ctx.Data = 3; return in },
				Backward: func(ctx *tensor.Context, grads []T) []T {
					`+body+`
					return []T{grads[0].Mul(-strength * float64(ctx.Data.(int)))}
				},
			}
			f := wrap(func(in []T) []T { return reverse.Call(in[0].Square()) })
			for i := range 8 {
				strength = float64(1 + i/4)
				x := tensor.Randn(2).RequireGrad()
				f(x)[0].Exp().Sum().Backward()
				fmt.Println(x.Grad(), last)
			}`)
		if (warnings != "") != breaks {
			t.Errorf("with %q it warned %q", body, warnings)
		}
	}
}

func TestACustomGradientsErrorNamesItsCall(t *testing.T) {
	n := open(t)
	n.run(`type T = *tensor.Tensor
		bad := tensor.Function{Name: "bad",
			Forward:  func(_ *tensor.Context, in []T) []T { return in },
			Backward: func(_ *tensor.Context, grads []T) []T { return []T{grads[0].Sum()} },
		}`)
	n.run("x := tensor.Ones(3).RequireGrad()\ny := bad.Call(x)[0]")
	n.wantError("y.Sum().Backward()", "[2]:2", "the Backward of bad returned f32[] as the gradient of input 0, which is f32[3]")
}
