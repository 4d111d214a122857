package cost

// This file finds what each collective can overlap. XLA starts a collective early and waits for it late, but
// only within one executable. So a launch's transfers hide behind that launch's kernels, and no others.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// findOverlap sets Background or CoverSeconds for each collective.
func findOverlap(p *event.Program, works []Work, chip hbm.Chip) {
	if !slices.ContainsFunc(works, func(w Work) bool { return w.Part == Collectives }) {
		return
	}
	x := p.Executable
	reads := make([][]int, len(works))
	for k := range reads {
		reads[k] = producers(x, k)
	}
	for k := range works {
		sent := x.Kernels[k].Stages[0].Collective
		switch {
		case sent == nil:
		case movesShardedWeight(p, k, sent):
			works[k].Background = true
		default:
			works[k].CoverSeconds = coverOf(sent, k, works, reads) + min(loadingAfter(k, works), float64(chip.VMEM)/chip.Bandwidth)
		}
	}
}

// movesShardedWeight reports whether a collective gathers a weight that FSDP has split, or scatters its gradient.
// The first is fetched ahead, and nothing but the optimiser waits for the second.
func movesShardedWeight(p *event.Program, k int, sent *ir.Collective) bool {
	for _, node := range p.Executable.Kernels[k].Nodes {
		n := p.Graph.Nodes[node]
		if n.Prim != ir.Reshard || n.Sharding == nil {
			continue
		}
		axis := slices.IndexFunc(n.Sharding.Mesh.Axes, func(a ir.Axis) bool { return a.Name == sent.Axis.Name })
		if axis >= 0 && (n.Sharding.Yielding(axis) || p.Graph.Nodes[n.Args[0]].Sharding.Yielding(axis)) {
			return true
		}
	}
	return false
}

// coverOf sums the later products that do not wait for collective k. XLA also cuts an all-gather and the
// matmuls that read it into one piece for each device, and so a matmul and its reduce-scatter. All but one
// of those pieces overlap the transfer.
func coverOf(sent *ir.Collective, k int, works []Work, reads [][]int) (seconds float64) {
	pieces := float64(sent.Axis.Size)
	// waits marks the kernels that depend on k, and direct those that get its result through no product.
	waits, direct := make([]bool, len(works)), make([]bool, len(works))
	waits[k], direct[k] = true, true
	for later := k + 1; later < len(works); later++ {
		for _, from := range reads[later] {
			waits[later] = waits[later] || waits[from]
			direct[later] = direct[later] || direct[from] && works[from].MatrixSeconds == 0
		}
		switch {
		case !waits[later]:
			seconds += works[later].MatrixSeconds
		case direct[later] && sent.Kind == "all-gather" && works[later].Part == Matmuls:
			seconds += works[later].MatrixSeconds * (pieces - 1) / pieces
		}
	}
	if sent.Kind == "reduce-scatter" {
		seconds += matmulsBefore(k, works, reads) * (pieces - 1) / pieces
	}
	return seconds
}

// loadingAfter sums the time for which the matmuls up to the next collective only wait for HBM, as they do in
// decoding. HBM is idle during a collective, so XLA fetches their weights into VMEM then.
func loadingAfter(k int, works []Work) (seconds float64) {
	for _, w := range works[k+1:] {
		if w.Part == Collectives {
			break
		}
		if w.Part == Matmuls {
			seconds += max(w.MemorySeconds-w.MatrixSeconds, 0)
		}
	}
	return seconds
}

// matmulsBefore sums the matmuls whose results reach a kernel through nothing but elementwise work.
func matmulsBefore(k int, works []Work, reads [][]int) (seconds float64) {
	feeds := make([]bool, len(works))
	for at := k; at >= 0; at-- {
		switch {
		case at == k || feeds[at] && works[at].Part == Elementwise:
			for _, from := range reads[at] {
				feeds[from] = true
			}
		case feeds[at] && works[at].Part == Matmuls:
			seconds += works[at].MatrixSeconds
		}
	}
	return seconds
}
