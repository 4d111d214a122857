package forge

import (
	"errors"
	"reflect"
	"sync"
	"unsafe"
)

// Code is the address of machine code. A method is called by one, with no room for
// a closure, so each method gets a stub of its own, which finds its closure in a table.
type Code unsafe.Pointer

// The assembly has the same two numbers.
const (
	stubCount = 1 << 16
	stubBytes = 16
)

var (
	// closures has no pointers, which spares every collection a megabyte.
	closures [stubCount][stubBytes / word]uintptr
	mu       sync.Mutex
	used     int
)

// Entry returns code that calls the function f.
func Entry(f reflect.Value) (Code, error) {
	mu.Lock()
	defer mu.Unlock()
	first := firstStub()
	switch {
	case first == nil:
		return nil, errors.New("on this kind of processor, a value of a type with interpreted methods cannot be put in an interface")
	case used == stubCount:
		return nil, errors.New("too many methods have been declared; start a new session")
	}
	closures[used][0] = uintptr(unsafe.Pointer(keep(*(**byte)(Address(f)))))
	used++
	return Code(unsafe.Add(first, (used-1)*stubBytes)), nil
}
