package hooks

// These are the hooks of a function's watched body: each tells the watch what its instruction is
// about to touch, and afterwards what it has allocated.

import (
	"go/types"
	"reflect"
	"unsafe"

	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// An access is one run of an instruction under a watch.
type access struct {
	*watch
	site Site
	at   source.Pos
	in   values
}

// An observer says what to tell a watch about an op. Either part may be nil.
type observer struct {
	before func(a access)
	after  func(a access, result reflect.Value)
}

var observers = map[code.Op]observer{
	code.Load:  {before: access.load},
	code.Store: {before: access.store},

	code.New:     {after: access.allocated},
	code.Make:    {after: access.allocated},
	code.Literal: {after: access.literal},
	code.Convert: {before: access.convert, after: access.allocatedFromString},
	code.Recast:  {before: access.convert, after: access.allocatedFromString},

	code.Push:   {before: access.append, after: access.appended},
	code.Append: {before: access.append, after: access.appended},
	code.Extend: {before: access.append, after: access.appended},
	code.Copy:   {before: access.copy},
	code.Clear:  {before: access.clear},

	code.Size:    {before: access.size},
	code.Lookup:  {before: access.lookup},
	code.Entries: {before: access.entries},
	code.Update:  {before: access.update},
	code.Delete:  {before: access.update},

	code.Select: breaks(usesChannel),
	code.Close:  breaks(usesChannel),
	code.Go:     breaks("it starts a goroutine"),
	code.Print:  breaks("it prints"),
	code.Unsafe: breaks("it uses package unsafe"),
}

const usesChannel = "it uses a channel"

func breaks(because string) observer {
	return observer{before: func(a access) { a.Break(a.at, because) }}
}

// Watches reports whether an instruction of a watched body needs a hook for the watch's sake.
func Watches(in *code.Instr) bool {
	switch in.Op {
	case code.Load, code.Store:
		return code.Indirect(in.Types[0], in.Path) && !code.Has(in.Types[0], types.IsString)
	case code.Convert:
		return code.Is[*types.Slice](in.Types[0]) || code.Is[*types.Slice](in.Types[1])
	case code.Call:
		callee, static := in.In[0].(*code.Callee)
		return !static || callee.Entity() == nil
	}
	_, observed := observers[in.Op]
	return observed
}

// watched returns the hook of an instruction that Watches reports. That of a Load or a Store only
// tells the watch, and yaegi then does the instruction.
func (s Site) watched() reify.Callable {
	var do reify.Callable
	switch s.Instr.Op {
	case code.Call:
		return func(in values) values { return s.callValue(in[0], in[1:]) }
	case code.Load, code.Store:
		do = func(values) values { return nil }
	case code.Convert:
		do = func(in values) values { return one(in[0].Convert(s.twins[0])) }
	case code.Push:
		do = s.append()
	default:
		do = operations[s.Instr.Op](s)
	}
	o := observers[s.Instr.Op]
	return func(in values) values {
		w := s.recording()
		if w == nil {
			return do(in)
		}
		a := access{watch: w, site: s, at: s.Instr.Pos, in: in}
		if a.at.Line == 0 {
			a.at = w.here()
		}
		if o.before != nil {
			o.before(a)
		}
		results := do(in)
		if o.after != nil {
			o.after(a, results[0])
		}
		return results
	}
}

// target returns what a path leads to. The address is nil if the instruction is about to fail.
func (a access) target() (unsafe.Pointer, reflect.Type) {
	if a.in[0].IsNil() {
		return nil, a.in[0].Type()
	}
	pointer := a.site.offset()(a.in)[0]
	return pointer.UnsafePointer(), pointer.Type().Elem()
}

func (a access) load() {
	address, t := a.target()
	a.Read(a.at, address, t, 1)
}

func (a access) store() {
	address, t := a.target()
	a.Write(a.at, address, t, 1)
}

// readElements notes that the first n elements of a slice are read. A string's never change.
func (a access) readElements(slice reflect.Value, n int) {
	if slice.Kind() == reflect.Slice {
		a.Read(a.at, slice.UnsafePointer(), slice.Type().Elem(), n)
	}
}

func (a access) writeElements(slice reflect.Value, n int) {
	a.Write(a.at, slice.UnsafePointer(), slice.Type().Elem(), n)
}

func (a access) allocated(result reflect.Value) { a.noteAllocated(a.at, result) }

// noteAllocated notes that what a pointer, a slice or a map refers to is new.
func (w *watch) noteAllocated(at source.Pos, v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		w.Allocated(at, v.UnsafePointer(), int(v.Type().Elem().Size()))
	case reflect.Slice:
		w.Allocated(at, v.UnsafePointer(), v.Cap()*int(v.Type().Elem().Size()))
	case reflect.Map:
		w.Allocated(at, v.UnsafePointer(), 1)
	}
}

func (a access) literal(result reflect.Value) {
	a.allocated(result)
	if result.Kind() == reflect.Pointer && result.Elem().Kind() == reflect.Slice {
		a.allocated(result.Elem())
	}
}

// convert deals with a slice that becomes a string or an array.
func (a access) convert() {
	from := a.in[0]
	switch to := a.site.twins[0]; {
	case from.Kind() != reflect.Slice:
	case to.Kind() == reflect.String:
		a.readElements(from, from.Len())
	case to.Kind() == reflect.Array:
		a.readElements(from, min(from.Len(), to.Len()))
	}
}

func (a access) allocatedFromString(result reflect.Value) {
	if a.in[0].Kind() == reflect.String {
		a.allocated(result)
	}
}

// append either stores past the end of its slice, or copies all of it.
func (a access) append() {
	slice, more := a.in[0], len(a.in)-1
	if a.site.Instr.Op == code.Extend {
		more = a.in[1].Len()
		a.readElements(a.in[1], more)
	}
	if slice.Len()+more <= slice.Cap() {
		a.writeElements(slice.Slice(slice.Len(), slice.Len()+more), more)
	} else {
		a.readElements(slice, slice.Len())
	}
}

func (a access) appended(result reflect.Value) {
	if result.Cap() != a.in[0].Cap() {
		a.allocated(result)
	}
}

func (a access) copy() {
	n := min(a.in[0].Len(), a.in[1].Len())
	a.readElements(a.in[1], n)
	a.writeElements(a.in[0], n)
}

func (a access) clear() {
	if a.in[0].Kind() == reflect.Slice {
		a.writeElements(a.in[0], a.in[0].Len())
	} else {
		a.update()
	}
}

// olderMap returns the first input as a map, and reports whether it is one that the function did not make.
func (a access) olderMap() (m reflect.Value, older bool) {
	m = detached(asReal(a.in[0], a.site.in[0]))
	return m, !m.IsNil() && !a.IsFresh(m.UnsafePointer())
}

// detached returns a copy of v that shares no variable with it.
func detached(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(forge.As(v, v.Type()))
	return copied
}

func (a access) update() {
	if _, older := a.olderMap(); older {
		a.Change(a.at)
	}
}

func (a access) size() {
	if code.Is[*types.Chan](a.site.in[0].Type) {
		a.Break(a.at, usesChannel)
	} else if m, older := a.olderMap(); older {
		a.requireLength(a.at, m)
	}
}

func (a access) lookup() {
	if m, older := a.olderMap(); older {
		a.requireEntry(a.at, m, detached(forge.As(a.in[1], m.Type().Key())))
	}
}

func (a access) entries() {
	if m, older := a.olderMap(); older {
		a.requireMap(a.at, m)
	}
}

func (w *watch) requireLength(at source.Pos, m reflect.Value) {
	rt := w.thread.rt
	length := func() int {
		defer rt.lockMap(m.UnsafePointer()).Unlock()
		return m.Len()
	}
	found := length()
	w.Require(at, 0, func() bool { return length() == found })
}

// requireEntry guards on a key's value, or on there being none.
func (w *watch) requireEntry(at source.Pos, m, key reflect.Value) {
	rt, size := w.thread.rt, int(m.Type().Elem().Size())
	lookup := func() reflect.Value {
		defer rt.lockMap(m.UnsafePointer()).Unlock()
		return m.MapIndex(key)
	}
	found := lookup()
	w.Require(at, size+int(key.Type().Size()), func() bool {
		now := lookup()
		if !now.IsValid() || !found.IsValid() {
			return now.IsValid() == found.IsValid()
		}
		return guard.Equal(forge.Address(now), forge.Address(found), size)
	})
}

// requireMap guards on all of a map.
func (w *watch) requireMap(at source.Pos, m reflect.Value) {
	w.requireLength(at, m)
	for _, entry := range w.thread.rt.entriesOf(m) {
		if !entry.key.Equal(entry.key) {
			w.Break(at, "it reads a map that has NaN for a key")
		}
		if w.Recording() {
			w.requireEntry(at, m, entry.key)
		}
	}
}

type mapEntry struct{ key, value reflect.Value }

func (rt *Runtime) entriesOf(m reflect.Value) (entries []mapEntry) {
	defer rt.lockMap(m.UnsafePointer()).Unlock()
	for key, value := range m.Seq2() {
		entries = append(entries, mapEntry{key: key, value: value})
	}
	return entries
}
