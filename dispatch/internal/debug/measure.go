package debug

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
	"github.com/gotpu/gotpu/internal/simd"
)

// Reason is what reports give for Debug mode's launches.
const Reason = "debug mode"

const chunkSize = 512

// scan passes a tensor's elements to f, some at a time, and a complex one's parts in turn. It reads
// them on the host, so that Debug launches the kernels of Strict. A backend without values has none to pass.
func scan[T ir.Element](t *core.Tensor, f func([]T)) {
	ctx := t.Context()
	var chunk [chunkSize]T
	err := ctx.Dispatcher.Read(t, Reason, 0, func(l shape.Layout, storage []byte) {
		l = l.Parts()
		l.Runs(func(lo, hi, first, stride int) {
			for at := 0; at < hi-lo; at += len(chunk) {
				ctx.StopIfInterrupted()
				part := chunk[:min(len(chunk), hi-lo-at)]
				ir.Decode(part, l.DType, storage, first+at*stride, stride)
				f(part)
			}
		})
	})
	if !errors.Is(err, backend.ErrNoValues) {
		fault.Must(err)
	}
}

// statistics describes a tensor. Its least, greatest and sum are of the finite elements.
type statistics struct {
	least, greatest, sum            float64
	finite, zeros, nans, infinities int
	// first numbers the first element of each class from 1, or is 0. nonFinite sets of to the value that it has read.
	first [origin.Classes]int
	of    *deferfuse.Value
}

func measure(t *core.Tensor) statistics {
	s := statistics{least: math.Inf(1), greatest: math.Inf(-1)}
	if !t.DType.IsFloat() || t.DType == ir.Float64 {
		scan(t, func(part []float64) { include(&s, part) })
		return s
	}
	// Every gradient's inputs are measured, so whole chunks of finite numbers go through vector routines.
	var least, greatest, isZero, zeros [chunkSize]float32
	chunks := 0
	scan(t, func(part []float32) {
		sum := simd.Sum(part)
		if len(part) < chunkSize || !isFinite(float64(sum)) {
			include(&s, part)
			return
		}
		if chunks == 0 {
			least, greatest = [chunkSize]float32(part), [chunkSize]float32(part)
		}
		chunks++
		simd.Lookup(ir.Min)(least[:], least[:], part, nil)
		simd.Lookup(ir.Max)(greatest[:], greatest[:], part, nil)
		simd.Lookup(ir.Eq)(isZero[:], zeros[:], part, nil)
		s.sum += float64(sum)
		s.finite += chunkSize
		s.zeros += int(simd.Sum(isZero[:]))
	})
	if chunks > 0 {
		s.least = min(s.least, float64(slices.Min(least[:])))
		s.greatest = max(s.greatest, float64(slices.Max(greatest[:])))
	}
	return s
}

func isFinite(x float64) bool { return x-x == 0 }

func include[T float32 | float64](s *statistics, part []T) {
	for _, x := range part {
		if c, nonFinite := origin.ClassOf(float64(x)); nonFinite && s.first[c] == 0 {
			s.first[c] = s.finite + s.nans + s.infinities + 1
		}
		switch x := float64(x); {
		case math.IsNaN(x):
			s.nans++
		case !isFinite(x):
			s.infinities++
		default:
			s.least, s.greatest = min(s.least, x), max(s.greatest, x)
			s.sum += x
			s.finite++
			if x == 0 {
				s.zeros++
			}
		}
	}
}

func (s statistics) String() string {
	var facts []string
	if s.finite > 0 {
		facts = append(facts, fmt.Sprintf("min %.6g, max %.6g, mean %.6g", s.least, s.greatest, s.sum/float64(s.finite)))
	}
	count := func(n int, what string) {
		if n > 0 {
			facts = append(facts, fmt.Sprint(n, " ", what))
		}
	}
	count(s.zeros, "zero")
	count(s.nans, "NaN")
	count(s.infinities, "Inf")
	return cmp.Or(strings.Join(facts, ", "), "no elements")
}

// nonFinite returns statistics that are only good for a tensor's NaNs and infinities.
func nonFinite(t *core.Tensor) (s statistics) {
	v, whole := t.Store.Value, len(t.Views) == 0
	if !dtype.Differentiable(t.DType) || v.Finite {
		return s
	}
	// A sum is quick, and is finite only if every term is.
	suspect := false
	scan(t, func(part []float32) { suspect = suspect || !isFinite(float64(simd.RoughSum(part))) })
	if suspect {
		s = measure(t)
	}
	s.of = v
	v.Finite = whole && s.nans+s.infinities == 0
	return s
}
