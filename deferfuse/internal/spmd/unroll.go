package spmd

import (
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// Unrolled is every device's share of a graph, side by side, with each collective spelt out
// in slices, sums and joins. Replicas are computed once. Its Params and its Outputs are the
// pieces of the graph's, in order.
type Unrolled struct {
	*ir.Graph
	source *ir.Graph
	// Sources gives, for each node, the one of the original graph that it does a part of.
	Sources []int
	// pieces lists the nodes that stand for each of source's.
	pieces [][]int
	// scalars gives each Scalar as one of source's or, complemented, as itself.
	scalars []int
}

// Unroll takes a graph in which every operand has the sharding that Choose asked for.
func Unroll(g *ir.Graph) *Unrolled {
	u := &Unrolled{Graph: new(ir.Graph), source: g, pieces: make([][]int, len(g.Nodes))}
	scalar := 0
	for i, n := range g.Nodes {
		for piece := range n.Sharding.Pieces() {
			u.pieces[i] = append(u.pieces[i], u.piece(n, n.Sharding.Holder(piece)))
			if n.Prim == ir.Scalar {
				u.scalars = append(u.scalars, scalar)
			}
		}
		if n.Prim == ir.Scalar {
			scalar++
		}
		for len(u.Sources) < len(u.Nodes) {
			u.Sources = append(u.Sources, i)
		}
	}
	for _, node := range g.Donated {
		u.Donated = append(u.Donated, u.pieces[node]...)
	}
	taken := map[int]bool{}
	for _, out := range g.Outputs {
		for _, node := range u.pieces[out] {
			if taken[node] || u.Nodes[node].Prim == ir.Param {
				node = u.add(ir.Copy, u.Nodes[node].Type, nil, node)
			}
			taken[node] = true
			u.Outputs = append(u.Outputs, node)
		}
	}
	return u
}

// Scalars counts the graph's.
func (u *Unrolled) Scalars() int { return len(u.scalars) }

func (u *Unrolled) add(p ir.Prim, t ir.Type, attr []int, args ...int) int {
	u.Nodes = append(u.Nodes, ir.Node{Prim: p, Type: t, Attr: attr, Args: args})
	return len(u.Nodes) - 1
}

func (u *Unrolled) constant(t ir.Type, n ir.Number) int {
	u.Nodes = append(u.Nodes, ir.Node{Prim: ir.Const, Type: t, Lit: n})
	return len(u.Nodes) - 1
}

// pieceAt returns the piece of one of source's nodes that the device at some coordinates has.
func (u *Unrolled) pieceAt(node int, at []int) int {
	return u.pieces[node][u.source.Nodes[node].Sharding.PieceAt(at)]
}

func (u *Unrolled) piece(n ir.Node, at []int) int {
	start, t := n.Sharding.Shard(n.Type, at)
	switch {
	case n.Prim != ir.Param && n.Prim != ir.Scalar && ir.Count(t.Dims) == 0:
		return u.constant(t, 0)
	case n.Prim == ir.Reshard:
		return u.reshard(n, at, start, t)
	}
	local := ir.Node{Prim: n.Prim, Type: t, Attr: n.Attr, Lit: n.Lit}
	for _, arg := range n.Args {
		local.Args = append(local.Args, u.pieceAt(arg, at))
	}
	if n.Prim.IsScatter() && ir.Count(u.Nodes[local.Args[1]].Type.Dims) == 0 {
		return local.Args[0]
	}
	if (n.Prim.IsProduct() || n.Prim == ir.Gather) && ir.Count(u.Nodes[local.Args[0]].Type.Dims) == 0 {
		return u.constant(t, 0)
	}
	if n.Prim == ir.Gather && u.source.Nodes[n.Args[0]].Sharding.Ways(n.Attr[0]) > 1 {
		return u.gatherOwn(u.source.Nodes[n.Args[0]], at, local)
	}
	if n.Prim.IsScatter() && n.Sharding.Ways(n.Attr[0]) > 1 {
		return u.scatterOwn(n, at, local)
	}
	u.Nodes = append(u.Nodes, local)
	if made := len(u.Nodes) - 1; n.Prim == ir.Iota && start[n.Attr[0]] > 0 {
		return u.add(ir.Add, t, nil, made, u.constant(t, ir.Number(start[n.Attr[0]])))
	}
	return len(u.Nodes) - 1
}

// ownIndices takes the indices of a gather or a scatter to places in a device's shard, and says which are inside that.
func (u *Unrolled) ownIndices(from ir.Node, at []int, n ir.Node) (index, here int) {
	start, _ := from.Sharding.Shard(from.Type, at)
	dim, t := n.Attr[0], u.Nodes[n.Args[1]].Type
	number := func(x int) int { return u.constant(t, ir.Number(x)) }
	clamp := func(index, size int) int {
		return u.add(ir.Max, t, nil, u.add(ir.Min, t, nil, index, number(size-1)), number(0))
	}
	index = u.add(ir.Sub, t, nil, clamp(n.Args[1], from.Type.Dims[dim]), number(start[dim]))
	here = u.add(ir.Eq, ir.Type{DType: ir.Bool, Dims: t.Dims}, nil, index, clamp(index, u.Nodes[n.Args[0]].Type.Dims[dim]))
	return index, here
}

// gatherOwn gives the elements that a device's shard has, and 0 for the rest.
func (u *Unrolled) gatherOwn(from ir.Node, at []int, n ir.Node) int {
	index, here := u.ownIndices(from, at, n)
	return u.add(ir.Select, n.Type, nil, here, u.add(ir.Gather, n.Type, n.Attr, n.Args[0], index), u.constant(n.Type, 0))
}

// scatterOwn makes the updates that fall in a device's shard, and no others.
func (u *Unrolled) scatterOwn(into ir.Node, at []int, n ir.Node) int {
	index, here := u.ownIndices(into, at, n)
	if n.Prim != ir.ScatterSet {
		t := u.Nodes[n.Args[2]].Type
		updates := u.add(ir.Select, t, nil, here, n.Args[2], u.constant(t, ir.Identity(n.Prim, t.DType)))
		return u.add(n.Prim, n.Type, n.Attr, n.Args[0], index, updates)
	}
	// No value leaves an element as it is, so the other updates go to a spare slice.
	dim, t := n.Attr[0], u.Nodes[index].Type
	size := n.Type.Dims[dim]
	resized := func(size int) ir.Type { return ir.Type{DType: n.Type.DType, Dims: with(n.Type.Dims, dim, size)} }
	grown := u.add(ir.Concat, resized(size+1), []int{dim}, n.Args[0], u.constant(resized(1), 0))
	index = u.add(ir.Select, t, nil, here, index, u.constant(t, ir.Number(size)))
	return u.slice(u.add(n.Prim, resized(size+1), n.Attr, grown, index, n.Args[2]), dim, 0, size)
}

func (u *Unrolled) slice(node, dim, start, size int) int {
	t := u.Nodes[node].Type
	t.Dims = with(t.Dims, dim, size)
	u.scalars = append(u.scalars, ^start)
	return u.add(ir.Slice, t, []int{dim, 1}, node, u.add(ir.Scalar, ir.Type{DType: ir.Int64}, nil))
}

// reshard returns the box of a type at start, as the device at some coordinates comes to have it.
func (u *Unrolled) reshard(n ir.Node, at, start []int, t ir.Type) int {
	from := u.source.Nodes[n.Args[0]].Sharding
	for a := range at {
		if n.Sharding.Of[a].IsPartial() && !from.Along(a).IsPartial() && at[a] > 0 {
			return u.constant(t, 0)
		}
	}
	if from == nil {
		return u.assemble(n.Args[0], nil, start, t, 0)
	}
	at = append(slices.Clone(at), make([]int, len(from.Of))...)[:len(from.Of)]
	for a, p := range from.Of {
		if !p.IsPartial() || n.Sharding.Along(a).IsPartial() {
			continue
		}
		wide, total := ir.Type{DType: ir.Wide(t.DType), Dims: t.Dims}, 0
		for at[a] = 0; at[a] < from.Mesh.Axes[a].Size; at[a]++ {
			if term := u.convert(u.assemble(n.Args[0], at, start, t, 0), wide); at[a] == 0 {
				total = term
			} else {
				total = u.add(p.Reduction().Combiner(), wide, nil, total, term)
			}
		}
		return u.convert(total, t)
	}
	return u.assemble(n.Args[0], at, start, t, 0)
}

func (u *Unrolled) convert(node int, t ir.Type) int {
	if u.Nodes[node].Type.DType == t.DType {
		return node
	}
	return u.add(ir.Convert, t, nil, node)
}

// assemble cuts and joins a node's pieces into the part of a type at start. The coordinates choose
// among partial terms, and among the shards of the dimensions before dim.
func (u *Unrolled) assemble(node int, at, start []int, t ir.Type, dim int) int {
	n := u.source.Nodes[node]
	if dim == len(t.Dims) {
		piece := u.pieceAt(node, at)
		own, _ := n.Sharding.Shard(n.Type, at)
		for d, size := range t.Dims {
			if size != u.Nodes[piece].Type.Dims[d] {
				piece = u.slice(piece, d, start[d]-own[d], size)
			}
		}
		return piece
	}
	var parts []int
	step := n.Sharding.Local(n.Type).Dims[dim]
	for lo, end := start[dim], start[dim]+t.Dims[dim]; lo < end; {
		hi, holder := min((lo/step+1)*step, end), slices.Clone(at)
		for a, shard := len(at)-1, lo/step; a >= 0; a-- {
			if size := n.Sharding.Mesh.Axes[a].Size; n.Sharding.Of[a] == ir.Placement(dim) {
				holder[a], shard = shard%size, shard/size
			}
		}
		parts = append(parts, u.assemble(node, holder, with(start, dim, lo), ir.Type{DType: t.DType, Dims: with(t.Dims, dim, hi-lo)}, dim+1))
		lo = hi
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return u.add(ir.Concat, t, []int{dim}, parts...)
}

// Program returns source's program, given the unrolled graph's.
func (u *Unrolled) Program(inner backend.Program) backend.Program {
	p := &program{inner: inner, scalars: u.scalars}
	for _, out := range u.source.Outputs {
		p.outputs = append(p.outputs, u.source.Nodes[out])
	}
	for _, n := range u.source.Nodes {
		if n.Prim == ir.Param {
			p.counts = append(p.counts, n.Sharding.Pieces())
		}
	}
	return p
}

type program struct {
	inner   backend.Program
	scalars []int
	outputs []ir.Node
	counts  []int // of each input's pieces
}

func (p *program) Run(inputs []backend.Buffer, scalars []ir.Number) ([]backend.Buffer, error) {
	var flat []backend.Buffer
	for i, in := range inputs {
		if pieces, ok := in.(*backend.Pieces); ok {
			flat = append(flat, pieces.Of...)
		} else { // it is whole, or is the dry backend's, which inner refuses
			flat = append(flat, slices.Repeat([]backend.Buffer{in}, p.counts[i])...)
		}
	}
	numbers := make([]ir.Number, len(p.scalars))
	for i, from := range p.scalars {
		numbers[i] = ir.Number(^from)
		if from >= 0 {
			numbers[i] = scalars[from]
		}
	}
	made, err := p.inner.Run(flat, numbers)
	if failed, ok := err.(*backend.KernelError); ok { //nolint:errorlint // its kernel is not one that the caller knows
		return nil, &backend.KernelError{Err: failed.Err}
	} else if err != nil {
		return nil, err
	}
	outputs := make([]backend.Buffer, len(p.outputs))
	for i, n := range p.outputs {
		count := n.Sharding.Pieces()
		outputs[i] = made[0]
		if n.Sharding != nil {
			outputs[i] = backend.Distinct(n.Type, n.Sharding, made[:count:count])
		}
		made = made[count:]
	}
	return outputs, nil
}
