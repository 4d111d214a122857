package ops

// This file has the discrete Fourier transforms. All are composed of one private op, the unscaled complex
// transform along one dimension. A transform of real numbers keeps half of that op's result. One that
// gives real numbers first restores the other half, which is the conjugate of the half that it is given.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// An fftKind says what a transform takes and gives.
type fftKind struct {
	inverse bool
	// fromReal gives half of the last dimension's frequencies, and toReal takes that half.
	fromReal, toReal bool
}

// publicFFTs each have three ops: of one dimension, of two, and of any number.
var publicFFTs = []struct {
	name string
	kind fftKind
	// autocast is the policy of the first op, and autocastND that of the others.
	autocast, autocastND core.CastPolicy
}{
	{name: "fft_fft", autocast: core.ToFloat32, autocastND: core.ToFloat32},
	{name: "fft_ifft", kind: fftKind{inverse: true}, autocast: core.ToFloat32, autocastND: core.ToFloat32},
	{name: "fft_rfft", kind: fftKind{fromReal: true}, autocast: core.ToFloat32, autocastND: core.ToFloat32},
	{name: "fft_irfft", kind: fftKind{inverse: true, toReal: true}, autocast: core.ToFloat32, autocastND: core.ToFloat32},
	{name: "fft_hfft", kind: fftKind{toReal: true}, autocast: core.ToFloat32},
	{name: "fft_ihfft", kind: fftKind{inverse: true, fromReal: true}, autocast: core.ToFloat32},
}

func fourierOps() []Op {
	all := slices.Concat(basicFFTOps(), frequencyOps())
	for _, fft := range publicFFTs {
		all = append(all,
			Op{
				Schema:   fft.name + "(Tensor self, int? n=None, int dim=-1, str? norm=None)",
				Autocast: fft.autocast,
				Compose:  fft.kind.alongOneDim,
			},
			Op{
				Schema:   fft.name + "2(Tensor self, int[]? s=None, int[] dim=[-2,-1], str? norm=None)",
				Autocast: fft.autocastND,
				Compose:  fft.kind.alongDims,
			},
			Op{
				Schema:   fft.name + "n(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None)",
				Autocast: fft.autocastND,
				Compose:  fft.kind.alongDims,
			},
		)
	}
	return all
}

// basicFFTOps are the private op, and those that PyTorch decomposes its public ones to.
func basicFFTOps() []Op {
	return []Op{
		{
			Schema: core.Private + "fft(Tensor self, int dim, bool inverse)",
			Lower: func(c *Call) Tensor {
				attr := []int{0}
				if c.Bool("inverse") {
					attr[0] = 1
				}
				return c.Lowered("self").AlongRows(c.Int("dim"), func(rows Tensor) Tensor {
					pairs := rows.ViewAsReal()
					return c.Record(ir.FFT, pairs.DType, pairs.Dims, attr, pairs).ViewAsComplex()
				})
			},
			// The transform's matrix is symmetric.
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor { return unscaledFFT(g, s.Int("dim"), s.Bool("inverse")) })},
		},
		{
			Schema: "_fft_c2c(Tensor self, int[] dim, int normalization, bool forward)",
			Compose: func(c *Call) Tensor {
				kind := fftKind{inverse: !c.Bool("forward")}
				return kind.transform(c.Self(), c.Ints("dim"), nil, normalizationPower(c))
			},
		},
		{
			Schema: "_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)",
			Compose: func(c *Call) Tensor {
				kind := fftKind{fromReal: c.Bool("onesided")}
				return kind.transform(c.Self(), c.Ints("dim"), nil, normalizationPower(c))
			},
		},
		{
			Schema: "_fft_c2r(Tensor self, int[] dim, int normalization, int last_dim_size)",
			Compose: func(c *Call) Tensor {
				kind, dims := fftKind{inverse: true, toReal: true}, c.Ints("dim")
				sizes := append(slices.Repeat([]int{-1}, max(len(dims)-1, 0)), c.Count("last_dim_size", 1))
				return kind.transform(c.Self(), dims, sizes, normalizationPower(c))
			},
		},
	}
}

func unscaledFFT(x Tensor, dim int, inverse bool) Tensor {
	return x.Call(core.Private+"fft", dim, inverse)
}

// normalizationPower reads the argument normalization, as the power of the number of points that divides a result.
func normalizationPower(c *Call) float64 {
	switch c.Enum("normalization", "none", "root", "size") {
	case "root":
		return 0.5
	case "size":
		return 1
	}
	return 0
}

// normPower is normalizationPower for the argument norm, which names the direction that is divided.
func (k fftKind) normPower(norm string) float64 {
	switch {
	case norm == "ortho":
		return 0.5
	case norm == "backward" && k.inverse, norm == "forward" && !k.inverse:
		return 1
	}
	return 0
}

func fftNorm(c *Call) string { return c.Choice("norm", "backward", "ortho", "forward") }

func (k fftKind) alongOneDim(c *Call) Tensor {
	x, size := c.Self(), -1
	if c.Has("n") {
		size = c.Count("n", 1)
	}
	return k.transform(x, []int{c.Int("dim")}, []int{size}, k.normPower(fftNorm(c)))
}

func (k fftKind) alongDims(c *Call) Tensor {
	x, sizes := c.Self(), c.Ints("s")
	var dims []int
	switch {
	case c.Has("dim"):
		dims = c.Ints("dim")
	case c.Has("s"):
		dims = shape.Range(-len(sizes), 0)
	default:
		dims = shape.Range(0, x.Rank())
	}
	return k.transform(x, dims, sizes, k.normPower(fftNorm(c)))
}

// alongLastDim transforms at size points, or at the usual number if that is -1.
func (k fftKind) alongLastDim(x Tensor, size int, norm string) Tensor {
	return k.transform(x, []int{-1}, []int{size}, k.normPower(norm))
}

// transform works along dims, once they are cut or padded to sizes, in which -1 keeps
// a size. It divides by the number of points to a power.
func (k fftKind) transform(x Tensor, dims, sizes []int, power float64) Tensor {
	shape.ReducedDims(dims, x.Type) // which refuses a dimension that is repeated or out of range
	if sizes != nil && len(sizes) != len(dims) || len(dims) == 0 && (k.fromReal || k.toReal) {
		fault.Fail("the sizes %v are not one for each of some dimensions, %v", sizes, dims)
	}
	if k.fromReal && x.DType.IsComplex() {
		fault.Fail("it needs a real tensor, not %v", x.Type)
	}
	order := shape.Range(0, len(dims))
	if k.fromReal { // halving the last dimension first leaves less to transform
		slices.Reverse(order)
	}

	x = x.To(dtype.Complex(x.DType))
	points := 1.0
	for _, i := range order {
		dim, isLast := shape.WrapBelow(dims[i], x.Rank(), x.Type), i == len(dims)-1
		n := x.Dims[dim]
		if sizes != nil && sizes[i] != -1 {
			n = sizes[i]
		} else if isLast && k.toReal {
			n = 2 * (n - 1)
		}
		if n < 1 || n > ir.MaxElements {
			fault.Fail("dimension %d cannot be transformed at %d points", dim, n)
		}
		points *= float64(n)
		if isLast && k.toReal {
			half := cutOrPad(x, dim, n/2+1)
			x = core.Cat(dim, half, half.Narrow(dim, 1, (n-1)/2).Flip(dim).Conj())
		}
		x = unscaledFFT(cutOrPad(x, dim, n), dim, k.inverse)
		if isLast && k.fromReal {
			x = x.Narrow(dim, 0, n/2+1)
		}
	}

	scale := math.Pow(points, -power)
	switch {
	case k.toReal:
		return x.Real().Mul(scale)
	case power != 0:
		return x.ViewAsReal().Mul(scale).ViewAsComplex()
	}
	return x
}

// cutOrPad cuts a dimension to n, or pads its end with zeros.
func cutOrPad(x Tensor, dim, n int) Tensor {
	if n <= x.Dims[dim] {
		return x.Narrow(dim, 0, n)
	}
	widths := make([]int, 2*(x.Rank()-dim))
	widths[len(widths)-1] = n - x.Dims[dim]
	return x.Pad(widths, 0)
}

func frequencyOps() []Op {
	return []Op{
		{
			Schema:  "fft_fftshift(Tensor self, int[]? dim=None)",
			Compose: func(c *Call) Tensor { return rollEachDim(c, func(size int) int { return size / 2 }) },
		},
		{
			Schema:  "fft_ifftshift(Tensor self, int[]? dim=None)",
			Compose: func(c *Call) Tensor { return rollEachDim(c, func(size int) int { return (size + 1) / 2 }) },
		},
		{
			Schema: "fft_fftfreq(int n, float d=1.0, *, " + placement + ")",
			Lower: func(c *Call) Tensor {
				n := c.Count("n", 0)
				k := c.Arange(n)
				isPositive := k.Lt(k.Integer((n + 1) / 2))
				return binFrequencies(c, isPositive.Where(k, k.Sub(k.Integer(n))))
			},
		},
		{
			Schema: "fft_rfftfreq(int n, float d=1.0, *, " + placement + ")",
			Lower:  func(c *Call) Tensor { return binFrequencies(c, c.Arange(c.Count("n", 0)/2+1)) },
		},
	}
}

func rollEachDim(c *Call, shift func(size int) int) Tensor {
	x := c.Self()
	for _, d := range c.ReducedDims(x.Type) {
		x = x.Roll(shift(x.Dims[d]), d)
	}
	return x
}

// binFrequencies divides the numbers of some bins by the length of the signal, which is n samples d apart.
func binFrequencies(c *Call, bins Tensor) Tensor {
	k := bins.To(ir.Float64)
	return k.Div(k.Scalar(float64(c.Int("n")) * c.Real("d"))).To(c.DTypeOr(ir.Float32))
}
