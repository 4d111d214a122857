package stablehlo

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

func (p *printer) reshape(x value, dims []int) value {
	return p.emit("reshape", ir.Type{DType: x.DType, Dims: dims}, "", x)
}

// lastSlice takes count elements from start along the last dimension.
func (p *printer) lastSlice(x value, start, count int) value {
	rank := len(x.Dims)
	dims, limit := slices.Clone(x.Dims), slices.Clone(x.Dims)
	dims[rank-1], limit[rank-1] = count, start+count
	return p.emit("slice", ir.Type{DType: x.DType, Dims: dims}, attrs("start_indices = %s, limit_indices = %s, strides = %s",
		array(only(rank, rank-1, start, 0)), array(limit), array(only(rank, 0, 1, 1))), x)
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

func (p *printer) argSort(n ir.Node, x value) value {
	last, order := len(x.Dims)-1, "SIGNED"
	if x.DType.IsFloat() { // the total order tells the zeros apart, and the NaNs
		test := func(direction string, y value) value {
			return p.emit("compare", ir.Type{DType: ir.Bool, Dims: x.Dims}, attrs("comparison_direction = #stablehlo<comparison_direction %s>", direction), x, y)
		}
		zero := p.constant(0, x.Type)
		nan := p.constant(ir.FloatNumber(x.DType, math.NaN()), x.Type)
		x = p.emit("select", x.Type, "", test("NE", x), nan, p.emit("select", x.Type, "", test("EQ", zero), zero, x))
		order = "TOTALORDER"
	}
	places := p.emit("iota", ir.Type{DType: ir.Int64, Dims: x.Dims}, attrs("iota_dimension = %d : i64", last))
	names, types := list([]value{x, places})
	fmt.Fprintf(&p.body, "    %%%[1]d:2 = \"stablehlo.sort\"(%[2]s) ({\n    ^bb0(%%a: %[4]s, %%b: %[4]s, %%i: tensor<i64>, %%j: tensor<i64>):\n"+
		"      %%c = stablehlo.compare %[5]s, %%a, %%b, %[6]s : (%[4]s, %[4]s) -> tensor<i1>\n      stablehlo.return %%c : tensor<i1>\n"+
		"    }) {dimension = %[7]d : i64, is_stable = true} : (%[3]s) -> (%[3]s)%[8]s\n",
		p.count, names, types, typeOf(ir.Type{DType: x.DType}), []string{"LT", "GT"}[n.Attr[0]], order, last, p.location)
	places.name = fmt.Sprintf("%%%d#1", p.count)
	p.count++
	return p.lastSlice(places, 0, n.Type.Dims[last])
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
