package stablehlo

// The primitive ArgSort gives only indices, and an op gathers the values by those. That is a gather of single
// elements, so where it can, the sort moves the values too.

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// sortedGathers gives, for some ArgSorts, a Gather that puts each whole row of an earlier node in that order.
func sortedGathers(g *ir.Graph) map[int]int {
	gathers := map[int]int{}
	for i, n := range g.Nodes {
		if n.Prim != ir.Gather || n.Attr[0] != len(n.Type.Dims)-1 || ir.Count(n.Type.Dims) == 0 {
			continue
		}
		x, order := n.Args[0], g.Nodes[n.Args[1]]
		isWhole := func(node int) bool { return slices.Equal(g.Nodes[node].Type.Dims, n.Type.Dims) }
		if order.Prim == ir.ArgSort && x < n.Args[1] && isWhole(x) && isWhole(order.Args[0]) {
			gathers[n.Args[1]] = i
		}
	}
	return gathers
}

// sortOperands returns the current node's keys, and then what it is to move with them, if anything.
func (g *legalized) sortOperands(keys int) []int {
	operands := []int{g.narrowest(keys)}
	if gather, moves := g.sortedBy[g.current()]; moves {
		operands = append(operands, g.operand(g.source.Nodes[gather].Args[0], g.narrow[gather]))
	}
	return operands
}

// argSort sorts only if it must give the whole order.
func (p *printer) argSort(n ir.Node, args []value) value {
	x := args[0]
	if n.Attr == nil { // x is a sort's second result, and this is its third
		return value{name: strings.TrimSuffix(x.name, "#1") + "#2", Type: n.Type}
	}
	last, descending := len(x.Dims)-1, n.Attr[0] == 1
	if kept := n.Type.Dims[last]; kept < x.Dims[last] && n.Type.DType == ir.Int32 {
		types := []ir.Type{{DType: x.DType, Dims: n.Type.Dims}, n.Type}
		return p.emitSeveral("chlo.top_k", types, attrs("k = %d : i64", kept), p.sortKeys(x, !descending))[1]
	}
	order := "SIGNED"
	if x.DType.IsFloat() {
		order = "TOTALORDER"
	}
	places := p.emit("iota", ir.Type{DType: n.Type.DType, Dims: x.Dims}, attrs("iota_dimension = %d : i64", last))
	operands := append([]value{p.sortKeys(x, false), places}, args[1:]...)
	var types []ir.Type
	var pairs []string
	for i, operand := range operands {
		types = append(types, operand.Type)
		pairs = append(pairs, fmt.Sprintf("%%a%[1]d: %[2]s, %%b%[1]d: %[2]s", i, typeOf(ir.Type{DType: operand.DType})))
	}
	region := fmt.Sprintf(` ({
    ^bb0(%[1]s):
      %%c = stablehlo.compare %[3]s, %%a0, %%b0, %[4]s : (%[2]s, %[2]s) -> tensor<i1>
      stablehlo.return %%c : tensor<i1>
    })`, strings.Join(pairs, ", "), typeOf(ir.Type{DType: x.DType}), []string{"LT", "GT"}[n.Attr[0]], order)
	sorted := p.emitSeveral("sort", types, region+attrs("dimension = %d : i64, is_stable = true", last), operands...)[1]
	if slices.Equal(sorted.Dims, n.Type.Dims) {
		return sorted
	}
	return p.lastSlice(sorted, 0, n.Type.Dims[last])
}

// sortKeys returns numbers whose total order is x's order, or the reverse. A total order tells the zeros apart, and the NaNs.
func (p *printer) sortKeys(x value, reversed bool) value {
	if !x.DType.IsFloat() {
		if reversed {
			return p.emit("not", x.Type, "", x)
		}
		return x
	}
	nan := math.NaN()
	if reversed {
		x, nan = p.emit("negate", x.Type, "", x), math.Copysign(nan, -1)
	}
	zero := p.constant(0, x.Type)
	x = p.emit("select", x.Type, "", p.compare("EQ", x, zero), zero, x)
	return p.emit("select", x.Type, "", p.compare("NE", x, x), p.constant(ir.FloatNumber(x.DType, nan), x.Type), x)
}
