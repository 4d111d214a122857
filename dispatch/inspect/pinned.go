package inspect

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// A Pinned is a tensor's values at one moment. They stay as they are until Close,
// whatever runs meanwhile, and no ledger, key or launch knows of them.
type Pinned struct {
	Description
	// Cell and Step place that moment in the ledger's history. Writes counts those made in place by then.
	Cell   string
	Step   int64
	Writes int

	provenance deferfuse.Provenance
	layout     dispatch.Layout
	rt         *dispatch.Runtime
	viewer     backend.Viewer
	memory     backend.Buffer // nil if there are no values
	storage    []byte
	// compiling is set until the launch starts that will give it its memory.
	compiling bool
	packed    bool
}

// ErrPending is why a tensor that nothing has computed has no values to show.
var ErrPending = errors.New("the tensor is pending, and looking does not compute it")

var errPacked = errors.New("the tensor is packed, and looking does not decode it; Clone it")

func pin(l *dispatch.Locked, variable, name string, t *core.Tensor) *Pinned {
	p := &Pinned{Description: describer(l)(variable, name, t), layout: t.Layout(), rt: l.Runtime(), viewer: l.Backends(), packed: t.IsPacked()}
	p.Cell, p.Step, p.Writes = l.Engine.Cell(), t.Device().Step(), t.Store.Version
	p.provenance = t.Store.Value.Provenance()
	if v := t.Store.Value; p.Progress == backend.Running && v.Compiling() {
		p.compiling = true
		v.OnStart(func(memory backend.Buffer) {
			if p.compiling {
				p.hold(memory)
			}
		})
	} else if p.Progress != backend.Pending {
		p.hold(v.Memory())
	}
	return p
}

func (p *Pinned) hold(memory backend.Buffer) {
	p.compiling = false
	if p.viewer.Pin(memory) {
		p.memory = memory
	}
}

// PinListed is Pin for a tensor of the catalogue.
func PinListed(name string) (p *Pinned, err error) {
	withListed(name, func(l *dispatch.Locked, e entry) { p = pin(l, e.variable, name, e.t) })
	if p == nil {
		return nil, fmt.Errorf("no variable holds a tensor called %q", name)
	}
	return p, nil
}

// Pin keeps the tensor's values for a view. It does not wait, and launches nothing, so a pending
// tensor has to be read first. The one exception is a packed tensor, which is decoded.
func Pin(op string, h *dispatch.Handle) (p *Pinned) {
	dispatch.With(op, func(l *dispatch.Locked) {
		t := l.Tensor(h)
		if t.IsPacked() {
			t = t.Unpacked()
			fault.Must(t.Device().Flush(dispatch.ReasonRead, t.Store.Value))
		}
		p = pin(l, "", "", t)
	})
	return p
}

// Running brings Progress up to date, and reports whether Values would wait.
func (p *Pinned) Running() bool {
	p.rt.Lock(p.update)
	return p.Progress == backend.Running
}

func (p *Pinned) update(l *dispatch.Locked) {
	switch {
	case p.compiling && l.Backends().Interrupted():
		p.Progress = backend.Pending
	case p.compiling || p.Progress == backend.Pending || p.storage != nil:
	case p.memory == nil: // as on a backend that has no values
		p.Progress = backend.Ready
	default:
		p.Progress = p.viewer.Progress()(p.memory)
		if p.Progress == backend.Ready {
			p.storage = p.viewer.Bytes(p.memory)
		}
	}
}

// A wait for pinned values polls, so that it puts nothing on the device's queue.
const (
	firstPause   = 100 * time.Microsecond
	longestPause = 20 * time.Millisecond
)

// Values waits for work that is running, and returns the storage with the tensor's
// place in it. The bytes must not be written, nor read after Close.
func (p *Pinned) Values(ctx context.Context) (l dispatch.Layout, storage []byte, err error) {
	for pause := firstPause; ctx.Err() == nil && p.Running(); pause = min(2*pause, longestPause) {
		time.Sleep(pause)
	}
	switch {
	case ctx.Err() != nil:
		return l, nil, ctx.Err()
	case p.packed:
		return l, nil, errPacked
	case p.Progress == backend.Pending:
		return l, nil, ErrPending
	case p.memory == nil:
		return l, nil, backend.ErrNoValues
	case p.storage == nil && ir.Count(p.layout.Dims) > 0:
		return l, nil, errors.New("the launch that was to make the tensor has failed")
	}
	return p.layout, p.storage, nil
}

// Origin returns that of a NaN or an infinity, given its position in the storage that Values has returned.
func (p *Pinned) Origin(c origin.Class, position int) *origin.Origin {
	return p.provenance.At(p.memory, c, position)
}

// Finish waits for the launch that makes the values. Unlike Values, it has the device go on
// with that work if an interrupt has set it aside.
func (p *Pinned) Finish(op string) {
	for {
		dispatch.Await(op, p.revive)
		for pause := firstPause; p.Running(); pause = min(2*pause, longestPause) {
			if dispatch.Interrupted() {
				panic(dispatch.ErrInterrupted)
			}
			time.Sleep(pause)
		}
		if p.Progress != backend.Pending {
			return
		}
	}
}

func (p *Pinned) revive(l *dispatch.Locked) backend.Future {
	l.StopIfInterrupted()
	fault.Must(l.Engine.CatchUp())
	if p.storage == nil {
		p.Progress = backend.Running // until Running looks again
	}
	if p.memory == nil || p.viewer.Progress()(p.memory) != backend.Pending {
		return backend.Finished(nil)
	}
	return l.Backends().Unpark(p.memory)
}

// Close lets go of the values.
func (p *Pinned) Close() {
	p.rt.Lock(func(*dispatch.Locked) {
		if p.memory != nil {
			p.memory.Free()
		}
		p.memory, p.storage, p.compiling = nil, nil, false
	})
}

// Slot returns the current runtime's one place for a T, in which reports keep what the user has set aside.
func Slot[T any]() (slot *atomic.Pointer[T]) {
	dispatch.Current().Lock(func(l *dispatch.Locked) { slot = dispatch.Local[atomic.Pointer[T]](l) })
	return slot
}
