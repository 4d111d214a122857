package cost

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// The names of the kernels that are priced as attention.
const (
	flashKernel         = "flash_attention"
	flashQueryKernel    = "flash_attention_dq"
	flashKeyValueKernel = "flash_attention_dkv"
	pagedKernel         = "paged_attention"
)

// customName reads a kernel's name from the graph, since an executable from the cache has none.
func customName(p *event.Program, k int) string {
	for _, node := range p.Executable.Kernels[k].Nodes {
		if n := p.Graph.Nodes[node]; n.Prim == ir.Custom {
			grid, _ := ir.GridOf(n.Attr)
			return grid.Name
		}
	}
	return ""
}

// measureCustom takes a custom kernel's body to work in VMEM, so that only its blocks are traffic.
func measureCustom(l *ir.Loop, name string, chip hbm.Chip) Work {
	w, steps := Work{Part: Elementwise}, product(l.Batch)*l.StepsTaken()
	for k := range l.Body.Kernels {
		body := measureKernel(l.Body, k, chip)
		w.FLOPs += steps * body.FLOPs
		w.MatrixFLOPs += steps * body.MatrixFLOPs
		w.MatrixSeconds += steps * body.MatrixSeconds
		w.VectorSeconds += steps * body.VectorSeconds
	}
	w.Bytes = blockTraffic(l, chip)
	switch {
	case w.MatrixFLOPs == 0:
	case name == flashKernel || name == flashQueryKernel || name == flashKeyValueKernel:
		asTunedFlash(&w, l, name, chip)
	case strings.HasPrefix(name, pagedKernel):
		// Each sequence has a block of the result, which is [heads of the keys, queries, size].
		block := l.Out[0].Block
		heads := product(block[:max(len(block)-2, 0)])
		w.Part, w.Sequences = Attention, product(l.Batch)*l.Moves()[len(l.In)]*heads
	default:
		w.Part = Matmuls
	}
	w.MemorySeconds = w.Bytes / chip.Bandwidth
	return w
}

// blockTraffic counts a block each time that a step needs a different one from the step before.
func blockTraffic(l *ir.Loop, chip hbm.Chip) (bytes float64) {
	moves := l.Moves()
	for i, b := range slices.Concat(l.In, l.Out) {
		bytes += moves[i] * product(l.Batch) * float64(chip.Size(b.BlockType()))
	}
	return bytes
}

// asTunedFlash gives flash attention the work of the kernels that published runs use, such as splash attention.
// Their blocks are large, so each array is read about once. Their backward pass is one kernel, so the
// queries' gradient costs one of its three products here, and no second softmax.
func asTunedFlash(w *Work, l *ir.Loop, name string, chip hbm.Chip) {
	if len(l.In) < 2 || len(l.In[0].Block) < 2 || len(l.In[1].Block) < 2 {
		return
	}
	query, key := l.In[0], l.In[1]
	rows := func(dims []int) float64 { return product(dims[:len(dims)-1]) }
	scores := float64(l.Count()) * rows(query.Block) * rows(key.Block)
	w.Part, w.VectorSeconds, w.Bytes = Attention, 0, 0
	w.Keys, w.AllKeys = scores/rows(query.Dims), rows(key.Dims)
	if masked := rows(key.Block) / 2; masked < w.Keys && w.Keys < w.AllKeys { // a mask cuts a block of each row in half
		needed := 1 - masked/w.Keys
		w.Keys, w.MatrixSeconds, scores = needed*w.Keys, needed*w.MatrixSeconds, needed*scores
	}
	moved := l.Out
	if name == flashQueryKernel {
		w.MatrixSeconds /= 3
	} else {
		w.ScoreSeconds = product(l.Batch) * scores / chip.VectorOps
		moved = slices.Concat(l.In, l.Out)
	}
	for _, b := range moved {
		w.Bytes += float64(chip.Size(ir.Stacked(l.Batch, b.Type)))
	}
}
