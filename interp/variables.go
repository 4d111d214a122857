package interp

import (
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/interp/internal/reify"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// variables is what the session knows of those that cells have defined.
type variables struct {
	// all has those that a name stands for.
	all map[*check.Entity]variable
	// holders are those that may lead to a tensor or to an interface, oldest first.
	holders []variable
	// waiting holds what is to be done when one of the running cell's is defined, and defined
	// names those that have been.
	waiting map[*check.Entity][]func()
	defined []string
	// handles is how many tensors had been made when they were last labelled.
	handles int64
	// rescans counts the running cell's searches for a module that no table has: see models.go.
	rescans atomic.Int64
}

type variable struct {
	*check.Entity
	pointer reflect.Value
	typ     *reify.Type // of the pointer
	// parts is nil unless it is one of the holders, and may lead to a module.
	parts *partTable
}

func (v variable) value() reflect.Value { return forge.As(v.pointer, v.typ.Real()) }

func (v variable) isTensor() bool { return code.IsTensor(check.Pointee(v.typ.Type)) }

// handle is for a variable that is a tensor.
func (v variable) handle() *dispatch.Handle {
	return (*dispatch.Handle)(v.pointer.Elem().UnsafePointer())
}

func (v variable) empty() {
	if v.isTensor() {
		hooks.Rebind(v.Name, v.handle(), nil)
	}
	v.pointer.Elem().SetZero()
}

// A listener is told what running code does.
type listener struct{ *Session }

// Defined makes a variable visible to later cells, now that it has a value.
func (s listener) Defined(g *code.Global) {
	s.locked(func() {
		old := s.scope.Define(g.Entity)
		if old != nil {
			s.discard(old)
		}
		if !slices.Contains(s.variables.defined, g.Entity.Name) {
			s.variables.defined = append(s.variables.defined, g.Entity.Name)
		}
		for _, install := range s.variables.waiting[g.Entity] {
			install()
		}
		v := variable{Entity: g.Entity, pointer: s.linker.Variable(g), typ: s.linker.Types.Of(g.Type())}
		s.variables.all[g.Entity] = v
		if i, known := s.variables.find(g.Entity); !known && walk.MayHold[tensor.Tensor](s.linker.Types.Real(g.Type())) {
			v.parts = newPartTable(s.linker.Types.Real(g.Type()))
			s.variables.holders = slices.Insert(s.variables.holders, i, v)
		}
	})
	// A definition is never in a loop, so it can afford the whole search.
	if v := s.search(g, maxSteps); v.parts != nil {
		s.linker.Alone(v.listParts) // now, since the cell may go on to start a goroutine
	}
}

func (vs *variables) find(e *check.Entity) (int, bool) {
	return slices.BinarySearchFunc(vs.holders, e.Order(), func(v variable, order int) int { return v.Order() - order })
}

// discard frees an entity whose name now means something else, unless earlier
// code can still reach it.
func (s *Session) discard(e *check.Entity) {
	if v, defined := s.variables.all[e]; defined && !e.Captured {
		v.empty()
	}
	delete(s.variables.all, e)
	if i, holds := s.variables.find(e); holds {
		s.variables.holders = slices.Delete(s.variables.holders, i, i+1)
		inspect.Catalogue(e.Name)
	}
	// Code that reaches a variable or a function has its address, whereas the entity lasts as
	// long as any type from its cell.
	if !e.InGeneric {
		e.Linked = nil
	}
}

func (s *Session) holders() (all []variable) {
	s.locked(func() { all = slices.Clone(s.variables.holders) })
	return all
}

// upgradeVariables gives the values that are in interfaces the methods that their types have now.
func (s *Session) upgradeVariables() {
	var pointers []reflect.Value
	for _, v := range s.holders() {
		pointers = append(pointers, v.value())
	}
	s.linker.Alone(func() {
		s.linker.Types.Upgrade(pointers, func(t reflect.Type) bool {
			return t == reflect.TypeFor[*tensor.Tensor]() || !walk.MayHold[tensor.Tensor](t)
		})
	})
}

// labelTensors names the tensors inside slices, maps and models, which also makes
// them results of the next flush. It looks only if no goroutine could be writing, and
// only after a cell that made a tensor or mentions a variable which may hold one.
func (s *Session) labelTensors(u *check.Unit) {
	s.variables.rescans.Store(0)
	needed := false
	s.locked(func() {
		before := s.variables.handles
		s.variables.handles = s.runtime.HandlesMade()
		needed = s.variables.handles != before || before > 0 && slices.ContainsFunc(u.Entities(), func(e *check.Entity) bool {
			_, holds := s.variables.find(e)
			return holds
		})
	})
	if needed {
		s.linker.Alone(trace.DropOutdated)
		s.labelAll()
	}
}

// labelMentioned spares code that is timed again and again the search of every other variable.
func (s *Session) labelMentioned(u *check.Unit) {
	mentioned := u.Entities()
	holders := slices.DeleteFunc(s.holders(), func(v variable) bool { return !slices.Contains(mentioned, v.Entity) })
	s.linker.Alone(func() { labelEach(holders) })
}

func (s *Session) labelAll() {
	holders := s.holders()
	s.linker.Alone(func() {
		labelEach(holders)
		inspect.CatalogueIsCurrent()
	})
}

func labelEach(holders []variable) {
	// The last label stays, so a tensor is named after the first variable to hold it.
	for _, v := range slices.Backward(holders) {
		v.label(maxSteps)
	}
}

// The search of one variable is bounded: at the end of a cell, and more tightly
// at an assignment, which may be in a loop.
const (
	maxSteps         = 20_000
	maxStepsAssigned = 500
)

func (s listener) Assigned(g *code.Global) { s.search(g, maxStepsAssigned) }

// search labels the tensors of a variable that has a new value. It returns the variable, if that is one of the holders.
func (s *Session) search(g *code.Global, steps int) (found variable) {
	s.locked(func() {
		if i, holds := s.variables.find(g.Entity); holds {
			found = s.variables.holders[i]
		}
	})
	found.outdateParts()
	if found.Entity != nil && found.isTensor() { // which the caller has just written
		found.label(steps)
	} else if found.Entity != nil {
		s.linker.Alone(func() { found.label(steps) })
	}
	return found
}

// label also lists the tensors for reports, which cannot look for themselves while a cell runs.
func (v variable) label(steps int) {
	var found []inspect.Listing
	if !v.value().Elem().IsZero() {
		walk.FindWithBorrowed(v.value().Interface(), steps, func(path string, t *tensor.Tensor) {
			h, name := (*dispatch.Handle)(t), strings.TrimSuffix(v.Name+"."+path, ".")
			found = append(found, inspect.Listed(h, name))
			if !v.isTensor() {
				h.Label(name)
			}
		}, func(path string, t *tensor.Tensor) {
			found = append(found, inspect.Borrowed((*dispatch.Handle)(t), v.Name+"."+path))
		})
	}
	inspect.Catalogue(v.Name, found...)
}

func (s listener) Alone(f func()) { s.linker.Alone(f) }

func (s listener) Host(f func()) { s.linker.Host(f) }

func (s listener) Watch(state *guard.Set, f func()) { s.linker.Watch(state, f) }

func (listener) Parts(model any) map[walk.ID]string {
	return walk.Parts[tensor.Tensor](model, maxSteps)
}
