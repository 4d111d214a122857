package hooks

import (
	"fmt"
	"go/types"
	"math"
	"reflect"
	"strings"
	"unsafe"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// Where an operation can fail, the hook first does the same to a slice of nothing, so that
// the error is the runtime's own.
type nothing = struct{}

// maxBytes is the size past which Go itself refuses to make a slice.
const maxBytes = 1 << 48

func (s Site) new() reify.Callable {
	t := s.twins[0].Elem()
	return func(values) values {
		s.Reserve("a variable", 1, t.Size())
		return one(reflect.New(t))
	}
}

func (s Site) make() reify.Callable {
	t, twin := s.out[0], s.twins[0]
	return func(in values) values {
		first, last := 0, 0
		if len(in) > 0 {
			first, last = int(in[0].Int()), int(in[len(in)-1].Int())
		}
		if twin.Kind() == reflect.Slice {
			return one(s.makeSlice(twin, first, last))
		}
		made := t.Real()
		if made.Kind() == reflect.Map {
			if float64(first)*float64(made.Key().Size()+made.Elem().Size()+1) < maxBytes { // Go ignores a larger hint
				s.Reserve("make", first, 2*(made.Key().Size()+made.Elem().Size()+1))
			}
			return one(reflect.MakeMapWithSize(made, first))
		}
		if first < 0 || float64(first)*float64(made.Elem().Size()) > maxBytes {
			_ = make(chan nothing, min(first, -1))
		}
		s.Reserve("make", first, made.Elem().Size())
		return one(reflect.MakeChan(reflect.ChanOf(reflect.BothDir, made.Elem()), first))
	}
}

func (s Site) makeSlice(t reflect.Type, length, capacity int) reflect.Value {
	possible := func(n int) int {
		if float64(n)*float64(t.Elem().Size()) > maxBytes {
			return -1
		}
		return n
	}
	_ = make([]nothing, possible(length), possible(capacity))
	s.Reserve("make", capacity, t.Elem().Size())
	return reflect.MakeSlice(t, length, capacity)
}

func (s Site) literal() reify.Callable {
	keys, twin, isPointer := s.Instr.Keys, s.Types.Twin(check.Pointee(s.out[0].Type)), code.Is[*types.Pointer](s.out[0].Type)
	length, part := keys[len(keys)-1], reflect.Value.Index
	if twin.Kind() == reflect.Struct {
		part = reflect.Value.Field
	}
	constants := map[int]reflect.Value{}
	for key, c := range s.Instr.Constants {
		if c.Value != nil {
			constants[key] = s.Types.Constant(c)
		}
	}
	return func(in values) values {
		s.Reserve("a literal", 1, twin.Size())
		pointer := reflect.New(twin)
		v := pointer.Elem()
		if twin.Kind() == reflect.Slice {
			v.Set(s.makeSlice(twin, length, length))
		}
		for key, c := range constants {
			part(v, key).Set(c)
		}
		for i, value := range in {
			part(v, keys[i]).Set(value)
		}
		if isPointer {
			return one(pointer)
		}
		return one(v)
	}
}

func (s Site) offset() reify.Callable {
	return func(in values) values {
		v, indices := in[0], in[1:]
		for _, step := range s.Instr.Path {
			switch step.Kind {
			case code.Deref:
				v = through(v)
			case code.Field:
				v = v.Field(step.Field)
			case code.Index:
				v, indices = v.Index(int(indices[0].Int())), indices[1:]
			}
		}
		return one(v.Addr())
	}
}

func through(pointer reflect.Value) reflect.Value {
	if pointer.IsNil() {
		panic(nilDereference)
	}
	return pointer.Elem()
}

func (s Site) unsafe() reify.Callable {
	twin := s.twins[0]
	return func(in values) values {
		p, n := in[0].UnsafePointer(), int(in[1].Int())
		switch twin.Kind() {
		case reflect.String:
			return boxed(unsafe.String((*byte)(p), n))
		case reflect.Slice:
			return one(reflect.SliceAt(twin.Elem(), p, n))
		}
		return boxed(unsafe.Add(p, n))
	}
}

func (s Site) slice() reify.Callable {
	keys := s.Instr.Keys
	full := len(keys) > 0 && keys[len(keys)-1] == 2
	return func(in values) values {
		v := in[0]
		if v.Kind() == reflect.Pointer {
			v = through(v)
		}
		limit, measure := v.Len(), "length"
		if v.Kind() == reflect.Slice {
			limit, measure = v.Cap(), "capacity"
		}
		given := [3]reflect.Value{reflect.ValueOf(0), reflect.ValueOf(v.Len()), reflect.ValueOf(limit)}
		for i, key := range keys {
			given[key] = in[1+i]
		}
		bounds := checkBounds(given, full, limit, measure)
		if full {
			return one(v.Slice3(bounds[0], bounds[1], bounds[2]))
		} else if v.Kind() == reflect.String {
			return boxed(v.String()[bounds[0]:bounds[1]])
		}
		return one(v.Slice(bounds[0], bounds[1]))
	}
}

// checkBounds compares each of a slice expression's bounds with the next, from the last.
func checkBounds(given [3]reflect.Value, full bool, limit int, measure string) (bounds [3]int) {
	count := 2
	if full {
		count = 3
	}
	for i := count - 1; i >= 0; i-- {
		if given[i].CanInt() {
			bounds[i] = int(given[i].Int())
		} else {
			bounds[i] = int(min(given[i].Uint(), math.MaxInt))
		}
		if bounds[i] < 0 || bounds[i] > limit {
			texts, suffix := make([]string, count), ""
			texts[i] = fmt.Sprint(given[i])
			if bounds[i] >= 0 && i < count-1 {
				texts[i+1] = fmt.Sprint(limit)
			} else if bounds[i] >= 0 {
				suffix = fmt.Sprintf(" with %s %d", measure, limit)
			}
			panic(runtimeError("slice bounds out of range [" + strings.Join(texts, ":") + "]" + suffix))
		}
		limit = bounds[i]
	}
	return bounds
}

func (s Site) grow(slice reflect.Value, more int) {
	if length := slice.Len() + more; length < 0 {
		panic(runtimeError("growslice: len out of range"))
	} else if length > slice.Cap() {
		s.Reserve("append", length+length/4, slice.Type().Elem().Size())
	}
}

func (s Site) append() reify.Callable {
	return func(in values) values {
		s.grow(in[0], len(in)-1)
		return one(reflect.Append(in[0], in[1:]...))
	}
}

// sameSlice returns a slice or a string as a slice of type t, without a copy.
func sameSlice(v reflect.Value, t reflect.Type) reflect.Value {
	if v.Kind() == reflect.String {
		v = reflect.ValueOf(unsafe.Slice(unsafe.StringData(v.String()), v.Len()))
	}
	return forge.As(v, t)
}

func (s Site) extend() reify.Callable {
	return func(in values) values {
		s.grow(in[0], in[1].Len())
		return one(reflect.AppendSlice(in[0], sameSlice(in[1], in[0].Type())))
	}
}

func (Site) copy() reify.Callable {
	return func(in values) values { return boxed(reflect.Copy(in[0], sameSlice(in[1], in[0].Type()))) }
}

func (s Site) clear() reify.Callable {
	return func(in values) values {
		if in[0].Kind() != reflect.Slice {
			defer s.lockMap(in[0].UnsafePointer()).Unlock()
			in[0] = asReal(in[0], s.in[0])
		}
		in[0].Clear()
		return nil
	}
}

func (s Site) reserve() reify.Callable {
	return func(in values) values {
		s.Reserve("a longer string", int(in[0].Int()), 2)
		return nil
	}
}

func (s Site) badIndex() reify.Callable {
	return func(in values) values {
		slice := make([]nothing, in[2].Int())
		if s.Instr.Variant {
			_ = slice[uint64(in[0].Int())]
		}
		_ = slice[in[0].Int()]
		return nil
	}
}
