package deferfuse

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestABadVerdictIsReportedOnceAtTheNextRead(t *testing.T) {
	r := newRig(t, 8)
	x := r.tileOf(4)
	for _, verdict := range []int64{Passed, 12} {
		v := r.tpu.Record(r.site("index"), ir.Scalar, irtest.S64(), ir.Number(verdict), nil)
		r.tpu.Check(v, func(index int64) error { return fmt.Errorf("index %d is out of range", index) })
	}
	y := r.op(ir.Sqrt, x)
	if _, err := values(y); err == nil || err.Error() != "index 12 is out of range" {
		t.Errorf("got %v", err)
	}
	r.want(y, 2)
	if live := r.Snapshot(snapshot.Query{}).LiveBytes; live != 2*tile {
		t.Errorf("%d bytes are live, and the verdicts should take none", live)
	}
}
