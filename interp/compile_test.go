package interp

import (
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
)

func TestCompileTracesAgainWhenACellChangesWhatItUsed(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		n := open(t, "mode", mode)
		n.run(`w, scale, other, x := tensor.Ones(2), 2.0, 0, tensor.Ones(2)
			func act(x *tensor.Tensor) *tensor.Tensor { return x.Mul(scale) }
			func unrelated() int { return other }
			f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{act(in[0].Add(w)).Sum()} })
			var y float64
			func show() { y = f.Call(x)[0].Item() }`)
		for _, c := range []struct {
			change, result string
			traced         bool
		}{
			{"", "8", true}, {"", "8", false}, {"w.AddInPlace(1)", "12", false}, {"other++\nfunc unrelated() int { return -other }", "12", false},
			{"w = w.Neg()", "-4", true}, {"w := tensor.Zeros(2)", "4", true}, {"scale = 3", "6", true},
			{"func act(x *tensor.Tensor) *tensor.Tensor { return x.Neg() }", "-2", true}, {"scale = 4", "-2", false},
			{"for range 3 { w = w.Add(1); show() }", "-8", false},
		} {
			n.run(c.change)
			if traced := n.ran("show()"); traced != c.traced {
				t.Errorf("after %q, that it was traced is %v", c.change, traced)
			}
			n.want("y", c.result)
		}
		n.want(`func() (all []float64) {
			k := 1.0
			g := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{in[0].Mul(k)} })
			for ; k < 4; k++ { all = append(all, g.Call(tensor.Ones())[0].Item()) }
			return all
		}()`, "[1 2 3]")
		n.run("for range 20 { w = w.Add(1); show() }")
		if got := n.stderr.String(); strings.Count(got, "is traced again at every call") != 1 {
			t.Errorf("it warned %q", got)
		}

		// One that keeps its state in a variable is called each time.
		n.run(`total := tensor.Zeros()
			add := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { total = total.Add(in[0]); return nil })`)
		n.want("for range 3 { add.Call(tensor.Ones()) }\ntotal", "f32[] 3")
		n.Close()
	}
}

func TestSynchronizeAndEventsComputeLocals(t *testing.T) {
	for _, wait := range []string{"tpu.Synchronize()", "tpu.NewEvent().Record()"} {
		n := open(t, "mode", "fuse")
		n.run("func timed() float64 {\ny := tensor.Ones(4, 4).Exp()\n" + wait + "\nreturn y.Sum().Item()\n}\ntimed()")
		if g := profiler.GraphAfterCompiles(); g.Launches != 2 || g.Executables[0].Ops != 2 || g.Executables[0].Reason == "recompute" {
			t.Errorf("%s: %+v", wait, g.Executables)
		}
		n.Close()
	}
}
