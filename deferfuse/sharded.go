package deferfuse

// A value on a mesh belongs to the first device's pending graph, and keeps its whole shape.
// Recording gives each primitive a sharding, and puts a Reshard before each operand that has
// to move. So a graph says what every device does, and backends need decide nothing.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/internal/spmd"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Target returns the attributes with which a Reshard is recorded. A nil sharding is the first device alone.
func (e *Engine) Target(s *ir.Sharding) []int {
	i := slices.IndexFunc(e.targets, func(known *ir.Sharding) bool { return known.Equal(s) && (s == nil || known.Mesh == s.Mesh) })
	if i < 0 {
		i = len(e.targets)
		e.targets = append(e.targets, s)
	}
	return []int{i}
}

// TargetOf undoes Target.
func (e *Engine) TargetOf(attr int) *ir.Sharding { return e.targets[attr] }

// recordOnMesh is Record for a Reshard, or for operands of which some are on one mesh.
func (d *Device) recordOnMesh(site *event.Site, n ir.Node, args []*Value) *Value {
	m := resharder{Device: d, site: site, budget: maxRematerialized}
	if n.Prim == ir.Reshard {
		to := d.engine.targets[n.Attr[0]]
		if d.blocks {
			to = nil
		}
		moved := m.move(args[0], to)
		if moved == args[0] || !moved.Sharding.Equal(to) {
			moved = d.add(site, ir.Node{Prim: ir.Copy, Type: n.Type, Sharding: to}, []*Value{moved})
		}
		return moved
	}
	mesh := args[slices.IndexFunc(args, func(v *Value) bool { return v.Sharding != nil })].Sharding.Mesh
	var needs []*ir.Sharding
	n.Sharding, needs = spmd.Choose(n, operands(args), mesh)
	moved := make([]*Value, len(args))
	for i, arg := range args {
		for a := range mesh.Axes {
			if was := arg.Sharding.Along(a); was >= 0 && needs[i].Of[a] == ir.Replicated && !arg.Sharding.Yielding(a) {
				from := arg.origin()
				if c := ir.CollectiveOf(from.Type, from.Sharding, from.Sharding.With(a, ir.Replicated, false)); c != nil {
					d.engine.host.Gathered(site, from.Type, c)
				}
			}
		}
		moved[i] = m.move(arg, needs[i])
	}
	v := d.add(site, n, moved)
	if slices.ContainsFunc(n.Sharding.Of, func(p ir.Placement) bool { return p < ir.PartialSum }) {
		return m.move(v, n.Sharding.Settled()) // since tensors are only ever partial sums
	}
	return v
}

// rematerializable reports whether v has yet to be computed, and may still be fused into its readers.
func (v *Value) rematerializable() bool {
	return v.buffer == nil && v.epoch == v.Device.epoch && !v.dead
}

// origin returns what v is a broadcast of, or else v.
func (v *Value) origin() *Value {
	for v.rematerializable() && v.prim == ir.Broadcast && v.args[0].Sharding != nil {
		v = v.args[0]
	}
	return v
}

// convertsBroadcast reports whether v is a broadcast in another dtype, as a bf16 operand is once an op has widened it.
func (v *Value) convertsBroadcast() bool {
	return v.prim == ir.Convert && v.args[0].origin() != v.args[0]
}

func operands(values []*Value) []spmd.Operand {
	all := make([]spmd.Operand, len(values))
	for i, v := range values {
		all[i] = spmd.Operand{Type: v.Type, Sharding: v.Sharding, Bytes: v.origin().Bytes()}
		for v.rematerializable() && (v.prim.IsLayout() || v.prim == ir.Copy) {
			v = v.args[0]
		}
		if v.rematerializable() && (v.prim == ir.Const || v.prim == ir.Scalar) {
			x := float64(v.lit)
			if v.DType.IsFloat() {
				x = v.lit.Float(v.DType)
			}
			all[i].Factor = x != 0 && !math.IsInf(x, 0) && !math.IsNaN(x)
			all[i].Zero = x == 0 && v.prim == ir.Const
		}
	}
	return all
}

// maxRematerialized bounds the primitives that are recorded again for one op's operands.
const maxRematerialized = 256

type resharder struct {
	*Device
	site   *event.Site
	budget int
}

// move returns v with other placements. Where it can, it makes v again from operands that have
// them: a device then never computes a whole mask to keep a part, nor receives a broadcast.
func (m *resharder) move(v *Value, to *ir.Sharding) *Value {
	splits, same := true, true
	for _, s := range []*ir.Sharding{v.Sharding, to} {
		for a := 0; s != nil && a < len(s.Of); a++ {
			was, now := v.Sharding.Along(a), to.Along(a)
			splits = splits && (was == now || was == ir.Replicated) && !now.IsPartial()
			same = same && was == now
		}
	}
	if same {
		return v
	}
	n := ir.Node{Prim: v.prim, Type: v.Type, Attr: v.attr, Lit: v.lit, Sharding: to}
	switch settled := to != nil && to.Settled() == to && v.Sharding.Settled() == v.Sharding; {
	case !v.rematerializable() || m.budget == 0:
	case v.prim == ir.Const && v.lit == 0, v.prim <= ir.Iota && settled:
		return m.add(m.site, n, nil)
	case settled && (v.prim == ir.Broadcast || v.prim == ir.Transpose || v.convertsBroadcast() || splits && (v.prim.IsElementwise() || v.prim == ir.Reshape)):
		if needs := spmd.Needs(n, operands(v.args)); needs != nil {
			m.budget--
			args := make([]*Value, len(needs))
			for i, arg := range v.args {
				args[i] = m.move(arg, needs[i])
			}
			return m.add(m.site, n, args)
		}
	}
	for _, step := range spmd.Route(v.Sharding, to) {
		v = m.add(m.site, ir.Node{Prim: ir.Reshard, Type: v.Type, Sharding: step}, []*Value{v})
	}
	return v
}

// Local is the type for which each of v's devices has room.
func (v *Value) Local() ir.Type { return v.Sharding.Local(v.Type) }

// Where names v's device, or its mesh.
func (v *Value) Where() string {
	if v.Sharding != nil {
		return "mesh " + v.Sharding.Mesh.String()
	}
	return v.Device.name
}
