package forge

// This file compares the package's idea of the runtime's records with the running program's.
//
// What differs between releases, or easily could, is measured on samples that the compiler laid
// out: the size of each kind's part, and where reflect.MakeFunc keeps its function. The rest is
// written down as structs and constants, and is checked in three steps. The structs are compared
// with the standard library's own, by reflection. The constants are read back from the samples.
// Last, a type is forged and used. Each step runs only if those before it make that safe.

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"unsafe"
)

// Named types of each kind that has a part.
type (
	sampleArray     [2]int
	sampleChan      chan int
	sampleFunc      func(int)
	sampleInterface interface{ measure(int) int }
	sampleMap       map[int]int
	samplePointer   *int
	sampleSlice     []int
	sampleStruct    struct {
		Count *int `unit:"bytes"`
	}
)

// A sampleNumber has no part, so its extra directly follows its header.
type sampleNumber int

func (n sampleNumber) measure(k int) int { return int(n) * k }

// A sampleCounter has a method with a pointer receiver.
type sampleCounter struct{ count int }

func (c *sampleCounter) increment() { c.count++ }

var samples = []reflect.Type{
	reflect.TypeFor[sampleArray](), reflect.TypeFor[sampleChan](), reflect.TypeFor[sampleFunc](), reflect.TypeFor[sampleInterface](),
	reflect.TypeFor[sampleMap](), reflect.TypeFor[samplePointer](), reflect.TypeFor[sampleSlice](), reflect.TypeFor[sampleStruct](),
}

// maxWords is how far into a record a measurement looks.
const maxWords = 24

// partWords is the size of each kind's part. It is 0 if the kind has none, or if it was not found.
var partWords = measureParts()

// measureParts finds where each sample's extra starts. That is the first word to name this package.
func measureParts() (words [reflect.UnsafePointer + 1]uintptr) {
	pkg := (*extra)(headerOf(reflect.TypeFor[sampleNumber]()).part()).pkg
	for _, t := range samples {
		for n := uintptr(1); n < maxWords; n++ {
			e := (*extra)(unsafe.Add(headerOf(t).part(), n*word))
			if e.pkg == pkg && e.methods == 0 && e.public == 0 {
				words[t.Kind()] = n
				break
			}
		}
	}
	return words
}

// bodyOffset is where a closure from reflect.MakeFunc has the function that it was made from. It
// is 0 if that was not found.
var bodyOffset = measureBody()

func measureBody() uintptr {
	body := func([]reflect.Value) []reflect.Value { return nil }
	made := reflect.MakeFunc(reflect.TypeFor[func()](), body).Interface().(func())
	closure, wanted := *(*unsafe.Pointer)(unsafe.Pointer(&made)), *(*uintptr)(unsafe.Pointer(&body))
	for offset := word; offset < maxWords*word; offset += word {
		if *(*uintptr)(unsafe.Add(closure, offset)) == wanted {
			return offset
		}
	}
	return 0
}

// Check returns an error if this program was built by a Go whose records differ from those that
// the package reads and writes. Nothing else in the package may be used unless it returns nil.
func Check() error { return checkOnce() }

var checkOnce = sync.OnceValue(func() error {
	for _, check := range []func() error{checkStructs, checkMeasurements, checkFlags, checkRecords, checkForging} {
		if err := check(); err != nil {
			return fmt.Errorf("this gotpu was built by %s for %s, where %w; update gotpu, or build it with GOTOOLCHAIN=go1.27.3", runtime.Version(), runtime.GOARCH, err)
		}
	}
	return nil
})

// checkStructs covers the records whose own declarations reflection can reach.
func checkStructs() error {
	theirHeader := reflect.TypeOf(reflect.TypeFor[int]()).Elem()
	for theirHeader.Kind() == reflect.Struct && theirHeader.NumField() == 1 {
		theirHeader = theirHeader.Field(0).Type
	}
	return errors.Join(
		sameFields(reflect.TypeFor[header](), theirHeader),
		sameFields(reflect.TypeFor[value](), reflect.TypeFor[reflect.Value]()),
		sameFields(reflect.TypeFor[assertionError](), reflect.TypeFor[runtime.TypeAssertionError]()),
	)
}

// sameFields compares a struct with the standard library's, whose names for the fields are in its tags.
func sameFields(ours, theirs reflect.Type) error {
	same := func(a, b reflect.StructField) bool {
		return a.Tag.Get("std") == b.Name && a.Offset == b.Offset && a.Type.Size() == b.Type.Size()
	}
	if theirs.Kind() != reflect.Struct || !slices.EqualFunc(slices.Collect(ours.Fields()), slices.Collect(theirs.Fields()), same) {
		return fmt.Errorf("%v has other fields than it expects", theirs)
	}
	return nil
}

func checkMeasurements() error {
	for _, t := range samples {
		if partWords[t.Kind()] == 0 {
			return fmt.Errorf("it cannot measure the record of a %v type", t.Kind())
		}
	}
	for _, kind := range []reflect.Kind{reflect.Struct, reflect.Interface} {
		if partWords[kind]*word != unsafe.Sizeof(members[byte]{}) {
			return fmt.Errorf("the record of a %v type has another size than it expects", kind)
		}
	}
	if bodyOffset == 0 {
		return errors.New("it cannot measure the closures of reflect.MakeFunc")
	}
	return nil
}

func checkFlags() error {
	for _, t := range samples {
		h := headerOf(t)
		// Maps and channels must be single pointers, since the interpreter passes them as such.
		if direct := t.Size() == word; reflect.Kind(h.kind) != t.Kind() || h.flags&(hasExtra|isNamed) != hasExtra|isNamed || (h.flags&isDirect != 0) != direct {
			return fmt.Errorf("a %v type has other flags than it expects", t.Kind())
		}
	}
	flags := func(v reflect.Value) uintptr { return (*value)(unsafe.Pointer(&v)).flags }
	variable := reflect.New(reflect.TypeFor[struct{ private int }]()).Elem()
	if flags(variable) != indirect|addressable|uintptr(reflect.Struct) || flags(variable.Field(0))&^readOnly != indirect|addressable|uintptr(reflect.Int) {
		return errors.New("reflect.Value has other flags than it expects")
	}
	return nil
}

// checkRecords reads what the compiler wrote about the samples' fields, methods and parameters.
func checkRecords() error {
	fields := (*members[fieldRecord])(headerOf(reflect.TypeFor[sampleStruct]()).part()).list
	const fieldName = "\x03\x05Count\x0cunit:\"bytes\""
	if len(fields) != 1 || fields[0].typ != headerOf(reflect.TypeFor[*int]()) || unsafe.String(fields[0].name, len(fieldName)) != fieldName {
		return errors.New("a struct's fields are recorded in another way than it expects")
	}
	if *headerOf(reflect.TypeFor[sampleFunc]()).parameter(0) != headerOf(reflect.TypeFor[int]()) {
		return errors.New("a function's parameters are recorded in another way than it expects")
	}
	number := reflect.TypeFor[sampleNumber]()
	if e := headerOf(number).extra(); e.methods != 1 || e.public != 0 || uintptr(e.offset) != unsafe.Sizeof(*e) {
		return errors.New("a type's methods are recorded in another way than it expects")
	}
	if counter := new(sampleCounter); Receiver(counter.increment) != unsafe.Pointer(counter) {
		return errors.New("a method value holds its receiver in another way than it expects")
	}
	var held sampleInterface = sampleNumber(1)
	table := (*Interface)(unsafe.Pointer(&held)).table()
	if table.iface != headerOf(reflect.TypeFor[sampleInterface]()) || table.dynamic != headerOf(number) {
		return errors.New("an interface's method table has other fields than it expects")
	}
	return nil
}

// checkForging makes a type with a method, and calls that through an interface as compiled code
// does and as the interpreter does.
func checkForging() (err error) {
	if firstStub() == nil { // On this processor, Entry refuses each method with an error of its own.
		return nil
	}
	failure := errors.New("a type that it makes does not act as the compiler's do")
	defer func() {
		if recover() != nil {
			err = failure
		}
	}()
	like, measure := reflect.TypeFor[sampleNumber](), (*sampleNumber).measure
	code, err := Entry(reflect.MakeFunc(reflect.TypeOf(measure), reflect.ValueOf(measure).Call))
	if err != nil {
		return err
	}
	draft := Declare(Spec{Text: "forge.made", Pkg: like.PkgPath(), Like: like, Methods: 1})
	draft.SetMethods([]Method{{Name: "measure", Pkg: like.PkgPath(), Type: reflect.TypeFor[func(int) int](), OnPointer: code}})
	made := As(reflect.ValueOf(new(sampleNumber(6))), reflect.PointerTo(draft.Type)).Interface()
	packed, _ := Pack(made, reflect.TypeFor[sampleInterface]())
	method := packed.Method(0, reflect.TypeFor[func(unsafe.Pointer, int) int]()).Interface().(func(unsafe.Pointer, int) int)
	if reflect.TypeOf(made).String() != "*forge.made" || made.(sampleInterface).measure(7) != 42 || method(packed.Data, 7) != 42 {
		return failure
	}
	return nil
}
