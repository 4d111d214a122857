package event

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// Kind is why a buffer is held.
type Kind uint8

// The kinds of owner.
const (
	Temporary Kind = iota
	Saved
	Variable
	OptimiserState
	Gradient
	Parameter
)

func (k Kind) String() string {
	return [...]string{"temporary", "saved for backward", "variable", "optimiser state", "gradient", "parameter"}[k]
}

// Role is what a buffer is to the user.
type Role struct {
	Name string
	Kind Kind
	// OfName is set if it is the gradient of what has the Name.
	OfName bool
	// Replaced is set if it had the role until pending work, which still reads it, gave that to another.
	Replaced bool
	// Storage, if not 0, is shared by the buffers that one storage has had in turn.
	Storage int32
}

// Owner is the buffer's name, or its kind if it has none.
func (r Role) Owner() string {
	if r.OfName {
		return r.Name + ".grad"
	}
	return cmp.Or(r.Name, r.Kind.String())
}

// ReadsAs reports whether reports show two roles alike.
func (r Role) ReadsAs(other Role) bool {
	return r.Name == other.Name && r.Kind == other.Kind && r.OfName == other.OfName
}

// Buffer is one allocation.
type Buffer struct {
	ID int64
	Role
	Type   ir.Type
	Padded int64
	Site   *Site
	// Key and Node are the kernel that made it, unless a transfer did.
	Key  string
	Node int
}

// Largest orders buffers by size, and then by age.
func Largest(a, b Buffer) int {
	return cmp.Or(cmp.Compare(b.Padded, a.Padded), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node))
}

// Result describes a buffer that a kernel of the program makes.
func (p *Program) Result(b int) Buffer {
	nodes := p.Executable.Kernels[b-p.Executable.Params].Nodes
	made := nodes[len(nodes)-1]
	site := cmp.Or(p.Sites[made], p.Sites[len(p.Sites)-1]) // a parameter has none
	return Buffer{Role: Role{Name: p.Names[made]}, Type: p.Executable.Buffers[b], Padded: p.Sizes[b], Site: site, Key: p.First.Key, Node: b}
}

// Results describes what each of the program's kernels makes. No owner ever sees most of
// it, so kinds are told from the flow between the forward and the backward pass.
func (p *Program) Results() []Buffer {
	x := p.Executable
	results := make([]Buffer, len(x.Kernels))
	for k, kernel := range x.Kernels {
		results[k] = p.Result(x.Result(k))
		for _, s := range kernel.Stages {
			for _, a := range s.Loads {
				if a.Buffer < x.Params {
					continue
				}
				switch from := &results[a.Buffer-x.Params]; {
				case !from.Site.Backward && results[k].Site.Backward:
					from.Kind = Saved
				case from.Site.Backward && !results[k].Site.Backward:
					from.Kind = Gradient
				}
			}
		}
	}
	return results
}

// Lifetime is a buffer that was in use from kernel FromNode of step From, to kernel ToNode
// of step To.
type Lifetime struct {
	Buffer
	From, To         int64
	FromNode, ToNode int
}

// Covers reports whether the buffer was in use in any of the ascending steps.
func (l *Lifetime) Covers(steps []int64) bool {
	i, _ := slices.BinarySearch(steps, l.From)
	return i < len(steps) && steps[i] <= l.To
}

// MaxLifetimes bounds a session's Lifetimes.
const MaxLifetimes = 1 << 15

// Lifetimes holds the freed buffers that were in use at the points of a ledger's history.
type Lifetimes struct {
	List []Lifetime
	// sifted is how many have been found to be of use.
	sifted int
}

// Add records a freed buffer.
func (ls *Lifetimes) Add(l Lifetime, ledger *hbm.Ledger) {
	if len(ls.List) >= min(2*ls.sifted+2048, MaxLifetimes) {
		ls.Sift(ledger)
	}
	ls.List = append(ls.List, l)
}

// Sift drops what no point needs. If that is not enough it drops the smallest, which
// leaves most bytes explained, but those of peaks go last, and then the oldest first.
func (ls *Lifetimes) Sift(ledger *hbm.Ledger) {
	const unused, ofPeak = 0, 65
	points, peaks := ledger.Landmarks()
	var counts [ofPeak + 1]int
	ranks := make([]uint8, len(ls.List))
	for i := range ls.List {
		switch l := &ls.List[i]; {
		case !l.Covers(points):
		case l.Covers(peaks):
			ranks[i] = ofPeak
		default:
			ranks[i] = 1 + uint8(bits.Len64(uint64(l.Padded)))
		}
		counts[ranks[i]]++
	}
	excess := len(ls.List) - counts[unused] - MaxLifetimes*3/4
	for rank := unused + 1; rank <= ofPeak; rank++ {
		counts[rank] = max(min(counts[rank], excess), 0) // now those to drop
		excess -= counts[rank]
	}
	kept := 0
	for i, rank := range ranks {
		counts[rank]--
		if counts[rank] < 0 {
			ls.List[kept] = ls.List[i]
			kept++
		}
	}
	clear(ls.List[kept:])
	ls.List, ls.sifted = ls.List[:kept], kept
	if cap(ls.List) > 2*(2*kept+2048) {
		ls.List = slices.Clone(ls.List)
	}
}

// Refusal is what was in use when an allocation did not fit.
type Refusal struct {
	// Wanted is the allocation, and Device the one that had no room for it.
	Wanted Buffer
	Device string
	// InUse is what Buffers took. Only the latest refusals keep that list.
	InUse   int64
	Buffers []Buffer
	Cell    string
	// Step is the latest in the first TPU's ledger.
	Run  int
	Step int64
	Chip hbm.Chip
}
