// Maps: struct, array, pointer, interface and NaN keys, updates in place, deletion during range and clear.
package main

import (
	"fmt"
	"math"
	"sort"
)

type point struct{ x, y int }

type twin struct{ x, y int }

type id int

func (i id) String() string { return fmt.Sprintf("id%d", int(i)) }

type tagged struct {
	name  string
	value any
	where [2]point
}

type set map[string]struct{}

func (s set) add(keys ...string) set {
	for _, k := range keys {
		s[k] = struct{}{}
	}
	return s
}

func keys() {
	byPoint := map[point]string{{1, 2}: "a", {0, 5}: "b"}
	k := point{1, 2}
	byPoint[k] += "!"
	k.x = 9
	fmt.Println("struct:", byPoint, byPoint[k] == "")
	byArray := map[[2]string]int{{"a", "bc"}: 1, {"ab", "c"}: 2}
	fmt.Println("array:", byArray, byArray[[2]string{"ab", "c"}])
	p, q := &point{}, &point{}
	byPointer := map[*point]int{p: 1, q: 2, nil: 3}
	p.x = 4
	fmt.Println("pointer:", byPointer[p], byPointer[q], byPointer[nil], byPointer[&point{}])
	mixed := []any{1, int8(1), id(1), 1.0, "1", point{1, 1}, twin{1, 1}, struct{ x, y int }{1, 1}, nil, (*point)(nil), (*twin)(nil), [1]any{1}, [1]any{id(1)}}
	byAny := map[any]int{}
	for i, k := range mixed {
		byAny[k] = i
	}
	for _, k := range mixed {
		fmt.Printf("interface %T: %d\n", k, byAny[k])
	}
	fmt.Println("constant keys:", len(byAny), byAny[id(1)], byAny[1.0], byAny[nil], byAny[point{1, 1}])
	byStringer := map[fmt.Stringer]int{id(2): 20}
	byStringer[id(2)]++
	fmt.Println("stringer:", byStringer, map[id]id{3: 4, 1: 2})
	deep := map[tagged]bool{{"n", point{1, 2}, [2]point{1: {3, 4}}}: true}
	fmt.Println("deep:", deep[tagged{"n", point{1, 2}, [2]point{{}, {3, 4}}}], deep[tagged{"n", twin{1, 2}, [2]point{{}, {3, 4}}}])
}

func floats() {
	nan := math.NaN()
	m := map[float64]int{}
	m[nan] = 1
	m[nan] += 2
	m[0] = 10
	m[math.Copysign(0, -1)]++
	_, found := m[nan]
	delete(m, nan)
	total := 0
	for _, v := range m {
		total += v
	}
	fmt.Println("nan:", len(m), found, total, m[0])
	clear(m)
	fmt.Println("cleared:", len(m), m == nil)
}

func main() {
	keys()
	floats()
	var null map[string][]int
	v, ok := null["x"]
	delete(null, "x")
	clear(null)
	for range null {
		fmt.Println("unreachable")
	}
	fmt.Println("nil:", v == nil, ok, len(null), null)
	groups := map[int][]string{}
	nested := map[bool]map[byte]int{true: {}, false: {}}
	for _, w := range []string{"go", "is", "fun", "and", "fast"} {
		groups[len(w)] = append(groups[len(w)], w)
		nested[len(w)%2 == 0][w[0]]++
	}
	groups[2][0] = "GO"
	fmt.Println("groups:", groups, nested)
	values, pointers := map[string]point{"a": {1, 2}}, map[string]*point{"a": {1, 2}}
	copied := values["a"]
	copied.x, pointers["a"].x = 5, 5
	fmt.Println("elements:", values, *pointers["a"], values["none"].y)
	values["a"], values["b"] = values["b"], values["a"]
	var slots [2]any
	slots[0], slots[1] = values["b"]
	fmt.Println("swap:", values, slots)
	squares := make(map[int]int, 4)
	for i := range 40 {
		squares[i] = i * i
	}
	var kept []*int
	for k, v := range squares {
		if k%9 != 0 {
			delete(squares, k)
			continue
		}
		kept = append(kept, &v)
	}
	sort.Slice(kept, func(i, j int) bool { return *kept[i] < *kept[j] })
	fmt.Println("filtered:", squares, *kept[1], *kept[4])
	visits := 0
	for range squares {
		visits++
		clear(squares)
	}
	s := set{}.add("b", "a", "b")
	alias := s
	alias.add("c")
	fmt.Printf("set: %d %v %T %#v\n", visits, s, s, set(nil))
}
