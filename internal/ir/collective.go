package ir

import "slices"

// Collective is an exchange among the devices along one axis of a mesh.
type Collective struct {
	// Kind is "all-reduce", "all-gather", "reduce-scatter", "all-to-all", or XLA's "collective-permute".
	Kind string
	Axis Axis
	// Bytes is the larger of what one device has before and after.
	Bytes int64
}

// CollectiveOf returns what it takes to go from one sharding of a type to another, which
// differs along at most one axis. It is nil if each device already has what it needs.
func CollectiveOf(t Type, from, to *Sharding) *Collective {
	for a := 0; from != nil && a < len(from.Of); a++ {
		was, now := from.Of[a], to.Along(a)
		c := Collective{Kind: "all-to-all", Axis: from.Mesh.Axes[a], Bytes: max(from.Local(t).Bytes(), to.Local(t).Bytes())}
		switch {
		case was == now || was == Replicated || c.Axis.Size == 1:
			continue
		case was.IsPartial() && now == Replicated:
			c.Kind = "all-reduce"
		case was.IsPartial():
			c.Kind = "reduce-scatter"
		case now == Replicated:
			c.Kind = "all-gather"
		}
		return &c
	}
	return nil
}

// Sent is how many bytes each device sends, on a ring.
func (c *Collective) Sent() float64 {
	share := float64(c.Bytes) * float64(c.Axis.Size-1) / float64(c.Axis.Size)
	if c.Kind == "all-reduce" {
		return 2 * share
	}
	return share
}

// Mesh returns the largest that any node is on, or nil.
func (g *Graph) Mesh() (m *Mesh) {
	for i := range g.Nodes {
		if s := g.Nodes[i].Sharding; s != nil && (m == nil || len(s.Mesh.Devices) > len(m.Devices)) {
			m = s.Mesh
		}
	}
	return m
}

// movesNothing reports whether a node only sums over, transposes or adds dimensions of size 1.
func movesNothing(n Node, nodes []Node) bool {
	switch {
	case n.Prim.IsReduce():
		return Count(Pick(nodes[n.Args[0]].Type.Dims, n.Attr)) == 1
	case n.Prim == Broadcast:
		return slices.IsSorted(n.Attr) && Count(nodes[n.Args[0]].Type.Dims) == Count(n.Type.Dims)
	case n.Prim == Transpose:
		from := nodes[n.Args[0]].Type.Dims
		return slices.IsSorted(slices.DeleteFunc(slices.Clone(n.Attr), func(d int) bool { return from[d] == 1 }))
	}
	return false
}

// OnOneDevice returns a device's share of a graph, node for node. It is for measuring, and
// cannot be run: a Reshard is left only where it is a Collective, and is otherwise a Copy, or
// a Slice that starts nowhere.
func (g *Graph) OnOneDevice() *Graph {
	if g.Mesh() == nil {
		return g
	}
	local := &Graph{Nodes: slices.Clone(g.Nodes), Outputs: g.Outputs, Donated: g.Donated}
	for i, n := range g.Nodes {
		own := &local.Nodes[i]
		own.Type = n.Sharding.Local(n.Type)
		if n.Sharding != nil && movesNothing(*own, local.Nodes) && !movesNothing(n, g.Nodes) {
			own.Prim, own.Attr = Reshape, nil
		}
		if n.Prim != Reshard {
			continue
		}
		from := g.Nodes[n.Args[0]].Sharding
		own.Collective = CollectiveOf(n.Type, from, n.Sharding)
		if own.Collective != nil {
			// These decide which of them the compiler may merge.
			for a := range from.Of {
				own.Attr = append(own.Attr, int(n.Sharding.Along(a)))
				if from.Yielding(a) && n.Sharding.Along(a) != from.Of[a] {
					own.Lit = Number(i)
				}
			}
			continue
		}
		own.Prim = Copy
		for d, size := range local.Nodes[n.Args[0]].Type.Dims {
			if size != own.Type.Dims[d] {
				own.Prim = Slice
				own.Attr = []int{d, 1}
				own.Args = []int{n.Args[0], n.Args[0]}
			}
		}
	}
	return local
}
