// Range over integers and functions: jumps across nested bodies, defers, misbehaving iterators and iter.Pull.
package main

import (
	"fmt"
	"iter"
)

func count(name string, n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		defer fmt.Print("(", name, " done) ")
		for i := range n {
			if !yield(i) {
				return
			}
		}
	}
}

func zip[A, B any](as iter.Seq[A], bs iter.Seq[B]) iter.Seq2[A, B] {
	return func(yield func(A, B) bool) {
		next, stop := iter.Pull(bs)
		defer stop()
		for a := range as {
			if b, ok := next(); !ok || !yield(a, b) {
				return
			}
		}
	}
}

type tree struct {
	left, right *tree
	label       string
}

func (t *tree) walk(yield func(string) bool) {
	if t == nil {
		return
	}
	for s := range t.left.walk {
		if !yield(s) {
			return
		}
	}
	if yield(t.label) {
		t.right.walk(yield)
	}
}

func jumps() {
outer:
	for i := range count("i", 5) {
		for range 2 {
			for j := range count("j", 3) {
				switch {
				case i == 0 && j == 1:
					continue outer
				case i == 1:
					break
				case i == 2:
					goto skip
				case i == 3:
					break outer
				}
				fmt.Print(i, j, "; ")
			}
		}
		fmt.Print("natural ")
	skip:
		fmt.Print("end ")
	}
}

func search() (found int, label string) {
	defer func() { found *= 10 }()
	for i := range count("a", 3) {
		defer fmt.Print("deferred", i, " ")
		for j := range count("b", 3) {
			if i+j == 3 {
				return i + j, "hit"
			}
		}
	}
	return -1, "miss"
}

func run(label string, f func()) {
	fmt.Print(label, ": ")
	defer func() { fmt.Println("->", recover()) }()
	f()
}

func misbehave() {
	run("ignores false", func() {
		for range func(yield func() bool) { yield(); yield() } {
			break
		}
	})
	run("yields late", func() {
		var saved func(int) bool
		for range func(yield func(int) bool) { saved = yield } {
		}
		saved(1)
	})
	run("swallows panic", func() {
		for range func(yield func() bool) { defer func() { recover() }(); yield() } {
			panic("body")
		}
	})
	run("yields after panic", func() {
		for range func(yield func() bool) { defer func() { recover(); yield() }(); yield() } {
			panic("body")
		}
	})
	run("nil iterator", func() {
		for range iter.Seq[int](nil) {
		}
	})
	run("body recovers", func() {
		for range count("c", 2) {
			defer func() { fmt.Print("caught ", recover(), " ") }()
			panic("body")
		}
	})
}

func main() {
	run("jumps", jumps)
	run("return", func() { fmt.Print(search()) })
	misbehave()
	run("integers", func() {
		type small uint8
		n, last := small(3), int8(-1)
		for i := range n {
			n, i = 0, i+100
			fmt.Printf("%T %v ", i, i)
		}
		for last = range 4 {
		}
		for range -last {
			panic("negative")
		}
		fmt.Print(last, " ")
	})
	t := &tree{&tree{nil, &tree{label: "b"}, "a"}, &tree{label: "d"}, "c"}
	run("zip", func() {
		var later []func()
		for s, i := range zip(t.walk, count("z", 3)) {
			later = append(later, func() { fmt.Print(s, i, " ") })
		}
		for _, f := range later {
			f()
		}
	})
	run("pull2", func() {
		next, stop := iter.Pull2(zip(count("p", 9), t.walk))
		fmt.Println(next())
		fmt.Println(next())
		stop()
		stop()
		fmt.Println(next())
	})
	run("pull unstarted", func() { _, stop := iter.Pull(count("never", 1)); stop() })
	run("pull panics", func() {
		next, _ := iter.Pull(func(yield func(int) bool) { yield(1); panic("source") })
		defer func() { fmt.Print(next()) }()
		next()
		next()
	})
}
