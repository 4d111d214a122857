// Graph searches: A* and Dijkstra over container/heap, and a topological sort.
package main

import (
	"cmp"
	"container/heap"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

type visit[N any] struct {
	node        N
	rank, index int
}

type queue[N any] []*visit[N]

func (q queue[N]) Len() int           { return len(q) }
func (q queue[N]) Less(i, j int) bool { return q[i].rank < q[j].rank }

func (q queue[N]) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *queue[N]) Push(x any) {
	v := x.(*visit[N])
	v.index, *q = len(*q), append(*q, v)
}

func (q *queue[N]) Pop() any {
	last := (*q)[len(*q)-1]
	*q, last.index = (*q)[:len(*q)-1], -1
	return last
}

type graph[N comparable] interface{ edges(N) iter.Seq2[N, int] }

func shortest[N comparable](g graph[N], from, to N, guess func(N) int) (path []N, total, expanded int) {
	cost, parent, open := map[N]int{from: 0}, map[N]N{}, map[N]*visit[N]{}
	q := &queue[N]{{node: from}}
	for ; q.Len() > 0; expanded++ {
		at := heap.Pop(q).(*visit[N]).node
		if at == to {
			for ok := true; ok; at, ok = parent[at] {
				path = append(path, at)
			}
			slices.Reverse(path)
			return path, cost[to], expanded
		}
		for next, step := range g.edges(at) {
			if old, seen := cost[next]; seen && old <= cost[at]+step {
				continue
			}
			cost[next], parent[next] = cost[at]+step, at
			if v, rank := open[next], cost[next]+guess(next); v != nil && v.index >= 0 {
				v.rank = rank
				heap.Fix(q, v.index)
			} else {
				open[next] = &visit[N]{node: next, rank: rank}
				heap.Push(q, open[next])
			}
		}
	}
	return nil, -1, expanded
}

type cell struct{ row, col int8 }

type maze [][]byte

func (m maze) edges(c cell) iter.Seq2[cell, int] {
	return func(yield func(cell, int) bool) {
		for _, d := range [...]cell{{0, 1}, {1, 0}, {0, -1}, {-1, 0}} {
			n := cell{c.row + d.row, c.col + d.col}
			if uint(n.row) >= uint(len(m)) || uint(n.col) >= uint(len(m[0])) || m[n.row][n.col] == '#' {
				continue
			}
			if !yield(n, cmp.Or(strings.IndexByte(".123456789", m[n.row][n.col]), 1)) {
				return
			}
		}
	}
}

type network map[string]map[string]int

func (n network) edges(from string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for _, to := range slices.Sorted(maps.Keys(n[from])) {
			if !yield(to, n[from][to]) {
				break
			}
		}
	}
}

func (n network) sorted(root string) (order []string, err error) {
	const active, finished = 1, 2
	state := map[string]uint8{}
	var walk func(...string) error
	walk = func(trail ...string) error {
		at := trail[len(trail)-1]
		switch state[at] {
		case active:
			return fmt.Errorf("cycle %s", strings.Join(trail, ">"))
		case 0:
			state[at] = active
			for next := range n.edges(at) {
				if err := walk(append(trail, next)...); err != nil {
					return err
				}
			}
			state[at], order = finished, append(order, at)
		}
		return nil
	}
	err = walk(root)
	return
}

func main() {
	var m maze
	for row := range strings.FieldsSeq("....#....... .##.#.####.. .#..9....#.. .#.####3.#.# ...#.....#.. .#...###.2..") {
		m = append(m, []byte(row))
	}
	goal := cell{5, 11}
	_, cost, expanded := shortest(m, cell{}, goal, func(cell) int { return 0 })
	fmt.Println("dijkstra:", cost, expanded)
	path, cost, expanded := shortest(m, cell{}, goal, func(c cell) int { return int(goal.row - c.row + goal.col - c.col) })
	fmt.Println("a star:", cost, expanded, path)
	for _, c := range path {
		m[c.row][c.col] = '*'
	}
	for i, row := range m {
		fmt.Printf("row %d: %s\n", i, row)
	}
	n := network{"a": {"b": 7, "c": 2, "e": 20}, "b": {"d": 1}, "c": {"b": 3, "d": 8}, "d": {"e": 2}}
	for _, to := range []string{"a", "b", "d", "e", "z"} {
		path, cost, expanded := shortest(n, "a", to, func(string) int { return 0 })
		fmt.Println("to", to, path, cost, expanded)
	}
	for range 2 {
		order, err := n.sorted("a")
		fmt.Println("topological:", order, err)
		n["e"] = map[string]int{"c": 1}
	}
}
