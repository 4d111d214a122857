package hooks

import (
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

func words(v reflect.Value) forge.Interface { return *(*forge.Interface)(forge.Address(v)) }

// unpack returns a function that gives what a value of type t is, or holds.
func (s Site) unpack(t *reify.Type) func(reflect.Value) any {
	iface, ok := t.Underlying().(*types.Interface)
	if !ok {
		return func(v reflect.Value) any { return asReal(v, t).Interface() }
	}
	empty := iface.NumMethods() == 0
	return func(v reflect.Value) any { return s.Types.Current(words(v).Unpack(empty)) }
}

func (s Site) box() reify.Callable {
	unpack, to := s.unpack(s.in[0]), s.out[0]
	return func(in values) values { return boxed(pack(unpack(in[0]), to)) }
}

func (s Site) boxPointer() func(unsafe.Pointer) forge.Interface {
	from, to := s.in[0], s.out[0]
	return func(p unsafe.Pointer) forge.Interface { return pack(asReal(reflect.ValueOf(p), from).Interface(), to) }
}

func pack(x any, to *reify.Type) forge.Interface {
	packed, ok := forge.Pack(x, to.Real())
	if !ok && x != nil { // its type has been declared again, without a method
		panic(forge.NotOfType(x, to.Real(), to.Real()))
	}
	return packed
}

func (s Site) assert() reify.Callable {
	unpack, to, toInterface := s.unpack(s.in[0]), s.out[0], types.IsInterface(s.out[0].Type)
	return func(in values) values {
		x := unpack(in[0])
		if toInterface {
			if packed, ok := forge.Pack(x, to.Real()); ok {
				return values{reflect.ValueOf(packed), reflect.ValueOf(true)}
			}
		} else if reflect.TypeOf(x) == to.Real() {
			return values{reflect.ValueOf(x), reflect.ValueOf(true)}
		}
		if len(s.out) == 1 {
			panic(forge.NotOfType(x, s.in[0].Real(), to.Real()))
		}
		return values{reflect.Zero(s.twins[0]), reflect.ValueOf(false)}
	}
}

func (s Site) equal() reify.Callable {
	unpack, want := s.unpack(s.in[0]), s.Instr.Token == token.EQL
	return func(in values) values { return boxed((unpack(in[0]) == unpack(in[1])) == want) }
}

// Invoke returns what calls a method of an interface, which is its first argument. Its
// signature is a twin whose first parameter is an unsafe.Pointer.
func Invoke(iface *reify.Type, method *types.Func, signature reflect.Type) reify.Callable {
	index := slices.IndexFunc(slices.Collect(iface.Underlying().(*types.Interface).Methods()), func(m *types.Func) bool { return m.Id() == method.Id() })
	return func(args values) values {
		receiver := words(args[0])
		if receiver.Table == 0 {
			panic(nilDereference)
		}
		return receiver.Method(index, signature).Call(append(values{reflect.ValueOf(receiver.Data)}, args[1:]...))
	}
}

// AsLocker makes a call of Lock or Unlock, through any interface, use f if it is on a sync.Locker.
func AsLocker(call reify.Callable, f func(sync.Locker)) reify.Callable {
	return func(args values) values {
		l, ok := words(args[0]).Unpack(false).(sync.Locker)
		if !ok {
			return call(args)
		}
		f(l)
		return nil
	}
}
