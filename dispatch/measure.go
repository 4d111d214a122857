package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

const chunkSize = 512

// scan passes a tensor's elements to f, some at a time, and a complex one's parts
// in turn. It reads them on the host, so that Debug launches the kernels of Strict.
func scan[T ir.Element](t *tensor, f func([]T)) {
	var chunk [chunkSize]T
	wait := t.read(reasonDebug, 0, func(l Layout, storage []byte) {
		l = l.Parts()
		l.Runs(func(lo, hi, first, stride int) {
			for at := 0; at < hi-lo; at += len(chunk) {
				stopIfInterrupted()
				part := chunk[:min(len(chunk), hi-lo-at)]
				ir.Decode(part, l.DType, storage, first+at*stride, stride)
				f(part)
			}
		})
	})
	mustIfValues(wait())
}

// mustIfValues is for reads that can be done without on a backend that has no values.
func mustIfValues(err error) {
	if !errors.Is(err, backend.ErrNoValues) {
		must(err)
	}
}

// statistics describes a tensor. Its least, greatest and mean are of the finite elements.
type statistics struct {
	least, greatest, sum            float64
	finite, zeros, nans, infinities int
}

func measure(t *tensor) statistics {
	s := statistics{least: math.Inf(1), greatest: math.Inf(-1)}
	if !t.DType.IsFloat() || t.DType == ir.Float64 {
		scan(t, func(part []float64) { include(&s, part) })
		return s
	}
	// Every gradient's inputs are measured, so whole chunks of finite numbers go through vector routines.
	var least, greatest, zeros, none [chunkSize]float32
	chunks := 0
	scan(t, func(part []float32) {
		sum := simd.Sum(part)
		if len(part) < chunkSize || sum-sum != 0 {
			include(&s, part)
			return
		}
		if chunks++; chunks == 1 {
			least, greatest = [chunkSize]float32(part), [chunkSize]float32(part)
		}
		simd.Lookup(ir.Min)(least[:], least[:], part, nil)
		simd.Lookup(ir.Max)(greatest[:], greatest[:], part, nil)
		simd.Lookup(ir.Eq)(zeros[:], none[:], part, nil)
		s.sum, s.finite, s.zeros = s.sum+float64(sum), s.finite+chunkSize, s.zeros+int(simd.Sum(zeros[:]))
	})
	if chunks > 0 {
		s.least, s.greatest = min(s.least, float64(slices.Min(least[:]))), max(s.greatest, float64(slices.Max(greatest[:])))
	}
	return s
}

func include[T float32 | float64](s *statistics, part []T) {
	for _, x := range part {
		switch x := float64(x); {
		case x != x:
			s.nans++
		case x-x != 0:
			s.infinities++
		default:
			s.least, s.greatest, s.sum, s.finite = min(s.least, x), max(s.greatest, x), s.sum+x, s.finite+1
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
	for i, n := range []int{s.zeros, s.nans, s.infinities} {
		if n > 0 {
			facts = append(facts, fmt.Sprint(n, " ", []string{"zero", "NaN", "Inf"}[i]))
		}
	}
	return cmp.Or(strings.Join(facts, ", "), "no elements")
}

// nonFinite returns how many of a tensor's elements are NaNs, and infinities.
func nonFinite(t *tensor) (nans, infinities int) {
	v := t.store.value
	if !differentiable(t.DType) || v.Finite {
		return 0, 0
	}
	// A sum is quick, and is finite only if every term is.
	suspect := false
	scan(t, func(part []float32) {
		sum := simd.Sum(part)
		suspect = suspect || sum-sum != 0
	})
	if suspect {
		s := measure(t)
		nans, infinities = s.nans, s.infinities
	}
	v.Finite = len(t.views) == 0 && nans+infinities == 0
	return nans, infinities
}
