package dispatch

// This file is the runtime's side of the engine: when it launches, and what the engine may ask of it.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/journal"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
)

// Reasons for a flush, as reports show them.
const (
	ReasonRead = "host read"

	reasonStrict   = "strict mode"
	reasonStep     = "optimiser step"
	reasonLoad     = "loading a state"
	reasonConvert  = "converting a model"
	reasonBreak    = "graph break"
	reasonSync     = "synchronize"
	reasonStream   = "stream or event"
	reasonCellEnd  = "end of cell"
	reasonSettings = "setting changed"
	reasonOptions  = "compiler options"
)

// eachDevice calls f for every TPU and the host, whatever it returns for one.
func (l *Locked) eachDevice(f func(d *deferfuse.Device) error) (err error) {
	for _, d := range l.Engine.Devices() {
		if failed := f(d); failed != nil {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// LaunchLive is Launch. In a cell, it also computes every value that is held.
func (l *Locked) LaunchLive(reason string, tensors []*core.Tensor) {
	l.launchHeld(reason)
	l.Launch(reason, tensors)
}

// launchHeld computes every value that is held, if there is a host. A host's code holds no value that it cannot read.
func (l *Locked) launchHeld(reason string) {
	if l.Host() == nil {
		return
	}
	fault.Must(l.eachDevice(func(d *deferfuse.Device) error {
		if d.Idle() {
			return nil
		}
		return d.FlushHeld(reason)
	}))
}

// Launch computes some tensors, of which any may be nil, and with them whatever is flagged on any device.
func (l *Locked) Launch(reason string, tensors []*core.Tensor) {
	fault.Must(l.eachDevice(func(d *deferfuse.Device) error { return launchOn(d, reason, tensors) }))
}

func launchOn(d *deferfuse.Device, reason string, tensors []*core.Tensor) error {
	if d.Idle() {
		return nil
	}
	values := make([]*deferfuse.Value, 0, len(tensors))
	for _, t := range tensors {
		if t != nil && t.Device() == d {
			values = append(values, t.Store.Value)
		}
	}
	return d.Flush(reason, values...)
}

// Pace waits, without the lock, while the device's queue is over its limit. It follows whatever may
// have launched, so that the next launch need not wait under the lock.
func (l *Locked) Pace() {
	if l.Engine.FarBehind() {
		l.catchUp()
	}
	if full := l.Engine.Backpressure(); full != nil {
		_ = l.wait(full) // only an interrupt ends it, which the next op will meet
	}
}

// catchUp starts the launches that wait for the compiler. If they fill the device's queue, it waits
// for room without the lock. After an interrupt it leaves the rest.
func (l *Locked) catchUp() {
	for {
		full := l.Engine.CatchUpUntilFull()
		if full == nil || l.wait(full) != nil {
			return
		}
	}
}

// flush launches what is flagged on every device, as one step.
func (l *Locked) flush(reason string) error {
	if l.Interrupted() {
		return backend.ErrInterrupted
	}
	return l.Engine.FlushAll(reason)
}

// flushHeld is flush for a caller who is about to time the work. With a host it computes locals too.
func (l *Locked) flushHeld(reason string) {
	l.Note(record.Wait)
	l.BreakGraph("it waits for the device")
	l.StopIfInterrupted()
	l.launchHeld(reason)
	fault.Must(l.flush(reason))
}

// Launch starts computing the tensor, and does not wait for it. Inside a compiled function it does nothing.
func (h *Handle) Launch(op, reason string) {
	With(op, func(l *Locked) {
		if l.Tracer == nil {
			l.Launch(reason, []*core.Tensor{l.Tensor(h)})
			l.Pace()
		}
	})
}

// Synchronize launches the pending work that is needed, and waits for all work
// but what an interrupt has parked.
func Synchronize() {
	Await("Synchronize", func(l *Locked) backend.Future {
		l.flushHeld(reasonSync)
		return l.Engine.Drain()
	})
}

// BeginCell ends an interrupt. It starts a new log and a new peak, as soon as the cell runs an op.
func (rt *Runtime) BeginCell(name string) {
	rt.with("", func(l *Locked) {
		rt.stopsAll.Store(false)
		l.setWorkAside()
		_ = l.Engine.CatchUp() // another interrupt is the new cell's to meet
		l.Engine.ForgetFailures()
		l.Engine.CloseRun()
		l.Engine.BeginCell(name, l.chosen["mode"])
		if l.monitor != nil {
			l.monitor.BeginCell(name)
		}
	})
}

// EndCell computes what the cell left in variables, and waits for it. After an
// interrupt it starts nothing, and returns ErrInterrupted.
func (rt *Runtime) EndCell() error {
	return Try(func() {
		rt.await("", func(l *Locked) backend.Future {
			if l.Interrupted() {
				l.journal.UndoProvisional()
			}
			l.journal.ConfirmProvisional()
			err := l.flush(reasonCellEnd)
			if l.monitor != nil {
				l.monitor.EndCell()
			}
			fault.Must(err)
			return l.Engine.Drain()
		})
	})
}

// ReleaseMemory frees the tensors that nothing can reach, such as the locals of a function that
// has panicked, and gives their memory back to the system. It forces a garbage collection.
func ReleaseMemory() {
	With("", func(l *Locked) {
		l.Engine.Collect()
		l.rt.backends.TrimIfIdle()
	})
}

// OnGather has f told, in place of the user, whenever an op has the shards of an operand gathered.
func (rt *Runtime) OnGather(f func(by *event.Site, operand ir.Type, cost *ir.Collective)) {
	rt.Lock(func(l *Locked) { l.onGather = f })
}

// warnOfGather speaks once for each op at a line, but not of a gradient so small that it costs only latency.
func (l *Locked) warnOfGather(by *event.Site, operand ir.Type, c *ir.Collective) {
	name := by.Op
	if by.Backward {
		if c.Bytes < 64<<10 {
			return
		}
		name = "the gradient of " + name
	}
	message := fmt.Sprintf("it cannot work on the shards of %v, so they are gathered along %q: each device receives %s, in %.3g µs (modelled)",
		operand, c.Axis.Name, units.Bytes(int64(c.Sent())), 1e6*l.Engine.Chip().LinkSeconds(c))
	l.WarnOnce(fmt.Sprint("gather ", by.At, name), "%v", fault.New(by.At, name, message))
}

// engineHost implements deferfuse.Host.
type engineHost struct{ l *Locked }

func (h engineHost) Free() int64          { return h.l.rt.backends.HostMemory().Free() }
func (h engineHost) Locked(f func())      { h.l.rt.Lock(func(*Locked) { f() }) }
func (h engineHost) Retry(err error) bool { return h.l.retry(err) }
func (h engineHost) Warn(message string)  { h.l.warn(message) }

func (h engineHost) HoldsNoGarbage() bool { return h.l.Host() != nil }

func (h engineHost) CompilerFlags() backend.Flags { return h.l.compilerFlags }

func (h engineHost) Collecting() {
	h.l.recorder.letGo()
	if h.l.OnCollect != nil {
		h.l.OnCollect()
	}
}

func (h engineHost) Gathered(by *event.Site, operand ir.Type, cost *ir.Collective) {
	if !h.l.Probing {
		h.l.onGather(by, operand, cost)
	}
}

func (h engineHost) Flushed(devices []*deferfuse.Device, err error) error {
	l := h.l
	if l.journal.Empty() {
		return err
	}
	ofOpenUnit := func(c *journal.Change) bool {
		return slices.ContainsFunc(l.writes, func(w write) bool { return w.change == c })
	}
	return l.journal.Flushed(&journal.Flush{
		Devices: devices, Err: err, StopsAll: l.rt.stopsAll.Load(), OfOpenUnit: ofOpenUnit, Tell: l.Engine.FailLater,
	})
}
