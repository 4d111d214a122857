// Package check type-checks a cell against what earlier cells declared, and the
// source of the packages that are not compiled in.
//
// The session's declarations are kept as text. Each check parses the few that the
// cell mentions, so its cost does not grow with the session, and a cell that
// fails has touched nothing.
package check

import (
	"fmt"
	"go/token"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/modules"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

// Entity is one version of a top-level name, or of a method. What is declared again with
// the same type stays the same Entity, so earlier code sees the change.
type Entity struct {
	Name string
	// ID is a name that no other entity has.
	ID   string
	Kind token.Token // VAR, FUNC, TYPE or CONST
	// Captured is set once a function or a pointer may outlive a variable's name.
	Captured bool
	// InGeneric is set if a generic function uses it, which may be compiled at any time.
	InGeneric bool
	// Func is the declaration that a function or a method has now.
	Func *Func
	// Methods holds those that a type has now, and Of is the type that a method belongs to.
	Methods map[string]*Entity
	Of      *Entity
	// Linked is for the linker, to keep what stands for the entity at run time.
	Linked any

	// first is the serial number of the unit that declared it, and cell that unit's name.
	first int
	cell  string
	// typ is a variable's or a function's type, a type's definition, or a constant's
	// value. stub declares the entity, without a body. Both are written in IDs.
	typ, stub string
	order     int
	source    *declaration

	// The rest tells which code is outdated. replaced names the cell that gave the name another meaning.
	replaced atomic.Pointer[string]
	// wrapped is set for a function that the cell which replaced it goes on using, and
	// servesOldType for one that a method of a replaced type leads to.
	wrapped, servesOldType atomic.Bool
	// isUsed is set once some code depends on it.
	isUsed bool
	// takenIn names the latest cells that took a function as a value.
	takenIn []string
	// promoted stands for the members that code selects from a type's embedded fields, by name.
	promoted map[string]*Entity
}

// Order is greater for an entity that was declared later.
func (e *Entity) Order() int { return e.order }

// Key returns the name, or for a method "Type.Method".
func (e *Entity) Key() string {
	if e.Of != nil {
		return e.Of.Name + "." + e.Name
	}
	return e.Name
}

// Scope is what a session has declared and imported.
type Scope struct {
	*Library

	names map[string]*Entity
	byID  map[string]*Entity
	// imports gives the package that a name stands for, by path. Under "." + path are
	// those that were imported with a dot.
	imports map[string]string
	// users lists the declarations that use each key.
	users map[string][]*declaration
	// undo is set during a rehearsal.
	undo *[]func()
}

// Library is the packages that have been read, which scopes can share.
type Library struct {
	Compiled  *symbols.Importer
	Workspace modules.Workspace

	packages map[string]*Unit
	// foreign holds the types that stubs mention and cells did not declare, by the names
	// that stubs have for them, and foreignNames is its inverse.
	foreign      map[string]types.Type
	foreignNames map[types.Type]string
	count        int

	// reread holds what stands for the packages whose files were read again, until a cell is committed.
	reread     []*Entity
	latestCell atomic.Pointer[string]
	outdatings atomic.Int64
}

// NewScope returns a scope that holds only the implicit imports. With a nil library it
// starts one.
func NewScope(l *Library) *Scope {
	if l == nil {
		l = &Library{packages: map[string]*Unit{}, foreign: map[string]types.Type{}, foreignNames: map[types.Type]string{}}
		l.latestCell.Store(new(""))
		l.Compiled = symbols.NewImporter(func() *types.Package { return l.standard("iter").Package })
	}
	return &Scope{Library: l, imports: symbols.Implicit(), names: map[string]*Entity{}, byID: map[string]*Entity{}, users: map[string][]*declaration{}}
}

// fresh returns a name, starting with hint, that nothing else has.
func (l *Library) fresh(hint string) string {
	l.count++
	return fmt.Sprint(hint, cell.Mark, l.count)
}

// madeUp matches what fresh returns.
var madeUp = regexp.MustCompile(`([\pL\pN_]+)` + cell.Mark + `\d+`)

// Plain takes the made-up parts out of the names in a message.
func Plain(message string) string { return madeUp.ReplaceAllString(message, "$1") }

// set changes a variable, in a way that a rehearsal takes back.
func set[T any](s *Scope, variable *T, value T) {
	if old := *variable; s.undo != nil {
		*s.undo = append(*s.undo, func() { *variable = old })
	}
	*variable = value
}

// put is set for an entry of a map.
func put[V any](s *Scope, m map[string]V, key string, value V) {
	if old, had := m[key]; s.undo != nil {
		*s.undo = append(*s.undo, func() {
			m[key] = old
			if !had {
				delete(m, key)
			}
		})
	}
	m[key] = value
}

// Rehearse runs f, and then takes back what it committed and defined.
func (s *Scope) Rehearse(f func()) {
	s.undo = new([]func())
	defer func() {
		for _, undo := range slices.Backward(*s.undo) {
			undo()
		}
		s.undo = nil
	}()
	f()
}

// Define makes e what its name means, and returns the entity that it displaces.
func (s *Scope) Define(e *Entity) (old *Entity) {
	old = s.names[e.Name]
	if old == e {
		return nil
	}
	put(s, s.names, e.Name, e)
	if e.Kind == token.TYPE {
		put(s, s.byID, e.ID, e)
	}
	if old != nil {
		s.replace(old, e.cell)
	}
	return old
}

// Lookup returns what a name means, or nil.
func (s *Scope) Lookup(name string) *Entity { return s.names[name] }

// Names lists what a cell can refer to at the top level.
func (s *Scope) Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(s.names)), maps.Keys(s.imports))
	return slices.Concat(slices.DeleteFunc(names, func(name string) bool { return name[0] == '.' }), types.Universe.Names())
}

// A backlink is the type of an object through which a package's scope leads to its unit.
// A table in the Scope would keep every cell's syntax and types alive for ever.
type backlink struct {
	types.Type
	unit *Unit
}

const backlinkName = cell.Mark + "unit"

// UnitOf returns the unit that declares an object, or nil if no source of it was read.
func UnitOf(obj types.Object) *Unit {
	if obj.Pkg() != nil {
		if link := obj.Pkg().Scope().Lookup(backlinkName); link != nil {
			return link.Type().(backlink).unit
		}
	}
	return nil
}

// EntityOf returns the entity for an object, or nil if it is local or compiled.
func EntityOf(obj types.Object) *Entity {
	if f, ok := obj.(*types.Func); ok {
		obj = f.Origin()
	}
	if u := UnitOf(obj); u != nil {
		return u.entities[obj]
	}
	return nil
}
