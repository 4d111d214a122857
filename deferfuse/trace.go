package deferfuse

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/internal/padding"
	"github.com/gotpu/gotpu/internal/ir"
)

// A trace is a graph, and the values that its nodes stand for.
type trace struct {
	graph   *ir.Graph
	values  []*Value
	scalars []ir.Number
	ops     int
	// mesh is the graph's, if it has one.
	mesh *ir.Mesh
	// padded is set if graph has been padded. It has the same nodes, and donates what the executable does.
	padded *padding.Graph
}

func (t *trace) device() *Device { return t.values[0].Device }

// newTrace builds the graph that computes outputs from values that have buffers.
// It changes no value, so the launch can still be refused. Only the last launch
// of a flush may take over the buffer of a value that has a backup.
func newTrace(outputs []*Value, last bool) *trace {
	const queued = -1
	work := slices.Clone(outputs)
	for _, v := range outputs {
		v.slot, v.output = queued, true
	}
	edges := 0
	for i := 0; i < len(work); i++ {
		edges += len(work[i].args)
		for _, arg := range work[i].args {
			if arg.buffer == nil && arg.slot == 0 {
				arg.slot = queued
				work = append(work, arg)
			}
		}
	}
	slices.SortFunc(work, func(a, b *Value) int { return cmp.Compare(a.order, b.order) })

	g := &ir.Graph{Nodes: make([]ir.Node, 0, len(work)+2)}
	t := &trace{graph: g, values: make([]*Value, 0, len(work)+2)}
	add := func(v *Value, n ir.Node) {
		n.Sharding = v.Sharding
		g.Nodes = append(g.Nodes, n)
		t.values = append(t.values, v)
		v.slot = len(g.Nodes)
	}
	args := make([]int, 0, edges)
	for i, v := range work {
		n, first := ir.Node{Prim: v.prim, Type: v.Type, Attr: v.attr, Lit: v.lit}, len(args)
		for _, arg := range v.args {
			if arg.slot == 0 {
				add(arg, ir.Node{Prim: ir.Param, Type: arg.Type})
			}
			args = append(args, arg.slot-1)
		}
		n.Args = args[first:]
		if v.prim == ir.Scalar {
			t.scalars = append(t.scalars, v.lit)
			n.Lit = 0
		}
		if v.output {
			g.Outputs = append(g.Outputs, len(g.Nodes))
		}
		if i == 0 || v.site != work[i-1].site {
			t.ops++
		}
		add(v, n)
	}
	t.mesh = g.Mesh()
	t.findDonations(last)
	return t
}

// findDonations works out which inputs will have no holder and no reader once
// the outputs have dropped their recipes. It also clears the scratch fields.
func (t *trace) findDonations(last bool) {
	for i, v := range slices.Backward(t.values) {
		dies := v.owner == nil && v.users == v.dropped && (last || v.backups == 0)
		if dies && v.buffer != nil {
			t.graph.Donated = append(t.graph.Donated, i)
		}
		if dies || v.output {
			for _, arg := range v.args {
				arg.dropped++
			}
		}
		v.slot, v.dropped, v.output = 0, 0, false
	}
}
