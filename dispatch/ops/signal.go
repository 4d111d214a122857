package ops

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func signalOps() []Op {
	const framing = "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
	const rest = "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None)"
	all := []Op{
		{Schema: "stft" + framing + rest, Compose: shortTimeTransform},
		{Schema: "stft.center" + framing + "bool center=True, str pad_mode='reflect', " + rest, Compose: shortTimeTransform},
		{
			Schema:  "istft" + framing + "bool center=True, bool normalized=False, bool? onesided=None, int? length=None, bool return_complex=False)",
			Compose: overlapAdd,
		},
	}
	for name, terms := range map[string][]float64{"hann": {0.5, -0.5}, "hamming": {0.54, -0.46}, "blackman": {0.42, -0.5, 0.08}} {
		window := Op{Schema: name + "_window(int window_length, *, " + placement + ")", Lower: func(c *Call) Tensor {
			n, d := c.Count("window_length", 0), dtype.OnlyFloat(c.DTypeOr(ir.Float32))
			if n == 1 {
				return c.Constant(1, d, []int{1})
			}
			x, period := c.Arange(n).To(ir.Float64), n
			if !core.Or(c, "periodic", true) {
				period--
			}
			sum := x.Constant(terms[0])
			for k := 1; k < len(terms); k++ {
				sum = sum.Add(x.Mul(x.Scalar(2 * math.Pi * float64(k) / float64(period))).Cos().Mul(terms[k]))
			}
			return sum.To(d)
		}}
		all = append(all, window, variant(window, "(int window_length", ".periodic(int window_length, bool periodic"))
	}
	return all
}

// framing returns the size of a frame, the step between two, and the window, centred in one.
func framing(c *Call) (size, hop int, window Tensor) {
	size = c.Count("n_fft", 1)
	hop, length := c.IntOr("hop_length", size/4), c.IntOr("win_length", size)
	if hop < 1 || length < 1 || length > size || c.Bool("align_to_window") {
		fault.Fail("it needs a positive hop_length, a win_length from 1 to n_fft, and no align_to_window")
	}
	if window = c.Optional("window"); window == nil {
		window = c.Constant(1, c.Self().DType.Part(), []int{length}).Stored()
	}
	need.Shape("the window", window.Type, []int{length})
	return size, hop, window.Pad([]int{(size - length) / 2, (size - length + 1) / 2}, 0)
}

func fourierNorm(c *Call) core.Keywords {
	return core.Keywords{"norm": map[bool]string{false: "backward", true: "ortho"}[c.Bool("normalized")]}
}

func shortTimeTransform(c *Call) Tensor {
	x := c.Self()
	need.Rank("self", x.Type, 1, 2)
	need.FloatOrComplex(x.Type)
	size, hop, window := framing(c)
	if c.Bool("center") {
		x = x.Call("pad", []int{size / 2, size / 2}, c.Get("pad_mode"))
	}
	frames, name := x.Unfold(-1, size, hop).Mul(window), "fft_fft"
	if core.Or(c, "onesided", !frames.DType.IsComplex()) {
		name = "fft_rfft"
	}
	result := frames.Call(name, fourierNorm(c)).Transposed()
	if !core.Or(c, "return_complex", true) {
		return result.ViewAsReal()
	}
	return result
}

func overlapAdd(c *Call) Tensor {
	x := c.Self()
	if need.Rank("self", x.Type, 2, 3); !x.DType.IsComplex() {
		fault.Fail("it needs a complex spectrogram, not %v", x.Type)
	}
	size, hop, window := framing(c)
	frames, name := x.Transposed(), "fft_irfft"
	if c.Bool("return_complex") {
		name = "fft_ifft"
	}
	count := frames.Dims[x.Rank()-2]
	total := size + shape.Product(count-1, hop)
	added := func(frames Tensor) Tensor {
		return frames.Call("unfold_backward", shape.Resized(frames.Dims[:frames.Rank()-1], frames.Rank()-2, total), -1, size, hop)
	}
	start := 0
	if c.Bool("center") {
		start = size / 2
	}
	length := c.IntOr("length", total-2*start)
	kept := func(t Tensor) Tensor { return t.Narrow(-1, start, min(length, total-start)) }
	signal := kept(added(frames.Call(name, size, fourierNorm(c)).Mul(window))).Div(kept(added(window.Square().Expand([]int{count, size}))))
	return cutOrPad(signal, signal.Rank()-1, length)
}
