package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/debug"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/journal"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Thread is what one goroutine has open, with NoGrad, Scope and the like.
type Thread struct {
	core.Scopes
	surroundings
}

// surroundings is the part of a Thread that ops do not see.
type surroundings struct {
	// Owned collects the handles that the innermost Scope will free.
	Owned *[]*Handle
	// Deferred leaves ops pending in every mode, and keeps the graph from being cut among them.
	Deferred bool

	model *model
	// hooked is the innermost running call of a module that has hooks.
	hooked ModuleCall
	stream *Stream
	// compilerFlags go with the graphs that the goroutine launches.
	compilerFlags backend.Flags
	// transaction, if set, groups the changes that the goroutine makes.
	transaction *journal.Transaction
	// sectionWatch is what Debug mode knows of the inputs of the atomic section that is open.
	sectionWatch *debug.Watch
	// unrecorded is set for code that runs inside another call, which a record has as a whole.
	unrecorded bool
}

// Thread returns what is open around the call that holds the lock.
func (l *Locked) Thread() Thread { return Thread{Scopes: l.Scopes, surroundings: l.surroundings} }

// SetThread changes that, until the call ends.
func (l *Locked) SetThread(t Thread) { l.Scopes, l.surroundings = t.Scopes, t.surroundings }

// Isolated returns a thread with nothing open but the module, and a Scope of its own.
func (t Thread) Isolated() Thread {
	return Thread{
		Scopes:       core.Scopes{Module: t.Module, ModuleTypes: t.ModuleTypes},
		surroundings: surroundings{Owned: new([]*Handle), model: t.model, hooked: t.hooked},
	}
}

// Resumed returns an earlier thread, for code that runs again in the middle of the current call. It keeps
// the current scopes of ops and the current transaction, and leaves the handles that it makes to no Scope.
func (l *Locked) Resumed(earlier Thread) Thread {
	t := l.Thread()
	t.Owned, t.model, t.hooked, t.stream = nil, earlier.model, earlier.hooked, earlier.stream
	t.Module, t.ModuleTypes = earlier.Module, earlier.ModuleTypes
	return t
}

func (l *Locked) savedThread() Thread {
	if len(l.threads) > 0 {
		if t, open := l.threads[goid.Get()]; open {
			return t
		}
	}
	return Thread{Scopes: core.Scopes{Autocast: l.Defaults.Autocast}}
}

// enter changes the goroutine's thread for its later calls. The function that changes it back takes the lock.
func (l *Locked) enter(inner Thread) (leave func()) {
	id := goid.Get()
	outer, nested := l.threads[id]
	l.threads[id] = inner
	entersModule := l.recorder.writing && inner.Module != outer.Module
	if entersModule {
		l.noteModule(record.EnterModule, &inner)
	}
	return func() {
		l.rt.lock.Lock()
		defer l.rt.lock.Unlock()
		if entersModule {
			l.noteModule(record.LeaveModule, new(l.threads[id]))
		}
		if nested {
			l.threads[id] = outer
		} else {
			delete(l.threads, id)
		}
	}
}

// Within runs f with the goroutine's thread changed. It calls change under the lock.
func Within(op string, change func(l *Locked, t *Thread), f func()) {
	var leave func()
	With(op, func(l *Locked) {
		if f == nil {
			fault.Fail("the function is nil")
		}
		inner := l.Thread()
		change(l, &inner)
		leave = l.enter(inner)
	})
	defer leave()
	f()
}

// RunUser runs the user's code in the middle of a call, without the lock, and with a thread of its own.
func (l *Locked) RunUser(thread Thread, f func()) {
	thread.unrecorded = true
	leave := l.enter(thread)
	l.Unlocked(func() {
		defer leave()
		f()
	})
}

// NoGrad runs f without recording gradients on this goroutine.
func NoGrad(f func()) { Within("NoGrad", func(_ *Locked, t *Thread) { t.NoGrad = true }, f) }

// EnableGrad runs f with gradients recorded on this goroutine, whatever is open around it.
func EnableGrad(f func()) {
	Within("EnableGrad", func(_ *Locked, t *Thread) { t.NoGrad = t.Blocks != nil }, f)
}

// Autocast runs f with matrix products and convolutions in a narrow dtype.
func Autocast(d ir.DType, f func()) {
	Within("Autocast", func(_ *Locked, t *Thread) {
		switch d {
		case ir.Float32:
			t.Autocast = 0
		case ir.BFloat16, ir.Float16, ir.Float8E4M3FN, ir.Int8:
			t.Autocast = d
		default:
			fault.Fail("the dtype must be BFloat16, Float16, Float8E4M3FN or Int8, or Float32 to turn it off, not %v", d)
		}
	}, f)
}

// In16Bits runs f with any 8-bit Autocast as one in BFloat16.
func In16Bits(f func()) {
	Within("In16Bits", func(_ *Locked, t *Thread) { t.Autocast = t.NarrowDType() }, f)
}

// AutocastDType returns the 16-bit dtype of the goroutine's Autocast, or 0.
func AutocastDType() (d ir.DType) {
	With("AutocastDType", func(l *Locked) { d = l.NarrowDType() })
	return d
}

// Scope runs f, and frees the handles that this goroutine made meanwhile.
func Scope(f func()) {
	var made []*Handle
	defer func() { FreeAll(made) }()
	Within("Scope", func(_ *Locked, t *Thread) { t.Owned = &made }, f)
}

// Unscoped runs f, whose handles no open Scope will free.
func Unscoped(f func()) { Within("", func(_ *Locked, t *Thread) { t.Owned = nil }, f) }

// A Pipe is a Scope that can be emptied while it is open, and that one handle can leave.
type Pipe struct {
	made  []*Handle
	outer *[]*Handle
	leave func()
}

// OpenPipe begins to collect the handles that this goroutine makes. The caller must Close it.
func OpenPipe() *Pipe {
	p := new(Pipe)
	Current().Lock(func(l *Locked) {
		inner := l.savedThread()
		p.outer, inner.Owned = inner.Owned, &p.made
		p.leave = l.enter(inner)
	})
	return p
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
