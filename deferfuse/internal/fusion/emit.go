package fusion

// The emit pass turns each node that has a buffer into a kernel. A kernel is a list of stages, and a
// stage is a loop nest with a register program. The program is written by recursion from the root
// to the buffers that it reads, carrying a view. A layout primitive only changes that view, so it
// ends up as the strides of a load.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// emit writes a kernel for each node that has a cut.
func (u *unit) emit() {
	e := emitter{unit: u, scalars: make([]int, len(u.Nodes))}
	count := 0
	for i, n := range u.Nodes {
		if n.Prim == ir.Scalar {
			e.scalars[i] = count
			count++
		}
	}
	for i, cut := range u.cuts {
		if cut == "" {
			continue
		}
		e.root, e.nodes = i, []int{i}
		for from := u.Nodes[i].Args; len(from) > 0 && u.placed[from[0]]; from = u.Nodes[e.root].Args {
			e.root = from[0]
			e.nodes = append(e.nodes, from[0])
		}
		stages := e.stages(u.Nodes[e.root])
		slices.Sort(e.nodes)
		u.kernels = append(u.kernels, ir.Kernel{Stages: stages, Nodes: slices.Compact(e.nodes), Cut: cut, Reuses: ir.NoBuffer})
	}
}

type emitter struct {
	*unit
	scalars []int // each Scalar node's place among the launch's
	root    int
	nodes   []int
	stage   *ir.Stage
	emitted map[visit]int
}

type visit struct {
	node int
	view *view
}

func (e *emitter) dims(node int) []int { return e.Nodes[node].Type.Dims }

func (e *emitter) begin(p ir.Prim, loops []int) {
	e.stage = &ir.Stage{Prim: p, Loops: loops, DType: e.Nodes[e.root].Type.DType, Node: e.root}
	e.emitted = map[visit]int{}
}

// store returns the stage that writes all of a node to a place in the result.
func (e *emitter) store(node int, place *view) ir.Stage {
	e.begin(ir.Copy, e.dims(node))
	e.value(node, identity(len(e.dims(node))))
	e.stage.Dest = place.access(ir.NoBuffer, e.dims(e.root), len(e.stage.Loops))
	return *e.stage
}

func (e *emitter) stages(n ir.Node) []ir.Stage {
	rank := len(n.Type.Dims)
	whole := identity(rank)
	switch {
	case n.Prim == ir.Dot:
		return []ir.Stage{e.dot(n)}
	case n.Prim.IsRagged():
		return []ir.Stage{e.ragged(n)}
	case n.Prim == ir.Conv:
		return []ir.Stage{e.convolution(n)}
	case n.Prim.IsPool():
		return []ir.Stage{e.pool(n)}
	case n.Prim == ir.Custom:
		return []ir.Stage{e.custom(n)}
	case n.Prim == ir.Reshard:
		e.begin(ir.Foreign, nil)
		e.stage.Label, e.stage.Collective = n.Collective.Kind, n.Collective
		e.stage.Loads = []ir.Access{{Buffer: e.address(n.Args[0], whole, rank).Buffer}}
		return []ir.Stage{*e.stage}
	case n.Prim == ir.Transfer:
		return []ir.Stage{e.transfer(n)}
	case n.Prim.IsReduce():
		return []ir.Stage{e.reduce(n)}
	case n.Prim.IsRowwise():
		e.begin(n.Prim, e.dims(n.Args[0]))
		e.stage.Reverse = slices.Contains(n.Attr, 1)
		e.value(n.Args[0], whole)
		return []ir.Stage{*e.stage}
	case n.Prim == ir.UpdateSlice && !e.isNumber(n, 1):
		return []ir.Stage{e.store(n.Args[0], whole), e.updateFromIndex(n)}
	case n.Prim == ir.UpdateSlice:
		return []ir.Stage{e.store(n.Args[0], whole), e.store(n.Args[2], e.sliced(whole, n, e.dims(n.Args[2])))}
	case n.Prim.IsScatter():
		return []ir.Stage{e.store(n.Args[0], whole), e.scatter(n)}
	case n.Prim == ir.Concat:
		var stages []ir.Stage
		dim, offset := n.Attr[0], 0
		for _, part := range n.Args {
			s := e.store(part, whole)
			s.Dest.Base = offset * s.Dest.Strides[dim]
			offset += e.dims(part)[dim]
			stages = append(stages, s)
		}
		return stages
	}
	return []ir.Stage{e.store(e.root, whole)}
}

func (e *emitter) transfer(n ir.Node) ir.Stage {
	s := e.store(n.Args[0], identity(len(n.Type.Dims)))
	s.Transfer = ir.FromHost
	if n.Type.Space == ir.InHost {
		s.Transfer = ir.ToHost
	}
	return s
}

func (e *emitter) dot(n ir.Node) ir.Stage {
	rank := len(n.Type.Dims)
	e.begin(ir.Dot, append(slices.Clone(n.Type.Dims), e.dims(n.Args[0])[rank-1]))
	e.stage.Precision = ir.Precision(n.Attr[0])
	k := axis{loop: rank, step: 1}
	e.stage.Loads = []ir.Access{
		e.address(n.Args[0], identity(rank).with(rank-1, k), rank+1),
		e.address(n.Args[1], identity(rank).with(rank-2, k), rank+1),
	}
	return *e.stage
}

func (e *emitter) ragged(n ir.Node) ir.Stage {
	r := e.RaggedAt(e.root)
	e.begin(n.Prim, r.Loops())
	e.stage.Precision, e.stage.Share = ir.Precision(n.Attr[0]), r.Share
	operands, _ := r.Labels()
	for i, loops := range operands {
		v := new(view)
		for _, loop := range loops {
			v.axes = append(v.axes, axis{loop: loop, step: 1})
		}
		e.stage.Loads = append(e.stage.Loads, e.address(n.Args[i], v, len(e.stage.Loops)))
	}
	return *e.stage
}

func (e *emitter) convolution(n ir.Node) ir.Stage {
	rank := len(n.Type.Dims)
	e.begin(ir.Conv, n.Type.Dims)
	e.stage.Precision = ir.Precision(n.Attr[0])
	e.stage.Window = ir.WindowOf(n.Attr[1:], e.dims(n.Args[0]), e.dims(n.Args[1]))
	e.stage.Loads = []ir.Access{e.address(n.Args[0], identity(rank), rank), e.address(n.Args[1], identity(rank), rank)}
	return *e.stage
}

func (e *emitter) pool(n ir.Node) ir.Stage {
	rank := len(n.Type.Dims)
	e.begin(n.Prim, n.Type.Dims)
	e.stage.Pool = e.PoolAt(e.root)
	for _, arg := range n.Args {
		e.stage.Loads = append(e.stage.Loads, e.address(arg, identity(rank), rank))
	}
	return *e.stage
}

func (e *emitter) custom(n ir.Node) ir.Stage {
	grid, body := ir.GridOf(n.Attr)
	e.begin(ir.Custom, nil)
	loop := &ir.Loop{Grid: *grid, Batch: n.Type.Dims[:grid.Batched], Body: Compile(body), Scalars: ir.Pick(e.scalars, n.Args[grid.Tensors():])}
	if grid.Table != nil {
		loop.CountScalar, loop.Scalars = loop.Scalars[0], loop.Scalars[1:]
	}
	e.stage.Loop = loop
	for _, arg := range n.Args[:grid.Tensors()] {
		rank := len(e.dims(arg))
		e.stage.Loads = append(e.stage.Loads, ir.Access{Buffer: e.address(arg, identity(rank), rank).Buffer})
	}
	return *e.stage
}

func (e *emitter) reduce(n ir.Node) ir.Stage {
	in := e.dims(n.Args[0])
	// The reduced loops must be neighbours. They stay where the first one is, unless that would
	// take the last loop, along which memory lies, from its place.
	order, at := ir.Others(len(in), n.Attr), 0
	if slices.Contains(n.Attr, len(in)-1) {
		at = len(order)
	} else if len(n.Attr) > 0 {
		at = n.Attr[0]
	}
	order = slices.Insert(order, at, n.Attr...)
	e.begin(n.Prim, ir.Pick(in, order))
	e.stage.Reduced = [2]int{at, at + len(n.Attr)}
	e.value(n.Args[0], identity(len(in)).transposed(order))
	return *e.stage
}

func (e *emitter) scatter(n ir.Node) ir.Stage {
	rank := len(n.Type.Dims)
	e.begin(n.Prim, e.dims(n.Args[2]))
	index := e.value(n.Args[1], identity(rank))
	e.value(n.Args[2], identity(rank))
	dest := identity(rank).with(n.Attr[0], axis{loop: rank, step: 1}).access(ir.NoBuffer, n.Type.Dims, rank+1)
	e.stage.Dest = indexedBy(dest, index, n.Type.Dims[n.Attr[0]])
	return *e.stage
}

// updateFromIndex writes a slice whose start is computed. It is a scatter in which one index moves every element.
func (e *emitter) updateFromIndex(n ir.Node) ir.Stage {
	rank, dim, step := len(n.Type.Dims), n.Attr[0], n.Attr[1]
	e.begin(ir.ScatterSet, e.dims(n.Args[2]))
	start := e.value(n.Args[1], identity(0))
	e.value(n.Args[2], identity(rank))
	e.stage.Dest = identity(rank).with(dim, axis{loop: dim, step: step}).access(ir.NoBuffer, n.Type.Dims, rank)
	room := n.Type.Dims[dim] - ir.Span(e.stage.Loops[dim], step)
	e.stage.Dest.Index = &ir.Shift{From: start, Stride: ir.Strides(n.Type.Dims)[dim], Max: room}
	return *e.stage
}

// indexedBy replaces an access's last loop, which is an extra one, with an
// index that an instruction computes.
func indexedBy(a ir.Access, instr, size int) ir.Access {
	last := len(a.Strides) - 1
	a.Index = &ir.Shift{From: instr, Stride: a.Strides[last], Max: size - 1}
	a.Strides = a.Strides[:last]
	return a
}

func (e *emitter) inMemory(node int) bool {
	return e.Nodes[node].Prim == ir.Param || e.cuts[node] != "" && node != e.root
}

// value emits the code for a node's elements under a view, and returns the
// instruction that holds them.
func (e *emitter) value(node int, v *view) int {
	at, done := e.emitted[visit{node: node, view: v}]
	if !done {
		at = e.compute(node, v)
		e.emitted[visit{node: node, view: v}] = at
	}
	return at
}

func (e *emitter) compute(node int, v *view) int {
	n, loops := e.Nodes[node], len(e.stage.Loops)
	in := ir.Instr{Prim: n.Prim, DType: n.Type.DType, Lit: n.Lit, Node: e.blamed(node)}
	load := func(a ir.Access) {
		in = ir.Instr{Prim: ir.Param, DType: n.Type.DType, Args: []int{len(e.stage.Loads)}}
		e.stage.Loads = append(e.stage.Loads, a)
	}
	if !e.inMemory(node) {
		e.nodes = append(e.nodes, node)
	}
	switch {
	case e.inMemory(node) || e.regroups(n):
		load(e.address(node, v, loops))
	case n.Prim.IsLayout():
		return e.value(n.Args[0], e.operandView(n, v))
	case n.Prim == ir.Scalar:
		in.Args = []int{e.scalars[node]}
	case n.Prim == ir.Iota:
		along := view{axes: v.axes[n.Attr[0]:][:1]}
		load(along.access(ir.Positions, []int{1}, loops))
	case n.Prim == ir.Gather:
		index := e.value(n.Args[1], v)
		source := e.address(n.Args[0], v.with(n.Attr[0], axis{loop: loops, step: 1}), loops+1)
		load(indexedBy(source, index, e.dims(n.Args[0])[n.Attr[0]]))
	default:
		for _, arg := range n.Args {
			in.Args = append(in.Args, e.value(arg, v))
		}
	}
	e.stage.Code = append(e.stage.Code, in)
	return len(e.stage.Code) - 1
}

// regroups reports whether n is a reshape that no view of its operand expresses.
func (e *emitter) regroups(n ir.Node) bool {
	return n.Prim == ir.Reshape && !onlyUnitDims(e.dims(n.Args[0]), n.Type.Dims)
}

// address returns the access for a node that is a buffer, or a view of one.
func (e *emitter) address(node int, v *view, loops int) ir.Access {
	for !e.inMemory(node) && !e.regroups(e.Nodes[node]) {
		v = e.operandView(e.Nodes[node], v)
		node = e.Nodes[node].Args[0]
	}
	dims := e.dims(node)
	for !e.inMemory(node) {
		if n := e.Nodes[node]; n.Prim == ir.Slice {
			return e.windowAddress(n, dims, v, loops)
		}
		node = e.Nodes[node].Args[0]
	}
	return v.access(node, dims, loops)
}

// windowAddress is address for a window of each row of a buffer, in a shape that splitsWindow accepts.
func (e *emitter) windowAddress(window ir.Node, dims []int, v *view, loops int) ir.Access {
	last := len(window.Type.Dims) - 1
	length, row := window.Type.Dims[last], e.dims(window.Args[0])[last]
	strides := ir.Strides(dims)
	for d := range batchRank(dims, length) {
		strides[d] = strides[d] / length * row
	}
	a := v.strided(window.Args[0], strides, loops)
	a.Shifts = append(a.Shifts, ir.Shift{From: e.scalars[window.Args[1]], Stride: 1, Max: row - length})
	return a
}
