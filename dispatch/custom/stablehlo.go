package custom

import (
	"fmt"
	"slices"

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
	// needsTPU is set if it has a Pallas kernel.
	needsTPU bool
	// places says, if the module is a gradient, which of the function's arguments and cotangents each of in is.
	places []int
	// gradient is nil unless it has been given one.
	gradient *Module
}

// NewModule reads the types that a module's main function takes and gives.
func NewModule(text string) (*Module, error) {
	in, out, err := stablehlo.Signature(text)
	m := &Module{in: in, out: out, needsTPU: stablehlo.CallsMosaic(text), places: stablehlo.VJPArguments(text)}
	for i := range out {
		m.attrs = append(m.attrs, ir.ForeignAttr(i, len(out), text))
	}
	return m, err
}

// WithGradient returns a copy of m whose gradient is another module. That takes m's arguments and
// then a cotangent for each result, or those of them that it names, and gives a cotangent for each argument.
func (m *Module) WithGradient(vjp *Module) (*Module, error) {
	offered, gradient := slices.Concat(m.in, m.out), *vjp
	if len(vjp.out) != len(m.in) {
		return nil, fmt.Errorf("the gradient has %d results, and must have one for each of the module's %d arguments; "+
			"if JAX has dropped an argument, export jax.jit(f, keep_unused=True)", len(vjp.out), len(m.in))
	}
	for i, t := range m.in {
		if t.DType.IsFloat() && !t.Equal(vjp.out[i]) {
			return nil, fmt.Errorf("result %d of the gradient is %v, and the module's argument is %v", i, vjp.out[i], t)
		}
	}
	if len(vjp.places) != len(vjp.in) {
		if len(vjp.in) != len(offered) {
			return nil, fmt.Errorf("the gradient takes %v, and must take the module's arguments and then its results' cotangents, %v", vjp.in, offered)
		}
		gradient.places = ir.Others(len(offered), nil)
	}
	for i, place := range gradient.places {
		if place >= len(offered) {
			return nil, fmt.Errorf("argument %d of the gradient is number %d of %v, so it is another function's", i, place, offered)
		}
		if t := offered[place]; !t.Equal(vjp.in[i]) && (place < len(m.in) || t.DType.IsFloat()) {
			return nil, fmt.Errorf("argument %d of the gradient is %v, and would be given %v", i, vjp.in[i], t)
		}
	}
	with := *m
	with.gradient = &gradient
	return &with, nil
}

// Call launches the module alone, whatever the mode, since XLA compiles its text as it is.
func (m *Module) Call(inputs []*dispatch.Handle) (results []*dispatch.Handle) {
	dispatch.With("Call", func(l *dispatch.Locked) {
		m.prepare(l)
		results = apply(l, "stablehlo", inputs, func(l *dispatch.Locked, c *core.Call, given []*core.Tensor) []*core.Tensor {
			made := m.launch(l, c, given)
			if autograd.NeedsGrad(c) {
				m.attachGradient(l, given, made)
			}
			return made
		})
	})
	return results
}

// prepare fails unless the module can run here.
func (m *Module) prepare(l *dispatch.Locked) {
	l.OpenDevices()
	b := l.Engine.Backend()
	can := b.Capabilities()
	if can.Compiler == nil || l.Blocks != nil {
		fault.Fail("a StableHLO module runs only on the xla backend, and outside any kernel; this is the %s one", b.Name())
	}
	if m.needsTPU && can.Hardware != nil && can.Hardware.Platform != "tpu" {
		fault.Fail("the module has a Pallas kernel for a TPU, and this device is a %s; to run it here, export it with pallas_call(..., interpret=True)", can.Hardware.Platform)
	}
	l.BreakGraph("it calls a StableHLO module")
	l.CannotReplay("it calls a StableHLO module")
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
	return results
}

// attachGradient saves only the arguments that the gradient reads.
func (m *Module) attachGradient(l *dispatch.Locked, given, results []*core.Tensor) {
	op := autograd.MultiOutput{What: "a module", Inputs: given, Outputs: differentiableOf(results), Backward: refuseGradient}
	if vjp := m.gradient; vjp != nil {
		for _, place := range vjp.places {
			if place < len(given) {
				op.Residuals = append(op.Residuals, given[place])
			}
		}
		op.Backward = func(cotangents, residuals []*core.Tensor) []*core.Tensor {
			return m.runGradient(l, cotangents, residuals)
		}
	}
	op.Attach(&l.Context)
}

func (m *Module) runGradient(l *dispatch.Locked, cotangents, residuals []*core.Tensor) []*core.Tensor {
	vjp := m.gradient
	vjp.prepare(l)
	given := make([]*core.Tensor, len(vjp.in))
	for i, place := range vjp.places {
		switch result := place - len(m.in); {
		case result < 0:
			given[i], residuals = residuals[0].Detach(), residuals[1:]
		case cotangents[result] == nil: // of an integer
			given[i] = l.Zeros(vjp.in[i])
		default:
			given[i] = cotangents[result]
		}
	}
	return vjp.launch(l, l.NewCall(l.Engine.TPU(), core.Arguments{}), given)
}

func refuseGradient(_, _ []*core.Tensor) []*core.Tensor {
	fault.Fail("no gradient flows through a StableHLO module that has not been given one; export its vjp(), and pass that to WithGradient")
	return nil
}
