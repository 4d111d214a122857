package fusion

import (
	"math"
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
		made := kindOfFloat(lit, n.Type.DType)
		from := slices.IndexFunc(n.Args, func(arg int) bool {
			return u.Nodes[arg].Prim == ir.Const && kindOfFloat(u.Nodes[arg].Lit, u.Nodes[arg].Type.DType) == made
		})
		switch {
		case made == finite:
		case from < 0: // it is the first NaN or infinity, which a kernel must be seen to make
			continue
		default:
			u.inherits[i] = u.blamed(n.Args[from])
		}
		u.Nodes[i] = ir.Node{Prim: ir.Const, Type: n.Type, Lit: lit}
	}
}

const (
	finite = iota
	infinite
	notANumber
)

func kindOfFloat(n ir.Number, d ir.DType) int {
	switch x := n.Float(d); {
	case math.IsNaN(x):
		return notANumber
	case math.IsInf(x, 0):
		return infinite
	}
	return finite
}

// blamed returns the node to name if this one's instruction makes a NaN or an infinity.
func (u *unit) blamed(node int) int {
	if earlier, folded := u.inherits[node]; folded {
		return earlier
	}
	return node
}

// exact lists the primitives whose result is fixed to the last bit.
var exact = []ir.Prim{ir.Neg, ir.Abs, ir.Floor, ir.Sqrt, ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Max, ir.Min}

func evaluate[T simd.Real](p ir.Prim, x, y T) T {
	result := []T{0}
	simd.Portable[T](p)(result, []T{x}, []T{y}, nil)
	return result[0]
}
