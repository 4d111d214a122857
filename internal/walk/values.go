package walk

import (
	"reflect"
	"slices"
	"strings"
)

// anyStruct is the target of a search that goes into every struct.
var anyStruct = reflect.TypeFor[*struct{ anyStruct bool }]()

// Implementers visits each value that root reaches and that implements the interface I, under every path
// that FindAll would give it. A value that has an address is visited as a pointer, if only that implements I.
// What a value holds comes after it. Nil values, and fields with the tag `nn:"-"`, are passed over.
func Implementers[I any](root any, visit func(path string, value I)) {
	iface := reflect.TypeFor[I]()
	// A field of a copy has an address, but a pointer to it would not lead to the user's data.
	var copies []reflect.Value
	isCopy := func(v reflect.Value) bool {
		return slices.ContainsFunc(copies, func(c reflect.Value) bool { return v.UnsafeAddr()-c.UnsafeAddr() < c.Type().Size() })
	}
	// behindPointer is set if the next value is what a pointer refers to, and that pointer has been dealt with.
	behindPointer := false
	w := &walker{target: anyStruct, seen: map[place]bool{}, everyPath: true}
	w.open = func(v reflect.Value) reflect.Value {
		hasPointer := behindPointer
		behindPointer = false
		if p, refers := placeOf(v); refers && (p.addr == 0 || w.seen[p]) || slices.Contains(w.path, "-") {
			return reflect.Value{}
		}
		copied := !v.CanAddr()
		v = unlocked(v)
		if copied && (v.Kind() == reflect.Struct || v.Kind() == reflect.Array) {
			copies = append(copies, v)
		}
		switch {
		case v.Kind() == reflect.Interface || v.Kind() == reflect.Func && v.IsNil():
		case v.Type().Implements(iface):
			visit(strings.Join(w.path, "."), v.Interface().(I))
		case v.Addr().Type().Implements(iface) && !hasPointer && !copied && !isCopy(v):
			visit(strings.Join(w.path, "."), v.Addr().Interface().(I))
		}
		behindPointer = v.Kind() == reflect.Pointer && mayHold(v.Type(), anyStruct)
		return v
	}
	w.value(reflect.ValueOf(root))
}
