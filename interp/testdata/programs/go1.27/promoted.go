//go:build go1.27

// Promoted fields as the keys of struct literals.
package main

import (
	"fmt"
	"image"
	"sync"
	"time"
)

type base struct {
	ID   int
	Name string
}

type (
	middle struct {
		Rate float64
		base
		Tags []string
	}
	outer struct {
		First bool
		middle
		Name any // hides base's
		*extra
	}
	extra struct{ Note string }
)

type boxed[T any] struct{ Value, Other T }

type wrapper[T any] struct {
	Count int
	boxed[T]
}

func wrap[T any](v T) wrapper[T] { return wrapper[T]{Other: v, Count: 1} }

// The type of the literal is a type parameter.
func named[S ~struct {
	Rate float64
	base
	Tags []string
}]() S {
	return S{Name: "core", Rate: 2}
}

type sprite struct {
	sync.Mutex
	image.Point
	time.Duration
}

type large struct {
	Head byte
	wide
}

type wide struct {
	Cells [2000]int
	Last  *int
	Run   func() int
}

var global = outer{ID: next("global"), Tags: []string{"g"}}

var calls []string

func next(label string) int {
	calls = append(calls, label)
	return len(calls)
}

func main() {
	fmt.Printf("one level: %+v\n", middle{Name: "n", Rate: 0.5, ID: 3})
	fmt.Printf("two levels: %+v\n", outer{ID: 7, Name: "own", Rate: 1.5, First: true})
	fmt.Printf("an embedded struct as a promoted key: %+v\n", outer{base: base{1, "b"}, Rate: 4})
	fmt.Printf("a pointer: %+v\n", *(&outer{ID: 8, extra: nil}))
	fmt.Printf("elided: %+v %+v\n", []middle{{ID: 1}, {Name: "x"}}, *map[string]*middle{"k": {ID: 2}}["k"])
	fmt.Printf("as a map's key: %v\n", map[wrapper[int]]string{{Other: 4}: "four"}[wrapper[int]{boxed: boxed[int]{0, 4}}])
	fmt.Printf("generic: %+v %+v %+v\n", wrap("s"), wrapper[float64]{Value: 1}, named[middle]())
	fmt.Printf("anonymous: %+v\n", struct {
		x int
		base
	}{ID: 5, x: 6})

	s := &sprite{Y: 2, Duration: time.Second, X: 1}
	fmt.Println("compiled:", s.Point, s.Duration)

	ordered := outer{ID: next("a"), Name: next("b"), Rate: float64(next("c")), First: next("d") > 0, Tags: []string{fmt.Sprint(next("e"))}}
	fmt.Printf("order: %v %+v %+v\n", calls, ordered, global)

	m := middle{ID: 1, Name: "old", Rate: 9}
	m = middle{ID: int(m.Rate), Rate: float64(m.ID)}
	fmt.Printf("from itself: %+v\n", m)

	l := large{Last: new(3), Head: 1, Cells: [2000]int{1999: 4}, Run: func() int { return m.ID }}
	fmt.Println("large:", l.Head, *l.Last, l.Cells[1999], l.Run())
}
