package ir

// PyTorch's indices are Int64, and so are the graph's, but a TPU computes in 32 bits. This file proves
// where those are enough. It gives each integer node an interval, from its shapes, its constants and
// what its Scalars promise.

import "math"

// Small bounds the Scalars that stand for sizes and positions. A sum of several still fits 32 bits.
const Small = 1 << 28

var smallRange = []int{-Small, Small}

// SmallAttr returns the Attr of a Scalar that is n at this launch, and of that order at others. It is nil if n is not Small.
func SmallAttr(n int) []int {
	if n < -Small || n > Small {
		return nil
	}
	return smallRange
}

// FixedAttr returns the Attr of a Scalar that is n at every launch.
func FixedAttr(n int) []int { return []int{n, n} }

// Fixed returns the value of an integer Const, or of a Scalar that promises one.
func (n Node) Fixed() (value int, ok bool) {
	switch {
	case n.Prim == Const && n.Type.DType.IsInt():
		return int(n.Lit), true
	case n.Prim == Scalar && len(n.Attr) == 2 && n.Attr[0] == n.Attr[1]:
		return n.Attr[0], true
	}
	return 0, false
}

// Passed returns the dtype in which a launch need pass a Scalar. It is 0 if that is Fixed.
func (n Node) Passed() DType {
	if _, fixed := n.Fixed(); fixed {
		return 0
	}
	if n.Type.DType == Int64 && len(n.Attr) == 2 && between(n.Attr[0], n.Attr[1]).Fits(Int32) {
		return Int32
	}
	return n.Type.DType
}

// Range is an interval that holds all of a node's elements. Its ends are exact up to 2^53.
type Range struct{ Least, Greatest float64 }

func between(least, greatest int) Range {
	return Range{Least: float64(least), Greatest: float64(greatest)}
}

var unbounded = Range{Least: math.Inf(-1), Greatest: math.Inf(1)}

// limits returns the least and the greatest value of an integer dtype, or of Bool.
func limits(d DType) (least, greatest int) {
	switch d {
	case Bool:
		return 0, 1
	case Uint8:
		return 0, math.MaxUint8
	}
	greatest = math.MaxInt64 >> (64 - 8*d.Size())
	return -greatest - 1, greatest
}

func rangeOfDType(d DType) Range {
	if d.IsFloat() {
		return unbounded
	}
	return between(limits(d))
}

// Fits reports whether an integer dtype holds all of r.
func (r Range) Fits(d DType) bool {
	all := rangeOfDType(d)
	return all.Least <= r.Least && r.Greatest <= all.Greatest
}

func (r Range) union(s Range) Range {
	return Range{Least: min(r.Least, s.Least), Greatest: max(r.Greatest, s.Greatest)}
}

func (r Range) magnitude() float64 { return max(-r.Least, r.Greatest) }

// computed gives up on large operands, whose ends may have been rounded.
func (r Range) computed(operands ...Range) Range {
	for _, o := range operands {
		if o.magnitude() > 1<<50 {
			return unbounded
		}
	}
	return r
}

func (r Range) negated() Range { return Range{Least: -r.Greatest, Greatest: -r.Least}.computed(r) }

func (r Range) plus(s Range) Range {
	return Range{Least: r.Least + s.Least, Greatest: r.Greatest + s.Greatest}.computed(r, s)
}

func (r Range) times(s Range) Range {
	a, b, c, d := r.Least*s.Least, r.Least*s.Greatest, r.Greatest*s.Least, r.Greatest*s.Greatest
	return Range{Least: min(a, b, c, d), Greatest: max(a, b, c, d)}.computed(r, s)
}

// summed is the range of a sum of up to so many elements.
func (r Range) summed(count int) Range { return r.times(between(0, count)) }

// Ranges returns each node's. A float's is unbounded.
func (g *Graph) Ranges() []Range {
	ranges := make([]Range, len(g.Nodes))
	for i, n := range g.Nodes {
		ranges[i] = rangeOfDType(n.Type.DType)
		if !n.Type.DType.IsInt() {
			continue
		}
		if r := g.rangeOf(i, ranges); r.Fits(n.Type.DType) { // or else it may wrap round
			ranges[i] = r
		}
	}
	return ranges
}

func (g *Graph) rangeOf(node int, ranges []Range) Range {
	n := g.Nodes[node]
	arg := func(i int) Range { return ranges[n.Args[i]] }
	dims := func(i int) []int { return g.Nodes[n.Args[i]].Type.Dims }
	switch p := n.Prim; {
	case p == Const:
		return between(int(n.Lit), int(n.Lit))
	case p == Scalar && len(n.Attr) == 2:
		return between(n.Attr[0], n.Attr[1])
	case p == Iota:
		return between(0, max(n.Type.Dims[n.Attr[0]]-1, 0))
	case p == Select:
		return arg(1).union(arg(2))
	case p == Copy || p == Convert || p == Reshard || p == Gather || p.IsLayout() || p == ScanMax || p == ScanMin:
		return arg(0)
	case p.IsElementwise() && len(n.Args) > 0:
		return arithmeticRange(p, arg(0), arg(len(n.Args)-1))
	case p == UpdateSlice || p == ScatterSet || p == ScatterMax || p == ScatterMin:
		return arg(0).union(arg(2))
	case p == ScatterAdd:
		return arg(0).plus(arg(2).summed(dims(2)[n.Attr[0]]))
	case p == Concat:
		r := arg(0)
		for i := range n.Args {
			r = r.union(arg(i))
		}
		return r
	case p == ReduceSum:
		return arg(0).summed(Count(Pick(dims(0), n.Attr)))
	case (p == ReduceMax || p == ReduceMin) && Count(dims(0)) > 0:
		return arg(0)
	case p == ScanSum:
		return arg(0).summed(dims(0)[len(dims(0))-1])
	case p == ArgSort:
		return between(0, dims(0)[len(dims(0))-1])
	case p == Dot:
		return arg(0).times(arg(1)).summed(dims(0)[len(dims(0))-1])
	case p == Conv:
		return arg(0).times(arg(1)).summed(Count(dims(1)[2:]))
	case p == PoolMax: // a window may hold nothing
		return rangeOfDType(g.Nodes[n.Args[0]].Type.DType)
	case p == PoolArgMax:
		return between(0, Count(dims(0)[g.PoolAt(node).Leading():]))
	}
	return unbounded
}

func arithmeticRange(p Prim, x, y Range) Range {
	towardsZero := x.union(Range{})
	switch {
	case p == Neg:
		return x.negated()
	case p == Abs:
		return Range{Greatest: x.magnitude()}.computed(x)
	case p == Add:
		return x.plus(y)
	case p == Sub:
		return x.plus(y.negated())
	case p == Mul:
		return x.times(y)
	case p == Div && y.Least > 0, p == ShiftRight:
		return towardsZero
	case p == Div:
		return x.union(x.negated()).union(between(-1, 0))
	case p == Rem && y.Least > 0:
		return Range{Least: max(towardsZero.Least, -y.Greatest), Greatest: min(towardsZero.Greatest, y.Greatest)}
	case p == Rem:
		return towardsZero
	case p == Max:
		return Range{Least: max(x.Least, y.Least), Greatest: max(x.Greatest, y.Greatest)}
	case p == Min:
		return Range{Least: min(x.Least, y.Least), Greatest: min(x.Greatest, y.Greatest)}
	case p == And && y.Least >= 0:
		return Range{Greatest: y.Greatest}
	case p == And && x.Least >= 0:
		return Range{Greatest: x.Greatest}
	case (p == And || p == Or || p == Xor) && x.union(y).Fits(Int32):
		return rangeOfDType(Int32)
	}
	return unbounded
}
