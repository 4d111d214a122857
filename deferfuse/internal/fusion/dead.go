package fusion

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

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
