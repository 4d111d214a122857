package hooks

import (
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// These tests stand in for lowered code with Go functions that call the thread as it would.

// A listener keeps what goroutines fail with.
type listener struct {
	Session
	reported []*Panic
}

func (l *listener) Report(p *Panic) { l.reported = append(l.reported, p) }

// withRuntime runs a test on synctest's clock.
func withRuntime(t *testing.T, test func(*testing.T, *Runtime)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &Runtime{Session: new(listener), Types: new(reify.Table), HeapLimit: 1 << 40})
		time.Sleep(time.Second) // for the monitor to end
	})
}

// startCell runs body as the one step of a cell or a program.
func startCell(rt *Runtime, program bool, body func(*Thread)) *Run {
	step := func(args []reflect.Value) []reflect.Value {
		body(args[0].Interface().(*Thread))
		return []reflect.Value{reflect.ValueOf(1)}
	}
	return rt.Start([]reify.Callable{step}, source.Pos{Unit: "[1]", Line: 1}, program, func(int) {})
}

func await(r *Run) *Panic {
	defer r.Finish()
	return <-r.Ended
}

// call runs body as an interpreted function.
func call(t *Thread, body func()) {
	f := &Function{Runtime: t.rt}
	f.SetBody(func([]reflect.Value) []reflect.Value {
		body()
		return nil
	})
	f.Call(nil)
}

// deferCall is a defer statement in the function that t is running.
func deferCall(t *Thread, body func()) {
	t.top.deferred = append(t.top.deferred, func() { call(t, body) })
}

func receive(t *Thread, c <-chan int) {
	t.wait(reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c)})
}

func TestAPanicRunsDeferredCallsInReverseAndKeepsItsLines(t *testing.T) {
	withRuntime(t, func(t *testing.T, rt *Runtime) {
		var order []int
		ended := await(startCell(rt, false, func(th *Thread) {
			th.At = rt.Mark(source.Pos{Unit: "[1]", Line: 9})
			call(th, func() {
				deferCall(th, func() { order = append(order, 1) })
				deferCall(th, func() { order = append(order, 2) })
				th.At = rt.Mark(source.Pos{Unit: "[1]", Line: 4})
				panic("wrong")
			})
		}))
		if ended == nil || ended.Kind != Panicked || ended.Message != "wrong" || !slices.Equal(order, []int{2, 1}) {
			t.Fatalf("it ended with %+v, after the deferred calls %v", ended, order)
		}
		if ended.Trace[0].Line != 4 || ended.Trace[1].Line != 9 {
			t.Errorf("the trace is %v, want line 4 and then 9", ended.Trace)
		}
	})
}

func TestRecoverWorksOnlyInTheDeferredFunctionItself(t *testing.T) {
	withRuntime(t, func(t *testing.T, rt *Runtime) {
		var nested, direct any
		ended := await(startCell(rt, false, func(th *Thread) {
			call(th, func() {
				deferCall(th, func() {
					call(th, func() { nested = th.recover(false) })
					direct = th.recover(false)
				})
				panic("wrong")
			})
		}))
		if ended != nil || nested != nil || direct != "wrong" {
			t.Errorf("a nested call recovered %v and the deferred one %v; the cell ended with %+v", nested, direct, ended)
		}
	})
}

func TestHowLongDeferredCallsMayTakeAfterAStop(t *testing.T) {
	for name, c := range map[string]struct {
		kind  string
		abort bool
		want  time.Duration
	}{
		"an interrupt":       {kind: Interrupted, want: time.Minute},
		"a second interrupt": {kind: Interrupted, abort: true, want: time.Second},
		"a fatal error":      {kind: Fatal, want: 2 * gracePeriod},
	} {
		t.Run(name, func(t *testing.T) {
			withRuntime(t, func(t *testing.T, rt *Runtime) {
				run := startCell(rt, false, func(th *Thread) {
					deferCall(th, func() { rt.sleep(time.Minute) })
					receive(th, nil)
				})
				synctest.Wait()
				start := time.Now()
				run.Stop(&Panic{Kind: c.kind})
				if c.abort {
					time.AfterFunc(time.Second, rt.AbortStopped)
				}
				if ended := await(run); ended == nil || ended.Kind != c.kind || time.Since(start) != c.want {
					t.Errorf("it ended with %+v after %v, want %v", ended, time.Since(start), c.want)
				}
			})
		})
	}
}

func TestGoroutinesThatHandOverAreNoDeadlockThoughIdleAtEveryLook(t *testing.T) {
	withRuntime(t, func(t *testing.T, rt *Runtime) {
		ball := make(chan int)
		run := startCell(rt, true, func(th *Thread) {
			for {
				receive(th, ball)
			}
		})
		for range 20 {
			time.Sleep(333 * time.Millisecond)
			select {
			case ball <- 0:
			case ended := <-run.Ended:
				t.Fatalf("it ended with %+v", ended)
			}
		}
		if ended := await(run); ended == nil || ended.Kind != Fatal {
			t.Errorf("left alone, it ended with %+v", ended)
		}
	})
}

func TestTakeFailureWaitsForAGoroutineThatIsStillPanicking(t *testing.T) {
	withRuntime(t, func(t *testing.T, rt *Runtime) {
		done := make(chan int)
		ended := await(startCell(rt, false, func(th *Thread) {
			th.start(func() {
				child := rt.find()
				deferCall(child, func() { rt.sleep(unwindingTime / 2) })
				deferCall(child, func() { close(done) })
				panic("slow")
			})
			receive(th, done)
		}))
		if failure := rt.TakeFailure(); ended != nil || failure == nil || failure.Message != "slow" {
			t.Errorf("the cell ended with %+v, and the failure is %+v", ended, failure)
		}
		if again := rt.TakeFailure(); again != nil || len(rt.Session.(*listener).reported) != 1 {
			t.Errorf("it was taken again as %+v, or not reported once", again)
		}
	})
}
