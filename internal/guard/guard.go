// Package guard records the Go state that a traced function depends on, so that a later call can
// tell whether the trace still stands for the function.
//
// The first time that the function reads or writes a piece of memory, a Set copies it. The copies
// then answer two questions. If the memory differs when the function returns, the function has an
// effect that a replay would leave out. If it differs before a later call, the trace is out of date.
// Memory that the function allocated is left out, since only a write to older memory can make that
// outlive the call.
package guard

import (
	"reflect"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/gotpu/gotpu/internal/source"
)

// A Set is filled by the one goroutine that runs the function. Any goroutine may call Break.
type Set struct {
	spans      []span
	conditions []func() bool
	broken     atomic.Pointer[Cause]

	// The rest is needed only until Seal.
	index map[location]int
	// written lists the spans that the function has stored to.
	written []int
	fresh   allocations
	// change is set once the function is known to have an effect.
	change *source.Pos
	size   int
	paused bool
}

// Cause is a line of the user's, and what it does that a trace cannot.
type Cause struct {
	At      source.Pos
	Because string
}

type location struct {
	address unsafe.Pointer
	size    int
}

const (
	// maxBytes bounds a Set's memory, and so the time that checking it takes.
	maxBytes = 64 << 20
	// overhead is about what it takes to remember one span, condition or allocation.
	overhead = 128
)

// Break notes the first reason why the function must be called each time. Nothing more is recorded.
func (s *Set) Break(at source.Pos, because string) {
	if s.broken.Load() == nil {
		s.broken.CompareAndSwap(nil, &Cause{At: at, Because: because})
	}
}

// Broken returns what was given to Break, or nil.
func (s *Set) Broken() *Cause { return s.broken.Load() }

// Recording reports whether the function's accesses are wanted now.
func (s *Set) Recording() bool { return !s.paused && s.Broken() == nil }

// Pause calls f and records nothing meanwhile. It is for code that each replay runs again.
func (s *Set) Pause(f func()) {
	defer func(was bool) { s.paused = was }(s.paused)
	s.paused = true
	f()
}

// reserve reports whether there is room for a record of some bytes, and breaks if not.
func (s *Set) reserve(at source.Pos, bytes int) bool {
	s.size += overhead + bytes
	if s.size > maxBytes {
		s.Break(at, "it uses more than 64 MiB of Go data, which would have to be checked at each call")
		return false
	}
	return true
}

// Allocated notes that the function has made the memory at an address. The address of a map stands
// for the map, with a size of 1.
func (s *Set) Allocated(at source.Pos, address unsafe.Pointer, size int) {
	if address != nil && size > 0 && !s.fresh.contains(address, size) && s.reserve(at, 0) {
		s.fresh.add(address, size)
	}
}

// IsFresh reports whether the function has made the memory or the map at an address.
func (s *Set) IsFresh(address unsafe.Pointer) bool { return s.fresh.contains(address, 1) }

// Read notes that the function is about to read count values of a type, from an address on.
func (s *Set) Read(at source.Pos, address unsafe.Pointer, t reflect.Type, count int) {
	s.find(at, address, t, count)
}

// Write is Read for memory that the function is about to store to.
func (s *Set) Write(at source.Pos, address unsafe.Pointer, t reflect.Type, count int) {
	i, guarded := s.find(at, address, t, count)
	if guarded && !s.spans[i].written {
		s.spans[i].written, s.spans[i].at = true, at
		s.written = append(s.written, i)
	}
}

// find returns the index of the span for some memory, which it adds if need be.
func (s *Set) find(at source.Pos, address unsafe.Pointer, t reflect.Type, count int) (i int, guarded bool) {
	place := location{address: address, size: int(t.Size()) * count}
	if address == nil || place.size == 0 || s.fresh.contains(address, place.size) {
		return 0, false
	}
	if i, known := s.index[place]; known {
		return i, true
	}
	if !s.reserve(at, place.size) {
		return 0, false
	}
	if s.index == nil {
		s.index = map[location]int{}
	}
	s.index[place] = len(s.spans)
	s.spans = append(s.spans, newSpan(at, place, t, count))
	return len(s.spans) - 1, true
}

// Require adds a condition, for state that is not plain memory. It keeps about so many bytes.
func (s *Set) Require(at source.Pos, bytes int, holds func() bool) {
	if s.reserve(at, bytes) {
		s.conditions = append(s.conditions, holds)
	}
}

// Change notes an effect on state that is not plain memory.
func (s *Set) Change(at source.Pos) {
	if s.change == nil {
		s.change = &at
	}
}

// CheckWrites counts as an effect whatever the function has stored so far, even if it later puts
// the old value back. It is for when code that each replay runs again may read that memory.
func (s *Set) CheckWrites() {
	for _, i := range s.written {
		if !s.spans[i].holds() {
			s.Change(s.spans[i].at)
			return
		}
	}
}

// Changed reports whether the state is no longer as the function found it, and gives a line that has used it.
func (s *Set) Changed() (at source.Pos, changed bool) {
	s.CheckWrites()
	if s.change != nil {
		return *s.change, true
	}
	for i := range s.spans {
		if !s.spans[i].holds() {
			return s.spans[i].at, true
		}
	}
	return source.Pos{}, false
}

// Seal lets go of what only recording needs, which includes all that the function has allocated.
func (s *Set) Seal() { s.index, s.written, s.fresh = nil, nil, allocations{} }

// ValuesHold reports whether the memory is as the function found it.
func (s *Set) ValuesHold() bool {
	for i := range s.spans {
		if !s.spans[i].holds() {
			return false
		}
	}
	return true
}

// ReferencesHold is ValuesHold for just the pointers in that memory. Once it is false, the Set may
// be all that keeps some of the user's data alive. It may be called while other goroutines write.
func (s *Set) ReferencesHold() bool {
	for i := range s.spans {
		if !s.spans[i].referencesHold() {
			return false
		}
	}
	return true
}

// ConditionsHold reports whether all that was given to Require is true.
func (s *Set) ConditionsHold() bool {
	return !slices.ContainsFunc(s.conditions, func(holds func() bool) bool { return !holds() })
}
