package deferfuse

import (
	"errors"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

// overwrite is an in-place negation of a variable, which keeps a backup of its old value.
func (r *rig) overwrite(old *Value) *Value {
	now := named("x", r.op(ir.Neg, old))
	old.Backup()
	old.Drop()
	return now
}

func TestABackupDoesNotStopADonation(t *testing.T) {
	r := newRig(t, 1)
	old := r.tileOf(5)
	now := r.overwrite(old)
	r.flush()
	old.Unbackup()
	r.want(now, -5)
	r.wantTiles(1, 1)
}

func TestABackupOutlivesARefusedLaunch(t *testing.T) {
	r := newRig(t, 1)
	old := r.tileOf(5)
	now := r.overwrite(old)
	r.BeforeLaunch(func() error { return errors.ErrUnsupported })
	if err := r.tpu.Flush("test"); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("got %v", err)
	}
	now.Drop()
	if !old.Dead() {
		t.Error("the backup kept the value alive")
	}
	old.Restore(new(Owner))
	old.Unbackup()
	r.want(old, 5)
	r.wantTiles(1, 1)
}
