package optim_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type tensors = []*tensor.Tensor

func TestASparseGradientHasEachRowsSumOnce(t *testing.T) {
	start(t, "strict")
	table := &nn.Embedding{Weight: tensor.Zeros(9, 1).RequireGrad(), Sparse: true}
	table.Forward(tensor.From([]int{7, 2, 7})).Mul(tensor.From([][]float64{{1}, {2}, {4}})).Sum().Backward()
	table.Forward(tensor.From([]int{0})).Sum().Backward()
	rows, values := table.Weight.SparseGrad()
	if got := fmt.Sprint(rows.Int64s(), values.Float64s(), table.Weight.Grad().Float64s()); got != "[0 2 7 7] [1 2 0 5] [1 0 2 0 0 0 0 5 0]" {
		t.Error(got)
	}
	if rows, _ = table.Weight.SparseGrad(); rows != nil {
		t.Error("Grad has left the gradient sparse")
	}
}

// A way is what happens between ZeroGrad and the end of Step.
type way func(table *nn.Embedding, opt optim.Optimizer) (step func(indices *tensor.Tensor))

func lookUp(table *nn.Embedding, indices *tensor.Tensor) *tensor.Tensor {
	return table.Forward(indices).Sin().Sum()
}

func plainly(between func(table *nn.Embedding, indices *tensor.Tensor)) way {
	return func(table *nn.Embedding, opt optim.Optimizer) func(*tensor.Tensor) {
		return func(indices *tensor.Tensor) {
			opt.ZeroGrad()
			lookUp(table, indices).Backward()
			between(table, indices)
			opt.Step()
		}
	}
}

func compiling(f func(indices *tensor.Tensor)) func(*tensor.Tensor) {
	compiled := tensor.Compile(func(in tensors) tensors { f(in[0]); return nil })
	return func(indices *tensor.Tensor) { compiled.Call(indices) }
}

var ways = map[string]way{
	"plain":      plainly(func(*nn.Embedding, *tensor.Tensor) {}),
	"twice":      plainly(func(e *nn.Embedding, i *tensor.Tensor) { lookUp(e, i.Div(2).Cast(tensor.Int32)).Backward() }),
	"then dense": plainly(func(e *nn.Embedding, _ *tensor.Tensor) { e.Weight.Cos().Sum().Backward() }),
	"tied":       plainly(func(e *nn.Embedding, i *tensor.Tensor) { lookUp(e, i).Add(e.Weight.Cos().Sum()).Backward() }),
	"many":       plainly(func(e *nn.Embedding, i *tensor.Tensor) { lookUp(e, i.Expand(9, 2, 4)).Backward() }),
	"clipped":    plainly(func(e *nn.Embedding, _ *tensor.Tensor) { optim.ClipNorm(nn.Parameters(e), 0.5) }),
	"moved":      plainly(func(e *nn.Embedding, _ *tensor.Tensor) { nn.To(e, "cpu"); nn.To(e, "tpu:0") }),
	"compiled": func(e *nn.Embedding, opt optim.Optimizer) func(*tensor.Tensor) {
		return compiling(plainly(func(*nn.Embedding, *tensor.Tensor) {})(e, opt))
	},
	"backward compiled": func(e *nn.Embedding, opt optim.Optimizer) func(*tensor.Tensor) {
		backward := compiling(func(i *tensor.Tensor) { lookUp(e, i).Backward() })
		return func(i *tensor.Tensor) { opt.ZeroGrad(); backward(i); backward(i.Flip(0)); opt.Step() }
	},
	"step compiled": func(e *nn.Embedding, opt optim.Optimizer) func(*tensor.Tensor) {
		step := compiling(func(*tensor.Tensor) { opt.Step() })
		return func(i *tensor.Tensor) { opt.ZeroGrad(); lookUp(e, i).Backward(); step(i) }
	},
}

func TestSparseGradientsTrainAsDenseOnes(t *testing.T) {
	optimisers := map[string]func(p tensors) optim.Optimizer{
		"SGD":      func(p tensors) optim.Optimizer { return optim.NewSGD(p, 0.1) },
		"Adagrad":  func(p tensors) optim.Optimizer { return optim.NewAdagrad(p, 0.1) },
		"row-wise": func(p tensors) optim.Optimizer { return optim.NewRowWiseAdagrad(p, 0.1) },
		"AdamW":    func(p tensors) optim.Optimizer { return optim.NewAdamW(p, 0.1) },
	}
	for _, mode := range []string{"debug", "fuse"} {
		start(t, mode)
		for name, newOptimiser := range optimisers {
			for how, way := range ways {
				trained := func(sparse bool) *tensor.Tensor {
					tensor.Seed(1)
					table := &nn.Embedding{Weight: tensor.Randn(30, 3).RequireGrad(), Sparse: sparse}
					step := way(table, newOptimiser(nn.Parameters(table)))
					for i := range 5 {
						step(tensor.From([][]int{{i, 7, 7, 29}, {2 * i, 7, 0, 3}}))
					}
					return table.Weight
				}
				if got, want := trained(true), trained(false); !got.AllClose(want, 1e-5, 1e-6) {
					t.Errorf("%s, %s, in %s: off by %g", name, how, mode, got.Sub(want).Abs().Max().Item())
				}
			}
		}
	}
}

// The expected values follow FBGEMM's exact row-wise Adagrad, which TorchRec uses.
func TestRowWiseAdagradDividesByTheRootOfEachRowsMeanSquare(t *testing.T) {
	start(t, "strict")
	p := tensor.Zeros(2, 2).RequireGrad()
	opt := optim.NewRowWiseAdagrad(tensors{p}, 1)
	p.Mul(tensor.From([][]float64{{1, 7}, {-2, 2}})).Sum().Backward()
	opt.Step()
	if want := tensor.From([][]float64{{-0.2, -1.4}, {1, -1}}); !p.AllClose(want, 1e-6, 0) {
		t.Errorf("got %v", p)
	}
}
