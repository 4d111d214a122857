package hooks

import (
	"fmt"
	"go/token"
	"reflect"
	"unicode/utf8"

	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

func (s Site) cast() reify.Callable {
	twin := s.twins[0]
	return func(in values) values { return one(forge.At(twin, forge.Address(in[0]))) }
}

func (s Site) recast() reify.Callable {
	to := s.twins[0]
	return func(in values) values {
		switch v := in[0]; {
		case v.Kind() == reflect.String:
			return boxed([]rune(v.String()))
		case v.Kind() == reflect.Slice:
			return one(asArray(v, to))
		case v.Kind() == reflect.Float32:
			return boxed(convert(float32(v.Float()), to.Kind()))
		case v.CanFloat():
			return boxed(convert(v.Float(), to.Kind()))
		case v.CanInt():
			return boxed(float32(v.Int()))
		default:
			return boxed(float32(v.Uint()))
		}
	}
}

// asArray converts a slice to an array, or to a pointer to one.
func asArray(slice reflect.Value, to reflect.Type) reflect.Value {
	array := to
	if to.Kind() == reflect.Pointer {
		array = to.Elem()
	}
	if slice.Len() < array.Len() {
		panic(runtimeError(fmt.Sprintf("cannot convert slice with length %d to array or pointer to array with length %d", slice.Len(), array.Len())))
	}
	switch pointer := reflect.NewAt(array, slice.UnsafePointer()); {
	case to != array:
		return pointer
	case array.Len() == 0:
		return reflect.Zero(array)
	default:
		return pointer.Elem()
	}
}

func convert[F float32 | float64](x F, to reflect.Kind) any {
	switch to {
	case reflect.Int8:
		return int8(x)
	case reflect.Int16:
		return int16(x)
	case reflect.Int32:
		return int32(x)
	case reflect.Uint8:
		return uint8(x)
	case reflect.Uint16:
		return uint16(x)
	case reflect.Uint32:
		return uint32(x)
	case reflect.Uint64:
		return uint64(x)
	}
	return uint(x)
}

func (s Site) extreme() reify.Callable {
	least := s.Instr.Token == token.LSS
	return func(in values) values {
		x, y := in[0], in[1]
		var less bool
		switch {
		case x.CanFloat() && least: // NaN and the two zeroes are the compiler's business
			return one(reflect.ValueOf(min(x.Float(), y.Float())).Convert(x.Type()))
		case x.CanFloat():
			return one(reflect.ValueOf(max(x.Float(), y.Float())).Convert(x.Type()))
		case x.CanInt():
			less = x.Int() < y.Int()
		case x.CanUint():
			less = x.Uint() < y.Uint()
		default:
			less = x.String() < y.String()
		}
		if less == least {
			return one(x)
		}
		return one(y)
	}
}

func (s Site) complex() reify.Callable {
	return func(in values) values {
		return one(reflect.ValueOf(complex(in[0].Float(), in[1].Float())).Convert(s.twins[0]))
	}
}

func (s Site) parts() reify.Callable {
	return func(in values) values {
		c := in[0].Complex()
		return values{reflect.ValueOf(real(c)).Convert(s.twins[0]), reflect.ValueOf(imag(c)).Convert(s.twins[0])}
	}
}

func (Site) rune() reify.Callable {
	return func(in values) values {
		at := int(in[1].Int())
		r, size := utf8.DecodeRuneInString(in[0].String()[at:])
		return values{reflect.ValueOf(r), reflect.ValueOf(at + size)}
	}
}

func (Site) badShift() reify.Callable {
	return func(in values) values { return boxed(1 << in[0].Int()) }
}
