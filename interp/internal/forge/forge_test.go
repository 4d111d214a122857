package forge

import (
	"encoding/json"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"testing"
)

// The compiler's type, which the test makes again.
type node struct {
	Name  string `json:"name"`
	next  *node
	Scale float64
}

func (n node) Describe(k int, x float64) string { return fmt.Sprint(n.Name, k, n.Scale*x) }
func (n *node) grow()                           { n.Scale++ }

func TestLayoutsAreTheRuntimes(t *testing.T) {
	if err := Check(); err != nil {
		t.Fatal(err)
	}
	if got := Unexported(reflect.TypeFor[*node]()); len(got) != 1 || got["grow"] != reflect.TypeFor[func()]() {
		t.Error(got)
	}
}

// The runtime finds a type's package through its extra, which follows the part that was measured.
func TestAForgedTypeOfEachKindHasItsNameAndPackage(t *testing.T) {
	for _, like := range samples {
		d := Declare(Spec{Text: "example.Made", Pkg: "example.com/example", Like: like})
		if d.Kind() != like.Kind() || d.Name() != "Made" || d.PkgPath() != "example.com/example" {
			t.Errorf("a %v is a %v called %q in %q", like.Kind(), d.Kind(), d.Name(), d.PkgPath())
		}
	}
	table := reflect.MakeMap(Declare(Spec{Text: "example.Table", Pkg: "example", Like: reflect.TypeFor[map[string][3]int]()}).Type)
	for i := range 100 {
		table.SetMapIndex(reflect.ValueOf(fmt.Sprint(i)), reflect.ValueOf([3]int{2: i}))
	}
	if got := table.MapIndex(reflect.ValueOf("57")).Interface(); got != [3]int{2: 57} {
		t.Errorf("the map gives %v", got)
	}
}

func TestARecordWithOtherFieldsIsRefused(t *testing.T) {
	type (
		longer struct {
			typ_, ptr, flag, added uintptr
		}
		reordered struct {
			ptr, typ_, flag uintptr
		}
	)
	for _, theirs := range []any{longer{typ_: 1, ptr: 2, flag: 3, added: 4}, reordered{ptr: 1, typ_: 2, flag: 3}, 0} {
		if sameFields(reflect.TypeFor[value](), reflect.TypeOf(theirs)) == nil {
			t.Errorf("%T passes for reflect.Value", theirs)
		}
	}
}

func TestAForgedTypeActsAsTheCompilers(t *testing.T) {
	want := reflect.TypeFor[node]()
	d := Declare(Spec{Text: want.String(), Pkg: want.PkgPath(), Like: want, Methods: 2})
	fields := slices.Collect(want.Fields())
	fields[1].Type = reflect.PointerTo(d.Type)
	d.DefineStruct(fields)
	entry := func(f any) Code {
		code, err := Entry(reflect.MakeFunc(reflect.TypeOf(f), reflect.ValueOf(f).Call))
		if err != nil {
			t.Fatal(err)
		}
		return code
	}
	d.SetMethods([]Method{
		{Name: "grow", Pkg: want.PkgPath(), Type: reflect.TypeFor[func()](), OnPointer: entry((*node).grow)},
		{Name: "Describe", Type: reflect.TypeOf(node{}.Describe), OnPointer: entry((*node).Describe), OnValue: entry(node.Describe)},
	})
	runtime.GC()
	seen := func(pointer reflect.Value) string {
		pointer.Interface().(interface{ grow() }).grow()
		x := pointer.Elem().Interface()
		_, grows := x.(interface{ grow() })
		text, _ := json.Marshal(x)
		return fmt.Sprintf("%#v %s %v %v %v", x, text, grows, x.(interface{ Describe(int, float64) string }).Describe(1, 2),
			pointer.Elem().Type().Method(0).Func.Call([]reflect.Value{pointer.Elem(), reflect.ValueOf(3), reflect.ValueOf(4.0)})[0])
	}
	forged := As(reflect.ValueOf(&node{Name: "a", next: nil}), reflect.PointerTo(d.Type))
	if got, want := seen(forged), seen(reflect.ValueOf(&node{Name: "a"})); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if _, same := forged.Interface().(*node); same {
		t.Error("it is the compiler's type")
	}
}
