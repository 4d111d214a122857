package hooks

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"time"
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
		"(*sync.WaitGroup).Wait": func(wg *sync.WaitGroup) { rt.block(wg.Wait, func() {}) },
		"(*sync.Mutex).Lock":     func(m *sync.Mutex) { rt.lock(m.TryLock, m.Lock, m.Unlock) },
		"(*sync.RWMutex).Lock":   func(m *sync.RWMutex) { rt.lock(m.TryLock, m.Lock, m.Unlock) },
		"(*sync.RWMutex).RLock":  func(m *sync.RWMutex) { rt.lock(m.TryRLock, m.RLock, m.RUnlock) },
		"(*sync.Mutex).Unlock":   func(m *sync.Mutex) { rt.unlock(m.TryLock, m.Unlock, m.Unlock, "unlock of unlocked mutex") },
		"(*sync.RWMutex).Unlock": func(m *sync.RWMutex) { rt.unlock(m.TryRLock, m.RUnlock, m.Unlock, "Unlock of unlocked RWMutex") },
		"(*sync.RWMutex).RUnlock": func(m *sync.RWMutex) {
			rt.unlock(m.TryLock, m.Unlock, m.RUnlock, "RUnlock of unlocked RWMutex")
		},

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
	rt.addLogging(overrides)
	rt.addPrinting(overrides)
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

func (rt *Runtime) lock(try func() bool, lock, unlock func()) {
	if !try() {
		rt.block(lock, unlock)
	}
}

// unlock makes sure that a lock is held, by failing to take it in a way that would conflict.
func (rt *Runtime) unlock(try func() bool, undo, unlock func(), misuse string) {
	if try() {
		undo()
		rt.within(func(t *Thread) { t.end(Panic{Kind: Fatal, Message: "sync: " + misuse}) })
	}
	unlock()
}
