package journal

import (
	"errors"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/internal/task"
	"github.com/gotpu/gotpu/internal/backend"
)

// log records the order in which changes are undone.
type log []string

func (l *log) change(name string, d *deferfuse.Device) *Change {
	return &Change{Device: d, Undo: func() { *l = append(*l, name) }}
}

func (l *log) want(t *testing.T, names ...string) {
	t.Helper()
	if !slices.Equal(*l, names) {
		t.Errorf("undone: %v, want %v", *l, names)
	}
}

func flush(j *Journal, err error, devices ...*deferfuse.Device) error {
	return j.Flushed(&Flush{Devices: devices, Err: err, OfOpenUnit: func(*Change) bool { return false }})
}

var errRefused = errors.New("refused")

func TestARefusedLaunchUndoesItsDevicesWritesNewestFirst(t *testing.T) {
	var j Journal
	var undone log
	a, b := new(deferfuse.Device), new(deferfuse.Device)
	j.Add(undone.change("launched", a), nil)
	if err := flush(&j, nil, a); err != nil || !j.Empty() {
		t.Fatalf("a launch gave %v, or left its change", err)
	}
	j.Add(undone.change("first", a), nil)
	j.Add(undone.change("elsewhere", b), nil)
	j.Add(undone.change("second", a), nil)
	if err := flush(&j, errRefused, a); !errors.Is(err, errRefused) {
		t.Errorf("the error is %v", err)
	}
	undone.want(t, "second", "first")
}

func TestASectionIsUndoneWholeEvenAfterAPartWasLaunched(t *testing.T) {
	var j Journal
	var undone log
	d := new(deferfuse.Device)
	s := j.BeginSection(nil)
	j.Add(undone.change("count", nil), s.Transaction)
	j.Add(undone.change("first", d), s.Transaction)
	_ = flush(&j, nil, d)
	j.Add(undone.change("second", d), s.Transaction)
	_ = flush(&j, errRefused, d)
	undone.want(t, "second", "first", "count")
	if !errors.Is(s.Err(), errRefused) {
		t.Errorf("the section has the error %v", s.Err())
	}
}

func TestAnInnerSectionUndoesOnlyItsOwnChanges(t *testing.T) {
	var j Journal
	var undone log
	outer := j.BeginSection(nil)
	j.Add(undone.change("outer", nil), outer.Transaction)
	inner := j.BeginSection(outer.Transaction)
	j.Add(undone.change("inner", nil), inner.Transaction)
	inner.Abandon()
	outer.End()
	outer.Abandon()
	undone.want(t, "inner")
}

func TestAnInterruptUndoesOnlyAStoppedTasksTransaction(t *testing.T) {
	var j Journal
	var undone log
	d, stopped := new(deferfuse.Device), new(task.Task)
	stopped.SetStopped(true)
	defer stopped.SetStopped(false)
	j.Add(undone.change("plain", d), nil)
	j.Add(undone.change("running", d), &Transaction{Task: new(task.Task)})
	j.Add(undone.change("stopped", d), &Transaction{Task: stopped})
	_ = flush(&j, backend.ErrInterrupted, d)
	undone.want(t, "stopped")
}

func TestProvisionalWritesOutlastTheirLaunchUntilConfirmed(t *testing.T) {
	var j Journal
	var undone log
	d := new(deferfuse.Device)
	j.Add(undone.change("confirmed", d), &j.Provisional)
	_ = flush(&j, nil, d)
	j.ConfirmProvisional()
	j.Add(undone.change("unconfirmed", d), &j.Provisional)
	_ = flush(&j, nil, d)
	j.UndoProvisional()
	undone.want(t, "unconfirmed")
}
