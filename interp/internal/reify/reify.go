// Package reify gives each of the checker's types the two forms that it has at run time.
//
// Its real type is the one that the compiler would have made, with names and methods.
// Interfaces hold that, and so compiled code sees no difference. Its twin has the same
// layout, and is what yaegi computes with: fields are F0, F1 and so on, maps, channels and
// interfaces are opaque, and nothing has methods. A value passes for either without a copy.
package reify

import (
	"fmt"
	"go/constant"
	"go/types"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

// Callable is a function that takes and returns values of twin types.
type Callable = func([]reflect.Value) []reflect.Value

// Table holds a session's types.
type Table struct {
	// Mutex guards the checker, the table and the linker, which running code also needs
	// from time to time. Callers hold it, but for Type.Real, Current and Upgrade.
	sync.Mutex
	Library *check.Library
	// Link returns what a method runs, and Forged is told of each type that has such methods.
	Link   func(*code.Callee) Callable
	Forged func(reflect.Type)
	// Reading is told of the memory that a call of such a method reads on the way to its receiver.
	Reading func(unsafe.Pointer, reflect.Type)

	types map[string]*Type
	// recent saves spelling a key, for the types that were lately asked for.
	recent map[types.Type]*Type
	// instances lists the types that have been made from each of the session's declarations.
	instances map[*check.Entity][]*Type
	// former maps the real types that have been replaced to their *Type.
	former  sync.Map
	altered atomic.Bool
	// methods keeps what the methods of real types run.
	methods []*Callable
}

// Type is one type.
type Type struct {
	types.Type
	table *Table
	// like has the type's kind and layout, and does not lead to other types.
	like, twin reflect.Type
	// draft is set while the twin is being made, and is filled if it turns out to contain itself.
	draft *forge.Draft
	// real is published once it is whole, and making is the same before that.
	real   atomic.Pointer[reflect.Type]
	making reflect.Type
	// users holds the types whose real ones were made from this one's.
	users map[*Type]bool
}

// Of returns the Type for one that has no type parameters.
func (tb *Table) Of(t types.Type) *Type {
	if known := tb.recent[t]; known != nil {
		return known
	}
	if tb.types == nil {
		tb.types, tb.instances = map[string]*Type{}, map[*check.Entity][]*Type{}
	}
	if tb.recent == nil || len(tb.recent) > 1000 {
		tb.recent = map[types.Type]*Type{}
	}
	key := tb.Library.Key(t)
	if tb.types[key] == nil {
		tb.types[key] = &Type{Type: types.Default(types.Unalias(t)), table: tb, users: map[*Type]bool{}}
		if e := entityOf(t); e != nil {
			tb.instances[e] = append(tb.instances[e], tb.types[key])
		}
	}
	tb.recent[t] = tb.types[key]
	return tb.types[key]
}

func entityOf(t types.Type) *check.Entity {
	if named, ok := types.Unalias(t).(*types.Named); ok {
		return check.EntityOf(named.Obj())
	}
	return nil
}

// origin returns a compiled type, and otherwise nil.
func (t *Type) origin() reflect.Type {
	switch u := t.Type.(type) {
	case *types.Basic:
		return basics[u.Kind()]
	case *types.Named:
		return t.table.Library.Compiled.Origin(u)
	}
	return nil
}

var basics = map[types.BasicKind]reflect.Type{}

func init() {
	for _, zero := range []any{
		false, "", 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0), uintptr(0),
		float32(0), 0.0, complex64(0), 0i,
	} {
		t := reflect.TypeOf(zero)
		basics[types.Universe.Lookup(t.Name()).Type().(*types.Basic).Kind()] = t
	}
	basics[types.UnsafePointer] = reflect.TypeFor[unsafe.Pointer]()
}

func (t *Type) opaque() bool {
	named, ok := t.Type.(*types.Named)
	return ok && named.Obj().Pkg() == nil && named.Obj().Name() == symbols.Opaque
}

// numbered returns fields named F0, F1 and so on.
func numbered(s *types.Struct, typeOf func(types.Type) reflect.Type) (fields []reflect.StructField) {
	for i := range s.NumFields() {
		fields = append(fields, reflect.StructField{Name: "F" + strconv.Itoa(i), Type: typeOf(s.Field(i).Type())})
	}
	return fields
}

func function(sig *types.Signature, variadic bool, typeOf func(types.Type) reflect.Type) reflect.Type {
	var lists [2][]reflect.Type
	for i, tuple := range []*types.Tuple{sig.Params(), sig.Results()} {
		for v := range tuple.Variables() {
			lists[i] = append(lists[i], typeOf(v.Type()))
		}
	}
	return reflect.FuncOf(lists[0], lists[1], variadic)
}

func (tb *Table) like(of types.Type) reflect.Type {
	t := tb.Of(of)
	if t.like != nil {
		return t.like
	}
	switch u := t.Underlying().(type) {
	case *types.Basic:
		t.like = basics[u.Kind()]
	case *types.Pointer:
		t.like = reflect.TypeFor[*byte]()
	case *types.Slice:
		t.like = reflect.TypeFor[[]byte]()
	case *types.Map:
		t.like = reflect.TypeFor[map[int]int]()
	case *types.Chan:
		t.like = reflect.TypeFor[chan int]()
	case *types.Signature:
		t.like = function(u, false, func(types.Type) reflect.Type { return basics[types.Int] })
	case *types.Interface:
		t.like = reflect.TypeFor[error]()
		if u.NumMethods() == 0 {
			t.like = reflect.TypeFor[any]()
		}
	case *types.Array:
		t.like = reflect.ArrayOf(int(u.Len()), tb.like(u.Elem()))
	case *types.Struct:
		t.like = t.origin()
		if t.like == nil {
			t.like = reflect.StructOf(numbered(u, tb.like))
		}
	}
	return t.like
}

// Twin returns the type that yaegi computes with.
func (tb *Table) Twin(of types.Type) reflect.Type {
	t := tb.Of(of)
	_, named := t.Type.(*types.Named)
	declare := func() {
		*t.draft = forge.Declare(forge.Spec{Text: fmt.Sprintf("twin.T%p", t), Pkg: "twin", Like: tb.like(t.Type)})
		t.twin = t.draft.Type
	}
	switch {
	case t.twin != nil:
	case t.opaque():
		t.twin = t.origin()
	case !named:
		t.twin = tb.twinOfParts(t.Type)
	case t.draft != nil:
		declare()
	default:
		t.draft = new(forge.Draft)
		// Without a name, the text of a struct's twin would spell out all that it leads to.
		if fields, ok := t.Underlying().(*types.Struct); ok {
			declare()
			t.draft.DefineStruct(numbered(fields, tb.Twin))
		} else if underlying := tb.twinOfParts(t.Underlying()); t.twin != nil {
			t.draft.Define(underlying)
		} else {
			t.twin = underlying
		}
	}
	return t.twin
}

func (tb *Table) twinOfParts(t types.Type) reflect.Type {
	switch t := t.(type) {
	case *types.Basic:
		return basics[t.Kind()]
	case *types.Pointer:
		return reflect.PointerTo(tb.Twin(t.Elem()))
	case *types.Slice:
		return reflect.SliceOf(tb.Twin(t.Elem()))
	case *types.Array:
		return reflect.ArrayOf(int(t.Len()), tb.Twin(t.Elem()))
	case *types.Signature:
		return function(t, false, tb.Twin)
	case *types.Struct:
		return reflect.StructOf(numbered(t, tb.Twin))
	case *types.Interface:
		return reflect.TypeFor[forge.Interface]()
	}
	return basics[types.UnsafePointer]
}

// Constant returns a constant or a zero value, as its type's twin.
func (tb *Table) Constant(c *code.Const) reflect.Value {
	if c.Boxed != nil {
		boxed := tb.Constant(&code.Const{T: c.Boxed, Value: c.Value}).Interface()
		return reflect.ValueOf(forge.Words(boxed))
	}
	v := reflect.New(tb.Twin(c.T)).Elem()
	float := func(x constant.Value) float64 {
		if v.Kind() == reflect.Float32 || v.Kind() == reflect.Complex64 {
			narrow, _ := constant.Float32Val(constant.ToFloat(x))
			return float64(narrow) + 0 // a constant is never a negative zero
		}
		wide, _ := constant.Float64Val(constant.ToFloat(x))
		return wide + 0
	}
	switch {
	case c.Value == nil:
	case v.CanInt():
		n, _ := constant.Int64Val(constant.ToInt(c.Value))
		v.SetInt(n)
	case v.CanUint():
		n, _ := constant.Uint64Val(constant.ToInt(c.Value))
		v.SetUint(n)
	case v.CanFloat():
		v.SetFloat(float(c.Value))
	case v.CanComplex():
		v.SetComplex(complex(float(constant.Real(c.Value)), float(constant.Imag(c.Value))))
	case v.Kind() == reflect.String:
		v.SetString(constant.StringVal(c.Value))
	default:
		v.SetBool(constant.BoolVal(c.Value))
	}
	return forge.At(v.Type(), v.Addr().UnsafePointer())
}

// Method returns a method of a type as a function whose first parameter is recv.
func Method(recv types.Type, obj *types.Func, sig *types.Signature) *code.Callee {
	params := append([]types.Type{recv}, code.TupleTypes(sig.Params())...)
	c := &code.Callee{Obj: obj, T: code.Signature(params, code.TupleTypes(sig.Results()))}
	if p, ok := types.Unalias(recv).(*types.Pointer); ok {
		recv = p.Elem()
	}
	if named, ok := types.Unalias(recv).(*types.Named); ok {
		c.TypeArgs = slices.Collect(named.TypeArgs().Types())
	}
	return c
}
