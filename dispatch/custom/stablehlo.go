package custom

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

const reasonModule = "StableHLO module"

// Module is a StableHLO module from elsewhere.
type Module struct {
	in, out []ir.Type
	// attrs has that of each result.
	attrs [][]int
}

// NewModule reads the types that a module's main function takes and gives.
func NewModule(text string) (*Module, error) {
	in, out, err := stablehlo.Signature(text)
	m := &Module{in: in, out: out}
	for i := range out {
		m.attrs = append(m.attrs, ir.ForeignAttr(i, len(out), text))
	}
	return m, err
}

// Call launches the module alone, whatever the mode, since XLA compiles its text as it is.
func (m *Module) Call(inputs []*dispatch.Handle) (results []*dispatch.Handle) {
	dispatch.With("Call", func(l *dispatch.Locked) {
		l.OpenDevices()
		if b := l.Engine.Backend(); b.Capabilities().Compiler == nil || l.Blocks != nil {
			fault.Fail("a StableHLO module runs only on the xla backend, and outside any kernel; this is the %s one", b.Name())
		}
		l.BreakGraph("it calls a StableHLO module")
		l.CannotReplay("it calls a StableHLO module")
		results = apply(l, "stablehlo", inputs, m.launch)
	})
	return results
}

func (m *Module) launch(l *dispatch.Locked, c *core.Call, given []*core.Tensor) []*core.Tensor {
	if len(given) != len(m.in) {
		fault.Fail("the module takes %d tensors, %v, and was given %d", len(m.in), m.in, len(given))
	}
	operands := make([]*deferfuse.Value, len(given))
	for i, t := range given {
		if !t.Equal(m.in[i]) || t.Device() != l.Engine.TPU() || t.Store.Value.Sharding != nil {
			fault.Fail("argument %d of the module must be %v on tpu:0, not %v on %s", i, m.in[i], t.Type, t.Store.Value.Where())
		}
		operands[i] = dispatch.WholeCopy(t).Store.Value
	}
	fault.Must(c.Device.Flush(reasonModule, operands...))
	results, made := make([]*core.Tensor, len(m.out)), make([]*deferfuse.Value, len(m.out))
	for i, t := range m.out {
		results[i] = c.Emit(ir.Foreign, t, 0, m.attrs[i], operands).Stored()
		made[i] = results[i].Store.Value
	}
	fault.Must(c.Device.FlushNow(reasonModule, made...))
	if autograd.NeedsGrad(c) {
		autograd.MultiOutput{What: "a module", Inputs: given, Outputs: differentiableOf(results), Backward: refuseGradient}.Attach(&l.Context)
	}
	return results
}

func refuseGradient(_, _ []*core.Tensor) []*core.Tensor {
	fault.Fail("no gradient flows through a StableHLO module; export its gradient as another")
	return nil
}
