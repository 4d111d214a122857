package hooks

// This file follows the arguments of a compiled function as far as that function could, and guards on
// what it finds. It also follows the results, which are new.

import (
	"reflect"
	"unsafe"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/snapshot"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A reach is how far a function looks into its arguments.
type reach struct {
	// follows reports whether it looks behind a pointer to a struct, and enters whether it looks at the fields of one.
	follows, enters func(reflect.Type) bool
	// wants, if set, picks the types of the only values that it looks at.
	wants func(reflect.Type) bool
	// parameters is set if it asks which of the tensors that it finds collect a gradient.
	parameters bool
	// calls is set if it may call the functions that it finds.
	calls bool
	// strict is set if what cannot be looked into, such as a channel or a file, is a graph break.
	strict bool
	// allocates is set for results: what is found is new, and needs no guard.
	allocates bool
}

var (
	// operands is for gotpu's ops. Optimisers and models guard their own fields.
	operands = &reach{
		follows: func(t reflect.Type) bool {
			return t.PkgPath() == tensorrt+"nn" || t.PkgPath() == tensorrt+"transformer"
		},
		enters: func(reflect.Type) bool { return true },
		calls:  true,
	}
	tensorsOfModel = &reach{follows: snapshot.Plain, enters: snapshot.Plain, wants: walk.MayHold[tensor.Tensor], parameters: true}
	wholeModel     = &reach{follows: snapshot.Plain, enters: snapshot.Plain}
	everything     = &reach{follows: snapshot.Plain, enters: snapshot.Plain, calls: true, strict: true}
	// newResults may meet memory of the arguments', but that has its guards by then.
	newResults = &reach{follows: snapshot.Plain, enters: snapshot.Plain, allocates: true}
)

// A search goes through the arguments or the results of one call.
type search struct {
	*watch
	*reach
	at   source.Pos
	seen map[visited]bool
	work values
}

type visited struct {
	t       reflect.Type
	address unsafe.Pointer
	length  int
}

func (w *watch) newSearch(r *reach) *search { return &search{watch: w, reach: r, at: w.here()} }

// read goes through all that a value leads to. It uses a loop, since a list may be long.
func (s *search) read(root reflect.Value) {
	s.later(root)
	for len(s.work) > 0 && s.Recording() {
		next := s.work[len(s.work)-1]
		s.work = s.work[:len(s.work)-1]
		s.visit(next)
	}
}

func (s *search) later(v reflect.Value) {
	if v.IsValid() && s.leadsOn(v.Type()) {
		s.work = append(s.work, v)
	}
}

// leadsOn reports whether a value of a type may lead to more. A tensor's values are dispatch's to trace.
func (s *search) leadsOn(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case kind <= reflect.Complex128 || kind == reflect.String:
		return false
	case t == tensorType:
		return s.parameters
	case kind == reflect.Array:
		return s.leadsOn(t.Elem())
	}
	return s.wants == nil || s.wants(t)
}

func (s *search) visit(v reflect.Value) {
	switch t := v.Type(); v.Kind() {
	case reflect.Interface:
		s.later(v.Elem())
	case reflect.Array:
		for i := range v.Len() {
			s.later(v.Index(i))
		}
	case reflect.Struct:
		if !s.enters(t) {
			s.opaque(t)
			return
		}
		for i := range v.NumField() {
			s.later(v.Field(i))
		}
	case reflect.Pointer:
		if t == tensorType {
			s.parameter(handle(v))
			return
		}
		if !v.IsNil() && t.Elem().Kind() == reflect.Struct && !s.follows(t.Elem()) {
			s.opaque(t)
			return
		}
		s.memory(v, 1)
	case reflect.Slice:
		s.memory(v, v.Len())
	case reflect.Map:
		s.entries(v)
	case reflect.Func:
		if s.calls && !v.IsNil() {
			if f, compiled := s.compiled.describe(v); compiled {
				s.admit(f)
			}
		}
	default:
		s.opaque(t)
	}
}

var tensorType = reflect.TypeFor[*tensor.Tensor]()

// parameter guards on whether a tensor collects a gradient, which decides if nn.Parameters lists it.
func (s *search) parameter(h *dispatch.Handle) {
	collects := h.Leaf() != nil
	s.Require(s.at, 0, func() bool { return (h.Leaf() != nil) == collects })
}

func (s *search) opaque(t reflect.Type) {
	if s.strict {
		s.Break(s.at, "it gives compiled code a "+t.String()+", whose state cannot be followed")
	}
}

// first reports whether a pointer, a slice or a map refers to something that the search has yet to meet.
func (s *search) first(v reflect.Value, length int) bool {
	place := visited{t: v.Type(), address: v.UnsafePointer(), length: length}
	if place.address == nil || s.seen[place] {
		return false
	}
	if s.seen == nil {
		s.seen = map[visited]bool{}
	}
	s.seen[place] = true
	if s.allocates {
		s.noteAllocated(s.at, v)
	}
	return true
}

// memory deals with the elements that a pointer or a slice refers to.
func (s *search) memory(v reflect.Value, count int) {
	if !s.first(v, count) {
		return
	}
	element := v.Type().Elem()
	elements := reflect.SliceAt(element, v.UnsafePointer(), count)
	switch {
	case s.allocates:
	case s.wants == nil:
		s.Read(s.at, v.UnsafePointer(), element, count)
	default:
		for i := range count {
			s.readWanted(elements.Index(i))
		}
	}
	if s.leadsOn(element) {
		for i := range count {
			s.later(elements.Index(i))
		}
	}
}

// readWanted guards on only the fields that matter, so that a model may also hold a counter or a log.
func (s *search) readWanted(v reflect.Value) {
	switch {
	case !s.wants(v.Type()):
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			s.readWanted(v.Field(i))
		}
	default:
		s.Read(s.at, v.Addr().UnsafePointer(), v.Type(), 1)
	}
}

func (s *search) entries(v reflect.Value) {
	if !s.first(v, 0) {
		return
	}
	m := detached(forge.As(v, v.Type()))
	if !s.IsFresh(m.UnsafePointer()) {
		s.requireMap(s.at, m)
	}
	for _, entry := range s.thread.rt.entriesOf(m) {
		s.later(entry.key)
		s.later(entry.value)
	}
}
