package profiler_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// modelled runs f on two tensors that are already on the device, and waits once.
func modelled(t *testing.T, make func() (a, b *tensor.Tensor), f func(a, b *tensor.Tensor) *tensor.Tensor) profiler.Modelled {
	var a, b *tensor.Tensor
	runCell(t, "[1]", func() {
		a, b = make()
		a, b = variable(t, "a", a), variable(t, "b", b)
	})
	runCell(t, "[2]", func() {
		variable(t, "c", f(a, b))
		tpu.Synchronize()
	})
	return profiler.ProfileOfRun(0, 0).Modelled
}

func zeros(d tensor.DType, a, b []int) func() (a, b *tensor.Tensor) {
	return func() (_, _ *tensor.Tensor) { return tensor.Zeros(a...).Cast(d), tensor.Zeros(b...).Cast(d) }
}

func TestFLOPsAndBytes(t *testing.T) {
	type operand = *tensor.Tensor
	for _, c := range []struct {
		name          string
		a, b          []int
		f             func(a, b operand) operand
		matrix, bytes float64
		bound         string
	}{
		{"matmul", []int{4096, 8192}, []int{8192, 4096}, operand.MatMul, 2 * 4096 * 8192 * 4096, 4 * (2*4096*8192 + 4096*4096), "compute"},
		{"batched", []int{8, 128, 256}, []int{8, 256, 128}, operand.MatMul, 8 * 2 * 128 * 256 * 128, 8 * 4 * (2*128*256 + 128*128), "memory"},
		{"padded", []int{8, 100}, []int{8, 100}, func(a, b operand) operand { return a.Add(b) }, 0, 3 * 4 * 8 * 128, "memory"},
		{"read twice", []int{8, 128}, nil, func(a, _ operand) operand { return a.Mul(a) }, 0, 2 * 4 * 8 * 128, "memory"},
		{"broadcast", []int{1024, 128}, []int{128}, func(a, b operand) operand { return a.Add(b) }, 0, 4 * (2*1024*128 + 128), "memory"},
		{"slice", []int{1 << 20, 128}, nil, func(a, _ operand) operand { return tensor.Call("aten.narrow.default", a, 0, 0, 8)[0].Neg() }, 0, 2 * 4 * 8 * 128, "memory"},
		{"convolution", []int{8, 128, 34, 34}, []int{128, 128, 3, 3}, func(a, b operand) operand { return tensor.Call("aten.conv2d.default", a, b)[0] },
			2 * 8 * 128 * 32 * 32 * 128 * 9, 4 * (8*128*34*34 + 128*128*9 + 8*128*32*32), "compute"}, // which fills half of the matrix unit
	} {
		newSession(t, "backend", "dry")
		if m := modelled(t, zeros(tensor.Float32, c.a, c.b), c.f); m.MatrixFLOPs != c.matrix || m.Bytes != c.bytes || m.Bound != c.bound {
			t.Errorf("%s: %+v, want %v FLOPs on the matrix unit, %v bytes, and bound by %s", c.name, m.Cost, c.matrix, c.bytes, c.bound)
		}
	}
}

func TestPassesCostTimeAndNoModelFLOPs(t *testing.T) {
	square := []int{8192, 8192}
	for precision, passes := range map[string]float64{"medium": 1, "high": 3, "highest": 6} {
		newSession(t, "backend", "dry", "precision", precision)
		m := modelled(t, zeros(tensor.Float32, square, square), (*tensor.Tensor).MatMul)
		atPeak := passes * 2 * 8192 * 8192 * 8192 / m.Roofline.PeakFLOPs
		wantNear(t, "time at "+precision, m.ModelledSeconds, atPeak/m.Roofline.ComputeEfficiency+cost.Fitted.KernelStart+cost.Fitted.PipelineFill)
		wantNear(t, "MFU at "+precision, m.MFU, atPeak/passes/m.ModelledSeconds)
	}
}

// A training step takes 6 FLOPs for each weight and sample, less 2 in the first layer, whose input has no gradient.
func TestATrainingStepHasTheUsualFLOPs(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		newSession(t, "backend", "dry", "mode", mode)
		step := stepOf(nn.Sequential{nn.NewLinear(512, 1024), nn.ReLU{}, nn.NewLinear(1024, 256)}, tensor.Randn(64, 512))
		runCell(t, "[1]", step)
		wantNear(t, mode, profiler.ProfileOfRun(0, 0).Modelled.MatrixFLOPs, 64*(4*512*1024+6*1024*256))
	}
}

func TestAPendingTensorIsPredictedAndNotRun(t *testing.T) {
	newSession(t, "mode", "fuse")
	var x *tensor.Tensor
	runCell(t, "[1]", func() { x = variable(t, "x", tensor.Ones(128, 128)) })
	state := func() string {
		h, c := profiler.HBMAfterGC(), profiler.CacheAfterCompiles()
		return fmt.Sprint(h.LiveBytes, h.PeakBytes, c.Compiles, c.Hits, len(c.Misses), profiler.GraphAfterCompiles().Executables)
	}
	var pending profiler.Program
	runCell(t, "[2]", func() {
		h := x.MatMul(x)
		variable(t, "y", h.Tanh().Add(h))
		before, ok := state(), false
		if pending, ok = profiler.PreviewTensor("y"); !ok || state() != before {
			t.Fatalf("pending: %v; looking changed %s to %s", ok, before, state())
		}
	})
	var calls []string
	for _, c := range pending.Calls {
		calls = append(calls, fmt.Sprint(c.Name, c.Inputs, c.Reads, c.Kernels))
	}
	if got := strings.Join(calls, "; "); got != "matmul[] [0] [1]; tanh[0] [] [1]; add.Tensor[0 1] [] [1]" {
		t.Errorf("the ops before fusion are %s", got)
	}
	if ran := profiler.GraphAfterCompiles().Programs[0]; ran.Key != pending.Key || ran.Cost != pending.Cost || pending.Cost.MatrixFLOPs != 2<<21 {
		t.Errorf("predicted %s at %+v, and ran %s at %+v", pending.Key, pending.Cost, ran.Key, ran.Cost)
	}
	if _, ok := profiler.PreviewTensor("y"); ok {
		t.Error("a computed tensor is still pending")
	}
}

func TestAStepsPartsAndRowsAddUpWhileCollectivesOverlap(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		newSession(t, "backend", "dry", "mode", mode, "devices", "4")
		mesh := dist.NewMesh(dist.Axis{Name: "fsdp", Size: 4})
		net := nn.Sequential{nn.NewLinear(2048, 2048), nn.ReLU{}, nn.NewLinear(2048, 2048)}
		mesh.FSDP(net, "fsdp")
		step := stepOf(net, mesh.Distribute(tensor.Randn(1<<15, 2048), dist.Shard(0)))
		runCell(t, "[1]", step)
		runCell(t, "[2]", step)

		p := profiler.ProfileOfRun(0, 0)
		m, ofOps, ofCollectives := p.Modelled, 0.0, 0.0
		for _, row := range p.Ops {
			ofOps += row.ModelledSeconds
		}
		for _, c := range profiler.MeshAfterGC().Collectives {
			ofCollectives += c.ModelledSeconds
		}
		wantNear(t, mode+": the parts", m.Parts.Matmuls+m.Parts.Elementwise+m.Parts.Collectives, m.ModelledSeconds)
		wantNear(t, mode+": the ops", ofOps, m.ModelledSeconds)
		wantNear(t, mode+": the collectives", ofCollectives, m.LinkSeconds+m.HiddenSeconds)
		if m.HiddenSeconds == 0 || m.Range.Low >= m.ModelledSeconds || m.Range.High <= m.ModelledSeconds {
			t.Errorf("%s: %+v in %+v", mode, m.Estimate, m.Range)
		}
		if text := p.Document().Text(0); !strings.Contains(text, "in exposed collectives. A real chip is likely to take from") {
			t.Errorf("%s: the report is\n%s", mode, text)
		}
	}
}
