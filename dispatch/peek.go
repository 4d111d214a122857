package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Peek is a tensor's values at one moment. They stay as they are until Close,
// whatever runs meanwhile, and no ledger, key or launch knows of them.
type Peek struct {
	Description
	layout  Layout
	peeker  backend.Viewer
	memory  backend.Buffer // nil if there are no values
	storage []byte
	// compiling is set until the launch starts that will give it its memory.
	compiling bool
	packed    bool
}

// ErrPending is why a tensor that nothing has computed has no values to peek at.
var ErrPending = errors.New("the tensor is pending, and looking does not compute it")

func (rt *runtime) peek(variable, name string, t *tensor) *Peek {
	p := &Peek{Description: rt.describer()(variable, name, t), layout: t.layout(), peeker: rt.backends.Set, packed: t.packed()}
	if v := t.store.value; p.Progress == backend.Running && v.Compiling() {
		p.compiling = true
		v.OnStart(func(memory backend.Buffer) {
			if p.compiling {
				p.pin(memory)
			}
		})
	} else if p.Progress != backend.Pending {
		p.pin(v.Memory())
	}
	return p
}

func (p *Peek) pin(memory backend.Buffer) {
	if p.compiling = false; p.peeker.Pin(memory) {
		p.memory = memory
	}
}

// PeekListed peeks at a tensor of the catalogue. It launches nothing.
func PeekListed(name string) (p *Peek, err error) {
	if !withListed(name, func(rt *runtime, variable string, t *tensor) { p = rt.peek(variable, name, t) }) {
		return nil, fmt.Errorf("no variable holds a tensor called %q", name)
	}
	return p, nil
}

// Peek launches nothing either, so a pending tensor has to be read first. Only a packed one is decoded.
func (h *Handle) Peek(op string) (p *Peek) {
	with(op, func(rt *runtime) {
		t := h.tensor()
		if t.packed() {
			t = t.unpacked()
			must(t.device().Flush(reasonRead, t.store.value))
		}
		p = rt.peek("", "", t)
	})
	return p
}

// Running brings Progress up to date, and reports whether Values would wait.
func (p *Peek) Running() bool {
	lock.Lock()
	defer lock.Unlock()
	switch {
	case p.compiling && current.backends.Interrupted():
		p.Progress = backend.Pending
	case p.compiling || p.Progress == backend.Pending || p.storage != nil:
	case p.memory == nil: // as on the dry backend
		p.Progress = backend.Ready
	default:
		if p.Progress = p.peeker.Progress()(p.memory); p.Progress == backend.Ready {
			p.storage = p.peeker.Bytes(p.memory)
		}
	}
	return p.Progress == backend.Running
}

// A wait for a peek's values polls, so that it puts nothing on the device's queue.
const (
	firstPause   = 100 * time.Microsecond
	longestPause = 20 * time.Millisecond
)

// Values waits for work that is running, and returns the storage with the tensor's
// place in it. The bytes must not be written, nor read after Close.
func (p *Peek) Values(ctx context.Context) (l Layout, storage []byte, err error) {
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
func (p *Peek) Finish(op string) {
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

func (p *Peek) revive(rt *runtime) backend.Future {
	stopIfInterrupted()
	must(rt.engine.CatchUp())
	if p.storage == nil {
		p.Progress = backend.Running // until Running looks again
	}
	if p.memory == nil || p.peeker.Progress()(p.memory) != backend.Pending {
		return backend.Finished(nil)
	}
	return rt.backends.Unpark(p.memory)
}

// Close lets go of the values.
func (p *Peek) Close() {
	lock.Lock()
	defer lock.Unlock()
	if p.memory != nil {
		p.memory.Free()
	}
	p.memory, p.storage, p.compiling = nil, nil, false
}
