package guard

import (
	"reflect"
	"sync"
	"unsafe"

	"github.com/gotpu/gotpu/internal/source"
)

// A span is a piece of memory, and a copy of it as the function found it.
type span struct {
	location
	// copied has the memory's type, so nothing that it points to can be replaced at the same address.
	copied unsafe.Pointer
	// references has the offsets of the pointers in one element, and stride is an element's size.
	references []int
	stride     int
	at         source.Pos
	written    bool
}

func newSpan(at source.Pos, place location, t reflect.Type, count int) span {
	copied := reflect.MakeSlice(reflect.SliceOf(t), count, count)
	reflect.Copy(copied, reflect.SliceAt(t, place.address, count))
	return span{location: place, copied: copied.UnsafePointer(), references: referencesIn(t), stride: int(t.Size()), at: at}
}

// Equal reports whether two pieces of memory have the same bytes. It is harmless if another goroutine
// writes meanwhile, so it compares them as strings, at which the race detector does not look.
func Equal(a, b unsafe.Pointer, size int) bool {
	return unsafe.String((*byte)(a), size) == unsafe.String((*byte)(b), size)
}

func (s *span) holds() bool { return Equal(s.address, s.copied, s.size) }

const wordSize = int(unsafe.Sizeof(uintptr(0)))

func (s *span) referencesHold() bool {
	if len(s.references) == 0 || s.holds() {
		return true
	}
	for element := 0; element < s.size; element += s.stride {
		for _, offset := range s.references {
			if !Equal(unsafe.Add(s.address, element+offset), unsafe.Add(s.copied, element+offset), wordSize) {
				return false
			}
		}
	}
	return true
}

var referenceOffsets sync.Map // reflect.Type → []int

// referencesIn returns the offsets of the words in a value that may lead to other data. A string leads only to text.
func referencesIn(t reflect.Type) []int {
	if known, ok := referenceOffsets.Load(t); ok {
		return known.([]int)
	}
	var offsets []int
	addPart := func(part reflect.Type, start int) {
		for _, offset := range referencesIn(part) {
			offsets = append(offsets, start+offset)
		}
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.UnsafePointer, reflect.Slice, reflect.Map, reflect.Chan, reflect.Func:
		offsets = []int{0}
	case reflect.Interface:
		offsets = []int{0, wordSize}
	case reflect.Struct:
		for field := range t.Fields() {
			addPart(field.Type, int(field.Offset))
		}
	case reflect.Array:
		for i := 0; i < t.Len() && len(referencesIn(t.Elem())) > 0; i++ {
			addPart(t.Elem(), i*int(t.Elem().Size()))
		}
	}
	referenceOffsets.Store(t, offsets)
	return offsets
}
