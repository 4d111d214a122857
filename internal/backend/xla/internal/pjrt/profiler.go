package pjrt

// The profiler is an extension with a table of its own, declared in profiler_c_api.h. Its
// arguments start with a size and no list of extensions, but for those of its errors.

import (
	"bytes"
	"errors"
	"unsafe"

	"github.com/gotpu/gotpu/internal/backend/xla/internal/wire"
)

type extension struct {
	size uintptr
	kind int32
	next uintptr
}

type profilerExtension struct {
	_     extension
	table uintptr
}

type profilerTable struct {
	_                                     head
	errorDestroy, errorMessage            uintptr
	_                                     uintptr // an error's code
	create, destroy, start, stop, collect uintptr
}

// findProfiler walks a plugin's list of extensions. It returns nil if there is none.
func findProfiler(address uintptr) *profilerTable {
	const profilerKind = 1
	for address != 0 {
		e := view[extension](address, 1)[0]
		if e.size < unsafe.Sizeof(e) { // an early plugin, whose extensions have another layout
			return nil
		}
		if e.kind == profilerKind && e.size >= unsafe.Sizeof(profilerExtension{}) {
			table := view[profilerExtension](address, 1)[0].table
			if table == 0 {
				return nil
			}
			return new(view[profilerTable](table, 1)[0])
		}
		address = e.next
	}
	return nil
}

// HasProfiler reports whether StartProfiler may be called.
func (p *Plugin) HasProfiler() bool { return p.profiler != nil }

func (t *profilerTable) call(function uintptr, args unsafe.Pointer) error {
	failure := invoke(function, args)
	if failure == 0 {
		return nil
	}
	defer invoke(t.errorDestroy, unsafe.Pointer(sized(&object{handle: failure})))
	return errors.New(messageOf(t.errorMessage, failure))
}

// StartProfiler begins a trace of all the plugin's devices. Stop must be called once, and returns an XSpace proto.
func (p *Plugin) StartProfiler() (stop func() ([]byte, error), err error) {
	defer keepSignals()()
	const hostLevel, deviceLevel, version, withPrograms = 2, 3, 5, 7 // of ProfileOptions
	t := p.profiler
	created := sized(&struct {
		size     uintptr
		options  list[byte]
		profiler uintptr
	}{options: listOf(wire.Message{}.Int(version, 1).Int(hostLevel, 2).Int(deviceLevel, 1).Bool(withPrograms, true))})
	if err := t.call(t.create, unsafe.Pointer(created)); err != nil {
		return nil, err
	}
	ask := func(function uintptr) error {
		return t.call(function, unsafe.Pointer(sized(&struct{ size, profiler uintptr }{profiler: created.profiler})))
	}
	if err := ask(t.start); err != nil {
		return nil, errors.Join(err, ask(t.destroy))
	}
	return func() (space []byte, err error) {
		if err = ask(t.stop); err == nil {
			space, err = t.collectFrom(created.profiler)
		}
		return space, errors.Join(err, ask(t.destroy))
	}, nil
}

// collectFrom serves both kinds of plugin. By the header, the first call gives a size and the second
// fills the caller's buffer. XLA's own lend a buffer at the first, with a zero after the proto.
func (t *profilerTable) collectFrom(profiler uintptr) ([]byte, error) {
	args := sized(&struct {
		size, profiler uintptr
		space          text
	}{profiler: profiler})
	if err := t.call(t.collect, unsafe.Pointer(args)); err != nil {
		return nil, err
	}
	space := make([]byte, args.space.size)
	if args.space.data != 0 {
		copy(space, view[byte](args.space.data, args.space.size))
	} else if len(space) > 0 {
		first, unpin := pinned(space)
		defer unpin()
		args.space.data = uintptr(unsafe.Pointer(first))
		if err := t.call(t.collect, unsafe.Pointer(args)); err != nil {
			return nil, err
		}
	}
	var r wire.Reader
	r.Get(space, 1)
	if r.Damaged {
		return bytes.TrimSuffix(space, []byte{0}), nil
	}
	return space, nil
}
