// Package series keeps the statistics of a model's steps, and finds the module at which each fault begins.
// It knows nothing of tensors or devices.
package series

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
	"github.com/gotpu/gotpu/internal/source"
)

// A Module has a path and the types along it, as in event.Site.
type Module struct{ Path, Types string }

// String returns its name, as "net.2 Linear".
func (m Module) String() string { return event.ModuleName(m.Path, m.Types) }

// A Quantity says what a tensor is to a module.
type Quantity int

// A history keeps those before Kept. The rest serve only to find faults.
const (
	// Activation is the module's output, and Gradient the gradient of that.
	Activation Quantity = iota
	Gradient
	// Weight is one of the parameters that its own ops read.
	Weight
	WeightGradient
	Update
	Kept

	// ModelInput is an outermost module's Input.
	ModelInput
	Input
	// NormInput is what a built-in norm is given, and RootOperand what a square root is.
	NormInput
	RootOperand
	// Loss is what a backward pass begins from. It has no module.
	Loss
)

// A Subject says which tensor was measured.
type Subject struct {
	Module   Module
	Quantity Quantity
	// At is the line that called the module or the op.
	At source.Pos
	// Caller is the module that has made an Input.
	Caller Module
	// Parameter tells a module's weights apart.
	Parameter int
	// Terms counts the squares in each sum of a NormInput.
	Terms int
}

// Stats describes the elements of one tensor or of several. It is zero if nothing was measured.
type Stats struct {
	Count, Zeros, NonFinite float64
	// Largest is the greatest size of a finite element, and Squares the sum of the finite elements' squares.
	Largest, Squares float64
	// Partial is set if the step was only checked. Then NonFinite is 0 or all, and if it is 0 Largest is known.
	Partial bool
	// Value is that of a Loss.
	Value float64
}

// RMS is the root mean square of the finite elements, or 0 if there are none.
func (s Stats) RMS() float64 {
	if s.NonFinite >= s.Count {
		return 0
	}
	return math.Sqrt(s.Squares / (s.Count - s.NonFinite))
}

func (s *Stats) add(other Stats) {
	s.Count += other.Count
	s.Zeros += other.Zeros
	s.NonFinite += other.NonFinite
	s.Squares += other.Squares
	s.Largest = max(s.Largest, other.Largest)
	s.Partial = s.Partial || other.Partial
}

// A Reading is the statistics of one tensor.
type Reading struct {
	*Subject
	Stats
	DType ir.DType
}

// A Step has its readings in the order that the tensors were made.
type Step struct {
	Number int
	Cell   string
	// Sampled is false if the step was only checked, or has only its loss.
	Sampled  bool
	Readings []Reading
	// LossOrigin may be set if the loss is not finite.
	LossOrigin *origin.Origin
}

func (s Step) hasModules() bool {
	return slices.ContainsFunc(s.Readings, func(r Reading) bool { return r.Quantity != Loss })
}

// loss returns the sum of the step's, and the line of its last backward pass.
func (s Step) loss() (sum float64, at source.Pos, known bool) {
	for _, r := range s.Readings {
		if r.Quantity == Loss {
			sum, at, known = sum+r.Value, r.At, true
		}
	}
	return sum, at, known
}

type key struct {
	path     string
	quantity Quantity
}

// totals joins the readings of each module and quantity, over all of the module's calls and parameters.
func (s Step) totals() map[key]Stats {
	type ofParameter struct {
		parameter int
		quantity  Quantity
	}
	// A parameter counts once: with its latest value and gradient, and with the squares of all its updates.
	latest, squares := map[ofParameter]int{}, map[int]float64{}
	for i, r := range s.Readings {
		latest[ofParameter{parameter: r.Parameter, quantity: r.Quantity}] = i
		if r.Quantity == Update {
			squares[r.Parameter] += r.Squares
		}
	}
	totals := map[key]Stats{}
	for i, r := range s.Readings {
		if r.Parameter != 0 && latest[ofParameter{parameter: r.Parameter, quantity: r.Quantity}] != i {
			continue
		}
		if r.Quantity == Update {
			r.Squares = squares[r.Parameter]
		}
		k := key{path: r.Module.Path, quantity: r.Quantity}
		total := totals[k]
		total.add(r.Stats)
		totals[k] = total
	}
	return totals
}

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }
