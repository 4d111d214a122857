package fusion

// The cut pass decides which nodes are written to memory. It walks the graph from its outputs, and
// gives each node a demand, which sums up how its readers will index it. A node is fused into its
// readers unless its primitive makes whole buffers, a reader needs it in memory, or fusing would
// repeat costly work. The reason is kept for the reports.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// The reasons for which a value is written to memory. Views show them as they are.
const (
	cutOutput       = "it is a result of the graph"
	cutProduct      = "a matmul's result can only fuse into one elementwise reader"
	cutFiltered     = "a convolution's result can only fuse into one elementwise reader"
	cutPooled       = "a pooling's result can only fuse into one elementwise reader"
	cutWindows      = "a pooling reads it window by window"
	cutRows         = "a sort, scan or FFT writes whole rows"
	cutReduction    = "a reduction's result can only fuse into one elementwise reader, or along its rows"
	cutCustom       = "a custom kernel writes whole blocks"
	cutBlocks       = "a custom kernel reads it block by block"
	cutReceived     = "it comes from other devices"
	cutAssembled    = "it is assembled in memory"
	cutSent         = "it is sent to other devices"
	cutMoved        = "it is copied to or from the host"
	cutOperand      = "a matmul, convolution or gather reads it many times"
	cutReshaped     = "a reshape needs it in order in memory"
	cutShared       = "several kernels or views read it"
	cutNarrowed     = "its reader already holds another matmul"
	cutFusedOperand = "it is not stored: a TPU computes it inside the matmul that reads it"
	cutCrowded      = "fusing further would keep too many inputs in memory at once"
	cutBroadcast    = "it is broadcast, so fusing would repeat its work"
)

// cheapLimit is the most primitives that are repeated to save a buffer, in an
// expression that reads no memory.
const cheapLimit = 12

// repeatLimit is the same for an expression that is broadcast, as a table of indices is.
const repeatLimit = 3

// A demand is what a node's readers, taken together, ask of it.
type demand struct {
	// path identifies the one loop and indexing through which they all read it.
	path     [2]int
	read     bool
	shared   bool // through more than one path
	strided  bool // it must be a strided view of a buffer
	pooled   bool // the same, for a pooling
	inOrder  bool // it must be a whole buffer
	blocked  bool // by a custom kernel
	sent     bool // by a collective
	moved    bool // by a transfer to the host
	repeated bool // each element is read many times
}

func (d *demand) add(more demand) {
	d.shared = d.shared || more.shared || d.read && d.path != more.path
	d.path, d.read = more.path, true
	d.strided = d.strided || more.strided
	d.pooled = d.pooled || more.pooled
	d.inOrder = d.inOrder || more.inOrder
	d.blocked = d.blocked || more.blocked
	d.sent = d.sent || more.sent
	d.moved = d.moved || more.moved
	d.repeated = d.repeated || more.repeated
}

// cut decides which nodes get buffers. Every other node is computed inside the
// kernel that reads it, and no costly one is computed twice.
func (u *unit) cut() {
	u.assignCuts(nil)
	if crowded := u.crowded(); crowded != nil {
		u.assignCuts(crowded)
	}
}

// maxWaiting is the most results of other kernels, of its own size or more, that
// an expression reads. Without it a loop that adds up products would hold them all.
const maxWaiting = 6

// crowded returns the nodes at which to cut so as to keep to maxWaiting.
func (u *unit) crowded() (nodes []int) {
	partial := u.partialSums()
	waiting := make([][]int, len(u.Nodes))
	for i, n := range u.Nodes {
		for _, arg := range n.Args {
			if ir.Count(u.Nodes[arg].Type.Dims) >= ir.Count(n.Type.Dims) {
				waiting[i] = append(waiting[i], waiting[arg]...)
			}
		}
		slices.Sort(waiting[i])
		waiting[i] = slices.Compact(waiting[i])
		accumulates := partial[i] && len(waiting[i]) > 1 && slices.ContainsFunc(waiting[i], u.isTerm)
		full := u.cuts[i] == "" && n.Prim.IsElementwise() && (len(waiting[i]) >= maxWaiting || accumulates)
		if full {
			nodes = append(nodes, i)
		}
		if full || u.cuts[i] != "" {
			waiting[i] = []int{i}
		}
	}
	return nodes
}

// largeSum is the fewest elements of a sum that takes in each term as soon as that is made, as the gradient
// of an output layer that is used in chunks must.
const largeSum = 1 << 24

// partialSums marks each large sum, in the dtype that it is kept in, to which more is added.
func (u *unit) partialSums() []bool {
	partial := make([]bool, len(u.Nodes))
	for _, n := range u.Nodes {
		if n.Prim != ir.Add || ir.Count(n.Type.Dims) < largeSum {
			continue
		}
		for _, kept := range n.Args {
			if widened := u.Nodes[kept]; widened.Prim == ir.Convert && !u.narrows(widened) {
				kept = widened.Args[0]
			}
			sum := u.Nodes[kept]
			if u.narrows(sum) {
				sum = u.Nodes[sum.Args[0]]
			}
			partial[kept] = sum.Prim == ir.Add
		}
	}
	return partial
}

// isTerm reports whether a node is one that a sum can take in at little cost, as soon as it is made.
func (u *unit) isTerm(node int) bool {
	return u.cuts[node] == cutProduct || u.cuts[node] == cutNarrowed || u.cuts[node] == cutAssembled
}

func (u *unit) assignCuts(crowded []int) {
	u.cuts = make([]string, len(u.Nodes))
	for _, node := range u.narrowed {
		u.cuts[node] = cutNarrowed
	}
	for _, node := range crowded {
		u.cuts[node] = cutCrowded
	}
	for _, out := range u.Outputs {
		u.cuts[out] = cutOutput
	}
	u.placed = make([]bool, len(u.Nodes))
	costs, readers := u.costs(), u.readers()
	demands := make([]demand, len(u.Nodes))
	for i, n := range slices.Backward(u.Nodes) {
		d := demands[i]
		if u.cuts[i] == "" && d.read && !u.placed[i] {
			u.cuts[i] = reason(n, d, costs[i] <= repeatLimit || costs[i] <= cheapLimit && !d.repeated)
		}
		if u.cuts[i] != "" || u.placed[i] {
			d = demand{path: [2]int{i, -1}, read: true}
			if n.Prim == ir.Copy || n.Prim == ir.Reshape {
				from := n.Args[0]
				u.placed[from] = readers[from] == 1 && u.cuts[from] == "" && u.Nodes[from].Prim != ir.Param
			}
		}
		for j, arg := range n.Args {
			if d.read && !u.isNumber(n, j) {
				demands[arg].add(u.operandDemand(i, j, d))
			}
		}
	}
}

func (u *unit) readers() []int {
	readers := make([]int, len(u.Nodes))
	for _, n := range u.Nodes {
		for _, arg := range n.Args {
			readers[arg]++
		}
	}
	return readers
}

// isNumber reports whether a node's operand is given at launch: where a slice starts, or a custom kernel's scalar.
func (u *unit) isNumber(n ir.Node, operand int) bool {
	if n.Prim == ir.Custom {
		return operand >= ir.GridInputs(n.Attr)
	}
	return operand == 1 && (n.Prim == ir.Slice || n.Prim == ir.UpdateSlice && u.Nodes[n.Args[1]].Prim == ir.Scalar)
}

func reason(n ir.Node, d demand, cheap bool) string {
	switch {
	case n.Prim == ir.Param:
	case n.Prim == ir.Dot || n.Prim.IsRagged():
		return cutProduct
	case n.Prim == ir.Conv:
		return cutFiltered
	case n.Prim.IsPool():
		return cutPooled
	case n.Prim == ir.Custom:
		return cutCustom
	case n.Prim == ir.Reshard:
		return cutReceived
	case n.Prim == ir.Transfer:
		return cutMoved
	case n.Prim.IsReduce():
		return cutReduction
	case n.Prim.IsRowwise():
		return cutRows
	case n.Prim.IsScatter() || n.Prim == ir.UpdateSlice || n.Prim == ir.Concat:
		return cutAssembled
	case d.blocked && n.Prim != ir.Reshape:
		return cutBlocks
	case d.sent && n.Prim != ir.Reshape:
		return cutSent
	case d.moved && n.Prim != ir.Reshape:
		return cutMoved
	case d.inOrder && n.Prim != ir.Reshape:
		return cutReshaped
	case n.Prim.IsLayout():
	case d.strided:
		return cutOperand
	case d.pooled:
		return cutWindows
	case cheap:
	case d.shared:
		return cutShared
	case d.repeated:
		return cutBroadcast
	}
	return ""
}

// operandDemand is what node i, under demand d, asks of its operand j.
func (u *unit) operandDemand(i, j int, d demand) demand {
	n := u.Nodes[i]
	from := u.Nodes[n.Args[j]].Type.Dims
	switch {
	case n.Prim.IsElementwise() || n.Prim == ir.Gather && j == 1:
		return d
	case n.Prim.IsLayout():
		d.path = [2]int{i, 0}
		d.repeated = d.repeated || ir.Count(n.Type.Dims) > ir.Count(from)
		d.inOrder = d.inOrder || n.Prim == ir.Reshape && !onlyUnitDims(from, n.Type.Dims) && !u.splitsWindow(n)
		return d
	case n.Prim == ir.Custom:
		return demand{path: [2]int{i, j}, inOrder: true, blocked: true}
	case n.Prim == ir.Reshard:
		return demand{path: [2]int{i, j}, inOrder: true, sent: true}
	case n.Prim == ir.Transfer:
		return demand{path: [2]int{i, j}, inOrder: true, moved: true}
	}
	return demand{path: [2]int{i, j}, strided: n.Prim.IsProduct() || n.Prim == ir.Gather, pooled: n.Prim.IsPool()}
}

// takesRowsApart reports whether a node is a window along the last dimension of a custom kernel's buffer, which
// is how one of several results is taken from that.
func (u *unit) takesRowsApart(node int) bool {
	n := u.Nodes[node]
	return n.Prim == ir.Slice && n.Attr[0] == len(n.Type.Dims)-1 && n.Attr[1] == 1 && u.Nodes[n.Args[0]].Prim == ir.Custom
}

// splitsWindow reports whether a node gives such a window its own shape. Strides can follow that, so it needs no copy.
func (u *unit) splitsWindow(n ir.Node) bool {
	if n.Prim != ir.Reshape || !u.takesRowsApart(n.Args[0]) {
		return false
	}
	window := u.Nodes[n.Args[0]].Type.Dims
	return ir.Count(window) > 0 && batchRank(n.Type.Dims, window[len(window)-1]) >= 0
}

// batchRank returns how many of a shape's dimensions come before those that hold so many elements, or -1.
func batchRank(dims []int, elements int) int {
	for rank := range len(dims) + 1 {
		if ir.Count(dims[rank:]) == elements {
			return rank
		}
	}
	return -1
}

// onlyUnitDims reports whether two shapes differ only in dimensions of size 1.
func onlyUnitDims(a, b []int) bool {
	unit := func(n int) bool { return n == 1 }
	return slices.Equal(slices.DeleteFunc(slices.Clone(a), unit), slices.DeleteFunc(slices.Clone(b), unit))
}

func isSlow(p ir.Prim) bool {
	return p >= ir.Sqrt && p <= ir.ErfInv || p == ir.Pow || p == ir.Atan2 || p == ir.RandomBits
}

// costs gives the work of computing each node from nothing, which is past
// cheapLimit if that needs memory or a slow primitive.
func (u *unit) costs() []int {
	costs := make([]int, len(u.Nodes))
	for i, n := range u.Nodes {
		costs[i] = 1
		for _, arg := range n.Args {
			costs[i] += costs[arg]
		}
		if costs[i] > cheapLimit || isSlow(n.Prim) || n.Prim == ir.Param || n.Prim >= ir.Gather {
			costs[i] = cheapLimit + 1
		}
	}
	return costs
}
