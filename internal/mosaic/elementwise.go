package mosaic

// Every elementwise op is computed in 32 bits. A narrower result is then rounded or wrapped, as the
// emulator does it. Int64 is computed in 32 bits too, as in JAX. A Bool is a mask, or else an i32 of 0 or 1.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// The primitives that are one op.
var (
	floatOps = map[ir.Prim]string{
		ir.Neg: "arith.negf", ir.Abs: "math.absf", ir.Floor: "math.floor", ir.Round: "math.roundeven", ir.Sqrt: "math.sqrt",
		ir.Exp: "math.exp", ir.Log: "math.log", ir.Log1p: "math.log1p", ir.Tanh: "math.tanh", ir.Erf: "math.erf",
		ir.Sin: "math.sin", ir.Cos: "math.cos", ir.Tan: "math.tan", ir.Atan2: "math.atan2", ir.Pow: "math.powf",
		ir.Add: "arith.addf", ir.Sub: "arith.subf", ir.Mul: "arith.mulf", ir.Div: "arith.divf", ir.Rem: "arith.remf",
		ir.Max: "arith.maximumf", ir.Min: "arith.minimumf",
	}
	integerOps = map[ir.Prim]string{
		ir.Abs: "math.absi", ir.Add: "arith.addi", ir.Sub: "arith.subi", ir.Mul: "arith.muli", ir.Max: "arith.maxsi", ir.Min: "arith.minsi",
		ir.And: "arith.andi", ir.Or: "arith.ori", ir.Xor: "arith.xori",
	}
	maskOps = map[ir.Prim]string{ir.Max: "arith.ori", ir.Min: "arith.andi"}
)

// exact lists the primitives whose result needs no rounding.
var exact = []ir.Prim{ir.Neg, ir.Abs, ir.Floor, ir.Round, ir.Max, ir.Min}

// onScalarCore reports whether a TPU can compute a node without its vector unit.
func onScalarCore(n ir.Node) bool {
	switch d := n.Type.DType; {
	case !d.IsFloat() || n.Prim == ir.Select:
		return true
	case d != ir.Float32:
		return false
	}
	return slices.Contains([]ir.Prim{ir.Convert, ir.Add, ir.Sub, ir.Mul, ir.Max, ir.Min}, n.Prim)
}

func (t *translator) elementwise(n ir.Node, shape []int) value {
	if n.Prim == ir.Copy {
		return t.request(n.Args[0], shape)
	}
	args, common, vector := make([]value, len(n.Args)), ones(len(shape)), !onScalarCore(n)
	for i, a := range n.Args {
		args[i] = t.request(a, shape)
		for d, size := range args[i].dims {
			common[d], vector = max(common[d], size), true
		}
	}
	p, d := n.Prim, n.Type.DType
	for i, arg := range args {
		if choosesAll := p == ir.Select && i == 0 && arg.isScalar(); vector && !choosesAll {
			args[i] = t.broadcast(arg, common)
		}
	}
	switch {
	case p == ir.Convert:
		return t.convert(args[0], t.body.Nodes[n.Args[0]].Type.DType, d)
	case p == ir.Select:
		return t.choose(t.mask(args[0]), t.wide(args[1]), t.wide(args[2]))
	case maskOps[p] != "" && args[0].elem == i1 && args[1].elem == i1:
		return t.apply(maskOps[p], args...)
	}
	for i := range args {
		args[i] = t.wide(args[i])
	}
	switch {
	case p.IsCompare():
		return t.compare(p, args[0], args[1])
	case d.IsFloat() && slices.Contains(exact, p):
		return t.floatOp(p, args)
	case d.IsFloat():
		return t.round(t.floatOp(p, args), d)
	}
	return t.wrap(t.integerOp(p, args), d)
}

func (f *function) floatOp(p ir.Prim, args []value) value {
	switch x := args[0]; {
	case floatOps[p] != "":
		return f.apply(floatOps[p], args...)
	case p == ir.Expm1: // as tanh(x/2)·(eˣ + 1), which keeps its precision near 0
		half := f.apply("math.tanh", f.apply("arith.mulf", x, f.constant(x, 0.5)))
		return f.apply("arith.mulf", half, f.apply("arith.addf", f.apply("math.exp", x), f.constant(x, 1)))
	}
	return unsupported(p)
}

func unsupported(p ir.Prim) value {
	refuse("its body uses %v, which Mosaic lacks", p)
	return value{}
}

// integerOp gives division by zero and a shift out of range their primitives' meaning, which MLIR leaves undefined.
func (f *function) integerOp(p ir.Prim, args []value) value {
	x, y := args[0], args[len(args)-1]
	number := func(n float64) value { return f.constant(x, n) }
	switch p {
	case ir.Neg:
		return f.apply("arith.subi", number(0), x)
	case ir.Div, ir.Rem:
		byZero := f.compare(ir.Eq, y, number(0))
		y = f.choose(byZero, number(1), y)
		if p == ir.Div {
			return f.choose(byZero, number(-1), f.apply("arith.divsi", x, y))
		}
		return f.choose(byZero, x, f.apply("arith.remsi", x, y))
	case ir.ShiftLeft, ir.ShiftRight:
		inRange := f.apply("arith.andi", f.compare(ir.Le, number(0), y), f.compare(ir.Lt, y, number(32)))
		y = f.choose(inRange, y, number(31))
		if p == ir.ShiftRight {
			return f.apply("arith.shrsi", x, y)
		}
		return f.choose(inRange, f.apply("arith.shli", x, y), number(0))
	}
	if integerOps[p] == "" {
		return unsupported(p)
	}
	return f.apply(integerOps[p], args...)
}

// The numbers of arith's predicates: signed for integers, and ordered for floats.
var (
	integerPredicates = map[ir.Prim]int{ir.Eq: 0, ir.Ne: 1, ir.Lt: 2, ir.Le: 3}
	floatPredicates   = map[ir.Prim]int{ir.Eq: 1, ir.Lt: 4, ir.Le: 5}
)

func (f *function) compare(p ir.Prim, x, y value) value {
	op, predicates := "arith.cmpi", integerPredicates
	if x.elem.isFloat() {
		op, predicates = "arith.cmpf", floatPredicates
	}
	if x.elem.isFloat() && p == ir.Ne { // Pallas's predicate for it is one that MLIR defines as false for a NaN
		equal := f.wide(f.compare(ir.Eq, x, y))
		return f.compare(ir.Eq, equal, f.constant(equal, 0))
	}
	return f.emit(op, x.of(i1), fmt.Sprintf("predicate = %d : i64", predicates[p]), x, y)
}

// mask is true where v is not 0.
func (f *function) mask(v value) value {
	if v.elem == i1 {
		return v
	}
	v = f.wide(v)
	return f.compare(ir.Ne, v, f.constant(v, 0))
}

func (f *function) choose(mask, yes, no value) value {
	return f.emit("arith.select", yes, "", mask, yes, no)
}

func (f *function) convert(v value, from, to ir.DType) value {
	switch {
	case from == to:
		return v
	case to == ir.Bool:
		return f.mask(v)
	case to.IsFloat() && from.IsFloat():
		return f.round(v, to)
	case to.IsFloat():
		return f.round(f.emit("arith.sitofp", v.of(f32), "", f.wide(v)), to)
	case from.IsFloat():
		return f.wrap(f.emit("arith.fptosi", v.of(i32), "", f.wide(v)), to)
	}
	return f.wrap(f.wide(v), to)
}

// round leaves a bf16 as it is even for Float32, so that a product can still take it as one.
func (f *function) round(v value, to ir.DType) value {
	switch to {
	case ir.Float32:
		return v
	case ir.BFloat16:
		return f.as(bf16, v)
	}
	refuse("its body rounds to %v, and Mosaic does that only to bf16 on every chip", to)
	return value{}
}

// wrap keeps the bits of an i32 that a narrower integer has.
func (f *function) wrap(v value, to ir.DType) value {
	switch to {
	case ir.Uint8:
		return f.apply("arith.andi", v, f.constant(v, 255))
	case ir.Int8, ir.Int16:
		spare := f.constant(v, float64(32-8*to.Size()))
		return f.apply("arith.shrsi", f.apply("arith.shli", v, spare), spare)
	}
	return v
}
