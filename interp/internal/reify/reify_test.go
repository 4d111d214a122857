package reify

import (
	"fmt"
	"go/types"
	"reflect"
	"testing"
	"unsafe"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
)

// declare checks some declarations. In the table that it returns, every method gives its own name.
func declare(t *testing.T, text string) (table *Table, typeOf func(name string) types.Type) {
	t.Helper()
	parsed, err := cell.Parse(cell.Part{Text: text, Pos: source.Pos{Unit: "[1]", Line: 1}})
	if err != nil {
		t.Fatal(err)
	}
	scope := check.NewScope(nil)
	unit, err := scope.Check(check.Offline(), "[1]", parsed)
	if err != nil {
		t.Fatal(err)
	}
	unit.Commit()
	table = &Table{
		Library: scope.Library,
		Reading: func(unsafe.Pointer, reflect.Type) {},
		Forged:  func(reflect.Type) {},
		Link: func(c *code.Callee) Callable {
			return func([]reflect.Value) []reflect.Value { return []reflect.Value{reflect.ValueOf(c.Obj.Name())} }
		},
	}
	return table, func(name string) types.Type {
		for id, obj := range unit.Defs {
			if id.Name == name {
				return obj.Type()
			}
		}
		t.Fatalf("%s is not declared", name)
		return nil
	}
}

// The compiler's layout of record is the one to match.
type record struct {
	Flag  bool
	Count int64 `json:"count"`
	Names map[string]int
	Next  *record
	Err   error
	Pair  [2]int16
}

const recordText = "type record struct { Flag bool; Count int64 `json:\"count\"`; Names map[string]int; Next *record; Err error; Pair [2]int16 }"

func TestBothFormsHaveTheCompilersLayout(t *testing.T) {
	table, typeOf := declare(t, recordText)
	want := reflect.TypeFor[record]()
	for form, got := range map[string]reflect.Type{"real": table.Real(typeOf("record")), "twin": table.Twin(typeOf("record"))} {
		if got.Size() != want.Size() || got.Align() != want.Align() || got.NumField() != want.NumField() {
			t.Fatalf("the %s form is %v, of %d bytes", form, got, got.Size())
		}
		for i := range want.NumField() {
			if got.Field(i).Offset != want.Field(i).Offset {
				t.Errorf("in the %s form, field %d is at %d, want %d", form, i, got.Field(i).Offset, want.Field(i).Offset)
			}
		}
	}
}

func TestTheRealFormHasNamesAndTags(t *testing.T) {
	table, typeOf := declare(t, recordText)
	got := table.Real(typeOf("record"))
	count, _ := got.FieldByName("Count")
	next, _ := got.FieldByName("Next")
	if got.String() != "main.record" || count.Tag.Get("json") != "count" || next.Type.Elem() != got {
		t.Errorf("got %v, with the fields %+v and %+v", got, count, next)
	}
}

func TestOnlyTheRealFormHasMethods(t *testing.T) {
	table, typeOf := declare(t, "type level int\nfunc (level) String() string { return `` }")
	if got := fmt.Sprint(reflect.Zero(table.Real(typeOf("level"))).Interface()); got != "String" {
		t.Errorf("package fmt prints %q, and not what the method gives", got)
	}
	if twin := table.Twin(typeOf("level")); twin != reflect.TypeFor[int]() {
		t.Errorf("the twin is %v", twin)
	}
}

func TestCompiledTypesAreTheirOwnRealForms(t *testing.T) {
	table, typeOf := declare(t, "var stringers map[string][]fmt.Stringer")
	if got, want := table.Real(typeOf("stringers")), reflect.TypeFor[map[string][]fmt.Stringer](); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEachInstanceOfAGenericTypeIsItsOwn(t *testing.T) {
	table, typeOf := declare(t, "type box[T any] struct{ V T }\nvar first, second box[int]\nvar other box[string]")
	first, other := table.Real(typeOf("first")), table.Real(typeOf("other"))
	if first != table.Real(typeOf("second")) || first.String() != "main.box[int]" || other.String() != "main.box[string]" {
		t.Errorf("the types are %v and %v", first, other)
	}
}
