package deferfuse

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/ir"
)

// begin starts a cell as the runtime does.
func (r *rig) begin(cell string) {
	r.CloseRun()
	r.BeginCell(cell, "fuse")
}

// figures gives each run's peak and end, in tiles.
func (r *rig) figures() (text string) {
	for _, run := range r.Snapshot(snapshot.Query{Timeline: true}).Timeline.Runs {
		text += fmt.Sprintf("%s %d %d; ", run.Cell, run.Uses[0].PeakBytes/tile, run.Uses[0].EndBytes/tile)
	}
	return text
}

func TestWhatOutlivesACellIsNeverTakenFromIt(t *testing.T) {
	for _, hostSeesIt := range []bool{true, false} {
		r := newRig(t, 8)
		r.begin("[1]")
		kept, reached := []*Value{r.tileOf(1), r.tileOf(2), r.tileOf(3)}, map[*Value]bool{}
		for i := 0; hostSeesIt && i < len(kept); i++ {
			reached[kept[i]] = true
		}
		r.Settle(reached)
		runtime.KeepAlive(kept)
		if collected := r.collections > 0; collected == hostSeesIt {
			t.Errorf("with the host seeing it %v, there were %d collections", hostSeesIt, r.collections)
		}
		r.begin("[2]")
		last := r.tileOf(4)
		r.Settle(map[*Value]bool{last: true})
		if got := r.figures(); got != "[1] 3 3; [2] 1 1; " {
			t.Errorf("with the host seeing it %v: %s", hostSeesIt, got)
		}
		r.want(last, 4)
	}
}

func TestGarbageIsRefundedBeforeACellIsSettled(t *testing.T) {
	r := newRig(t, 8)
	r.begin("[1]")
	for range 3 {
		r.tileOf(1)
	}
	kept := r.tileOf(2)
	r.Settle(map[*Value]bool{kept: true})
	if got := r.figures(); got != "[1] 1 1; " || !r.Settled() {
		t.Error(got)
	}
	r.want(kept, 2)
}

func TestWhatFilledTheDeviceCountsUntilTheRefusal(t *testing.T) {
	r := newRig(t, 3)
	r.begin("[1]")
	locals := []*Value{r.tileOf(1), r.tileOf(2), r.tileOf(3)}
	_, err := r.tpu.Write(r.site("ones"), f32(16, 128), nil, func([]byte) {})
	runtime.KeepAlive(locals) // and no longer, as after a panic
	if err == nil || !strings.Contains(err.Error(), "needs 8.0 KiB") {
		t.Fatal(err)
	}
	r.Settle(nil)
	r.begin("[2]")
	r.tileOf(4).Drop()
	run := r.Snapshot(snapshot.Query{Timeline: true}).Timeline.Runs[0]
	if got := r.figures(); got != "[1] 3 0; [2] 1 0; " || run.Refusal.InUse != 3*tile || run.Refusal.Wanted.Padded != 2*tile {
		t.Errorf("%s with the refusal %+v", got, run.Refusal)
	}
}

func TestOnlyTheLatestRefusalsKeepTheirBuffers(t *testing.T) {
	r := newRig(t, 1)
	full := named("full", r.tileOf(1))
	for range maxListedRefusals + 2 {
		r.begin("again")
		if _, err := r.tpu.Write(r.site("ones"), f32(8, 128), nil, func([]byte) {}); err == nil {
			t.Fatal("it fits")
		}
	}
	r.begin("last")
	for i, run := range r.Snapshot(snapshot.Query{Timeline: true}).Timeline.Runs[1:] {
		if listed := len(run.Refusal.Buffers) > 0; listed != (i >= 2) || run.Refusal.InUse != tile {
			t.Errorf("refusal %d is %+v", i, run.Refusal)
		}
	}
	full.Drop()
}

func TestANewNameDoesNotReachIntoAnEarlierCell(t *testing.T) {
	r := newRig(t, 8)
	r.begin("[1]")
	x := named("first", r.tileOf(1))
	var lists []string
	for _, name := range []string{"second", "third"} {
		r.Settle(map[*Value]bool{x: true})
		r.begin(name)
		x.owner.Names = []string{name}
		y := r.op(ir.Neg, x)
		r.flush(y)
		r.must(r.Drain()())
		y.Drop()
	}
	list := func() {
		var names []string
		for run := 1; run <= 3; run++ {
			for _, l := range r.Snapshot(snapshot.Query{Timeline: true, Detail: snapshot.AtPeak, Run: run}).Timeline.Lifetimes {
				if l.Name != "" {
					names = append(names, l.Name)
				}
			}
		}
		lists = append(lists, strings.Join(names, " "))
	}
	list()
	x.Drop()
	list()
	if got := strings.Join(lists, "; "); got != "first second third; first second third" {
		t.Error(got)
	}
}
