// Package dispatch is the runtime that runs ops: its settings and modes, the handles that users
// hold, and the way from a call to a launch.
//
// A Runtime is a value, and a process may have several. Since tensor.Zeros and its kin have no
// receiver, the functions of this package act on the calling goroutine's runtime: the one that it is
// bound to, or else the default one.
//
// One lock guards each runtime. Exported functions take it, and report bad input by panicking with
// an *Error. The type Locked is the runtime as the lock's holder sees it, and is only for the packages
// in this folder:
//
//	core       tensors, op entries and the vocabulary of ops
//	autograd   the gradient graph
//	ops        the op table
//	record     the form in which a cell's calls are kept
//	dispatch   this package
//	trace      Compile
//	custom     the user's kernels, gradients and StableHLO modules
//	recompute  Checkpoint
//	sharding   tensors on several devices
//	inspect    what reports may know of tensors
//	replay     a cell's calls, made again on the dry backend
//
// Each imports only those before it in this list.
package dispatch

import (
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/registry"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/source"
)

// Options configures a Runtime.
type Options struct {
	// Settings holds values by name, which take precedence over the environment's.
	Settings map[string]string
	// Host is nil if the user's code is compiled.
	Host Host
	// Backends join the table of backends, for this runtime alone.
	Backends []backend.Driver
	// Isolated keeps the runtime from showing in any other. It prints no warning, and uses none of the cache's folders.
	Isolated bool
	// CacheFolder, if set, is the shared tier of a runtime that is Isolated.
	CacheFolder string
}

// A Runtime is a set of devices with their tensors, settings and random numbers. It is safe for concurrent use.
type Runtime struct {
	lock   sync.Mutex
	locked Locked

	// The rest needs no lock.
	host     Host
	isolated bool
	backends *registry.Set
	lineage  goid.Lineage
	closed   atomic.Bool
	// stopsAll is set from a call of Interrupt until the next BeginCell.
	stopsAll atomic.Bool
	// tracing counts the traces that are being recorded.
	tracing     atomic.Int32
	handlesMade atomic.Int64
	// forwardHookCount counts the hooks that have not been removed. While it is zero, no module looks for its own.
	forwardHookCount atomic.Int64
}

// New returns a runtime that no goroutine uses yet.
func New(o Options) (*Runtime, error) {
	go ops.Load() // which takes milliseconds, and so is done while the first cell is read
	rt := &Runtime{host: o.Host, isolated: o.Isolated, backends: registry.New(o.Backends...), lineage: goid.NewLineage()}
	l := &rt.locked
	l.rt, l.Dispatcher = rt, l
	l.chosen, l.warned, l.threads = map[string]string{}, map[string]bool{}, map[goid.ID]Thread{}
	l.onGather = l.warnOfGather

	rt.lock.Lock()
	defer rt.lock.Unlock()
	shared, remote := o.CacheFolder, ""
	if !o.Isolated {
		shared, remote = cache.Folders()
	}
	l.Engine = deferfuse.New(deferfuse.Options{
		Host: engineHost{l: l}, Emulator: rt.backends.Host(), Chip: hbm.Chips[0], SharedCache: shared, RemoteCache: remote,
	})
	if err := l.configure(o.Settings); err != nil {
		return nil, err
	}
	return rt, nil
}

// Close stops the runtime's work, and gives its memory back. Its tensors can no longer be used.
func (rt *Runtime) Close() {
	rt.lock.Lock()
	defer rt.lock.Unlock()
	if rt.closed.Swap(true) {
		return
	}
	if _, wasBound := bound.byLineage.LoadAndDelete(rt.lineage); wasBound {
		bound.count.Add(-1)
	}
	standard.CompareAndSwap(rt, nil)
	rt.backends.Interrupt()
	rt.locked.park()
	rt.locked.Engine.Close()
	_ = rt.backends.HostMemory().Trim() // it fails only if a late interrupt still finds this device
}

var (
	// standard is the default runtime, or nil until one is needed.
	standard atomic.Pointer[Runtime]
	// bound has the runtimes that goroutines have been bound to. While there are none, finding
	// a goroutine's runtime costs two loads.
	bound struct {
		byLineage sync.Map
		count     atomic.Int32
	}
)

// Start makes a new runtime the default one, and closes the last.
func Start(o Options) (*Runtime, error) {
	rt, err := New(o)
	if err != nil {
		return nil, err
	}
	if last := standard.Swap(rt); last != nil {
		last.Close()
	}
	return rt, nil
}

// Bind makes rt the calling goroutine's runtime until that calls unbind. The goroutines that it
// starts meanwhile keep rt until it is closed.
func (rt *Runtime) Bind() (unbind func()) {
	if _, known := bound.byLineage.LoadOrStore(rt.lineage, rt); !known {
		bound.count.Add(1)
	}
	previous := rt.lineage.Join()
	return func() { previous.Join() }
}

// Current returns the calling goroutine's runtime. If that is the default one and there is none,
// it makes one from the environment's settings, and panics with an *Error if those are bad.
func Current() *Runtime {
	if rt := existing(); rt != nil {
		return rt
	}
	rt, err := New(Options{})
	if err != nil {
		panic(fault.Locate(err, "", source.Here()))
	}
	if !standard.CompareAndSwap(nil, rt) {
		rt.Close()
	}
	return Current()
}

// existing is Current, but returns nil where that would make a runtime.
func existing() *Runtime {
	if bound.count.Load() > 0 {
		if rt, ok := bound.byLineage.Load(goid.CurrentLineage()); ok {
			return rt.(*Runtime)
		}
	}
	return standard.Load()
}

// HandlesMade counts the handles that the runtime has given out.
func (rt *Runtime) HandlesMade() int64 { return rt.handlesMade.Load() }
