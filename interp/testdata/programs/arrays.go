// Arrays and slices: value semantics, pointers to arrays, aliasing, growth, copy and conversions.
package main

import "fmt"

type vec [3]int

func (v vec) doubled() vec {
	for i := range v {
		v[i] *= 2
	}
	return v
}

func (v *vec) bump() { v[0]++ }

type board struct {
	cells [2]vec
	notes []string
}

var grid [200][200]int32

// escaped holds slices on the heap, where growth does not depend on the compiler's stack buffers.
var escaped any

func growth[T any](label string, n int) {
	s := make([]T, 1)
	var zero T
	fmt.Print("growth ", label, ":")
	for range n {
		old := cap(s)
		s = append(s, zero)
		escaped = s
		if cap(s) != old {
			fmt.Print(" ", cap(s))
		}
	}
	fmt.Println()
}

func values() {
	a := vec{1, 2, 3}
	b, p, view := a, &a, a[:]
	var boxed any = a
	a.bump()
	fmt.Println("copies:", a, b, *p, view, boxed, a.doubled(), a == b, boxed == b)
	a = vec{7, 8, 9}
	fmt.Println("assigned in place:", view, p[1], p[1:], len(p))
	a = vec{a[2], a[1], a[0]}
	fmt.Println("literal reads old value:", a)
	a = vec{1: a[0]}
	fmt.Println("literal zeroes the rest:", a)
	for i, v := range b {
		b[2] = 100 + i
		fmt.Println("range copy:", v)
	}
	for i, v := range &b {
		b[2] = 200 + i
		fmt.Println("range pointer:", v)
	}
	var none *vec
	for i := range none {
		fmt.Println("nil pointer:", i, len(none))
	}
	x := board{notes: []string{"shared"}}
	y := x
	y.cells[1].bump()
	y.notes[0] = "changed"
	y.cells[0], y.cells[1] = y.cells[1], y.cells[0]
	fmt.Println("nested:", x, y)
	queue := make(chan vec, 1)
	queue <- b
	table := map[int]vec{0: b}
	list := append([]vec(nil), b, b)
	b[0], list[1][0] = -1, -2
	fmt.Println("stored:", <-queue, table[0][0], list)
	fmt.Println("keyed:", [...]string{3: "d", "e", 1: "b"}, len([]int{9: 1}), *[]*vec{{1}}[0], [0]int{} == [0]int{})
	for range 2 {
		var fresh [2]int
		fresh[0]++
		fmt.Println("zeroed again:", fresh)
	}
}

func aliasing() {
	base := []int{0, 1, 2, 3, 4, 5}
	mid, capped := base[1:3], base[1:3:3]
	mid, capped = append(mid, 30), append(capped, 99)
	capped[0] = -1
	fmt.Println("append:", base, mid, capped, cap(mid), mid[:5], cap(base[6:]), cap(base[2:3:5]))
	fmt.Println("overlap right:", copy(base[1:], base), base)
	fmt.Println("overlap left:", copy(base, base[3:]), base)
	cut := append(base[:1], base[2:]...)
	fmt.Println("delete:", cut, base)
	first := &base[0]
	base = append(base, 6)
	*first = 77
	clear(base[4:])
	fmt.Println("moved:", base, cut[0])
	var null []int
	fmt.Println("nil:", null[:0] == nil, append(null, null...) == nil, []int{} == nil, base[:0] == nil, copy(null, base))
	s := []int{1, 2, 3}
	for i, v := range s {
		s[2] = 10 * (i + 1)
		s = append(s[:len(s):len(s)], v)
	}
	fmt.Println("range header once:", s)
	value, pointer := vec(s), (*[2]int)(s[1:])
	pointer[0], value[0] = -5, -6
	fmt.Println("to array:", s, value, *pointer, (*[0]int)(null) == nil, (*[0]int)(s) == nil, [0]int(null))
	set := func(xs ...int) bool { clear(xs); return xs == nil }
	set(s[:2]...)
	fmt.Println("variadic:", set(s[2], s[3]), set(), s)
}

func main() {
	values()
	aliasing()
	for i := 0; i < len(grid); i += 3 {
		for j := 0; j < len(grid[i]); j += 3 {
			grid[i][j] += int32(i ^ j)
		}
	}
	saved, row, live := grid, grid[3], &grid[3]
	grid[3][6] = -1
	fmt.Println("grid:", saved[3][6], row[6], live[6], saved == grid, saved[6] == grid[6], grid[198][:4])
	grid = [200][200]int32{}
	fmt.Println("grid reset:", live[6])
	growth[byte]("byte", 600)
	growth[int]("int", 1500)
	growth[string]("string", 200)
	growth[[3]int16]("six bytes", 200)
	growth[board]("board", 80)
	growth[*vec]("pointer", 300)
	growth[any]("interface", 100)
	growth[struct{}]("empty", 4)
}
