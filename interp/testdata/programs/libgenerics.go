// Generic functions and types of the standard library over a program's types; new(expr) and unsafe.
package main

import (
	"database/sql"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unique"
	"unsafe"
	"weak"
)

type config struct {
	name  string
	limit int
}

func (c config) String() string { return fmt.Sprint(c.name, "/", c.limit) }

type die uint8

type server struct {
	current atomic.Pointer[config]
	hits    atomic.Int32
}

type layout struct {
	flag  bool
	wide  int64
	short int16
	inner struct{ a, b byte }
	err   error
	next  *layout
	tail  struct{}
}

func sizeOf[T any]() uintptr { var v T; return unsafe.Sizeof(v) }

func caught(f func()) (r any) {
	defer func() { r = recover() }()
	f()
	return
}

func onces() {
	calls := 0
	load := sync.OnceValue(func() config { calls++; return config{"once", calls} })
	both := sync.OnceValues(func() (die, error) { calls++; return 6, sql.ErrNoRows })
	broken := sync.OnceValue(func() int { calls++; panic("broken") })
	plain := sync.OnceFunc(func() { calls++ })
	fmt.Println("lazy:", calls)
	for range 2 {
		plain()
		d, err := both()
		fmt.Println("once:", load(), d, err, caught(func() { broken() }))
	}
	fmt.Println("calls:", calls)
}

func memory() {
	var l layout
	const size = unsafe.Sizeof(l)
	fmt.Println("Sizeof:", size, unsafe.Sizeof(l.inner), unsafe.Sizeof(""), sizeOf[[]die](), sizeOf[[3]die](), sizeOf[layout]())
	fmt.Println("Offsetof:", unsafe.Offsetof(l.wide), unsafe.Offsetof(l.inner), unsafe.Offsetof(l.inner.b), unsafe.Offsetof(l.next), unsafe.Alignof(l.short))
	*(*int16)(unsafe.Add(unsafe.Pointer(&l), unsafe.Offsetof(l.short))) = 77
	*(*int64)(unsafe.Pointer(uintptr(unsafe.Pointer(&l)) + unsafe.Offsetof(l.wide))) = -1
	f := float32(1)
	fmt.Printf("pointer: %d %d %#x\n", l.short, l.wide, *(*uint32)(unsafe.Pointer(&f)))
	array := [4]die{1, 2, 3, 4}
	view := unsafe.Slice(&array[1], 2)
	view[1] = 30
	fmt.Println("Slice:", array, cap(view), unsafe.SliceData(view) == &array[1], unsafe.Slice((*die)(nil), 0) == nil)
	raw := []byte("bytes")
	fmt.Println("String:", unsafe.String(&raw[1], 3), unsafe.Slice(unsafe.StringData("hi"), 2))
}

func main() {
	onces()
	var s server
	a, b := &config{"a", 1}, &config{"b", 2}
	fmt.Println("empty:", s.current.Load() == nil, s.hits.Add(2))
	s.current.Store(a)
	fmt.Println("atomic:", s.current.CompareAndSwap(b, a), s.current.CompareAndSwap(a, b), s.current.Swap(a), s.current.Load().name)
	var held atomic.Value
	held.Store(*a)
	fmt.Printf("value: %T %v %v\n", &s.current, held.CompareAndSwap(*a, *b), caught(func() { held.Store(die(1)) }))
	inRange := true
	for range 50 {
		d, wait := rand.N(die(6)), rand.N(time.Second)
		inRange = inRange && d < 6 && wait >= 0 && wait < time.Second
	}
	fmt.Printf("rand: %v %T %v %v\n", inRange, rand.N[die](3), rand.N(1), caught(func() { rand.N(0) }))
	h := unique.Make(*a)
	seen := map[unique.Handle[config]]int{h: 1}
	fmt.Printf("unique: %T %v %v %v %v\n", h, h == unique.Make(config{"a", 1}), h == unique.Make(*b), h.Value(), seen[unique.Make(*a)])
	w, seed := weak.Make(a), maphash.MakeSeed()
	fmt.Println("weak:", w.Value() == a, w == weak.Make(a), weak.Pointer[config]{}.Value() == nil)
	runtime.KeepAlive(a)
	fmt.Println("maphash:", maphash.Comparable(seed, *a) == maphash.Comparable(seed, config{"a", 1}))
	var n sql.Null[die]
	for _, src := range []any{int64(4), "5", nil, "many"} {
		err := n.Scan(src)
		v, _ := n.Value()
		fmt.Printf("Null: %+v %#v %v\n", n, v, err)
	}
	var _ sql.Scanner = &n
	fmt.Printf("Null literal: %#v\n", sql.Null[string]{V: "x", Valid: true})
	fmt.Println("TypeFor:", reflect.TypeFor[config](), reflect.TypeFor[fmt.Stringer]().Kind(), reflect.TypeFor[[]die]() == reflect.TypeOf([]die{}), reflect.TypeFor[any]())
	c, isConfig := reflect.TypeAssert[config](reflect.ValueOf(*b))
	str, isStringer := reflect.TypeAssert[fmt.Stringer](reflect.ValueOf(a))
	u, isByte := reflect.TypeAssert[uint8](reflect.ValueOf(die(3)))
	fmt.Println("TypeAssert:", c, isConfig, str, isStringer, u, isByte)
	copied, number, truth, boxed := new(*a), new(1.5*2), new(a == b), new(any(die(2)))
	copied.limit++
	fmt.Printf("new: %v %v %T %v %T %T %v %v\n", a, copied, number, *number, truth, boxed, **new(new('x')), new(7) == new(7))
	fmt.Printf("min max: %T %v %v\n", max(die(2), 3), min(time.Minute, time.Hour, 90*time.Second), min("b", "ab"))
	memory()
}
