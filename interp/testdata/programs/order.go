// Order of evaluation, tuple assignment, op-assignment, closures and per-iteration loop variables.
package main

import "fmt"

func t[T any](label string, v T) T { fmt.Print(label, " "); return v }

type node struct {
	value int
	next  *node
}

func (n *node) plus(k int) *node { fmt.Print("plus "); return &node{n.value + k, n} }

func divmod(a, b int) (int, int) { return a / b, a % b }

func swapped(a, b int) (x, y int) { x, y = a, b; return y, x }

func accumulate() (r [2]int) { r[0]++; r[1] = r[0] + 1; return }

func count(first any, rest ...any) string { return fmt.Sprint(first, len(rest), rest) }

func calls() {
	fmt.Println("binary:", t("a", 1)+t("b", 2)*t("c", 3))
	fmt.Println("logic:", t("a", false) && t("b", true) || t("c", true) || t("d", true))
	fmt.Println("callee first:", t("f", func(a, b int) int { return a - b })(t("x", 5), t("y", 3)))
	fmt.Println("chain:", t("recv", &node{}).plus(t("1", 1)).plus(t("2", 2)).value)
	fmt.Println("struct:", node{next: t[*node]("next", nil), value: t("value", 1)})
	fmt.Println("keyed:", []int{2: t("two", 2), 0: t("zero", 0)}, map[int]int{t("k", 1): t("v", 2)})
	s, m := []int{1, 2, 3, 4}, map[string]int{}
	fmt.Println("slice:", t("s", s)[t("lo", 1):t("hi", 2):t("max", 3)])
	t("s", s)[t("i", 0)], t("m", m)[t("k", "k")] = t("x", 10), t("y", 20)
	fmt.Println("assign:", s, m)
	t("s", s)[t("i", 1)] *= t("x", 7)
	t("m", m)[t("k", "k")]++
	*t("p", &s[2]) <<= t("n", 2)
	fmt.Println("once:", s, m)
	_, _ = t("blank", 1), t("too", 2)
	ch := make(chan int, 3)
	t("ch", ch) <- t("v", 1)
	ch <- 2
	ch <- 3
	fmt.Println("receives:", <-ch*100+t("mid", <-ch)*10+<-ch)
	for i := range t("bound", 2) {
		fmt.Print(i, " ")
	}
	for i := t("init", 0); t("cond", i < 2); i += t("post", 1) {
		fmt.Print("body ")
	}
	fmt.Println("spread:", count(divmod(17, 5)))
}

func tuples() {
	a, b, c := 1, 2, 3
	a, b, c = c, a+b, a
	fmt.Println("rotate:", a, b, c)
	i, s := 0, []int{1, 2, 0}
	i, s[i] = 1, 9
	s[0], s[0] = 1, 2
	s[s[2]], s[2] = 5, 1
	fmt.Println("index first:", i, s)
	old := s
	s, s[0] = []int{0}, 42
	fmt.Println("old slice:", s, old)
	p := &node{value: 1}
	q := p
	p, p.value = &node{value: 2}, 3
	fmt.Println("old pointer:", p.value, q.value)
	var prev *node
	for cur := (&node{1, &node{2, &node{3, nil}}}); cur != nil; {
		cur.next, prev, cur = prev, cur, cur.next
	}
	fmt.Println("reversed:", prev.value, prev.next.value, prev.next.next.value)
	x, y := node{value: 1}, node{value: 2}
	px, py := &x, &y
	*px, *py = *py, *px
	fmt.Println("through pointers:", x, y)
	a, b = swapped(a, b+1)
	pa := &a
	a, d := divmod(47, 10)
	fmt.Println("redeclared:", *pa, b, d)
	r := accumulate()
	r = accumulate()
	fmt.Println("fresh result:", r)
	i, old = 2, []int{3, 5, 7}
	for i, old[i] = range []int{10, 20} {
	}
	fmt.Println("range targets:", i, old)
}

func closures() {
	var fs []func() int
	for i := 0; i < 6; i++ {
		fs = append(fs, func() int { i += 10; return i })
		if i%2 == 0 {
			i++
			continue
		}
	}
	for i, get := 0, (func() int)(nil); i < 2; i, get = i+1, func() int { return i } {
		if get != nil {
			fs = append(fs, get)
		}
	}
	var shared int
	for shared = range 2 {
		fs = append(fs, func() int { return shared })
	}
	for _, v := range [][1]int{{7}, {8}} {
		view := v[:]
		fs = append(fs, func() int { return view[0] })
	}
	for n, f := range fs {
		fmt.Println("closure", n, f(), f())
	}
	counter := func(n int) (func(), func() int) {
		return func() { func() { n++ }() }, func() int { return n }
	}
	inc, get := counter(5)
	_, other := counter(0)
	inc()
	inc()
	fmt.Println("counters:", get(), other())
}

func main() {
	calls()
	tuples()
	closures()
}
