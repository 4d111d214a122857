package hooks

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/gotpu/gotpu/internal/goid"
)

// Overrides gives, by go/types's full names, what stands in for the compiled functions that
// could end the process, block where no interrupt reaches, or speak of the interpreter's stack.
func (rt *Runtime) Overrides() map[string]any {
	overrides := map[string]any{
		"os.Exit": rt.exit, "syscall.Exit": rt.exit,

		"flag.Parse":            func() { _ = rt.parseFlags(flag.CommandLine, os.Args[min(len(os.Args), 1):]) },
		"(*flag.FlagSet).Parse": rt.parseFlags,

		"runtime.Caller": rt.caller,

		"time.Sleep":             rt.sleep,
		"time.AfterFunc":         func(d time.Duration, f func()) *time.Timer { return time.AfterFunc(d, rt.guarded(f)) },
		"context.AfterFunc":      func(ctx context.Context, f func()) func() bool { return context.AfterFunc(ctx, rt.guarded(f)) },
		"(*sync.WaitGroup).Go":   func(wg *sync.WaitGroup, f func()) { wg.Go(rt.guarded(f)) },
		"(*sync.WaitGroup).Wait": func(wg *sync.WaitGroup) { rt.block(wg.Wait, func() {}) },

		"(sync.Locker).Lock":      rt.lock,
		"(sync.Locker).Unlock":    func(l sync.Locker) { rt.held(l).Unlock() },
		"(*sync.Mutex).Lock":      func(m *sync.Mutex) { rt.lock(m) },
		"(*sync.Mutex).Unlock":    func(m *sync.Mutex) { rt.held(m).Unlock() },
		"(*sync.RWMutex).Lock":    func(m *sync.RWMutex) { rt.lock(m) },
		"(*sync.RWMutex).Unlock":  func(m *sync.RWMutex) { rt.held(m).Unlock() },
		"(*sync.RWMutex).RLock":   func(m *sync.RWMutex) { rt.lock(reader{m}) },
		"(*sync.RWMutex).RUnlock": func(m *sync.RWMutex) { rt.held(reader{m}).Unlock() },
		"(*sync.RWMutex).RLocker": func(m *sync.RWMutex) sync.Locker { return reader{m} },
		"(*sync.Cond).Wait":       func(c *sync.Cond) { rt.held(c.L); c.Wait() },

		"strings.Repeat": func(s string, n int) string {
			rt.Reserve("strings.Repeat", n, uintptr(len(s)))
			return strings.Repeat(s, n)
		},
		"bytes.Repeat": func(b []byte, n int) []byte {
			rt.Reserve("bytes.Repeat", n, uintptr(len(b)))
			return bytes.Repeat(b, n)
		},
		"(*strings.Builder).Grow": func(b *strings.Builder, n int) { rt.Reserve("Grow", n, 1); b.Grow(n) },
		"(*bytes.Buffer).Grow":    func(b *bytes.Buffer, n int) { rt.Reserve("Grow", n, 1); b.Grow(n) },
	}
	rt.addFatal(overrides)
	rt.addLogging(overrides)
	rt.addPrinting(overrides)
	rt.addReading(overrides)
	return overrides
}

func (rt *Runtime) exit(status int) {
	rt.within(func(t *Thread) {
		t.end(Panic{Kind: Exited, Message: fmt.Sprint("the code tried to exit with status ", status), Status: status})
	})
}

func (rt *Runtime) caller(skip int) (pc uintptr, file string, line int, ok bool) {
	rt.within(func(t *Thread) {
		if stack := t.stack(); skip >= 0 && skip < len(stack) {
			file, line, ok = stack[skip].Unit, stack[skip].Line, true
		}
	})
	return 0, file, line, ok
}

func (rt *Runtime) parseFlags(set *flag.FlagSet, args []string) error {
	if set.ErrorHandling() != flag.ExitOnError {
		return set.Parse(args)
	}
	set.Init(set.Name(), flag.ContinueOnError)
	defer set.Init(set.Name(), flag.ExitOnError)
	if err := set.Parse(args); errors.Is(err, flag.ErrHelp) {
		rt.exit(0)
	} else if err != nil {
		rt.exit(2)
	}
	return nil
}

func (rt *Runtime) sleep(d time.Duration) {
	rt.sleeping.Add(1)
	defer rt.sleeping.Add(-1)
	rt.within(func(t *Thread) {
		t.wait(reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(time.After(d))})
	})
}

func (rt *Runtime) block(block, undo func()) { rt.within(func(t *Thread) { t.waitFor(block, undo) }) }

// guarded returns f for a goroutine of compiled code's, where a panic is then only reported.
// That goroutine counts as one that the caller has started.
func (rt *Runtime) guarded(f func()) func() {
	lineage := goid.CurrentLineage()
	return func() {
		lineage.Join()
		rt.within(func(*Thread) { f() })
	}
}

// A reader is the read side of a lock.
type reader struct{ m *sync.RWMutex }

func (r reader) Lock()   { r.m.RLock() }
func (r reader) Unlock() { r.m.RUnlock() }

func (rt *Runtime) lock(l sync.Locker) {
	var taken bool
	switch m := l.(type) {
	case *sync.Mutex:
		taken = m.TryLock()
	case *sync.RWMutex:
		taken = m.TryLock()
	case reader:
		taken = m.m.TryRLock()
	default:
		l.Lock()
		return
	}
	if !taken {
		rt.block(l.Lock, l.Unlock)
	}
}

// held makes sure that a lock is held, by failing to take it in a way that would conflict.
func (rt *Runtime) held(l sync.Locker) sync.Locker {
	probe := func(try func() bool, undo func(), misuse string) {
		if try() {
			undo()
			rt.fatal("sync: %s", misuse)
		}
	}
	switch m := l.(type) {
	case *sync.Mutex:
		probe(m.TryLock, m.Unlock, "unlock of unlocked mutex")
	case *sync.RWMutex:
		probe(m.TryRLock, m.RUnlock, "Unlock of unlocked RWMutex")
	case reader:
		probe(m.m.TryLock, m.m.Unlock, "RUnlock of unlocked RWMutex")
	}
	return l
}
