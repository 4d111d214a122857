package stablehlo

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// node prints one of a legalized graph.
func (p *printer) node(n ir.Node, args []value) value {
	t, name := n.Type, n.Prim.String()
	switch prim := n.Prim; {
	case prim == ir.Const || ir.Count(t.Dims) == 0: // StableHLO's gather refuses an empty operand
		return p.constant(n.Lit, t)
	case prim == ir.Copy || prim == ir.Reshard:
		return args[0]
	case prim == ir.Transfer:
		return p.transfer(args[0], t.Space)
	case prim == ir.Iota:
		return p.emit(name, t, attrs("iota_dimension = %d : i64", n.Attr[0]))
	case prim.IsCompare():
		return p.compare(name, args[0], args[1])
	case prim == ir.Convert && len(n.Attr) > 0:
		return p.convert(p.clamp(args[0], math.MinInt32, math.MaxInt32), t.DType)
	case prim == ir.Convert:
		return p.convert(args[0], t.DType)
	case prim == ir.RandomBits:
		return p.threefry(args[0], args[1], args[2])
	case prim == ir.Broadcast:
		return p.emit(name, t, attrs("broadcast_dimensions = %s", array(n.Attr)), args...)
	case prim == ir.Transpose:
		return p.emit(name, t, attrs("permutation = %s", array(n.Attr)), args...)
	case prim == ir.Concat:
		return p.emit(name, t, attrs("dimension = %d : i64", n.Attr[0]), args...)
	case prim == ir.Slice:
		return p.slice(n, args)
	case prim == ir.UpdateSlice:
		return p.updateSlice(n, args)
	case prim == ir.Gather:
		return p.gather(n, args[0], args[1])
	case prim.IsScatter():
		return p.scatter(n, args[0], args[1], args[2])
	case prim.IsPool():
		return p.pool(n, args)
	case prim.IsReduce():
		start := p.constant(ir.Identity(prim, t.DType), ir.Type{DType: t.DType})
		return p.emit("reduce", t, combiner(prim.Combiner(), t.DType)+attrs("dimensions = %s", array(n.Attr)), args[0], start)
	case prim.IsScan():
		return p.scan(n, args[0])
	case prim == ir.ArgSort:
		return p.argSort(n, args)
	case prim == ir.FFT:
		return p.fft(n, args[0])
	case prim == ir.Custom:
		return p.custom(n, args)
	case prim == ir.Dot:
		return p.dot(n, args[0], args[1])
	case prim == ir.Conv:
		return p.convolution(n, args[0], args[1])
	case prim == ir.Erf:
		return p.erf(args[0])
	case prim > ir.Erf && prim <= ir.ErfInv:
		name = "chlo." + name
	}
	return p.emit(name, t, "", args...)
}

// erf is exactly ±1 for large operands. XLA's own stops short of that, so GELU(-1e8) would be -9.
func (p *printer) erf(x value) value {
	const saturated = 6 // from here on, erf rounds to 1 even in f64
	far := p.compare("GE", p.emit("abs", x.Type, "", x), p.constant(ir.FloatNumber(x.DType, saturated), x.Type))
	return p.emit("select", x.Type, "", far, p.emit("sign", x.Type, "", x), p.emit("chlo.erf", x.Type, "", x))
}

func (p *printer) binary(op string, x, y value) value { return p.emit(op, x.Type, "", x, y) }

// only returns a list of rank numbers that are all rest, but for n at dim.
func only(rank, dim, n, rest int) []int {
	numbers := slices.Repeat([]int{rest}, rank)
	numbers[dim] = n
	return numbers
}

func (p *printer) compare(direction string, x, y value) value {
	return p.emit("compare", ir.Type{DType: ir.Bool, Dims: x.Dims}, attrs("comparison_direction = #stablehlo<comparison_direction %s>", direction), x, y)
}

// emitSeveral is emit for an op with several results.
func (p *printer) emitSeveral(op string, types []ir.Type, extra string, args ...value) (results []value) {
	group := fmt.Sprint("%", p.count)
	p.count++
	for i, t := range types {
		results = append(results, value{name: fmt.Sprint(group, "#", i), Type: t})
	}
	if !strings.Contains(op, ".") {
		op = "stablehlo." + op
	}
	names, argTypes := list(args)
	_, resultTypes := list(results)
	fmt.Fprintf(&p.body, "    %s:%d = \"%s\"(%s)%s : (%s) -> (%s)%s\n", group, len(types), op, names, extra, argTypes, resultTypes, p.location)
	return results
}
