package core

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A Context is the part of a runtime that ops use. The runtime's lock guards it, and all its tensors.
type Context struct {
	Engine     *deferfuse.Engine
	Dispatcher Dispatcher

	// DefaultPrecision is the runtime's setting, which a scope may override.
	DefaultPrecision ir.Precision
	// DebugMode is set while the runtime is in that mode.
	DebugMode bool
	// OmitChecks has ops record no checks of values. It is for measuring what those cost.
	OmitChecks bool
	// Probing is set while primitives are recorded only to see how they would be sharded.
	Probing bool
	// Random is the runtime's stream of random numbers.
	Random RandomState
	// Nodes counts the gradient nodes that have been made, and Traces the traces that have begun.
	Nodes, Traces int

	Caller
}

// Caller is the state of the user's call that holds the lock.
type Caller struct {
	Scopes
	// Label is what the user called, and At is their line. Stack has that line and its callers, if a host knows them.
	Label string
	At    source.Pos
	Stack *source.Stack
	Unit  Unit
	// Scratch holds one reference to each tensor that the call has made.
	Scratch []*Tensor
}

// Scopes is what a goroutine has opened around its call, with NoGrad and the like.
type Scopes struct {
	NoGrad bool
	// Autocast is zero while it is off.
	Autocast ir.DType
	// Precision, OwnRandom and Home override the runtime's precision, random numbers and first
	// device. Each is nil if it is not set.
	Precision *ir.Precision
	OwnRandom *RandomState
	Home      *deferfuse.Device
	// Blocks is set while the body of a custom kernel is recorded. It is a device that launches nothing.
	Blocks *deferfuse.Device
	// Module is the path of the part of a model that is running, and ModuleTypes is as in event.Site.
	Module, ModuleTypes string
	Region              Region
	Tracer              Tracer
	// Forward is set while a front end with its own autograd computes a gradient. It has the lines of the forward op.
	Forward *source.Stack
}

// NarrowDType is the one to which Autocast converts operands, or 0. An 8-bit Autocast narrows them
// further only inside some products.
func (s *Scopes) NarrowDType() ir.DType {
	if s.Autocast == ir.Int8 || s.Autocast == ir.Float8E4M3FN {
		return ir.BFloat16
	}
	return s.Autocast
}

// A Unit is one op that the user called, or its gradient, with all the ops that it is composed of.
// Strict mode launches a unit at once, Debug mode checks its inputs and results, and reports name it.
type Unit struct {
	// Site is nil between units.
	Site *event.Site
	// Device is where an op without operands puts its result.
	Device *deferfuse.Device
	// Recorded is false as long as the unit has only made views.
	Recorded bool
	// Hash covers the unit's primitives and their types.
	Hash uint64
	// Diagnoses is filled in Debug mode. If a check of the unit fails, each is called, and may
	// fail with a fuller message.
	Diagnoses []func()

	// checked lists the index tensors that the unit has checked.
	checked []checkedIndex
	// failed is nil, or a Bool that is true if a check of an in-place op has failed.
	failed *Tensor
}

// A Dispatcher is the runtime, as ops see it.
type Dispatcher interface {
	// Op returns the entry of the op table that has a name, or nil.
	Op(name string) *Op
	// Dispatch applies an op whose arguments are bound. It handles devices, autocast, gradients and the mode.
	Dispatch(c *Call) []*Tensor
	// Read waits for a tensor, and calls use with the bytes of its storage. Other goroutines may run ops meanwhile.
	Read(t *Tensor, reason string, perElement int, use func(l shape.Layout, storage []byte)) error
	// Write returns a tensor whose bytes fill provides, in row-major order.
	Write(d *deferfuse.Device, t ir.Type, s *ir.Sharding, fill func([]byte)) *Tensor
	// Move returns t if it is on a device, and otherwise a copy there.
	Move(t *Tensor, d *deferfuse.Device) *Tensor
	// Interrupted reports whether the calling goroutine's work should end. It needs no lock.
	Interrupted() bool
}

// A Region is code that runs a second time during the backward pass, to recompute what it did not save.
type Region interface {
	// Repeating reports whether this is such a second run, or is inside one.
	Repeating() bool
	// Mark is the literal of the primitives that it records then: ir.Recomputed or ir.Checkpointed.
	Mark() ir.Number
	// Draw returns a key for random numbers: a new one, or in a second run the first run's.
	Draw() uint64
}

// A Tracer records a function that is being compiled, while it runs for real.
type Tracer interface {
	// ID is positive, and differs for each trace of a runtime.
	ID() int
	// Recording is false once the graph is broken.
	Recording() bool
	// Break gives up the trace. The reason reads as "it sets the seed".
	Break(at source.Pos, because string)
	// Effect says that the caller is about to do what cannot be done ahead of time, such as
	// "draws random numbers". It may end the running op.
	Effect(what string)

	// Input says that a storage's value is about to be read.
	Input(s *Storage)
	// Constant says that a tensor will be the same at every replay.
	Constant(t *Tensor)
	// Primitive says that one has been recorded, with v as its result.
	Primitive(v *deferfuse.Value, p Primitive, operands []*deferfuse.Value)

	// FixesNumbers reports whether the integers that do not vary are to be part of the program.
	FixesNumbers() bool
	// StartVaries reports whether a replay finds the start of a slice anew.
	StartVaries(start *int) bool

	// These say more about the latest primitive. A replay must find its number anew, as one of those
	// that the user varies, the start of a slice or a random key. Or it is the verdict of a check.
	VariesWithNumber(index int, d ir.DType)
	VariesWithStart(start *int)
	VariesWithKey(key uint64, word int)
	IsVerdict(explain func(verdict int64) error)
}

// Tracing reports whether the caller's ops are being recorded in a trace.
func (ctx *Context) Tracing() bool { return ctx.Tracer != nil && ctx.Tracer.Recording() }

// BreakGraph gives up the caller's trace, if it is in one.
func (ctx *Context) BreakGraph(because string) {
	if ctx.Tracer != nil {
		ctx.Tracer.Break(ctx.At, because)
	}
}

// TraceMark returns the mark for a new storage or handle. In a trace it is the trace's ID. Outside
// one it is not positive, and tells which traces had begun by then.
func (ctx *Context) TraceMark() int {
	if ctx.Tracer == nil {
		return -ctx.Traces
	}
	return ctx.Tracer.ID()
}

// Repeating reports whether the caller is recomputing values for a gradient.
func (ctx *Context) Repeating() bool { return ctx.Region != nil && ctx.Region.Repeating() }

// Debugging reports whether ops check their values. A kernel's body has none to check.
func (ctx *Context) Debugging() bool { return ctx.DebugMode && ctx.Blocks == nil }

// StopIfInterrupted ends the running op after an interrupt. It needs no lock.
func (ctx *Context) StopIfInterrupted() {
	if ctx.Dispatcher.Interrupted() {
		panic(fault.ErrInterrupted)
	}
}

// NewSite returns a site for work of the caller's line and module.
func (ctx *Context) NewSite(op string) *event.Site {
	site := &event.Site{Op: op, At: ctx.At, Module: ctx.Module, ModuleTypes: ctx.ModuleTypes, Stack: ctx.Stack}
	if ctx.Forward != nil {
		site.At, site.Backward, site.Forward = ctx.Forward.Pos, true, ctx.Forward
	}
	return site
}

// CloseUnit ends the open unit.
func (ctx *Context) CloseUnit() {
	ctx.Unit.ForgetFailure()
	ctx.Unit = Unit{}
}

// ReleaseScratch lets go of the tensors made since Scratch had length mark, except for keep.
func (ctx *Context) ReleaseScratch(mark int, keep ...*Tensor) {
	for _, t := range keep {
		t.Retain()
	}
	for i, t := range ctx.Scratch[mark:] {
		t.Release()
		ctx.Scratch[mark+i] = nil
	}
	ctx.Scratch = append(ctx.Scratch[:mark], keep...)
}

// Lend keeps a tensor alive for as long as the call's scratch, and returns it.
func (ctx *Context) Lend(t *Tensor) *Tensor {
	ctx.Scratch = append(ctx.Scratch, t.Retain())
	return t
}
