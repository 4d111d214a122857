package dispatch

// A user's call takes the lock with With, and holds it while it records and launches. It lets go of the
// lock whenever it runs the user's code or waits for a result. Its own state is then set aside, so that
// other goroutines can make calls meanwhile.

import (
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/journal"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// Locked is a runtime, as the holder of its lock sees it. Its methods assume that the lock is held,
// and report bad input with package fault.
type Locked struct {
	core.Context
	caller

	// Meshes has the latest that have been made, oldest first.
	Meshes []*ir.Mesh
	// OnCollect, if set, is called before a garbage collection is forced, perhaps in the middle of a flush.
	OnCollect func()
	// Defaults is zero, unless dtypes are being compared.
	Defaults Defaults

	rt           *Runtime
	mode         mode
	chosen       map[string]string
	warned       map[string]bool
	threads      map[goid.ID]Thread
	tracers      []Tracer
	journal      journal.Journal
	forwardHooks forwardHooks
	monitor      Monitor
	recorder     recorder
	// standIn is the backend, while its devices have yet to be opened.
	standIn backend.Backend
	// hooksMade numbers the forward and gradient hooks.
	hooksMade int64
	// interrupts counts the times that the device's work has been set aside.
	interrupts int
	lastMark   *Mark
	onGather   func(by *event.Site, operand ir.Type, cost *ir.Collective)
	// locals holds the state of the packages that build on this one: see Local.
	locals map[reflect.Type]any
}

// caller is the rest of the state of the call that holds the lock, beside core.Caller.
type caller struct {
	surroundings
	// writes has those of the open unit.
	writes []write
	// operands lists the tensors that the call has taken from handles. Those in pinned have a reference.
	operands, pinned []*core.Tensor
	// noted is the call's entry in the record, or 0.
	noted record.Number
}

// With runs f under the lock of the calling goroutine's runtime, on behalf of the user's call of op.
func With(op string, f func(l *Locked)) { Current().with(op, f) }

func (rt *Runtime) with(op string, f func(l *Locked)) {
	at, stack := rt.callerOfOp()
	rt.lock.Lock()
	defer rt.lock.Unlock()
	l := &rt.locked
	l.Label, l.At, l.Stack, l.Unit = op, at, stack, core.Unit{}
	l.SetThread(l.savedThread())
	if o := l.observer(); o != nil {
		o.BeginCall()
	}
	defer l.endCall()
	f(l)
}

// callerOfOp returns the user's line, and its stack if the host has a method that gives one.
func (rt *Runtime) callerOfOp() (at source.Pos, stack *source.Stack) {
	host, knowsCallers := rt.host.(interface{ Stack() *source.Stack })
	if !knowsCallers {
		return here(rt.host), nil
	}
	stack = host.Stack()
	if stack != nil {
		at = stack.Pos
	}
	return at, stack
}

// endCall is deferred. It frees what the call has made, and gives a failure its op and line.
func (l *Locked) endCall() {
	l.ReleaseScratch(0)
	for _, t := range l.pinned {
		t.Release()
	}
	clear(l.operands)
	op, noted := fault.InModule(l.Label, l.Module), l.noted
	l.Scopes, l.caller = core.Scopes{}, caller{operands: l.operands[:0]}

	switch r := recover().(type) {
	case nil:
	case fault.Failure:
		l.noteFailure(noted, r.Err)
		if errors.As(r.Err, new(*deferfuse.MemoryError)) {
			l.journal.UndoProvisional()
		}
		panic(fault.Locate(r.Err, op, l.At))
	default:
		l.noteFailure(noted, nil)
		panic(r)
	}
}

// Unlocked runs f without the lock, in the middle of a call.
func (l *Locked) Unlocked(f func()) {
	inCore, here := l.Caller, l.caller
	l.Caller, l.caller = core.Caller{}, caller{}
	l.rt.lock.Unlock()
	func() {
		defer func() {
			l.rt.lock.Lock()
			l.Caller, l.caller = inCore, here
		}()
		f()
	}()
	if l.Closed() {
		fault.Fail("the session has ended")
	}
}

// wait waits for the device in the middle of a call, without the lock. The call's operands
// stay alive, even if another goroutine frees their handles meanwhile.
func (l *Locked) wait(future backend.Future) (err error) {
	for _, t := range l.operands {
		if t.Refs() > 0 {
			l.pinned = append(l.pinned, t.Retain())
		}
	}
	clear(l.operands)
	l.operands = l.operands[:0]
	l.Unlocked(func() { err = future() })
	return err
}

// waitFor waits for what ask returns. It asks again if another goroutine's interrupt ends the wait.
func (l *Locked) waitFor(ask func() backend.Future) error {
	for {
		if err := l.wait(ask()); !l.retry(err) {
			return err
		}
	}
}

// Await runs f under the lock, and waits for its future once that call has ended. It does
// both again if another goroutine's interrupt ends the wait.
func Await(op string, f func(l *Locked) backend.Future) { Current().await(op, f) }

func (rt *Runtime) await(op string, f func(l *Locked) backend.Future) {
	for {
		var wait backend.Future
		rt.with(op, func(l *Locked) {
			l.catchUp()
			wait = f(l)
		})
		err := wait()
		if err == nil {
			return
		}
		again := false
		rt.with(op, func(l *Locked) {
			l.noteFailure(0, err)
			again = l.retry(err)
		})
		if !again {
			panic(fault.Locate(err, op, here(rt.host)))
		}
	}
}

// Runtime returns the runtime that l is part of.
func (l *Locked) Runtime() *Runtime { return l.rt }

// Closed reports whether the runtime has been closed.
func (l *Locked) Closed() bool { return l.rt.closed.Load() }

// Lock takes the lock for a short look or change that is no call of the user's. It cannot fail.
func (rt *Runtime) Lock(f func(l *Locked)) {
	rt.lock.Lock()
	defer rt.lock.Unlock()
	f(&rt.locked)
}

// Local returns the runtime's one T, which starts as zero. A package that builds on this one keeps its state there.
func Local[T any](l *Locked) *T {
	key := reflect.TypeFor[T]()
	if l.locals[key] == nil {
		if l.locals == nil {
			l.locals = map[reflect.Type]any{}
		}
		l.locals[key] = new(T)
	}
	return l.locals[key].(*T)
}

// WarnOnce writes to standard error, unless it has done so about the topic before.
func (l *Locked) WarnOnce(topic, format string, args ...any) {
	if !l.warned[topic] {
		l.warned[topic] = true
		l.warn(fmt.Sprintf(format, args...))
	}
}

func (l *Locked) warn(message string) {
	if !l.rt.isolated {
		warn(message)
	}
}

func warn(message string) { fmt.Fprintln(os.Stderr, "warning:", message) }
