package ir_test

import (
	"math"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

// negation negates two neighbours among four elements, from a start that is a scalar, and frees its input.
func negation() *ir.Executable {
	stage := ir.Stage{
		Prim: ir.Copy, DType: ir.Float32, Loops: []int{2},
		Loads: []ir.Access{{Buffer: 0, Strides: []int{1}, Shifts: []ir.Shift{{From: 0, Stride: 1, Max: 2}}}},
		Code:  []ir.Instr{{Prim: ir.Param, DType: ir.Float32, Args: []int{0}}, {Prim: ir.Neg, DType: ir.Float32, Args: []int{0}}},
		Dest:  ir.Access{Buffer: ir.NoBuffer, Strides: []int{1}},
	}
	kernel := ir.Kernel{Stages: []ir.Stage{stage}, Reuses: ir.NoBuffer, Frees: []int{0}, Nodes: []int{0}}
	return &ir.Executable{Buffers: []ir.Type{f32(4), f32(2)}, Params: 1, Scalars: 1, Kernels: []ir.Kernel{kernel}, Outputs: []int{1}}
}

func TestCheckRefusesWhatCouldTouchOtherMemory(t *testing.T) {
	if err := negation().Check(); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		change func(x *ir.Executable, k *ir.Kernel, s *ir.Stage)
		want   string
	}{
		"a shift past the end":  {want: "load 0 is outside", change: func(_ *ir.Executable, _ *ir.Kernel, s *ir.Stage) { s.Loads[0].Shifts[0].Max = 3 }},
		"a missing scalar":      {want: "load 0 is outside", change: func(x *ir.Executable, _ *ir.Kernel, _ *ir.Stage) { x.Scalars = 0 }},
		"a negative stride":     {want: "load 0 is outside", change: func(_ *ir.Executable, _ *ir.Kernel, s *ir.Stage) { s.Loads[0].Strides[0] = -1 }},
		"an overflowing stride": {want: "load 0 is outside", change: func(_ *ir.Executable, _ *ir.Kernel, s *ir.Stage) { s.Loads[0].Shifts[0].Stride = math.MaxInt }},
		"reading its result":    {want: "load 0 is outside", change: func(_ *ir.Executable, _ *ir.Kernel, s *ir.Stage) { s.Loads[0].Buffer = 1 }},
		"a store past the end":  {want: "store is outside", change: func(_ *ir.Executable, _ *ir.Kernel, s *ir.Stage) { s.Dest.Base = 1 }},
		"a wider load":          {want: "instruction 0 is malformed", change: func(_ *ir.Executable, _ *ir.Kernel, s *ir.Stage) { s.Code[0].DType = ir.Float64 }},
		"a cycle":               {want: "reads a later one", change: func(_ *ir.Executable, _ *ir.Kernel, s *ir.Stage) { s.Code[1].Args[0] = 1 }},
		"a double free":         {want: "frees dead buffer 0", change: func(_ *ir.Executable, k *ir.Kernel, _ *ir.Stage) { k.Frees = []int{0, 0} }},
		"reusing another size":  {want: "of another size", change: func(_ *ir.Executable, k *ir.Kernel, _ *ir.Stage) { k.Reuses, k.Frees = 0, nil }},
		"a freed output":        {want: "not a live result", change: func(_ *ir.Executable, k *ir.Kernel, _ *ir.Stage) { k.Frees = []int{1} }},
		"a leak":                {want: "neither freed nor returned", change: func(x *ir.Executable, _ *ir.Kernel, _ *ir.Stage) { x.Outputs = nil }},
	} {
		x := negation()
		c.change(x, &x.Kernels[0], &x.Kernels[0].Stages[0])
		if err := x.Check(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestCheckRefusesWindowsThatCouldTouchOtherMemory(t *testing.T) {
	pooling := func(change func(s *ir.Stage)) error {
		pool := &ir.Pool{Input: []int{2, 4}, Windows: []int{2, 2}, Size: []int{2}, Stride: []int{2}, Dilation: []int{1}, Padding: []int{0}, Spread: []int{1}}
		stage := ir.Stage{Prim: ir.PoolMax, DType: ir.Float32, Loops: []int{2, 2}, Pool: pool, Loads: []ir.Access{{Strides: []int{4, 1}}}}
		change(&stage)
		kernel := ir.Kernel{Stages: []ir.Stage{stage}, Reuses: ir.NoBuffer, Nodes: []int{0}}
		return (&ir.Executable{Buffers: []ir.Type{f32(2, 4), f32(2, 2)}, Params: 1, Kernels: []ir.Kernel{kernel}, Outputs: []int{1}}).Check()
	}
	if err := pooling(func(*ir.Stage) {}); err != nil {
		t.Fatal(err)
	}
	for name, change := range map[string]func(s *ir.Stage){
		"no windows":        func(s *ir.Stage) { s.Pool = nil },
		"a longer input":    func(s *ir.Stage) { s.Pool.Input[1] = 5 },
		"more windows":      func(s *ir.Stage) { s.Pool.Windows[1], s.Loops[1] = 3, 3 },
		"other planes":      func(s *ir.Stage) { s.Pool.Windows, s.Loops = []int{4, 1}, []int{4, 1} },
		"no stride":         func(s *ir.Stage) { s.Pool.Stride[0] = 0 },
		"a spread maximum":  func(s *ir.Stage) { s.Pool.Stride[0], s.Pool.Spread[0] = 1, 2 },
		"a wider result":    func(s *ir.Stage) { s.Prim = ir.PoolArgMax },
		"a missing operand": func(s *ir.Stage) { s.Prim = ir.PoolScatter },
		"huge padding":      func(s *ir.Stage) { s.Pool.Padding[0] = math.MaxInt },
	} {
		if pooling(change) == nil {
			t.Errorf("%s passes", name)
		}
	}
}

func TestCheckRefusesRaggedProductsThatCouldTouchOtherMemory(t *testing.T) {
	product := func() *ir.Executable {
		stage := ir.Stage{Prim: ir.RaggedDot, DType: ir.Float32, Loops: []int{2, 3, 4, 5}, Share: 1, Loads: []ir.Access{
			{Buffer: 0, Strides: []int{0, 5, 0, 1}}, {Buffer: 1, Strides: []int{20, 0, 1, 4}}, {Buffer: 2, Strides: []int{1, 0, 0, 0}},
		}}
		kernel := ir.Kernel{Stages: []ir.Stage{stage}, Reuses: ir.NoBuffer, Nodes: []int{0}}
		buffers := []ir.Type{f32(3, 5), f32(2, 5, 4), {DType: ir.Int32, Dims: []int{2}}, f32(3, 4)}
		return &ir.Executable{Buffers: buffers, Params: 3, Kernels: []ir.Kernel{kernel}, Outputs: []int{3}}
	}
	if err := product().Check(); err != nil {
		t.Fatal(err)
	}
	for name, change := range map[string]func(x *ir.Executable, s *ir.Stage){
		"too few ends":    func(x *ir.Executable, _ *ir.Stage) { x.Buffers[2].Dims[0] = 1 },
		"narrow ends":     func(x *ir.Executable, _ *ir.Stage) { x.Buffers[2].DType = ir.Int8 },
		"no ends":         func(_ *ir.Executable, s *ir.Stage) { s.Loads = s.Loads[:2] },
		"too few loops":   func(_ *ir.Executable, s *ir.Stage) { s.Loops = s.Loops[1:] },
		"a larger result": func(_ *ir.Executable, s *ir.Stage) { s.Prim = ir.RaggedContract },
		"no share":        func(_ *ir.Executable, s *ir.Stage) { s.Share = 0 },
	} {
		x := product()
		change(x, &x.Kernels[0].Stages[0])
		if x.Check() == nil {
			t.Errorf("%s passes", name)
		}
	}
}
