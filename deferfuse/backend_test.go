package deferfuse

import (
	"errors"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/dry"
	"github.com/gotpu/gotpu/internal/ir"
)

func TestABackendWithoutValuesHasTheEmulatorsKeysAndFigures(t *testing.T) {
	r := newRig(t, 8)
	x := r.tileOf(4)
	r.must(r.SetBackend(dry.Backend{}))
	shape := r.op(ir.Sqrt, x)
	if _, err := values(shape); !errors.Is(err, backend.ErrNoValues) {
		t.Errorf("a read gave %v", err)
	}
	r.wantTiles(2, 2)

	r.must(r.SetBackend(r.emulator))
	r.want(r.op(ir.Sqrt, x), 2)
	if _, err := values(shape); !errors.Is(err, backend.ErrForeignBuffer) {
		t.Errorf("a read on the emulator gave %v", err)
	}
	if l := r.launches(); len(l) != 2 || l[0].Key != l[1].Key {
		t.Errorf("the launches are %+v", l)
	}
}
