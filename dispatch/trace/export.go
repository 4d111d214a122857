package trace

// This file prints one call of a compiled function as a StableHLO module. It records the tape on a device
// that launches nothing. Each storage that the tape reads or writes is an argument of the module, and so
// is each number that varies. The other numbers are constants.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

// Export is one call of a compiled function, as a module. Package tensor says what each part means.
type Export struct {
	Module             string
	Arguments, Results []*dispatch.Handle
	Updates            []int

	// updated holds the storages that Updates names, until the call has written them.
	updated []*core.Tensor
}

// Export makes one call from a trace, after one to trace if need be.
func (c *Compiled) Export(args []*dispatch.Handle) (x Export) {
	const op = "Export"
	dense := make([]*dispatch.Handle, len(args))
	dispatch.With(op, func(l *dispatch.Locked) {
		if !traceable(l) {
			fault.Fail("a function is not traced in debug mode, or inside another that is compiled or checkpointed")
		}
		for i, h := range args {
			dense[i] = l.NewHandle(l.Tensor(h).Dense())
		}
	})
	defer dispatch.FreeAll(dense)
	// A function's second call may have another signature, as when its first leaves gradients.
	const maxCalls = 3
	var results []*dispatch.Handle
	for calls := 0; x.Module == ""; calls++ {
		dispatch.FreeAll(results)
		if calls == maxCalls {
			dispatch.Fail(op, "the function is traced again at every call, so there is no one graph to export")
		}
		results = c.call(op, dense, &x)
	}
	dispatch.With(op, func(l *dispatch.Locked) {
		for _, t := range x.updated {
			results = append(results, l.NewHandle(t.Clone()))
			t.Release()
		}
	})
	x.Results, x.updated = results, nil
	return x
}

// An exporter prints one run of a trace.
type exporter struct {
	*trace
	l *dispatch.Locked
	r *run
	// stores has the module's arguments, and argumentOf the one that each step is, if it is an input or a number that varies.
	stores     []*core.Storage
	argumentOf map[int]int
	// updates has the argument that each write goes to.
	updates []int
}

func (t *trace) export(l *dispatch.Locked, r *run, x *Export) {
	e := &exporter{trace: t, l: l, r: r, argumentOf: map[int]int{}}
	e.findArguments()
	types, snapshots := make([]ir.Type, len(e.stores)), make([]*core.Tensor, len(e.stores))
	for i, s := range e.stores {
		types[i], snapshots[i] = s.Type, l.Whole(s).Clone()
	}
	site := &event.Site{Op: compiledOp, At: l.At}
	device, inputs := l.Engine.NewBlocks(site, types)
	values := e.record(device, inputs)

	l.Unit = core.Unit{Site: site, Device: device}
	defer l.CloseUnit()
	g, sites := device.Frozen(e.results(l.NewCall(device, core.Arguments{}), inputs, values), nil)
	x.Module, x.Updates = stablehlo.Print(g, stablehlo.Options{Sites: sites}), e.updates
	x.Arguments = l.NewHandles(snapshots)
	for _, w := range t.writes {
		x.updated = append(x.updated, l.Whole(w.find(r).Store).Retain())
	}
}

// argument returns the place of a tensor's storage among the module's arguments, and adds it if it is new.
func (e *exporter) argument(t *core.Tensor) int {
	if t.Store.DType.IsComplex() {
		fault.Fail("a module's arguments cannot be complex, as %v is", t.Store.Type)
	}
	if !slices.Contains(e.stores, t.Store) {
		e.stores = append(e.stores, t.Store)
	}
	return slices.Index(e.stores, t.Store)
}

func (e *exporter) findArguments() {
	for i, given := range e.r.externals[:len(e.arguments)] {
		if e.argument(given) != i {
			fault.Fail("argument %d is given twice", i)
		}
	}
	for _, w := range e.writes {
		e.updates = append(e.updates, e.argument(w.find(e.r)))
	}
	for _, o := range e.outputs {
		if o.find != nil {
			e.argument(o.find(e.r))
		} else if o.result == nil {
			fault.Fail("the function returns a nil tensor")
		}
	}
	for i, s := range e.steps {
		if s.needed && s.input != nil {
			e.argumentOf[i] = e.argument(s.input(e.r))
		}
	}
	for i, s := range e.steps {
		if s.needed && s.number != nil {
			e.argumentOf[i] = e.argument(e.scalar(s.number(e.r), s.DType))
		}
	}
}

func (e *exporter) scalar(n ir.Number, d ir.DType) *core.Tensor {
	return e.l.Write(e.l.Engine.TPU(), ir.Type{DType: d}, nil, func(dst []byte) {
		if d.IsFloat() {
			ir.Encode(dst, d, 0, 1, []float64{n.Float(d)})
		} else {
			ir.Encode(dst, d, 0, 1, []int64{int64(n)})
		}
	})
}

// record returns the value of each step that is needed.
func (e *exporter) record(device *deferfuse.Device, inputs []*deferfuse.Value) []*deferfuse.Value {
	values := make([]*deferfuse.Value, len(e.steps))
	for i, s := range e.steps {
		switch {
		case !s.needed:
		case s.input != nil:
			values[i] = inputs[e.argumentOf[i]]
		case s.number != nil:
			values[i] = device.Record(s.Site, ir.Broadcast, s.Type, 0, nil, inputs[e.argumentOf[i]])
		default:
			operands := make([]*deferfuse.Value, len(s.args))
			for j, arg := range s.args {
				operands[j] = values[arg]
			}
			values[i] = device.Record(s.Site, s.Prim, s.Type, s.Literal, s.Attr, operands...)
		}
	}
	return values
}

// results returns the function's outputs, and then the new value of each storage that it writes.
func (e *exporter) results(c *core.Call, inputs, values []*deferfuse.Value) (results []*deferfuse.Value) {
	give := func(v *deferfuse.Value, views []core.View) {
		results = append(results, core.ReadThrough(c.FromValue(v), views).Value())
	}
	for _, o := range e.outputs {
		switch {
		case o.find != nil:
			old := o.find(e.r)
			now := inputs[e.argument(old)]
			if i := slices.Index(e.updates, e.argument(old)); i >= 0 {
				now = values[e.writes[i].step]
			}
			give(now, old.Views)
		case o.result.DType.IsComplex():
			fault.Fail("a module's results cannot be complex, as %v is", o.result.Type)
		default:
			give(values[o.result.step], o.result.views)
		}
	}
	for _, w := range e.writes {
		give(values[w.step], nil)
	}
	return results
}
