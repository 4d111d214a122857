package origin

// A Map does not say which elements are NaNs or infinities, since the buffer itself does. It only
// gives an origin to those that are. So a run may span finite elements, and a buffer whose NaNs all
// have one origin needs no runs at all, however many they are and wherever they lie.

import (
	"cmp"
	"slices"
)

// Run gives an origin to the elements of one class from a position up to another.
type Run struct {
	From, To int
	Origin   *Origin
}

// MaxRuns bounds a Map's runs of each class. The origins of the elements beyond those are presumed.
const MaxRuns = 1 << 14

// Map gives the origins of a buffer's elements. A nil one knows none.
type Map struct{ classes [Classes]layer }

// A layer is the origins of one class: those of its runs, which are in order, and elsewhere rest.
type layer struct {
	runs []Run
	rest *Origin
}

// Uniform returns the map in which all the elements of a class have one origin.
func Uniform(s Sources) *Map {
	if s == (Sources{}) {
		return nil
	}
	m := new(Map)
	for c, o := range s {
		m.classes[c].rest = o
	}
	return m
}

// IsUniform reports whether an element's origin depends only on its class.
func (m *Map) IsUniform() bool {
	return m == nil || len(m.classes[NaN].runs)+len(m.classes[PlusInf].runs)+len(m.classes[MinusInf].runs) == 0
}

// Knows reports whether the map has an origin for some element of a class.
func (m *Map) Knows(c Class) bool {
	return m != nil && (m.classes[c].rest != nil || len(m.classes[c].runs) > 0)
}

// At returns the origin of the element at a position, which is of some class. It is never nil.
func (m *Map) At(c Class, position int) *Origin {
	if m == nil {
		return unknown
	}
	l := &m.classes[c]
	i, _ := slices.BinarySearchFunc(l.runs, position, func(r Run, position int) int { return cmp.Compare(r.To-1, position) })
	switch {
	case i < len(l.runs) && l.runs[i].From <= position:
		return l.runs[i].Origin
	case l.rest != nil:
		return l.rest
	case c == NaN:
		return unknown
	}
	// Infinities are sampled, and the sample may have held only those of the other sign.
	return cmp.Or(Presume(m.classes[PlusInf+MinusInf-c].first()), unknown)
}

// first returns the First of all the layer's origins, or nil.
func (l layer) first() *Origin {
	first := l.rest
	for _, r := range l.runs {
		first = First(first, r.Origin)
	}
	return first
}

// Merged returns a uniform map for a buffer that has the elements of some others, in any order.
// A class that has several origins is presumed to have the first.
func Merged(maps ...*Map) *Map {
	var merged Sources
	for c := range Classes {
		var all []*Origin
		for _, m := range maps {
			if m == nil {
				continue
			}
			for _, r := range m.classes[c].runs {
				all = append(all, r.Origin)
			}
			all = append(all, m.classes[c].rest)
		}
		for _, o := range all {
			merged.Add(c, o)
		}
		if slices.ContainsFunc(all, func(o *Origin) bool { return o != nil && !o.Equal(merged[c]) }) {
			merged[c] = Presume(merged[c])
		}
	}
	return Uniform(merged)
}

// Findings is what has been traced of some elements that were written to a buffer.
type Findings struct {
	// Runs may be in any order. They must not overlap, nor span an element that was not written.
	Runs [Classes][]Run
	// Partial is set for a class of which some elements may not have been traced.
	Partial [Classes]bool
}

// Add takes in those of other elements.
func (f *Findings) Add(other *Findings) {
	for c := range Classes {
		f.Runs[c] = append(f.Runs[c], other.Runs[c]...)
		f.Partial[c] = f.Partial[c] || other.Partial[c]
	}
}

// Overwritten returns the map after some elements have been written. It takes over the findings' runs.
func (m *Map) Overwritten(f *Findings) *Map {
	next := new(Map)
	if m != nil {
		*next = *m
	}
	for c := range Classes {
		slices.SortFunc(f.Runs[c], func(a, b Run) int { return cmp.Compare(a.From, b.From) })
		next.classes[c] = next.classes[c].overwritten(f.Runs[c], f.Partial[c])
	}
	if !next.Knows(NaN) && !next.Knows(PlusInf) && !next.Knows(MinusInf) {
		return nil
	}
	return next
}

func (l layer) overwritten(runs []Run, partial bool) layer {
	var next layer
	switch {
	case partial:
		next = layer{runs: joined(runs, false), rest: Presume(First(layer{runs: runs}.first(), l.first()))}
	case len(runs) == 0:
		return l
	case l.rest == nil: // so there is no element of this class between two runs
		next.runs = joined(overlaid(l.runs, runs), true)
		if len(next.runs) == 1 {
			return layer{rest: next.runs[0].Origin}
		}
	default:
		others := slices.DeleteFunc(overlaid(l.runs, runs), func(r Run) bool { return r.Origin.Equal(l.rest) })
		next = layer{runs: joined(others, false), rest: l.rest}
	}
	if len(next.runs) > MaxRuns {
		next.rest = Presume(next.first())
	}
	next.runs = slices.Clone(next.runs[:min(len(next.runs), MaxRuns)])
	return next
}

// joined makes one run of neighbours that have the same origin. Unless acrossGaps is set, they must touch.
func joined(runs []Run, acrossGaps bool) (fewer []Run) {
	for _, r := range runs {
		if last := len(fewer) - 1; last >= 0 && (acrossGaps || fewer[last].To == r.From) && fewer[last].Origin.Equal(r.Origin) {
			fewer[last].To = r.To
		} else {
			fewer = append(fewer, r)
		}
	}
	return fewer
}

// overlaid returns, in order, the runs above and the parts of those below that they do not cover.
func overlaid(below, above []Run) (all []Run) {
	covered := 0 // the end of the last run from above
	for _, under := range below {
		for ; len(above) > 0 && above[0].From < under.To; above = above[1:] {
			if from := max(under.From, covered); from < above[0].From {
				all = append(all, Run{From: from, To: above[0].From, Origin: under.Origin})
			}
			all = append(all, above[0])
			covered = above[0].To
		}
		if from := max(under.From, covered); from < under.To {
			all = append(all, Run{From: from, To: under.To, Origin: under.Origin})
		}
	}
	return append(all, above...)
}
