package cost

// This file measures the work of one kernel.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// Arithmetic estimates the operations of one node of a graph, by which a fused kernel's time is
// shared among its ops.
func Arithmetic(g *ir.Graph, node int) float64 {
	switch n := g.Nodes[node]; {
	case n.Prim.IsProduct():
		return 2 * g.Products(node)
	case n.Prim.IsPool():
		return poolSteps(g.PoolAt(node))
	case n.Prim.IsReduce() || n.Prim.IsRowwise():
		return product(g.Nodes[n.Args[0]].Type.Dims)
	case n.Prim.IsLayout() || len(n.Args) == 0:
		return 0
	default:
		return product(n.Type.Dims)
	}
}

// measureKernel leaves a custom kernel to measureCustom.
func measureKernel(x *ir.Executable, k int, chip hbm.Chip) Work {
	kernel, result := &x.Kernels[k], x.Result(k)
	if sent := kernel.Stages[0].Collective; sent != nil {
		return OfCollective(sent, chip)
	}
	if kind := kernel.Kind(); kind == "offload" || kind == "reload" {
		bytes := float64(x.Buffers[result].Bytes())
		return Work{Part: Offloading, LinkBytes: bytes, TrafficSeconds: bytes / chip.HostLink, Background: true}
	}
	w := arithmeticOf(x, workingStages(kernel), result, chip)
	for _, bytes := range trafficOf(x, k, chip) {
		w.Bytes += bytes
	}
	w.MemorySeconds = w.Bytes / chip.Bandwidth
	return w
}

// workingStages leaves out the copy that an update in place does not make.
func workingStages(k *ir.Kernel) []ir.Stage {
	if updatesInPlace(k) {
		return k.Stages[1:]
	}
	return k.Stages
}

// OfCollective returns the work of an exchange between devices.
func OfCollective(c *ir.Collective, chip hbm.Chip) Work {
	w := Work{Part: Collectives, LinkBytes: c.Sent()}
	w.LatencySeconds, w.TrafficSeconds = chip.LinkTime(c)
	return w
}

// arithmeticOf counts that of some stages. A kind of stage that it does not know is one operation
// for each step of its loops.
func arithmeticOf(x *ir.Executable, stages []ir.Stage, result int, chip hbm.Chip) Work {
	w := Work{Part: Elementwise}
	for _, s := range stages {
		steps := stepsOf(s)
		switch {
		case s.Prim == ir.Foreign && s.Products > 0:
			w.MatrixFLOPs += 2 * s.Products
			w.MatrixSeconds += 2 * s.Products / chip.FLOPs
		case s.Prim.IsProduct() && steps > 0:
			w.MatrixFLOPs += 2 * steps
			w.MatrixSeconds += 2 * steps / fill(s, chip.MatrixSide) / matrixPeak(x, s, chip)
		case (s.Prim == ir.ArgSort || s.Prim == ir.FFT) && steps > 0:
			w.FLOPs += steps * rowFactor(s.Prim, x.Buffers[result].Dims, steps)
		case s.Prim != ir.Copy && s.Prim != ir.ScatterSet:
			w.FLOPs += steps
		}
		for _, in := range s.Code {
			if isArithmetic(in.Prim) {
				w.FLOPs += steps
			}
		}
	}
	w.VectorSeconds = w.FLOPs / chip.VectorOps
	w.FLOPs += w.MatrixFLOPs
	if w.MatrixFLOPs > 0 {
		w.Part = Matmuls
	}
	return w
}

// matrixPeak is the FLOPs a second of a product, for its operands' dtype and its precision.
func matrixPeak(x *ir.Executable, s ir.Stage, chip hbm.Chip) float64 {
	left, right := x.Buffers[s.Loads[0].Buffer].DType, x.Buffers[s.Loads[1].Buffer].DType
	switch {
	case left.Size() >= 4:
		return chip.FLOPs / float64(max(len(s.Precision.Passes()), 1))
	case left.Size() > 1 || right.Size() > 1:
		return chip.FLOPs
	case left == ir.Float8E4M3FN || left == ir.Float8E5M2:
		return chip.FLOPs * max(chip.FP8, 1)
	}
	return chip.FLOPs * max(chip.Int8, 1)
}

// sublanes is how many rows the matrix unit takes at a time.
const sublanes = 8

// fill is the share of the matrix unit's multiplications that a product uses. The unit holds a square
// tile of either operand, and streams the other through it.
func fill(s ir.Stage, side int) float64 {
	used := func(size, multiple int) float64 { return float64(size) / float64((size+multiple-1)/multiple*multiple) }
	if s.Prim == ir.Conv {
		kernel := s.Window.Kernel
		if kernel[2] == 1 && kernel[0] > 1 { // depthwise, whose groups share a tile along its diagonal
			return used(kernel[0], side) / float64(side)
		}
		return used(kernel[1], side) * used(ir.Count(kernel[2:]), side)
	}
	loops := s.Loops[len(s.Loops)-3:]
	m, n, k := loops[0], loops[1], loops[2]
	if !s.Prim.IsRagged() {
		return max(used(m, sublanes)*used(n, side), used(m, side)*used(n, sublanes)) * used(k, side)
	}
	// On average, each group leaves half of its last tile empty.
	r := s.Ragged()
	length := math.Ceil(float64(r.Length()) / float64(r.Share))
	groups := min(float64(r.Groups), length)
	if s.Prim == ir.RaggedDot {
		return length / (length + groups*sublanes/2) * used(n, side) * used(k, side)
	}
	return used(m, sublanes) * used(n, side) * length / (length + groups*float64(side)/2)
}

// stepsOf counts the iterations of a stage's innermost loop.
func stepsOf(s ir.Stage) float64 {
	if s.Prim.IsPool() {
		return poolSteps(s.Pool)
	}
	if s.Prim.IsRagged() {
		return s.Ragged().Products()
	}
	steps := product(s.Loops)
	if s.Prim == ir.Conv {
		// The zeros between a spread input's elements need no arithmetic.
		steps *= product(s.Window.Kernel[2:]) / product(s.Window.Spread)
	}
	return steps
}

func poolSteps(p *ir.Pool) float64 { return product(p.Windows) * p.Taps() }

// trafficOf counts the bytes of each buffer that a kernel moves, with padding. No buffer is counted
// more than once. The whole result is written, unless it is updated in place.
func trafficOf(x *ir.Executable, k int, chip hbm.Chip) map[int]float64 {
	kernel, result := &x.Kernels[k], x.Result(k)
	touched := map[int]float64{}
	if !updatesInPlace(kernel) {
		touched[result] = math.Inf(1)
	}
	for _, s := range workingStages(kernel) {
		for _, a := range s.Loads {
			if a.Buffer >= 0 {
				touched[a.Buffer] += reach(s, a)
			}
		}
		touched[result] += stepsOf(s)
	}
	bytes := map[int]float64{}
	for b, elements := range touched {
		if t := x.Buffers[b]; elements > 0 && t.Bytes() > 0 {
			bytes[b] = math.Ceil(float64(chip.Size(t)) * min(elements/product(t.Dims), 1))
		}
	}
	return bytes
}

func isArithmetic(p ir.Prim) bool { return p.IsElementwise() && p != ir.Copy && p != ir.Convert }

// rowFactor is the operations for each element of a sort, or of an FFT, which takes
// 5 n log n for 2 n numbers.
func rowFactor(p ir.Prim, result []int, steps float64) float64 {
	if p == ir.FFT {
		return 2.5 * math.Log2(float64(result[len(result)-2]))
	}
	return math.Log2(steps / max(product(result[:len(result)-1]), 1))
}

// updatesInPlace reports whether a kernel's first stage copies a buffer onto itself,
// so that only what the others write is moved.
func updatesInPlace(k *ir.Kernel) bool {
	if len(k.Stages) < 2 || k.Rows > 0 || k.Reuses == ir.NoBuffer {
		return false
	}
	s := k.Stages[0]
	return s.Prim == ir.Copy && len(s.Code) == 1 && s.Code[0].Prim == ir.Param && s.Loads[s.Code[0].Args[0]].Buffer == k.Reuses
}

// reach is how many elements an access reads, at most. A slice or a gather of a large
// buffer costs only what it takes.
func reach(s ir.Stage, a ir.Access) float64 {
	if s.Prim == ir.Conv || s.Prim.IsPool() || len(a.Strides) != len(s.Loops) {
		return math.Inf(1)
	}
	if slices.Contains(s.Loops, 0) {
		return 0
	}
	elements := 1.0
	for d, n := range s.Loops {
		if a.Strides[d] != 0 || a.Index != nil {
			elements *= float64(n)
		}
	}
	if s.Prim.IsRagged() {
		elements *= raggedPart(s.Ragged(), a)
	}
	return elements
}

// raggedPart is the part of an operand that a ragged product reads: the rows that are in a group,
// and at most one matrix for each of those.
func raggedPart(r ir.Ragged, a ir.Access) float64 {
	if a.Strides[len(r.Batch)] == 0 {
		return 1 / float64(r.Share)
	}
	return min(math.Ceil(float64(r.Length())/float64(r.Share))/float64(r.Groups), 1)
}

// product is ir.Count for loops, whose steps may overflow an int.
func product(dims []int) float64 {
	p := 1.0
	for _, n := range dims {
		p *= float64(n)
	}
	return p
}
