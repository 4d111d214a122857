package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Pinned is a tensor's values at one moment. They stay as they are until Close,
// whatever runs meanwhile, and no ledger, key or launch knows of them.
type Pinned struct {
	Description
	layout  Layout
	viewer  backend.Viewer
	memory  backend.Buffer // nil if there are no values
	storage []byte
	// compiling is set until the launch starts that will give it its memory.
	compiling bool
	packed    bool
}

// ErrPending is why a tensor that nothing has computed has no values to show.
var ErrPending = errors.New("the tensor is pending, and looking does not compute it")

func (rt *runtime) pin(variable, name string, t *tensor) *Pinned {
	p := &Pinned{Description: rt.describer()(variable, name, t), layout: t.layout(), viewer: rt.backends.Set, packed: t.packed()}
	if v := t.store.value; p.Progress == backend.Running && v.Compiling() {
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
	if !withListed(name, func(rt *runtime, variable string, t *tensor) { p = rt.pin(variable, name, t) }) {
		return nil, fmt.Errorf("no variable holds a tensor called %q", name)
	}
	return p, nil
}

// Pin keeps the tensor's values for a view. It does not wait, and launches nothing, so a pending
// tensor has to be read first. The one exception is a packed tensor, which is decoded.
func (h *Handle) Pin(op string) (p *Pinned) {
	with(op, func(rt *runtime) {
		t := h.tensor()
		if t.packed() {
			t = t.unpacked()
			must(t.device().Flush(reasonRead, t.store.value))
		}
		p = rt.pin("", "", t)
	})
	return p
}

// Running brings Progress up to date, and reports whether Values would wait.
func (p *Pinned) Running() bool {
	lock.Lock()
	defer lock.Unlock()
	switch {
	case p.compiling && current.backends.Interrupted():
		p.Progress = backend.Pending
	case p.compiling || p.Progress == backend.Pending || p.storage != nil:
	case p.memory == nil: // as on the dry backend
		p.Progress = backend.Ready
	default:
		if p.Progress = p.viewer.Progress()(p.memory); p.Progress == backend.Ready {
			p.storage = p.viewer.Bytes(p.memory)
		}
	}
	return p.Progress == backend.Running
}

// A wait for pinned values polls, so that it puts nothing on the device's queue.
const (
	firstPause   = 100 * time.Microsecond
	longestPause = 20 * time.Millisecond
)

// Values waits for work that is running, and returns the storage with the tensor's
// place in it. The bytes must not be written, nor read after Close.
func (p *Pinned) Values(ctx context.Context) (l Layout, storage []byte, err error) {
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

// Finish waits for the launch that makes the values. Unlike Values, it has the device go on
// with that work if an interrupt has set it aside.
func (p *Pinned) Finish(op string) {
	for {
		await(op, p.revive)
		for pause := firstPause; p.Running(); pause = min(2*pause, longestPause) {
			stopIfInterrupted()
			time.Sleep(pause)
		}
		if p.Progress != backend.Pending {
			return
		}
	}
}

func (p *Pinned) revive(rt *runtime) backend.Future {
	stopIfInterrupted()
	must(rt.engine.CatchUp())
	if p.storage == nil {
		p.Progress = backend.Running // until Running looks again
	}
	if p.memory == nil || p.viewer.Progress()(p.memory) != backend.Pending {
		return backend.Finished(nil)
	}
	return rt.backends.Unpark(p.memory)
}

// Close lets go of the values.
func (p *Pinned) Close() {
	lock.Lock()
	defer lock.Unlock()
	if p.memory != nil {
		p.memory.Free()
	}
	p.memory, p.storage, p.compiling = nil, nil, false
}
