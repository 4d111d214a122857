package reify

import (
	"go/types"
	"reflect"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/forge"
)

// Real returns the type that compiled code sees.
func (t *Type) Real() reflect.Type {
	if made := t.real.Load(); made != nil {
		return *made
	}
	t.table.Lock()
	defer t.table.Unlock()
	return t.table.Real(t.Type)
}

// Real is Type.Real for a caller that holds the lock.
func (tb *Table) Real(t types.Type) reflect.Type {
	m := maker{Table: tb}
	defer func() { // a type that was left half made must not be used
		for _, t := range m.started {
			t.making = nil
		}
	}()
	made := m.real(tb.Of(t))
	for _, t := range m.started {
		t.real.Store(new(t.making))
	}
	return made
}

// A maker makes one real type, and those that it leads to.
type maker struct {
	*Table
	started []*Type
}

func (m *maker) real(t *Type) reflect.Type {
	if made := t.real.Load(); made != nil {
		return *made
	} else if t.making != nil {
		return t.making
	}
	m.started = append(m.started, t)
	part := func(of types.Type) reflect.Type {
		m.Of(of).users[t] = true
		return m.real(m.Of(of))
	}
	t.making = t.origin()
	if t.making != nil {
		return t.making
	}
	named, _ := t.Type.(*types.Named)
	if named == nil && !needsForging(t.Type) {
		t.making = fromParts(t.Type, part)
		return t.making
	}
	methods := m.methodSet(t.Type)
	spec := forge.Spec{Text: text(t.Type), Like: m.like(t.Type), Methods: len(methods)}
	if named != nil {
		spec.Pkg = named.Obj().Pkg().Path()
	}
	draft := forge.Declare(spec)
	t.making = draft.Type
	switch u := t.Underlying().(type) {
	case *types.Struct:
		draft.DefineStruct(fields(u, part))
	case *types.Interface:
		var wanted []forge.Method
		for f := range u.Methods() {
			wanted = append(wanted, forge.Method{Name: f.Name(), Pkg: privateTo(f), Type: part(f.Signature())})
		}
		draft.DefineInterface(wanted)
	default:
		draft.Define(part(u))
	}
	var defined []forge.Method
	for _, method := range methods {
		defined = append(defined, m.define(t, method, part(method.signature)))
	}
	draft.SetMethods(defined)
	if len(defined) > 0 {
		m.Forged(draft.Type)
	}
	return t.making
}

// needsForging reports whether package reflect cannot make a type that has no name.
func needsForging(t types.Type) bool {
	switch t := t.(type) {
	case *types.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(f *types.Var) bool { return f.Embedded() || !f.Exported() })
	case *types.Interface:
		return t.NumMethods() > 0
	}
	return false
}

func fromParts(t types.Type, part func(types.Type) reflect.Type) reflect.Type {
	switch t := t.(type) {
	case *types.Pointer:
		return reflect.PointerTo(part(t.Elem()))
	case *types.Slice:
		return reflect.SliceOf(part(t.Elem()))
	case *types.Array:
		return reflect.ArrayOf(int(t.Len()), part(t.Elem()))
	case *types.Map:
		return reflect.MapOf(part(t.Key()), part(t.Elem()))
	case *types.Chan:
		directions := []reflect.ChanDir{types.SendRecv: reflect.BothDir, types.SendOnly: reflect.SendDir, types.RecvOnly: reflect.RecvDir}
		return reflect.ChanOf(directions[t.Dir()], part(t.Elem()))
	case *types.Signature:
		return function(t, t.Variadic(), part)
	case *types.Struct:
		return reflect.StructOf(fields(t, part))
	}
	return reflect.TypeFor[any]()
}

// privateTo returns the path of the package of an unexported field or method, or "".
func privateTo(obj types.Object) string {
	if obj.Exported() || obj.Pkg() == nil {
		return ""
	}
	return obj.Pkg().Path()
}

func fields(s *types.Struct, part func(types.Type) reflect.Type) (all []reflect.StructField) {
	for i := range s.NumFields() {
		f := s.Field(i)
		all = append(all, reflect.StructField{Name: check.Plain(f.Name()), PkgPath: privateTo(f), Type: part(f.Type()), Tag: reflect.StructTag(s.Tag(i)), Anonymous: f.Embedded()})
	}
	return all
}
