package translate

import (
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
)

func checked(t *testing.T, text string) (*check.Library, *check.Unit) {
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
	return scope.Library, unit
}

// translateF translates the function f of some declarations.
func translateF(t *testing.T, text string, typeArgs ...types.Type) *code.Func {
	t.Helper()
	library, unit := checked(t, text)
	return Function(library, EntryPoints(unit, "f")[0], typeArgs)
}

// only returns a function's instructions of one kind.
func only(f *code.Func, op code.Op) []*code.Instr {
	return slices.DeleteFunc(slices.Clone(f.Body), func(in *code.Instr) bool { return in.Op != op })
}

// The order is that of the example in the Go specification.
func TestCallsHappenFromLeftToRight(t *testing.T) {
	f := translateF(t, `
		func a() int { return 0 }
		func b(int, int) int { return 0 }
		func c() int { return 0 }
		func d() int { return 0 }
		func e() int { return 0 }
		func f(x, y []int) { y[a()] = b(c()+x[d()], e()) }`)
	var order string
	for _, in := range only(f, code.Call) {
		order += in.In[0].(*code.Callee).Obj.Name()
	}
	if order != "acdeb" {
		t.Errorf("the order is %s, want acdeb", order)
	}
}

func TestAnImplicitConversionToAnInterfaceIsAnInstruction(t *testing.T) {
	f := translateF(t, `
		type code int
		func (code) Error() string { return "" }
		func f(c code) error { return c }`)
	boxes := only(f, code.Box)
	if len(boxes) != 1 || boxes[0].Out[0].T.String() != "error" || !code.Has(boxes[0].In[0].Type(), types.IsInteger) {
		t.Errorf("the boxes are %+v", boxes)
	}
}

func TestAPromotedFieldIsReachedThroughItsEmbeddedOne(t *testing.T) {
	f := translateF(t, `
		type inner struct{ a, b, c int }
		type outer struct{ name string; inner }
		func f(o *outer) int { return o.c }`)
	loads := only(f, code.Load)
	want := []code.Step{{Kind: code.Deref}, {Kind: code.Field, Field: 1}, {Kind: code.Field, Field: 2}}
	same := func(a, b code.Step) bool { return a.Kind == b.Kind && a.Field == b.Field }
	if len(loads) != 1 || !slices.EqualFunc(loads[0].Path, want, same) {
		t.Errorf("the loads are %+v", loads)
	}
}

func TestAnInstanceHasNoTypeParameters(t *testing.T) {
	f := translateF(t, `func f[T any](all []T) T { return all[0] }`, code.String)
	if !types.Identical(f.Params[0].T, types.NewSlice(code.String)) || f.Results[0] != code.String {
		t.Errorf("it takes %v and gives %v", f.Params[0].T, f.Results)
	}
}

func TestSteps(t *testing.T) {
	for _, c := range []struct {
		text              string
		steps, statements int
		runsMain          bool
	}{
		{text: "func unused() {}"},
		{text: "x := 1\nx++\nx", steps: 3, statements: 3},
		{text: "func main() {}", steps: 1, runsMain: true},
		{text: "func main() {}\nmain()", steps: 1, statements: 1},
		{text: "package main\nvar x = 1\nfunc main() {}", steps: 2, runsMain: true},
	} {
		library, unit := checked(t, c.text)
		steps, err := Steps(library, unit)
		if err != nil || len(steps) != c.steps || Statements(unit, len(steps)) != c.statements || RunsMain(unit) != c.runsMain {
			t.Errorf("%q has %d steps and %d statements, and RunsMain is %v; %v", c.text, len(steps), Statements(unit, len(steps)), RunsMain(unit), err)
		}
	}
	if _, err := Steps(checked(t, "1 << 70")); err == nil || !strings.Contains(err.Error(), "overflows int") {
		t.Errorf("a constant that is too large to show gives %v", err)
	}
}
