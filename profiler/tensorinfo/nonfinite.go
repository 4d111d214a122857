package tensorinfo

// This file finds a tensor's NaNs and infinities by their indices, and reports where each came from.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// Finding is one element that is a NaN or an infinity.
type Finding struct {
	Index  []int  `json:"index"`
	Value  Number `json:"value"`
	Origin Origin `json:"origin"`
	// Text says all that in a sentence or two.
	Text string `json:"text"`
}

// Origin is where a NaN or an infinity was first made.
type Origin struct {
	// Kind is "computed" by an op, "literal" for a number that an op was given, "data" that the host sent, or "unknown".
	Kind string `json:"kind"`
	// Op, At, Module and Backward are the op's or the transfer's, and Cell is the one that was running.
	Op       string `json:"op,omitempty"`
	At       string `json:"at,omitempty"`
	Module   string `json:"module,omitempty"`
	Backward bool   `json:"backward,omitempty"`
	Cell     string `json:"cell,omitempty"`
	// Step is the arithmetic that made one such element, as "log(-0.5)".
	Step string `json:"step,omitempty"`
	// Presumed is set if this very element was not traced, and is taken to be like others that were.
	Presumed bool `json:"presumed"`
	// Infinity is set for a NaN that was computed from one.
	Infinity *Origin `json:"infinity,omitempty"`
}

func describeOrigin(o *origin.Origin) Origin {
	r := Origin{Kind: o.Kind.String(), Cell: o.Cell, Step: o.Step(), Presumed: o.Presumed}
	if s := o.Site; s != nil {
		r.Op, r.At, r.Module, r.Backward = s.Op, s.At.String(), s.Module, s.Backward
	}
	if o.Infinity != nil {
		r.Infinity = new(describeOrigin(o.Infinity))
	}
	return r
}

// Search asks for the next NaN or infinity, in row-major order. After the last comes the first again.
type Search struct {
	// Infinity asks for one of those, and not for a NaN.
	Infinity bool `json:"infinity"`
	// After is an index, or empty to search from the start.
	After []int `json:"after"`
}

// A finder goes through a tensor's elements, or a complex one's parts. Of a dimension that only repeats them, it takes index 0.
type finder struct {
	elements
	rank   int
	pinned *inspect.Pinned
}

func newFinder(e elements, p *inspect.Pinned) *finder {
	f := &finder{elements: e, rank: len(e.Dims), pinned: p}
	f.Layout = e.Parts()
	f.Dims = slices.Clone(f.Dims)
	for d, stride := range f.Strides {
		if stride == 0 {
			f.Dims[d] = min(f.Dims[d], 1)
		}
	}
	return f
}

// each calls visit with every NaN, or every infinity, and its number in row-major order, until that returns false.
func (f *finder) each(infinity bool, visit func(number int, x float64) bool) error {
	seen, more := 0, true
	for values := range f.pieces {
		for i, x := range values {
			if c, nonFinite := origin.ClassOf(x); more && nonFinite && (c != origin.NaN) == infinity {
				more = visit(seen+i, x)
			}
		}
		seen += len(values)
		if !more || seen > f.visitLimit() {
			break
		}
	}
	return f.stop()
}

func (f *finder) originOf(number int, x float64) *origin.Origin {
	position := f.First
	for d, n := range slices.Backward(f.Dims) {
		position += number % n * f.Strides[d]
		number /= n
	}
	c, _ := origin.ClassOf(x)
	return f.pinned.Origin(c, position)
}

func (f *finder) finding(number int, x float64) Finding {
	o, index := f.originOf(number, x), indexOf(number, f.Dims)[:f.rank]
	subject := fmt.Sprint("The ", x)
	if f.rank > 0 {
		subject += " at " + spellIndex(index)
	}
	return Finding{Index: index, Value: Number(x), Origin: describeOrigin(o), Text: o.Sentence(subject) + "."}
}

// indexOf returns the index of an element, given its number in row-major order.
func indexOf(number int, dims []int) []int {
	index := make([]int, len(dims))
	for d, n := range slices.Backward(dims) {
		index[d], number = number%n, number/n
	}
	return index
}

func spellIndex(index []int) string { return strings.ReplaceAll(fmt.Sprint(index), " ", ", ") }

// maxOrigins is the most that a report lists, and maxCompared the most elements whose origins it compares for that.
const maxOrigins, maxCompared = 3, 1 << 20

// firstOfEachOrigin returns the first NaN, or infinity, and then the first that is certain to come from each other line or op.
func (f *finder) firstOfEachOrigin(infinity bool) (found []Finding, err error) {
	var listed []*origin.Origin
	compared := 0
	err = f.each(infinity, func(number int, x float64) bool {
		o := f.originOf(number, x)
		isListed := slices.ContainsFunc(listed, func(known *origin.Origin) bool {
			return known.Site == o.Site || o.Presumed || known.Site != nil && o.Site != nil && known.Site.At == o.Site.At && known.Site.Op == o.Site.Op
		})
		if !isListed {
			listed = append(listed, o)
			found = append(found, f.finding(number, x))
		}
		compared++
		return len(found) < maxOrigins && compared < maxCompared
	})
	return found, err
}

// next returns nil if the tensor has nothing of the kind.
func (f *finder) next(s Search) (*Finding, error) {
	after := -1
	if len(s.After) > 0 {
		if len(s.After) != f.rank {
			return nil, fmt.Errorf("the index %v does not have one entry for each dimension of %v", s.After, f.pinned.Type)
		}
		strides := ir.Strides(f.Dims)
		after = strides[f.rank-1] - 1 // which passes the other part of a complex element
		for d, i := range s.After {
			after += max(min(i, f.Dims[d]-1), 0) * strides[d]
		}
	}
	var found *Finding
	err := f.each(s.Infinity, func(number int, x float64) bool {
		if found == nil || number > after {
			found = new(f.finding(number, x))
		}
		return number <= after
	})
	return found, err
}
