package tensorinfo

// Statistics take two passes over a tensor's storage, a piece at a time, so they need constant
// memory. The first pass finds the range and the mean, and the second the deviation and the
// histogram. A broadcast dimension is visited once and its counts multiplied. A view that
// overlaps itself in other ways may have far more elements than its storage, and is sampled.

import (
	"cmp"
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
)

// Statistics sums up a tensor's elements, or a complex one's magnitudes.
type Statistics struct {
	Count       int64 `json:"count"`
	Finite      int64 `json:"finite"`
	NaN         int64 `json:"nan"`
	PositiveInf int64 `json:"positive_inf"`
	NegativeInf int64 `json:"negative_inf"`
	Zeros       int64 `json:"zeros"`
	// These are of the finite elements, and 0 if there are none. Std divides by one less than their number.
	Min       float64   `json:"min"`
	Max       float64   `json:"max"`
	Mean      float64   `json:"mean"`
	Std       float64   `json:"std"`
	Histogram Histogram `json:"histogram"`
	// Sampled is set for a view that overlaps itself too much to visit all of it. Every
	// figure is then of Count evenly spaced elements.
	Sampled bool `json:"sampled"`
}

// Histogram counts finite elements in bins of one width. The last includes High.
type Histogram struct {
	Low    float64 `json:"low"`
	High   float64 `json:"high"`
	Counts []int64 `json:"counts"`
}

// MaxBins is the most that a histogram has.
const MaxBins = 1024

// elements is a tensor's place in its storage, with a function that says when to give up on it.
type elements struct {
	dispatch.Layout
	storage []byte
	stop    func() error
	// subtraction is set if they are a difference from the pinned tensor, whose layout and storage they then have.
	subtraction *subtraction
}

// piece is how many elements are decoded at a time.
const piece = 4096

// decode fills dst from evenly spaced elements.
func (e elements) decode(dst []float64, first, stride int) {
	if e.subtraction != nil {
		e.subtraction.decode(dst, first, stride)
		return
	}
	if !e.DType.IsComplex() {
		ir.Decode(dst, e.DType, e.storage, first, stride)
		return
	}
	for i := range dst {
		var parts [2]float64
		ir.Decode(parts[:], e.DType.Part(), e.storage, 2*(first+i*stride), 1)
		dst[i] = math.Hypot(parts[0], parts[1])
	}
}

// pieces yields the elements in row-major order, a piece at a time, until stop says to give up.
func (e elements) pieces(yield func([]float64) bool) {
	buffer, filled, left := make([]float64, piece), 0, false
	// Layout.Runs has no way to stop early, so a panic leaves it.
	defer func() {
		if left {
			_ = recover()
		}
	}()
	e.Runs(func(lo, hi, first, stride int) {
		for at := lo; at < hi; {
			n := min(hi-at, piece-filled)
			e.decode(buffer[filled:filled+n], first+(at-lo)*stride, stride)
			at += n
			filled += n
			if filled < piece {
				continue
			}
			filled = 0
			left = e.stop() != nil || !yield(buffer)
			if left {
				panic("left")
			}
		}
	})
	yield(buffer[:filled])
}

// scan gives f every piece, or returns why not.
func (e elements) scan(f func([]float64)) error {
	e.pieces(func(values []float64) bool { f(values); return true })
	return e.stop()
}

// visitLimit is the most elements that are visited: all, unless the view repeats them.
func (e elements) visitLimit() int { return max(len(e.storage)/e.DType.Size(), 1<<24) }

// distinct returns the elements in the order of storage, without the dimensions that only
// repeat them, and how many times those do. It thins out what is still past the limit.
func (e elements) distinct() (d elements, repeats int64, sampled bool) {
	order := ir.Others(len(e.Dims), nil)
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(e.Strides[b], e.Strides[a]) })
	d, repeats = e, 1
	d.Dims, d.Strides = ir.Pick(e.Dims, order), ir.Pick(e.Strides, order)
	for i, n := range d.Dims {
		if d.Strides[i] == 0 && n > 0 {
			repeats *= int64(n)
			d.Dims[i] = 1
		}
	}
	for ir.Count(d.Dims) > e.visitLimit() {
		sampled = true
		i := slices.Index(d.Dims, slices.Max(d.Dims))
		d.Dims[i], d.Strides[i] = (d.Dims[i]+1)/2, 2*d.Strides[i]
	}
	return d, repeats, sampled
}

func hostElements(values []float64) elements {
	storage := make([]byte, 8*len(values))
	copy(ir.As[float64](storage), values)
	return elements{
		Layout:  dispatch.Layout{Type: ir.Type{DType: ir.Float64, Dims: []int{len(values)}}, Strides: []int{1}},
		storage: storage,
		stop:    func() error { return nil },
	}
}

// Summarise returns the statistics of numbers on the host. With whole set, they are integers.
func Summarise(values []float64, whole bool, bins int) Statistics {
	s, _ := hostElements(values).statistics(bins, whole)
	return *s
}

// shrink keeps a sum of ir.MaxElements doubles finite, and loses no bit.
const shrink = 0x1p-47

func (e elements) statistics(bins int, whole bool) (*Statistics, error) {
	d, repeats, sampled := e.distinct()
	s := &Statistics{Count: int64(ir.Count(d.Dims)), Sampled: sampled, Histogram: Histogram{Counts: []int64{}}}
	if err := d.measure(s); err != nil {
		return nil, err
	}
	if s.Finite > 0 {
		s.Histogram = emptyHistogram(s.Min, s.Max, bins, whole)
		if err := d.spread(s, float64(repeats)); err != nil {
			return nil, err
		}
	}
	for _, n := range []*int64{&s.Count, &s.Finite, &s.NaN, &s.PositiveInf, &s.NegativeInf, &s.Zeros} {
		*n *= repeats
	}
	for i := range s.Histogram.Counts {
		s.Histogram.Counts[i] *= repeats
	}
	return s, nil
}

// measure is the first pass, for the counts, the range and the mean.
func (e elements) measure(s *Statistics) error {
	low, high, total := math.Inf(1), math.Inf(-1), 0.0
	err := e.scan(func(values []float64) {
		lo, hi, sum := low, high, 0.0
		for _, x := range values {
			switch {
			case math.Abs(x) <= math.MaxFloat64:
				sum += x * shrink
				if x == 0 {
					s.Zeros++
				}
				if x < lo {
					lo = x
				}
				if x > hi {
					hi = x
				}
			case x > 0:
				s.PositiveInf++
			case x < 0:
				s.NegativeInf++
			default:
				s.NaN++
			}
		}
		low, high, total = lo, hi, total+sum
	})
	s.Finite = s.Count - s.NaN - s.PositiveInf - s.NegativeInf
	if s.Finite > 0 {
		s.Min, s.Max = low, high
		s.Mean = min(max(total/float64(s.Finite)/shrink, low), high)
	}
	return err
}

// emptyHistogram gives whole numbers bins that each take equally many of them.
func emptyHistogram(low, high float64, bins int, whole bool) Histogram {
	switch {
	case whole && max(-low, high) < 1<<51:
		width := math.Ceil((high - low + 1) / float64(bins))
		bins = int(math.Ceil((high - low + 1) / width))
		low, high = low-0.5, low-0.5+width*float64(bins)
	case low == high:
		bins = 1
	}
	return Histogram{Low: low, High: high, Counts: make([]int64, bins)}
}

// spread is the second pass, for the deviation and the histogram. It works with halves,
// whose differences cannot overflow.
func (e elements) spread(s *Statistics, repeats float64) error {
	counts, start, mean := s.Histogram.Counts, s.Histogram.Low/2, s.Mean/2
	width, total := max(s.Histogram.High/2-start, 0x1p-1000), 0.0
	inverse, perBin := 1/width, float64(len(counts))/width
	err := e.scan(func(values []float64) {
		squares := 0.0
		for _, x := range values {
			if math.Abs(x) <= math.MaxFloat64 {
				counts[min(int((x/2-start)*perBin), len(counts)-1)]++
				off := (x/2 - mean) * inverse
				squares += off * off
			}
		}
		total += squares
	})
	if n := float64(s.Finite) * repeats; n > 1 {
		s.Std = min(math.Sqrt(total*repeats/(n-1))*width*2, math.MaxFloat64)
	}
	return err
}
