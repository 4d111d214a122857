package stablehlo

// A TPU has no 64-bit arithmetic, and XLA spells it out in pairs of 32 bits. This file finds the Int64 nodes
// that can be computed as Int32: those whose values are proved to fit, and those whose high half nothing reads.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// narrowNodes marks them.
func narrowNodes(g *ir.Graph, ranges []ir.Range) []bool {
	narrow, needsAll := make([]bool, len(g.Nodes)), make([]bool, len(g.Nodes))
	for _, out := range g.Outputs {
		needsAll[out] = true
	}
	for i, n := range slices.Backward(g.Nodes) {
		fits := ranges[i].Fits(ir.Int32)
		operandsFit := true
		for j, arg := range n.Args {
			if g.Nodes[arg].Type.DType == ir.Int64 && !isPosition(n, j) && !readsLowHalf(n, j) {
				operandsFit = operandsFit && ranges[arg].Fits(ir.Int32)
			}
		}
		switch {
		case n.Type.DType != ir.Int64:
		case n.Prim == ir.ArgSort || n.Prim == ir.PoolArgMax:
			narrow[i] = fits
		case n.Prim == ir.Convert && g.Nodes[n.Args[0]].Type.DType.IsFloat():
		case isModular(n.Prim):
			narrow[i] = operandsFit && (fits || !needsAll[i])
		case keepsValues(n.Prim):
			narrow[i] = operandsFit && fits
		}
		truncates := narrow[i] || n.Prim == ir.Convert && n.Type.DType.IsInt() && n.Type.DType != ir.Int64
		for j, arg := range n.Args {
			needsAll[arg] = needsAll[arg] || !truncates || !readsLowHalf(n, j)
		}
	}
	return narrow
}

// isModular reports whether a primitive gives the right low 32 bits when it is computed in 32.
func isModular(p ir.Prim) bool {
	switch p {
	case ir.Scalar, ir.Const, ir.Iota, ir.Copy, ir.Convert, ir.Neg, ir.Add, ir.Sub, ir.Mul, ir.And, ir.Or, ir.Xor, ir.ShiftLeft, ir.Select,
		ir.Gather, ir.ScatterSet, ir.ScatterAdd, ir.ScatterMul, ir.UpdateSlice, ir.Concat, ir.ReduceSum, ir.ReduceProd, ir.ScanSum, ir.ScanProd,
		ir.Dot, ir.Conv, ir.PoolSum, ir.Reshard:
		return true
	}
	return p.IsLayout()
}

// keepsValues reports whether any other primitive gives the same in 32 bits, if its operands and its result fit them.
func keepsValues(p ir.Prim) bool {
	switch p {
	case ir.Abs, ir.Div, ir.Rem, ir.Max, ir.Min, ir.ShiftRight, ir.ScatterMax, ir.ScatterMin, ir.ReduceMax, ir.ReduceMin, ir.ScanMax, ir.ScanMin, ir.PoolMax:
		return true
	}
	return false
}

// isPosition reports whether an operand is an index or a start, whose dtype need not be the result's.
func isPosition(n ir.Node, operand int) bool {
	return operand == 1 && (n.Prim == ir.Gather || n.Prim.IsScatter() || n.Prim == ir.Slice || n.Prim == ir.UpdateSlice)
}

// readsLowHalf reports whether the low half of a node depends on only that of an operand.
func readsLowHalf(n ir.Node, operand int) bool {
	return isModular(n.Prim) && !isPosition(n, operand) && (n.Prim != ir.ShiftLeft || operand == 0)
}
