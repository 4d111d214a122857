package dispatch_test

import (
	"bytes"
	"errors"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestReadingAShapeTakesNoLock(t *testing.T) {
	t.Parallel()
	rt := dispatchtest.Bind(t)
	x := tensor.Zeros(2, 3)
	rt.Lock(func(*dispatch.Locked) { // so that taking it again would never end
		dispatchtest.Want(t, []any{x.Shape(), x.Size(-1), x.NumElements(), x.DType()}, "[[2 3] 3 6 f32]")
	})
	dispatch.Convert("Cast", []*dispatch.Handle{(*dispatch.Handle)(x)}, ir.BFloat16, "")
	rt.Lock(func(*dispatch.Locked) { dispatchtest.Want(t, x.DType(), "bf16") })
}

// endless would take the emulator hours.
func endless() *tensor.Tensor { return tensor.Ones(1).Expand(1<<23, 1<<23).Sum() }

// Each wait here lasts until the interrupt, so the test ends only if the lock is free meanwhile.
func TestNothingWaitsForTheDeviceUnderTheLock(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, mode string
		wait       func()
	}{
		{name: "a read", mode: "fuse", wait: func() { endless().Item() }},
		{name: "a shape that depends on values", mode: "fuse", wait: func() { tensor.Call("nonzero", endless()) }},
		{name: "a move to the host", mode: "fuse", wait: func() { endless().To("cpu") }},
		{name: "a check of Debug mode", mode: "debug", wait: func() { endless() }},
		{name: "a large write", mode: "strict", wait: func() {
			endless()
			tensor.From(make([]float32, 1<<20))
		}},
		{name: "a read behind many launches", mode: "strict", wait: func() {
			x := endless()
			for range 50 {
				x = x.Add(1)
			}
			x.Item()
		}},
		{name: "a full queue", mode: "strict", wait: func() {
			for x := endless(); ; {
				x = x.Add(1)
			}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			rt := dispatchtest.Bind(t, "mode", c.mode)
			ended := make(chan error, 1)
			go func() { ended <- dispatch.Try(c.wait) }()
			for !isWaiting(t) {
				runtime.Gosched()
			}
			rt.Lock(func(*dispatch.Locked) {})
			rt.Interrupt()
			if err := <-ended; !errors.Is(err, dispatch.ErrInterrupted) {
				t.Errorf("the wait ended with %v", err)
			}
		})
	}
}

// isWaiting reports whether the goroutine that the calling one has started is blocked on the device.
func isWaiting(t *testing.T) bool {
	t.Helper()
	own := bytes.Fields(debug.Stack())[1]
	all := make([]byte, 1<<22)
	for stack := range bytes.SplitSeq(all[:runtime.Stack(all, true)], []byte("\n\n")) {
		isChild := bytes.Contains(stack, []byte("dispatch.Try(")) && bytes.Contains(stack, slices.Concat([]byte(" in goroutine "), own, []byte("\n")))
		state, _, _ := bytes.Cut(stack, []byte("\n"))
		blocked := !bytes.Contains(state, []byte("runn")) && !bytes.Contains(state, []byte("Mutex"))
		if isChild && blocked && bytes.Contains(stack, []byte("backend")) {
			return true
		}
	}
	return false
}

func TestAnOperandOutlastsAWaitDuringWhichItIsFreed(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t, "mode", "fuse")
	x := tensor.From([]int{0, 5, 0, 7})
	dispatch.With("test", func(l *dispatch.Locked) {
		operand := l.Tensor((*dispatch.Handle)(x))
		fault.Must(l.Read(operand.Neg(), "test", 0, func(dispatch.Layout, []byte) {}))
		l.Unlocked(x.Free)
		dispatchtest.Want(t, core.ToHost[int64](operand), "[0 5 0 7]")
	})
	dispatchtest.WantError(t, func() { x.Neg() }, "the tensor was freed")
}
