package ir

// The two ragged products multiply matrices group by group. Their third operand, an Int32 of [batch..., groups],
// says where each group ends. A group starts where the one before it ends, and the first at 0. An end is clamped
// between its group's start and the size of the ragged dimension, so any values are safe.

import (
	"errors"
	"slices"
)

// IsRagged reports whether p is one of them.
func (p Prim) IsRagged() bool { return p == RaggedDot || p == RaggedContract }

// Ragged is the sizes of a ragged product.
type Ragged struct {
	Prim            Prim
	Batch           []int
	Groups, M, N, K int
	// Share says that about one in so many of the ragged dimension's elements is in a group. Only costs depend on it.
	Share int
}

// RaggedOf returns the sizes of a node, given the shapes of its operands.
func RaggedOf(n Node, left, right, ends []int) Ragged {
	rank := len(ends) - 1
	return Ragged{
		Prim: n.Prim, Batch: ends[:rank:rank], Groups: ends[rank],
		M: left[rank], N: right[len(right)-1], K: left[rank+1], Share: n.Attr[1],
	}
}

// RaggedAt returns the sizes of one of the graph's nodes.
func (g *Graph) RaggedAt(node int) Ragged {
	n := g.Nodes[node]
	dims := func(arg int) []int { return g.Nodes[n.Args[arg]].Type.Dims }
	return RaggedOf(n, dims(0), dims(1), dims(2))
}

// Ragged returns the sizes of a stage.
func (s *Stage) Ragged() Ragged {
	rank := len(s.Loops) - 4
	return Ragged{
		Prim: s.Prim, Batch: s.Loops[:rank:rank], Groups: s.Loops[rank],
		M: s.Loops[rank+1], N: s.Loops[rank+2], K: s.Loops[rank+3], Share: s.Share,
	}
}

// Loops returns a stage's: the batch, the groups, m, n and k.
func (r Ragged) Loops() []int { return append(slices.Clone(r.Batch), r.Groups, r.M, r.N, r.K) }

// Labels gives the loop that each dimension follows, for the three operands and for the result.
func (r Ragged) Labels() (operands [][]int, result []int) {
	rank := len(r.Batch)
	group, m, n, k := rank, rank+1, rank+2, rank+3
	batched := func(loops ...int) []int { return append(Others(rank, nil), loops...) }
	if r.Prim == RaggedDot {
		return [][]int{batched(m, k), batched(group, k, n), batched(group)}, batched(m, n)
	}
	return [][]int{batched(m, k), batched(k, n), batched(group)}, batched(group, m, n)
}

// Result returns the shape of the result.
func (r Ragged) Result() []int {
	_, labels := r.Labels()
	return Pick(r.Loops(), labels)
}

// Length is the size of the ragged dimension.
func (r Ragged) Length() int {
	if r.Prim == RaggedDot {
		return r.M
	}
	return r.K
}

// Products is the number of multiplications to expect. It does not grow with the number of groups.
func (r Ragged) Products() float64 {
	return float64(Count(r.Batch)) * float64(r.M) * float64(r.N) * float64(r.K) / float64(r.Share)
}

func verifyRagged(n Node, args []Type) bool {
	if len(args) != 3 || len(n.Attr) != 2 || n.Attr[1] < 1 {
		return false
	}
	left, right, ends := args[0], args[1], args[2]
	if len(ends.Dims) == 0 || len(left.Dims) != len(ends.Dims)+1 || len(right.Dims) == 0 {
		return false
	}
	r := RaggedOf(n, left.Dims, right.Dims, ends.Dims)
	labels, _ := r.Labels()
	for i, arg := range args {
		if !slices.Equal(arg.Dims, Pick(r.Loops(), labels[i])) {
			return false
		}
	}
	return left.DType.IsFloat() && left.DType == right.DType && ends.DType == Int32 &&
		n.Type.Equal(Type{DType: Wide(left.DType), Dims: r.Result()})
}

func (c *checker) ragged(s *Stage, dest Type) error {
	if len(s.Loops) < 4 || slices.Min(s.Loops) < 0 || len(s.Loads) != 3 || s.Share < 1 {
		return errors.New("it is not a ragged product")
	}
	made := Type{DType: s.DType, Dims: s.Ragged().Result()}
	if err := made.Check(); err != nil {
		return err
	}
	var loaded []DType
	for _, a := range s.Loads {
		t, ok := c.source(a.Buffer)
		if !ok || a.Buffer < 0 || a.Index != nil || !c.inside(a, s.Loops, t) {
			return errors.New("a load is outside its buffer")
		}
		loaded = append(loaded, t.DType)
	}
	operandsFit := loaded[0].IsFloat() && loaded[0] == loaded[1] && loaded[2] == Int32
	resultFits := Wide(loaded[0]) == s.DType && s.DType == dest.DType && Count(made.Dims) == Count(dest.Dims)
	if !operandsFit || !resultFits || s.Precision < Medium || s.Precision > PlainFloat {
		return errors.New("its operands do not make its result")
	}
	return nil
}
