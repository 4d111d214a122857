package interp

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/profiler"
)

func TestMissesAreExplained(t *testing.T) {
	const setUp = `a, b, far := tensor.Ones(4, 127), tensor.Ones(4, 128), tensor.Ones(9, 900)
w, v, half := tensor.Ones(8, 8), tensor.Ones(8), tensor.Ones(8, 8).Cast(tensor.BFloat16)
var y *tensor.Tensor`
	for _, c := range []struct{ mode, before, cell, part, want string }{
		{"strict", "y = a.Tanh(); y = far.Tanh()", "y = b.Tanh()", "dims", "argument 0, dim 1: 127 → 128"},
		{"strict", "y = w.Tanh()", "y = half.Tanh()", "structure", "argument 0, dtype: f32 → bf16"},
		{"strict", "y = w.Tanh()", "y = v.Tanh()", "structure", "argument 0, rank: f32[8,8] → f32[8]"},
		{"strict", "", "y = tensor.Ones(4, 126)", "dims", "result of op 0 (ones), dim 1: 127 → 126"},
		{"strict", "y = w.Sum(0)", "y = w.Sum(1)", "structure", "op 0 (sum) has other parameters"},
		{"fuse", "y = w.Tanh()", "w = w.Tanh()", "structure", "argument 0: still in use → donated"},
		{"strict", "y = w.MatMul(w)\n%precision high", "y = w.MatMul(w)", "structure", "precision: medium → high"},
		{"strict", "y = w.Tanh()\n%chip v4", "y = w.Tanh()", "options", "chip: v6e → v4"},
		{"strict", "y = w.Tanh()\n%backend dry", "y = w.Tanh()", "options", "backend: emulated → dry"},
		{"strict", "y = w.Tanh()\n%cache remove --all", "y = w.Tanh()", "entry", "its entry was evicted or removed"},
		{"strict", "", "y = w.Tanh()", "new", "the first graph of its kind"},
		{"fuse", "y = w.Mul(2).Tanh().Add(1)", "y = w.Mul(2).Exp().Add(1)", "structure", "op 1: tanh → exp"},
		{"fuse", "y = w.Mul(2).Add(1)", "y = w.Mul(2).Exp().Add(1)", "structure", "ops: 2 → 3; op 1: none → exp"},
		{"fuse", "y = w.Exp().Tanh()", "z := w.Exp(); y = z.Tanh()", "structure", "result of op 0 (exp): fused away → kept"},
	} {
		t.Run(c.want, func(t *testing.T) {
			n := open(t, "mode", c.mode)
			n.run(setUp)
			if err := n.try(c.before); err != nil {
				t.Fatal(err)
			}
			n.run("\n" + c.cell)
			r := read[profiler.Cache](n, "%cache")
			if m := r.Misses[0]; m.Reason != c.want+", at [3]:2" || m.Part != c.part || (m.Nearest == "") != (c.part == "new") || len(r.Misses) != r.Compiles {
				t.Errorf("%d misses for %d compiles, the last %+v", len(r.Misses), r.Compiles, m)
			}
		})
	}
}

func TestMissesAreExplainedByWhatEarlierSessionsLeft(t *testing.T) {
	root := t.TempDir()
	t.Setenv("GOTPU_CACHE_REMOTE", root)
	session := func(cell, want string) (key string) {
		t.Run(want, func(t *testing.T) {
			n := open(t)
			n.run(cell)
			m := read[profiler.Cache](n, "%cache").Misses[0]
			key = m.Key
			if !strings.HasPrefix(m.Reason, want) {
				t.Errorf("%+v", m)
			}
		})
		return key
	}
	session("y := tensor.Ones(4, 127).Tanh()", "the first graph")
	key := session("y := tensor.Ones(4, 128).Tanh()", "argument 0, dim 1: 127 → 128, at [1]:1")
	paths, _ := filepath.Glob(filepath.Join(root, "*", key))
	if len(paths) != 1 || os.Truncate(paths[0], 200) != nil {
		t.Fatal(paths)
	}
	session("y := tensor.Ones(4, 128).Tanh()", "its entry in the remote tier was refused: the checksum does not match")
}

func TestOnlyALineThatKeepsRecompilingIsWarnedOf(t *testing.T) {
	const training = `var layers []*nn.Linear
for i := range 20 { layers = append(layers, nn.NewLinear(10+i, 11+i)) }
opt := optim.NewAdamW(nn.Parameters(layers), 1e-3)
step := func(batch int) {
	opt.ZeroGrad()
	h := tensor.Ones(batch, 10)
	for _, l := range layers { h = l.Forward(h).ReLU() }
	h.Mean().Backward()
	optim.ClipNorm(nn.Parameters(layers), 1)
	opt.Step()
	tpu.Synchronize()
}
`
	for _, c := range []struct {
		mode, cell string
		lines      []int
		want       string
	}{
		{"strict", "for n := 2; n < 40; n++ {\n_ = tensor.Ones(2, n).Exp().Sum().Item()\n}", []int{2}, "9 shapes so far (result of op 0 (ones), dim 1: 9 → 10). Keep shapes fixed, or mark the dimension that varies with Bound."},
		{"fuse", "for n := 2; n < 40; n++ {\nx := tensor.Ones(2, n)\n_ = x.Exp().Sum().Item()\n}", []int{3}, "9 shapes"},
		{"fuse", "for n := range 60 {\nx := tensor.Ones(2)\nfor range n { x = x.Neg() }\n_ = x.Sum().Item()\n}", []int{4}, "49 graphs"},
		{"strict", "for n := range 100 { _ = tensor.Ones(2, 8<<(n%8)).Exp().Sum().Item() }", nil, ""},
		{"strict", training + "step(5); step(5); step(3)", nil, ""},
		{"fuse", training + "step(5); step(5); step(3)", nil, ""},
		{"fuse", training + "for n := range 12 { step(100+n) }", []int{10}, "9 shapes"},
	} {
		t.Run(c.mode, func(t *testing.T) {
			n := open(t, "mode", c.mode)
			n.run(c.cell)
			got := n.stderr.String()
			for _, line := range c.lines {
				if !strings.Contains(got, fmt.Sprintf("warning: [1]:%d keeps recompiling: %s", line, c.want)) {
					t.Errorf("line %d has no warning in %q", line, got)
				}
			}
			if strings.Count(got, "\n") != len(c.lines) {
				t.Errorf("warned %q", got)
			}
		})
	}
}

func TestCacheMagicLooksAfterEveryTier(t *testing.T) {
	t.Setenv("GOTPU_CACHE_SHARED", t.TempDir())
	n := open(t)
	n.run("x := tensor.Ones(3)\nfor range 4 { _ = x.Neg().Float64s() }")
	neg := read[profiler.Cache](n, "%cache").Entries[0]
	shown := read[command.Listing](n, "%cache show "+neg.Key[:8]).Entries
	if len(shown) != 2 || shown[0].Tier != "memory" || shown[0].Hits != 3 || shown[0].SavedSeconds != 3*neg.CompileSeconds ||
		shown[1].Tier != "shared" || shown[1].MadeAt != "[1]:2" || shown[1].Parts != neg.Parts || neg.Parts.Options != "emulated v6e" {
		t.Fatalf("%+v", shown)
	}
	n.run("%cache remove --tier memory " + neg.Key + "\n_ = x.Neg().Float64s()")
	if r := read[profiler.Cache](n, "%cache"); r.Compiles != 2 || r.Hits.Shared != 1 {
		t.Errorf("%+v", r)
	}
	if err := os.Truncate(shown[1].Path, 100); err != nil {
		t.Fatal(err)
	}
	n.wantError("%cache verify", "damage in 1 of 4 entries")
	if r := read[command.Listing](n, "%cache prune"); len(r.Entries) != 1 || r.Entries[0].State != "damaged" {
		t.Errorf("%+v", r)
	}
	n.run("%cache verify")
	n.wantError("%cache show "+strings.Repeat("0", 32), "no entry's key")
	n.wantError("%cache purne", "did you mean prune?")
}
