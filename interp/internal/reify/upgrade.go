package reify

import (
	"reflect"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/forge"
)

// Alter notes that a type's method set has changed. A real type cannot, so the type gets a
// new one, as does every type that is built from it. It reports whether any was in use.
func (tb *Table) Alter(e *check.Entity) (replaced bool) {
	var retire func(t *Type)
	retire = func(t *Type) {
		if old := t.real.Swap(nil); old != nil {
			tb.former.Store(*old, t)
			tb.altered.Store(true)
			replaced = true
			for user := range t.users {
				retire(user)
			}
		}
	}
	for _, t := range tb.instances[e] {
		retire(t)
	}
	return replaced
}

// Current returns x with the real type that its type has now.
func (tb *Table) Current(x any) any {
	if tb.altered.Load() {
		if t, ok := tb.former.Load(reflect.TypeOf(x)); ok {
			return forge.As(reflect.ValueOf(x), t.(*Type).Real()).Interface()
		}
	}
	return x
}

// Upgrade applies Current to every interface that some variables lead to, so that compiled
// code sees the new methods of those values too. Skip says which types not to look inside.
func (tb *Table) Upgrade(pointers []reflect.Value, skip func(reflect.Type) bool) {
	type place struct {
		typ          reflect.Type
		address, len uintptr
	}
	seen, work := map[place]bool{}, pointers
	for len(work) > 0 {
		v := work[len(work)-1]
		work = work[:len(work)-1]
		if !v.IsValid() || skip(v.Type()) {
			continue
		}
		v = forge.As(v, v.Type())
		if k := v.Kind(); k == reflect.Pointer || k == reflect.Map || k == reflect.Slice {
			at := place{v.Type(), v.Pointer(), 0}
			if k == reflect.Slice {
				at.len = uintptr(v.Len())
			}
			if seen[at] {
				continue
			}
			seen[at] = true
		}
		switch v.Kind() {
		case reflect.Interface:
			if v.CanSet() {
				v.Set(tb.upgraded(v))
			}
			work = append(work, v.Elem())
		case reflect.Pointer:
			work = append(work, v.Elem())
		case reflect.Struct:
			for _, field := range v.Fields() {
				work = append(work, field)
			}
		case reflect.Slice, reflect.Array:
			for _, element := range v.Seq2() {
				work = append(work, element)
			}
		case reflect.Map:
			for _, key := range v.MapKeys() {
				if value := v.MapIndex(key); value.IsValid() { // it is not for NaN
					v.SetMapIndex(key, reflect.Value{})
					v.SetMapIndex(tb.upgraded(key), tb.upgraded(value))
					work = append(work, key, value)
				}
			}
		}
	}
}

func (tb *Table) upgraded(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Interface && !v.IsNil() {
		if current := reflect.ValueOf(tb.Current(v.Interface())); current.Type().Implements(v.Type()) {
			return current
		}
	}
	return v
}
