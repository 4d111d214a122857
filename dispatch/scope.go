package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/ir"
)

// scopes is what one goroutine has open.
type scopes struct {
	noGrad bool
	// scope collects the handles that the innermost Scope will free.
	scope    *[]*Handle
	autocast ir.DType
	// level, if set, is used in place of the session's precision.
	level  *ir.Precision
	region *region
	module module
	tracer *tracer
	stream *Stream
	// transaction, if set, groups the changes that the goroutine makes.
	transaction *transaction
	// ownRandom, if set, is drawn from in place of the session's random numbers.
	ownRandom *RandomState
	// home, if set, is where new tensors go.
	home *deferfuse.Device
	// blocks is the device of the kernel whose body is being traced.
	blocks *deferfuse.Device
}

func (rt *runtime) thread() scopes {
	if len(rt.threads) > 0 {
		return rt.threads[goid.Get()]
	}
	return scopes{}
}

// enter changes the goroutine's scopes. The function that changes them back takes the lock.
func (rt *runtime) enter(inner scopes) (leave func()) {
	id := goid.Get()
	outer, nested := rt.threads[id]
	rt.threads[id] = inner
	return func() {
		lock.Lock()
		defer lock.Unlock()
		if rt.threads[id] = outer; !nested {
			delete(rt.threads, id)
		}
	}
}

// within runs f with the goroutine's scopes changed.
func within(op string, change func(*scopes), f func()) {
	var leave func()
	with(op, func(rt *runtime) {
		if f == nil {
			fail("the function is nil")
		}
		inner := rt.scopes
		change(&inner)
		leave = rt.enter(inner)
	})
	defer leave()
	f()
}

// NoGrad runs f without recording gradients on this goroutine.
func NoGrad(f func()) { within("NoGrad", func(s *scopes) { s.noGrad = true }, f) }

// EnableGrad runs f with gradients recorded on this goroutine, whatever is open around it.
func EnableGrad(f func()) {
	within("EnableGrad", func(s *scopes) { s.noGrad = s.blocks != nil }, f)
}

// Unscoped runs f, whose handles no open Scope will free.
func Unscoped(f func()) { within("", func(s *scopes) { s.scope = nil }, f) }

// Scope runs f, and frees the handles that this goroutine made meanwhile.
func Scope(f func()) {
	var made []*Handle
	defer func() {
		for _, h := range made {
			h.Free()
		}
	}()
	within("Scope", func(s *scopes) { s.scope = &made }, f)
}

// A Pipe is a Scope that can be emptied while it is open, and that one handle can leave.
type Pipe struct {
	made  []*Handle
	outer *[]*Handle
	leave func()
}

// OpenPipe begins to collect the handles that this goroutine makes. The caller must Close it.
func OpenPipe() *Pipe {
	p := new(Pipe)
	rt := lockedRuntime()
	defer lock.Unlock()
	inner := rt.thread()
	p.outer, inner.scope = inner.scope, &p.made
	p.leave = rt.enter(inner)
	return p
}

// lockedRuntime takes the lock, and starts a runtime if there is none. Unlike with, it does not look for the user's line.
func lockedRuntime() *runtime {
	lock.Lock()
	if current == nil {
		lock.Unlock()
		with("", func(*runtime) {})
		lock.Lock()
	}
	return current
}

// FreeAllBut frees the handles that have been collected, except for one.
func (p *Pipe) FreeAllBut(kept *Handle) {
	p.made = slices.DeleteFunc(p.made, func(h *Handle) bool {
		if h != kept {
			h.Free()
		}
		return h != kept
	})
}

// Result takes a handle out of the pipe, and gives it to the Scope around. For one that is older, it makes a new handle.
func (p *Pipe) Result(op string, h *Handle) *Handle {
	if h == nil {
		return nil
	}
	if !slices.Contains(p.made, h) {
		h = h.Share(op)
	}
	p.made = slices.DeleteFunc(p.made, func(made *Handle) bool { return made == h })
	if p.outer != nil {
		*p.outer = append(*p.outer, h)
	}
	return h
}

// Close frees all that the pipe still has.
func (p *Pipe) Close() {
	p.leave()
	p.FreeAllBut(nil)
}
