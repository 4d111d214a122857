// Package dispatch is the op table and everything that gives ops PyTorch's
// meaning: argument checks, views, mutation, gradients and the three modes. It
// exports only what tensorrt, profiler and interp need.
//
// One lock guards all of it. Exported functions take the lock, and report bad
// input by panicking with an *Error; the unexported ones assume that it is held.
package dispatch

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/registry"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// Reasons for a flush, as reports show them.
const (
	reasonStrict   = "strict mode"
	reasonDebug    = "debug mode"
	reasonRead     = "host read"
	reasonShape    = "data-dependent shape"
	reasonStep     = "optimiser step"
	reasonLoad     = "loading a state"
	reasonCompiled = "compiled call"
	reasonBreak    = "graph break"
	reasonSync     = "synchronize"
	reasonStream   = "stream or event"
	reasonForeign  = "StableHLO module"
	reasonPlace    = "distributing a model"
	reasonCellEnd  = "end of cell"
	reasonSettings = "setting changed"
)

// A runtime is one session's devices, settings and random state.
type runtime struct {
	engine     *deferfuse.Engine
	backends   backends
	chosen     map[string]string
	mode       mode
	precision  ir.Precision
	seed       uint64
	draws      uint64
	nodes      int
	traces     int
	lineages   int
	interrupts int
	lastMark   *Mark
	threads    map[goid.ID]scopes
	listings   []listing
	warned     map[string]bool
	meshes     []*ir.Mesh
	// onGather, if set, is told when an op has the shards of an operand gathered.
	onGather func(by *event.Site, operand ir.Type, cost *ir.Collective)
	// omitChecks has ops record no checks of values.
	omitChecks bool
	// journal holds the changes that can still be undone, oldest first.
	journal      []*change
	provisional  *transaction
	forwardHooks forwardHooks
	caller
}

// caller belongs to the call that holds the lock.
type caller struct {
	scopes
	// label is what the user called.
	label string
	at    source.Pos
	unit  unit
	// derivation is filled only inside a checkpointed function.
	derivation derivation
	// scratch holds one reference to each tensor that the call has made.
	scratch []*tensor
}

var (
	lock    sync.Mutex
	current *runtime
)

// Start replaces the runtime with a new one, whose settings come from choices
// and then from the environment. Tensors of the old one can no longer be used.
// Extra backends join the table for this runtime.
func Start(choices map[string]string, extra ...backend.Driver) error {
	lock.Lock()
	defer lock.Unlock()
	return start(choices, extra...)
}

func start(choices map[string]string, extra ...backend.Driver) error {
	go ops() // which takes milliseconds, and so is done while the first cell is read
	rt := &runtime{backends: backends{Set: registry.New(extra...)}, chosen: map[string]string{}, threads: map[goid.ID]scopes{}, warned: map[string]bool{}}
	rt.provisional = new(transaction)
	shared, remote := cache.Folders()
	rt.engine = deferfuse.New(deferfuse.Options{Host: rt, Emulator: rt.backends.Host(), Chip: hbm.Chips[0], SharedCache: shared, RemoteCache: remote})
	rt.onGather = rt.warnOfGather
	if err := rt.configure(choices); err != nil {
		return err
	}
	device.Store(&rt.backends)
	if current != nil {
		current.backends.Interrupt()
		current.park()
		current.engine.Close()
		_ = current.backends.HostMemory().Trim() // it fails only if a late interrupt still finds this device
	}
	current = rt
	return nil
}

// Free implements deferfuse.Host.
func (rt *runtime) Free() int64 { return rt.backends.HostMemory().Free() }

// Retry implements deferfuse.Host.
func (rt *runtime) Retry(err error) bool { return rt.retry(err) }

// Gathered implements deferfuse.Host.
func (rt *runtime) Gathered(by *event.Site, operand ir.Type, cost *ir.Collective) {
	if rt.onGather != nil {
		rt.onGather(by, operand, cost)
	}
}

// Warn implements deferfuse.Host.
func (*runtime) Warn(message string) { fmt.Fprintln(os.Stderr, "warning:", message) }

// Locked implements deferfuse.Host.
func (*runtime) Locked(f func()) {
	lock.Lock()
	defer lock.Unlock()
	f()
}

// Error is a failed op.
type Error struct {
	at      source.Pos
	op      string
	message string
}

// Error gives the line, the op and the cause, as
// "[3]:2: MatMul: inner sizes differ: f32[32,64] × f32[128,10]".
func (e *Error) Error() string {
	text := e.message
	for _, prefix := range []string{e.op, e.at.String()} {
		if prefix != "" {
			text = prefix + ": " + text
		}
	}
	return text
}

// PosOf returns the line that an error names.
func PosOf(e *Error) source.Pos { return e.at }

// Fail panics with an *Error for the line that is running.
func Fail(op, format string, args ...any) {
	panic(&Error{source.Here(), op, fmt.Sprintf(format, args...)})
}

// A failure is a problem that has yet to be given its op and line.
type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func describe(err error, op string, at source.Pos) *Error {
	if errors.Is(err, backend.ErrInterrupted) || errors.Is(err, ErrInterrupted) {
		return interrupted
	}
	if full := (*deferfuse.MemoryError)(nil); errors.As(err, &full) {
		return &Error{at: full.At, message: full.Message}
	}
	if earlier := (*Error)(nil); errors.As(err, &earlier) { // a check, which names its own line
		return earlier
	}
	return &Error{at, op, err.Error()}
}

// with runs f under the lock, on behalf of the user's call of op.
func with(op string, f func(rt *runtime)) {
	at := source.Here()
	lock.Lock()
	defer lock.Unlock()
	if current == nil {
		if err := start(nil); err != nil {
			panic(describe(err, "", at))
		}
	}
	rt := current
	rt.caller = caller{scopes: rt.thread(), label: op, at: at, scratch: rt.scratch}
	defer func() {
		rt.releaseScratch(0)
		path := rt.module.path
		rt.scopes = scopes{}
		switch r := recover().(type) {
		case nil:
		case failure:
			if errors.As(r.error, new(*deferfuse.MemoryError)) {
				rt.undoProvisional()
			}
			panic(describe(r.error, inModule(op, path), rt.at))
		default:
			panic(r)
		}
	}()
	f(rt)
}

// inModule adds to an op's name the path of the module that it ran in, if any.
func inModule(op, path string) string {
	if path == "" {
		return op
	}
	return op + " in " + path
}

// unlocked runs the user's code in the middle of a call.
func (rt *runtime) unlocked(f func()) {
	suspended := rt.caller
	rt.caller = caller{}
	lock.Unlock()
	func() {
		defer func() { lock.Lock(); rt.caller = suspended }()
		f()
	}()
	if rt != current {
		fail("the session has ended")
	}
}

// warnOnce writes to standard error, unless it has done so about the topic before.
func (rt *runtime) warnOnce(topic, format string, args ...any) {
	if !rt.warned[topic] {
		rt.warned[topic] = true
		rt.Warn(fmt.Sprintf(format, args...))
	}
}

// await runs f under the lock, and waits for its future outside it. It does both again if
// another goroutine's interrupt ends the wait.
func await(op string, f func(rt *runtime) backend.Future) {
	for {
		var wait backend.Future
		with(op, func(rt *runtime) { wait = f(rt) })
		err := wait()
		if err == nil {
			return
		}
		again := false
		with(op, func(rt *runtime) { again = rt.retry(err) })
		if !again {
			panic(describe(err, op, source.Here()))
		}
	}
}

// Try runs f, and returns the *Error that it panics with, if any.
func Try(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Error:
			err = r
		default:
			panic(r)
		}
	}()
	f()
	return nil
}

func (rt *runtime) flush(reason string) error {
	if Interrupted() {
		return backend.ErrInterrupted
	}
	return rt.engine.FlushAll(reason)
}

// Synchronize launches the pending work that is needed, and waits for all work
// but what an interrupt has parked.
func Synchronize() {
	await("Synchronize", func(rt *runtime) backend.Future {
		rt.launchHeld(reasonSync)
		return rt.engine.Drain()
	})
}

// BeginCell ends an interrupt. It starts a new log and a new peak, as soon as the
// cell runs an op.
func BeginCell(name string) {
	with("", func(rt *runtime) {
		rt.endInterrupt()
		_ = rt.engine.CatchUp() // another interrupt is the new cell's to meet
		rt.engine.ForgetFailures()
		rt.engine.BeginCell(name, rt.chosen["mode"])
	})
}

// EndCell computes what the cell left in variables, and waits for it. After an
// interrupt it starts nothing, and returns ErrInterrupted.
func EndCell() error {
	return Try(func() {
		await("", func(rt *runtime) backend.Future {
			if Interrupted() {
				rt.undoProvisional()
			}
			rt.confirmProvisional()
			must(rt.flush(reasonCellEnd))
			return rt.engine.Drain()
		})
	})
}
