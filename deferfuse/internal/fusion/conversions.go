package fusion

// Mixed precision puts conversions around most ops. A reshape that regroups elements needs its operand in memory,
// so on which side of it a conversion stands decides how wide that buffer is, and whether there has to be one.

import (
	"github.com/gotpu/gotpu/internal/ir"
)

// moveConversions swaps a narrowing conversion and a reshape that only it reads, or that is its only reader. A conversion
// goes after the reshape if its operand is in memory anyway, and otherwise before.
func (u *unit) moveConversions() {
	readers := u.readers()
	for _, out := range u.Outputs {
		readers[out]++
	}
	for i, n := range u.Nodes {
		if len(n.Args) != 1 || readers[n.Args[0]] != 1 {
			continue
		}
		inner := &u.Nodes[n.Args[0]]
		switch {
		case u.narrows(n) && inner.Prim == ir.Reshape && u.Nodes[inner.Args[0]].Prim.IsElementwise():
			*inner = ir.Node{Prim: ir.Convert, Type: ir.Type{DType: n.Type.DType, Dims: u.Nodes[inner.Args[0]].Type.Dims}, Args: inner.Args, Lit: n.Lit}
			u.Nodes[i].Prim = ir.Reshape
		case n.Prim == ir.Reshape && u.narrows(*inner) && (u.Nodes[inner.Args[0]].Prim == ir.Dot || u.takesRowsApart(inner.Args[0])):
			*inner = ir.Node{Prim: ir.Reshape, Type: ir.Type{DType: u.Nodes[inner.Args[0]].Type.DType, Dims: n.Type.Dims}, Args: inner.Args, Lit: n.Lit}
			u.Nodes[i].Prim = ir.Convert
		}
	}
}

// narrows reports whether a node converts floats to a narrower float.
func (u *unit) narrows(n ir.Node) bool {
	if n.Prim != ir.Convert {
		return false
	}
	from, to := u.Nodes[n.Args[0]].Type.DType, n.Type.DType
	return from.IsFloat() && to.IsFloat() && to.Size() < from.Size()
}

// narrowProducts follows the epilogues. A kernel takes only one product as its head, so any other that it reads
// is stored. If that product is only read through a narrowing conversion, the graph is cut again, after the conversion.
func (u *unit) narrowProducts() {
	stored := map[int]bool{}
	for k := range u.kernels {
		result := resultOf(&u.kernels[k])
		stored[result] = u.cuts[result] == cutProduct
	}
	readers := u.readers()
	for i, n := range u.Nodes {
		if u.cuts[i] != "" || u.placed[i] || !u.narrows(n) {
			continue
		}
		from := n.Args[0]
		for readers[from] == 1 && u.cuts[from] == "" && u.Nodes[from].Prim == ir.Reshape {
			from = u.Nodes[from].Args[0]
		}
		if stored[from] && readers[from] == 1 {
			u.narrowed = append(u.narrowed, i)
		}
	}
	if len(u.narrowed) > 0 {
		u.kernels = nil
		u.cut()
		u.emit()
		u.mergeProductEpilogues()
	}
}
