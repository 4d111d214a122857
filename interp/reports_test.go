package interp

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/formats"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

func (n *notebook) wantShown(text string, parts ...string) {
	n.t.Helper()
	n.run(text)
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(n.lastShown()), " "), part) {
			n.t.Errorf("%s\nshows\n%s\nwithout %q", text, n.lastShown(), part)
		}
	}
}

func TestWho(t *testing.T) {
	n := open(t)
	n.wantShown("%who", "No variable holds a tensor")
	n.run("x := tensor.Arange(24).Reshape(2, 3, 4); host := tensor.Ones(2).To(`cpu`); var many []*tensor.Tensor; for range 40 { many = append(many, tensor.Ones(2)) }")
	n.wantShown("%who", "42 tensors in 3 variables", "x s64[2,3,4] tpu:0 192 B ready view [2]:1", "host f32[2] cpu 8 B", "many 40 tensors tpu:0 320 B")
	n.wantShown("%who many", "many.39 f32[2]")
	n.wantShown("%who x", "min 0, max 23, mean 11.5", "x[0, 0:3, 0:4] = 0 1 2 3 4 5 6 7 8 9 10 11")
	n.wantShown("%layout many.3", "f32[2] takes 512 B")
	if r := read[tensorinfo.Detail](n, "%who host"); r.Device != "cpu" || r.Statistics.Mean != 1 || len(read[profiler.Tensors](n, "%who").Tensors) != 42 {
		t.Errorf("got %+v", r)
	}
}

func TestLayoutSaysWhereThePaddingIs(t *testing.T) {
	n := open(t)
	n.wantShown("%layout f32[3,5]", "takes 2.0 KiB", "up to [4,128]")
	n.wantShown("%layout bf16[1000]", "up to [1024]")
	n.wantShown("%layout f32[2,1000,3]", "takes 24.0 KiB", "up to [2,1024,3]", "In their own, it would take 1000 KiB")
	if r := read[profiler.Tiling](n, "%layout f32[3,5]{1,0:T(8,128)}"); r.PaddedBytes != 4096 || r.PaddedDims != nil {
		t.Errorf("with a layout of its own: %+v", r)
	}
}

func TestHBMAtThePeakAndOverTime(t *testing.T) {
	n := open(t)
	n.wantShown("%hbm peak", "No cell has used HBM")
	n.run("w := tensor.Ones(256, 1024).RequireGrad()\ny := w.Exp().Sum()\nwide := tensor.Ones(1024, 1024)\nwide = nil")
	n.wantShown("%hbm", "2.0 MiB of 31.2 GiB in use, and 6.0 MiB at the peak of [2]", "saved for backward 1 1.0 MiB", "dropping it frees")
	n.wantShown("%hbm peak", "6.0 MiB, at [2]:3", "wide variable f32[1024,1024] 4.0 MiB")
	n.wantShown("%hbm timeline", "at most 6.0 MiB", "[2] strict 4 6.0 MiB")
	n.wantError("%capacity 4MiB\ntensor.Ones(1024, 1024)", "out of HBM")
	n.wantShown("%hbm", "Out of HBM at [6]:2, which would have needed 6.0 MiB", "f32[1024,1024] 4.0 MiB")
}

func TestGraphOfOneExecutable(t *testing.T) {
	n := open(t)
	n.run("x := tensor.Ones(8, 8); x.MatMul(x);")
	key := read[profiler.Graph](n, "%graph").Programs[1].Key
	n.wantShown("%graph "+key[:6], "Kernels of "+key[:8], "matmul f32[8,8]")
	if strings.Contains(n.lastShown(), "ones") {
		t.Errorf("the other executable shows too:\n%s", n.lastShown())
	}
}

func TestTimeCountsEveryPartOfItsCell(t *testing.T) {
	n := open(t)
	r, _, _ := reported[profiler.Timing](n, "%%time", "a := tensor.Ones(256, 1024).Add(1)\n%mode fuse\na = nil; b := tensor.Ones(2).Add(1); time.Sleep(20 * time.Millisecond)")
	if r.Kernels != 3 || r.Launches != 3 || r.PeakBytes != 2<<20 || r.Seconds < 0.02 || r.Mode != "fuse" {
		t.Errorf("got %+v", r)
	}
	if got := n.run("%%time\n1;"); !strings.HasSuffix(got, " s of host time\n") {
		t.Errorf("with no ops: %q", got)
	}
}

func TestTimeitComputesEveryRunAndShowsTheFirst(t *testing.T) {
	for _, backend := range []string{"emulated", "dry"} {
		t.Run(backend, func(t *testing.T) {
			n := open(t, "mode", "fuse", "backend", backend)
			n.run("x, count, kept := tensor.Ones(64, 64), 0, make([]*tensor.Tensor, 1)")
			for _, code := range []string{"x.MatMul(x)", "y := x.MatMul(x)", "kept[0] = x.MatMul(x)"} {
				r, printed, _ := reported[profiler.Repeats](n, "%%timeit -n 5", "count++; fmt.Println(`ran`); "+code)
				if strings.Count(printed, "ran") != 1 || r.Runs != 5 || r.Kernels != 1 || r.Compiles != 0 || r.MinSeconds > r.Seconds || r.Seconds > r.MaxSeconds {
					t.Errorf("%s prints %q, and gives %+v", code, printed, r)
				}
			}
			n.want("count", "18")
			n.wantError("%%timeit\ncount++\nif count == 21 { panic(`third`) }", "third")
			n.want("fmt.Print(count);", "21")
		})
	}
}

func TestProfileOfACell(t *testing.T) {
	n := open(t)
	n.wantShown("%%profile\nx := tensor.Ones(128, 128)\nfor range 3 { x.MatMul(x) }", "[1]:3 for range 3 { x.MatMul(x) } 3", "matmul 3", "Measured here", "Modelled on v6e")
	if r := read[profiler.Profile](n, "%profile"); r.Modelled.MatrixFLOPs != 3*2*128*128*128 {
		t.Errorf("got %+v", r.Modelled.Cost)
	}
	n.wantShown("%%profile\n1", "No kernel was launched")

	name := filepath.Join(t.TempDir(), "a session.gotpu")
	n.run("%report " + name)
	if c, err := formats.OpenCapture(name); err != nil || c.Graphs[0].Launches != 4 {
		t.Errorf("the capture is %+v: %v", c, err)
	}
	n.wantError("%report "+name+".txt", ".html")
}
