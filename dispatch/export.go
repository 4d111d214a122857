package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

// Export is one call of a compiled function, as a module. Package tensor says what each part means.
type Export struct {
	Module             string
	Arguments, Results []*Handle
	Updates            []int

	// updated holds the storages that Updates names, until the call has written them.
	updated []*tensor
}

// Export makes one call from a trace, after one to trace if need be.
func (c *Compiled) Export(args []*Handle) (x Export) {
	const op = "Export"
	dense := make([]*Handle, len(args))
	with(op, func(rt *runtime) {
		if rt.mode == debug || rt.tracer != nil || rt.region != nil || rt.blocks != nil {
			fail("a function is not traced in debug mode, or inside another that is compiled or checkpointed")
		}
		for i, h := range args {
			dense[i] = rt.handle(h.tensor().dense())
		}
	})
	defer freeAll(dense)
	// A function's second call may have another signature, as when its first leaves gradients.
	var results []*Handle
	for tries := 0; x.Module == ""; tries++ {
		if freeAll(results); tries == 3 {
			Fail(op, "the function is traced again at every call, so there is no one graph to export")
		}
		results = c.call(dense, &x)
	}
	with(op, func(rt *runtime) {
		for _, t := range x.updated {
			results = append(results, rt.handle(t.do("clone")))
			t.release()
		}
	})
	x.Results, x.updated = results, nil
	return x
}

func freeAll(handles []*Handle) {
	for _, h := range handles {
		h.Free()
	}
}

// export records the tape on a device that launches nothing, with an argument for each input
// and for each number that varies, and the other numbers as constants.
func (t *trace) export(rt *runtime, r *run, x *Export) {
	site, stores := &event.Site{Op: compiledOp, At: rt.at}, []*storage(nil)
	argument := func(from *tensor) int {
		if from.store.DType.IsComplex() {
			fail("a module's arguments cannot be complex, as %v is", from.store.Type)
		}
		if !slices.Contains(stores, from.store) {
			stores = append(stores, from.store)
		}
		return slices.Index(stores, from.store)
	}
	for i, given := range r.externals[:len(t.arguments)] {
		if argument(given) != i {
			fail("argument %d is given twice", i)
		}
	}
	for _, w := range t.writes {
		x.Updates = append(x.Updates, argument(w.find(r)))
	}
	for _, o := range t.outputs {
		if o.find != nil {
			argument(o.find(r))
		} else if o.result == nil {
			fail("the function returns a nil tensor")
		}
	}
	params := make([]int, len(t.steps))
	for i, s := range t.steps {
		if s.needed && s.input != nil {
			params[i] = argument(s.input(r))
		}
	}
	for i, s := range t.steps {
		if n := s.number; s.needed && n != nil {
			params[i] = argument(rt.write(rt.engine.TPU(), ir.Type{DType: s.DType}, nil, func(dst []byte) {
				if s.DType.IsFloat() {
					ir.Encode(dst, s.DType, 0, 1, []float64{n(r).Float(s.DType)})
				} else {
					ir.Encode(dst, s.DType, 0, 1, []int64{int64(n(r))})
				}
			}))
		}
	}
	types, snapshots := make([]ir.Type, len(stores)), make([]*tensor, len(stores))
	for i, s := range stores {
		types[i], snapshots[i] = s.Type, rt.newTensor(s.Type, s, nil).do("clone")
	}
	device, inputs := rt.engine.NewBlocks(site, types)
	values := make([]*deferfuse.Value, len(t.steps))
	for i, s := range t.steps {
		switch {
		case !s.needed:
		case s.input != nil:
			values[i] = inputs[params[i]]
		case s.number != nil:
			values[i] = device.Record(s.site, ir.Broadcast, s.Type, 0, nil, inputs[params[i]])
		default:
			operands := make([]*deferfuse.Value, len(s.args))
			for j, arg := range s.args {
				operands[j] = values[arg]
			}
			values[i] = device.Record(s.site, s.prim, s.Type, s.lit, s.attr, operands...)
		}
	}
	rt.unit = unit{site: site, device: device}
	defer rt.closeUnit()
	c, outputs := &call{rt: rt, device: device}, []*deferfuse.Value(nil)
	give := func(v *deferfuse.Value, views []view) {
		y := value{Type: v.Type, c: c, v: v}
		for _, step := range views {
			y = step.read(y)
		}
		outputs = append(outputs, y.v)
	}
	for _, o := range t.outputs {
		switch {
		case o.find != nil:
			old := o.find(r)
			now := inputs[argument(old)]
			if i := slices.Index(x.Updates, argument(old)); i >= 0 {
				now = values[t.writes[i].step]
			}
			give(now, old.views)
		case o.result.DType.IsComplex():
			fail("a module's results cannot be complex, as %v is", o.result.Type)
		default:
			give(values[o.result.step], o.result.views)
		}
	}
	for _, w := range t.writes {
		give(values[w.step], nil)
		x.updated = append(x.updated, rt.newTensor(w.find(r).store.Type, w.find(r).store, nil).retain())
	}
	g, sites := device.Frozen(outputs, nil)
	x.Module = stablehlo.Print(g, stablehlo.Options{Sites: sites})
	for _, snapshot := range snapshots {
		x.Arguments = append(x.Arguments, rt.handle(snapshot))
	}
}
