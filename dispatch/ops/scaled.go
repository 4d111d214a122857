package ops

// This file has the products of an 8-bit Autocast. Each operand is scaled so that the largest of the elements
// which are summed together is the dtype's largest number, and is then rounded. The product is scaled back.
// The scales come from the values at hand, so there is no state, and a gradient's products are made in the same way.
// That is the rowwise recipe of torchao, and AQT's.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
)

// eightBitOps lists the ops whose products an 8-bit Autocast narrows: those of linear layers and of experts.
var eightBitOps = []string{"linear", "mm", "addmm", core.Private + "grouped_matmul", core.Private + "expert_linear"}

// TakesEightBits reports whether an op multiplies in 8 bits under such an Autocast.
func TakesEightBits(o *Op) bool { return slices.Contains(eightBitOps, o.Name) }

var largestOf = map[ir.DType]float64{ir.Int8: 127, ir.Float8E4M3FN: 448}

// maxInt8Terms is the most products of two Int8s that surely add up within the 32 bits of a matrix unit's sums.
const maxInt8Terms = 1<<17 - 1

// smallestScaled keeps a row of zeros from having an infinite scale.
const smallestScaled = 1e-12

// eightBitsFor returns the dtype in which a call is to sum so many products, or 0 to leave its operands as they are.
// A packed weight is not rounded a second time.
func eightBitsFor(c *Call, operands ir.DType, terms int) ir.DType {
	d, isPacked := c.EightBits(), false
	if d == 0 || operands != ir.BFloat16 || terms == 0 || d == ir.Int8 && terms > maxInt8Terms {
		return 0
	}
	c.EachTensor(func(_, _ int, t Tensor) { isPacked = isPacked || t.IsPacked() })
	if isPacked {
		return 0
	}
	return d
}

// A scaled tensor stands for its elements times its scale, which broadcasts to them. Both are lowered.
type scaled struct{ elements, scale Tensor }

// quantize gives one scale to the elements that differ only along some dimensions.
func quantize(x Tensor, d ir.DType, dims ...int) scaled {
	greatest := x.Abs().Reduce(ir.ReduceMax, dims, true).Maximum(smallestScaled)
	elements := x.Wide().Mul(greatest.Constant(largestOf[d]).Div(greatest))
	if d == ir.Int8 {
		elements = elements.Round()
	}
	return scaled{elements: elements.To(d), scale: greatest.Div(largestOf[d])}
}

// rescale multiplies a product of elements by its operands' scales, in Float32. If the product is a partial
// sum, each device scales its own term. So it is still reduced later, in 16 bits, and only as far as it must be.
func rescale(product Tensor, scales ...Tensor) Tensor {
	c, s := product.LoweredBy(), product.Sharding()
	termwise := func(p ir.Prim, args ...Tensor) Tensor {
		if s.Settled() == s {
			return c.Record(p, ir.Float32, product.Dims, nil, args...)
		}
		for i := 1; i < len(args); i++ {
			args[i] = args[i].Reshard(s.Settled())
		}
		return c.Record(p, ir.Float32, product.Dims, deferfuse.Termwise, args...)
	}
	if product.DType != ir.Float32 {
		product = termwise(ir.Convert, product)
	}
	for _, scale := range scales {
		product = termwise(ir.Mul, product, scale.Expand(product.Dims))
	}
	return product
}

// scaledDot multiplies [..., m, k] by [..., k, n].
func scaledDot(a, b scaled) Tensor {
	return rescale(recordDot(a.elements, b.elements), a.scale, b.scale)
}

// packedFactor returns the transpose of a linear layer's weight, if that is packed in the dtype in which
// the call multiplies, with one scale for each output feature or for all.
func packedFactor(c *Call, weight Tensor) (factor scaled, ok bool) {
	transposed, isWhole := weight.PackedMatrices()
	if !isWhole || transposed || weight.DType != ir.BFloat16 || weight.Store.DType != c.EightBits() {
		return factor, false
	}
	p, features, terms := PartsOf(weight), weight.Dims[0], weight.Dims[1]
	if p.Block[1] < terms || p.Block[0] != 1 && p.Block[0] < features || terms == 0 || terms > maxInt8Terms {
		return factor, false
	}
	scale := (&weightDecoder{Packing: p.Packing, scale: p.Scale, global: p.Global}).blockScales(c)
	return scaled{elements: c.Read(p.Elements).Permute(1, 0), scale: scale.Permute(1, 0)}, true
}

// scaledRagged is a ragged product in FP8. A stack of matrices has one scale for each column, over all its groups.
func scaledRagged(p ir.Prim, self, other Tensor, multiply func(a, b Tensor) Tensor) Tensor {
	const d = ir.Float8E4M3FN
	last := self.Rank() - 1
	a := quantize(self, d, last)
	if p == ir.RaggedDot {
		b := quantize(other, d, last-1, last)
		return rescale(multiply(a.elements, b.elements), a.scale, b.scale.MergeDims(last-1, last+1))
	}
	b := quantize(other, d, last-1)
	forEachGroup := func(scale Tensor) Tensor { return scale.Reshape(slices.Insert(slices.Clone(scale.Dims), last-1, 1)) }
	return rescale(multiply(a.elements, b.elements), forEachGroup(a.scale), forEachGroup(b.scale))
}
