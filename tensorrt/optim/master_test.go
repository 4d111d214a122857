package optim_test

import (
	"testing"

	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

var smallSteps = map[string]func(p *tensor.Tensor, noMaster bool) optim.Optimizer{
	"SGD": func(p *tensor.Tensor, noMaster bool) optim.Optimizer {
		o := optim.NewSGD([]*tensor.Tensor{p}, 1e-4)
		o.NoMaster = noMaster
		return o
	},
	"AdamW": func(p *tensor.Tensor, noMaster bool) optim.Optimizer {
		o := optim.NewAdamW([]*tensor.Tensor{p}, 1e-4)
		o.NoMaster = noMaster
		return o
	},
}

// push takes steps with a gradient of 1, which every dtype holds.
func push(o optim.Optimizer, p *tensor.Tensor, steps int) {
	for range steps {
		o.ZeroGrad()
		p.Sum().Backward()
		o.Step()
	}
}

// The Float32 optimiser, which the Python tests hold to PyTorch's, is the judge.
func TestA16BitParameterFollowsAFloat32One(t *testing.T) {
	for name, fresh := range smallSteps {
		for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float16} {
			start(t, "fuse")
			first := tensor.Rand(64).Add(1).Cast(dtype)
			trained := func(dtype tensor.DType, noMaster bool) *tensor.Tensor {
				p := first.Cast(dtype).Clone().RequireGrad()
				push(fresh(p, noMaster), p, 100)
				return p
			}
			got, want := trained(dtype, false), trained(tensor.Float32, false).Cast(dtype)
			if !got.AllClose(want, 0, 0) || got.Lt(first).All().Item() != 1 {
				t.Errorf("%s took %v to %v, and not %v", name, first, got, want)
			}
			if stuck := trained(dtype, true); !stuck.AllClose(first, 0, 0) {
				t.Errorf("%s without a master copy took %v to %v", name, first, stuck)
			}
		}
	}
}

func TestAMasterCopyFollowsAParameterThatIsChanged(t *testing.T) {
	for name, fresh := range smallSteps {
		start(t, "strict")
		p := tensor.Ones(2).Cast(tensor.BFloat16).RequireGrad()
		o := fresh(p, false)
		push(o, p, 3)
		tensor.NoGrad(func() { p.IndexPut(8, 0) })
		push(o, p, 1)
		if master := o.StateDict()["state.0.master"].Float64s(); p.Float64s()[0] != 8 || master[0] < 7.999 || master[1] > 1-3.9e-4 {
			t.Errorf("%s left %v, and the copy %v", name, p, master)
		}
	}
}

func TestAStateLoadsWithOrWithoutMasterCopies(t *testing.T) {
	for name, fresh := range smallSteps {
		for _, from := range []bool{false, true} {
			for _, to := range []bool{false, true} {
				start(t, "strict")
				p := tensor.Ones(2).Cast(tensor.BFloat16).RequireGrad()
				first, second := fresh(p, from), fresh(p, to)
				push(first, p, 2)
				err := second.LoadStateDict(first.StateDict())
				push(second, p, 1)
				if state := second.StateDict(); err != nil || state["steps"].Item() != 3 || (state["state.0.master"] == nil) != to {
					t.Errorf("%s, from NoMaster %v to %v: %v, and %v", name, from, to, err, state)
				}
			}
		}
	}
}

func TestStatesInDTypesOfTheirOwn(t *testing.T) {
	start(t, "fuse")
	for _, c := range []struct{ parameter, mean, squares tensor.DType }{
		{tensor.Float32, tensor.BFloat16, tensor.Float32},
		{tensor.BFloat16, tensor.Float32, tensor.Float32},
	} {
		p, grad := tensor.Ones(5).Cast(c.parameter).RequireGrad(), tensor.Randn(5).Cast(c.parameter)
		opt := optim.NewAdam([]*tensor.Tensor{p}, 0.125)
		opt.NoMaster, opt.StateDTypes = true, map[string]tensor.DType{"exp_avg": c.mean, "exp_avg_sq": c.squares}
		step := tensor.Compile(func([]*tensor.Tensor) []*tensor.Tensor {
			opt.ZeroGrad()
			p.Mul(grad).Sum().Backward()
			opt.Step()
			return nil
		})
		for range 3 {
			step.Call()
		}
		if err := opt.LoadStateDict(opt.StateDict()); err != nil {
			t.Fatal(err)
		}
		// Under a constant gradient each of Adam's steps is the rate, and its mean is 1 - 0.9³ of the gradient.
		mean, squares := opt.StateDict()["state.0.exp_avg"], opt.StateDict()["state.0.exp_avg_sq"]
		if mean.DType() != c.mean || squares.DType() != c.squares || !p.AllClose(grad.Sign().Mul(-0.375).Add(1), 0x1p-7, 0) ||
			!mean.Cast(tensor.Float32).AllClose(grad.Cast(tensor.Float32).Mul(0.271), 0x1p-7, 0) {
			t.Errorf("with %v: the parameter is %v, and the states %v and %v", c, p, mean, squares)
		}
		opt.StateDTypes["mu"] = tensor.BFloat16
		if err := tensor.Try(func() { step.Call() }); err == nil {
			t.Error("a state that does not exist was accepted")
		}
	}
}
