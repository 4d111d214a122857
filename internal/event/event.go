// Package event records what the runtime did, for the profiler. Its records hold
// no buffers, so keeping them keeps no memory alive, and all its lists are bounded.
package event

import (
	"hash/maphash"
	"math"
	"time"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

var epoch = time.Now()

// Now reads the clock of all events. It costs half of time.Now, which reads two.
func Now() time.Duration { return time.Since(epoch) }

// Site is one call of an op.
type Site struct {
	Op string // the ATen name
	At source.Pos
	// Module is the path of the module that called it, as "net.blocks.3.mlp". ModuleTypes has the
	// type of each part of that path: see module.go.
	Module, ModuleTypes string
	// Backward marks the gradient of an op, whose name, line and module it has.
	Backward bool
	// Stack has the user's lines that were running, if a host runs them. For a gradient
	// those are of the backward pass, and Forward has those of its op.
	Stack, Forward *source.Stack
}

// Moved returns the site that s would be, if what ran it had been called from other lines.
func (s *Site) Moved(from, to *source.Stack) *Site {
	moved := *s
	moved.Stack, moved.Forward = s.Stack.Moved(from, to), s.Forward.Moved(from, to)
	return &moved
}

var seed = maphash.MakeSeed()

// Hash is the same for every call of one op at one line in one module, from the same callers.
func (s *Site) Hash() uint64 {
	hash := uint64(s.At.Line)<<1 + 11*s.Stack.Hash() + 13*s.Forward.Hash()
	if s.Backward {
		hash++
	}
	return hash + 3*maphash.String(seed, s.Op) + 5*maphash.String(seed, s.At.Unit) + 7*maphash.String(seed, s.Module)
}

// Launch is one run of an executable.
type Launch struct {
	Key, Reason  string
	Ops, Kernels int
	At           source.Pos
	// Start and End are of the host's part.
	Start, End time.Duration
	// Program is set in a Snapshot, unless the Log had no room for it.
	Program *Program
}

// Program is an executable with the sites of its ops, as a cell first launched it. One
// executable makes a Program for each place that it is launched from.
type Program struct {
	First Launch
	// Launches is set in a Snapshot's Programs.
	Launches   int
	Graph      *ir.Graph
	Executable *ir.Executable
	Scalars    []ir.Number
	Plan
	// Sites and Names give each of Graph's nodes its op and its owner, if any.
	Sites []*Site
	Names []string
	// OnHost is set for device cpu.
	OnHost bool
	// Padded is set if Executable has copies for one launch's lengths, and so is not all its key's.
	Padded bool
	// Index is its place among its Log's.
	Index int
}

// Forever is the end of what has not ended.
const Forever = math.MaxInt32

// Plan is how an executable uses HBM. A kernel is named by the buffer that it makes.
type Plan struct {
	// Sizes holds each buffer's size in HBM, and Until the last kernel during which it is
	// in use, or Forever if it outlives the launch.
	Sizes []int64
	Until []int
	// Growth holds how much more HBM is in use during each kernel than before the
	// launch. Peak is the most of that, or 0, and PeakNode the first kernel with most.
	Growth   []int64
	Peak     int64
	PeakNode int
}

// NewPlan measures an executable.
func NewPlan(x *ir.Executable, size func(ir.Type) int64) Plan {
	p := Plan{PeakNode: x.Params}
	for _, t := range x.Buffers {
		p.Sizes = append(p.Sizes, size(t))
		p.Until = append(p.Until, Forever)
	}
	var growth int64
	for k, kernel := range x.Kernels {
		result := x.Result(k)
		growth += p.Sizes[result]
		if kernel.Reuses != ir.NoBuffer {
			growth -= p.Sizes[kernel.Reuses]
			p.Until[kernel.Reuses] = result - 1
		}
		p.Growth = append(p.Growth, growth)
		if growth > p.Peak {
			p.Peak, p.PeakNode = growth, result
		}
		for _, b := range kernel.Frees {
			growth -= p.Sizes[b]
			p.Until[b] = result
		}
	}
	return p
}

// A ring keeps the newest of what it is given. It grows only as it fills.
type ring[T any] struct {
	items []T
	total int
}

func (r *ring[T]) add(item T, most int) {
	if len(r.items) < most {
		r.items = append(r.items, item)
	} else {
		r.items[r.total%most] = item
	}
	r.total++
}

// newest copies up to n items, oldest first.
func (r *ring[T]) newest(n int) []T {
	n = min(n, len(r.items))
	if n <= 0 {
		return nil
	}
	items := make([]T, n)
	copied := copy(items, r.items[(r.total-n)%len(r.items):])
	copy(items[copied:], r.items)
	return items
}
