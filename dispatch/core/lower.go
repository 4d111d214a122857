package core

// This file records primitives. A number enters a graph in one of two ways. A Const is part of the
// program, and so of its cache key. A Scalar is given at each launch, so another value compiles nothing.
// An integer Scalar may promise to be small, so that a TPU can compute with it in 32 bits. In a compiled
// function it may promise to be fixed, and XLA then sees a constant, unless a bound has the launch padded.

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Primitive is one node of a graph, without its operands.
type Primitive struct {
	ir.Type
	Prim    ir.Prim
	Literal ir.Number
	Attr    []int
	Site    *event.Site
	Device  *deferfuse.Device
}

// IsLowered reports whether methods on x record primitives.
func (x *Tensor) IsLowered() bool { return x.call != nil }

// LoweredBy returns the call that has lowered x.
func (x *Tensor) LoweredBy() *Call { return x.call }

// Value returns a real lowered tensor's node in the pending graph.
func (x *Tensor) Value() *deferfuse.Value { return x.value }

// FromValue returns a node of the pending graph as a lowered tensor.
func (c *Call) FromValue(v *deferfuse.Value) *Tensor {
	return &Tensor{Type: v.Type, ctx: c.ctx, call: c, value: v}
}

// Record adds a primitive to the pending graph. Its operands are lowered, and may be complex.
func (c *Call) Record(p ir.Prim, d ir.DType, dims, attr []int, args ...*Tensor) *Tensor {
	operands := make([]*deferfuse.Value, len(args))
	for i, arg := range args {
		if arg.parts != nil || d.IsComplex() {
			return c.recordComplex(p, d, dims, attr, args)
		}
		operands[i] = arg.value
	}
	// What is recomputed for a gradient gets a literal that sets it apart. Otherwise the
	// compiler would merge it with the first run, and keep that run's values after all.
	var apart ir.Number
	if c.ctx.Repeating() {
		apart = c.ctx.Region.Mark()
	}
	return c.Emit(p, ir.Type{DType: d, Dims: dims}, apart, attr, operands)
}

// Emit is Record for real operands, as nodes of the graph.
func (c *Call) Emit(p ir.Prim, t ir.Type, literal ir.Number, attr []int, operands []*deferfuse.Value) *Tensor {
	fault.Must(t.Check())
	needOneMesh(operands)
	unit := &c.ctx.Unit
	unit.note(p, t)
	v := c.Device.Record(unit.Site, p, t, literal, attr, operands...)
	if c.ctx.Tracing() {
		c.ctx.Tracer.Primitive(v, Primitive{Type: t, Prim: p, Literal: literal, Attr: attr, Site: unit.Site, Device: c.Device}, operands)
	}
	return &Tensor{Type: t, ctx: c.ctx, call: c, value: v}
}

// note adds a primitive to the unit's hash.
func (u *Unit) note(p ir.Prim, t ir.Type) {
	u.Recorded = true
	u.Hash = u.Hash*31 + uint64(p)<<8 + uint64(t.DType)
	for _, n := range t.Dims {
		u.Hash = u.Hash*1_000_003 + uint64(n)
	}
}

// Read returns t lowered. It records the steps of a view again, so that they fuse into the reader.
func (c *Call) Read(t *Tensor) *Tensor {
	if t.IsLowered() {
		return t
	}
	return ReadThrough(c.ReadStorage(t.Store), t.Views)
}

// ReadStorage returns all of a storage, lowered.
func (c *Call) ReadStorage(s *Storage) *Tensor {
	if c.ctx.Tracing() {
		c.ctx.Tracer.Input(s)
	}
	x := c.FromValue(s.Value)
	if x.Space == ir.InHost {
		x = c.transfer(s.Value, ir.InHBM)
	}
	if s.DType.IsComplex() {
		return x.ViewAsComplex()
	}
	return x
}

// Stored gives a lowered tensor a storage. No gradient flows through the result. Any other x,
// even nil, is returned as it is.
func (x *Tensor) Stored() *Tensor {
	if x == nil || !x.IsLowered() {
		return x
	}
	return x.ctx.Own(x.Type, x.Unowned())
}

// Unowned returns a lowered tensor as a node that no storage holds yet.
func (x *Tensor) Unowned() *deferfuse.Value {
	if x.parts != nil {
		x = x.ViewAsReal()
	}
	if x.value.Held() {
		return x.Unary(ir.Copy).value
	}
	return x.value
}

// Literal fills a shape with a number. The primitive is Const or Scalar.
func (c *Call) Literal(p ir.Prim, n Number, d ir.DType, dims []int) *Tensor {
	if d.IsComplex() {
		return Complex(c.Literal(p, n, d.Part(), dims), c.Literal(p, Float(n.Imag), d.Part(), dims))
	}
	x := c.Emit(p, ir.Type{DType: d, Dims: dims}, n.Encode(d), nil, nil)
	if n.Varies > 0 && c.ctx.Tracing() {
		c.ctx.Tracer.VariesWithNumber(n.Varies-1, d)
	}
	return x
}

// ScalarOf fills a shape with a Scalar. An integer that does not vary makes what promise it can.
func (c *Call) ScalarOf(n Number, d ir.DType, dims []int) *Tensor {
	if !d.IsInt() || n.Varies > 0 {
		return c.Literal(ir.Scalar, n, d, dims)
	}
	literal := n.Encode(d)
	var promise []int
	if c.ctx.Tracing() && c.ctx.Blocks == nil && c.ctx.Tracer.FixesNumbers() {
		promise = ir.FixedAttr(int(literal))
	} else if d == ir.Int64 {
		promise = ir.SmallAttr(int(literal))
	}
	return c.Emit(ir.Scalar, ir.Type{DType: d, Dims: dims}, literal, promise, nil)
}

// Constant fills a shape with a Const.
func (c *Call) Constant(x float64, d ir.DType, dims []int) *Tensor {
	return c.Literal(ir.Const, Float(x), d, dims)
}

// Integer fills a shape with an Int64 Scalar. A trace must not vary it.
func (c *Call) Integer(n int, dims []int) *Tensor { return c.ScalarOf(Int(n), ir.Int64, dims) }

// Iota gives each element of a shape its index along one dimension.
func (c *Call) Iota(dims []int, dim int) *Tensor {
	return c.Record(ir.Iota, ir.Int64, dims, []int{dim})
}

// Arange counts from 0 to n − 1.
func (c *Call) Arange(n int) *Tensor { return c.Iota([]int{n}, 0) }

// The methods below are for a lowered tensor only.

// Constant returns a Const of x's type.
func (x *Tensor) Constant(n float64) *Tensor { return x.call.Constant(n, x.DType, x.Dims) }

// Scalar returns a Scalar of x's type.
func (x *Tensor) Scalar(n float64) *Tensor {
	return x.call.Literal(ir.Scalar, Float(n), x.DType, x.Dims)
}

// Integer is Scalar for a whole number, which it keeps exact.
func (x *Tensor) Integer(n int) *Tensor { return x.call.ScalarOf(Int(n), x.DType, x.Dims) }

// Argument returns the op's argument of that name, in x's type.
func (x *Tensor) Argument(name string) *Tensor { return x.call.Operand(name, x.DType, x.Dims) }

// Unary records a primitive that keeps x's type.
func (x *Tensor) Unary(p ir.Prim) *Tensor { return x.call.Record(p, x.DType, x.Dims, nil, x) }

// Binary records an elementwise primitive. It broadcasts y, which has x's dtype, to x's shape.
func (x *Tensor) Binary(p ir.Prim, y *Tensor) *Tensor {
	d := x.DType
	if p.IsCompare() {
		d = ir.Bool
	}
	return x.call.Record(p, d, x.Dims, nil, x, y.Expand(x.Dims))
}

// BroadcastInDim makes x's dimension i the result's dimension places[i].
func (x *Tensor) BroadcastInDim(dims, places []int) *Tensor {
	return x.call.Record(ir.Broadcast, x.DType, dims, places, x)
}

// Reduce combines x over ascending dims, in its Wide dtype.
func (x *Tensor) Reduce(p ir.Prim, dims []int, keepDims bool) *Tensor {
	x = x.Wide()
	result := x.call.Record(p, x.DType, ir.Pick(x.Dims, ir.Others(x.Rank(), dims)), dims, x)
	if keepDims {
		return result.Reshape(shape.Collapsed(x.Dims, dims))
	}
	return result
}

// AlongRows applies f, which works on the last dimension, to dim.
func (x *Tensor) AlongRows(dim int, f func(rows *Tensor) *Tensor) *Tensor {
	order := append(ir.Others(x.Rank(), []int{dim}), dim)
	return f(x.Permute(order...)).Permute(shape.Inverse(order)...)
}

// Window takes count elements along dim. Where it starts is a Scalar, and is given by address so
// that the reads and writes of one window can share that.
func (x *Tensor) Window(dim int, start *int, count, step int) *Tensor {
	c := x.call
	if count == x.Dims[dim] && !c.mayVary(count) {
		return x
	}
	return c.Record(ir.Slice, x.DType, shape.Resized(x.Dims, dim, count), []int{dim, step}, x, c.start(start, x.Dims[dim]))
}

// UpdateWindow returns x with the elements of a window replaced.
func (x *Tensor) UpdateWindow(dim int, start *int, step int, update *Tensor) *Tensor {
	c := x.call
	if update.Dims[dim] == x.Dims[dim] && !c.mayVary(x.Dims[dim]) {
		return update
	}
	return c.Record(ir.UpdateSlice, x.DType, x.Dims, []int{dim, step}, x, c.start(start, x.Dims[dim]), update)
}

// start returns the Scalar for where a window begins, along a dimension of some size. A call that reads
// and writes one window uses one Scalar, which shows the compiler that it may work in place.
func (c *Call) start(at *int, size int) *Tensor {
	if known := c.starts[at]; known != nil {
		return known
	}
	if c.starts == nil {
		c.starts = map[*int]*Tensor{}
	}
	if !c.ctx.Tracing() || !c.ctx.Tracer.StartVaries(at) {
		c.starts[at] = c.Integer(*at, nil)
		return c.starts[at]
	}
	c.starts[at] = c.Emit(ir.Scalar, ir.Type{DType: ir.Int64}, ir.Number(*at), ir.SmallAttr(size), nil)
	c.ctx.Tracer.VariesWithStart(at)
	return c.starts[at]
}

// mayVary reports whether a size is that of the latest bounded dimension. A window of
// that size is recorded even if it takes all, since at other lengths it does not.
func (c *Call) mayVary(size int) bool { return size > 1 && size == c.ctx.Engine.Length() }
