package ops

// This file has the matrix products. Every one comes down to the primitive Dot, which accumulates in
// the Wide dtype. An op that adds to a product does so before it rounds, so that it rounds only once.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// wideMatMulName names the private op that is matmul without the rounding of its result.
const wideMatMulName = core.Private + "matmul"

func wideMatMul(a, b Tensor) Tensor { return a.Call(wideMatMulName, b) }

func matmulOps() []Op {
	matmulGrads := []Formula{wrt("self", "other", leftFactorGrad), wrt("other", "self", rightFactorGrad)}
	return []Op{
		{
			Schema:   "matmul(Tensor self, Tensor other)",
			Autocast: core.ToNarrow,
			Lower:    func(c *Call) Tensor { return recordMatMul(c.Lowered("self"), c.Lowered("other")).To(c.Self().DType) },
			Grads:    matmulGrads,
		},
		{
			Schema: wideMatMulName + "(Tensor self, Tensor other)",
			Lower:  func(c *Call) Tensor { return recordMatMul(c.Lowered("self"), c.Lowered("other")) },
			Grads:  matmulGrads,
		},
		{
			Schema:   "mm(Tensor self, Tensor mat2)",
			Autocast: core.ToNarrow,
			Compose:  func(c *Call) Tensor { return matrixTimesMatrix(c.Self(), c.Tensor("mat2")).To(c.Self().DType) },
		},
		{
			Schema:   "bmm(Tensor self, Tensor mat2)",
			Autocast: core.ToNarrow,
			Compose:  func(c *Call) Tensor { return batchTimesBatch(c.Self(), c.Tensor("mat2")).To(c.Self().DType) },
		},
		{
			Schema:  "mv(Tensor self, Tensor vec)",
			Compose: func(c *Call) Tensor { return matrixTimesVector(c.Self(), c.Tensor("vec")).To(c.Self().DType) },
		},
		{
			Schema:  "dot(Tensor self, Tensor tensor)",
			Compose: func(c *Call) Tensor { return vectorTimesVector(c.Self(), c.Tensor("tensor")).To(c.Self().DType) },
		},
		{
			Schema:  "vdot(Tensor self, Tensor other)",
			Compose: func(c *Call) Tensor { return vectorTimesVector(c.Self().Conj(), c.Tensor("other")).To(c.Self().DType) },
		},
		{
			Schema:   "addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1)",
			InPlace:  true,
			Autocast: core.ToNarrow,
			Compose:  addProduct("mat1", "mat2", matrixTimesMatrix),
		},
		{
			Schema:  "addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1)",
			InPlace: true,
			Compose: addProduct("mat", "vec", matrixTimesVector),
		},
		{
			Schema:   "baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1)",
			InPlace:  true,
			Autocast: core.ToNarrow,
			Compose:  addProduct("batch1", "batch2", batchTimesBatch),
		},
		{
			Schema:   "addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1)",
			Autocast: core.ToNarrow,
			Compose:  addProduct("batch1", "batch2", func(a, b Tensor) Tensor { return batchTimesBatch(a, b).Sum(0) }),
		},
		{
			Schema: "outer(Tensor self, Tensor vec2)",
			Compose: func(c *Call) Tensor {
				need.Rank("self", c.Self().Type, 1, 1)
				need.Rank("vec2", c.Tensor("vec2").Type, 1, 1)
				return c.Self().Unsqueeze(1).Mul(c.Tensor("vec2"))
			},
		},
		{
			Schema:   "linear(Tensor input, Tensor weight, Tensor? bias=None)",
			Autocast: core.ToNarrow,
			Lower:    lowerLinear,
			Grads: []Formula{
				wrt("input", "weight", func(g Tensor, s *Saved) Tensor { return g.MatMul(s.Tensor("weight")) }),
				wrt("weight", "input", func(g Tensor, s *Saved) Tensor { return g.Rows().Transposed().MatMul(s.Tensor("input").Rows()) }),
				wrt("bias", "", unchanged),
			},
		},
	}
}

func vectorTimesVector(a, b Tensor) Tensor { return productOfRanks(a, 1, b, 1) }
func matrixTimesVector(a, b Tensor) Tensor { return productOfRanks(a, 2, b, 1) }
func matrixTimesMatrix(a, b Tensor) Tensor { return productOfRanks(a, 2, b, 2) }
func batchTimesBatch(a, b Tensor) Tensor   { return productOfRanks(a, 3, b, 3) }

// productOfRanks is wideMatMul for operands that must have these ranks, and that do not broadcast.
func productOfRanks(a Tensor, aRank int, b Tensor, bRank int) Tensor {
	if a.Rank() != aRank || b.Rank() != bRank || (aRank == 3 && a.Dims[0] != b.Dims[0]) {
		fault.Fail("it needs tensors of %d and %d dimensions with the same batch, not %v and %v", aRank, bRank, a.Type, b.Type)
	}
	return wideMatMul(a, b)
}

// addProduct is the composition that gives beta·self + alpha·multiply(a, b), for the arguments named left and right.
func addProduct(left, right string, multiply func(a, b Tensor) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		self, a, b := c.Self(), c.Tensor(left), c.Tensor(right)
		alpha, beta := c.Number("alpha"), c.Number("beta")
		need.SameDType(self.Type, a.Type)
		need.SameDType(a.Type, b.Type)
		if alpha.Real != 1 { // With narrow operands, the cotangent would be rounded after it is scaled.
			a, b = a.Wide(), b.Wide()
		}
		product := multiply(a, b)
		need.Expands("self", self.Type, product.Dims)
		addend := self.Wide()
		if isZero(beta) { // This hides even a NaN in self.
			addend = addend.Fill(0)
		}
		return scaledBy(product, alpha).Add(scaledBy(addend, beta)).To(self.DType)
	}
}

// scaledBy multiplies t by a number, which it first converts to t's dtype.
func scaledBy(t Tensor, n core.Number) Tensor {
	if isOne(n) {
		return t
	}
	return t.Mul(t.Full(nil, n))
}

func lowerLinear(c *Call) Tensor {
	x, weight := c.Lowered("input"), c.Lowered("weight")
	if weight.Rank() != 2 || x.Rank() == 0 || x.Dims[x.Rank()-1] != weight.Dims[1] {
		fault.Fail("the input's last size must be the weight's second: the input is %v and the weight %v", x.Type, weight.Type)
	}
	var y Tensor
	if packed, ok := packedFactor(c, c.Tensor("weight")); ok && x.DType == weight.DType && x.Rank() > 1 {
		y = scaledDot(quantize(x, c.EightBits(), x.Rank()-1), packed)
	} else {
		y = recordMatMul(x, weight.Permute(1, 0))
	}
	if c.Has("bias") {
		bias := c.Lowered("bias")
		if bias.DType != x.DType || !shape.ExpandsTo(bias.Dims, y.Dims) {
			fault.Fail("the bias %v does not match the input %v and the weight %v", bias.Type, x.Type, weight.Type)
		}
		y = y.Add(bias.Wide())
	}
	return y.To(x.DType)
}

// leftFactorGrad is g · otherᵀ, summed over the batch dimensions that self was broadcast to.
func leftFactorGrad(g Tensor, s *Saved) Tensor {
	self := s.Type("self")
	left, right := asMatrices(self.Dims, s.Type("other").Dims)
	g = g.To(self.DType).Reshape(productDims(left, right))
	return wideMatMul(g, s.Tensor("other").Reshape(right).Transposed()).SumTo(left).Reshape(self.Dims)
}

// rightFactorGrad is selfᵀ · g, summed over the batch dimensions that other was broadcast to.
func rightFactorGrad(g Tensor, s *Saved) Tensor {
	self, other := s.Type("self"), s.Type("other")
	left, right := asMatrices(self.Dims, other.Dims)
	x := s.Tensor("self").Reshape(left)
	g = g.To(self.DType).Reshape(productDims(left, right))
	if len(right) == 2 { // One product over all the batches leaves nothing to sum.
		x, g = x.Rows(), g.Rows()
	}
	return wideMatMul(x.Transposed(), g).SumTo(right).Reshape(other.Dims)
}

// asMatrices returns the shapes of two factors, with a vector on the left as a row and one on the right as a column.
func asMatrices(a, b []int) (left, right []int) {
	if len(a) == 1 {
		a = []int{1, a[0]}
	}
	if len(b) == 1 {
		b = []int{b[0], 1}
	}
	return a, b
}

// productDims returns the shape of a product of matrices, or nil if their batch dimensions do not broadcast.
func productDims(a, b []int) []int {
	batch, ok := shape.Broadcast(a[:len(a)-2], b[:len(b)-2])
	if !ok {
		return nil
	}
	return slices.Concat(batch, []int{a[len(a)-2], b[len(b)-1]})
}

// recordMatMul is matmul for lowered tensors. It leaves the result in the Wide dtype.
func recordMatMul(x, y Tensor) Tensor {
	switch {
	case x.Rank() == 0 || y.Rank() == 0:
		fault.Fail("both operands need at least one dimension: %v × %v", x.Type, y.Type)
	case x.DType != y.DType:
		fault.Fail("dtypes differ: %v × %v; Cast one", x.Type, y.Type)
	}
	left, right := asMatrices(x.Dims, y.Dims)
	inner := left[len(left)-1]
	if inner != right[len(right)-2] {
		fault.Fail("inner sizes differ: %v × %v", x.Type, y.Type)
	}
	dims := productDims(left, right)
	if dims == nil {
		fault.Fail("batch sizes do not broadcast: %v × %v", x.Type, y.Type)
	}
	a, b, rank := x.Reshape(left), y.Reshape(right), len(dims)
	var result Tensor
	if d := eightBitsFor(x.LoweredBy(), x.DType, inner); d != 0 {
		result = scaledDot(quantize(a, d, a.Rank()-1), quantize(b, d, b.Rank()-2))
	} else {
		result = recordDot(a, b)
	}

	// The result loses the dimensions that made matrices of vectors.
	var added []int
	if x.Rank() == 1 {
		added = append(added, rank-2)
	}
	if y.Rank() == 1 {
		added = append(added, rank-1)
	}
	return result.Reshape(ir.Pick(dims, ir.Others(rank, added)))
}

// recordDot multiplies lowered matrices whose batch dimensions broadcast.
func recordDot(a, b Tensor) Tensor {
	c, dims, inner := a.LoweredBy(), productDims(a.Dims, b.Dims), a.Dims[a.Rank()-1]
	d := ir.Wide(dtype.Numeric(a.DType))
	a = a.Expand(shape.Resized(dims, len(dims)-1, inner))
	b = b.Expand(shape.Resized(dims, len(dims)-2, inner))
	return c.Record(ir.Dot, d, dims, []int{int(c.Precision())}, a, b)
}
