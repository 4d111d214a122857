package recompute_test

import (
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/dispatch/recompute"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

func checkpoint(f func(x *tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) *tensor.Tensor {
	ofHandles := func(h *dispatch.Handle) *dispatch.Handle { return (*dispatch.Handle)(f((*tensor.Tensor)(h))) }
	return (*tensor.Tensor)(recompute.Checkpoint(ofHandles, (*dispatch.Handle)(x)))
}

// The first run computes (3x)², whose derivative at 2 is 36.
func TestTheSecondRunGetsTheFirstRunsOperands(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		x, factor, runs := tensor.Full(2.0).RequireGrad(), tensor.Full(3.0), 0
		y := checkpoint(func(x *tensor.Tensor) *tensor.Tensor {
			runs++
			return x.Mul(factor).Square()
		}, x)
		factor = tensor.Full(100.0)
		y.Backward()
		dispatchtest.Want(t, []any{x.Grad().Item(), runs}, "[36 2]")
	})
}

func TestASecondRunThatComputesSomethingElseIsAnError(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		first := (*tensor.Tensor).Neg
		y := checkpoint(func(x *tensor.Tensor) *tensor.Tensor { return first(x).Square() }, tensor.Full(2.0).RequireGrad())
		first = func(x *tensor.Tensor) *tensor.Tensor { return x.Add(1) }
		dispatchtest.WantError(t, y.Backward, "would now compute differently")
	})
}

var policies = []tensor.Policy{{Save: []string{"a", "b"}}, {Offload: []string{"input", "a", "b"}}}

// Each function has the gradient that it has with no checkpoint.
func TestNoPolicyChangesAGradient(t *testing.T) {
	type step = func(*tensor.Tensor) *tensor.Tensor
	type wrapper = func(step) step
	functions := map[string]func(checkpointed wrapper) step{
		"a result that is saved before it is named": func(checkpointed wrapper) step {
			return checkpointed(func(x *tensor.Tensor) *tensor.Tensor { return x.Tanh().Named("a").Sin().Named("b").Exp() })
		},
		"views of one tensor, and the input": func(checkpointed wrapper) step {
			return checkpointed(func(x *tensor.Tensor) *tensor.Tensor {
				y := x.Named("a").Exp()
				return y.Select(0, 0).Named("a").Mul(y.T().Select(1, 1).Named("b")).Add(y.Sin())
			})
		},
		"a write after the name": func(checkpointed wrapper) step {
			return checkpointed(func(x *tensor.Tensor) *tensor.Tensor {
				y := x.Mul(2).Named("b")
				row := y.Select(0, 0).Named("a")
				y.AddInPlace(1)
				return row.Sin()
			})
		},
		"one checkpoint inside another": func(checkpointed wrapper) step {
			inner := checkpointed(func(x *tensor.Tensor) *tensor.Tensor { return x.Cos().Named("a").Sin().Named("b").Square() })
			return checkpointed(func(x *tensor.Tensor) *tensor.Tensor { return inner(x.Exp().Named("a")).Named("b").Sin() })
		},
		"a bounded dimension": func(checkpointed wrapper) step {
			f := checkpointed(func(x *tensor.Tensor) *tensor.Tensor { return x.Exp().Named("a").Softmax(1).Named("b").Square() })
			return func(x *tensor.Tensor) *tensor.Tensor { return f(x.Mul(1).Bound(1, 8)) }
		},
		"a gradient outside Compile": func(checkpointed wrapper) step {
			f := checkpointed(func(x *tensor.Tensor) *tensor.Tensor { return x.Exp().Named("a").Sin().Named("b").Square() })
			compiled := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{f(in[0])} })
			return func(x *tensor.Tensor) *tensor.Tensor { return compiled.Call(x)[0] }
		},
	}
	dispatchtest.InEachMode(t, func(t *testing.T) {
		gradient := func(f step) []float64 {
			x := tensor.Arange(6.0).Reshape(2, 3).Div(7).RequireGrad()
			for range 3 { // of which the last is a compiled function's replay
				f(x).Sum().Backward()
			}
			return x.Grad().Float64s()
		}
		for name, build := range functions {
			want := gradient(build(func(f step) step { return f }))
			for _, policy := range policies {
				got := gradient(build(func(f step) step {
					return func(x *tensor.Tensor) *tensor.Tensor { return tensor.CheckpointWith(policy, f, x) }
				}))
				if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-5 }) {
					t.Errorf("with %s, %+v gives %v, not %v", name, policy, got, want)
				}
			}
		}
	})
}

func TestAPolicyCannotBothSaveAndOffloadATensor(t *testing.T) {
	dispatchtest.Bind(t)
	policy := tensor.Policy{Save: []string{"a"}, Offload: []string{"a"}}
	dispatchtest.WantError(t, func() { tensor.CheckpointWith(policy, (*tensor.Tensor).Exp, tensor.Ones(1)) }, `both saves and offloads "a"`)
}
