// A generic B-tree with an LRU cache in front of it.
package main

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
)

const maxItems = 3

type item[K cmp.Ordered, V any] struct {
	key   K
	value V
}

type page[K cmp.Ordered, V any] struct {
	items []item[K, V]
	kids  []*page[K, V]
}

func (p *page[K, V]) find(key K) (int, bool) {
	return slices.BinarySearchFunc(p.items, key, func(it item[K, V], k K) int { return cmp.Compare(it.key, k) })
}

func (p *page[K, V]) split(i int) {
	const mid = maxItems / 2
	left := p.kids[i]
	right := &page[K, V]{items: slices.Clone(left.items[mid+1:])}
	if left.kids != nil {
		left.kids, right.kids = left.kids[:mid+1:mid+1], left.kids[mid+1:]
	}
	p.items, p.kids = slices.Insert(p.items, i, left.items[mid]), slices.Insert(p.kids, i+1, right)
	left.items = left.items[:mid]
}

func (p *page[K, V]) walk(yield func(K, V) bool) bool {
	for i, it := range p.items {
		if p.kids != nil && !p.kids[i].walk(yield) || !yield(it.key, it.value) {
			return false
		}
	}
	return p.kids == nil || p.kids[len(p.items)].walk(yield)
}

func (p page[_, _]) String() string {
	if p.kids == nil {
		return fmt.Sprint(len(p.items))
	}
	return fmt.Sprint(p.kids)
}

type btree[K cmp.Ordered, V any] struct{ page[K, V] }

func (t *btree[K, V]) put(key K, value V) {
	if len(t.items) == maxItems {
		t.page = page[K, V]{kids: []*page[K, V]{new(t.page)}}
		t.split(0)
	}
	for p := &t.page; ; {
		switch i, found := p.find(key); {
		case found:
			p.items[i].value = value
			return
		case p.kids == nil:
			p.items = slices.Insert(p.items, i, item[K, V]{key, value})
			return
		case len(p.kids[i].items) == maxItems:
			p.split(i)
		default:
			p = p.kids[i]
		}
	}
}

func (t *btree[K, V]) get(key K) (_ V, _ bool) {
	for p := &t.page; ; {
		i, found := p.find(key)
		if found {
			return p.items[i].value, true
		} else if p.kids == nil {
			return
		}
		p = p.kids[i]
	}
}

func (t *btree[K, V]) all() iter.Seq2[K, V] { return func(yield func(K, V) bool) { t.walk(yield) } }

type link[K comparable, V any] struct {
	prev, next *link[K, V]
	key        K
	value      V
}

func (l *link[K, V]) unlink() { l.prev.next, l.next.prev = l.next, l.prev }

type cache[K comparable, V any] struct {
	root  link[K, V]
	index map[K]*link[K, V]
	load  func(K) (V, bool)
	stats struct{ hits, misses, evictions int }
}

func newCache[K comparable, V any](load func(K) (V, bool)) *cache[K, V] {
	c := cache[K, V]{index: map[K]*link[K, V]{}, load: load}
	c.root.prev, c.root.next = &c.root, &c.root
	return &c
}

func (c *cache[K, V]) get(key K) (value V, ok bool) {
	l, ok := c.index[key]
	if ok {
		c.stats.hits++
		l.unlink()
	} else {
		c.stats.misses++
		if value, ok = c.load(key); !ok {
			return
		}
		if oldest := c.root.prev; len(c.index) == 3 {
			oldest.unlink()
			delete(c.index, oldest.key)
			c.stats.evictions++
		}
		l = &link[K, V]{key: key, value: value}
		c.index[key] = l
	}
	l.prev, l.next = &c.root, c.root.next
	l.prev.next, l.next.prev = l, l
	return l.value, true
}

type word string

func main() {
	var numbers btree[uint8, [2]int]
	for i, key := 0, uint8(1); i < 60; i, key = i+1, key*37+11 {
		numbers.put(key%50, [2]int{i, int(key)})
		if i%12 == 11 {
			fmt.Println("shape:", numbers)
		}
	}
	for k, v := range numbers.all() {
		if k > 12 {
			break
		}
		fmt.Println("entry:", k, v)
	}
	var counts btree[word, int]
	for w := range strings.FieldsSeq("a rose is a rose and a leaf is not a rose at all") {
		n, _ := counts.get(word(w))
		counts.put(word(w), n+1)
	}
	fmt.Printf("root: %T %+v\n", counts, counts.items)
	c := newCache(counts.get)
	for _, w := range []word{"a", "rose", "a", "thorn", "is", "leaf", "rose", "is", "a"} {
		n, ok := c.get(w)
		var recent []word
		for l := c.root.next; l != &c.root; l = l.next {
			recent = append(recent, l.key)
		}
		fmt.Printf("get %s: %d %v %v %+v\n", w, n, ok, recent, c.stats)
	}
}
