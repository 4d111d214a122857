package tensorinfo

// A pin is a copy of one tensor's values on the host, with which any tensor of that shape can later be compared.
// A runtime keeps one at a time. It takes no HBM, and holds no buffer. The difference is never stored: it is
// elements whose decoding subtracts, so statistics and slices work on it as they do on a tensor.

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
)

// MaxPinBytes is the size of the largest tensor that can be pinned.
const MaxPinBytes = 256 << 20

// Pin describes the tensor that was pinned, as it was then.
type Pin struct {
	Tensor
	Moment Moment `json:"moment"`
}

// A pin is immutable. Its values are in row-major order.
type pin struct {
	Pin
	ir.Type
	values []byte
}

func currentPin() *pin { return inspect.Slot[pin]().Load() }

func setPin(p *pin) { inspect.Slot[pin]().Store(p) }

// Pinned returns nil if no tensor is.
func Pinned() *Pin {
	if p := currentPin(); p != nil {
		return &p.Pin
	}
	return nil
}

// Unpin drops the copy.
func Unpin() { setPin(nil) }

// PinTensor copies the tensor that the session lists under name, in the place of any earlier one. If it
// fails, that one stays. Patient is as for a Look.
func PinTensor(ctx context.Context, name string, patient bool) (*Pin, error) {
	p, err := open(ctx, name, patient)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	if size := p.Bytes(); size > MaxPinBytes {
		return nil, fmt.Errorf("%s has %s, and a pin holds at most %s; put a slice of it in a variable, and pin that", name, units.Bytes(size), units.Bytes(MaxPinBytes))
	}
	layout, storage, err := p.Values(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be pinned: %w", name, err)
	}
	made := &pin{Pin: Pin{Tensor: Describe(p.Description), Moment: momentOf(p)}, Type: p.Type, values: p.NewBytes()}
	size := p.DType.Size()
	layout.Runs(func(lo, hi, first, stride int) {
		if stride == 1 {
			copy(made.values[lo*size:hi*size], storage[first*size:])
			return
		}
		for i := range hi - lo {
			copy(made.values[(lo+i)*size:][:size], storage[(first+i*stride)*size:])
		}
	})
	setPin(made)
	return &made.Pin, nil
}

// Difference sums up how far a tensor is from the pinned one. Two NaNs, or two equal infinities, do not differ.
type Difference struct {
	From Pin `json:"from"`
	// Changed counts the elements that differ, and NonFinite those of them that are not finite on one side.
	Changed   int64 `json:"changed"`
	NonFinite int64 `json:"non_finite"`
	// The rest are of the elements that are finite on both sides. MaxAbs is the greatest difference, at MaxIndex.
	MaxAbs   Number `json:"max_abs"`
	MaxIndex []int  `json:"max_index"`
	RMS      Number `json:"rms"`
	// Relative is RMS over that of the pinned values.
	Relative Number `json:"relative"`
}

// A subtraction is a tensor less the pinned one. Its positions count the elements in row-major order.
type subtraction struct {
	later, pinned elements
	dense         bool
}

// minus returns a tensor's difference from the pin. Of complex tensors that is its magnitude.
func (e elements) minus(p *pin) (elements, error) {
	switch {
	case p == nil:
		return e, errors.New("no tensor is pinned")
	case !slices.Equal(e.Dims, p.Dims):
		return e, fmt.Errorf("%v cannot be compared with the pinned %s, which is %v: the shapes differ", e.Type, p.Name, p.Type)
	case e.DType.IsComplex() != p.DType.IsComplex():
		return e, fmt.Errorf("%v cannot be compared with the pinned %s, which is %v: only one is complex", e.Type, p.Name, p.Type)
	}
	pinned := elements{Layout: dispatch.Layout{Type: p.Type, Strides: ir.Strides(e.Dims)}, storage: p.values, stop: e.stop}
	difference := pinned
	difference.subtraction = &subtraction{later: e, pinned: pinned, dense: e.Contiguous()}
	return difference, nil
}

// part decodes evenly spaced elements of both sides: their real parts, or their imaginary ones.
func (s *subtraction) part(later, pinned []float64, first, stride, part int) {
	decode := func(e *elements, dst []float64, first, stride int) {
		if e.DType.IsComplex() {
			first, stride = 2*first+part, 2*stride
		}
		ir.Decode(dst, e.DType.Part(), e.storage, first, stride)
	}
	decode(&s.pinned, pinned, first, stride)
	if s.dense {
		decode(&s.later, later, s.later.First+first, stride)
		return
	}
	for i := range later {
		position, number := s.later.First, first+i*stride
		for d, n := range slices.Backward(s.later.Dims) {
			position += number % n * s.later.Strides[d]
			number /= n
		}
		decode(&s.later, later[i:i+1], position, 0)
	}
}

// decode fills dst with the differences of at most a piece of elements.
func (s *subtraction) decode(dst []float64, first, stride int) {
	subtract := func(dst []float64, part int) {
		pinned := make([]float64, len(dst))
		s.part(dst, pinned, first, stride, part)
		for i, was := range pinned {
			if now := dst[i]; now == was || math.IsNaN(now) && math.IsNaN(was) {
				dst[i] = 0
			} else {
				dst[i] = now - was
			}
		}
	}
	subtract(dst, 0)
	if s.later.DType.IsComplex() {
		imaginary := make([]float64, len(dst))
		subtract(imaginary, 1)
		for i, y := range imaginary {
			dst[i] = math.Hypot(dst[i], y)
		}
	}
}

// A norm is a sum of squares that cannot overflow, since it is kept as a multiple of the largest.
type norm struct{ scale, sum float64 }

func (n *norm) add(x float64) {
	switch x = math.Abs(x); {
	case x > n.scale:
		n.sum = 1 + n.sum*(n.scale/x)*(n.scale/x)
		n.scale = x
	case x > 0:
		n.sum += (x / n.scale) * (x / n.scale)
	}
}

func (n *norm) rms(count int64) float64 { return n.scale * math.Sqrt(n.sum/float64(max(count, 1))) }

// summary takes a difference from a pin.
func (e elements) summary(p *pin) (*Difference, error) {
	d := &Difference{From: p.Pin, MaxIndex: []int{}}
	var ofDifference, ofPinned norm
	seen, pinned := 0, make([]float64, piece)
	err := e.scan(func(values []float64) {
		e.subtraction.pinned.decode(pinned[:len(values)], seen, 1)
		for i, x := range values {
			if x != 0 {
				d.Changed++
			}
			if !Number(x).finite() {
				d.NonFinite++
				continue
			}
			if math.Abs(x) > ofDifference.scale {
				d.MaxIndex = indexOf(seen+i, e.Dims)
			}
			ofDifference.add(x)
			if Number(pinned[i]).finite() {
				ofPinned.add(pinned[i])
			}
		}
		seen += len(values)
	})
	finite := int64(seen) - d.NonFinite
	d.MaxAbs, d.RMS = Number(ofDifference.scale), Number(ofDifference.rms(finite))
	if d.RMS > 0 {
		d.Relative = d.RMS / Number(ofPinned.rms(finite))
	}
	return d, err
}
