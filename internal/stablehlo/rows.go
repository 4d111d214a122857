package stablehlo

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

func (p *printer) reshape(x value, dims []int) value {
	if slices.Equal(x.Dims, dims) {
		return x
	}
	return p.emit("reshape", ir.Type{DType: x.DType, Dims: dims}, "", x)
}

// lastSlice takes count elements from start along the last dimension.
func (p *printer) lastSlice(x value, start, count int) value {
	return p.fixedSlice(x, len(x.Dims)-1, start, count, 1)
}

// scan is a window as long as the row, which XLA rewrites to take linear time.
func (p *printer) scan(n ir.Node, x value) value {
	rank := len(x.Dims)
	length := x.Dims[rank-1]
	return p.emit("reduce_window", n.Type, combiner(n.Prim.Combiner(), x.DType)+
		attrs("window_dimensions = %s, padding = dense<[%s[%d, 0]]> : tensor<%dx2xi64>",
			array(only(rank, rank-1, length, 1)), strings.Repeat("[0, 0], ", rank-1), length-1, rank),
		x, p.constant(ir.Identity(n.Prim, x.DType), ir.Type{DType: x.DType}))
}

func (p *printer) fft(n ir.Node, x value) value {
	last := len(x.Dims) - 1
	plane := ir.Type{DType: x.DType, Dims: x.Dims[:last]}
	pair := ir.Type{DType: ir.Complex64, Dims: x.Dims[:last]}
	if x.DType == ir.Float64 {
		pair.DType = ir.Complex128
	}
	// The inverse is the transform with the parts swapped, and that way is not scaled.
	first, names := n.Attr[0], []string{"real", "imag"}
	z := p.emit("complex", pair, "", p.reshape(p.lastSlice(x, first, 1), plane.Dims), p.reshape(p.lastSlice(x, 1-first, 1), plane.Dims))
	z = p.emit("fft", pair, attrs("fft_type = #stablehlo<fft_type FFT>, fft_length = %s", array(plane.Dims[last-1:])), z)
	part := func(i int) value {
		return p.reshape(p.emit(names[i], plane, "", z), append(slices.Clone(plane.Dims), 1))
	}
	return p.emit("concatenate", n.Type, attrs("dimension = %d : i64", last), part(first), part(1-first))
}
