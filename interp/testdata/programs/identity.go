// Type identity: typed nil, interface comparison, recursive types, types defined from compiled ones, aliases.
package main

import (
	"bytes"
	"fmt"
	"image"
	"io"
	"net/url"
	"sort"
	"time"
)

type (
	stateFn func(byte) (string, stateFn)
	self    func(self, int) int
	nest    []nest
	trie    map[string]trie
	loop    *loop
	relay   chan relay
	fork    [2]*fork
	chainer interface{ next() chainer }
	ping    struct{ pongs map[string]pong }
	pong    struct {
		pings []ping
		make  func() pong
	}
	countdown int
)

func (c countdown) next() chainer {
	if c == 0 {
		return nil
	}
	return c - 1
}

func outside(c byte) (string, stateFn) {
	if c == '"' {
		return "<", inside
	}
	return ".", outside
}

func inside(c byte) (string, stateFn) {
	if c == '"' {
		return ">", outside
	}
	return string(c), inside
}

func recursive() {
	state, out := stateFn(outside), ""
	for _, c := range []byte(`a"bc"d`) {
		var s string
		s, state = state(c)
		out += s
	}
	var fact self = func(f self, n int) int {
		if n == 0 {
			return 1
		}
		return n * f(f, n-1)
	}
	fmt.Printf("funcs: %s %d %T\n", out, fact(fact, 10), state)
	n, t := nest{nil, {{}, {nil}}}, trie{"a": {"b": nil}}
	t["a"]["c"] = trie{"d": {}}
	fmt.Printf("containers: %v %#v %v %T\n", n, n[1], t, t["a"])
	var p loop
	p = &p
	r, f := make(relay, 1), fork{}
	r <- r
	f[1] = &f
	fmt.Println("cycles:", ***p == p, <-r == r, f[1][1][0] == nil)
	mutual := ping{map[string]pong{"x": {make: func() pong { return pong{pings: make([]ping, 2)} }}}}
	fmt.Printf("mutual: %+v\n", mutual.pongs["x"].make())
	for c := chainer(countdown(2)); c != nil; c = c.next() {
		fmt.Println("chain:", c)
	}
}

type (
	delay   time.Duration
	buffer  bytes.Buffer
	spot    image.Point
	params  url.Values
	source  io.Reader
	span    = time.Duration
	pair    = struct{ X, Y int }
	counter = countdown
)

func (d delay) twice() delay   { return 2 * d }
func (b *buffer) put(s string) { (*bytes.Buffer)(b).WriteString(s) }
func (c counter) Error() string {
	return fmt.Sprint("count ", int(c))
}

func defined() {
	d := delay(time.Second).twice()
	_, stringer := any(d).(fmt.Stringer)
	_, same := any(span(1)).(time.Duration)
	fmt.Printf("delay: %v %T %v %T %v %v\n", d, d, span(d), span(d), stringer, same)
	var b buffer
	b.put("kept")
	_, writer := any(&b).(io.Writer)
	var src source = (*bytes.Buffer)(&b)
	data, _ := io.ReadAll(src)
	fmt.Printf("buffer: %T %T %v %s\n", &b, &src, writer, data)
	s := spot{1, 2}
	var plain pair = s
	(*image.Point)(&s).X = 8
	fmt.Printf("spot: %v %v %T %v\n", s, image.Point(s), plain, image.Point(plain).Add(plain))
	type tagged struct {
		X int `key:"x"`
		Y int
	}
	fmt.Printf("tags ignored: %+v %v\n", tagged(s), any(tagged(s)) == any(s))
	q := params{"k": {"b", "a"}}
	sort.StringSlice(q["k"]).Sort()
	fmt.Printf("params: %s %#v\n", url.Values(q).Encode(), q)
}

type failure struct{ code int }

func (f *failure) Error() string { return fmt.Sprint("failure, nil: ", f == nil) }

func typedNil() *failure { return nil }

func passed() error { return typedNil() }

func localOne() any { type local int; return local(1) }
func localTwo() any { type local int; return local(1) }

func main() {
	recursive()
	defined()
	err := passed()
	fmt.Println("typed nil:", err == nil, err == typedNil(), err.(*failure) == nil, err)
	var none error
	fmt.Println("nil converts:", any(none) == nil, any([]int(nil)) == nil, any(stateFn(nil)) == nil)
	a, b := &failure{1}, &failure{1}
	fmt.Println("pointers:", error(a) == error(b), any(a) == error(a), *a == *b)
	var c chainer = counter(3)
	fmt.Println("across interfaces:", any(c) == any(c.(error)), c == countdown(3), any(c) == 3, c)
	fmt.Printf("locals: %T %T %v %v\n", localOne(), localTwo(), localOne() == localTwo(), localOne() == localOne())
	fmt.Println("unnamed:", any(pair{1, 2}) == any(struct{ X, Y int }{1, 2}), any(byte(1)) == any(uint8(1)), any('a') == any(int32(97)))
	_, isFunc := any(stateFn(inside)).(func(byte) (string, stateFn))
	_, isNamed := any(inside).(stateFn)
	_, isSlice := any(nest{}).([]nest)
	fmt.Println("named or not:", isFunc, isNamed, isSlice)
}
