package reify

import (
	"fmt"
	"go/types"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unsafe"
	"weak"

	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
)

// A holder is a type, or a field that is embedded in it at some depth.
type holder struct {
	typ  types.Type
	path []hop
	// indirect is set if a pointer is on the way, so that it always has an address.
	indirect bool
}

// A hop goes to a field, and then through it if it is a pointer.
type hop struct {
	offset  uintptr
	pointer bool
}

// A method is one in the method set of a pointer to a type.
type method struct {
	holder
	obj       *types.Func
	signature *types.Signature
}

func (m method) wantsPointer() bool {
	return !types.IsInterface(m.typ) && code.Is[*types.Pointer](m.obj.Signature().Recv().Type())
}

// methodSet follows the language's rule for promotion. go/types would give the methods
// that a type had in the cell where it was first met, and not those that it has now.
func (tb *Table) methodSet(t types.Type) (all []method) {
	if types.IsInterface(t) {
		return nil
	}
	taken, seen := map[string]bool{}, map[*Type]bool{}
	for level := []holder{{typ: t}}; len(level) > 0; {
		var next []holder
		count, found := map[string]int{}, map[string]method{}
		level = slices.DeleteFunc(level, func(h holder) bool { return seen[tb.Of(h.typ)] })
		for _, h := range level {
			seen[tb.Of(h.typ)] = true
			for _, m := range tb.declaredOn(h) {
				found[m.obj.Id()] = m
				count[m.obj.Id()]++
			}
			fields, _ := h.typ.Underlying().(*types.Struct)
			for i := 0; fields != nil && i < fields.NumFields(); i++ {
				f := fields.Field(i)
				count[f.Id()]++
				if f.Embedded() {
					inner := holder{f.Type(), append(slices.Clip(h.path), hop{offset: tb.like(h.typ).Field(i).Offset}), h.indirect}
					if p, ok := types.Unalias(f.Type()).(*types.Pointer); ok {
						inner.typ, inner.indirect, inner.path[len(h.path)].pointer = p.Elem(), true, true
					}
					next = append(next, inner)
				}
			}
		}
		for _, id := range slices.Sorted(maps.Keys(count)) {
			if m, ok := found[id]; ok && count[id] == 1 && !taken[id] {
				all = append(all, m)
			}
			taken[id] = true
		}
		level = next
	}
	return all
}

// declaredOn leaves out generic methods. As in compiled Go, a type has no trace of them at run time.
func (tb *Table) declaredOn(h holder) (all []method) {
	add := func(f *types.Func, typeArgs []types.Type) {
		if f.Signature().TypeParams().Len() == 0 {
			instance := Instance{Args: typeArgs}
			all = append(all, method{holder: h, obj: f, signature: instance.Actual(f.Signature()).(*types.Signature)})
		}
	}
	named, _ := types.Unalias(h.typ).(*types.Named)
	if iface, ok := h.typ.Underlying().(*types.Interface); ok {
		for f := range iface.Methods() {
			add(f, nil)
		}
	} else if e := entityOf(h.typ); e != nil {
		for _, m := range e.Methods {
			add(m.Func.Obj, slices.Collect(named.TypeArgs().Types()))
		}
	} else if named != nil {
		for f := range named.Methods() {
			add(f, nil)
		}
	}
	return all
}

// define makes the code by which compiled code calls a method of t.
func (tb *Table) define(t *Type, m method, signature reflect.Type) forge.Method {
	recv := m.typ
	if m.wantsPointer() {
		recv = types.NewPointer(recv)
	}
	call, twin, wantsPointer := tb.Link(Method(recv, m.obj, m.signature)), tb.Twin(recv), m.wantsPointer()
	entry := func(first types.Type, address func(reflect.Value) unsafe.Pointer) forge.Code {
		entry, err := forge.Entry(reflect.MakeFunc(tb.Twin(Method(first, m.obj, m.signature).T), tb.weakly(func(args []reflect.Value) []reflect.Value {
			p := address(args[0])
			if p == nil && m.path == nil && !wantsPointer {
				name := text(t.Type)
				panic(plainError(fmt.Sprintf("value method %s.%s called using nil *%s pointer", name, m.obj.Name(), name[strings.Index(name, ".")+1:])))
			}
			for _, h := range m.path {
				p = unsafe.Add(notNil(p), h.offset)
				if h.pointer {
					tb.Reading(p, basics[types.UnsafePointer])
					p = *(*unsafe.Pointer)(p)
				}
			}
			if wantsPointer {
				args[0] = forge.As(reflect.ValueOf(p), twin)
			} else {
				tb.Reading(notNil(p), twin)
				args[0] = forge.At(twin, p)
			}
			return call(args)
		})))
		if err != nil {
			panic(err)
		}
		return entry
	}
	defined := forge.Method{Name: m.obj.Name(), Pkg: privateTo(m.obj), Type: signature, OnPointer: entry(code.Opaque, reflect.Value.UnsafePointer)}
	if !wantsPointer || m.indirect {
		defined.OnValue = entry(t.Type, forge.Address)
	}
	return defined
}

// weakly returns a call of f that does not keep f alive, as the table does. Nothing that is forged is
// ever freed, and a method leads to its whole session.
func (tb *Table) weakly(f Callable) Callable {
	tb.methods = append(tb.methods, &f)
	pointer := weak.Make(&f)
	return func(args []reflect.Value) []reflect.Value {
		f := pointer.Value()
		if f == nil {
			panic(plainError("the method belongs to a session that has ended"))
		}
		return (*f)(args)
	}
}

// plainError is an error of the runtime's that has no prefix.
type plainError string

func (e plainError) Error() string { return string(e) }
func (plainError) RuntimeError()   {}

func notNil(p unsafe.Pointer) unsafe.Pointer {
	if p == nil {
		_ = *(*byte)(p) // panics in the runtime's own words
	}
	return p
}
