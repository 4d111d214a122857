package dispatch

// This file is the way of one op. Dispatch finds the call's device. An op that the user has called then
// gets Autocast's conversions, and runs as a unit. An op that is a part of another runs in that one's unit.

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/debug"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// Keywords holds a call's arguments by name. It comes last.
type Keywords = core.Keywords

// Call applies an op by its ATen name. Errors name it by label. A result that the
// op was asked to leave out is nil.
func Call(label, name string, args ...any) (results []*Handle) {
	With(label, func(l *Locked) { results = l.callByName(name, args) })
	return results
}

// CallOp is Call for an entry of the op table, which may be one that users cannot call.
func CallOp(label string, o *core.Op, args ...any) (results []*Handle) {
	With(label, func(l *Locked) { results = l.callOp(o, args) })
	return results
}

// CallPrivate is Call for an op that has no ATen name.
func CallPrivate(label, name string, args ...any) []*Handle {
	return CallOp(label, ops.Named(core.Private+name), args...)
}

// WriteSlice writes source over the slice of a tensor along dim that begins at start, an integer of rank 0.
// The caller has made sure that it fits, and that no gradient is being recorded.
func (h *Handle) WriteSlice(label string, dim int, start, source *Handle) {
	FreeAll(CallPrivate(label, "write_slice_", h, dim, start, source))
}

func (l *Locked) callByName(name string, args []any) []*Handle {
	return l.callOp(ops.Lookup(name), args)
}

func (l *Locked) callOp(o *core.Op, args []any) []*Handle {
	toBind := args
	l.note(record.Op, o, args)
	if observer := l.observer(); observer != nil {
		toBind = observer.Arguments(o, args)
	}
	tensors := l.Apply(o, toBind...)
	results := l.NewHandles(tensors)
	if o.Rebinds && len(args) > 0 {
		if self, ok := args[0].(*Handle); ok {
			l.Rebind(self, tensors[0])
		}
	}
	l.Pace()
	return results
}

// Origin is where an op was written, for one that an exported program replays.
type Origin struct {
	// At is used in place of the user's line, if it is known.
	At source.Pos
	// Module is a path within the module that is running, and ModuleTypes has the types along it.
	Module, ModuleTypes string
}

func (from Origin) assume(l *Locked) {
	if from.At.Line > 0 {
		l.At = from.At
	}
	if from.Module == "" {
		return
	}
	if l.Module != "" {
		l.ModuleTypes += "."
	}
	l.ModuleTypes += from.ModuleTypes
	l.Module = joinPath(l.Module, from.Module)
}

// Call applies an op by its ATen name, on behalf of the origin.
func (from Origin) Call(name string, args ...any) (results []*Handle) {
	With(name, func(l *Locked) {
		from.assume(l)
		results = l.callByName(name, args)
	})
	return results
}

// Fail panics with an *Error for the origin.
func (from Origin) Fail(op, format string, args ...any) {
	With(op, func(l *Locked) {
		from.assume(l)
		fault.Fail(format, args...)
	})
}

// Step fails if the cell is interrupted, for a loop that may run no op.
func (Origin) Step() { stopIfInterrupted() }

// Op implements core.Dispatcher.
func (*Locked) Op(name string) *core.Op { return ops.Named(name) }

// Dispatch implements core.Dispatcher.
func (l *Locked) Dispatch(c *core.Call) []*core.Tensor {
	l.findDevice(c)
	if l.Unit.Site != nil {
		return l.run(c)
	}
	if l.Tracing() && !c.Op.TakesVarying && slices.ContainsFunc(c.Args, varies) {
		name, _, _ := strings.Cut(c.Op.Name, ".")
		l.BreakGraph("it gives aten." + name + " a number that varies, which that op takes only as a tensor")
	}
	if l.monitor != nil {
		l.monitor.BeforeOp(c)
	}
	if l.Autocast != 0 {
		l.autocast(c)
	}
	if l.Autocast != l.NarrowDType() && ops.TakesEightBits(c.Op) {
		defer func(outer *ir.Precision) { l.Precision = outer }(l.Precision)
		l.Precision = core.EightBitPrecision(l.Autocast)
	}
	return l.withDefaultFloat(c, l.runAsUnit(c))
}

func varies(arg any) bool {
	n, isNumber := arg.(core.Number)
	return isNumber && n.Varies > 0
}

// autocast converts the call's floating-point arguments, as its op's policy says.
func (l *Locked) autocast(c *core.Call) {
	policy := c.Op.Autocast
	if c.Op.AutocastFor != nil {
		policy = c.Op.AutocastFor(c)
	}
	if policy == 0 {
		return
	}
	to := ir.Float32
	if policy == core.ToNarrow {
		to = l.NarrowDType()
	}
	c.Arguments = c.MapTensors(func(t *core.Tensor) *core.Tensor {
		if !t.DType.IsFloat() || t.DType == ir.Float64 {
			return t
		}
		return t.To(to)
	})
}

func (l *Locked) runAsUnit(c *core.Call) []*core.Tensor {
	l.beginUnit(core.Unit{Site: l.NewSite(strings.TrimPrefix(c.Op.Name, core.Private)), Device: c.Device})
	defer l.AbandonUnit()
	watch := l.watchCall(c)
	mark := len(l.Scratch)
	autograd.KeepGathered(c)
	results := l.run(c)
	if isComposition := c.Op.Lower == nil && c.Op.View == nil; isComposition && !c.Op.Shares {
		// Each result must be a storage of its own, which the unit has made.
		for i, t := range results {
			if t != nil && (c.IsGiven(t) || len(t.Views) > 0 || slices.ContainsFunc(results[:i], t.SharesWith)) {
				results[i] = t.Clone()
			}
		}
		l.ReleaseScratch(mark, results...)
	}
	l.finishUnit(watch, results)
	return results
}

// watchCall returns nil unless Debug mode is to check the op. One in an atomic section is not
// launched alone, so the section is checked in its place.
func (l *Locked) watchCall(c *core.Call) *debug.Watch {
	switch {
	case !l.Debugging() || l.Deferred:
	case !l.transaction.InSection():
		return debug.WatchCall(c)
	case l.sectionWatch != nil && c.Op.View == nil:
		l.sectionWatch.AddToSection(c)
	}
	return nil
}

// run applies the op as a part of the unit that is open.
func (l *Locked) run(c *core.Call) []*core.Tensor {
	switch o := c.Op; {
	case o.View != nil:
		return []*core.Tensor{autograd.ApplyView(c)}
	case o.Mutates:
		return []*core.Tensor{l.runInPlace(c)}
	case o.Lower != nil:
		result := l.lower(c).Stored()
		if n := autograd.NodeFor(c, result.DType); n != nil {
			n.Attach(result)
		}
		return []*core.Tensor{result}
	}
	return autograd.Compose(c)
}

func (l *Locked) lower(c *core.Call) *core.Tensor {
	l.StopIfInterrupted()
	if !l.Tracing() && !l.Deferred && !l.transaction.InSection() {
		fault.Must(c.Device.CutIfFull())
	}
	return c.Lower()
}

func (l *Locked) runInPlace(c *core.Call) *core.Tensor {
	self := c.Self()
	if !l.NoGrad && autograd.IsLeaf(autograd.Root(self)) {
		fault.Fail("a tensor that collects a gradient cannot be changed in place; do it inside tensor.NoGrad")
	}
	// The node comes first, since it may have to save self as it is now.
	n := autograd.NodeFor(c, self.DType).Retain()
	defer n.Release()

	result := l.lower(c)
	need.Holds(self.Type, result.Type)
	written := core.WriteThrough(c.ReadStorage(self.Store), self.Views, result.To(self.DType))
	l.Overwrite(self, written.PlacedFor(self.Store).Unowned())
	if n != nil {
		n.AttachInPlace(self)
	}
	return self
}

// Bound returns the tensor, or a copy of it, with a dimension whose size may vary up to a bound.
func (h *Handle) Bound(dim, bound int) (marked *Handle) {
	With("Bound", func(l *Locked) {
		l.Note(record.Bound, h, dim, bound)
		marked = l.NewHandle(ops.Bound(l.Tensor(h), dim, bound))
	})
	return marked
}

// Packing says how low-precision elements become a weight.
type Packing = ops.Packing

// Unpack returns a view of h, which is 8-bit floats or bytes of two FP4 numbers, as the weight that it
// stands for. The global scale may be nil. Reports give the scales the name of the weight.
func (h *Handle) Unpack(name string, p Packing, scale, global *Handle) (weight *Handle) {
	With("", func(l *Locked) {
		l.CannotReplay("it loads a quantised weight")
		weight = l.NewHandle(ops.Unpack(name, p, l.Tensor(h), l.Tensor(scale), l.Optional(global)))
	})
	return weight
}
