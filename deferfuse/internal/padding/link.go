package padding

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Why a copy's result is in memory. Views show these as they are.
const (
	cutPadded  = "it is an input, padded along a bounded dimension"
	cutCropped = "it is a result, cropped along a bounded dimension"
)

// Link returns the padded graph's executable between the copies that pad its inputs and
// crop its outputs. That takes and gives what the original graph does.
func (g *Graph) Link(x *ir.Executable) *ir.Executable {
	linked := &ir.Executable{Params: x.Params, Scalars: x.Scalars}
	for _, in := range g.inputs {
		linked.Buffers = append(linked.Buffers, in.Type)
	}
	add := func(k ir.Kernel, result ir.Type) int {
		linked.Kernels = append(linked.Kernels, k)
		linked.Buffers = append(linked.Buffers, result)
		return len(linked.Buffers) - 1
	}
	moved := make([]int, 0, len(x.Buffers))
	for b, in := range g.inputs {
		moved = append(moved, b)
		if in.padded {
			k := ir.Kernel{Stages: resize(b, in.Type, x.Buffers[b]), Reuses: ir.NoBuffer, Nodes: []int{in.node}, Cut: cutPadded}
			if in.donated {
				k.Frees = []int{b}
			}
			moved[b] = add(k, x.Buffers[b])
		}
	}
	for i := range x.Kernels {
		moved = append(moved, len(linked.Buffers))
		add(renumbered(x.Kernels[i], moved), x.Buffers[x.Result(i)])
	}
	for i, out := range g.outputs {
		b := moved[x.Outputs[i]]
		if out.padded {
			b = add(ir.Kernel{Stages: resize(b, linked.Buffers[b], out.Type), Reuses: ir.NoBuffer, Frees: []int{b}, Nodes: []int{out.node}, Cut: cutCropped}, out.Type)
		}
		linked.Outputs = append(linked.Outputs, b)
	}
	return linked
}

// Copies hashes those that Link makes.
func (g *Graph) Copies() (hash uint64) {
	for i, p := range slices.Concat(g.inputs, g.outputs) {
		if p.padded {
			for _, n := range p.Dims {
				hash = ir.SplitMix(hash^uint64(n), uint64(i+1))
			}
		}
	}
	return hash
}

func renumbered(k ir.Kernel, moved []int) ir.Kernel {
	k.Frees = ir.Pick(moved, k.Frees)
	k.Stages = slices.Clone(k.Stages)
	if k.Reuses != ir.NoBuffer {
		k.Reuses = moved[k.Reuses]
	}
	for s := range k.Stages {
		loads := slices.Clone(k.Stages[s].Loads)
		for i, a := range loads {
			if a.Buffer >= 0 {
				loads[i].Buffer = moved[a.Buffer]
			}
		}
		k.Stages[s].Loads = loads
	}
	return k
}

// resize copies the corner that two shapes share. The rest is zeros, since leftover bytes may be slow subnormals.
func resize(buffer int, from, to ir.Type) (stages []ir.Stage) {
	shared := slices.Clone(from.Dims)
	for d, n := range to.Dims {
		shared[d] = min(shared[d], n)
	}
	store := func(loops []int, in ir.Instr, loads ...ir.Access) {
		dest := ir.Access{Buffer: ir.NoBuffer, Strides: ir.Strides(to.Dims)}
		stages = append(stages, ir.Stage{Prim: ir.Copy, DType: to.DType, Loops: loops, Loads: loads, Code: []ir.Instr{in}, Dest: dest})
	}
	if !slices.Equal(shared, to.Dims) {
		store(to.Dims, ir.Instr{Prim: ir.Const, DType: to.DType})
	}
	store(shared, ir.Instr{Prim: ir.Param, DType: to.DType, Args: []int{0}}, ir.Access{Buffer: buffer, Strides: ir.Strides(from.Dims)})
	return stages
}
