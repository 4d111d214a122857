package walk_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/gotpu/gotpu/internal/walk"
)

// A leaf is a Stringer only as a pointer, and a label is one as a value.
type (
	leaf  struct{ name string }
	label struct{}
)

func (l *leaf) String() string { return l.name }
func (label) String() string   { return "label" }

type tree struct {
	Renamed *leaf `nn:"first"`
	shared  *leaf
	Inline  []leaf `nn:""`
	ByKey   map[string]any
	Hidden  *leaf `nn:"-"`
	Unset   *leaf
	self    *tree
}

func newTree() *tree {
	a := &leaf{name: "a"}
	root := &tree{
		Renamed: a,
		shared:  a,
		Inline:  []leaf{{name: "b"}},
		ByKey:   map[string]any{"z": &leaf{name: "c"}, "copy": leaf{name: "d"}, "label": label{}},
		Hidden:  &leaf{name: "e"},
	}
	root.self = root
	return root
}

func TestEachSearchGivesItsPaths(t *testing.T) {
	var found []string
	note := func(path string, s fmt.Stringer) { found = append(found, path+"="+s.String()) }
	noteLeaf := func(path string, l *leaf) { note(path, l) }
	for want, search := range map[string]func(){
		"[first=a 0=b ByKey.z=c -=e]":                        func() { walk.Find(newTree(), 0, noteLeaf) },
		"[first=a]":                                          func() { walk.Find(newTree(), 3, noteLeaf) },
		"[first=a shared=a 0=b ByKey.z=c -=e]":               func() { walk.FindAll(newTree(), 0, noteLeaf) },
		"[first=a shared=a 0=b ByKey.label=label ByKey.z=c]": func() { walk.Implementers(newTree(), note) },
		"[ByKey.copy]":                                       func() { found = walk.Copies[leaf](newTree()) },
	} {
		found = nil
		search()
		if got := fmt.Sprint(found); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func adding(n *int) func(int) int { return func(x int) int { return x + *n } }

func TestAFunctionThatHasCapturedSomethingIsOpaque(t *testing.T) {
	n := 1
	// The compiler names a closure in another way once it has inlined its maker into a function literal.
	inlined := func() func(int) int { return adding(&n) }
	functions := map[string]any{"captures": adding(&n), "inlined": inlined(), "method": (&leaf{}).String, "plain": func(x int) int { return -x }}
	var got []string
	for _, f := range walk.Functions(functions, func(reflect.Type) bool { return true }) {
		got = append(got, fmt.Sprint(f.Path, "=", f.Opaque))
	}
	if want := "[captures=true inlined=true method=true plain=false]"; fmt.Sprint(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
