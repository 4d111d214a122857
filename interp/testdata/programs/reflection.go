// Package reflect on a program's types: names, tags, methods, setting, DeepEqual and MakeFunc.
package main

import (
	"fmt"
	"io"
	"reflect"
	"strings"
)

type unit float64

type Base struct{ ID int }

func (b Base) Describe() string { return fmt.Sprint("base ", b.ID) }

type account struct {
	Base
	Owner  string `db:"owner,key" max:"8"`
	Limits map[string]unit
	Parent *account
	Log    fmt.Stringer
	secret []unit
}

func (a account) String() string { return "account of " + a.Owner }

func (a *account) Rename(parts ...string) int { a.Owner = strings.Join(parts, "-"); return len(parts) }

func (a account) hidden() {}

type describer interface {
	Describe() string
	fmt.Stringer
}

type box[T any] struct{ Value T }

type handler func(unit, ...string) (bool, error)

func attempt(label string, f func()) {
	defer func() { fmt.Println(label+":", recover()) }()
	f()
}

func types() {
	for _, v := range []any{unit(1), account{}, &account{}, []unit{}, [2]Base{}, box[unit]{}, handler(nil), make(<-chan unit), struct{ Base }{}} {
		t := reflect.TypeOf(v)
		fmt.Printf("type: %v %q %q %v %d %d %v\n", t, t.Name(), t.PkgPath(), t.Kind(), t.Size(), t.NumMethod(), t.Comparable())
	}
	t := reflect.TypeFor[account]()
	for f := range t.Fields() {
		fmt.Printf("field: %s %v %v %v %q %d %q\n", f.Name, f.Type, f.Anonymous, f.IsExported(), f.PkgPath, f.Offset, f.Tag.Get("db"))
	}
	id, _ := t.FieldByName("ID")
	fmt.Println("promoted:", id.Index, len(reflect.VisibleFields(t)), t.Field(3).Type.Elem() == t)
	for m := range reflect.PointerTo(t).Methods() {
		fmt.Println("method:", m.Index, m.Name, m.Type)
	}
	d, h := reflect.TypeFor[describer](), reflect.TypeFor[handler]()
	fmt.Println("interface:", d, d.Kind(), d.NumMethod(), d.Method(0).Name, t.Implements(d), reflect.TypeFor[Base]().Implements(d), t.Implements(reflect.TypeFor[io.Closer]()))
	fmt.Println("func:", h.NumIn(), h.IsVariadic(), h.In(0), h.In(1), h.Out(1))
	u, f := reflect.TypeFor[unit](), reflect.TypeFor[float64]()
	fmt.Println("relations:", u.AssignableTo(f), u.ConvertibleTo(f), reflect.SliceOf(u) == t.Field(5).Type, reflect.MapOf(reflect.TypeOf(""), u) == t.Field(2).Type)
}

func values() {
	a := account{secret: []unit{1.5}}
	v := reflect.ValueOf(&a).Elem()
	v.FieldByName("ID").SetInt(4)
	v.Field(2).Set(reflect.MakeMap(v.Field(2).Type()))
	v.Field(2).SetMapIndex(reflect.ValueOf("day"), reflect.ValueOf(20).Convert(reflect.TypeFor[unit]()))
	v.Field(3).Set(reflect.New(v.Type()))
	v.Field(3).Elem().Field(1).SetString("root")
	v.Field(4).Set(v.Field(3))
	n := v.Addr().MethodByName("Rename").Call([]reflect.Value{reflect.ValueOf("a"), reflect.ValueOf("b")})[0]
	fmt.Println("set:", n, a, a.ID, a.Limits, a.Parent.Owner, a.Log.String(), v.Field(4).Kind(), v.Field(4).Elem().Type())
	describe := v.MethodByName("Describe").Interface().(func() string)
	m, _ := v.Type().MethodByName("String")
	fmt.Println("calls:", describe(), m.Func.Call([]reflect.Value{v})[0], v.MethodByName("hidden").IsValid(), v.MethodByName("Rename").IsValid())
	fmt.Println("unexported:", v.Field(5).CanSet(), v.Field(5).CanInterface(), v.Field(5).Index(0).Float())
	attempt("set unexported", func() { v.Field(5).SetZero() })
	attempt("set wrong type", func() { v.Field(0).Set(reflect.ValueOf(unit(1))) })
	attempt("set a copy", func() { reflect.ValueOf(a).Field(1).SetString("") })
	fresh, ok := reflect.Zero(v.Type()).Interface().(describer)
	fmt.Println("zero:", ok, fresh.Describe(), reflect.ValueOf(fresh).IsZero(), v.IsZero())
	grown := reflect.Append(reflect.ValueOf([]unit{1}), reflect.ValueOf(unit(2))).Interface().([]unit)
	reflect.Swapper(grown)(0, 1)
	fmt.Println("slice:", grown)
}

func main() {
	types()
	values()
	x, y := &account{secret: []unit{1}}, &account{secret: []unit{1}}
	x.Parent, y.Parent = x, y
	fmt.Println("DeepEqual cycle:", reflect.DeepEqual(x, y))
	y.secret[0] = 2
	fmt.Println("DeepEqual:", reflect.DeepEqual(x, y), reflect.DeepEqual(unit(1), 1.0), reflect.DeepEqual([]unit{}, []unit(nil)), reflect.DeepEqual(box[any]{Base{1}}, box[any]{Base{1}}))
	var h handler
	reflect.ValueOf(&h).Elem().Set(reflect.MakeFunc(reflect.TypeOf(h), func(in []reflect.Value) []reflect.Value {
		err := fmt.Errorf("%T %v", in[0].Interface(), in[1])
		return []reflect.Value{reflect.ValueOf(in[1].Len() > 1), reflect.ValueOf(&err).Elem()}
	}))
	ok, err := h(2, "p", "q")
	fmt.Println("MakeFunc:", ok, err)
	total := unit(0)
	add := reflect.ValueOf(func(us ...unit) box[unit] { total += us[0] + us[1]; return box[unit]{total} })
	fmt.Printf("CallSlice: %#v\n", add.CallSlice([]reflect.Value{reflect.ValueOf([]unit{1, 2})})[0].Interface())
	made := reflect.New(reflect.StructOf([]reflect.StructField{{Name: "U", Type: reflect.TypeOf(total)}})).Interface()
	_, same := made.(*struct{ U unit })
	fmt.Printf("StructOf: %T %v\n", made, same)
}
