package interp

// A module is named after the first variable that leads to it, as a tensor is. The outermost module of each
// forward pass is looked up, so each variable keeps a table of what it leads to. A table is made again
// when it is next needed after its variable may have changed.

import (
	"reflect"
	"sync/atomic"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// maxRescans bounds the times in a cell that every table is made again for a module which none of them has.
// That finds one which was stored through a pointer, and costs little if no variable holds it.
const maxRescans = 4

// A partTable has the paths of the structs and slices that a variable leads to.
type partTable struct {
	// paths is nil until the variable has been searched, and is never changed in place.
	paths atomic.Pointer[map[walk.ID]string]
	fresh atomic.Bool
	// slice is the value that the variable had, if it is a slice, since nothing tells of an assignment to one.
	slice walk.ID
}

// newPartTable returns nil for a type that is no more than tensors in slices and maps.
func newPartTable(t reflect.Type) *partTable {
	for t.Name() == "" && t != reflect.TypeFor[*tensor.Tensor]() {
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			t = t.Elem()
		default:
			return new(partTable)
		}
	}
	if t.Name() == "" {
		return nil
	}
	return new(partTable)
}

// outdateParts says that the variable may lead to other modules now.
func (v variable) outdateParts() {
	if v.parts != nil {
		v.parts.fresh.Store(false)
	}
}

// listParts must be called while no other goroutine could be writing the user's data.
func (v variable) listParts() {
	if v.parts == nil {
		return
	}
	var slice walk.ID
	if value := v.value().Elem(); value.Kind() == reflect.Slice {
		slice = walk.Identify(value.Interface())
	}
	if v.parts.fresh.Load() && slice == v.parts.slice {
		return
	}
	v.parts.slice = slice
	paths := walk.Parts[tensor.Tensor](v.value().Interface(), maxSteps)
	for id, path := range paths {
		paths[id] = v.Name
		if path != "" {
			paths[id] += "." + path
		}
	}
	v.parts.paths.Store(&paths)
	v.parts.fresh.Store(true)
}

// PathOf implements dispatch.Namer. While other goroutines run, it answers from the tables as they are.
func (s listener) PathOf(id walk.ID) string {
	if id == (walk.ID{}) {
		return ""
	}
	path, certain := s.lookUpPart(id)
	if certain && path != "" {
		return path
	}
	holders, rescans := s.holders(), path == "" && s.variables.rescans.Add(1) <= maxRescans
	s.linker.Alone(func() {
		for _, v := range holders {
			if rescans {
				v.outdateParts()
			}
			v.listParts()
		}
	})
	path, _ = s.lookUpPart(id)
	return path
}

// lookUpPart is certain unless one of the tables that it has looked in is out of date.
func (s *Session) lookUpPart(id walk.ID) (path string, certain bool) {
	certain = true
	s.locked(func() {
		for _, v := range s.variables.holders {
			if v.parts == nil {
				continue
			}
			certain = certain && v.parts.fresh.Load()
			if paths := v.parts.paths.Load(); paths != nil {
				path = (*paths)[id]
			}
			if path != "" {
				return
			}
		}
	})
	return path, certain
}

// Modules implements dispatch.Namer.
func (listener) Modules(model any) (parts []dispatch.Part) {
	walk.Implementers(model, func(path string, m nn.Module) { parts = append(parts, dispatch.Part{Path: path, Module: m}) })
	return parts
}
