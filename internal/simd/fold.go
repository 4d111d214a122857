package simd

import (
	"math"

	"github.com/gotpu/gotpu/internal/ir"
)

// Lanes is a sum so far. Whole groups of 32 elements are added lane by lane. Those lanes
// are then folded to eight, which take the elements that are left.
type Lanes [32]float32

// Add takes a multiple of 32 elements.
func (l *Lanes) Add(a []float32) { *l = best.sumLanes(*l, a) }

// Total takes the last elements.
func (l *Lanes) Total(a []float32) float32 {
	whole := len(a) - len(a)%len(l)
	l.Add(a[:whole])
	var eight [8]float32
	for i := range eight {
		eight[i] = (l[i] + l[i+16]) + (l[i+8] + l[i+24])
	}
	return total(&eight, a[whole:])
}

func total(l *[8]float32, rest []float32) float32 {
	for i, x := range rest {
		l[i&7] += x
	}
	return ((l[0] + l[4]) + (l[2] + l[6])) + ((l[1] + l[5]) + (l[3] + l[7]))
}

// Sum adds up a in the order of Lanes.
func Sum(a []float32) float32 {
	if len(a) < len(Lanes{}) {
		return total(new([8]float32), a)
	}
	return new(Lanes).Total(a)
}

// Extreme returns the greatest of some floats for ir.Max, and the least for ir.Min, as Go's max and min
// do: a NaN wins, and −0 is below 0. So their order does not matter.
func Extreme(p ir.Prim, a []float32) float32 {
	x := a[0]
	take := func(some []float32) {
		for _, y := range some {
			if p == ir.Max {
				x = max(x, y)
			} else {
				x = min(x, y)
			}
		}
	}
	if whole := len(a) &^ 15; whole > 0 && best.extremeLanes != nil {
		lanes := best.extremeLanes(p, a[:whole])
		take(lanes[:])
		if x != 0 { // the lanes may have lost a zero's sign
			a = a[whole:]
		}
	}
	take(a)
	if x != x {
		return float32(math.NaN())
	}
	return x
}
