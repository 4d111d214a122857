package checkpoint_test

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/data"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A training has each kind of state: running statistics, random numbers, two optimisers, and a rate that is changed by hand.
type training struct {
	net    nn.Sequential
	adam   *optim.Adam
	sgd    *optim.SGD
	step   func(...*tensor.Tensor) []*tensor.Tensor
	losses []float64
}

func newTraining(width int, compiled bool) *training {
	r := &training{net: nn.Sequential{nn.NewLinear(2, width), nn.NewBatchNorm(width), nn.NewDropout(0.3), nn.NewLinear(width, 1)}}
	r.adam, r.sgd = optim.NewAdamW(nn.Parameters(r.net[:2]), 0.05), optim.NewSGD(nn.Parameters(r.net[2:]), 0.05)
	r.adam.Schedule, r.sgd.Momentum = optim.Warmup(2, optim.Cosine(10, 0.1)), 0.9
	step := func(in []*tensor.Tensor) []*tensor.Tensor {
		nn.ZeroGrad(r.net)
		loss := r.net.Forward(in[0]).Sub(in[1]).Pow(2).Mean()
		loss.Backward()
		r.adam.Step()
		r.sgd.Step()
		return []*tensor.Tensor{loss.Detach()}
	}
	r.step = func(in ...*tensor.Tensor) []*tensor.Tensor { return step(in) }
	if compiled {
		r.step = tensor.Compile(step).Call
	}
	return r
}

func (r *training) epochs(count int) {
	inputs := tensor.Linspace(-1, 1, 24).Reshape(12, 2)
	for range count {
		for x, y := range data.ShuffledBatches(4, inputs, inputs.Sum(1).Unsqueeze(1).Sin()) {
			r.losses = append(r.losses, r.step(x, y)[0].Item())
		}
		r.sgd.LR *= 0.7
	}
}

func (r *training) state() tensors {
	all := nn.StateDict(r.net)
	maps.Copy(all, r.adam.StateDict())
	all["rates"] = tensor.From([]float64{r.adam.Rate(), r.sgd.Rate()})
	return all
}

func TestARunGoesOnExactly(t *testing.T) {
	for _, compiled := range []bool{false, true} {
		start(t)
		path, whole := filepath.Join(t.TempDir(), "run.safetensors"), newTraining(3, compiled)
		tensor.Seed(-7)
		whole.epochs(2)
		check(t, checkpoint.SaveRun(path, 2, whole.net, whole.adam, whole.sgd))
		whole.losses = nil
		whole.epochs(2)
		want := describe(whole.state())

		start(t, "mode", "fuse")
		resumed := newTraining(3, compiled)
		for range 2 { // the second time, it goes back
			step, err := checkpoint.LoadRun(path, resumed.net, resumed.adam, resumed.sgd)
			check(t, err)
			resumed.losses = nil
			resumed.epochs(2)
			if step != 2 || !slices.Equal(resumed.losses, whole.losses) || describe(resumed.state()) != want {
				t.Errorf("from step %d the losses are %v, want %v", step, resumed.losses, whole.losses)
			}
		}
	}
}

// The sample was saved after two epochs from seed 1. The release that saved it goes on to these
// losses. They draw no random numbers, since that release had another generator.
func TestVersion1OfTheFormat(t *testing.T) {
	start(t, "precision", "highest")
	r := newTraining(3, false)
	step, err := checkpoint.LoadRun("testdata/run-v1.safetensors", r.net, r.adam, r.sgd)
	check(t, err)
	if got := dispatch.Random(); got.Seed != 1 || got.Draws != 8 {
		t.Errorf("the state of the random numbers is %+v", got)
	}
	r.net[2].(*nn.Dropout).P = 0
	x := tensor.Linspace(-1, 1, 24).Reshape(12, 2)
	for range 3 {
		r.losses = append(r.losses, r.step(x, x.Sum(1).Unsqueeze(1).Sin())[0].Item())
	}
	want := []float64{0.038218412548303604, 0.04695158824324608, 0.1183847188949585}
	if step != 2 || tensor.From(r.losses).Sub(tensor.From(want)).Abs().Sum().Item() > 1e-5 {
		t.Errorf("from step %d the losses are %v, want %v", step, r.losses, want)
	}
}

// The sample has bf16 parameters and moments, and no f32 master copies. It was saved after three
// steps, and its run went on to these losses. With master copies, later steps round otherwise.
func TestVersion1WithBFloat16Parameters(t *testing.T) {
	start(t)
	const path = "testdata/run-v1-bf16.safetensors"
	linear := func(in, out int) *nn.Linear {
		zeros := func(shape ...int) *tensor.Tensor { return tensor.Zeros(shape...).Cast(tensor.BFloat16).RequireGrad() }
		return &nn.Linear{Weight: zeros(out, in), Bias: zeros(out)}
	}
	net := nn.Sequential{linear(2, 3), linear(3, 1)}
	adam, sgd := optim.NewAdamW(nn.Parameters(net[:1]), 1), optim.NewSGD(nn.Parameters(net[1:]), 1)
	x := tensor.Linspace(-1, 1, 8).Reshape(4, 2).Cast(tensor.BFloat16)
	for range 2 { // the second time, the optimisers have state of their own
		step, err := checkpoint.LoadRun(path, net, adam, sgd)
		check(t, err)
		if step != 3 || adam.LR != 0.05 || sgd.Momentum != 0.9 {
			t.Fatalf("the step is %d, Adam's rate %v and the momentum %v", step, adam.LR, sgd.Momentum)
		}
		restored := map[string]tensors{"model.": nn.StateDict(net), "optimizer.0.": adam.StateDict(), "optimizer.1.": sgd.StateDict()}
		for name, want := range load(t, path) {
			for prefix, state := range restored {
				rest, found := strings.CutPrefix(name, prefix)
				if found && (state[rest] == nil || !slices.Equal(state[rest].Float64s(), want.Float64s())) {
					t.Errorf("%s is %v, want %v", name, state[rest], want)
				}
			}
		}
		for i, want := range []float64{0.0037078857421875, 0.1123046875, 0.3515625} {
			nn.ZeroGrad(net)
			loss := net.Forward(x).Sub(1).Pow(2).Mean()
			loss.Backward()
			adam.Step()
			sgd.Step()
			if got := loss.Item(); math.Abs(got-want) > 0.05*want {
				t.Errorf("loss %d is %v, want %v", i, got, want)
			}
		}
	}
}

// plain is an optimiser of a user's, which gives out and keeps the very handles that it holds.
type plain struct {
	optim.Optimizer
	Gain  float64
	state tensors
}

func (p *plain) StateDict() tensors { return p.state }

func (p *plain) LoadStateDict(state tensors) error {
	p.state = state
	return nil
}

func TestAnotherOptimiser(t *testing.T) {
	start(t)
	path, net := filepath.Join(t.TempDir(), "run"), nn.NewLinear(1, 1)
	first, second := &plain{Gain: 0.1, state: tensors{"sum": tensor.Randn(2)}}, &plain{}
	check(t, checkpoint.SaveRun(path, 0, net, first))
	_, err := checkpoint.LoadRun(path, net, second)
	check(t, err)
	if second.Gain != 0.1 {
		t.Errorf("the gain is %v", second.Gain)
	}
	wantSame(t, second.state, first.state)
}

func TestARunThatDoesNotFitChangesNothing(t *testing.T) {
	start(t)
	const v1 = "testdata/run-v1.safetensors"
	r, wider := newTraining(3, false), newTraining(4, false)
	r.epochs(1)
	before := describe(r.state())
	text, err := os.ReadFile(v1)
	check(t, err)
	newer := write(t, t.TempDir(), "run", strings.Replace(string(text), `version\":1`, `version\":2`, 1))
	for want, c := range map[string]struct {
		path       string
		model      any
		optimizers []optim.Optimizer
	}{
		`"0.bias" is [3] and not [4]`:    {v1, wider.net, []optim.Optimizer{r.adam, r.sgd}},
		"saved with 2 optimisers":        {v1, r.net, []optim.Optimizer{r.adam}},
		"optimiser 0: it was of another": {v1, r.net, []optim.Optimizer{r.sgd, r.adam}},
		"optimiser 1: the state":         {v1, r.net, []optim.Optimizer{r.adam, wider.sgd}},
		"optimiser 0 is nil":             {v1, r.net, []optim.Optimizer{(*optim.Adam)(nil)}},
		"needs a model":                  {v1, r.adam, nil},
		"version 2 of the format":        {newer, r.net, nil},
		"not from SaveRun":               {sample, r.net, nil},
	} {
		_, err := checkpoint.LoadRun(c.path, c.model, c.optimizers...)
		wantError(t, err, want)
		if describe(r.state()) != before {
			t.Errorf("%q has changed the run", want)
		}
	}
	if _, err := checkpoint.LoadRun("testdata/none", r.net); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	wantError(t, checkpoint.SaveRun(filepath.Join(t.TempDir(), "run.npz"), 0, r.net), "saved as safetensors")
}

func TestALoadThatIsCutShortChangesNothing(t *testing.T) {
	const v1 = "testdata/run-v1.safetensors"
	for _, mode := range []string{"strict", "fuse"} {
		for _, interrupt := range []bool{false, true} {
			start(t, "mode", mode)
			r := newTraining(3, false)
			r.epochs(1)
			before, failures := describe(r.state()), 0
			for ; ; failures++ {
				stop := dispatch.FailLaunch(failures, interrupt)
				_, err := checkpoint.LoadRun(v1, r.net, r.adam, r.sgd)
				stop()
				dispatch.Current().BeginCell("next")
				if changed := describe(r.state()) != before; changed != (err == nil) {
					t.Fatalf("in %s mode, failing launch %d gives %v, and the run has changed: %v", mode, failures, err, changed)
				}
				if err == nil {
					break
				}
			}
			if failures == 0 {
				t.Errorf("in %s mode no launch failed", mode)
			}
			r.epochs(1)
		}
	}
}
