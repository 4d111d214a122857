package stablehlo

// This file prints what checkpointing needs.
//
// An accelerator is told of the host's memory as JAX tells it. A CPU has no other, so there a Transfer is its operand.

import (
	"fmt"

	"github.com/gotpu/gotpu/internal/ir"
)

var memoryKinds = map[ir.Space]string{ir.InHBM: "device", ir.InHost: "pinned_host"}

func (p *printer) transfer(x value, to ir.Space) value {
	if !p.TPU && !p.GPU {
		return x
	}
	return p.emit("custom_call", x.In(to), attrs(`call_target_name = "annotate_device_placement", has_side_effect = true, `+
		`mhlo.frontend_attributes = {_xla_buffer_placement = %q}`, memoryKinds[to]), x)
}

// memoryKind gives the attribute of an argument or a result that is on the host, and otherwise "".
func (p *printer) memoryKind(t ir.Type) string {
	if t.Space == ir.InHBM || !p.TPU && !p.GPU {
		return ""
	}
	return fmt.Sprintf("mhlo.memory_kind = %q", memoryKinds[t.Space])
}

// needsBarrier reports whether a node reads an operand through an optimization barrier, as in jax.checkpoint. Without one,
// XLA would merge a checkpointed function's second run with its first, or cancel a reload with its offload.
func (g *legalized) needsBarrier(node, operand int) bool {
	n, from := g.Nodes[node], g.Nodes[operand]
	if n.Prim == ir.Transfer {
		return from.Prim == ir.Transfer
	}
	isSecondRun := func(i int) bool { return g.source.Nodes[g.origins[i]].Lit == ir.Checkpointed }
	isComputed := from.Prim == ir.Param || from.Prim > ir.Iota && g.varying[operand] != 0
	return isSecondRun(node) && !isSecondRun(operand) && isComputed && from.Type.DType.IsFloat() && from.Prim != ir.Transfer
}

// behindBarrier prints one barrier for each value.
func (p *printer) behindBarrier(x value, printed map[string]value) value {
	if _, known := printed[x.name]; !known {
		printed[x.name] = p.emit("optimization_barrier", x.Type, "", x)
	}
	return printed[x.name]
}
