package tensor_test

import (
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// nextLine is how an error names the line after its caller's.
func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d:", filepath.Base(file), line+1)
}

func TestDebugModeStopsAtTheFirstNaNOrInf(t *testing.T) {
	start(t, "mode", "debug")
	x := tensor.From([]float32{0, 1, 5}).RequireGrad()
	line := nextLine()
	wantError(t, func() { x.Log() }, line, "aten.log made 0 NaN and 1 Inf", "self  f32[3]  min 0, max 5, mean 2, 1 zero")
	wantError(t, func() { x.Detach().Clone().DivInPlace(x) }, "aten.div_.Tensor made 1 NaN", "self   f32[3]  min 0, max 5", "other  f32[3]")
	wantError(t, func() { tensor.Arange(-700.0, 1301).Sqrt() }, "made 700 NaN", "min -700, max 1300, mean 300, 1 zero")
	wantError(t, func() { x.Mul(1e5).Cast(tensor.Float16) }, "made 0 NaN and 2 Inf in f16[3]")
	wantError(t, func() { x.Slice(0, 0, 1).Var() }, "aten.var.dim made 1 NaN")
	wantError(t, func() { tensor.Complex(x, x).Reciprocal() }, "aten.reciprocal made")

	line = nextLine()
	y := x.Sqrt()
	wantError(t, y.Sum().Backward, line, "aten.sqrt, in this line's gradient,", "gradient  f32[3]  min 1", "result")
	if x.Grad() != nil {
		t.Error("a Backward that failed left a gradient")
	}
	y = tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor {
		line = nextLine()
		return x.Pow(0.25)
	}, x)
	wantError(t, y.Sum().Backward, line, "in this line's gradient")
}

func TestDebugModeLetsDeliberateInfinitiesThrough(t *testing.T) {
	start(t, "mode", "debug")
	x := tensor.Randn(2, 4, 4).RequireGrad()
	allowed, bias := tensor.Ones(4, 4).Tril(0).Cast(tensor.Bool), tensor.Full(math.Inf(-1), 4, 4).Triu(1)
	warnings := stderrOf(t, func() {
		for _, y := range []*tensor.Tensor{
			x.MaskedFill(allowed.Not(), math.Inf(-1)).Softmax(-1), tensor.Where(allowed, x, math.Inf(-1)).LogSumExp(-1), x.Add(bias).Softmax(-1),
			x.Clone().IndexPut(math.Inf(-1), 0, 0, 0).Softmax(-1), x.Add(bias.Cast(tensor.BFloat16).Mul(2)).LogSoftmax(-1).Select(-1, 0),
			nn.Attention(x, x, x, nil, true), nn.Attention(x, x, x, allowed.Tril(-1), false), nn.Attention(x, x, x, bias, false),
			// These divide by zero on the way, and then choose another result.
			x.Mul(0).Norm(2), x.Mul(0).Std(), tensor.Call("max_pool1d", x, 3, 1, 1)[0], x.ReLU().Prod(),
		} {
			if err := tensor.Try(y.Sum().Backward); err != nil {
				t.Error(err)
			}
		}
	})
	want(t, warnings, "")

	warnings = stderrOf(t, func() {
		for range 2 {
			x.Add(bias.Flip(1).Add(bias).Sub(1)).Softmax(-1)
		}
	})
	if strings.Count(warnings, "warning: ") != 1 || !strings.Contains(warnings, "aten.softmax.int made 16 NaN in f32[2,4,4] from infinite inputs") {
		t.Errorf("rows that are all masked gave %q", warnings)
	}
}

func TestALateErrorNamesItsLine(t *testing.T) {
	start(t, "mode", "fuse", "capacity", "1MiB")
	x := tensor.Randn(1, 4, 64, 64)
	line := nextLine()
	y := tensor.Call("conv2d", x, tensor.Randn(128, 4, 1, 1))[0]
	wantError(t, func() { y.Flip(1).Sum().Item() }, line, "out of HBM")
}
