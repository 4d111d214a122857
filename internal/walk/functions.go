package walk

import (
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"unsafe"
)

// A Function is a function value that was found in a user's data.
type Function struct {
	Path string
	Type reflect.Type
	// Opaque is set for compiled code that has captured variables. Nothing can look at those.
	Opaque bool
	// Variables lists what an interpreted function has captured, and the variables of the
	// session that it uses.
	Variables []Variable
}

// A Variable is something that a function can reach when it is called.
type Variable struct {
	// Name is empty unless it is a variable of the session.
	Name string
	// Value is the variable's value, or a pointer to it.
	Value any
}

// Interpreted gives the variables of a function, and reports whether the interpreter made it.
// The interpreter replaces it while the program is initialised.
var Interpreted = func(reflect.Value) ([]Variable, bool) { return nil, false }

// anyFunction is the target of a search for functions of every type.
var anyFunction = reflect.TypeFor[*Function]()

// Functions returns the functions that root reaches and whose types match, with the paths that Find
// would give them. It passes over a field that has the tag `nn:"-"`. The variables of a function
// include those of the interpreted functions that they hold in turn, whatever their types.
func Functions(root any, match func(reflect.Type) bool) (found []Function) {
	eachFunction(root, func(path string, f reflect.Value) {
		if !match(f.Type()) {
			return
		}
		variables, interpreted := Interpreted(f)
		seen := map[unsafe.Pointer]bool{closureOf(f): true}
		for i := 0; i < len(variables); i++ {
			eachFunction(variables[i].Value, func(_ string, inner reflect.Value) {
				if !seen[closureOf(inner)] {
					seen[closureOf(inner)] = true
					more, _ := Interpreted(inner)
					variables = append(variables, more...)
				}
			})
		}
		found = append(found, Function{Path: path, Type: f.Type(), Opaque: !interpreted && captures(f), Variables: variables})
	})
	return found
}

// eachFunction visits the functions that are not nil. Each has an address.
func eachFunction(root any, visit func(path string, f reflect.Value)) {
	w := &walker{target: anyFunction, seen: map[place]bool{}}
	w.visit = func(reflect.Value) {}
	w.open = func(v reflect.Value) reflect.Value {
		if slices.Contains(w.path, "-") || !mayHold(v.Type(), anyFunction) {
			return reflect.Value{}
		}
		v = unlocked(v)
		if v.Kind() == reflect.Func && !v.IsNil() {
			visit(strings.Join(w.path, "."), v)
		}
		return v
	}
	w.value(reflect.ValueOf(root))
}

// unlocked returns v, or a copy of it, with an address and without the limits that package reflect
// puts on unexported fields. If v is a field or an element, what holds it must have been unlocked.
func unlocked(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// closureOf returns what a function value points to: the address of its code, followed by
// anything that it has captured. The value must have an address.
func closureOf(f reflect.Value) unsafe.Pointer { return *(*unsafe.Pointer)(f.Addr().UnsafePointer()) }

// captures reports whether a compiled function has captured variables, or a method's receiver. The
// closure of such a function is on the heap. Any other is part of the executable, which is smaller
// than 2 GiB, and so it lies near its code.
func captures(f reflect.Value) bool {
	if !literalOrMethodValue.MatchString(runtime.FuncForPC(f.Pointer()).Name()) {
		return false
	}
	closure, code := uint64(uintptr(closureOf(f))), uint64(f.Pointer())
	return max(closure, code)-min(closure, code) >= 1<<31
}

// literalOrMethodValue matches the compiler's names for the only functions that can capture something.
var literalOrMethodValue = regexp.MustCompile(`(-fm|\.(func)?\d+)$`)

// Copies returns the paths of each T that root reaches only as a copy, which cannot be changed:
// in a value that was passed, stored in an interface or stored in a map without a pointer to it.
func Copies[T any](root any) (paths []string) {
	w := newWalker(0, func(string, *T) {})
	w.part = func(v reflect.Value) {
		if v.Type() == reflect.TypeFor[T]() && !v.CanAddr() {
			paths = append(paths, strings.Join(w.path, "."))
		}
	}
	w.value(reflect.ValueOf(root))
	return paths
}

// FindInside is Find for the pointers that are fields of a struct whose type matches.
func FindInside[T any](root any, match func(reflect.Type) bool, visit func(path string, p *T)) {
	w := newWalker(0, func(string, *T) {})
	w.part = func(v reflect.Value) {
		if v.Kind() != reflect.Struct || !match(v.Type()) {
			return
		}
		for _, field := range v.Fields() {
			if field.Type() == w.target && !field.IsNil() {
				visit(strings.Join(w.path, "."), (*T)(field.UnsafePointer()))
			}
		}
	}
	w.value(reflect.ValueOf(root))
}
