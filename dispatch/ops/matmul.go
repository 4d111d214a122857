package ops

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func matmulOps() []Op {
	// scaled is beta·self + alpha·product, which is rounded once.
	scaled := func(name, first, second string, product func(a, b Tensor) Tensor) Op {
		schema := fmt.Sprintf("%s(Tensor self, Tensor %s, Tensor %s, *, Scalar beta=1, Scalar alpha=1)", name, first, second)
		return Op{Schema: schema, InPlace: true, Compose: func(c *Call) Tensor {
			self, a, b := c.Self(), c.Tensor(first), c.Tensor(second)
			need.SameDType(self.Type, a.Type)
			if need.SameDType(a.Type, b.Type); c.Number("alpha").Real != 1 { // so that the gradient is not rounded once it is scaled
				a, b = a.Wide(), b.Wide()
			}
			y := product(a, b)
			need.Expands("self", self.Type, y.Dims)
			factor := func(t Tensor, name string) Tensor {
				if n := c.Number(name); n.Real != 1 || n.Imag != 0 {
					return t.Mul(t.Full(nil, n))
				}
				return t
			}
			addend := self.Wide()
			if n := c.Number("beta"); n.Real == 0 && n.Imag == 0 { // which hides even a NaN
				addend = addend.Fill(0)
			}
			return factor(y, "alpha").Add(factor(addend, "beta")).To(self.DType)
		}}
	}
	ranked := func(left, right int) func(a, b Tensor) Tensor {
		return func(a, b Tensor) Tensor {
			if a.Rank() != left || b.Rank() != right || left == 3 && a.Dims[0] != b.Dims[0] {
				fault.Fail("it needs tensors of %d and %d dimensions with the same batch, not %v and %v", left, right, a.Type, b.Type)
			}
			return a.Call(wideProduct, b)
		}
	}
	plain := func(name, second string, product func(a, b Tensor) Tensor) Op {
		return Op{Schema: name + "(Tensor self, Tensor " + second + ")", Compose: func(c *Call) Tensor {
			return product(c.Self(), c.Tensor(second)).To(c.Self().DType)
		}}
	}
	matmul := Op{
		Schema: "matmul(Tensor self, Tensor other)",
		Lower:  func(c *Call) Tensor { return product(c.Lowered("self"), c.Lowered("other")).To(c.Self().DType) },
		Grads: []Formula{
			wrt("self", "other", func(g Tensor, s *Saved) Tensor {
				a, b := asMatrices(s.Type("self").Dims, s.Type("other").Dims)
				g = g.To(s.Type("self").DType).Reshape(productDims(a, b))
				return g.Call(wideProduct, s.Tensor("other").Reshape(b).Transposed()).SumTo(a).Reshape(s.Type("self").Dims)
			}),
			wrt("other", "self", func(g Tensor, s *Saved) Tensor {
				a, b := asMatrices(s.Type("self").Dims, s.Type("other").Dims)
				x, g := s.Tensor("self").Reshape(a), g.To(s.Type("self").DType).Reshape(productDims(a, b))
				if len(b) == 2 { // one product over all the batches, and no sum
					x, g = x.Rows(), g.Rows()
				}
				return x.Transposed().Call(wideProduct, g).SumTo(b).Reshape(s.Type("other").Dims)
			}),
		},
	}
	unrounded := renamed(matmul, wideProduct)
	unrounded.Lower = func(c *Call) Tensor { return product(c.Lowered("self"), c.Lowered("other")) }
	return []Op{
		matmul, unrounded,
		plain("mm", "mat2", ranked(2, 2)), plain("bmm", "mat2", ranked(3, 3)), plain("mv", "vec", ranked(2, 1)), plain("dot", "tensor", ranked(1, 1)),
		plain("vdot", "other", func(a, b Tensor) Tensor { return ranked(1, 1)(a.Conj(), b) }),
		scaled("addmm", "mat1", "mat2", ranked(2, 2)), scaled("addmv", "mat", "vec", ranked(2, 1)), scaled("baddbmm", "batch1", "batch2", ranked(3, 3)),
		notInPlace(scaled("addbmm", "batch1", "batch2", func(a, b Tensor) Tensor { return ranked(3, 3)(a, b).Sum(0) })),
		{Schema: "outer(Tensor self, Tensor vec2)", Compose: func(c *Call) Tensor {
			need.Rank("self", c.Self().Type, 1, 1)
			need.Rank("vec2", c.Tensor("vec2").Type, 1, 1)
			return c.Self().Unsqueeze(1).Mul(c.Tensor("vec2"))
		}},
		{
			Schema: "linear(Tensor input, Tensor weight, Tensor? bias=None)",
			Lower: func(c *Call) Tensor {
				x, w := c.Lowered("input"), c.Lowered("weight")
				if len(w.Dims) != 2 || len(x.Dims) == 0 || x.Dims[len(x.Dims)-1] != w.Dims[1] {
					fault.Fail("the input's last size must be the weight's second: the input is %v and the weight %v", x.Type, w.Type)
				}
				y := product(x, w.Permute([]int{1, 0}...))
				if c.Has("bias") {
					bias := c.Lowered("bias")
					if bias.DType != x.DType || !shape.ExpandsTo(bias.Dims, y.Dims) {
						fault.Fail("the bias %v does not match the input %v and the weight %v", bias.Type, x.Type, w.Type)
					}
					y = y.Add(bias.Wide())
				}
				return y.To(x.DType)
			},
			Grads: []Formula{
				wrt("input", "weight", func(g Tensor, s *Saved) Tensor { return g.MatMul(s.Tensor("weight")) }),
				wrt("weight", "input", func(g Tensor, s *Saved) Tensor { return g.Rows().Transposed().MatMul(s.Tensor("input").Rows()) }),
				wrt("bias", "", unchanged),
			},
		},
	}
}

// wideProduct is matmul without the rounding of its result.
const wideProduct = core.Private + "matmul"

// asMatrices makes a vector on the left a row, and one on the right a column.
func asMatrices(a, b []int) (left, right []int) {
	if len(a) == 1 {
		a = []int{1, a[0]}
	}
	if len(b) == 1 {
		b = []int{b[0], 1}
	}
	return a, b
}

// productDims returns nil if the batch dimensions do not broadcast.
func productDims(a, b []int) []int {
	batch, ok := shape.Broadcast(a[:len(a)-2], b[:len(b)-2])
	if !ok {
		return nil
	}
	return slices.Concat(batch, []int{a[len(a)-2], b[len(b)-1]})
}

// product is matmul before its result is rounded to the operands' dtype.
func product(x, y Tensor) Tensor {
	switch {
	case len(x.Dims) == 0 || len(y.Dims) == 0:
		fault.Fail("both operands need at least one dimension: %v × %v", x.Type, y.Type)
	case x.DType != y.DType:
		fault.Fail("dtypes differ: %v × %v; Cast one", x.Type, y.Type)
	}
	a, b := asMatrices(x.Dims, y.Dims)
	inner, dims := a[len(a)-1], productDims(a, b)
	if inner != b[len(b)-2] {
		fault.Fail("inner sizes differ: %v × %v", x.Type, y.Type)
	}
	if dims == nil {
		fault.Fail("batch sizes do not broadcast: %v × %v", x.Type, y.Type)
	}
	c, rank := x.LoweredBy(), len(dims)
	result := c.Record(ir.Dot, ir.Wide(dtype.Numeric(x.DType)), dims, []int{int(c.Precision())},
		x.Reshape(a).Expand(shape.Resized(dims, rank-1, inner)), y.Reshape(b).Expand(shape.Resized(dims, rank-2, inner)))

	var added []int
	if len(x.Dims) == 1 {
		added = append(added, rank-2)
	}
	if len(y.Dims) == 1 {
		added = append(added, rank-1)
	}
	return result.Reshape(ir.Pick(dims, ir.Others(rank, added)))
}
