package guard

import (
	"reflect"
	"unsafe"

	"github.com/gotpu/gotpu/internal/source"
)

// ReadFields is Read for what a pointer or a slice refers to. It goes on to the parts whose types
// are from the same package, such as the layers of a Sequential, and leaves others to guard themselves.
func (s *Set) ReadFields(at source.Pos, holder any) {
	v := reflect.ValueOf(holder)
	if !v.IsValid() {
		return
	}
	r := fieldReader{set: s, at: at, pkg: packageOf(v.Type()), seen: map[location]bool{}}
	r.read(v)
}

type fieldReader struct {
	set  *Set
	at   source.Pos
	pkg  string
	seen map[location]bool
}

func packageOf(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath()
}

func (r fieldReader) read(v reflect.Value) {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() || packageOf(v.Type()) != r.pkg {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		if r.first(v.UnsafePointer(), v.Type().Elem(), 1) {
			r.read(v.Elem())
		}
	case reflect.Slice:
		if r.first(v.UnsafePointer(), v.Type().Elem(), v.Len()) {
			for i := range v.Len() {
				r.read(v.Index(i))
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			r.read(v.Field(i))
		}
	}
}

// first guards some memory, and reports whether this search had yet to meet it.
func (r fieldReader) first(address unsafe.Pointer, t reflect.Type, count int) bool {
	place := location{address: address, size: int(t.Size()) * count}
	if address == nil || r.seen[place] {
		return false
	}
	r.seen[place] = true
	r.set.Read(r.at, address, t, count)
	return true
}
