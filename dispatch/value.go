package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/ir"
)

// A value is what lowerings compute with. Its methods record primitives.
type value struct {
	ir.Type
	c *call
	// v is all of a real value. A complex one has parts.
	v     *deferfuse.Value
	parts *parts
}

func (c *call) record(p ir.Prim, d ir.DType, dims, attr []int, args ...value) value {
	operands := make([]*deferfuse.Value, len(args))
	for i, a := range args {
		if operands[i] = a.v; a.parts != nil || d.IsComplex() {
			return c.recordComplex(p, d, dims, attr, args)
		}
	}
	var apart ir.Number
	if c.rt.region.isRepeat() { // or the compiler would keep the first run's values after all
		apart = 1
	}
	return c.emit(p, ir.Type{DType: d, Dims: dims}, apart, attr, operands)
}

func (c *call) emit(p ir.Prim, t ir.Type, n ir.Number, attr []int, operands []*deferfuse.Value) value {
	must(t.Check())
	needOneMesh(operands)
	c.rt.unit.recorded = true
	c.rt.unit.noteShape(p, t)
	v := c.device.Record(c.rt.unit.site, p, t, n, attr, operands...)
	if tr := c.rt.tracer; tr.whole() {
		tr.recorded(v, step{site: c.rt.unit.site, device: c.device, prim: p, Type: t, lit: n, attr: attr}, operands)
	}
	return value{Type: t, c: c, v: v}
}

// literal records a Const, which is part of the key, or a Scalar, which is not.
func (c *call) literal(p ir.Prim, n number, d ir.DType, dims []int) value {
	if d.IsComplex() {
		return pair(c.literal(p, n, d.Part(), dims), c.literal(p, float(n.imag), d.Part(), dims))
	}
	x := c.emit(p, ir.Type{DType: d, Dims: dims}, n.encode(d), nil, nil)
	if at := n.varies - 1; at >= 0 {
		c.rt.tracer.vary(func(r *run) ir.Number { return ir.FloatNumber(d, r.numbers[at]) })
	}
	return x
}

func float(x float64) number { return number{kind: ir.Float64, real: x} }
func whole(n int) number     { return number{kind: ir.Int64, whole: int64(n), real: float64(n)} }

// constant fills a shape with a number that is part of the key.
func (c *call) constant(x float64, d ir.DType, dims []int) value {
	return c.literal(ir.Const, float(x), d, dims)
}

// offset returns an integer that does not change the key.
func (c *call) offset(n int, dims []int) value { return c.literal(ir.Scalar, whole(n), ir.Int64, dims) }

func (c *call) iota(dims []int, dim int) value { return c.record(ir.Iota, ir.Int64, dims, []int{dim}) }

// upTo counts from 0 to n − 1.
func (c *call) upTo(n int) value { return c.iota([]int{n}, 0) }

// value returns a tensor argument's elements.
func (c *call) value(name string) value { return c.read(c.tensor(name)) }

func (c *call) stored(s *storage) value {
	if tr := c.rt.tracer; tr.whole() {
		tr.read(s, c.rt.at)
	}
	x := value{Type: s.value.Type, c: c, v: s.value}
	if s.DType.IsComplex() {
		return x.unpack()
	}
	return x
}

func (c *call) read(t *tensor) value {
	x := c.stored(t.store)
	for _, v := range t.views {
		x = v.read(x)
	}
	return x
}

// operand returns an argument that is a tensor or a number, as dtype d and shape dims.
func (c *call) operand(name string, d ir.DType, dims []int) value {
	if n, ok := c.get(name).(number); ok {
		c.checkOperand(name, n, d)
		return c.literal(ir.Scalar, n, d, dims)
	}
	return c.value(name).to(d).expand(dims)
}

// fresh returns x as a value that no storage holds yet.
func (x value) fresh() *deferfuse.Value {
	if x.parts != nil {
		x = x.pack()
	}
	if x.v.Held() {
		return x.unary(ir.Copy).v
	}
	return x.v
}

// tensor gives x a storage. No gradient flows through it.
func (x value) tensor() *tensor { return x.c.rt.own(x.Type, x.fresh()) }

// like returns a constant of x's type.
func (x value) like(n float64) value { return x.c.constant(n, x.DType, x.Dims) }

// scalar returns a number of x's type that does not change the key.
func (x value) scalar(n float64) value { return x.c.literal(ir.Scalar, float(n), x.DType, x.Dims) }

// integer is scalar for a whole number, which it keeps exact.
func (x value) integer(n int) value { return x.c.literal(ir.Scalar, whole(n), x.DType, x.Dims) }

func (x value) unary(p ir.Prim) value { return x.c.record(p, x.DType, x.Dims, nil, x) }

// binary broadcasts y to x's shape.
func (x value) binary(p ir.Prim, y value) value {
	d := x.DType
	if p.IsCompare() {
		d = ir.Bool
	}
	return x.c.record(p, d, x.Dims, nil, x, y.expand(x.Dims))
}

func (x value) neg() value            { return x.unary(ir.Neg) }
func (x value) abs() value            { return x.unary(ir.Abs) }
func (x value) exp() value            { return x.unary(ir.Exp) }
func (x value) log() value            { return x.unary(ir.Log) }
func (x value) sqrt() value           { return x.unary(ir.Sqrt) }
func (x value) floor() value          { return x.unary(ir.Floor) }
func (x value) add(y value) value     { return x.binary(ir.Add, y) }
func (x value) sub(y value) value     { return x.binary(ir.Sub, y) }
func (x value) mul(y value) value     { return x.binary(ir.Mul, y) }
func (x value) div(y value) value     { return x.binary(ir.Div, y) }
func (x value) max(y value) value     { return x.binary(ir.Max, y) }
func (x value) min(y value) value     { return x.binary(ir.Min, y) }
func (x value) eq(y value) value      { return x.binary(ir.Eq, y) }
func (x value) ne(y value) value      { return x.binary(ir.Ne, y) }
func (x value) lt(y value) value      { return x.binary(ir.Lt, y) }
func (x value) le(y value) value      { return x.binary(ir.Le, y) }
func (x value) and(y value) value     { return x.min(y) }
func (x value) or(y value) value      { return x.max(y) }
func (x value) not() value            { return x.eq(x.like(0)) }
func (x value) isNaN() value          { return x.ne(x) }
func (x value) negative() value       { return x.lt(x.like(0)) }
func (x value) positive() value       { return x.like(0).lt(x) }
func (x value) plus(n float64) value  { return x.add(x.like(n)) }
func (x value) times(n float64) value { return x.mul(x.like(n)) }
func (x value) inverse() value        { return x.like(1).div(x) }

// within clamps integers to [0, size).
func (x value) within(size int) value { return x.min(x.integer(size - 1)).max(x.like(0)) }

// choose takes yes where x is true, and no elsewhere.
func (x value) choose(yes, no value) value {
	return x.c.record(ir.Select, yes.DType, x.Dims, nil, x, yes.expand(x.Dims), no.expand(x.Dims))
}

func (x value) to(d ir.DType) value {
	if x.DType == d {
		return x
	}
	return x.c.record(ir.Convert, d, x.Dims, nil, x)
}

func (x value) wide() value { return x.to(ir.Wide(x.DType)) }

func (x value) reshape(dims []int) value {
	if slices.Equal(x.Dims, dims) {
		return x
	}
	return x.c.record(ir.Reshape, x.DType, dims, nil, x)
}

func (x value) flat() value { return x.reshape([]int{ir.Count(x.Dims)}) }

// expand broadcasts as PyTorch does, by matching the last dimensions.
func (x value) expand(dims []int) value {
	if slices.Equal(x.Dims, dims) {
		return x
	}
	return x.broadcast(dims, span(len(dims)-len(x.Dims), len(dims)))
}

// broadcast makes x's dimension i the result's dimension places[i].
func (x value) broadcast(dims, places []int) value {
	return x.c.record(ir.Broadcast, x.DType, dims, places, x)
}

func (x value) transpose(order []int) value {
	if slices.IsSorted(order) {
		return x
	}
	return x.c.record(ir.Transpose, x.DType, ir.Pick(x.Dims, order), order, x)
}

// reduce combines x over ascending dims, in its Wide dtype.
func (x value) reduce(p ir.Prim, dims []int, keep bool) value {
	x = x.wide()
	result := x.c.record(p, x.DType, ir.Pick(x.Dims, ir.Others(len(x.Dims), dims)), dims, x)
	if keep {
		return result.reshape(collapsed(x.Dims, dims))
	}
	return result
}

// alongRows applies f, which works on the last dimension, to dim.
func (x value) alongRows(dim int, f func(rows value) value) value {
	order := append(ir.Others(len(x.Dims), []int{dim}), dim)
	return f(x.transpose(order)).transpose(inverse(order))
}

func (x value) gather(dim int, index value) value {
	if x.Dims[dim] == 0 && ir.Count(index.Dims) > 0 {
		fail("%v has no elements to pick along dimension %d", x.Type, dim)
	}
	return x.c.record(ir.Gather, x.DType, index.Dims, []int{dim}, x, index)
}

// pick gathers the slices along dim that a vector of indices names.
func (x value) pick(dim int, index value) value {
	return x.gather(dim, index.broadcast(resized(x.Dims, dim, index.Dims[0]), []int{dim}))
}

// start returns the launch scalar for where a window begins. A call that reads
// and writes one window uses one scalar, which shows the compiler that it may
// work in place.
func (c *call) start(at *int) value {
	if _, ok := c.starts[at]; !ok {
		if c.starts == nil {
			c.starts = map[*int]value{}
		}
		if c.starts[at] = c.offset(*at, nil); c.rt.tracer != nil {
			c.rt.tracer.vary(c.rt.tracer.starts[at])
		}
	}
	return c.starts[at]
}

func (x value) slice(dim int, start *int, count, step int) value {
	if count == x.Dims[dim] && !x.c.mayVary(count) {
		return x
	}
	return x.c.record(ir.Slice, x.DType, resized(x.Dims, dim, count), []int{dim, step}, x, x.c.start(start))
}

func (x value) updateSlice(dim int, start *int, step int, update value) value {
	if update.Dims[dim] == x.Dims[dim] && !x.c.mayVary(x.Dims[dim]) {
		return update
	}
	return x.c.record(ir.UpdateSlice, x.DType, x.Dims, []int{dim, step}, x, x.c.start(start), update)
}
