package fusion

import (
	"encoding/binary"

	"github.com/gotpu/gotpu/internal/ir"
)

// shareCommon eliminates common subexpressions: a costly node that repeats an earlier one is
// replaced by it. Cheap ones stay, since sharing one may take a buffer where repeating it takes none.
// Scalars are never alike, since their values are not part of the graph.
func (u *unit) shareCommon() {
	first, replacement := make([]int, len(u.Nodes)), make([]int, len(u.Nodes))
	seen := map[string]int{}
	var text []byte
	for i := range u.Nodes {
		n := &u.Nodes[i]
		first[i], replacement[i] = i, i
		if n.Prim == ir.Param || n.Prim == ir.Scalar || n.Prim == ir.Transfer {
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
		// Sharing a narrowed value spares a buffer for the wide one.
		if isSlow(n.Prim) || n.Prim >= ir.ReduceSum || u.narrows(*n) && u.Nodes[n.Args[0]].Prim.IsElementwise() {
			// An output still needs a buffer of its own.
			replacement[i] = earlier
			*n = ir.Node{Prim: ir.Copy, Type: n.Type, Args: []int{earlier}}
		}
	}
}
