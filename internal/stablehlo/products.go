package stablehlo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// convolution folds the groups into the features, where StableHLO has them.
func (p *printer) convolution(n ir.Node, input, kernel value) value {
	w, out := ir.WindowOf(n.Attr[1:], input.Dims, kernel.Dims), n.Type.Dims
	if ir.Count(input.Dims) == 0 || ir.Count(kernel.Dims) == 0 {
		return p.constant(0, n.Type)
	}
	order := ir.Others(len(out), nil)
	order[0], order[1] = 1, 0
	input = p.emit("transpose", ir.Type{DType: input.DType, Dims: ir.Pick(input.Dims, order)}, attrs("permutation = %s", array(order)), input)
	merge := func(dims []int, at int) []int {
		return slices.Replace(slices.Clone(dims), at, at+2, dims[at]*dims[at+1])
	}
	input, kernel = p.reshape(input, merge(input.Dims, 1)), p.reshape(kernel, merge(kernel.Dims, 0))

	var padding []string
	for d, low := range w.Padding {
		covered := (out[3+d]-1)*w.Stride[d] + ir.Span(w.Kernel[3+d], w.Dilation[d])
		padding = append(padding, ints([]int{low, covered - low - ir.Span(w.Input[3+d], w.Spread[d])}))
	}
	spatial := strings.Trim(ints(ir.Others(len(padding), nil)), "[]")
	if w.Reversed {
		kernel = p.emit("reverse", kernel.Type, attrs("dimensions = %s", array(ir.Others(len(kernel.Dims), []int{0, 1}))), kernel)
	}
	options := fmt.Sprintf("window_strides = %s, padding = dense<[%s]> : tensor<%dx2xi64>, lhs_dilation = %s, rhs_dilation = %s, "+
		"dimension_numbers = %s, feature_group_count = %d : i64, batch_group_count = 1 : i64",
		array(w.Stride), strings.Join(padding, ", "), len(padding), array(w.Spread), array(w.Dilation),
		fmt.Sprintf("#stablehlo.conv<[b, f, %[1]s]x[o, i, %[1]s]->[b, f, %[1]s]>", spatial), out[1])
	sums := n.Type.DType
	if out[2] == 1 || out[0]*ir.Count(out[3:]) == 1 { // XLA sums any other in blocks
		sums = p.sumDType(sums, ir.Count(w.Kernel[2:]))
	}
	return p.reshape(p.inPasses(n, input, kernel, sums, func(a, b value, precision string) value {
		return p.emit("convolution", ir.Type{DType: sums, Dims: merge(out, 1)}, attrs("%s%s", options, precision), a, b)
	}), out)
}

// sumDType returns the dtype in which to sum a product whose result is d. XLA on a CPU
// adds the terms one after another, and a long sum in f32 would lose its last ones.
func (p *printer) sumDType(d ir.DType, depth int) ir.DType {
	const longDepth = 1 << 16
	if d == ir.Float32 && !p.TPU && !p.GPU && depth > longDepth {
		return ir.Float64
	}
	return d
}

var precisions = [...]string{ir.Medium: "DEFAULT", ir.High: "HIGH", ir.Highest: "HIGHEST", ir.PlainFloat: "HIGHEST"}

// takenByMatrixUnit reports whether a TPU is given a product's operands as they are.
func takenByMatrixUnit(operands, sums ir.DType) bool {
	switch operands {
	case ir.Float32, ir.BFloat16, ir.Float8E4M3FN, ir.Float8E5M2:
		return true
	}
	return operands == ir.Int8 && sums == ir.Int32
}

// inPasses asks a matrix unit for a precision. For anything else it writes the passes
// out, since XLA on a CPU multiplies in f32 whatever it is asked for.
func (p *printer) inPasses(n ir.Node, a, b value, sums ir.DType, multiply func(a, b value, precision string) value) value {
	level := ir.Precision(n.Attr[0])
	if a.DType == ir.BFloat16 || a.DType.Size() == 1 { // whose high part is all of it
		level = ir.Medium
	}
	if p.TPU && takenByMatrixUnit(a.DType, sums) || p.GPU && a.DType == ir.BFloat16 {
		return multiply(a, b, fmt.Sprintf(", precision_config = [#stablehlo<precision %[1]s>, #stablehlo<precision %[1]s>]", precisions[level]))
	}
	product := func(a, b value) value {
		if p.GPU && sums == ir.Float32 && level.Passes() != nil { // whose parts are exact in bf16
			return multiply(p.convert(a, ir.BFloat16), p.convert(b, ir.BFloat16), "")
		}
		return p.convert(multiply(p.convert(a, sums), p.convert(b, sums), ""), n.Type.DType)
	}
	widen := func(x value) value { return p.convert(x, n.Type.DType) }
	passes := level.Passes()
	a, b = widen(a), widen(b)
	if passes == nil || n.Type.DType != ir.Float32 {
		return product(a, b)
	}
	part := func(x value, which int) value {
		round := func(x value) value {
			return p.emit("reduce_precision", x.Type, attrs("exponent_bits = 8 : i32, mantissa_bits = 7 : i32"), x)
		}
		for range which {
			x = p.binary("subtract", x, round(x))
		}
		return round(x)
	}
	var sum value
	for i, parts := range passes {
		term := product(part(a, parts[0]), part(b, parts[1]))
		if i > 0 && i == len(passes)-1 { // the low parts of an infinity are NaN
			finite := p.emit("is_finite", ir.Type{DType: ir.Bool, Dims: sum.Dims}, "", sum)
			sum = p.emit("select", sum.Type, "", finite, sum, p.constant(0, sum.Type))
		}
		if i > 0 {
			term = p.binary("add", sum, term)
		}
		sum = term
	}
	return sum
}
