package deferfuse

import (
	"errors"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/ir"
)

func TestAFlushComputesOnlyWhatIsFlaggedOrAskedFor(t *testing.T) {
	r := newRig(t, 8)
	fused := r.op(ir.Sqrt, r.tileOf(9))
	variable, asked := named("y", r.op(ir.Neg, fused)), r.op(ir.Add, fused, fused)
	r.flush(asked)
	if fused.Launched() || !variable.Launched() || !asked.Launched() {
		t.Errorf("launched: the temporary %v, the variable %v, the one asked for %v", fused.Launched(), variable.Launched(), asked.Launched())
	}
	r.want(variable, -3)
	r.want(asked, 6)
	r.wantReasons("test")
}

func TestAValueThatHadToBeRecomputedIsKeptNextTime(t *testing.T) {
	r := newRig(t, 8)
	x := r.tileOf(9)
	for range 2 {
		root := r.op(ir.Sqrt, x)
		r.flush(r.op(ir.Neg, root))
		r.want(root, 3)
	}
	r.wantReasons("test", reasonRecompute, "test")
}

func TestADroppedInputIsDonated(t *testing.T) {
	r := newRig(t, 1)
	x := r.tileOf(4)
	y := r.op(ir.Sqrt, x)
	x.Drop()
	r.want(y, 2)
	r.wantTiles(1, 1)
}

func TestARefusedFlushNamesItsLineAndLosesNothing(t *testing.T) {
	r := newRig(t, 2)
	x, ballast := r.tileOf(4), named("ballast", r.tileOf(0))
	r.line = 7
	y := r.op(ir.Sqrt, x)
	var full *MemoryError
	if err := r.tpu.Flush("test", y); !errors.As(err, &full) || full.At.Line != 7 || !strings.Contains(full.Message, "ballast") {
		t.Fatalf("got %v", err)
	}
	if refusal := r.Snapshot(snapshot.Query{}).Refusal; refusal.Wanted.Padded != tile || len(refusal.Buffers) != 2 {
		t.Errorf("the refusal is %+v", refusal)
	}
	ballast.Drop()
	r.want(y, 2)
	r.want(x, 4)
}

func TestAGraphIsCutAtItsLimit(t *testing.T) {
	r := newRig(t, 4)
	x := r.tileOf(1)
	for range maxPending + 1 {
		r.must(r.tpu.CutIfFull())
		y := named("x", r.op(ir.Neg, x))
		x.Drop()
		x = y
	}
	r.want(x, -1)
	r.wantReasons(reasonLimit, "test")
}
