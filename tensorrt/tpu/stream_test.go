package tpu_test

import (
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// hold keeps the device's queue busy until the function that it returns is called.
func hold(t *testing.T) (release func()) {
	if _, err := dispatch.Start(dispatch.Options{}); err != nil {
		t.Fatal(err)
	}
	entered, released := make(chan struct{}), make(chan struct{})
	for {
		// A read runs in the queue only if work is ahead of it, and otherwise holds the runtime.
		x, queued := tensor.Ones(512, 512), make(chan bool)
		go func() {
			reader := goid.Get()
			(*dispatch.Handle)(x.MatMul(x)).Read("test", 0, func(dispatch.Layout, []byte) {
				inQueue := goid.Get() != reader
				queued <- inQueue
				if inQueue {
					close(entered)
					<-released
				}
			})
		}()
		if <-queued {
			<-entered
			return func() { close(released) }
		}
	}
}

func TestEventsAndStreamsFollowTheirOwnWork(t *testing.T) {
	release := hold(t)
	busy, idle, waiting, never := tpu.NewStream(), tpu.NewStream(), tpu.NewStream(), tpu.NewEvent()
	start, end := tpu.NewEvent(), tpu.NewEvent()
	var y *tensor.Tensor
	tpu.WithStream(busy, func() {
		start.Record()
		y = tensor.Ones(3).Add(1)
		end.Record()
		if tpu.CurrentStream() != busy {
			t.Error("the stream is not current")
		}
	})
	waiting.WaitEvent(end)
	idle.WaitEvent(never)
	idle.Synchronize()
	never.Synchronize()
	if !never.Query() || !idle.Query() || !idle.RecordEvent().Query() || tpu.CurrentStream() != tpu.DefaultStream() {
		t.Error("what has no work is not complete")
	}
	if end.Query() || busy.Query() || waiting.Query() || tpu.DefaultStream().Query() {
		t.Error("work is complete while the device is held")
	}
	release()
	waiting.Synchronize()
	if !start.Query() || !end.Query() || start.ElapsedTime(end) < 0 || start.ElapsedTime(end) != -end.ElapsedTime(start) {
		t.Error("the events are not complete and in order")
	}
	busy.Synchronize()
	if !busy.Query() || y.Sum().Item() != 6 {
		t.Error("the stream's work is not done")
	}
	if err := tensor.Try(func() { never.ElapsedTime(end) }); err == nil || !strings.Contains(err.Error(), "must have been recorded") {
		t.Errorf("got %v", err)
	}
}

func TestAnEventThatAnInterruptDroppedHasNoTime(t *testing.T) {
	release := hold(t)
	e := tpu.DefaultStream().RecordEvent()
	dispatch.Current().Interrupt()
	release()
	dispatch.Current().BeginCell("next")
	e.Synchronize()
	if !e.Query() {
		t.Error("the event never completes")
	}
	if err := tensor.Try(func() { e.ElapsedTime(e) }); err == nil || !strings.Contains(err.Error(), "an interrupt came") {
		t.Errorf("got %v", err)
	}
}
