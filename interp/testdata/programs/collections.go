// Every function of slices, maps and cmp, with capacities, zeroed tails and the order of an unstable sort.
package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

type ints []int

type scores map[string]int

type entry struct{ key, seq int }

func byKey(a, b entry) int { return cmp.Compare(a.key, b.key) }

// kept makes results escape, so that capacities do not depend on the compiler's stack buffers.
var kept ints

func edit(label string, f func(ints) ints) {
	s := append(make(ints, 0, 8), 1, 1, 2, 3, 3, 4)
	defer func() {
		if r := recover(); r != nil {
			fmt.Println(label+":", r)
		}
	}()
	kept = f(s)
	fmt.Println(label+":", kept, cap(kept), kept == nil, s[:8])
}

func edits() {
	edit("Clip", slices.Clip)
	edit("Clone", func(s ints) ints { return slices.Clone(s[:5]) })
	edit("Clone nil", func(ints) ints { return slices.Clone(ints(nil)) })
	edit("Clone empty", func(s ints) ints { return slices.Clone(s[:0]) })
	edit("Compact", slices.Compact)
	edit("CompactFunc", func(s ints) ints { return slices.CompactFunc(s, func(a, b int) bool { return a == b+1 }) })
	edit("Concat", func(s ints) ints { return slices.Concat(s, nil, s[:1]) })
	edit("Concat nothing", func(ints) ints { return slices.Concat[ints]() })
	edit("Delete", func(s ints) ints { return slices.Delete(s, 1, 3) })
	edit("Delete range", func(s ints) ints { return slices.Delete(s, 4, 7) })
	edit("DeleteFunc", func(s ints) ints { return slices.DeleteFunc(s, func(n int) bool { return n%2 == 1 }) })
	edit("Grow fits", func(s ints) ints { return slices.Grow(s, 2) })
	edit("Grow", func(s ints) ints { return slices.Grow(s, 13) })
	edit("Grow negative", func(s ints) ints { return slices.Grow(s, -1) })
	edit("Insert fits", func(s ints) ints { return slices.Insert(s, 1, 8, 9) })
	edit("Insert grows", func(s ints) ints { return slices.Insert(s, 1, 7, 8, 9) })
	edit("Insert overlap", func(s ints) ints { return slices.Insert(s, 1, s[4:]...) })
	edit("Insert range", func(s ints) ints { return slices.Insert(s, 7, 0) })
	edit("Repeat", func(s ints) ints { return slices.Repeat(s[1:3], 3) })
	edit("Repeat negative", func(s ints) ints { return slices.Repeat(s, -1) })
	edit("Replace shrinks", func(s ints) ints { return slices.Replace(s, 1, 5, 9) })
	edit("Replace grows", func(s ints) ints { return slices.Replace(s, 0, 1, 6, 7, 8, 9) })
	edit("Replace overlap", func(s ints) ints { return slices.Replace(s, 0, 1, s[3:]...) })
	edit("Reverse", func(s ints) ints { slices.Reverse(s[1:]); return s })
	edit("AppendSeq", func(s ints) ints { return slices.AppendSeq(s, slices.Values(s[2:5])) })
	edit("Chunk", func(s ints) ints { return slices.Collect(slices.Chunk(s, 4))[0] })
	edit("Chunk zero", func(s ints) ints { slices.Chunk(s, 0); return s })
	edit("Collect empty", func(s ints) ints { return slices.Collect(slices.Values(s[:0])) })
	edit("Max empty", func(s ints) ints { return ints{slices.Max(s[:0])} })
	edit("MinFunc empty", func(s ints) ints { return ints{slices.MinFunc(s[:0], cmp.Compare)} })
}

func sorting() {
	order := func(es []entry) (seqs []int) {
		for _, e := range es {
			seqs = append(seqs, e.seq)
		}
		return
	}
	for _, n := range []int{9, 13, 60} {
		es := make([]entry, n)
		for i := range es {
			es[i] = entry{(i*i + 3*i) % 7, i}
		}
		fmt.Println("extremes:", slices.MinFunc(es, byKey), slices.MaxFunc(es, byKey), slices.IsSortedFunc(es, byKey))
		fmt.Println("SortedFunc:", order(slices.SortedFunc(slices.Values(es), byKey)))
		fmt.Println("SortedStableFunc:", order(slices.SortedStableFunc(slices.Values(es), byKey)))
		calls := 0
		slices.SortFunc(es, func(a, b entry) int { calls++; return byKey(b, a) })
		fmt.Println("SortFunc:", calls, order(es))
		slices.SortStableFunc(es, func(a, b entry) int { calls++; return byKey(a, b) })
		at, found := slices.BinarySearchFunc(es, "4", func(e entry, s string) int { return cmp.Compare(strconv.Itoa(e.key), s) })
		fmt.Println("SortStableFunc:", calls, order(es), at, found)
	}
	nan := math.NaN()
	fs := []float64{2, nan, math.Inf(-1), 0.5}
	fmt.Println("NaN:", slices.Min(fs), slices.Max(fs), slices.Contains(fs, nan), slices.Equal(fs, fs), slices.Compare(fs, fs), slices.IsSorted(fs))
	slices.Sort(fs)
	at, found := slices.BinarySearch(fs, nan)
	fmt.Println("Sort:", fs, slices.IsSorted(fs), at, found)
	fmt.Println("cmp:", cmp.Compare(nan, nan), cmp.Compare(nan, -1), cmp.Less(nan, 0), cmp.Less(0, nan), cmp.Less("a", "b"))
	fmt.Println("Or:", cmp.Or("", "x", "y"), cmp.Or[int](), cmp.Or(entry{}, entry{0, 1}), cmp.Or[any](nil, 0, 1))
}

func main() {
	edits()
	sorting()
	s, words := ints{1, 2, 2, 5}, []string{"1", "2", "2", "5"}
	matches := func(n int, w string) bool { return strconv.Itoa(n) == w }
	fmt.Println("search:", slices.Index(s, 2), slices.Index(s, 9), slices.IndexFunc(s, func(n int) bool { return n > 2 }), slices.ContainsFunc(words, func(w string) bool { return w == "" }))
	fmt.Println(slices.BinarySearch(s, 3))
	fmt.Println("compare:", slices.Equal(ints{}, nil), slices.EqualFunc(s, words, matches), slices.Compare(s, s[:2]), slices.CompareFunc(s, words, func(n int, w string) int { return 7 * (n - len(w)) }))
	for i, w := range slices.Backward(words) {
		if i == 1 {
			break
		}
		fmt.Println("Backward:", i, w)
	}
	m := scores{"a": 1, "b": 2, "c": 3}
	clone := maps.Clone(m)
	maps.DeleteFunc(clone, func(k string, v int) bool { return k == "a" || v == 3 })
	fmt.Printf("Clone: %T %v %v %v %T\n", clone, clone, m, maps.Clone(scores(nil)) == nil, slices.Clone(s))
	maps.Copy(clone, map[string]int{"b": 20, "z": 26})
	maps.Insert(m, maps.All(clone))
	fmt.Println("Insert:", slices.Sorted(maps.Keys(m)), slices.Sorted(maps.Values(m)))
	byIndex := maps.Collect(slices.All(words))
	fmt.Println("Collect:", byIndex, maps.EqualFunc(maps.Collect(slices.All(s)), byIndex, matches), maps.Equal(m, clone), maps.Equal(scores{}, scores(nil)))
	fmt.Printf("iterators: %T %T %q\n", maps.All(m), slices.Chunk(s, 1), slices.Sorted(strings.FieldsSeq("c a b")))
}
