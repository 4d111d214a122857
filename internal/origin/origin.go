// Package origin records where NaNs and infinities come from. An Origin is the op that first made
// one, and a Map gives the Origin of each that a buffer holds. Both are immutable, and hold no buffer.
package origin

import (
	"cmp"
	"math"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Class is a kind of number that is not finite.
type Class int

// The classes, and their number.
const (
	NaN Class = iota
	PlusInf
	MinusInf
	Classes
)

// ClassOf returns false for a finite number.
func ClassOf(x float64) (c Class, nonFinite bool) {
	switch {
	case math.Abs(x) <= math.MaxFloat64:
		return 0, false
	case x > 0:
		return PlusInf, true
	case x < 0:
		return MinusInf, true
	}
	return NaN, true
}

// Kind says how a NaN or an infinity came to be.
type Kind int

const (
	// Unknown is for one that was made where nothing could watch.
	Unknown Kind = iota
	// Computed ones are the result of an op's arithmetic.
	Computed
	// Literal ones were given to an op as a number, or are a constant of its formula, as a mask's −Inf is.
	Literal
	// Data ones were among the values that the host sent.
	Data
)

// String gives "unknown", "computed", "literal" or "data".
func (k Kind) String() string { return [...]string{"unknown", "computed", "literal", "data"}[k] }

// Origin is the event that first made a NaN or an infinity.
type Origin struct {
	Kind Kind
	// Site is the op or the transfer, and Cell the one that was running. Site is nil if Kind is Unknown.
	Site *event.Site
	Cell string
	// Order and then Node place it among all origins in time.
	Order, Node int

	// Prim is the step of a Computed op that made it, or 0. Operands has one element's, if Prim is elementwise.
	Prim     ir.Prim
	Operands []float64
	// Infinity is set for a NaN that was computed from one, and is its origin.
	Infinity *Origin

	// Presumed is set if the element was not traced all the way, and is taken to share the origin of others that were.
	Presumed bool
}

var unknown = &Origin{Kind: Unknown}

// Equal reports whether two origins, either of which may be nil, are the same event and equally sure.
func (o *Origin) Equal(p *Origin) bool {
	if o == p || o == nil || p == nil {
		return o == p
	}
	return o.Site == p.Site && o.Order == p.Order && o.Node == p.Node && o.Presumed == p.Presumed && o.Infinity.Equal(p.Infinity)
}

// Presume returns o as a guess. It returns nil for nil.
func Presume(o *Origin) *Origin {
	if o == nil || o.Presumed || o.Kind == Unknown {
		return o
	}
	guess := *o
	guess.Presumed = true
	return &guess
}

// doubt is 0 for an origin that is certain, and greatest for none at all.
func (o *Origin) doubt() int {
	switch {
	case o == nil:
		return 3
	case o.Kind == Unknown:
		return 2
	case o.Presumed:
		return 1
	}
	return 0
}

// First returns the origin to name for a number that has both: the surer, or else the earlier. Either may be nil.
func First(a, b *Origin) *Origin {
	if a == b || b == nil {
		return a
	}
	if a == nil || cmp.Or(cmp.Compare(b.doubt(), a.doubt()), cmp.Compare(b.Order, a.Order), cmp.Compare(b.Node, a.Node)) < 0 {
		return b
	}
	return a
}

// Sources has the first origin of each class among the numbers that a result was computed from.
type Sources [Classes]*Origin

// Add notes one more number.
func (s *Sources) Add(c Class, o *Origin) { s[c] = First(s[c], o) }

// Merge notes all of another's.
func (s *Sources) Merge(other Sources) {
	for c, o := range other {
		s.Add(Class(c), o)
	}
}

// Infinity returns the origin of one of the infinities, or nil. A literal one, such as a mask's, is
// named last, since it was put there on purpose.
func (s *Sources) Infinity() *Origin {
	plus, minus := s[PlusInf], s[MinusInf]
	if plus != nil && minus != nil && (plus.Kind == Literal) != (minus.Kind == Literal) {
		if plus.Kind == Literal {
			return minus
		}
		return plus
	}
	return First(plus, minus)
}

// Inherited returns the origin that a result of some class takes over, or nil if the result is itself the first of its kind.
func (s *Sources) Inherited(c Class) *Origin {
	if c == NaN || s[c] != nil {
		return s[c]
	}
	return s.Infinity()
}

// A Label says which ops a launch runs, so that origins can name them.
type Label struct {
	Cell  string
	Order int
	// Sites gives the op of each node of the graph. If it is nil, they are all Last, the op of the last node.
	Sites []*event.Site
	Last  *event.Site
	// Nodes, unless it is nil, gives the graph's node for each of those that the executable names.
	Nodes []int
}

// New returns the origin of what a node of the executable makes. The node may be any number, since
// an executable may have come from a shared cache.
func (l *Label) New(kind Kind, node int) *Origin {
	if node >= 0 && node < len(l.Nodes) {
		node = l.Nodes[node]
	}
	site := l.Last
	if node >= 0 && node < len(l.Sites) {
		site = cmp.Or(l.Sites[node], site)
	}
	if site == nil {
		return unknown
	}
	return &Origin{Kind: kind, Site: site, Cell: l.Cell, Order: l.Order, Node: node}
}
