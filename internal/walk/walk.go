// Package walk finds the pointers of one type inside a user's data, and names
// each by its path.
package walk

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Find calls visit once for each distinct non-nil *T, and each T that has an
// address, that root reaches through pointers, interfaces, fields, elements and map values, in a fixed order. A
// path joins field names, indices and keys with dots: "Layers.0.Weight". A
// field's `nn:"name"` tag replaces its name, and `nn:""` leaves it out of the
// path. Find stops after limit steps, unless limit is 0.
func Find[T any](root any, limit int, visit func(path string, p *T)) {
	newWalker(limit, visit).value(reflect.ValueOf(root))
}

// FindWithBorrowed is Find, and also gives borrowed what gotpu's own structs keep for another owner, as an
// optimiser does parameters. They keep it in a field of type func() []*T with the tag `walk:"borrowed"`,
// where no other search finds it.
func FindWithBorrowed[T any](root any, limit int, visit, borrowed func(path string, p *T)) {
	w := newWalker(limit, visit)
	w.borrowed = func(name string, field reflect.Value) {
		list, _ := unlocked(field).Interface().(func() []*T)
		if list == nil {
			return
		}
		path := strings.Join(append(w.path, name), ".")
		for i, p := range list() {
			borrowed(path+"."+strconv.Itoa(i), p)
		}
	}
	w.value(reflect.ValueOf(root))
}

// ownPackages begins the path of each of gotpu's packages.
const ownPackages = "github.com/gotpu/gotpu/"

// FindAll is Find for every path that has no cycle, so that what is shared has all its names.
func FindAll[T any](root any, limit int, visit func(path string, p *T)) {
	w := newWalker(limit, visit)
	w.everyPath = true
	w.value(reflect.ValueOf(root))
}

func newWalker[T any](limit int, visit func(path string, p *T)) *walker {
	w := &walker{target: reflect.TypeFor[*T](), limit: limit, seen: map[place]bool{}}
	w.visit = func(v reflect.Value) { visit(strings.Join(w.path, "."), (*T)(v.UnsafePointer())) }
	return w
}

// A place identifies what a pointer, map or slice refers to.
type place struct {
	typ  reflect.Type
	addr uintptr
	len  int
}

type walker struct {
	target reflect.Type
	visit  func(reflect.Value)
	// borrowed, if set, is given the fields that FindWithBorrowed describes.
	borrowed func(name string, field reflect.Value)
	// part, if set, is shown every value on the way.
	part func(reflect.Value)
	// open, if set, gives the value to go on with in place of each one, or the zero Value to stop there.
	open         func(reflect.Value) reflect.Value
	steps, limit int
	seen         map[place]bool
	everyPath    bool
	path         []string
}

func (w *walker) spent() bool { return w.limit > 0 && w.steps > w.limit }

func (w *walker) value(v reflect.Value) {
	if w.open != nil && v.IsValid() {
		v = w.open(v)
	}
	w.steps++
	if w.part != nil && v.IsValid() && v.Type() != w.target {
		w.part(v)
	}
	if w.spent() || !v.IsValid() || !mayHold(v.Type(), w.target) {
		return
	}
	if v.Type() == w.target.Elem() {
		if !v.CanAddr() {
			return
		}
		v = v.Addr()
	}
	if p, refers := placeOf(v); refers {
		if p.addr == 0 || w.seen[p] {
			return
		}
		w.seen[p] = true
		if w.everyPath {
			defer delete(w.seen, p)
		}
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.Type() == w.target {
			w.visit(v)
			return
		}
		w.value(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			field := v.Type().Field(i)
			name, tagged := field.Tag.Lookup("nn")
			if !tagged && !field.Anonymous {
				name = field.Name
			}
			if w.borrowed != nil && field.Tag.Get("walk") == "borrowed" && strings.HasPrefix(field.PkgPath, ownPackages) && v.CanAddr() {
				w.borrowed(name, v.Field(i))
			}
			w.child(name, v.Field(i))
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && !w.spent(); i++ {
			w.child(strconv.Itoa(i), v.Index(i))
		}
	case reflect.Map:
		w.entries(v)
	}
}

func placeOf(v reflect.Value) (p place, refers bool) {
	p.typ = v.Type()
	switch v.Kind() {
	case reflect.Slice:
		p.addr, p.len = v.Pointer(), v.Len()
	case reflect.Pointer, reflect.Map:
		p.addr = v.Pointer()
	default:
		return p, false
	}
	return p, true
}

func (w *walker) entries(m reflect.Value) {
	if w.limit > 0 && m.Len() > w.limit-w.steps {
		return
	}
	type entry struct {
		name  string
		value reflect.Value
	}
	var all []entry
	for k, v := range m.Seq2() {
		if k.CanInterface() { // as an unexported field, it is printed without running the user's methods
			k = reflect.ValueOf(struct{ key any }{k.Interface()}).Field(0)
		}
		all = append(all, entry{name: fmt.Sprint(k), value: v})
	}
	slices.SortFunc(all, func(a, b entry) int { return cmp.Compare(a.name, b.name) })
	for _, e := range all {
		w.child(e.name, e.value)
	}
}

func (w *walker) child(name string, v reflect.Value) {
	depth := len(w.path)
	if name != "" {
		w.path = append(w.path, name)
	}
	w.value(v)
	w.path = w.path[:depth]
}

// MayHold reports whether Find could find anything in a value of type t.
func MayHold[T any](t reflect.Type) bool { return mayHold(t, reflect.TypeFor[*T]()) }

var holders sync.Map // [2]reflect.Type → bool

// mayHold reports whether a value of type t can reach a target, so that a
// million floats cost one step.
func mayHold(t, target reflect.Type) bool {
	key := [2]reflect.Type{t, target}
	if known, ok := holders.Load(key); ok {
		return known.(bool)
	}
	holds := reaches(t, target, map[reflect.Type]bool{})
	holders.Store(key, holds)
	return holds
}

func reaches(t, target reflect.Type, seen map[reflect.Type]bool) bool {
	if t == target || t == target.Elem() || t.Kind() == reflect.Interface {
		return true
	}
	if t.Kind() == reflect.Func {
		return target == anyFunction
	}
	if target == anyStruct && t.Kind() == reflect.Struct {
		return !guarded(t.PkgPath())
	}
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return reaches(t.Elem(), target, seen)
	case reflect.Struct:
		if guarded(t.PkgPath()) {
			return false
		}
		for f := range t.Fields() {
			if reaches(f.Type, target, seen) {
				return true
			}
		}
	}
	return false
}

// guarded reports whether a package is one of those whose goroutines or locks
// guard its structs, which therefore must not be read.
func guarded(pkg string) bool {
	root, _, _ := strings.Cut(pkg, "/")
	if pkg == ownPackages+"widgets" || pkg == ownPackages+"dispatch" {
		return true
	}
	return slices.Contains([]string{"context", "crypto", "database", "internal", "io", "log", "net", "os", "reflect", "runtime", "sync", "time"}, root)
}
