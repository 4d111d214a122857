package hooks

// Some functions of the standard library crash the process, in a way that nothing can recover,
// when they are called at all or with the wrong argument. Here each ends only its goroutine.

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

func (rt *Runtime) addFatal(overrides map[string]any) {
	pins := new(pins)
	for name, f := range map[string]any{
		"runtime.Breakpoint":      func() { rt.fatal("runtime.Breakpoint: there is no debugger to stop in") },
		"runtime.SetFinalizer":    rt.setFinalizer,
		"(*runtime.Pinner).Pin":   pins.pin,
		"(*runtime.Pinner).Unpin": pins.unpin,

		"runtime/debug.SetMaxStack":   unenforcedLimit(1_000_000_000),
		"runtime/debug.SetMaxThreads": unenforcedLimit(10_000),

		"os/signal.Reset": resetSignals,

		"crypto/rand.Read": func(b []byte) (int, error) {
			if _, err := io.ReadFull(rand.Reader, b); err != nil {
				rt.fatal("crypto/rand: failed to read random data: %v", err)
			}
			return len(b), nil
		},
		"testing.Main": func(func(string, string) (bool, error), []testing.InternalTest, []testing.InternalBenchmark, []testing.InternalExample) {
			rt.fatal("testing.Main would end the session; run tests with go test")
		},
	} {
		overrides[name] = f
	}
}

// fatal ends the calling goroutine with a fatal error.
func (rt *Runtime) fatal(format string, args ...any) {
	rt.within(func(t *Thread) { t.end(Panic{Kind: Fatal, Message: fmt.Sprintf(format, args...)}) })
}

// unenforcedLimit stands in for a function that sets one of the runtime's limits, and returns the
// previous one. A limit that suits a compiled program could be too low for the interpreter.
func unenforcedLimit(initial int64) func(int) int {
	var limit atomic.Int64
	limit.Store(initial)
	return func(n int) int { return int(limit.Swap(int64(n))) }
}

// setFinalizer checks what the runtime would crash on. A second finalizer replaces the first.
func (rt *Runtime) setFinalizer(object, finalizer any) {
	pointer, f := reflect.ValueOf(object), reflect.ValueOf(finalizer)
	switch {
	case pointer.Kind() != reflect.Pointer:
		rt.fatal("runtime.SetFinalizer: first argument is %T, not pointer", object)
	case pointer.IsNil():
		rt.fatal("runtime.SetFinalizer: first argument is a nil pointer")
	case finalizer == nil:
		runtime.SetFinalizer(object, nil)
		return
	case f.Kind() != reflect.Func:
		rt.fatal("runtime.SetFinalizer: second argument is %T, not a function", finalizer)
	case f.Type().NumIn() != 1 || f.Type().IsVariadic() || !pointer.Type().AssignableTo(f.Type().In(0)):
		rt.fatal("runtime.SetFinalizer: cannot pass %T to finalizer %T", object, finalizer)
	}
	runtime.SetFinalizer(object, nil)
	// A panic ends its goroutine, which must not be the one that runs every finalizer.
	runtime.SetFinalizer(object, func(object any) {
		go rt.Host(func() { f.Call([]reflect.Value{reflect.ValueOf(object)}) })
	})
}

// pins stands in for every runtime.Pinner, which crashes if it is collected before Unpin.
// Go's heap does not move and cells have no cgo, so a pin only has to keep its object alive.
type pins struct {
	mu      sync.Mutex
	objects map[*runtime.Pinner][]any
}

func (p *pins) pin(pinner *runtime.Pinner, pointer any) {
	var checker runtime.Pinner
	defer checker.Unpin()
	checker.Pin(pointer) // which panics unless it is one
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.objects == nil {
		p.objects = map[*runtime.Pinner][]any{}
	}
	p.objects[pinner] = append(p.objects[pinner], pointer)
}

func (p *pins) unpin(pinner *runtime.Pinner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.objects, pinner)
}

// lastSignal is the highest number that a signal has on any system.
const lastSignal = 64

// resetSignals leaves the front end its handler for Ctrl-C, which would otherwise end the process.
func resetSignals(signals ...os.Signal) {
	if len(signals) == 0 {
		for number := 1; number <= lastSignal; number++ {
			signals = append(signals, syscall.Signal(number))
		}
	}
	for _, s := range signals {
		if s != os.Interrupt {
			signal.Reset(s)
		}
	}
}
