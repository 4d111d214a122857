package forge

import (
	"reflect"
	"runtime"
	"sync"
	"unsafe"
)

// value is a reflect.Value.
type value struct {
	typ     *header        `std:"typ_"`
	pointer unsafe.Pointer `std:"ptr"`
	flags   uintptr        `std:"flag"`
}

// The bits of value.flags.
const (
	kindMask    = 1<<5 - 1
	readOnly    = 1<<5 | 1<<6
	indirect    = 1 << 7
	addressable = 1 << 8
)

// As returns the same memory as a value of t, which must have the same layout. The
// result can be set if v has an address, even that of an unexported field.
func As(v reflect.Value, t reflect.Type) reflect.Value {
	raw, h := (*value)(unsafe.Pointer(&v)), headerOf(t)
	if raw.flags&indirect == 0 && h.flags&isDirect == 0 {
		raw.pointer, raw.flags = unsafe.Pointer(new(raw.pointer)), indirect
	}
	raw.typ, raw.flags = h, raw.flags&^(kindMask|readOnly)|uintptr(h.kind)
	return v
}

// At returns the value of type t at p, which is not copied and cannot be set.
func At(t reflect.Type, p unsafe.Pointer) reflect.Value {
	h := headerOf(t)
	return *(*reflect.Value)(unsafe.Pointer(&value{h, p, indirect | uintptr(h.kind)}))
}

// Address returns where a value is, or where a copy of it is.
func Address(v reflect.Value) unsafe.Pointer {
	raw := (*value)(unsafe.Pointer(&v))
	if raw.flags&indirect == 0 {
		return unsafe.Pointer(new(raw.pointer))
	}
	return raw.pointer
}

// Body returns the function that reflect.MakeFunc made v from. Calling it directly
// takes half the time and stack.
func Body(v reflect.Value) func([]reflect.Value) []reflect.Value {
	closure := *(*unsafe.Pointer)(Address(v))
	return *(*func([]reflect.Value) []reflect.Value)(unsafe.Add(closure, bodyOffset))
}

// Receiver returns the pointer that a method value was taken from. The method must have a pointer receiver.
func Receiver(methodValue any) unsafe.Pointer {
	return (*boundMethod)(Words(methodValue).Data).receiver
}

// boundMethod is what a method value points to.
type boundMethod struct {
	_        uintptr // the code
	receiver unsafe.Pointer
}

// Interface is the two words of an interface's value. Table is 0 if it is nil.
type Interface struct {
	Table uintptr
	Data  unsafe.Pointer
}

// Words returns the two words of x.
func Words(x any) Interface { return *(*Interface)(unsafe.Pointer(&x)) }

// methodTable is what Interface.Table points to, if the interface has methods.
type methodTable struct {
	iface, dynamic *header
	_              uint32
	code           [1]uintptr
}

func (i *Interface) table() *methodTable { return *(**methodTable)(unsafe.Pointer(i)) }

// Unpack returns what an interface holds. Empty says that its type has no methods.
func (i Interface) Unpack(empty bool) any {
	if !empty && i.Table != 0 {
		i.Table = uintptr(unsafe.Pointer(i.table().dynamic))
	}
	return *(*any)(unsafe.Pointer(&i))
}

// Method returns the method with this index as a function of type t, whose first
// parameter takes Data.
func (i Interface) Method(index int, t reflect.Type) reflect.Value {
	code := unsafe.Add(unsafe.Pointer(&i.table().code), uintptr(index)*word)
	return At(t, unsafe.Pointer(&code))
}

var tables sync.Map // [2]*header → Interface.Table

// Pack puts x in an interface of type t, if it is not nil and has the methods.
func Pack(x any, t reflect.Type) (packed Interface, ok bool) {
	packed = Words(x)
	if x == nil || t.NumMethod() == 0 {
		return packed, x != nil
	}
	key := [2]*header{headerOf(reflect.TypeOf(x)), headerOf(t)}
	table, known := tables.Load(key)
	if !known {
		v := reflect.New(t)
		if reflect.TypeOf(x).Implements(t) {
			v.Elem().Set(reflect.ValueOf(x))
		}
		table, _ = tables.LoadOrStore(key, (*Interface)(v.UnsafePointer()).Table)
	}
	packed.Table = table.(uintptr)
	if packed.Table == 0 {
		return Interface{}, false
	}
	return packed, true
}

// assertionError is a runtime.TypeAssertionError.
type assertionError struct {
	from    *header `std:"_interface"`
	dynamic *header `std:"concrete"`
	to      *header `std:"asserted"`
	missing string  `std:"missingMethod"`
}

// NotOfType returns the error that Go panics with when x, from an interface of type
// from, is asserted to be of type to.
func NotOfType(x any, from, to reflect.Type) error {
	e := &assertionError{from: headerOf(from), to: headerOf(to)}
	if x != nil {
		e.dynamic = headerOf(reflect.TypeOf(x))
	}
	if to.Kind() == reflect.Interface {
		e.from = nil
		for i := 0; x != nil && e.missing == "" && i < to.NumMethod(); i++ {
			want := to.Method(i)
			if m := reflect.ValueOf(x).MethodByName(want.Name); !m.IsValid() || m.Type() != want.Type {
				e.missing = want.Name
			}
		}
	}
	return (*runtime.TypeAssertionError)(unsafe.Pointer(e))
}

//go:linkname resolveName reflect.resolveNameOff
func resolveName(base unsafe.Pointer, number int32) unsafe.Pointer

//go:linkname resolveType reflect.resolveTypeOff
func resolveType(base unsafe.Pointer, number int32) unsafe.Pointer

// Unexported gives the signatures of the methods of a compiled type that reflection
// leaves out. The linker keeps only those that some interface asks for.
func Unexported(t reflect.Type) map[string]reflect.Type {
	h, found := headerOf(t), map[string]reflect.Type{}
	for _, m := range h.methods() {
		name := (*[2]byte)(resolveName(unsafe.Pointer(h), m.name))
		if exported, long := name[0]&1 != 0, name[1] >= 128; !exported && !long && m.signature != -1 {
			signature := (*header)(resolveType(unsafe.Pointer(h), m.signature))
			found[unsafe.String((*byte)(unsafe.Add(unsafe.Pointer(name), 2)), name[1])] = signature.reflected()
		}
	}
	return found
}
