package interp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// firstNaN returns what %who says of a tensor's first NaN.
func firstNaN(n *notebook, name string) string {
	n.t.Helper()
	var r tensorinfo.Detail
	if err := json.Unmarshal([]byte(n.run("%who "+name+" --json")), &r); err != nil || len(r.NaNs) == 0 {
		n.t.Fatalf("%s has no NaN, or %v", name, err)
	}
	return r.NaNs[0].Text
}

func TestANaNIsTracedToAnEarlierCell(t *testing.T) {
	for name, c := range map[string]struct{ cells, want string }{
		"past one that is masked away": {
			cells: "x := tensor.From([]float64{-1, 4, 9})\na := tensor.Where(x.Gt(0), x.Log(), 0)\nb := x.Neg().Add(5).Sqrt()\n\ny := a.Add(b).Mul(2); a, b, x = nil, nil, nil",
			want:  "The NaN at [2] began in aten.sqrt at [1]:3, as sqrt(-4).",
		},
		"in a gradient, and so in a weight": {
			cells: "y := tensor.From([]float64{1, 0}).RequireGrad()\nopt := optim.NewSGD([]*tensor.Tensor{y}, 0.1)\nloss := y.Square().Sqrt().Sum()\n\nloss.Backward(); opt.Step()",
			want: "The NaN at [1] began in the gradient of aten.square at [1]:3, while [2] ran, as Inf * 0. " +
				"The infinity behind it began in the gradient of aten.sqrt at [1]:3, while [2] ran, as 1 / 0.",
		},
		"in a replay": {
			cells: "f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {\nh := in[0].Log()\nreturn []*tensor.Tensor{h.Tanh()}\n})\n\n" +
				"var y *tensor.Tensor\nfor i := range 4 { y = f.Call(tensor.Full(float64(5-2*i), 2))[0] }",
			want: "The NaN at [0] began in aten.log at [1]:2, while [2] ran, as log(-1).",
		},
		"on a mesh": {
			cells: "%devices 2\nmesh := dist.NewMesh(dist.Axis{Name: \"data\", Size: 2})\nx := mesh.Distribute(tensor.From([]float64{-1, 2, 3, 9}), dist.Shard(0))\n\n" +
				"a := x.Log()\nb := x.Neg().Add(5).Sqrt()\nsum := a.Add(b)\ny := sum.Narrow(0, 1, 3)",
			want: "The NaN at [2] began in aten.sqrt at [2]:2, as sqrt(-4).",
		},
		"under a bound": {
			cells: "x := tensor.From([]float64{1, 2, -3}).Bound(0, 64)\n\nh := x.Div(x).Mul(x).Log()\ny := h.Sum()",
			want:  "The NaN began in aten.log at [2]:1, as log(-3).",
		},
		"through a comparison's snapshot": {
			cells: "y := tensor.From([]float64{1, -2}).Log()\n\n%%compare precision\ny.MulInPlace(2)",
			want:  "The NaN at [1] began in aten.log at [1]:1, as log(-2).",
		},
		"to the data": {
			cells: "x := tensor.From([]float64{1, math.NaN()})\n\ny := x.Log()",
			want:  "The NaN at [1] came in with the data that was sent from the host at [1]:1.",
		},
	} {
		for _, mode := range []string{"strict", "fuse"} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				n := open(t, "mode", mode)
				for cell := range strings.SplitSeq(c.cells, "\n\n") {
					n.run(cell)
				}
				if got := firstNaN(n, "y"); got != c.want {
					t.Errorf("got  %s\nwant %s", got, c.want)
				}
			})
		}
	}
}

func TestDebugSaysThatAnInputAlreadyHasANaN(t *testing.T) {
	n := open(t)
	n.run("x := tensor.From([][]float64{{1, 2}, {-1, -2}}).Log()\nw := tensor.Ones(2).RequireGrad()\nw.Mul(x).Sum().Backward()")
	n.run("%mode debug")
	warnings := func(code string) string {
		n.run(code)
		return n.stderr.String()
	}
	want := "warning: [3]:2: aten.add.Tensor was given other f32[2,2], which already has 2 NaN\n  The first, at [0, 1], began in aten.log at [1]:1, as log(-1)\n"
	if got := warnings("ones := tensor.Ones(2, 2)\ny := ones.Add(x.T())\nz := y.Tanh().Sum()"); got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	if got := warnings("mended := x.MaskedFill(x.IsNaN(), 0).Add(x.Select(0, 0))"); got != "" {
		t.Errorf("ops that mend or avoid it give %q", got)
	}
	if got := warnings("optim.NewSGD([]*tensor.Tensor{w}, 0.1).Step()"); !strings.Contains(got, "[5]:1: Step was given a tensor f32[2], which already has 2 NaN") {
		t.Errorf("a step gives %q", got)
	}
}
