package ir

import (
	"errors"
	"fmt"
	"slices"
)

// Node is one primitive in a Graph.
type Node struct {
	Prim Prim
	Type Type
	Args []int // earlier nodes
	Attr []int
	// Lit is a Const's value. In any other node it only keeps equal ones from being merged.
	Lit Number
	// Sharding is set if it is on a mesh. Its Type is still that of the whole.
	Sharding *Sharding
	// Collective is set on a Reshard of OnOneDevice.
	Collective *Collective
}

// These Lits mark a node that is computed again for a gradient: as a part of one op, or of a user's function.
const (
	Recomputed Number = iota + 1
	Checkpointed
)

// Graph is a pure function. Its Param nodes, in order, are its buffer
// arguments, and its Scalar nodes are its number arguments.
type Graph struct {
	Nodes   []Node
	Outputs []int
	// Donated lists the Param nodes whose buffers the caller gives up.
	Donated []int
}

// Verify returns an error if a node breaks its primitive's typing rule.
func (g *Graph) Verify() error {
	for i, n := range g.Nodes {
		args := make([]Type, len(n.Args))
		for j, a := range n.Args {
			if a < 0 || a >= i {
				return fmt.Errorf("node %d reads node %d, which is not before it", i, a)
			}
			args[j] = g.Nodes[a].Type
		}
		if err := errors.Join(n.Type.Check(), verifyNode(n, args)); err != nil {
			return fmt.Errorf("node %d: %w", i, err)
		}
	}
	for _, out := range g.Outputs {
		if g.Nodes[out].Prim == Param {
			return fmt.Errorf("output %d is a parameter", out)
		}
	}
	return nil
}

func verifyNode(n Node, args []Type) error {
	ok := true
	switch p := n.Prim; {
	case n.Type.DType.IsComplex():
		ok = false
	case p <= Iota:
		ok = len(args) == 0 && (p != Iota || n.Type.DType == Int64)
	case p.IsElementwise():
		dtypes := make([]DType, len(args))
		for i, a := range args {
			dtypes[i] = a.DType
			ok = ok && slices.Equal(a.Dims, n.Type.Dims)
		}
		if err := checkElementwise(p, n.Type.DType, dtypes); err != nil {
			return err
		}
	case p == Dot:
		a, b, r := args[0].Dims, args[1].Dims, len(n.Type.Dims)
		ok = args[0].DType == args[1].DType && n.Type.DType == Wide(args[0].DType) &&
			len(a) == r && len(b) == r && a[r-1] == b[r-2] && slices.Equal(a[:r-2], b[:r-2]) &&
			slices.Equal(n.Type.Dims, append(slices.Clone(a[:r-1]), b[r-1]))
	case p == Conv:
		ok = args[0].DType == args[1].DType && n.Type.DType == Wide(args[0].DType) &&
			WindowOf(n.Attr[1:], args[0].Dims, args[1].Dims).Makes(n.Type.Dims)
	case p.IsRagged():
		ok = verifyRagged(n, args)
	case p.IsPool():
		ok = verifyPool(n, args)
	case p == Foreign:
	case p == Reshard:
		ok = len(args) == 1 && args[0].Equal(n.Type)
	case p == Transfer:
		ok = len(args) == 1 && args[0].Equal(n.Type) && args[0].Space != n.Type.Space
	case p == Custom:
		grid, body := GridOf(n.Attr)
		if err := body.Verify(); err != nil {
			return fmt.Errorf("its body: %w", err)
		}
		ok = grid.takes(args, n.Type)
	case p.IsRowwise():
		ok = makesRows(p, args[0], n.Type)
	default:
		ok = args[0].DType == n.Type.DType && movesElements(n, args)
	}
	if !ok {
		return fmt.Errorf("%v%v does not take %v to %v", n.Prim, n.Attr, args, n.Type)
	}
	return nil
}

// movesElements checks the shapes of a primitive that keeps its operand's dtype.
func movesElements(n Node, args []Type) bool {
	in, out := args[0].Dims, n.Type.Dims
	switch n.Prim {
	case Broadcast:
		for i, d := range n.Attr {
			if in[i] != 1 && in[i] != out[d] {
				return false
			}
		}
		return len(n.Attr) == len(in)
	case Reshape:
		return Count(in) == Count(out)
	case Transpose:
		return slices.Equal(out, Pick(in, n.Attr)) && len(in) == len(out)
	case Slice:
		return sameBut(in, out, n.Attr[0]) && Span(out[n.Attr[0]], n.Attr[1]) <= in[n.Attr[0]]
	case UpdateSlice:
		update := args[2].Dims
		return slices.Equal(in, out) && args[1].Equal(Type{DType: Int64}) && args[2].DType == n.Type.DType &&
			sameBut(in, update, n.Attr[0]) && Span(update[n.Attr[0]], n.Attr[1]) <= in[n.Attr[0]]
	case Gather:
		return args[1].Equal(Type{DType: Int64, Dims: out}) && sameBut(in, out, n.Attr[0])
	case ScatterSet, ScatterAdd, ScatterMul, ScatterMax, ScatterMin:
		return slices.Equal(in, out) && (n.Prim == ScatterSet || n.Type.DType == Wide(n.Type.DType)) && args[2].DType == n.Type.DType &&
			args[1].Equal(Type{DType: Int64, Dims: args[2].Dims}) && sameBut(in, args[2].Dims, n.Attr[0])
	case Concat:
		total := 0
		for _, a := range args {
			if a.DType != n.Type.DType || !sameBut(a.Dims, out, n.Attr[0]) {
				return false
			}
			total += a.Dims[n.Attr[0]]
		}
		return total == out[n.Attr[0]]
	}
	return n.Prim.IsReduce() && n.Type.DType == Wide(n.Type.DType) &&
		slices.IsSorted(n.Attr) && slices.Equal(out, Pick(in, Others(len(in), n.Attr)))
}

// makesRows reports whether a rowwise primitive takes one type to another.
func makesRows(p Prim, in, out Type) bool {
	last := len(in.Dims) - 1
	switch {
	case last < 0 || in.DType != Wide(in.DType):
		return false
	case p == ArgSort:
		return out.DType == Int64 && sameBut(in.Dims, out.Dims, last) && out.Dims[last] <= in.Dims[last]
	case p == FFT && (last < 1 || in.Dims[last] != 2 || !in.DType.IsFloat()):
		return false
	}
	return in.Equal(out)
}

func sameBut(a, b []int, dim int) bool {
	return len(a) == len(b) && slices.Equal(a[:dim], b[:dim]) && slices.Equal(a[dim+1:], b[dim+1:])
}

// Span is the length that count elements cover when they are step apart.
func Span(count, step int) int { return max((count-1)*step+1, 0) }

// Pick returns dims[i] for each i in which.
func Pick(dims, which []int) []int {
	picked := make([]int, len(which))
	for i, d := range which {
		picked[i] = dims[d]
	}
	return picked
}

// SwappingLastTwo returns the order of dimensions that transposes each matrix of a stack.
func SwappingLastTwo(rank int) []int {
	order := Others(rank, nil)
	slices.Reverse(order[rank-2:])
	return order
}

// Others returns, ascending, the dimensions below rank that are not in dims.
func Others(rank int, dims []int) []int {
	others := make([]int, 0, rank)
	for d := range rank {
		if !slices.Contains(dims, d) {
			others = append(others, d)
		}
	}
	return others
}
