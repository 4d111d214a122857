package dispatch

import (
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

// Scoped is Scope for a function with a result, which goes to the Scope around it. The result is a new handle.
func Scoped(op string, f func() *Handle) (result *Handle) {
	var made []*Handle
	defer func() {
		for _, h := range made {
			h.Free()
		}
	}()
	var returned *Handle
	within(op, func(s *scopes) { s.scope = &made }, func() { returned = f() })
	return returned.Share(op)
}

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
