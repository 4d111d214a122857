package ops

// This file has the short-time Fourier transform, its inverse, and the windows that they take. The
// transform unfolds a signal into overlapping frames, and transforms each. The inverse adds the frames
// where they overlap, and divides by the window's square, added in the same way.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func signalOps() []Op {
	const (
		frameParams  = "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None"
		resultParams = "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None"
	)
	transforms := []Op{
		{
			Schema:   "stft(" + frameParams + ", " + resultParams + ")",
			Autocast: core.ToFloat32,
			Compose:  shortTimeFFT,
		},
		{
			Schema:   "stft.center(" + frameParams + ", bool center=True, str pad_mode='reflect', " + resultParams + ")",
			Autocast: core.ToFloat32,
			Compose:  shortTimeFFT,
		},
		{
			Schema: "istft(" + frameParams + ", bool center=True, bool normalized=False, bool? onesided=None, int? length=None, " +
				"bool return_complex=False)",
			Compose: inverseShortTimeFFT,
		},
	}
	return slices.Concat(
		transforms,
		cosineWindowOps("hann_window", 0.5, -0.5),
		cosineWindowOps("hamming_window", 0.54, -0.46),
		cosineWindowOps("blackman_window", 0.42, -0.5, 0.08),
	)
}

// cosineWindowOps makes both overloads of the window whose element x is the sum of coefficients[k] cos(2πkx / period).
func cosineWindowOps(name string, coefficients ...float64) []Op {
	lower := func(c *Call) Tensor {
		n, d := c.Count("window_length", 0), dtype.OnlyFloat(c.DTypeOr(ir.Float32))
		if n == 1 {
			return c.Constant(1, d, []int{1})
		}
		period := n
		if !core.Or(c, "periodic", true) {
			period = n - 1
		}
		x := c.Arange(n).To(ir.Float64)
		sum := x.Constant(coefficients[0])
		for k := 1; k < len(coefficients); k++ {
			angle := x.Mul(x.Scalar(2 * math.Pi * float64(k) / float64(period)))
			sum = sum.Add(angle.Cos().Mul(coefficients[k]))
		}
		return sum.To(d)
	}
	return []Op{
		{Schema: name + "(int window_length, *, " + placement + ")", Lower: lower},
		{Schema: name + ".periodic(int window_length, bool periodic, *, " + placement + ")", Lower: lower},
	}
}

// A framing says how a signal is cut into frames, and how each is transformed.
type framing struct {
	// size is that of a frame, and hop is the step from one to the next.
	size, hop int
	// window is centred in a frame, with zeros on either side.
	window Tensor
	norm   string
}

func readFraming(c *Call) framing {
	size := c.Count("n_fft", 1)
	hop, length := c.IntOr("hop_length", size/4), c.IntOr("win_length", size)
	if hop < 1 || length < 1 || length > size || c.Bool("align_to_window") {
		fault.Fail("it needs a positive hop_length, a win_length from 1 to n_fft, and no align_to_window")
	}
	window := c.Optional("window")
	if window == nil {
		window = c.Constant(1, c.Self().DType.Part(), []int{length}).Stored()
	}
	need.Shape("the window", window.Type, []int{length})
	norm := "backward"
	if c.Bool("normalized") {
		norm = "ortho"
	}
	spare := size - length
	return framing{size: size, hop: hop, window: window.Pad([]int{spare / 2, spare - spare/2}, 0), norm: norm}
}

func shortTimeFFT(c *Call) Tensor {
	x := c.Self()
	need.Rank("self", x.Type, 1, 2)
	need.FloatOrComplex(x.Type)
	f := readFraming(c)
	if c.Bool("center") {
		x = padInMode(x, []int{f.size / 2, f.size / 2}, c.Get("pad_mode").(string))
	}
	frames := x.Unfold(-1, f.size, f.hop).Mul(f.window)
	kind := fftKind{fromReal: core.Or(c, "onesided", !frames.DType.IsComplex())}
	spectrogram := kind.alongLastDim(frames, -1, f.norm).Transposed()
	if !core.Or(c, "return_complex", true) {
		return spectrogram.ViewAsReal()
	}
	return spectrogram
}

func inverseShortTimeFFT(c *Call) Tensor {
	x := c.Self()
	need.Rank("self", x.Type, 2, 3)
	if !x.DType.IsComplex() {
		fault.Fail("it needs a complex spectrogram, not %v", x.Type)
	}
	f := readFraming(c)
	count := x.Dims[x.Rank()-1]
	total := f.size + shape.Product(count-1, f.hop)
	start := 0
	if c.Bool("center") {
		start = f.size / 2
	}
	length := c.IntOr("length", total-2*start)
	// overlapAdd sums frames into a signal, and drops the padding that centred them.
	overlapAdd := func(frames Tensor) Tensor {
		dims := append(slices.Clone(frames.Dims[:frames.Rank()-2]), total)
		return unfoldBackward(frames, dims, -1, f.size, f.hop).Narrow(-1, start, min(length, total-start))
	}

	kind := fftKind{inverse: true, toReal: !c.Bool("return_complex")}
	sum := overlapAdd(kind.alongLastDim(x.Transposed(), f.size, f.norm).Mul(f.window))
	envelope := overlapAdd(f.window.Square().Expand([]int{count, f.size}))
	signal := sum.Div(envelope)
	return cutOrPad(signal, signal.Rank()-1, length)
}
