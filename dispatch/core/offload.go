package core

// A storage may keep its value in the host's memory, where it takes no HBM. Only that value's type says so.
// Whatever reads the storage first copies the value back, so an offloaded tensor works as any other.

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/ir"
)

var offloadOp, reloadOp = transferOp("offload", ir.InHost), transferOp("reload", ir.InHBM)

// transferOp copies all of a storage to a memory.
func transferOp(name string, to ir.Space) *Op {
	o := &Op{Schema: Private + name + "(Tensor self)", Shares: true}
	o.Compose = func(c *Call) *Tensor {
		s := c.Self().Store
		if c.ctx.Tracing() {
			c.ctx.Tracer.Input(s)
		}
		return c.ctx.Own(s.Type, c.transfer(s.Value, to).value)
	}
	o.Parse()
	return o
}

func (c *Call) transfer(v *deferfuse.Value, to ir.Space) *Tensor {
	return c.Emit(ir.Transfer, v.In(to), 0, nil, []*deferfuse.Value{v})
}

// Offloaded returns x with a copy of its storage in the host's memory, and with no gradient.
// A tensor of device cpu is there already.
func (x *Tensor) Offloaded() *Tensor {
	if x.Device() == x.ctx.Engine.CPU() || x.Store.Value.Space == ir.InHost {
		return x.Detach()
	}
	return x.movedBy(offloadOp)
}

// Reloaded undoes Offloaded. For any other tensor it is Detach.
func (x *Tensor) Reloaded() *Tensor {
	if x.Store.Value.Space != ir.InHost {
		return x.Detach()
	}
	return x.movedBy(reloadOp)
}

// movedBy gives the copy the original's version and lineage, since it stands for the same values.
func (x *Tensor) movedBy(transfer *Op) *Tensor {
	copied := x.ctx.Apply(transfer, x.ctx.Whole(x.Store))[0].Store
	copied.Version, copied.Lineage = x.Store.Version, x.Store.Lineage
	return x.ctx.NewTensor(x.Type, copied, x.Views)
}
