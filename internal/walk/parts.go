package walk

import (
	"reflect"
	"strings"
)

// An ID tells one part of a user's data from the others. The zero ID tells nothing.
type ID struct {
	address, size uintptr
	kind          reflect.Kind
}

// Parts gives the paths, as Find would, of the structs and slices that root reaches
// on its way to any *T. It stops after limit steps.
func Parts[T any](root any, limit int) map[ID]string {
	paths := map[ID]string{}
	w := newWalker(limit, func(string, *T) {})
	note := func(id ID) {
		if _, known := paths[id]; !known && id != (ID{}) {
			paths[id] = strings.Join(w.path, ".")
		}
	}
	w.part = func(v reflect.Value) {
		note(identify(v))
		if v.Kind() == reflect.Struct && v.CanAddr() {
			note(identify(v.Addr()))
		}
	}
	w.value(reflect.ValueOf(root))
	return paths
}

// Identify returns the ID of a pointer to a struct, of a slice, or of a copy of a struct.
func Identify(part any) ID { return identify(reflect.ValueOf(part)) }

func identify(v reflect.Value) ID {
	var id ID
	switch v.Kind() {
	case reflect.Pointer:
		id = ID{address: v.Pointer(), size: v.Type().Elem().Size(), kind: reflect.Pointer}
	case reflect.Slice:
		id = ID{address: v.Pointer(), size: uintptr(v.Len()), kind: reflect.Slice}
	case reflect.Struct:
		id = ID{address: fingerprint(v), size: v.Type().Size(), kind: reflect.Struct}
	}
	if id.address == 0 || id.size == 0 {
		return ID{}
	}
	return id
}

// fingerprint mixes the addresses that a value holds, which its copies hold too.
func fingerprint(v reflect.Value) (mixed uintptr) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return v.Pointer()
	case reflect.Interface:
		return fingerprint(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			mixed = mixed*31 + fingerprint(v.Field(i))
		}
	}
	return mixed
}
