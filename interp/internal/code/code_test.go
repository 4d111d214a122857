package code

import (
	"go/types"
	"slices"
	"testing"
)

func TestIndirect(t *testing.T) {
	array := types.NewArray(Int, 2)
	for name, c := range map[string]struct {
		base types.Type
		path []Step
		want bool
	}{
		"the value itself":     {base: types.NewPointer(Int)},
		"a field":              {base: types.NewStruct(nil, nil), path: []Step{{Kind: Field}}},
		"an array's element":   {base: array, path: []Step{{Kind: Index}}},
		"a slice's element":    {base: types.NewSlice(Int), path: []Step{{Kind: Index}}, want: true},
		"through a pointer":    {base: types.NewPointer(array), path: []Step{{Kind: Deref}, {Kind: Index}}, want: true},
		"a named array's part": {base: named("main", "pair", array), path: []Step{{Kind: Index}}},
	} {
		if got := Indirect(c.base, c.path); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func named(path, name string, underlying types.Type) *types.Named {
	return types.NewNamed(types.NewTypeName(0, types.NewPackage(path, "p"), name, nil), underlying, nil)
}

func TestIsTensor(t *testing.T) {
	tensor := named("github.com/gotpu/gotpu/tensorrt/tensor", "Tensor", types.NewStruct(nil, nil))
	alias := types.NewAlias(types.NewTypeName(0, nil, "T", nil), tensor)
	for typ, want := range map[types.Type]bool{
		types.NewPointer(tensor):                          true,
		types.NewPointer(alias):                           true,
		named("main", "handle", types.NewPointer(tensor)): true,
		tensor: false,
		types.NewPointer(named("main", "Tensor", Int)): false,
		types.NewPointer(Int):                          false,
	} {
		if got := IsTensor(typ); got != want {
			t.Errorf("%v: got %v", typ, got)
		}
	}
}

func TestWalkVisitsInnerFunctionsFirst(t *testing.T) {
	innermost, second := new(Func), new(Func)
	first := &Func{Body: []*Instr{{Op: Closure, Func: innermost}}}
	outer := &Func{Body: []*Instr{{Op: Closure, Func: first}, {Op: Move}, {Op: Iterate, Func: second}}}
	var order []*Func
	outer.Walk(func(f *Func) { order = append(order, f) })
	if want := []*Func{innermost, first, second, outer}; !slices.Equal(order, want) {
		t.Errorf("got %v, want %v", order, want)
	}
}
