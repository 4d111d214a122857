package record

// Every op of every cell is noted, so that must cost far less than the op. An entry is written as a few
// words that hold no pointers, which the collector need not scan, into an array that the next cell uses
// again. Its site is kept once. A loop visits its sites in the same order, so each remembers which one came
// after it, and most entries need no hashing. Entries are decoded only if somebody asks.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
)

// maxWords bounds a stream, at 2 MiB. That is about 40,000 ops.
const maxWords = 1 << 18

// A word has a tag in its low bits, and a number in the rest.
type (
	word int64
	tag  int64
)

const tagBits = 4

const (
	entryTag   tag = iota // the index of a site; its arguments follow
	freeTag               // a Ref
	madeTag               // the Number of an entry, and a Ref in the next word
	failedTag             // the Number of an entry
	refTag                // a Ref, or 0 for nil
	intTag                // the int
	boolTag               // 0 or 1
	floatTag              // nothing; the bits are in the next word
	intsTag               // a length; the ints are in the next words
	listTag               // a length; the items follow
	keywordTag            // an index into values, of its name; the argument follows
	valueTag              // an index into values
)

// A Number identifies an entry while it is being written. No entry has 0.
type Number int32

// A Stream is encoded entries. The zero Stream is empty.
type Stream struct {
	words []word
	// values has the arguments that are not encoded in words.
	values []any
	sites  []*Site
	// Calls counts the entries that are calls. The stream's owner may count more of them than it writes.
	Calls int

	// The rest is only for writing. successors has, for each site, the one that last followed it.
	entries Number
	// valuesBefore counts the values that came before the latest entry.
	valuesBefore int
	indices      map[Site]int32
	successors   []int32
	last         int32
}

// Full reports whether the stream should take no more entries.
func (s *Stream) Full() bool { return len(s.words) >= maxWords }

// Bytes estimates the memory that the stream keeps.
func (s *Stream) Bytes() int { return 8*len(s.words) + 48*len(s.values) + 112*len(s.sites) }

// Take returns what has been written, and empties the stream.
func (s *Stream) Take() Stream {
	taken := Stream{words: slices.Clone(s.words), values: s.values, sites: s.sites, Calls: s.Calls}
	clear(s.indices)
	*s = Stream{words: s.words[:0], indices: s.indices, successors: s.successors[:0]}
	return taken
}

func (s *Stream) put(t tag, n int64) { s.words = append(s.words, word(n<<tagBits|int64(t))) }

// Begin starts an entry, whose arguments must be written next.
func (s *Stream) Begin(site *Site) Number {
	if len(s.sites) == 0 || *s.sites[s.successors[s.last]] != *site {
		index := s.indexOf(site)
		s.successors[s.last] = index
	}
	s.last = s.successors[s.last]
	s.put(entryTag, int64(s.last))
	s.entries++
	s.valuesBefore = len(s.values)
	return s.entries
}

func (s *Stream) indexOf(site *Site) int32 {
	index, known := s.indices[*site]
	if known {
		return index
	}
	if s.indices == nil {
		s.indices = map[Site]int32{}
	}
	index = int32(len(s.sites))
	s.indices[*site] = index
	s.sites = append(s.sites, new(*site))
	s.successors = append(s.successors, index)
	return index
}

// Free writes a whole entry of that kind.
func (s *Stream) Free(r Ref) { s.put(freeTag, int64(r)) }

// Made adds a result to an entry. Other goroutines' entries may have come between them.
func (s *Stream) Made(entry Number, r Ref) {
	s.put(madeTag, int64(entry))
	s.words = append(s.words, word(r))
}

// Failed withdraws an entry, since its call has done nothing. Its arguments are let go of, since wrong
// ones may be any of the user's data.
func (s *Stream) Failed(entry Number) {
	if entry == s.entries {
		clear(s.values[s.valuesBefore:])
	}
	s.put(failedTag, int64(entry))
}

// Ref writes an argument that is a handle, or with 0 one that is nil.
func (s *Stream) Ref(r Ref) { s.put(refTag, int64(r)) }

// List starts an argument whose items are written next.
func (s *Stream) List(length int) { s.put(listTag, int64(length)) }

// Keyword names the argument that is written next.
func (s *Stream) Keyword(name string) { s.keep(keywordTag, name) }

// Value writes an argument that holds no handle.
func (s *Stream) Value(value any) {
	switch v := value.(type) {
	case int:
		if v == int(int32(v)) {
			s.put(intTag, int64(v))
			return
		}
	case bool:
		s.put(boolTag, core.Bool(v).Int)
		return
	case float64:
		s.put(floatTag, 0)
		s.words = append(s.words, word(math.Float64bits(v)))
		return
	case []int:
		s.put(intsTag, int64(len(v)))
		for _, n := range v {
			s.words = append(s.words, word(n))
		}
		return
	case core.Number:
		v.Varies = 0 // which means something only to the trace that is being made
		value = v
	case []float64:
		value = slices.Clone(v)
	case []bool:
		value = slices.Clone(v)
	}
	s.keep(valueTag, value)
}

func (s *Stream) keep(t tag, value any) {
	s.put(t, int64(len(s.values)))
	s.values = append(s.values, value)
}

// A Position is a place between two entries of a stream. The zero Position is its start.
type Position struct {
	words   int
	entries Number
}

// End returns the position after what has been written.
func (s *Stream) End() Position { return Position{words: len(s.words), entries: s.entries} }

var freeSite = &Site{Kind: Free}

// Entries decodes those from a position on, but for the ones that failed. Their Calls count from there.
func (s *Stream) Entries(from Position) []Entry {
	d := decoder{Stream: s, rest: s.words[from.words:]}
	var entries []Entry
	var numbered []int
	numberedAs := func(n int64) *Entry {
		if n <= int64(from.entries) {
			return new(Entry)
		}
		return &entries[numbered[n-int64(from.entries)-1]]
	}
	for calls := 0; len(d.rest) > 0; {
		switch t, n := d.next(); t {
		case entryTag:
			numbered = append(numbered, len(entries))
			entries = append(entries, Entry{Site: s.sites[n], Args: d.arguments(), Calls: calls})
			if s.sites[n].Kind.IsCall() {
				calls++
			}
		case freeTag:
			entries = append(entries, Entry{Site: freeSite, Args: []any{Ref(n)}, Calls: calls})
		case madeTag:
			e := numberedAs(n)
			e.Results = append(e.Results, Ref(d.raw()))
		case failedTag:
			numberedAs(n).Site = nil
		}
	}
	return slices.DeleteFunc(entries, func(e Entry) bool { return e.Site == nil })
}

type decoder struct {
	*Stream
	rest []word
}

func (d *decoder) raw() word {
	w := d.rest[0]
	d.rest = d.rest[1:]
	return w
}

func (w word) tag() tag { return tag(w & (1<<tagBits - 1)) }

func (d *decoder) next() (tag, int64) {
	w := d.raw()
	return w.tag(), int64(w >> tagBits)
}

func (d *decoder) arguments() (args []any) {
	var named core.Keywords
	for len(d.rest) > 0 && d.rest[0].tag() >= refTag {
		if d.rest[0].tag() != keywordTag {
			args = append(args, d.argument())
			continue
		}
		if named == nil {
			named = core.Keywords{}
			args = append(args, named)
		}
		_, index := d.next()
		name, _ := d.values[index].(string) // which is gone if the call failed
		named[name] = d.argument()
	}
	return args
}

func (d *decoder) argument() any {
	switch t, n := d.next(); t {
	case refTag:
		if n == 0 {
			return nil
		}
		return Ref(n)
	case intTag:
		return int(n)
	case boolTag:
		return n != 0
	case floatTag:
		return math.Float64frombits(uint64(d.raw()))
	case intsTag:
		ints := make([]int, n)
		for i := range ints {
			ints[i] = int(d.raw())
		}
		return ints
	case listTag:
		items := make([]any, n)
		for i := range items {
			items[i] = d.argument()
		}
		return items
	default:
		return d.values[n]
	}
}
