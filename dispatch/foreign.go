package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

// Foreign is a StableHLO module from elsewhere.
type Foreign struct {
	in, out []ir.Type
	// attrs has that of each result.
	attrs [][]int
}

// NewForeign reads the types that a module's main function takes and gives.
func NewForeign(text string) (*Foreign, error) {
	in, out, err := stablehlo.Signature(text)
	f := &Foreign{in: in, out: out}
	for i := range out {
		f.attrs = append(f.attrs, ir.ForeignAttr(i, len(out), text))
	}
	return f, err
}

// Call launches the module alone, whatever the mode, since XLA compiles its text as it is.
func (f *Foreign) Call(inputs []*Handle) (results []*Handle) {
	with("Call", func(rt *runtime) {
		if rt.engine.Backend().Capabilities().Compiler == nil || rt.blocks != nil {
			fail("a StableHLO module runs only on the xla backend, and outside any kernel; this is the %s one", rt.engine.Backend().Name())
		}
		rt.tracer.giveUp(rt.at, "it calls a StableHLO module")
		o := &op{name: "stablehlo", params: []param{{name: "inputs", kind: "Tensor[]"}}, Several: f.launch}
		for _, t := range rt.apply(o, []any{inputs}) {
			results = append(results, rt.handle(t))
		}
	})
	return results
}

func (f *Foreign) launch(c *call) []*tensor {
	given := c.get("inputs").([]*tensor)
	if len(given) != len(f.in) {
		fail("the module takes %d tensors, %v, and was given %d", len(f.in), f.in, len(given))
	}
	dense, operands := make([]*tensor, len(given)), make([]*deferfuse.Value, len(given))
	for i, t := range given {
		if !t.Equal(f.in[i]) || t.device() != c.rt.engine.TPU() || t.store.value.Sharding != nil {
			fail("argument %d of the module must be %v on tpu:0, not %v on %s", i, f.in[i], t.Type, t.store.value.Where())
		}
		dense[i] = t.detached().dense()
		operands[i] = dense[i].store.value
	}
	must(c.device.Flush(reasonForeign, operands...))
	results, made := make([]*tensor, len(f.out)), make([]*deferfuse.Value, len(f.out))
	for i, t := range f.out {
		results[i] = c.emit(ir.Foreign, t, 0, f.attrs[i], operands).tensor()
		made[i] = results[i].store.value
	}
	must(c.device.FlushNow(reasonForeign, made...))
	if c.needsGrad() {
		tracked := slices.Clone(results)
		for i, t := range results {
			if !differentiable(t.DType) {
				tracked[i] = nil
			}
		}
		c.rt.attachJointly("a module", given, tracked, nil, func(_, _ []*tensor) []*tensor {
			fail("no gradient flows through a StableHLO module; export its gradient as another")
			return nil
		})
	}
	return results
}
