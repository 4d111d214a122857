// Defer, panic and recover: who may recover, re-panics, nesting, Goexit, panic(nil) and deferred builtins.
package main

import (
	"errors"
	"fmt"
	"runtime"
	"sort"
	"sync"
)

type guard struct{ name string }

func (g guard) catch()     { fmt.Println(g.name, "caught", recover()) }
func (g *guard) catchPtr() { fmt.Println(g.name, "caught", recover()) }

type wrapper struct{ guard }

func catchAs[T any](label string) { v, ok := recover().(T); fmt.Println(label, v, ok) }

func helper() any { return recover() }

func run(label string, f func()) {
	defer func() { fmt.Printf("%s: left with %v\n", label, recover()) }()
	f()
}

func named() (n int, err error) {
	defer func() { n, err = n*2, fmt.Errorf("wrapped: %w", recover().(error)) }()
	defer func() { panic(errors.ErrUnsupported) }()
	return 21, nil
}

func unnamed() [1]int {
	v := [1]int{1}
	defer func() { v[0] = 2 }()
	return v
}

func zeroed() (int, string) {
	defer func() { recover() }()
	defer panic("after the operands")
	panic("before any return")
}

func unwind(n int) {
	defer fmt.Println("unwind", n)
	if n == 0 {
		panic("bottom")
	}
	unwind(n - 1)
}

func exit(label string, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { fmt.Println(label, "recover gives", recover()) }()
		f()
		fmt.Println(label, "returned")
	}()
	<-done
}

func main() {
	fmt.Println(named())
	fmt.Println("results:", unnamed(), fmt.Sprint(zeroed()), recover())
	run("too deep", func() { defer func() { fmt.Println("helper:", helper()) }(); panic(1) })
	run("direct", func() { defer helper(); panic(2) })
	run("twice", func() { defer func() { fmt.Println("twice:", recover(), recover()) }(); panic(3) })
	run("method", func() { defer guard{"value"}.catch(); panic(4) })
	run("method value", func() { f := (&guard{"bound"}).catchPtr; defer f(); panic(5) })
	run("interface", func() { var c interface{ catch() } = &wrapper{guard{"promoted"}}; defer c.catch(); panic(6) })
	run("expression", func() { defer (*guard).catch(&guard{"expression"}); panic(7) })
	run("generic", func() { defer catchAs[guard]("generic caught"); panic(guard{"g"}) })
	run("bare recover", func() { defer recover(); panic(8) })
	run("replaced", func() { defer func() { panic("second") }(); panic("first") })
	run("re-panic", func() { defer func() { panic(fmt.Sprint("again ", recover())) }(); panic(9) })
	run("nested", func() {
		defer func() {
			run("inner", func() { panic("inner value") })
			run("calm", func() {})
			fmt.Println("outer still there:", recover())
		}()
		panic("outer value")
	})
	run("deferred in deferred", func() {
		defer func() { defer func() { fmt.Println("sees:", recover()) }() }()
		panic(10)
	})
	run("recursion", func() { unwind(2) })
	run("nil func", func() { var f func(); defer f(); fmt.Println("defer accepted nil") })
	run("nil interface", func() { var s fmt.Stringer; defer s.String(); fmt.Println("unreachable") })
	run("panic nil", func() {
		defer func() { r := recover(); fmt.Printf("%T\n", r); panic(r) }()
		panic(nil)
	})
	run("through sort", func() { sort.Slice([]int{2, 1}, func(i, j int) bool { panic(guard{"less"}) }) })
	var once sync.Once
	run("through once", func() { once.Do(func() { panic("in Do") }) })
	run("once is spent", func() { once.Do(func() { panic("twice") }) })
	run("arguments", func() {
		g, xs := guard{"early"}, []any{"spread", 1}
		defer g.catch()
		defer g.catchPtr()
		defer fmt.Println(xs...)
		for i := range 3 {
			defer fmt.Println("loop", i, g)
		}
		g.name, xs[1] = "late", 2
	})
	m, s, ch := map[int]int{1: 1, 2: 2}, []int{0, 0}, make(chan int)
	run("builtins", func() {
		k := 1
		defer delete(m, k)
		defer copy(s, []int{k, k + 1})
		defer close(ch)
		defer panic(k)
		k = 2
	})
	_, open := <-ch
	fmt.Println("after builtins:", m, s, open)
	exit("goexit", func() { defer fmt.Println("deferred on exit"); runtime.Goexit() })
	exit("panic in goexit", func() { defer panic("late"); runtime.Goexit() })
	exit("goexit in panic", func() { defer runtime.Goexit(); panic("dropped") })
	exit("ordinary", func() {})
}
