package deferfuse

import (
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

func TestAScalarCausesNoCompile(t *testing.T) {
	r := newRig(t, 8)
	x := r.tileOf(2)
	for _, factor := range []float64{3, 4} {
		number := r.tpu.Record(r.site("mul"), ir.Scalar, x.Type, ir.FloatNumber(ir.Float32, factor), nil)
		r.want(r.op(ir.Mul, x, number), float32(2*factor))
	}
	if r.compiles() != 1 {
		t.Errorf("%d compiles", r.compiles())
	}
}

func TestAMissSaysWhatChanged(t *testing.T) {
	r := newRig(t, 64)
	for _, c := range []struct {
		prim         ir.Prim
		length       int
		donated      bool
		part, change string
	}{
		{prim: ir.Neg, length: 127, part: "new", change: "the first graph of its kind"},
		{prim: ir.Neg, length: 128, part: "dims", change: "argument 0, dim 0: 127 → 128"},
		{prim: ir.Neg, length: 128, donated: true, part: "structure", change: "argument 0: still in use → donated"},
	} {
		x := r.write(1, f32(c.length), nil)
		y := r.op(c.prim, x)
		if c.donated {
			x.Drop()
		}
		r.flush(y)
		if m := r.cacheState().Misses[0]; m.Part != c.part || m.Change != c.change {
			t.Errorf("got %s: %q, want %s: %q", m.Part, m.Change, c.part, c.change)
		}
	}
}

func TestALineThatKeepsRecompilingIsWarnedOfOnce(t *testing.T) {
	r := newRig(t, 64)
	for length := 1; length <= 2*maxShapes; length++ {
		r.flush(r.op(ir.Neg, r.write(1, f32(length), nil)))
	}
	if w := r.host.warnings; len(w) != 1 || !strings.HasPrefix(w[0], "[1]:1 keeps recompiling: 9 shapes so far") {
		t.Errorf("the warnings are %q", w)
	}
}

func TestABoundGivesEveryLengthOneExecutable(t *testing.T) {
	r := newRig(t, 64)
	for _, length := range []int{3, 50, 128} {
		x := r.write(0, f32(length), nil)
		x.Bound(0, 1000)
		ones := r.op(ir.Exp, x)
		r.want(held(r.tpu.Record(r.site("sum"), ir.ReduceSum, f32(), 0, []int{0}, ones)), float32(length))
	}
	if r.compiles() != 1 {
		t.Errorf("%d compiles", r.compiles())
	}
}
