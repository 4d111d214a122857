package custom_test

import (
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/custom"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

type handles = []*dispatch.Handle

func tensorOf(h *dispatch.Handle) *tensor.Tensor { return (*tensor.Tensor)(h) }

func handleOf(t *tensor.Tensor) *dispatch.Handle { return (*dispatch.Handle)(t) }

// rowSums adds up a [2, 4] input along its rows, in blocks of two.
func rowSums() *custom.Kernel {
	byRow := custom.Block{Shape: []int{1}, Index: func(at []int) []int { return at[:1] }}
	return &custom.Kernel{
		Name: "sums", Grid: []int{2, 2},
		In:   []custom.Block{{Shape: []int{1, 2}}},
		Out:  []custom.Output{{Type: ir.Type{Dims: []int{2}}, Block: byRow}},
		Body: func(_, in, out, _ handles) { tensorOf(out[0]).AddInPlace(tensorOf(in[0]).Sum(1)) },
	}
}

func TestAKernelAccumulatesOverARunOfSteps(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		x, k := tensor.Arange(8.0).Reshape(2, 4).Clone().RequireGrad(), rowSums()
		k.Grad = func(_, _, g handles) handles { return handles{handleOf(tensorOf(g[0]).Unsqueeze(1).Expand(2, 4))} }
		y := tensorOf(k.Call(handles{handleOf(x)})[0])
		dispatchtest.Want(t, y.Float32s(), "[6 22]")
		y.Mul(tensor.From([]float32{1, 2})).Sum().Backward()
		dispatchtest.Want(t, x.Grad().Float32s(), "[1 1 1 1 2 2 2 2]")

		k.Skip = func(at []int) bool { return at[0] == 1 && at[1] == 0 }
		dispatchtest.Want(t, tensorOf(k.Call(handles{handleOf(x)})[0]).Float32s(), "[6 13]")
	})
}

func TestAKernelsStepsAreChecked(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	x := handles{handleOf(tensor.Ones(2, 4))}
	for message, index := range map[string]func(at []int) []int{
		"is out of turn":   func(at []int) []int { return at[1:] },
		"is out of bounds": func([]int) []int { return []int{2} },
		"needs 1 numbers":  func(at []int) []int { return at },
	} {
		k := rowSums()
		k.Out[0].Index = index
		dispatchtest.WantError(t, func() { k.Call(x) }, message)
	}
}

// The function is x³, so at 2 its derivatives are 12 and 12.
func TestAFunctionsBackwardCanBeDifferentiated(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		f := &custom.FunctionCall{Name: "cube"}
		f.Forward = func(in handles) handles {
			f.Save(in)
			return handles{handleOf(tensorOf(in[0]).Pow(3))}
		}
		f.Backward = func(g handles) handles {
			return handles{handleOf(tensorOf(f.Saved()[0]).Square().Mul(3).Mul(tensorOf(g[0])))}
		}
		x := tensor.Full(2.0).RequireGrad()
		first := tensor.Gradients(tensorOf(f.Run(handles{handleOf(x)})[0]), x)[0]
		dispatchtest.Want(t, []float64{first.Item(), tensor.Gradients(first, x)[0].Item()}, "[12 12]")
		dispatchtest.WantError(t, func() { f.Saved() }, "only inside the function's Backward")
	})
}
