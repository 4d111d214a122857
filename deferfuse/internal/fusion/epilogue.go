package fusion

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// mergeEpilogues moves a matmul, convolution, pooling or reduction into the elementwise kernel that is
// its only reader, if that reads each element once and in order.
func (u *unit) mergeEpilogues(cuts ...string) {
	const several = -1
	reader := map[int]int{}
	maker := map[int]int{}
	for k := range u.kernels {
		kernel := &u.kernels[k]
		maker[resultOf(kernel)] = k
		eachLoad(kernel, func(_ int, a *ir.Access) {
			loops := kernel.Stages[0].Loops
			inOrder := kernel.Kind() == "map" && a.Contiguous(loops) && ir.Count(loops) == ir.Count(u.Nodes[a.Buffer].Type.Dims)
			if other, seen := reader[a.Buffer]; !inOrder || seen && other != k {
				reader[a.Buffer] = several
			} else {
				reader[a.Buffer] = k
			}
		})
	}
	for k := range u.kernels {
		kernel, merged := &u.kernels[k], ir.NoBuffer
		eachLoad(kernel, func(_ int, a *ir.Access) {
			if reader[a.Buffer] == k && slices.Contains(cuts, u.cuts[a.Buffer]) && u.kernels[maker[a.Buffer]].Rows == 0 {
				merged = max(merged, a.Buffer)
			}
		})
		if merged == ir.NoBuffer {
			continue
		}
		eachLoad(kernel, func(_ int, a *ir.Access) {
			if a.Buffer == merged {
				a.Buffer = ir.Accumulator
			}
		})
		head := &u.kernels[maker[merged]]
		kernel.Stages = append(head.Stages, kernel.Stages...)
		kernel.Nodes = append(head.Nodes, kernel.Nodes...)
		head.Stages = nil
	}
	u.dropMerged()
}
