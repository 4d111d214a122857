// Package pages decides who has which pages of a KV cache, and finds the pages that already hold a prefix.
//
// A full page never changes, so sequences that begin alike share those. One that nobody has any more keeps its
// contents until its place is needed, and the one that has been unused longest goes first.
package pages

import (
	"container/list"
	"encoding/binary"
)

// A Pool has the pages from 1 to its size. It is not safe for concurrent use.
type Pool struct {
	pageSize int
	// pages has an unused entry for page 0.
	pages []page
	// empty lists the pages that hold nothing, and idle those that hold a prefix which nobody has, oldest first.
	empty []int
	idle  list.List
	// byContents is nil if nothing is shared.
	byContents map[contents]int
	prefixes   prefix
}

// A prefix numbers a sequence of whole pages of tokens. No number is used twice, so unlike hashes they never collide.
// The first two are the empty ones.
type prefix uint64

const emptyPrefix, emptyLongPrefix prefix = 0, 1

// contents is all that a full page's keys and values depend on.
type contents struct {
	before prefix
	tokens string
}

type page struct {
	users int
	// prefix is the one that ends with this page, or 0 if the page is not in byContents.
	prefix   prefix
	contents contents
	inIdle   *list.Element
}

// NewPool returns one whose pages are all empty.
func NewPool(size, pageSize int, shares bool) *Pool {
	p := &Pool{pageSize: pageSize, pages: make([]page, size+1), prefixes: emptyLongPrefix}
	for n := size; n > 0; n-- {
		p.empty = append(p.empty, n)
	}
	if shares {
		p.byContents = map[contents]int{}
	}
	return p
}

// Available counts the pages that nobody has.
func (p *Pool) Available() int { return len(p.empty) + p.idle.Len() }

// Used counts the rest.
func (p *Pool) Used() int { return len(p.pages) - 1 - p.Available() }

// Idle counts the available pages that hold a prefix.
func (p *Pool) Idle() int { return p.idle.Len() }

// A List is the pages of one sequence, in order. The zero value has none.
type List struct {
	Pages []int
	// Long says that the sequence has the rotary frequencies of a long one. It may change only while there are no pages.
	Long bool
	// published counts the first pages, which others can find.
	published int
}

// next returns what the first page of a list that is not published holds, once it is full.
func (p *Pool) next(l *List, published []int, tokens []int) contents {
	c := contents{before: emptyPrefix}
	if n := len(published); n > 0 {
		c.before = p.pages[published[n-1]].prefix
	} else if l.Long {
		c.before = emptyLongPrefix
	}
	var text []byte
	for _, id := range tokens[len(published)*p.pageSize:][:p.pageSize] {
		text = binary.AppendUvarint(text, uint64(id))
	}
	c.tokens = string(text)
	return c
}

// Admit gives an empty list pages for all of some tokens, and returns how many of those the pages already hold.
// That is never all, since only reading a token gives logits. It fails, and changes nothing, if fewer than spare pages would be left.
func (p *Pool) Admit(l *List, tokens []int, spare int) (held int, ok bool) {
	var found []int
	needed := (len(tokens) + p.pageSize - 1) / p.pageSize
	for p.byContents != nil && (len(found)+1)*p.pageSize < len(tokens) {
		n, known := p.byContents[p.next(l, found, tokens)]
		if !known {
			break
		}
		found = append(found, n)
		if p.pages[n].users > 0 {
			needed--
		}
	}
	if needed+spare > p.Available() {
		return 0, false
	}
	for _, n := range found {
		p.use(n)
	}
	l.Pages, l.published = found, len(found)
	p.Grow(l, len(tokens))
	return len(found) * p.pageSize, true
}

// Grow adds pages until a list has room for so many tokens, and reports whether there were enough.
func (p *Pool) Grow(l *List, tokens int) bool {
	for len(l.Pages)*p.pageSize < tokens {
		if p.Available() == 0 {
			return false
		}
		if len(p.empty) == 0 {
			p.evict()
		}
		n := p.empty[len(p.empty)-1]
		p.empty = p.empty[:len(p.empty)-1]
		p.use(n)
		l.Pages = append(l.Pages, n)
	}
	return true
}

func (p *Pool) evict() {
	n := p.idle.Remove(p.idle.Front()).(int)
	delete(p.byContents, p.pages[n].contents)
	p.pages[n] = page{}
	p.empty = append(p.empty, n)
}

// Publish is told the tokens that a list's pages now hold, and lets others find the full ones.
// Where another page has the same, the list takes that in place of its own.
func (p *Pool) Publish(l *List, tokens []int) {
	for ; p.byContents != nil && (l.published+1)*p.pageSize <= len(tokens); l.published++ {
		own, c := l.Pages[l.published], p.next(l, l.Pages[:l.published], tokens)
		if other, known := p.byContents[c]; known {
			p.use(other)
			p.leave(own)
			l.Pages[l.published] = other
			continue
		}
		p.prefixes++
		p.pages[own].prefix, p.pages[own].contents = p.prefixes, c
		p.byContents[c] = own
	}
}

// Release empties a list. Its last pages will be evicted first, since a prefix is found from its start.
func (p *Pool) Release(l *List) {
	for i := len(l.Pages) - 1; i >= 0; i-- {
		p.leave(l.Pages[i])
	}
	l.Pages, l.published = nil, 0
}

func (p *Pool) use(n int) {
	page := &p.pages[n]
	page.users++
	if page.inIdle != nil {
		p.idle.Remove(page.inIdle)
		page.inIdle = nil
	}
}

func (p *Pool) leave(n int) {
	page := &p.pages[n]
	page.users--
	switch {
	case page.users > 0:
	case page.prefix == 0:
		p.empty = append(p.empty, n)
	default:
		page.inIdle = p.idle.PushBack(n)
	}
}
