package fusion

import (
	"encoding/binary"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// foldConstants replaces what is computed from constants alone with a constant, if
// every backend would get the same one.
func (u *unit) foldConstants() {
	for i, n := range u.Nodes {
		if len(n.Args) == 0 || u.Nodes[n.Args[0]].Prim != ir.Const {
			continue
		}
		first, last := u.Nodes[n.Args[0]], u.Nodes[n.Args[len(n.Args)-1]]
		lit := first.Lit
		switch d := n.Type.DType; {
		case n.Prim.IsLayout() || n.Prim == ir.Copy || n.Prim == ir.Gather:
		case last.Prim != ir.Const || !slices.Contains(exact, n.Prim):
			continue
		case d == ir.Int64:
			lit = ir.Number(evaluate(n.Prim, int64(first.Lit), int64(last.Lit)))
		case d == ir.Float64:
			lit = ir.FloatNumber(d, evaluate(n.Prim, first.Lit.Float(d), last.Lit.Float(d)))
		case d == ir.Float32:
			lit = ir.FloatNumber(d, float64(evaluate(n.Prim, float32(first.Lit.Float(d)), float32(last.Lit.Float(d)))))
		default:
			continue
		}
		u.Nodes[i] = ir.Node{Prim: ir.Const, Type: n.Type, Lit: lit}
	}
}

// exact lists the primitives whose result is fixed to the last bit.
var exact = []ir.Prim{ir.Neg, ir.Abs, ir.Floor, ir.Sqrt, ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Max, ir.Min}

func evaluate[T simd.Real](p ir.Prim, x, y T) T {
	result := []T{0}
	simd.Portable[T](p)(result, []T{x}, []T{y}, nil)
	return result[0]
}

// shareCommon has each costly node that repeats an earlier one give way to it. Cheap
// ones stay, since sharing one may take a buffer where repeating it takes none.
// Scalars are never alike, since their values are not part of the graph.
func (u *unit) shareCommon() {
	first, replacement := make([]int, len(u.Nodes)), make([]int, len(u.Nodes))
	seen := map[string]int{}
	var text []byte
	for i := range u.Nodes {
		n := &u.Nodes[i]
		first[i], replacement[i] = i, i
		if n.Prim == ir.Param || n.Prim == ir.Scalar {
			continue
		}
		text = binary.AppendUvarint(append(text[:0], byte(n.Prim), byte(n.Type.DType)), uint64(n.Lit))
		for _, list := range [][]int{n.Type.Dims, n.Attr, ir.Pick(first, n.Args)} {
			text = binary.AppendUvarint(text, uint64(len(list)))
			for _, x := range list {
				text = binary.AppendVarint(text, int64(x))
			}
		}
		n.Args = ir.Pick(replacement, n.Args)
		earlier, repeats := seen[string(text)]
		if !repeats {
			seen[string(text)] = i
			continue
		}
		first[i] = earlier
		if isSlow(n.Prim) || n.Prim >= ir.ReduceSum {
			// An output still needs a buffer of its own.
			replacement[i] = earlier
			*n = ir.Node{Prim: ir.Copy, Type: n.Type, Args: []int{earlier}}
		}
	}
}

// dropDead cuts off the nodes that no output needs any more, so that they count as no one's reader.
func (u *unit) dropDead() {
	needed := make([]bool, len(u.Nodes))
	for _, out := range u.Outputs {
		needed[out] = true
	}
	for i, n := range slices.Backward(u.Nodes) {
		if !needed[i] && len(n.Args) > 0 {
			u.Nodes[i] = ir.Node{Prim: ir.Const, Type: n.Type}
			continue
		}
		for _, arg := range n.Args {
			needed[arg] = true
		}
	}
}
