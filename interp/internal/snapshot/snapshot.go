// Package snapshot copies the Go data that some variables lead to, and writes it back in place,
// so that every pointer into it stays good.
package snapshot

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/interp/internal/symbols"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Snapshot has what pointers, slices, maps and interfaces lead to. It does not look
// inside a function, a channel, or a struct that is not plain data.
type Snapshot struct {
	// Tensors are those that it has met. Their values are not its to keep.
	Tensors []*dispatch.Handle

	undo []func()
	seen map[place]bool
	work []reflect.Value
	room int64
}

type place struct {
	typ     reflect.Type
	address unsafe.Pointer
	length  int
}

// Take fails if the copies would take more than limit bytes. Nothing may write the data meanwhile.
func Take(pointers []reflect.Value, limit int64) (*Snapshot, error) {
	s := &Snapshot{seen: map[place]bool{}, work: slices.Clone(pointers), room: limit}
	for len(s.work) > 0 && s.room >= 0 {
		next := s.work[len(s.work)-1]
		s.work = s.work[:len(s.work)-1]
		s.visit(next)
	}
	s.seen, s.work = nil, nil
	if s.room < 0 {
		return nil, fmt.Errorf("the variables hold more Go data than the limit of %s, which is half of the host's memory", units.Bytes(limit))
	}
	return s, nil
}

// Restore may be called any number of times.
func (s *Snapshot) Restore() {
	for _, undo := range s.undo {
		undo()
	}
}

// first reports whether a place is new, and there is room to copy it.
func (s *Snapshot) first(v reflect.Value, length int, size uintptr) bool {
	p := place{v.Type(), v.UnsafePointer(), length}
	if p.address == nil || s.seen[p] {
		return false
	}
	const overhead = 200
	s.seen[p], s.room = true, s.room-overhead-int64(length)*int64(size)
	return s.room >= 0
}

func (s *Snapshot) later(v reflect.Value) {
	if v.IsValid() && refers(v.Type()) {
		s.work = append(s.work, v)
	}
}

func (s *Snapshot) visit(v reflect.Value) {
	switch t := v.Type(); v.Kind() {
	case reflect.Interface:
		s.later(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			s.later(v.Field(i))
		}
	case reflect.Array:
		s.elements(v)
	case reflect.Pointer:
		if t.Elem() == reflect.TypeFor[tensor.Tensor]() && s.first(v, 1, 0) {
			s.Tensors = append(s.Tensors, (*dispatch.Handle)(v.UnsafePointer()))
		} else if Plain(t.Elem()) && s.first(v, 1, t.Elem().Size()) {
			s.pointee(reflect.NewAt(t.Elem(), v.UnsafePointer()).Elem())
		}
	case reflect.Slice:
		if v.Len() > 0 && s.first(v, v.Len(), t.Elem().Size()) {
			s.slice(reflect.SliceAt(t.Elem(), v.UnsafePointer(), v.Len()))
		}
	case reflect.Map:
		// Like those above, this makes a value that can be written though it came from an unexported field.
		if address := v.UnsafePointer(); s.first(v, v.Len(), t.Key().Size()+t.Elem().Size()) {
			s.entries(reflect.NewAt(t, unsafe.Pointer(&address)).Elem())
		}
	}
}

func (s *Snapshot) elements(list reflect.Value) {
	for i := 0; i < list.Len() && refers(list.Type().Elem()); i++ {
		s.later(list.Index(i))
	}
}

// differ keeps what has not changed from being written, since it may be read-only or shared.
func differ(a, b unsafe.Pointer, size uintptr) bool {
	return !bytes.Equal(unsafe.Slice((*byte)(a), size), unsafe.Slice((*byte)(b), size))
}

func (s *Snapshot) pointee(v reflect.Value) {
	kept := reflect.New(v.Type())
	kept.Elem().Set(v)
	s.undo = append(s.undo, func() {
		if differ(v.Addr().UnsafePointer(), kept.UnsafePointer(), v.Type().Size()) {
			v.Set(kept.Elem())
		}
	})
	s.later(v)
}

func (s *Snapshot) slice(v reflect.Value) {
	kept := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
	reflect.Copy(kept, v)
	s.undo = append(s.undo, func() {
		if differ(v.UnsafePointer(), kept.UnsafePointer(), uintptr(v.Len())*v.Type().Elem().Size()) {
			reflect.Copy(v, kept)
		}
	})
	s.elements(v)
}

func (s *Snapshot) entries(m reflect.Value) {
	var pairs [][2]reflect.Value
	for key, value := range m.Seq2() {
		pairs = append(pairs, [2]reflect.Value{key, value})
		s.later(key)
		s.later(value)
	}
	s.undo = append(s.undo, func() {
		m.Clear()
		for _, pair := range pairs {
			m.SetMapIndex(pair[0], pair[1])
		}
	})
}

// refers reports whether a value may lead to more data.
func refers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return refers(t.Elem())
	case reflect.Struct:
		return Plain(t)
	case reflect.Interface, reflect.Pointer, reflect.Slice, reflect.Map:
		return true
	}
	return false
}

const own = "github.com/gotpu/gotpu/"

// plainPackages begins the paths of the compiled packages whose structs mean nothing outside Go's memory.
var plainPackages = []string{
	"bytes", "container/", "errors", "fmt", "image", "math/", "strings", "sync/atomic",
	own + "tensorrt/data", own + "tensorrt/model", own + "tensorrt/nn", own + "tensorrt/optim", own + "tensorrt/transformer",
}

var standardRoots = sync.OnceValue(func() map[string]bool {
	roots := map[string]bool{"internal": true, "vendor": true}
	for _, path := range symbols.Paths() {
		root, _, _ := strings.Cut(path, "/")
		roots[root] = !symbols.Own(path)
	}
	return roots
})

// Plain reports whether a type is data that means nothing outside Go's memory. It is false for the structs of files, locks, timers and their kin.
func Plain(t reflect.Type) bool {
	path := t.PkgPath()
	root, _, _ := strings.Cut(path, "/")
	return t.Kind() != reflect.Struct || !standardRoots()[root] && !strings.HasPrefix(path, own) ||
		slices.ContainsFunc(plainPackages, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}
