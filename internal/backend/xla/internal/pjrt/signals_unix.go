//go:build linux || darwin

package pjrt

// libtpu installs handlers of its own for SIGSEGV, SIGABRT, SIGTERM and others, and they end the
// process. Go makes a panic of a nil pointer, and a session an interrupt of Ctrl-C, only while Go's
// handler is in place. So that is put back after each call in which a plugin starts something.

import (
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
)

// An action has room for any system's struct sigaction, which starts with the handler.
type action struct {
	handler uintptr
	_       [31]uintptr
}

const (
	lastSignal = 64
	ignored    = 1 // SIG_IGN
	// restoreEvery is how long a plugin that blocks may keep a signal.
	restoreEvery = 20 * time.Millisecond
)

var sigactionInC = sync.OnceValue(func() uintptr {
	function, _ := purego.Dlsym(purego.RTLD_DEFAULT, "sigaction") // which every C library has
	return function
})

// sigaction installs an action, unless it is nil, and returns the one before.
func sigaction(signal syscall.Signal, next *action) *action {
	previous := new(action)
	purego.SyscallN(sigactionInC(), uintptr(signal), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(previous)))
	return previous
}

// goActions is first called before any plugin is loaded. Go has one handler for all its signals.
var goActions = sync.OnceValue(func() map[syscall.Signal]*action {
	actions, handler := map[syscall.Signal]*action{}, sigaction(syscall.SIGSEGV, nil).handler
	for signal := syscall.Signal(1); signal <= lastSignal; signal++ {
		if a := sigaction(signal, nil); a.handler == handler {
			actions[signal] = a
		}
	}
	return actions
})

// keepSignals has Go keep its handlers from now until release is called.
func keepSignals() (release func()) {
	actions := goActions()
	restore := func() {
		for signal, a := range actions {
			if now := sigaction(signal, nil).handler; now != a.handler && now != ignored {
				sigaction(signal, a)
			}
		}
	}
	released := make(chan struct{})
	go func() {
		for {
			select {
			case <-released:
				return
			case <-time.After(restoreEvery):
				restore()
			}
		}
	}()
	return func() {
		close(released)
		restore()
	}
}
