package interp

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/profiler"
)

func (n *notebook) lastShown() string { return n.shown[len(n.shown)-1][display.Text] }

func TestALossCurveAddsNoFlush(t *testing.T) {
	const training = `
func train(before, after func(loss *tensor.Tensor)) {
	tensor.Seed(1)
	net, x := nn.NewLinear(8, 8), tensor.Randn(16, 8)
	opt := optim.NewSGD(nn.Parameters(net), 0.1)
	for range 40 {
		opt.ZeroGrad()
		loss := net.Forward(x).Pow(2).Mean()
		loss.Backward(); before(loss); opt.Step(); after(loss)
	}
}
func nothing(*tensor.Tensor) {}
var losses []float64
train(nothing, func(loss *tensor.Tensor) { losses = append(losses, loss.Item()) })`
	for _, mode := range []string{"strict", "fuse"} {
		t.Run(mode, func(t *testing.T) {
			n := open(t, "mode", mode)
			n.run(training)
			n.run("train(nothing, nothing)")
			plain, unplotted := profiler.GraphAfterCompiles(), profiler.HBMAfterGC().LiveBytes
			for _, arguments := range []string{"add, nothing", "nothing, add"} {
				n.run("curve := widgets.NewLossCurve(); add := func(loss *tensor.Tensor) { curve.Add(loss) }; train(" + arguments + ")")
				// A loss that its step has fused away is computed again the first time, and the last is left for the cell's end.
				if extra := profiler.GraphAfterCompiles().Launches - plain.Launches; extra > 0 && mode == "strict" || extra > 4 {
					t.Errorf("train(%s) makes %d launches more than %d", arguments, extra, plain.Launches)
				}
				if live := profiler.HBMAfterGC().LiveBytes; live != unplotted {
					t.Errorf("the curve keeps %d bytes of HBM", live-unplotted)
				}
				shown := n.lastShown()
				want := n.run(`steps := tensor.Arange(1, 41); fmt.Print(widgets.Line(steps, losses).Axes("step", "").Title(fmt.Sprintf("step 40: loss %.4g", losses[39]))); steps = nil`)
				if shown != want {
					t.Errorf("train(%s) shows\n%s\nwant\n%s", arguments, shown, want)
				}
			}
		})
	}
}

func TestALossCurveTakesATensorAsItIsThen(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		t.Run(mode, func(t *testing.T) {
			n := open(t, "mode", mode)
			n.run(`curve, total := widgets.NewLossCurve(), tensor.Zeros(1)
				for range 5 { tensor.Scope(func() { curve.Add(total.AddInPlace(2)) }) }
				curve.Mark("best", 3); total.AddInPlace(100);`)
			if got := n.lastShown(); !strings.HasPrefix(got, "step 5: loss 10, best 3\n     10 ┤") || !strings.Contains(got, "\n      2 ┤") {
				t.Errorf("got\n%s", got)
			}
		})
	}
}

func TestALossCurveOnTheDryBackendHasNoPoints(t *testing.T) {
	n := open(t, "backend", "dry")
	n.run("widgets.NewLossCurve().Add(tensor.Ones(1))")
	if !strings.HasPrefix(n.lastShown(), "step 1\n") {
		t.Errorf("got\n%s", n.lastShown())
	}
}

func TestABarIsDrawnSeldomAndEndsUpToDate(t *testing.T) {
	n := open(t)
	n.run(`for i := range widgets.Range("<steps>", 5000) { if i == 3000 { break } }`)
	last := n.shown[len(n.shown)-1]
	if len(n.shown) > 300 || !strings.HasPrefix(last[display.Text], fmt.Sprintf("<steps>  60%% │%-20s│ 3,000 of 5,000 in ", strings.Repeat("█", 12))) ||
		!strings.Contains(last[display.HTML], "&lt;steps&gt;") {
		t.Errorf("drawn %d times, and last as %v", len(n.shown), last)
	}
}

func TestExportShowsWhatCellsShowed(t *testing.T) {
	n := open(t)
	want := n.play("x := tensor.Arange(200)\nx\n---\nwidgets.Image(x.Reshape(10, 20))\n---\nwidgets.Line(x)")
	if got := n.exported(); got != want || !strings.Contains(got, "mean 99.5") {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

// BenchmarkLossCurve times training with a curve that is drawn for a notebook, over training without.
func BenchmarkLossCurve(b *testing.B) {
	for _, mode := range []string{"strict", "fuse"} {
		b.Run(mode, func(b *testing.B) {
			n := open(b, "mode", mode)
			n.run(`net := nn.Sequential{nn.NewLinear(64, 256), nn.GELU{}, nn.NewLinear(256, 10)}
				opt, x := optim.NewAdam(nn.Parameters(net), 1e-4), tensor.Randn(128, 64)
				func train(plot func(*tensor.Tensor)) {
					for range 2000 { opt.ZeroGrad(); loss := net.Forward(x).Sub(1).Pow(2).Mean(); plot(loss); loss.Backward(); opt.Step() }
				}`)
			var times [2]time.Duration
			for b.Loop() {
				for i, code := range []string{"train(func(*tensor.Tensor) {})", "c := widgets.NewLossCurve(); train(func(loss *tensor.Tensor) { c.Add(loss) })"} {
					start := time.Now()
					n.run(code)
					times[i] += time.Since(start)
				}
			}
			b.ReportMetric(float64(times[1])/float64(times[0]), "with/without")
		})
	}
}
