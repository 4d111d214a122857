package hooks

import (
	"go/types"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// lockMap takes a lock for a map. Go ends the process when goroutines race on one.
func (rt *Runtime) lockMap(m unsafe.Pointer) *sync.Mutex {
	lock := &rt.mapLocks[uintptr(m)/48%uintptr(len(rt.mapLocks))]
	lock.Lock()
	return lock
}

func (s Site) size() reify.Callable {
	return func(in values) values {
		if s.Instr.Variant {
			return boxed(asReal(in[0], s.in[0]).Cap())
		}
		return boxed(asReal(in[0], s.in[0]).Len())
	}
}

func (s Site) lookup() reify.Callable {
	zero := reflect.Zero(s.twins[0])
	return func(in values) values {
		m := asReal(in[0], s.in[0])
		defer s.lockMap(m.UnsafePointer()).Unlock()
		if v := m.MapIndex(forge.As(in[1], m.Type().Key())); v.IsValid() {
			return values{v, reflect.ValueOf(true)}
		}
		return values{zero, reflect.ValueOf(false)}
	}
}

// update also deletes, if it is given no value.
func (s Site) update() reify.Callable {
	return func(in values) values {
		m, value := asReal(in[0], s.in[0]), reflect.Value{}
		if len(in) > 2 {
			value = forge.As(in[2], m.Type().Elem())
		}
		defer s.lockMap(m.UnsafePointer()).Unlock()
		m.SetMapIndex(forge.As(in[1], m.Type().Key()), value)
		return nil
	}
}

// quickMap returns a compiled function for a lookup or an update in a map of an everyday
// type, and otherwise nil. It costs half of what one made by reflection does.
func (s Site) quickMap(inputs []reflect.Type) any {
	quick := quickMaps[[2]reflect.Type{inputs[1], s.Types.Twin(s.in[0].Underlying().(*types.Map).Elem())}]
	if quick == nil {
		return nil
	}
	return quick(s.Runtime)[len(s.out)]
}

// quickMaps gives, by the twins of key and element, the hooks with no, one and two results.
var quickMaps = map[[2]reflect.Type]func(*Runtime) [3]any{}

func addQuickMap[K comparable, V any]() {
	quickMaps[[2]reflect.Type{reflect.TypeFor[K](), reflect.TypeFor[V]()}] = func(rt *Runtime) [3]any {
		update := func(m unsafe.Pointer, key K, v V) {
			defer rt.lockMap(m).Unlock()
			(*(*map[K]V)(unsafe.Pointer(&m)))[key] = v
		}
		lookup := func(m unsafe.Pointer, key K) (V, bool) {
			defer rt.lockMap(m).Unlock()
			v, ok := (*(*map[K]V)(unsafe.Pointer(&m)))[key]
			return v, ok
		}
		return [3]any{update, func(m unsafe.Pointer, key K) V { v, _ := lookup(m, key); return v }, lookup}
	}
}

func addQuickMaps[K comparable]() {
	addQuickMap[K, int]()
	addQuickMap[K, float64]()
	addQuickMap[K, string]()
	addQuickMap[K, bool]()
}

func init() {
	addQuickMaps[int]()
	addQuickMaps[rune]()
	addQuickMaps[string]()
}

type mapIterator struct {
	m reflect.Value
	*reflect.MapIter
}

func (s Site) entries() reify.Callable {
	return func(in values) values {
		m := asReal(in[0], s.in[0])
		return boxed(&mapIterator{m, m.MapRange()})
	}
}

func (s Site) next() reify.Callable {
	return func(in values) values {
		it := (*mapIterator)(in[0].UnsafePointer())
		defer s.lockMap(it.m.UnsafePointer()).Unlock()
		if it.Next() {
			return values{reflect.ValueOf(true), it.Key(), it.Value()}
		}
		return values{reflect.ValueOf(false), reflect.Zero(s.twins[1]), reflect.Zero(s.twins[2])}
	}
}

func (s Site) close() reify.Callable {
	return func(in values) values {
		asReal(in[0], s.in[0]).Close()
		return nil
	}
}

func (s Site) choose() reify.Callable {
	directions := s.Instr.Keys
	blocks := !slices.Contains(directions, code.Otherwise)
	return func(in values) values {
		cases, next := make([]reflect.SelectCase, len(directions), len(directions)+1), 0
		for i, direction := range directions {
			cases[i].Dir = reflect.SelectDefault
			if direction == code.Otherwise {
				continue
			}
			cases[i].Dir, cases[i].Chan = reflect.SelectRecv, asReal(in[next], s.in[next])
			next++
			if direction == code.Send {
				cases[i].Dir, cases[i].Send = reflect.SelectSend, forge.As(in[next], cases[i].Chan.Type().Elem())
				next++
			}
		}
		attempt := cases
		if blocks {
			attempt = append(cases, reflect.SelectCase{Dir: reflect.SelectDefault})
		}
		chosen, value, ok := reflect.Select(attempt)
		if chosen == len(cases) {
			chosen, value, ok = s.find().wait(cases...)
		}
		results := values{reflect.ValueOf(chosen), reflect.ValueOf(ok)}
		for i, direction := range directions {
			if direction == code.Receive && i == chosen {
				results = append(results, value)
			} else if direction == code.Receive {
				results = append(results, reflect.Zero(s.twins[len(results)]))
			}
		}
		return results
	}
}
