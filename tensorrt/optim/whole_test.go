package optim_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func start(t testing.TB, mode string) {
	t.Helper()
	if _, err := dispatch.Start(dispatch.Options{Settings: map[string]string{"mode": mode}}); err != nil {
		t.Fatal(err)
	}
	dispatch.Current().BeginCell(t.Name())
	t.Cleanup(func() { dispatch.Current().Close() })
}

func set(t testing.TB, name, value string) {
	t.Helper()
	if err := tpu.Set(name, value); err != nil {
		t.Fatal(err)
	}
}

// A trainer has equal blocks, so that fuse mode cuts its step into several launches.
type trainer struct {
	net  nn.Sequential
	opt  *optim.Adam
	x, y *tensor.Tensor
	step func(in []*tensor.Tensor) []*tensor.Tensor
}

func newTrainer(compiled bool) *trainer {
	tensor.Seed(1)
	r := &trainer{x: tensor.Randn(4096, 16), y: tensor.RandInt(0, 16, 4096)}
	for range 4 {
		r.net = append(r.net, nn.NewLinear(16, 16), nn.NewBatchNorm(16), nn.GELU{})
	}
	r.opt = optim.NewAdamW(nn.Parameters(r.net), 0.01)
	r.opt.Schedule = optim.Cosine(10, 0)
	r.step = func(in []*tensor.Tensor) []*tensor.Tensor {
		r.opt.ZeroGrad()
		loss := nn.CrossEntropy(r.net.Forward(in[0]), in[1])
		loss.Backward()
		optim.ClipNorm(nn.Parameters(r.net), 1)
		r.opt.Step()
		return []*tensor.Tensor{loss}
	}
	if compiled {
		f := tensor.Compile(r.step)
		r.step = func(in []*tensor.Tensor) []*tensor.Tensor { return f.Call(in...) }
	}
	return r
}

func (r *trainer) train(batch int) error {
	return tensor.Try(func() {
		tensor.Scope(func() { r.step([]*tensor.Tensor{r.x.Slice(0, 0, batch), r.y.Slice(0, 0, batch)})[0].Item() })
	})
}

func (r *trainer) mustTrain(t *testing.T, batches ...int) {
	t.Helper()
	for _, batch := range batches {
		if err := r.train(batch); err != nil {
			t.Fatal(err)
		}
	}
}

// state has every bit of the model and of the optimiser.
func (r *trainer) state() string {
	var text strings.Builder
	tensor.Scope(func() {
		for _, state := range []map[string]*tensor.Tensor{nn.StateDict(r.net), r.opt.StateDict()} {
			for _, name := range slices.Sorted(maps.Keys(state)) {
				fmt.Fprintln(&text, name, state[name].Float64s())
			}
		}
	})
	return fmt.Sprint(text.String(), r.opt.Rate())
}

// statesOf returns the state at the start and after each step, in a run that nothing disturbs.
func statesOf(t *testing.T, batches ...int) []string {
	start(t, "strict")
	r := newTrainer(false)
	states := []string{r.state()}
	for _, batch := range batches {
		r.mustTrain(t, batch)
		states = append(states, r.state())
	}
	return states
}

func inEachWay(t *testing.T, f func(t *testing.T, mode string, compiled bool)) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		t.Run(mode, func(t *testing.T) { f(t, mode, false) })
	}
	for _, mode := range []string{"strict", "fuse"} {
		t.Run("compiled in "+mode, func(t *testing.T) { f(t, mode, true) })
	}
}

func TestASmallerBatchGoesOnAfterRunningOut(t *testing.T) {
	states := statesOf(t, 8, 8, 8)
	inEachWay(t, func(t *testing.T, mode string, compiled bool) {
		for setting, size := range map[string]string{"capacity": "2MiB", "hostmem": "2MiB"} {
			start(t, mode)
			r := newTrainer(compiled)
			set(t, setting, size)
			for steps, want := range states {
				if err := r.train(4096); !strings.Contains(fmt.Sprint(err), "out of") {
					t.Fatalf("with %s %s, a large batch gave %v", setting, size, err)
				}
				if r.state() != want {
					t.Fatalf("running out of %s after %d steps changed the state", setting, steps)
				}
				r.mustTrain(t, 8)
			}
		}
	})
}

// Each launch of a step in turn, first or later, is refused or interrupted.
func TestAFailureAtAnyLaunchLeavesAWholeStep(t *testing.T) {
	states := statesOf(t, 8, 8, 8, 8)
	inEachWay(t, func(t *testing.T, mode string, compiled bool) {
		for _, failure := range []string{"out of", "interrupted"} {
			for _, done := range []int{0, 2} {
				start(t, mode)
				r := newTrainer(compiled)
				r.mustTrain(t, slices.Repeat([]int{8}, done)...)
				failAtEachLaunch(t, r, failure, states[done:])
			}
		}
	})
}

// failAtEachLaunch goes on until the state is the second of those given, and takes one more step.
func failAtEachLaunch(t *testing.T, r *trainer, failure string, states []string) {
	for launch := 0; r.state() != states[1]; launch++ {
		stop := dispatch.FailLaunch(launch, failure == "interrupted")
		err := r.train(8)
		stop()
		if errors.Is(err, dispatch.ErrInterrupted) {
			_ = dispatch.Current().EndCell()
			dispatch.Current().BeginCell("next")
		}
		if (err != nil || launch == 0) && !strings.Contains(fmt.Sprint(err), failure) {
			t.Fatalf("launch %d gave %v, and not %q", launch, err, failure)
		}
		if !slices.Contains(states[:2], r.state()) {
			t.Fatalf("%v at launch %d left part of a step", err, launch)
		}
	}
	r.mustTrain(t, 8)
	if r.state() != states[2] {
		t.Errorf("after %q, training went another way", failure)
	}
}

func TestARefusedStepLeavesRoomForTheNext(t *testing.T) {
	for _, compiled := range []bool{false, true} {
		start(t, "fuse")
		w := tensor.Randn(1024, 1024).RequireGrad()
		opt := optim.NewSGD([]*tensor.Tensor{w}, 0.1)
		step := func(in []*tensor.Tensor) []*tensor.Tensor {
			opt.ZeroGrad()
			y := in[0].MatMul(w)
			loss := y.Sum()
			y.Free() // or its recipe would keep the old weight
			loss.Backward()
			opt.Step()
			return []*tensor.Tensor{loss}
		}
		if compiled {
			f := tensor.Compile(step)
			step = func(in []*tensor.Tensor) []*tensor.Tensor { return f.Call(in...) }
		}
		small := func() { tensor.Scope(func() { step([]*tensor.Tensor{tensor.Ones(8, 1024)})[0].Item() }) }
		small()
		small()
		set(t, "capacity", "9MiB") // for the weight and its gradient, but no second weight
		small()
		large := tensor.Ones(1, 1024).Expand(8192, 1024)
		if err := tensor.Try(func() { step([]*tensor.Tensor{large}) }); !strings.Contains(fmt.Sprint(err), "undid its writes to 1 tensor") {
			t.Fatalf("got %v", err)
		}
		if err := tensor.Try(small); err != nil {
			t.Errorf("compiled %v: %v", compiled, err)
		}
	}
}

func TestARefusedCallKeepsAccumulatedGradients(t *testing.T) {
	start(t, "strict")
	w := tensor.Ones(256).RequireGrad()
	opt := optim.NewSGD([]*tensor.Tensor{w}, 1)
	last := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		in[0].MatMul(w).Sum().Backward()
		opt.Step()
		opt.ZeroGrad()
		return nil
	})
	x := tensor.Ones(2, 256)
	for step := range 3 {
		w.Sum().Backward()
		tpu.Synchronize()
		stop := dispatch.FailLaunch(0, false)
		err := tensor.Try(func() { last.Call(x) })
		stop()
		if err == nil || w.Grad() == nil || w.Grad().Mean().Item() != 1 {
			t.Fatalf("call %d gave %v, and left the gradient %v", step, err, w.Grad())
		}
		last.Call(x)
		if w.Mean().Item() != float64(1-3*(step+1)) {
			t.Fatalf("step %d gave %v", step, w.Mean())
		}
	}
}

func TestALoadHappensWholeOrNotAtAll(t *testing.T) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		for _, interrupt := range []bool{false, true} {
			start(t, mode)
			from, to := newTrainer(false), newTrainer(false)
			from.mustTrain(t, 8, 8)
			to.mustTrain(t, 16)
			before, weights, moments := to.state(), nn.StateDict(from.net), from.opt.StateDict()
			for _, m := range moments {
				m.Float64s()
			}
			for _, load := range []func() error{
				func() error { return nn.LoadStateDict(to.net, weights) },
				func() error { return to.opt.LoadStateDict(moments) },
			} {
				stop := dispatch.FailLaunch(0, interrupt)
				err := load()
				stop()
				dispatch.Current().BeginCell("next")
				if err == nil || to.state() != before {
					t.Fatalf("%s: a load that gave %v changed the state", mode, err)
				}
			}
			live := profiler.HBMAfterGC().LiveBytes
			dispatch.Current().BeginCell("load")
			if err := nn.LoadStateDict(to.net, weights); err != nil || profiler.HBMAfterGC().PeakBytes > live {
				t.Errorf("%s: %v, with a peak of %d from %d", mode, err, profiler.HBMAfterGC().PeakBytes, live)
			}
			if err := to.opt.LoadStateDict(moments); err != nil || to.state() != from.state() {
				t.Errorf("%s: the states differ after %v", mode, err)
			}
		}
	}
}

func TestAStateFromTheHostNeedsNoRoomForASecondModel(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, mode)
		model := map[string]*tensor.Tensor{"a": tensor.Zeros(8, 128), "b": tensor.Zeros(256, 1024), "c": tensor.Zeros(256, 1024)}
		state := map[string]*tensor.Tensor{}
		for name, p := range model {
			p.Float32s()
			state[name] = p.To("cpu").Add(1)
		}
		for _, c := range []struct {
			capacity string
			want     float64
		}{{"2560KiB", 0}, {"3584KiB", 1}} {
			set(t, "capacity", c.capacity)
			err := nn.LoadStateDict(model, state)
			for name, p := range model {
				if got := p.Float64s()[0]; got != c.want || (err == nil) != (c.want == 1) {
					t.Errorf("%s in %s: %s is %v after %v", mode, c.capacity, name, got, err)
				}
			}
		}
	}
}

func TestAStepThatPanicsHalfWayChangesNothing(t *testing.T) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		start(t, mode)
		w := tensor.Ones(3)
		err := tensor.Try(func() {
			dispatch.Step(func() {
				w.CopyInPlace(5)
				done := make(chan float64)
				go func() { done <- w.Sum().Item() }() // which launches the write
				<-done
				w.AddInPlace(1)
				w.MatMul(tensor.Ones(2))
			})
		})
		if err == nil || w.Sum().Item() != 3 {
			t.Errorf("%s: %v left %v", mode, err, w)
		}
	}
}

func TestAGoroutineHearsThatItsWriteWasUndone(t *testing.T) {
	start(t, "fuse")
	set(t, "capacity", "1MiB")
	w := tensor.From([]float32{1})
	w.AddInPlace(1)
	refused := make(chan error)
	go func() { refused <- tensor.Try(func() { tensor.Randn(1024, 1024).Float32s() }) }()
	for _, err := range []error{<-refused, tensor.Try(func() { w.Item() })} {
		if !strings.Contains(fmt.Sprint(err), "undid its writes to 1 tensor") {
			t.Errorf("got %v", err)
		}
	}
	if w.Item() != 1 {
		t.Errorf("the tensor is %v", w)
	}
}

func TestAnInterruptSparesAnotherTasksStep(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, mode)
		leave := new(dispatch.Task).Join()
		w := tensor.From([]float32{1})
		dispatch.Step(func() {
			w.AddInPlace(1)
			dispatch.Current().Preempt()
			w.MulInPlace(3)
		})
		leave()
		if w.Item() != 6 {
			t.Errorf("%s: the step gave %v", mode, w)
		}
	}
}

func TestDebugModeStopsAtAStepThatMakesANaN(t *testing.T) {
	start(t, "debug")
	w := tensor.Ones(3).RequireGrad()
	opt := optim.NewAdam([]*tensor.Tensor{w}, 0.1)
	opt.Eps = 0
	w.Mul(0).Sum().Backward()
	if err := tensor.Try(opt.Step); !strings.Contains(fmt.Sprint(err), "Step: its update made 3 NaN") {
		t.Errorf("got %v", err)
	}
}

func TestAModelThatARefusedStepLeavesBehindGoesAtTheNextCollection(t *testing.T) {
	dispatchtest.Bind(t, "mode", "fuse", "capacity", "3MiB")
	dispatchtest.WantError(t, func() {
		layer := nn.NewLinear(512, 512)
		tpu.Synchronize()
		opt := optim.NewAdam(nn.Parameters(layer), 0.1)
		layer.Forward(tensor.Ones(1, 512)).Sum().Backward()
		opt.Step()
	}, "out of HBM")
	dispatchtest.Want(t, profiler.HBMAfterGC().LiveBytes, "0")
}
