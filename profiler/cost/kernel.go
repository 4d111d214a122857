package cost

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// OfExecutable returns the cost of one launch.
func OfExecutable(x *ir.Executable, chip hbm.Chip) Cost {
	var total Sum
	for k := range x.Kernels {
		total.Add(ofKernel(x, k, chip), 1)
	}
	return total.Cost
}

// OfKernel returns the cost of one run of a program's kernel. A kernel of device cpu has its
// FLOPs, and takes none of the chip's time.
func OfKernel(p *event.Program, k int, chip hbm.Chip) Cost {
	c := ofKernel(p.Executable, k, chip)
	if p.OnHost {
		return Cost{FLOPs: c.FLOPs}
	}
	return c
}

// OfCollective returns the cost of an exchange between devices.
func OfCollective(c *ir.Collective, chip hbm.Chip) Cost {
	seconds := chip.LinkSeconds(c)
	return Cost{LinkBytes: c.Sent(), LinkSeconds: seconds, ModelledSeconds: seconds, Bound: "links"}
}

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

func ofKernel(x *ir.Executable, k int, chip hbm.Chip) Cost {
	kernel := &x.Kernels[k]
	if loop := kernel.Stages[0].Loop; loop != nil {
		return ofCustom(loop, chip)
	}
	if sent := kernel.Stages[0].Collective; sent != nil {
		return OfCollective(sent, chip)
	}
	stages, inPlace := kernel.Stages, updatesInPlace(kernel)
	if inPlace {
		stages = stages[1:]
	}
	c, extraPasses := flopsOf(x, stages, x.Result(k))
	c.Bytes = trafficOf(x, stages, x.Result(k), inPlace, chip)
	return c.timed((c.FLOPs+extraPasses)/(computeEfficiency*chip.FLOPs), chip)
}

// timed gives c the longer of a time for its arithmetic and the time of its traffic.
func (c Cost) timed(computeSeconds float64, chip hbm.Chip) Cost {
	memorySeconds := c.Bytes / (memoryEfficiency * chip.Bandwidth)
	c.ModelledSeconds = max(computeSeconds, memorySeconds)
	c.Bound = boundOf(computeSeconds, memorySeconds)
	return c
}

// flopsOf counts the arithmetic of some stages. It also returns the FLOPs of the matrix unit's
// passes after the first, which take time but are not the model's. A kind of stage that it
// does not know is one operation for each step of its loops.
func flopsOf(x *ir.Executable, stages []ir.Stage, result int) (c Cost, extraPasses float64) {
	for _, s := range stages {
		steps := stepsOf(s)
		switch {
		case s.Prim == ir.Foreign && s.Products > 0:
			c.MatrixFLOPs += 2 * s.Products
		case s.Prim.IsProduct():
			c.MatrixFLOPs += 2 * steps
			if x.Buffers[s.Loads[0].Buffer].DType.Size() >= 4 {
				extraPasses += 2 * steps * float64(max(len(s.Precision.Passes())-1, 0))
			}
		case (s.Prim == ir.ArgSort || s.Prim == ir.FFT) && steps > 0:
			c.FLOPs += steps * rowFactor(s.Prim, x.Buffers[result].Dims, steps)
		case s.Prim != ir.Copy && s.Prim != ir.ScatterSet:
			c.FLOPs += steps
		}
		for _, in := range s.Code {
			if isArithmetic(in.Prim) {
				c.FLOPs += steps
			}
		}
	}
	c.FLOPs += c.MatrixFLOPs
	return c, extraPasses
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

// trafficOf counts the bytes that some stages move, with padding. No buffer is counted more
// than once. The whole result is written, unless it is updated in place.
func trafficOf(x *ir.Executable, stages []ir.Stage, result int, inPlace bool, chip hbm.Chip) (bytes float64) {
	touched := map[int]float64{}
	if !inPlace {
		touched[result] = math.Inf(1)
	}
	for _, s := range stages {
		for _, a := range s.Loads {
			if a.Buffer >= 0 {
				touched[a.Buffer] += reach(s, a)
			}
		}
		touched[result] += stepsOf(s)
	}
	for b, elements := range touched {
		if t := x.Buffers[b]; elements > 0 && t.Bytes() > 0 {
			bytes += math.Ceil(float64(chip.Size(t)) * min(elements/product(t.Dims), 1))
		}
	}
	return bytes
}

// ofCustom takes a custom kernel's body to work in VMEM, so that only its blocks are traffic.
// A block is moved when a step needs a different one from the step before.
func ofCustom(l *ir.Loop, chip hbm.Chip) Cost {
	onChip := chip
	onChip.Bandwidth = math.Inf(1)
	body := OfExecutable(l.Body, onChip)
	steps := product(l.Batch) * float64(l.Count())
	c := Cost{FLOPs: steps * body.FLOPs, MatrixFLOPs: steps * body.MatrixFLOPs}

	width, column := l.Width(), l.Rank
	for _, b := range slices.Concat(l.In, l.Out) {
		for at := column; at < len(l.Steps)+column; at += width {
			if at == column || !slices.Equal(l.Steps[at:][:len(b.Dims)], l.Steps[at-width:][:len(b.Dims)]) {
				c.Bytes += product(l.Batch) * float64(chip.Size(b.BlockType()))
			}
		}
		column += len(b.Dims)
	}
	return c.timed(steps*body.ModelledSeconds, chip)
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
