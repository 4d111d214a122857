package forge

import (
	"fmt"
	"reflect"
	"runtime"
	"unsafe"
)

// Named types of each kind that has a part, as the compiler lays them out.
type (
	sampleArray     [2]int
	sampleChan      chan int
	sampleFunc      func(int)
	sampleInterface interface{ m() }
	sampleMap       map[int]int
	samplePointer   *int
	sampleSlice     []int
	sampleStruct    struct{ p *int }
)

// Check returns an error if this program was built by a Go whose records differ from
// those that the package writes.
func Check() error {
	own := reflect.TypeFor[Draft]()
	same := reflect.TypeOf(own).Elem().Size() == unsafe.Sizeof(header{}) &&
		reflect.TypeFor[runtime.TypeAssertionError]().Size() == 5*word && unsafe.Sizeof(reflect.Value{}) == unsafe.Sizeof(value{}) &&
		headerOf(reflect.TypeOf(sampleStruct{p: nil})).flags&isDirect != 0 && headerOf(own).flags&isDirect == 0
	for _, t := range []reflect.Type{
		reflect.TypeFor[sampleArray](), reflect.TypeFor[sampleChan](), reflect.TypeFor[sampleFunc](), reflect.TypeFor[sampleInterface](),
		reflect.TypeFor[sampleMap](), reflect.TypeFor[samplePointer](), reflect.TypeFor[sampleSlice](), reflect.TypeFor[sampleStruct](),
	} {
		same = same && reflect.Kind(headerOf(t).kind) == t.Kind() && headerOf(t).extra().pkg == headerOf(own).extra().pkg
	}
	variable := reflect.New(own).Elem()
	same = same && (*value)(unsafe.Pointer(&variable)).flags == indirect|addressable|uintptr(reflect.Struct)
	body := func([]reflect.Value) []reflect.Value { return nil }
	found := Body(reflect.MakeFunc(reflect.TypeFor[func()](), body))
	if !same || *(*uintptr)(unsafe.Pointer(&found)) != *(*uintptr)(unsafe.Pointer(&body)) {
		return fmt.Errorf("this gotpu was built by %s for %s, whose types are laid out in a way that it does not know; build it with GOTOOLCHAIN=go1.26.8", runtime.Version(), runtime.GOARCH)
	}
	return nil
}
