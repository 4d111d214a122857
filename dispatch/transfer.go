package dispatch

// This file moves values between the host and a device, and from one device to another.

import (
	"errors"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/dispatch/internal/task"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// Layout places a tensor's elements in its storage.
type Layout = shape.Layout

// Decode returns a tensor's elements from the bytes of its storage. It is for the
// function given to Read, which an interrupt then ends early.
func Decode[T ir.Element](l Layout, storage []byte) []T {
	return shape.Decode[T](l, storage, stopIfInterrupted)
}

// Misfit returns the index of the first value that a dtype cannot hold, or -1.
func Misfit[T ir.Element](d ir.DType, values []T) int { return dtype.Misfit(d, values) }

// Write returns a tensor on the usual device, whose bytes fill provides in row-major order.
func Write(op string, t ir.Type, fill func([]byte)) (h *Handle) {
	With(op, func(l *Locked) {
		l.Note(record.Write, t)
		h = l.NewHandle(l.inDefaultFloat(l.Write(l.UsualDevice(), t, nil, fill)))
	})
	return h
}

// Write implements core.Dispatcher.
func (l *Locked) Write(d *deferfuse.Device, t ir.Type, s *ir.Sharding, fill func([]byte)) *core.Tensor {
	fault.Must(shape.AsReal(t).Check())
	if l.Blocks != nil {
		fault.Fail("a kernel's body cannot send data from the host; make it an input")
	}
	l.waitToWrite(d, shape.AsReal(t))
	observer, tracer := l.observer(), l.OwnTracer()
	v, err := d.Write(l.NewSite("transfer"), shape.AsReal(t), s, func(dst []byte) {
		fill(dst)
		if observer != nil {
			observer.Sending(t, dst)
		}
		if tracer != nil {
			tracer.Sending(dst)
		}
	})
	fault.Must(err)
	if l.Tracing() {
		return tracer.Sent(l.Own(t, v))
	}
	return l.Own(t, v)
}

// waitToWrite does, without the lock, the waiting that a large write to a busy device would do.
func (l *Locked) waitToWrite(d *deferfuse.Device, t ir.Type) {
	for busy := d.BeforeWrite(t); busy != nil; busy = d.BeforeWrite(t) {
		err := l.wait(busy)
		if !l.retry(err) {
			fault.Must(err)
			return
		}
	}
}

// Read waits for the tensor, and calls use with its storage. The caller declares
// how many bytes it will allocate for each element. A view costs no launch.
func (h *Handle) Read(op string, perElement int, use func(l Layout, storage []byte)) {
	Await(op, func(l *Locked) backend.Future {
		l.Note(record.Read, h)
		t := l.Tensor(h)
		l.launchChecks(t)
		return l.queueRead(t, ReasonRead, perElement, use)
	})
}

// launchChecks comes before the user reads t. It launches the checks that the read itself would not.
func (l *Locked) launchChecks(t *core.Tensor) {
	for _, d := range l.Engine.Devices() {
		if d.Unchecked() && (d != t.Device() || t.Store.Value.Launched()) {
			l.StopIfInterrupted()
			fault.Must(d.Flush(ReasonRead))
		}
	}
}

// Read implements core.Dispatcher.
func (l *Locked) Read(t *core.Tensor, reason string, perElement int, use func(Layout, []byte)) error {
	defer t.Retain().Release()
	return l.waitFor(func() backend.Future { return l.queueRead(t, reason, perElement, use) })
}

// queueRead lets use give up after an interrupt, by a panic.
func (l *Locked) queueRead(t *core.Tensor, reason string, perElement int, use func(Layout, []byte)) backend.Future {
	l.StopIfInterrupted()
	if l.Tracer != nil {
		l.BreakGraph("it reads a tensor on the host")
		reason = reasonBreak
	}
	t = t.Unpacked()
	rt, reader, layout := l.rt, task.Current(), t.Layout()
	var stopped error
	wait := t.Store.Value.Read(reason, int64(perElement)*int64(ir.Count(layout.Dims)), func(storage []byte) {
		// This may be the device's goroutine.
		defer reader.Join()()
		if existing() != rt {
			defer rt.Bind()()
		}
		stopped = Try(func() { use(layout, storage) })
	})
	return func() error {
		if err := wait(); err != nil {
			return err
		}
		return stopped
	}
}

// Move implements core.Dispatcher.
func (l *Locked) Move(t *core.Tensor, d *deferfuse.Device) *core.Tensor {
	if t.Device() == d {
		return t
	}
	return l.Send(t, d, nil)
}

// Send copies t to another device, or from one to a mesh. Between TPUs it does not wait.
func (l *Locked) Send(t *core.Tensor, d *deferfuse.Device, s *ir.Sharding) (moved *core.Tensor) {
	from, cpu, whole := t.Device(), l.Engine.CPU(), WholeCopy(t)
	if source := whole.Store.Value; from != cpu && d != cpu && s == nil && source.Sharding == nil {
		moved = l.Assemble(d, t.Type, nil, []*core.Tensor{whole}, func([]int) deferfuse.Source { return deferfuse.Source{Value: source} })
	} else {
		var staged []byte
		err := l.Read(whole, ReasonRead, t.DType.Size(), func(_ Layout, storage []byte) { staged = append(staged, storage...) })
		if !errors.Is(err, backend.ErrNoValues) {
			fault.Must(err)
		}
		origins := source.Origins()
		moved = l.Write(d, t.Type, s, func(dst []byte) { copy(dst, staged) })
		moved.Store.Value.SetOrigins(origins)
	}
	autograd.DescendsFrom(moved, t, func(g *core.Tensor) *core.Tensor { return l.Move(g, from) })
	return moved
}

// WholeCopy returns t if it is all of its storage, and otherwise a copy that has no gradient.
func WholeCopy(t *core.Tensor) *core.Tensor {
	if len(t.Views) > 0 {
		return t.Detach().Clone()
	}
	return t
}

// Assemble is deferfuse's, for tensors that are each all of a storage.
func (l *Locked) Assemble(d *deferfuse.Device, t ir.Type, s *ir.Sharding, sources []*core.Tensor, find func(at []int) deferfuse.Source) *core.Tensor {
	l.StopIfInterrupted()
	l.BreakGraph("it copies a tensor between devices")
	values := make([]*deferfuse.Value, len(sources))
	for i, source := range sources {
		values[i] = source.Store.Value
	}
	v, err := d.Assemble(l.NewSite("transfer"), shape.AsReal(t), s, values, find)
	fault.Must(err)
	return l.Own(t, v)
}
