package stablehlo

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
