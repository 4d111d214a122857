package interp

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// reported runs code under a cell magic with --json, and returns the report and what came before it.
func reported[T any](n *notebook, magic, code string) (report T, printed string, failure *Error) {
	n.t.Helper()
	failure = n.try(magic + " --json\n" + code)
	text := n.stdout.String()
	start := strings.LastIndex(strings.TrimSuffix(text, "\n"), "\n") + 1
	if err := json.Unmarshal([]byte(text[start:]), &report); err != nil {
		n.t.Fatalf("%q: %v, after %v", text, err, failure)
	}
	return report, text[:start] + n.result, failure
}

const learner = `
net := nn.Sequential{nn.NewLinear(8, 16), nn.NewBatchNorm(16), nn.NewLayerNorm(16), nn.NewDropout(0.5), nn.NewLinear(16, 1)}
opt := optim.NewAdam(nn.Parameters(net), 0.1)
opt.Schedule = optim.Warmup(10, nil)
x := tensor.Randn(32, 8)
func step() float64 {
	opt.ZeroGrad()
	loss := net.Forward(x).Pow(2).Mean()
	loss.Backward(); opt.Step()
	return loss.Item()
}
`

// Each case is a session's start, a cell, and a probe of what that cell left.
var comparisons = map[string][3]string{
	"a new optimiser":     {learner + "var losses []float64", "for range 3 { losses = append(losses, step()) }", "losses, step(), opt.Rate()"},
	"one that has run":    {learner + "step(); step()", "last := step(); fmt.Println(last); step()", "last, step(), tensor.Rand(2)"},
	"gradients that add":  {learner + "step()", "net.Forward(x).Sum().Backward()", "nn.Parameters(net)[0].Grad().Sum()"},
	"an earlier graph":    {learner + "loss := net.Forward(x).Pow(2).Sum()", "loss.Backward(); opt.Step(); loss = nil", "step()"},
	"a compiled step":     {learner + compiledStep, "for range 3 { fmt.Println(f.Call(x)[0]) }", "f.Call(x)[0], opt.Rate()"},
	"one that was traced": {learner + compiledStep + "f.Call(x); f.Call(x)", "for range 3 { fmt.Println(f.Call(x)[0]) }", "f.Call(x)[0]"},
	"a cast model":        {learner + "step()", "nn.Cast(net, tensor.Float64); x = x.Cast(tensor.Float64); step()", "step(), nn.Parameters(net)[0].Grad().Sum()"},
	"a gradient hook":     {learner, "nn.Parameters(net)[0].RegisterHook(func(g *tensor.Tensor) *tensor.Tensor { return g.Neg() }); step()", "step()"},
	"a frozen parameter":  {"w := tensor.Ones(2).RequireGrad(); v := tensor.Ones(2)", "w.Mul(3).Sum().Backward(); g := w.Grad(); w.Freeze(); fmt.Println(v.RequiresGrad()); v.RequireGrad();", "g, w.RequiresGrad()"},
	"views and aliases": {
		"a := tensor.Arange(6.0); row := a.Reshape(2, 3).Select(0, 1); same := a; b := tensor.Ones(6)",
		"row.MulInPlace(2); a, b = b, a.Add(same); row = nil; same", "a, b, same.AddInPlace(1), row",
	},
	"a freed tensor":     {"a := tensor.Ones(3); kept := []*tensor.Tensor{tensor.Ones(3)}", "b := a.Add(kept[0]); a.Free(); kept[0].Free()", "b"},
	"a shape that grows": {"a := tensor.Ones(3)", `tensor.Call("unsqueeze_", a, 0); a.Sum(0)`, "a"},
	"another type":       {"a := tensor.Ones(3); b := 2", "a := a.Sum().Item()\nb := tensor.Full(float64(b))", "a, b"},
	"Go's data": {
		`type node struct { next *node; hits map[string]int; any any }
		ring := &node{hits: map[string]int{}, any: []int{1}}; ring.next = ring
		r := rand.New(rand.NewSource(1)); var text strings.Builder; count := 0; out := os.Stdout`,
		`var wg sync.WaitGroup; wg.Go(func() { count++ }); wg.Wait()
		ring.next.hits["a"]++; ring.any.([]int)[0] *= 2; fmt.Fprint(&text, r.Intn(100)); fmt.Fprintln(out, count); tensor.Rand(2).Add(count)`,
		"ring.hits, ring.any, text.String(), r.Intn(100), count",
	},
}

const compiledStep = `
f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
	opt.ZeroGrad()
	loss := net.Forward(in[0]).Pow(2).Mean()
	loss.Backward(); opt.Step()
	return []*tensor.Tensor{loss}
})
`

// The judge is a session that runs the cell once, in each mode in turn.
func TestComparedRunsAreThoseOfSessionsThatRunTheCellOnce(t *testing.T) {
	for name, c := range comparisons {
		t.Run(name, func(t *testing.T) {
			probe := func(n *notebook) string {
				return n.run("fmt.Println("+c[2]+");") + fmt.Sprint(profiler.HBMAfterGC().LiveBytes, listed(), dispatch.Current().Get("mode"))
			}
			var alone []profiler.Timing
			var want string
			for _, mode := range []string{"strict", "debug", "fuse"} {
				t.Run(mode, func(t *testing.T) {
					n := open(t, "mode", "fuse")
					n.run(c[0] + "\n%mode " + mode)
					r, printed, _ := reported[profiler.Timing](n, "%%time", c[1])
					alone, want = append(alone, r), printed+probe(n)
				})
			}
			n := open(t, "mode", "fuse")
			n.run(c[0])
			r, printed, failure := reported[profiler.Comparison](n, "%%compare", c[1])
			if got := printed + probe(n); failure != nil || got != want || r.Kept != "fuse" || r.Unrestored > 0 {
				t.Errorf("it gives %v, keeps %s, misses %d tensors and leaves\n%s\nwant\n%s", failure, r.Kept, r.Unrestored, got, want)
			}
			for i, v := range r.Runs {
				// Debug makes no trace, so the one from the run before it goes on holding that run's moments.
				samePeak := v.PeakBytes == alone[i].PeakBytes || name == "a compiled step" && v.Value == "debug"
				if v.Error != "" || v.Drift.Compared == 0 || v.Drift.Different > 0 || v.Kernels != alone[i].Kernels || !samePeak {
					t.Errorf("got %+v, and alone %+v", v, alone[i].Effort)
				}
			}
		})
	}
}

func TestDriftBetweenPrecisions(t *testing.T) {
	n := open(t)
	// 1 + 2⁻¹⁰ rounds to 1 in bf16, and two of its terms hold it exactly.
	n.run("a, one := tensor.Full(1+1.0/1024, 1, 1), tensor.Full(4.0, 1, 1)")
	r, _, _ := reported[profiler.Comparison](n, "%%compare precision", "unchanged := a.Add(1); product := a.MatMul(one)")
	want := tensorinfo.Drift{Compared: 2, Different: 1, Worst: "product", MaxAbs: 4.0 / 1024, MaxRelative: 1.0 / 1025}
	if r.Reference != "highest" || r.Runs[0].Drift != want || r.Runs[1].Drift != (tensorinfo.Drift{Compared: 2}) || n.stderr.Len() > 0 {
		t.Errorf("got %+v, and %q", r, n.stderr.String())
	}
	n.want("product.Item()", "4")

	r, _, _ = reported[profiler.Comparison](n, "%%compare precision high medium", "a.MatMul(one).Sub(4).Log().Item()")
	if d := r.Runs[0].Drift; len(r.Runs) != 2 || r.Reference != "high" || d.Worst != "the cell's value" || !math.IsInf(float64(d.MaxAbs), 1) {
		t.Errorf("with an infinity on one side: %+v", r)
	}
}

func TestAComparisonThatFailsLeavesOneRun(t *testing.T) {
	n := open(t)
	n.run("x := tensor.Zeros(2); count := 0")
	r, printed, failure := reported[profiler.Comparison](n, "%%compare", "count++; x.Log(); x.AddInPlace(1)")
	if failure != nil || printed != "f32[2] [1 1]" || !strings.Contains(r.Runs[1].Error, "Inf") || r.Runs[2].Drift.Compared == 0 {
		t.Errorf("where only debug fails: %v, %q, %+v", failure, printed, r)
	}
	n.wantError("%%compare\ncount++; x.AddInPlace(1)\npanic(count)", "[3]:3", "2")
	n.want("fmt.Print(count, x);", "2 f32[2] [2 2]")

	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for dispatch.Current().Get("mode") != "fuse" || !strings.Contains(fmt.Sprint(listed()), "third") {
			runtime.Gosched()
		}
		cancel()
	}()
	n.run("runs := func() func() int { n := 0; return func() int { n++; return n } }()")
	if err := n.tryUntil(ctx, "%%compare\ncount++; x.AddInPlace(1)\nvar third *tensor.Tensor\nif runs() == 2 { third = x; for {} }"); err == nil || err.Kind != "Interrupted" {
		t.Errorf("an interrupt gives %v", err)
	}
	n.want("%mode\nfmt.Print(count, x);", "strict\n3 f32[2] [3 3]")
}

func TestAComparisonSaysWhatItCannotRestore(t *testing.T) {
	n := open(t)
	n.run("next := func() func() float64 { t := tensor.Zeros(1); return func() float64 { return t.AddInPlace(1).Item() } }()")
	n.run("%%compare\nnext()")
	if !strings.Contains(n.lastShown(), "changes 1 tensor that only a closure holds") {
		t.Errorf("got\n%s", n.lastShown())
	}
	n.run("var stop atomic.Bool; go func() { for !stop.Load() {} }()")
	n.wantError("%%compare\n1", "a goroutine that a cell started is still running")
}

func TestAComparisonWithNoRoomToRestoreKeepsItsRun(t *testing.T) {
	n := open(t, "capacity", "6MiB", "mode", "fuse")
	n.run("x := tensor.Zeros(1024, 1024)")
	n.wantError("%%compare\nx.AddInPlace(1);", "the state is left as strict made it", "out of HBM")
	n.want("%mode\nx.Mean().Item()", "fuse\n1")
}

func TestAComparisonOnTheDryBackend(t *testing.T) {
	n := open(t, "backend", "dry")
	n.run("w := tensor.Randn(16384, 16384)")
	r, _, failure := reported[profiler.Comparison](n, "%%compare mode strict fuse", "w = w.Add(1).Tanh().Mul(2)")
	if strict, fuse := r.Runs[0], r.Runs[1]; failure != nil || strict.Kernels != 3 || fuse.Kernels != 1 || fuse.PeakBytes != 1<<30 || fuse.Drift.Compared != 0 {
		t.Errorf("got %v, %+v", failure, r)
	}
}

func TestAnExportMakesTheRunThatWasKept(t *testing.T) {
	n := open(t)
	n.run("x := tensor.Full(1.001, 1, 1)")
	_, want, _ := reported[profiler.Comparison](n, "%%compare precision high highest", "x = x.MatMul(x); fmt.Println(x);")
	want += n.run("fmt.Println(x.MatMul(x));")
	if n.exported() != want {
		t.Errorf("got %q, want %q", n.exported(), want)
	}
}

func TestCellMagicsNameMistakes(t *testing.T) {
	n := open(t)
	for text, want := range map[string]string{
		"%%compare colour\n1":               `it compares mode, precision, chip, dtype or autocast, not "colour"`,
		"%%compare mode fuse fast\n1":       `"fast" is not a mode`,
		"%%compare mode fuse\n1":            "two or more values",
		"%%compare":                         "the code goes on the lines below it",
		"%%compare\n1\n%mode fuse\n2":       "a magic goes above or below it",
		"%%timeit\n%%compare\n1":            "it cannot go below %%timeit",
		"%%timeit -n 0\n1":                  "the form is %%timeit [-n RUNS]",
		"%%time 1 + 1":                      "the code goes on the lines below it",
		"%%profile\n%mode fuse\nundeclared": "undefined: undeclared",
		"%hbm valley":                       "the form is %hbm [peak | timeline]",
		"%graph ffff":                       "no executable whose key begins with",
		"%who nobody":                       `"nobody" is not a tensor`,
		"%report":                           "the form is %report FILE",
	} {
		n.wantError(text, want)
	}
	n.want("%mode", "strict\n")
	if len(n.shown) > 0 {
		t.Error(n.shown[0][display.Text])
	}
}
