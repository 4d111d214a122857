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
		if from := args[0]; from.prim == ir.Transpose && from.Sharding != nil && from.Sharding.Yields != 0 {
			m.budget = 0 // the copy is stored, and a weight's shard is cheaper to transpose than all of it
		}
		moved := m.move(args[0], to)
		if moved == args[0] || !moved.Sharding.Equal(to) {
			moved = d.add(site, ir.Node{Prim: ir.Copy, Type: n.Type, Sharding: to}, []*Value{moved})
		}
		return moved
	}
	if v := m.byStripes(n, args); v != nil {
		return v
	}
	return m.record(n, args)
}

// record adds a primitive, once its operands are where it needs them.
func (m *resharder) record(n ir.Node, args []*Value) *Value {
	mesh := args[slices.IndexFunc(args, func(v *Value) bool { return v.Sharding != nil })].Sharding.Mesh
	var needs []*ir.Sharding
	n.Sharding, needs = spmd.Choose(n, m.operands(args), mesh)
	moved := make([]*Value, len(args))
	for i, arg := range args {
		for a := range mesh.Axes {
			gathered := arg.Sharding.Along(a) >= 0 && needs[i].Of[a] == ir.Replicated
			if gathered && !arg.Sharding.Yielding(a) && !spmd.SendsIndices(n, needs[0], a) {
				from := arg.origin()
				if c := ir.CollectiveOf(from.Type, from.Sharding, from.Sharding.With(a, ir.Replicated, false)); c != nil {
					m.engine.host.Gathered(m.site, from.Type, c)
				}
			}
		}
		moved[i] = m.move(arg, needs[i])
	}
	v := m.add(m.site, n, moved)
	v.terms = termsOf(v)
	if slices.ContainsFunc(n.Sharding.Of, func(p ir.Placement) bool { return p < ir.PartialSum }) {
		return m.move(v, n.Sharding.Settled()) // since tensors are only ever partial sums
	}
	return v
}

// termsOf returns the dtype of 16 bits from which each term of a partial sum has been widened, or 0.
func termsOf(v *Value) ir.DType {
	switch from := v.args[0]; {
	case v.Sharding.Settled() == v.Sharding:
	case v.prim == ir.Convert && from.DType.Size() == 2 && v.DType.Size() > 2:
		return from.DType
	case v.prim == ir.Copy || v.prim.IsLayout():
		return from.terms
	}
	return 0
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

func (m *resharder) operands(values []*Value) []spmd.Operand {
	all := make([]spmd.Operand, len(values))
	for i, v := range values {
		all[i] = spmd.Operand{Type: v.Type, Sharding: v.Sharding, Bytes: v.origin().Bytes()}
		// A bias then leaves a product partial until it has been rounded, and a gradient is reduced once.
		all[i].Addend = m.site.Backward || v.origin() != v && v.site == m.site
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
			stays := v.Sharding.SameAlong(a, to)
			splits = splits && (stays || v.Sharding.Along(a) == ir.Replicated) && !to.Along(a).IsPartial()
			same = same && stays
		}
	}
	if same {
		return v
	}
	n := ir.Node{Prim: v.prim, Type: v.Type, Attr: v.attr, Lit: v.lit, Sharding: to}
	switch settled := to != nil && to.Settled() == to && v.Sharding.Settled() == v.Sharding; {
	case !v.rematerializable() || m.budget == 0:
	case v.prim == ir.Iota && settled && to.StripesOf(v.attr[0]) > 0:
		return m.stripedIota(n)
	case v.prim == ir.Const && v.lit == 0, v.prim <= ir.Iota && settled:
		return m.add(m.site, n, nil)
	case settled && (v.prim == ir.Broadcast || v.prim == ir.Transpose || v.convertsBroadcast() || splits && (v.prim.IsElementwise() || v.prim == ir.Reshape)):
		if needs := spmd.Needs(n, m.operands(v.args)); needs != nil {
			m.budget--
			args := make([]*Value, len(needs))
			for i, arg := range v.args {
				args[i] = m.move(arg, needs[i])
			}
			return m.add(m.site, n, args)
		}
	}
	if v.terms == 0 {
		return m.send(v, to)
	}
	// Terms that came from 16 bits travel in those. The sum is rounded to them whether or not v has been launched.
	narrow := m.unary(ir.Convert, v, ir.Type{DType: v.terms, Dims: v.Dims}, v.Sharding)
	if v.rematerializable() && v.prim == ir.Convert {
		narrow = v.args[0]
	}
	moved := m.unary(ir.Convert, m.send(narrow, to), v.Type, to)
	moved.terms = termsOf(moved)
	return moved
}

func (m *resharder) unary(p ir.Prim, v *Value, t ir.Type, s *ir.Sharding) *Value {
	return m.add(m.site, ir.Node{Prim: p, Type: t, Sharding: s}, []*Value{v})
}

func (m *resharder) reshaped(v *Value, dims []int, s *ir.Sharding) *Value {
	return m.unary(ir.Reshape, v, ir.Type{DType: v.DType, Dims: dims}, s)
}

// send records the collectives and slices that give v other placements.
func (m *resharder) send(v *Value, to *ir.Sharding) *Value {
	if !v.Sharding.IsStriped() && !to.IsStriped() {
		for _, step := range spmd.Route(v.Sharding, to) {
			v = m.unary(ir.Reshard, v, v.Type, step)
		}
		return v
	}
	if digits, plain := ir.Digits(v.Dims, v.Sharding, to); digits != nil {
		return m.reshaped(m.send(m.reshaped(v, digits, plain[0]), plain[1]), v.Dims, to)
	}
	// No shape makes both plain, so the stripes are gathered, and cut anew.
	if v.Sharding.IsStriped() {
		return m.send(m.send(v, withoutStripes(v.Sharding)), to)
	}
	return m.send(m.send(v, withoutStripes(to)), to)
}

func withoutStripes(s *ir.Sharding) *ir.Sharding {
	for a := range s.Of {
		if s.StripesAlong(a) > 0 {
			s = s.With(a, ir.Replicated, false)
		}
	}
	return s
}

// stripedIota counts along a striped dimension, by repeating a device's share of one line.
func (m *resharder) stripedIota(n ir.Node) *Value {
	line := ir.Node{Prim: ir.Iota, Type: ir.Type{DType: n.Type.DType, Dims: ir.Pick(n.Type.Dims, n.Attr)}, Attr: []int{0}}
	line.Sharding = n.Sharding.Mesh.Replicate()
	n.Prim = ir.Broadcast
	share := spmd.Needs(n, []spmd.Operand{{Type: line.Type}})[0]
	return m.add(m.site, n, []*Value{m.send(m.add(m.site, line, nil), share)})
}

// byStripes records a slice, an update or a join of whole stripes, which moves nothing once those are a dimension of
// their own. It returns nil for any other primitive.
func (m *resharder) byStripes(n ir.Node, args []*Value) *Value {
	width := m.stripeWidth(n, args)
	if width == 0 {
		return nil
	}
	dim, whole := n.Attr[0], n.Type
	split := func(t ir.Type) ir.Type {
		return ir.Type{DType: t.DType, Dims: slices.Concat(t.Dims[:dim], []int{t.Dims[dim] / width, width}, t.Dims[dim+1:])}
	}
	args = slices.Clone(args)
	for i, v := range args {
		switch {
		case i == 1 && n.Prim != ir.Concat:
			start, promise := int(v.lit)/width, v.attr
			if _, fixed := (ir.Node{Prim: v.prim, Attr: v.attr}).Fixed(); fixed {
				promise = ir.FixedAttr(start)
			}
			args[i] = m.add(m.site, ir.Node{Prim: ir.Scalar, Type: v.Type, Attr: promise, Lit: ir.Number(start)}, nil)
		case v.isZero():
			args[i] = m.add(m.site, ir.Node{Prim: ir.Const, Type: split(v.Type)}, nil)
		default:
			args[i] = m.Record(m.site, ir.Reshape, split(v.Type), n.Lit, nil, v)
		}
	}
	n.Type = split(whole)
	if !slices.ContainsFunc(args, func(v *Value) bool { return v.Sharding != nil }) {
		return nil
	}
	return m.Record(m.site, ir.Reshape, whole, n.Lit, nil, m.record(n, args))
}

// stripeWidth returns the size of the stripes that byStripes can work in, or 0.
func (m *resharder) stripeWidth(n ir.Node, args []*Value) (width int) {
	hasStart := n.Prim == ir.Slice || n.Prim == ir.UpdateSlice
	if n.Prim != ir.Concat && (!hasStart || n.Attr[1] != 1 || args[1].prim != ir.Scalar || !args[1].rematerializable()) {
		return 0
	}
	dim := n.Attr[0]
	sizes := []int{n.Type.Dims[dim]}
	for i, v := range args {
		if i == 1 && hasStart {
			sizes = append(sizes, int(v.lit))
			continue
		}
		sizes = append(sizes, v.Dims[dim])
		if stripes := v.Sharding.StripesOf(dim); stripes > 0 {
			width = v.Dims[dim] / stripes
		}
	}
	// The gradient of one stripe has plain shards. It is written into zeros, or joined to the others'.
	if width == 0 && (n.Prim == ir.UpdateSlice && args[0].isZero() || n.Prim == ir.Concat && m.site.Backward) {
		part := args[len(args)-1]
		if ways := part.Sharding.Ways(dim); ways > 1 && part.Dims[dim]%ways == 0 {
			width = part.Dims[dim]
		}
	}
	if width == 0 || len(n.Type.Dims) == ir.MaxRank || slices.ContainsFunc(sizes, func(size int) bool { return size%width != 0 }) {
		return 0
	}
	return width
}

func (v *Value) isZero() bool { return v.rematerializable() && v.prim == ir.Const && v.lit == 0 }

// Local is the type for which each of v's devices has room.
func (v *Value) Local() ir.Type { return v.Sharding.Local(v.Type) }

// Where names v's device, or its mesh.
func (v *Value) Where() string {
	if v.Sharding != nil {
		return "mesh " + v.Sharding.Mesh.String()
	}
	return v.Device.name
}
