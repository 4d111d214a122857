package tensor_test

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type layer = func(x *tensor.Tensor) *tensor.Tensor

// A changing function comes with what changes it between its calls.
type changing func() (f layer, change func())

// gradientThrough applies a function three times, and changes it after each.
func gradientThrough(fresh changing, apply func(f layer, x *tensor.Tensor) *tensor.Tensor) []float32 {
	tensor.Seed(1)
	f, change := fresh()
	x := tensor.Randn(1, 4, 4).RequireGrad()
	y := x
	for range 3 {
		y = apply(f, y)
		change()
	}
	y.Square().Sum().Backward()
	return x.Grad().Float32s()
}

func directly(f layer, x *tensor.Tensor) *tensor.Tensor { return f(x) }

func nested(f layer, x *tensor.Tensor) *tensor.Tensor {
	return tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor { return tensor.Checkpoint(f, x.Neg().Neg()) }, x)
}

func TestACheckpointsGradientIgnoresLaterAssignments(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		for name, fresh := range map[string]changing{
			"a number": func() (layer, func()) {
				scale := 1.0
				return func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(scale).Sin() }, func() { scale++ }
			},
			"a freed tensor": func() (layer, func()) {
				bias := tensor.Randn(4)
				return func(x *tensor.Tensor) *tensor.Tensor { return x.Add(bias).Sin() }, func() { bias.Free(); bias = tensor.Randn(4) }
			},
			"an index": func() (layer, func()) {
				table, row := tensor.Randn(4, 4), 0
				return func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(table.Index(row)).Sin() }, func() { row++ }
			},
			"a list of dimensions": func() (layer, func()) {
				dims := []int{1}
				return func(x *tensor.Tensor) *tensor.Tensor { return x.Flip(dims...).Sin() }, func() { dims[0] = 3 - dims[0] }
			},
			"a layer": func() (layer, func()) {
				block := nn.NewTransformerBlock(4, 2, 8)
				return func(x *tensor.Tensor) *tensor.Tensor { return block.Forward(x) }, func() { block = nn.NewTransformerBlock(4, 2, 8) }
			},
			"a rate of dropout": func() (layer, func()) {
				d := nn.NewDropout(0.1)
				return func(x *tensor.Tensor) *tensor.Tensor { return d.Forward(x).Sin() }, func() { d.P += 0.2 }
			},
			"its own input": func() (layer, func()) {
				var h *tensor.Tensor
				return func(x *tensor.Tensor) *tensor.Tensor {
					if h == nil {
						h = x
					}
					return x.Add(h).Sin()
				}, func() {}
			},
			"running statistics": func() (layer, func()) { return nn.NewBatchNorm(4).Forward, func() {} },
			"a cache": func() (layer, func()) {
				var table *tensor.Tensor
				return func(x *tensor.Tensor) *tensor.Tensor {
					if table == nil {
						table = tensor.Arange(4).Add(1).MulInPlace(2)
					}
					return x.Mul(table).Sin()
				}, func() {}
			},
			"data, a kernel and writes": func() (layer, func()) {
				return func(x *tensor.Tensor) *tensor.Tensor {
					y := x.Mul(tensor.From([]float32{1, 2, 3, 4}).MulInPlace(2)).IndexPut(1, 0, tensor.From([]int{2}))
					return nn.FlashAttention(y, y, x, true).To("cpu").To("tpu:0").Sin()
				}, func() {}
			},
		} {
			want := gradientThrough(fresh, directly)
			for _, apply := range []func(layer, *tensor.Tensor) *tensor.Tensor{tensor.Checkpoint, nested} {
				if got := gradientThrough(fresh, apply); !slices.Equal(got, want) {
					t.Errorf("%s: the gradient is %v, not %v", name, got, want)
				}
			}
		}
	})
}

func TestACheckpointRefusesWhatItCannotRepeat(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		for _, fresh := range []changing{
			func() (layer, func()) {
				act := (*tensor.Tensor).Sin
				return func(x *tensor.Tensor) *tensor.Tensor { return act(x).Sin() }, func() { act = (*tensor.Tensor).Cos }
			},
			func() (layer, func()) {
				bias := tensor.Ones(4)
				return func(x *tensor.Tensor) *tensor.Tensor { return x.Add(bias).Sin() }, func() { bias.AddInPlace(1) }
			},
			func() (layer, func()) {
				data := []float32{1}
				return func(x *tensor.Tensor) *tensor.Tensor { return x.Add(tensor.From(data)).Sin() }, func() { data[0]++ }
			},
			func() (layer, func()) {
				count := tensor.Zeros()
				return func(x *tensor.Tensor) *tensor.Tensor { return x.Add(count.AddInPlace(1)).Sin() }, func() {}
			},
			func() (layer, func()) {
				pick := 0
				return func(x *tensor.Tensor) *tensor.Tensor { return tensors{x.Neg(), x.Add(1)}[pick].Sin() }, func() { pick = 1 }
			},
		} {
			wantError(t, func() { gradientThrough(fresh, tensor.Checkpoint) }, "would now compute differently")
			wantError(t, func() { gradientThrough(fresh, nested) }, "would now compute differently")
		}
	})
}
