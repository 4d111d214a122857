package core

import (
	"math"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Call is one op being applied.
type Call struct {
	Arguments
	// Device is where its primitives are recorded.
	Device *deferfuse.Device

	ctx *Context
	// starts has the scalar for where each of its windows begins.
	starts map[*int]*Tensor
}

// NewCall returns a call whose arguments are bound already. With none, it serves to record primitives.
func (ctx *Context) NewCall(d *deferfuse.Device, args Arguments) *Call {
	return &Call{Arguments: args, Device: d, ctx: ctx}
}

// Apply binds Go values to an op's parameters, and dispatches the call.
func (ctx *Context) Apply(o *Op, given ...any) []*Tensor {
	return ctx.Dispatcher.Dispatch(ctx.NewCall(nil, Arguments{Op: o, Args: o.bind(ctx, given)}))
}

// Call applies an op by name, and returns its first result. It is for a name that is worked out
// as the program runs, and for defining the typed methods that all other code uses.
func (ctx *Context) Call(name string, args ...any) *Tensor {
	return ctx.Apply(ctx.Dispatcher.Op(name), args...)[0]
}

// Call is the Context's, with x as the first argument.
func (x *Tensor) Call(name string, args ...any) *Tensor { return x.CallAll(name, args...)[0] }

// CallAll is Call for every result.
func (x *Tensor) CallAll(name string, args ...any) []*Tensor {
	return x.ctx.Apply(x.ctx.Dispatcher.Op(name), append([]any{x}, args...)...)
}

// Context returns that of the runtime in which the op runs.
func (c *Call) Context() *Context { return c.ctx }

// Compose runs a composition, and frees the tensors that it made on the way to its results.
func (c *Call) Compose() (results []*Tensor) {
	mark := len(c.ctx.Scratch)
	if c.Op.Several != nil {
		results = c.Op.Several(c)
	} else {
		results = []*Tensor{c.Op.Compose(c)}
	}
	c.ctx.ReleaseScratch(mark, results...)
	return results
}

// PassedTo returns the arguments that another op also takes, but for its first.
func (c *Call) PassedTo(name string) Keywords {
	given := Keywords{}
	for _, p := range c.ctx.Dispatcher.Op(name).Params[1:] {
		if c.Op.Index(p.Name) >= 0 {
			given[p.Name] = c.Get(p.Name)
		}
	}
	return given
}

// Precision returns the level at which the call multiplies.
func (c *Call) Precision() ir.Precision {
	if c.Device == c.ctx.Engine.CPU() {
		return ir.PlainFloat
	}
	if c.EightBits() != 0 {
		return ir.Medium
	}
	return c.ctx.TPUPrecision()
}

// These levels go on from ir's, and no graph has them. An 8-bit Autocast sets one for the length of an
// op, whose gradient then has it too.
const (
	int8Products = ir.PlainFloat + 1 + iota
	float8Products
)

// EightBitPrecision returns the level for products in Int8 or Float8E4M3FN.
func EightBitPrecision(d ir.DType) *ir.Precision {
	if d == ir.Int8 {
		return new(int8Products)
	}
	return new(float8Products)
}

// EightBits returns the dtype to which the call is to round the operands of its products, with scales, or 0.
func (c *Call) EightBits() ir.DType {
	switch c.ctx.TPUPrecision() {
	case int8Products:
		return ir.Int8
	case float8Products:
		return ir.Float8E4M3FN
	}
	return 0
}

// TPUPrecision returns the level at which the caller multiplies on a TPU.
func (ctx *Context) TPUPrecision() ir.Precision {
	if ctx.Precision != nil {
		return *ctx.Precision
	}
	return ctx.DefaultPrecision
}

// Lowered returns a tensor argument, lowered.
func (c *Call) Lowered(name string) *Tensor { return c.Read(c.Tensor(name)) }

// Operand lowers an argument that is a tensor or a number, to dtype d and shape dims.
func (c *Call) Operand(name string, d ir.DType, dims []int) *Tensor {
	if n, ok := c.Get(name).(Number); ok {
		c.checkOperand(name, n, d)
		return c.ScalarOf(n, d, dims)
	}
	return c.Lowered(name).To(d).Expand(dims)
}

// checkOperand applies the op's NumberPolicy to a number that it computes with as d.
func (c *Call) checkOperand(name string, n Number, d ir.DType) {
	if math.Abs(n.Real) < math.MaxInt8 && n.Imag == 0 {
		return // which every dtype takes
	}
	switch policy := c.Op.Numbers; {
	case policy == WrapAround:
	case policy == MustFitWide && d.IsFloat():
		c.CheckFits(name, n, ir.Wide(d))
	case policy != 0 || d.IsInt():
		c.CheckFits(name, n, d)
	}
}

// FillValue is Operand for one number, or a tensor of one, that is to be stored as it is.
func (c *Call) FillValue(name string, d ir.DType, dims []int) *Tensor {
	n, isNumber := c.Get(name).(Number)
	if !isNumber {
		need.Rank(name, c.Tensor(name).Type, 0, 0)
		return c.Operand(name, d, dims)
	}
	if n.Imag != 0 && !d.IsComplex() && d != ir.Bool {
		fault.Fail("%s cannot be stored as %v", name, d)
	}
	if c.Op.Numbers == MustFitWide && d.IsFloat() && len(dims) == 0 {
		c.CheckFits(name, n, ir.Wide(d))
	} else {
		c.CheckFits(name, n, d)
	}
	return c.ScalarOf(n, d, dims)
}

// CheckFits fails if a number cannot be stored as d. As in PyTorch, Uint8 also takes a number
// down to −255, and wraps it round.
func (c *Call) CheckFits(name string, n Number, d ir.DType) {
	var given any = n.Real
	fits := dtype.Misfit(d, []float64{n.Real, n.Imag}) < 0
	if n.Kind == ir.Int64 {
		given = n.Int
		fits = dtype.Misfit(d, []int64{n.Int}) < 0 || d == ir.Uint8 && dtype.Misfit(d, []int64{-n.Int}) < 0
	} else if n.Imag != 0 {
		given = complex(n.Real, n.Imag)
	}
	if !fits && !c.ctx.Unit.Site.Backward {
		fault.Fail("%s is %v, which %v cannot hold; Cast to a wider dtype first", name, given, d)
	}
}

// FromHost sends numbers that were worked out on the host to the call's device, as a stored Int64.
func (c *Call) FromHost(values []int64, dims ...int) *Tensor {
	t := ir.Type{DType: ir.Int64, Dims: dims}
	return c.ctx.Dispatcher.Write(c.Device, t, nil, func(dst []byte) { copy(ir.As[int64](dst), values) })
}

// ToHost waits for the elements of a stored tensor on which the shape of a result depends.
func ToHost[T ir.Element](t *Tensor) (values []T) {
	fault.Must(t.ctx.Dispatcher.Read(t, "data-dependent shape", 8, func(l shape.Layout, storage []byte) {
		values = shape.Decode[T](l, storage, t.ctx.StopIfInterrupted)
	}))
	return values
}
