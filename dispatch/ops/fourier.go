package ops

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// transform is the unscaled FFT along one dimension.
const transform = core.Private + "fft"

// A spectrum says what a transform takes and gives.
type spectrum struct {
	inverse bool
	// fromReal gives half of the last dimension's frequencies, and toReal takes that half.
	fromReal, toReal bool
}

func fourierOps() []Op {
	const given = "(Tensor self, int[] dim, int normalization, "
	internal := func(c *Call, s spectrum, sizes []int) Tensor {
		power := map[string]float64{"none": 0, "root": 0.5, "size": 1}[c.Enum("normalization", "none", "root", "size")]
		return s.of(c.Self(), c.Ints("dim"), sizes, power)
	}
	all := []Op{{
		Schema: transform + "(Tensor self, int dim, bool inverse)",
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
		Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor { return g.Call(transform, s.Args[1:]...) })},
	},
		{Schema: "_fft_c2c" + given + "bool forward)", Compose: func(c *Call) Tensor { return internal(c, spectrum{inverse: !c.Bool("forward")}, nil) }},
		{Schema: "_fft_r2c" + given + "bool onesided)", Compose: func(c *Call) Tensor { return internal(c, spectrum{fromReal: c.Bool("onesided")}, nil) }},
		{Schema: "_fft_c2r" + given + "int last_dim_size)", Compose: func(c *Call) Tensor {
			sizes := append(slices.Repeat([]int{-1}, max(len(c.Ints("dim"))-1, 0)), c.Count("last_dim_size", 1))
			return internal(c, spectrum{inverse: true, toReal: true}, sizes)
		}},
	}
	for name, s := range map[string]spectrum{
		"fft": {}, "ifft": {inverse: true}, "rfft": {fromReal: true}, "irfft": {inverse: true, toReal: true},
		"hfft": {toReal: true}, "ihfft": {inverse: true, fromReal: true},
	} {
		all = append(all,
			Op{Schema: "fft_" + name + "(Tensor self, int? n=None, int dim=-1, str? norm=None)", Compose: s.apply},
			Op{Schema: "fft_" + name + "2(Tensor self, int[]? s=None, int[] dim=[-2,-1], str? norm=None)", Compose: s.apply},
			Op{Schema: "fft_" + name + "n(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None)", Compose: s.apply})
	}
	shift := func(name string, extra int) Op {
		return Op{Schema: name + "(Tensor self, int[]? dim=None)", Compose: func(c *Call) Tensor {
			x := c.Self()
			for _, d := range c.ReducedDims(x.Type) {
				x = x.Roll((x.Dims[d]+extra)/2, d)
			}
			return x
		}}
	}
	frequencies := func(name string, count func(n int) int, negative bool) Op {
		return Op{Schema: name + "(int n, float d=1.0, *, " + placement + ")", Lower: func(c *Call) Tensor {
			n := c.Count("n", 0)
			k := c.Arange(count(n))
			if negative {
				k = k.Lt(k.Integer((n+1)/2)).Where(k, k.Sub(k.Integer(n)))
			}
			k = k.To(ir.Float64)
			return k.Div(k.Scalar(float64(n) * c.Real("d"))).To(c.DTypeOr(ir.Float32))
		}}
	}
	return append(all, shift("fft_fftshift", 0), shift("fft_ifftshift", 1),
		frequencies("fft_fftfreq", func(n int) int { return n }, true), frequencies("fft_rfftfreq", func(n int) int { return n/2 + 1 }, false))
}

func (s spectrum) apply(c *Call) Tensor {
	x, sizes := c.Self(), c.Ints("s")
	dims := core.Or(c, "dim", shape.Range(0, x.Rank()))
	if dim, one := c.Get("dim").(int); one {
		dims, sizes = []int{dim}, []int{-1}
		if c.Has("n") {
			sizes[0] = c.Count("n", 1)
		}
	} else if !c.Has("dim") && c.Has("s") {
		dims = shape.Range(-len(sizes), 0)
	}
	power := map[string]float64{"backward": 0, "ortho": 0.5, "forward": 1}[c.Choice("norm", "backward", "ortho", "forward")]
	if s.inverse {
		power = 1 - power
	}
	return s.of(x, dims, sizes, power)
}

// of transforms x along dims, once they are cut or padded to sizes, in which -1 keeps
// a size. It divides by the number of points to a power.
func (s spectrum) of(x Tensor, dims, sizes []int, power float64) Tensor {
	if shape.ReducedDims(dims, x.Type); sizes != nil && len(sizes) != len(dims) || len(dims) == 0 && (s.fromReal || s.toReal) {
		fault.Fail("the sizes %v are not one for each of some dimensions, %v", sizes, dims)
	}
	if s.fromReal && x.DType.IsComplex() {
		fault.Fail("it needs a real tensor, not %v", x.Type)
	}
	x = x.To(dtype.Complex(x.DType))
	points := 1.0
	for i := range dims {
		if s.fromReal { // which then has less to transform
			i = len(dims) - 1 - i
		}
		dim, last := shape.WrapBelow(dims[i], x.Rank(), x.Type), i == len(dims)-1
		n := x.Dims[dim]
		if sizes != nil && sizes[i] != -1 {
			n = sizes[i]
		} else if last && s.toReal {
			n = 2 * (n - 1)
		}
		if n < 1 || n > ir.MaxElements {
			fault.Fail("dimension %d cannot be transformed at %d points", dim, n)
		}
		if points *= float64(n); last && s.toReal {
			x = cutOrPad(x, dim, n/2+1)
			x = core.Cat(dim, x, x.Narrow(dim, 1, (n-1)/2).Flip(dim).Conj())
		}
		if x = cutOrPad(x, dim, n).Call(transform, dim, s.inverse); last && s.fromReal {
			x = x.Narrow(dim, 0, n/2+1)
		}
	}
	scale := math.Pow(points, -power)
	switch {
	case s.toReal:
		return x.Real().Mul(scale)
	case power != 0:
		return x.ViewAsReal().Mul(scale).ViewAsComplex()
	}
	return x
}

// cutOrPad cuts a dimension to n, or pads it with zeros.
func cutOrPad(t Tensor, dim, n int) Tensor {
	if n <= t.Dims[dim] {
		return t.Narrow(dim, 0, n)
	}
	return t.Pad(append(make([]int, 2*(t.Rank()-1-dim)+1), n-t.Dims[dim]), 0)
}
