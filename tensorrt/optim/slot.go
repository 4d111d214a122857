package optim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A slot is what is remembered of one parameter, once it has had a gradient.
type slot struct {
	steps   int
	tensors map[string]*tensor.Tensor `nn:""`
	// dtype and device are those of the tensors. With hasMaster, the dtype is wider than the parameter's.
	dtype     tensor.DType
	device    string
	hasMaster bool
	// otherDTypes is the optimiser's StateDTypes, as the tensors now follow it.
	otherDTypes map[string]tensor.DType
	// traced counts its steps in the trace with that ID.
	trace, traced int
}

// The names in a state dict of a parameter's count of steps, and of its Float32 copy.
const (
	stepName   = "step"
	masterName = "master"
)

// follow converts the slot's tensors if the parameter has been cast or moved, or the optimiser's settings have changed.
func (s *slot) follow(p *tensor.Tensor, b *Base) {
	dtype := tensor.DType(handle(p).Type("Step").DType)
	s.hasMaster = !b.NoMaster && (dtype == tensor.BFloat16 || dtype == tensor.Float16)
	if s.hasMaster {
		dtype = tensor.Float32
	} else if master := s.tensors[masterName]; master != nil {
		master.Free()
		delete(s.tensors, masterName)
	}
	if dtype == s.dtype && p.Device() == s.device && maps.Equal(s.otherDTypes, b.StateDTypes) {
		return
	}
	next := slot{dtype: dtype, otherDTypes: maps.Clone(b.StateDTypes)}
	for _, name := range slices.Sorted(maps.Keys(s.tensors)) {
		dispatch.Convert("Step", []*dispatch.Handle{handle(s.tensors[name])}, ir.DType(next.dtypeOf(name)), p.Device())
	}
	s.dtype, s.otherDTypes, s.device = dtype, next.otherDTypes, p.Device()
}

func (s *slot) dtypeOf(state string) tensor.DType { return cmp.Or(s.otherDTypes[state], s.dtype) }

// noteTraced counts a step in a trace, and returns how many came before it there. The trace 0 is none.
func (s *slot) noteTraced(trace int) (earlier int) {
	if trace == 0 || trace != s.trace {
		s.trace, s.traced = trace, 0
	}
	s.traced++
	return s.traced - 1
}

// tensor returns one of the slot's, which it makes if need be. A compiled function captures it, and does not make it again.
func (s *slot) tensor(declared State, parameter *tensor.Tensor) *tensor.Tensor {
	if s.tensors[declared.Name] == nil {
		if s.tensors == nil {
			s.tensors = map[string]*tensor.Tensor{}
		}
		trace.Untraced(func() { s.tensors[declared.Name] = declared.initial(parameter, s.dtypeOf(declared.Name)).Keep() })
		inspect.OptimiserState(handle(s.tensors[declared.Name]))
	}
	return s.tensors[declared.Name]
}

// initial returns the state's first value. In the parameter's shape, it lies on a mesh as the parameter does.
func (s State) initial(parameter *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	options := tensor.Kw{"dtype": dtype}
	for _, dim := range s.reduced(parameter) {
		parameter = tensor.CallAs("State", "zeros_like", parameter)[0].Sum(dim).Unsqueeze(dim)
	}
	switch {
	case s.Shape != nil:
		return tensor.CallAs("State", "new_full", parameter, s.Shape(parameter.Shape()), s.Fill, options)[0]
	case s.Fill != 0:
		return tensor.CallAs("State", "full_like", parameter, s.Fill, options)[0]
	}
	return tensor.CallAs("State", "zeros_like", parameter, options)[0]
}

func (s State) shapeFor(parameter *tensor.Tensor) []int {
	if s.Shape != nil {
		return s.Shape(parameter.Shape())
	}
	shape := parameter.Shape()
	for _, dim := range s.reduced(parameter) {
		shape[dim] = 1
	}
	return shape
}

// reduced returns those of Reduces that the parameter has, counted from the first.
func (s State) reduced(parameter *tensor.Tensor) (dims []int) {
	rank := len(parameter.Shape())
	for _, dim := range s.Reduces {
		if -rank <= dim && dim < rank {
			dims = append(dims, (dim+rank)%rank)
		}
	}
	return dims
}
