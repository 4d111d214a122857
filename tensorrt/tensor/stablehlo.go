package tensor

import (
	"errors"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/custom"
)

// Export is one call of a compiled function as a StableHLO module, which JAX and XLA can run.
type Export struct {
	// Module is its text. Its function main is pure.
	Module string
	// Arguments are copies of what main took in this call: the function's own, the tensors that it
	// captured, and then the numbers that change from call to call, such as an optimiser's rate.
	Arguments []*Tensor
	// Results are what main gave: the function's own, and then the new value of each argument in Updates.
	Results []*Tensor
	// Updates lists, by their places in Arguments, those that the function changes in place.
	Updates []int
}

// Export calls the function, and returns that call as a module. If it has yet to be traced for
// these arguments, it is called for that first. It works on any backend, and fails at a graph break.
func (c *Compiled) Export(in ...*Tensor) Export {
	x := c.checked("Export").Export(handles(in))
	return Export{x.Module, wrapAll(x.Arguments), wrapAll(x.Results), x.Updates}
}

// StableHLO is a module from elsewhere, as an op. It runs only on the xla backend.
type StableHLO struct{ inner *custom.Module }

// ParseStableHLO takes a module's text, of up to 16 MiB, as JAX's Exported.mlir_module() gives it.
// Its function main must take and give tensors of fixed shapes. XLA checks the rest at the first call.
func ParseStableHLO(module string) (*StableHLO, error) {
	f, err := custom.NewModule(module)
	if err != nil {
		return nil, err
	}
	return &StableHLO{f}, nil
}

// WithGradient returns the module with a gradient, which is another module: that of JAX's Exported.vjp(). It takes
// the arguments and then a cotangent for each result, and gives a cotangent for each argument. A Pallas
// kernel has one if it is wrapped in jax.custom_vjp.
func (m *StableHLO) WithGradient(vjp *StableHLO) (*StableHLO, error) {
	if m == nil || m.inner == nil || vjp == nil || vjp.inner == nil {
		return nil, errors.New("the module or its gradient is nil or a zero value; make each with tensor.ParseStableHLO")
	}
	with, err := m.inner.WithGradient(vjp.inner)
	if err != nil {
		return nil, err
	}
	return &StableHLO{with}, nil
}

// Call runs the module as a launch of its own, which is cached like any. A gradient flows through it only
// if it is from [StableHLO.WithGradient].
func (m *StableHLO) Call(in ...*Tensor) []*Tensor {
	if m == nil || m.inner == nil {
		dispatch.Fail("Call", "the module is nil or a zero value; make one with tensor.ParseStableHLO")
	}
	return wrapAll(m.inner.Call(handles(in)))
}
