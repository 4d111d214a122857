package fusion

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

func (u *unit) mergeProductEpilogues() { u.mergeEpilogues(cutProduct, cutFiltered, cutPooled) }

// mergeEpilogues moves a matmul, convolution, pooling or reduction into the elementwise kernel that is
// its only reader, if that reads each element once and in order.
func (u *unit) mergeEpilogues(cuts ...string) {
	const several = -1
	reader := map[int]int{}
	maker, lastReader := map[int]int{}, map[int]int{}
	for k := range u.kernels {
		kernel := &u.kernels[k]
		maker[resultOf(kernel)] = k
		eachLoad(kernel, func(_ int, a *ir.Access) {
			lastReader[a.Buffer] = k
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
			if reader[a.Buffer] == k && slices.Contains(cuts, u.cuts[a.Buffer]) && u.kernels[maker[a.Buffer]].Rows == 0 && u.canWait(maker[a.Buffer], k, lastReader) {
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

// A head may wait for its reader across more than maxOvertakers kernels only if that holds at most maxExtraBytes more.
const maxOvertakers, maxExtraBytes = 32, 1 << 20

// canWait reports whether a kernel may move down to its reader. That keeps its operands in memory in place of its
// result. A weight's gradient that waited for the optimiser would keep the activations of every layer.
func (u *unit) canWait(head, reader int, lastReader map[int]int) bool {
	if reader-head <= maxOvertakers {
		return true
	}
	extra, counted := -u.Nodes[resultOf(&u.kernels[head])].Type.Bytes(), map[int]bool{}
	eachLoad(&u.kernels[head], func(_ int, a *ir.Access) {
		if !counted[a.Buffer] && !u.outlivesGraph(a.Buffer) && lastReader[a.Buffer] < reader {
			extra += u.Nodes[a.Buffer].Type.Bytes()
		}
		counted[a.Buffer] = true
	})
	return extra <= maxExtraBytes
}
