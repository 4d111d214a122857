// Generics: inference, constraints, generic types and aliases, local types, type switches and instance names.
package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

type number interface {
	~int | ~int64 | ~uint8 | ~float32 | ~float64
}

type celsius float64

func (c celsius) String() string { return strconv.FormatFloat(float64(c), 'f', 1, 64) + "C" }

func mean[T number](xs ...T) (sum T) {
	for _, x := range xs {
		sum += x
	}
	return sum / T(len(xs))
}

func convert[To, From number](v From) To { return To(v) }

func doubled[T interface {
	number
	fmt.Stringer
}](v T) string {
	return (v * 2).String() + " " + T.String(v)
}

func apply[S ~[]E, E, R any](s S, f func(E) R) (out []R) {
	for _, e := range s {
		out = append(out, f(e))
	}
	return
}

func identity[T any](v T) T { return v }

func ends[T ~string | ~[]byte](v T) (T, byte, string) { return v[1:], v[0], string(v) }

type pair[K comparable, V any] struct {
	Key K
	Val V
}

func (p pair[A, _]) key() A { return p.Key }

type (
	keyed[V any]      = pair[string, V]
	set[T comparable] = map[T]bool
	stream[T any]     func() (T, stream[T])
	stack[T any]      []T
)

func (s *stack[T]) push(v T) *stack[T] { *s = append(*s, v); return s }

func (s stack[T]) String() string { return fmt.Sprintf("stack of %d %T", len(s), *new(T)) }

type history struct{ stack[celsius] }

func from[T number](n T) stream[T] { return func() (T, stream[T]) { return n, from(n + 1) } }

type adder[A adder[A]] interface{ add(A) A }

type path string

func (p path) add(q path) path { return p + "/" + q }

func (p *path) parse(s string) { *p = path(strings.ToLower(s)) }

func fold[A adder[A]](first A, rest ...A) A {
	for _, v := range rest {
		first = first.add(v)
	}
	return first
}

func parsed[T any, P interface {
	*T
	parse(string)
}](s string) (v T) {
	P(&v).parse(s)
	return v
}

func local[T any](v T) any {
	type wrap struct{ v T }
	return wrap{v}
}

func marker[T any]() any { type mark struct{}; return mark{} }

func classify[T any](v any) string {
	switch v.(type) {
	case T:
		return "T"
	case []T, *T:
		return "made of T"
	case int:
		return "int"
	case pair[string, T]:
		return "pair"
	}
	return "other"
}

func zero[T any]() { var v T; fmt.Printf("zero: %T %#v %v\n", &v, v, any(v) == nil) }

func equal[T comparable](a, b T) (result any) {
	defer func() {
		if r := recover(); r != nil {
			result = r
		}
	}()
	return a == b
}

func main() {
	fmt.Println("mean:", mean(1, 2), mean(1, 2.0), mean[uint8](200, 100), mean(celsius(1), 2), mean(time.Second, time.Minute))
	fmt.Println("convert:", convert[uint8](300+len(path("").add(""))), convert[int](celsius(-2.7)), convert[float32](1<<24+1))
	fmt.Println("methods:", doubled(celsius(4)), doubled(time.Hour), doubled(time.March))
	var same func(path) path = identity
	fmt.Println("inferred:", apply([]int{1, 2}, strconv.Itoa), apply(stack[path]{"a"}, identity), same("s"), apply([]celsius{1}, celsius.String))
	fmt.Println(ends(path("abc")))
	fmt.Println(ends([]byte("abc")))
	p := keyed[[]int]{"k", []int{1}}
	fmt.Printf("alias: %T %+v %v %T\n", p, p, pair[string, []int].key(p), set[path]{})
	fmt.Printf("nested: %T\n", pair[pair[int, path], map[string]*stack[time.Duration]]{})
	fmt.Printf("arguments: %T %T %T\n", stack[any]{}, stack[func(byte) error]{}, stack[struct{ A rune }]{})
	var h history
	push := h.push
	push(1).push(2)
	fmt.Println("embedded:", h, h.stack[1], new(stack[path]).push("x"))
	a, next := from[uint8](255)()
	b, _ := next()
	fmt.Printf("stream: %v %v %T\n", a, b, next)
	fmt.Println("constraints:", fold[path]("a", "b", "c"), parsed[path]("UP"))
	fmt.Printf("local: %T %+v %T\n", local(1), local("s"), marker[path]())
	fmt.Println("local identity:", local(1) == local(1), marker[int]() == marker[int](), marker[int]() == marker[path]())
	for _, v := range []any{1, celsius(1), []int{}, keyed[int]{}, nil} {
		fmt.Println("classify:", classify[int](v), classify[fmt.Stringer](v), classify[any](v))
	}
	zero[*path]()
	zero[error]()
	zero[[2]keyed[bool]]()
	zero[set[int]]()
	fmt.Println("equal:", equal(keyed[int]{}, keyed[int]{}), equal[any](1, 1.0), equal[any](p, p))
}
