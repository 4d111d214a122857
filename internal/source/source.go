// Package source finds the line of the user's code that is running, so that
// ops, buffers and errors can name it.
package source

import (
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
)

// Pos is a line in a cell or a file. The zero Pos is unknown.
type Pos struct {
	Unit string // "[3]" for a cell, or a file's name
	Line int
}

// String gives "[3]:2" or "train.go:14", and "" for an unknown position.
func (p Pos) String() string {
	if p.Line == 0 {
		return p.Unit
	}
	return p.Unit + ":" + strconv.Itoa(p.Line)
}

// Here returns the line of compiled code that has called into gotpu, on the calling goroutine.
func Here() Pos {
	// Reading the stack takes time for each frame, and the user's line is usually near.
	var near [24]uintptr
	count := runtime.Callers(2, near[:])
	if p := firstOutside(near[:count]); p.Line != 0 || count < len(near) {
		return p
	}
	var far [256]uintptr
	return firstOutside(far[:runtime.Callers(2+len(near), far[:])])
}

// firstOutside returns the first of some program counters that is not in gotpu.
func firstOutside(pcs []uintptr) Pos {
	for _, pc := range pcs {
		if p := resolve(pc); p.Line != 0 {
			return p
		}
	}
	return Pos{}
}

// resolved maps a program counter to its Pos, which is zero inside gotpu and Go's runtime.
var resolved sync.Map

func resolve(pc uintptr) Pos {
	if p, ok := resolved.Load(pc); ok {
		return p.(Pos)
	}
	var p Pos
	f, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	// A goroutine that gotpu has started has only Go's runtime below it.
	inside := strings.HasPrefix(f.Function, "github.com/gotpu/gotpu/") || strings.HasPrefix(f.Function, "runtime.")
	if !inside || strings.HasSuffix(f.File, "_test.go") {
		p = Pos{path.Base(f.File), f.Line}
	}
	resolved.Store(pc, p)
	return p
}
