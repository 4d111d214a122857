package ops

// This file has the grouped matmul. It comes down to the two ragged primitives, and the gradient of
// each is made of both.

import (
	"fmt"
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

// groups says where the groups of a ragged product end. About one in share of its rows is expected to be in a group.
type groups struct {
	ends  Tensor
	share int
}

func savedGroups(s *Saved) groups { return groups{ends: s.Tensor("ends"), share: s.Int("share")} }

// dot takes [batch..., m, k] and [batch..., groups, k, n] to [batch..., m, n], in the Wide dtype.
func (g groups) dot(rows, matrices Tensor) Tensor {
	return rows.Call(core.Private+"ragged_dot", matrices, g.ends, g.share)
}

// contract takes [batch..., m, k] and [batch..., k, n] to [batch..., groups, m, n], in the Wide dtype.
func (g groups) contract(a, b Tensor) Tensor {
	return a.Call(core.Private+"ragged_contract", b, g.ends, g.share)
}

func groupedOps() []Op {
	groupedMM := Op{
		Schema:  "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None)",
		Compose: groupedMatMul,
	}
	// PyTorch's autocast leaves its op alone. This one is narrowed, as any other product is.
	narrowed := renamed(groupedMM, core.Private+"grouped_matmul")
	narrowed.Autocast = core.ToNarrow
	cotangent := func(g Tensor, s *Saved) Tensor { return g.To(s.Type("self").DType) }
	return []Op{
		groupedMM,
		narrowed,
		{
			Schema: core.Private + "ragged_dot(Tensor self, Tensor other, Tensor ends, int share)",
			Lower:  lowerRaggedDot,
			Grads: []Formula{
				wrt("self", "other ends", func(g Tensor, s *Saved) Tensor {
					return savedGroups(s).dot(cotangent(g, s), s.Tensor("other").Transposed())
				}),
				wrt("other", "self ends", func(g Tensor, s *Saved) Tensor {
					return savedGroups(s).contract(s.Tensor("self").Transposed(), cotangent(g, s))
				}),
			},
		},
		{
			Schema: core.Private + "ragged_contract(Tensor self, Tensor other, Tensor ends, int share)",
			Lower: func(c *Call) Tensor {
				return recordRagged(ir.RaggedContract, c.Lowered("self"), c.Lowered("other"), c.Lowered("ends"), c.Int("share"))
			},
			Grads: []Formula{
				wrt("self", "other ends", func(g Tensor, s *Saved) Tensor {
					return savedGroups(s).dot(s.Tensor("other"), cotangent(g, s).Transposed()).Transposed()
				}),
				wrt("other", "self ends", func(g Tensor, s *Saved) Tensor {
					return savedGroups(s).dot(s.Tensor("self").Transposed(), cotangent(g, s))
				}),
			},
		},
	}
}

func lowerRaggedDot(c *Call) Tensor {
	rows, ends := c.Lowered("self"), c.Lowered("ends")
	if stack, ok := packedStackOf(c.Tensor("other")); ok {
		if product := stack.dot(rows, ends); product != nil {
			return product
		}
	}
	return recordRagged(ir.RaggedDot, rows, c.Lowered("other"), ends, c.Int("share"))
}

// recordRagged takes lowered tensors.
func recordRagged(p ir.Prim, self, other, ends Tensor, share int) Tensor {
	c := self.LoweredBy()
	n := ir.Node{Prim: p, Attr: []int{int(c.Precision()), share}}
	r := ir.RaggedOf(n, self.Dims, other.Dims, ends.Dims)
	if r.Length() > math.MaxInt32 {
		fault.Fail("the groups can share at most %d rows, not %d", math.MaxInt32, r.Length())
	}
	multiply := func(a, b Tensor) Tensor { return c.Record(p, ir.Wide(a.DType), r.Result(), n.Attr, a, b, ends) }
	if eightBitsFor(c, self.DType, ir.Count(other.Dims)) == ir.Float8E4M3FN {
		return scaledRagged(p, self, other, multiply)
	}
	return multiply(self, other)
}

// needFloatFactors fails unless two tensors have one dtype of real floats.
func needFloatFactors(a, b Tensor) {
	if a.DType != b.DType {
		fault.Fail("dtypes differ: %v × %v; Cast one", a.Type, b.Type)
	}
	if !a.DType.IsFloat() {
		fault.Fail("it multiplies real floats, not %v × %v", a.Type, b.Type)
	}
}

// groupedMatMul has a form for each pair of ranks. The offsets divide the rows of a matrix that meets a
// stack on its right, the columns of one that meets a stack on its left, or the inner dimension of two.
func groupedMatMul(c *Call) Tensor {
	a, b, ends := c.Self(), c.Tensor("mat2"), c.Optional("offs")
	need.Rank("self", a.Type, 2, 3)
	need.Rank("mat2", b.Type, 2, 3)
	needFloatFactors(a, b)
	twoStacks := a.Rank() == 3 && b.Rank() == 3
	switch {
	case c.Has("bias"):
		fault.Fail("it takes no bias, as in PyTorch")
	case core.Or(c, "out_dtype", a.DType) != a.DType:
		fault.Fail("out_dtype must be the operands' dtype, %v", a.DType)
	case a.Dims[a.Rank()-1] != b.Dims[b.Rank()-2]:
		fault.Fail("inner sizes differ: %v × %v", a.Type, b.Type)
	case twoStacks != (ends == nil):
		fault.Fail("it needs the ends of the groups if an operand has 2 dimensions, and takes none otherwise: %v × %v", a.Type, b.Type)
	case twoStacks:
		return batchTimesBatch(a, b).To(a.DType)
	case ends.Rank() != 1 || ends.DType != ir.Int32 && ends.DType != ir.Int64:
		fault.Fail("the ends of the groups must be a vector of Int32 or Int64, not %v", ends.Type)
	}
	for _, stack := range []Tensor{a, b} {
		if stack.Rank() == 3 && stack.Dims[0] != ends.Dims[0] {
			fault.Fail("%v has %d matrices, and there are ends for %d groups", stack.Type, stack.Dims[0], ends.Dims[0])
		}
	}
	switch {
	case b.Rank() == 3:
		return checkedGroups(c, ends, a.Dims[0]).dotAtHosts(c, a, b).To(a.DType)
	case a.Rank() == 3:
		return checkedGroups(c, ends, b.Dims[1]).dot(b.Transposed(), a.Transposed()).Transposed().To(a.DType)
	}
	return checkedGroups(c, ends, a.Dims[1]).contract(a, b).To(a.DType)
}

// dotAtHosts is dot with no batch. If the matrices are sharded by group they stay where they are: each device
// has all the rows, moves those of its own groups to the front, and moves their products back.
func (g groups) dotAtHosts(c *Call, rows, matrices Tensor) Tensor {
	byHost := hostsOf(matrices)
	hosts, length := byHost.Ways(0), rows.Dims[0]
	if hosts == 1 || length == 0 {
		return g.dot(rows, matrices)
	}
	count := matrices.Dims[0] / hosts
	starts := g.ends.Pad([]int{1, -1}, 0).Every(0, count).Unsqueeze(1).Reshard(byHost)
	own := groups{ends: g.ends.SplitDim(0, hosts, count).Sub(starts), share: hosts}
	places := c.Arange(length).Stored()
	move := func(x, from Tensor) Tensor {
		return x.Gather(1, from.ClampMin(0).ClampMax(length-1).Unsqueeze(2).Expand(x.Dims))
	}
	moved := move(rows.Expand([]int{hosts, length, rows.Dims[1]}), places.Add(starts))
	products := own.dot(moved, matrices.SplitDim(0, hosts, count))
	back := places.Sub(starts)
	return back.Ge(0).Unsqueeze(2).Where(move(products, back), 0).Sum(0)
}

// hostsOf returns a sharding that splits dimension 0 along the axes that share out a stack of matrices. It is nil
// off a mesh. FSDP's axes do not count, and none does if the shares are uneven: those matrices are gathered.
func hostsOf(matrices Tensor) *ir.Sharding {
	s := matrices.Sharding()
	if s == nil {
		return nil
	}
	hosts := s.Mesh.Replicate()
	for a := range hosts.Of {
		if s.Of[a] == 0 && !s.Yielding(a) {
			hosts.Of[a] = 0
		}
	}
	if matrices.Dims[0] == 0 || matrices.Dims[0]%hosts.Ways(0) != 0 {
		return s.Mesh.Replicate()
	}
	return hosts
}

// checkedGroups records a check that some ends never fall, and lie from 0 to a length.
func checkedGroups(c *Call, ends Tensor, length int) groups {
	if count := ends.Dims[0]; count > 0 && !c.OmitsChecks() {
		x := c.Read(ends)
		previous := x.Gather(0, c.Arange(count).Sub(1)) // The first is compared with itself.
		bad := x.Lt(previous).Or(x.Lt(0)).Or(x.Gt(min(length, math.MaxInt32)))
		c.Expect(bad, c.Arange(count).Neg().To(ir.Int32), func(negated int64) string {
			return fmt.Sprintf("the ends of the groups must rise from 0 to at most %d, and that of group %d does not", length, -negated)
		})
	}
	return groups{ends: ends.To(ir.Int32), share: 1}
}
