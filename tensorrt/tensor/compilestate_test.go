package tensor_test

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestAnUnusedResultReachesNoGradient(t *testing.T) {
	for used := 1; used < 1<<4; used++ {
		_, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
			w, v := tensor.Ones(4).RequireGrad(), tensor.Zeros(2, 2).RequireGrad()
			f := wrap(func(in tensors) tensors {
				shared := in[0].Mul(w)
				return tensors{
					shared.Square().Sum(),
					shared.Sub(1).Square().Mean().Sqrt(), // whose derivative is not finite at 1
					tensor.Cat(0, v.Log().Flatten(0, 1), shared).Index(tensor.Span(2, 6)),
					w.Neg(),
				}
			})
			for range 3 {
				x := tensor.Ones(4).RequireGrad()
				total := tensor.Zeros()
				for i, y := range f(x) {
					if used>>i&1 == 1 {
						total = total.Add(y.Sum())
					}
				}
				total.Backward()
				see(x.Grad(), w.Grad(), v.Grad())
			}
		})
		if warnings != "" {
			t.Errorf("with the results %04b it warned %q", used, warnings)
		}
	}
}

func TestResultsThatShareNoOpsHaveABackwardEach(t *testing.T) {
	agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
		w, v := tensor.Randn(3).RequireGrad(), tensor.Randn(3).RequireGrad()
		f := wrap(func(in tensors) tensors {
			shared := in[0].Mul(v).Mul(v).Exp()
			return tensors{shared.Sum(), w.Mul(w).Mul(in[0]).Sum(), shared.Mean()}
		})
		for range 3 {
			x := tensor.Randn(3).RequireGrad()
			out := f(x)
			out[1].Backward()
			tensor.NoGrad(func() { w.SubInPlace(w.Grad()) })
			out[0].Backward()
			see(x.Grad(), w.Grad(), v.Grad())
			wantError(t, out[2].Backward, "an earlier Backward freed")
		}
	})
}

func TestCompileFollowsTheFieldsOfLayers(t *testing.T) {
	_, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
		conv, pool, block := nn.NewConv2d(2, 2, 1), &nn.MaxPool2d{Size: 1, Stride: 1}, nn.NewTransformerBlock(4, 2, 4)
		batch, group, rms := nn.NewBatchNorm(2), nn.NewGroupNorm(1, 2), nn.NewRMSNorm(4)
		net := nn.Sequential{conv, batch, group, rms, block, nn.ReLU{}, pool}
		f := wrap(func(in tensors) tensors { return tensors{net.Forward(in[0])} })
		call := func() (y, mean *tensor.Tensor) {
			tensor.NoGrad(func() { y = f(tensor.Randn(2, 2, 4, 4))[0] })
			return y, batch.RunningMean
		}
		for _, change := range []func(){
			func() { conv.Bias = nil }, func() { conv.Weight = conv.Weight.Detach().Neg() }, func() { pool.Size = 2 },
			func() { batch.Momentum = 0.5 }, func() { group.Groups = 2 }, func() { rms.Eps = 1 },
			func() { block.Dropout.P = 0.5 }, func() { block.Attention.Causal = true }, func() { block.Attention.Heads = 1 },
			func() { block.Norm1.Eps = 1 }, func() { block.Linear2 = nn.NewLinear(4, 4) }, func() { net[5] = nn.Tanh{} },
		} {
			// The change comes before a call that would be a replay, and not a check.
			for range 4 {
				see(call())
			}
			change()
			see(call())
		}
	})
	if warnings != "" {
		t.Errorf("it warned %q", warnings)
	}
}

func TestWhatChangesAtEveryCallIsNeverReplayed(t *testing.T) {
	for name, fresh := range map[string]func() func(x *tensor.Tensor) *tensor.Tensor{
		"a number": func() func(x *tensor.Tensor) *tensor.Tensor {
			r := rand.New(rand.NewPCG(1, 1))
			return func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(r.Float64()) }
		},
		"data": func() func(x *tensor.Tensor) *tensor.Tensor {
			data := []float32{0, 0}
			return func(x *tensor.Tensor) *tensor.Tensor { data[1]++; return x.Add(tensor.From(data)) }
		},
		"a tensor": func() func(x *tensor.Tensor) *tensor.Tensor {
			h := tensor.Zeros(2)
			return func(x *tensor.Tensor) *tensor.Tensor { h = h.Add(x); return h }
		},
		"a goroutine's result": func() func(x *tensor.Tensor) *tensor.Tensor {
			return func(x *tensor.Tensor) *tensor.Tensor {
				done := make(chan *tensor.Tensor)
				go func() { done <- tensor.Rand(2) }()
				return x.Add(<-done)
			}
		},
		"a goroutine's operand": func() func(x *tensor.Tensor) *tensor.Tensor {
			total := tensor.Zeros(2)
			return func(x *tensor.Tensor) *tensor.Tensor {
				var wg sync.WaitGroup
				wg.Go(func() { total.AddInPlace(x) })
				wg.Wait()
				return total.Clone()
			}
		},
		"a goroutine's write": func() func(x *tensor.Tensor) *tensor.Tensor {
			count := tensor.Zeros(2)
			return func(x *tensor.Tensor) *tensor.Tensor {
				var wg sync.WaitGroup
				wg.Go(func() { count.AddInPlace(1) })
				wg.Wait()
				return x.Mul(count)
			}
		},
	} {
		_, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
			body := fresh()
			f := wrap(func(in tensors) tensors { return tensors{body(in[0])} })
			for range 9 {
				see(f(tensor.Randn(2))...)
			}
		})
		if strings.Count(warnings, "graph break") != 1 {
			t.Errorf("%s: it warned %q", name, warnings)
		}
	}
}

func TestAStaleTraceIsFoundAtTheNextCheck(t *testing.T) {
	start(t)
	var cached *tensor.Tensor
	scale, runs, x := 1.0, 0, tensor.Ones()
	f := tensor.Compile(func(in tensors) tensors {
		runs++
		if cached == nil {
			cached = tensor.Ones()
		}
		return tensors{in[0].Mul(cached).Mul(scale)}
	})
	call := func() float64 { return f.Call(x)[0].Item() }
	warnings := stderrOf(t, func() {
		for range 100 {
			call()
		}
	})
	if runs != 8 || warnings != "" {
		t.Errorf("100 calls ran it %d times, and warned %q", runs, warnings)
	}
	warnings = stderrOf(t, func() {
		scale = 2
		for calls := 100; call() != 2; calls++ {
			if calls > 128 {
				t.Fatal("the trace was not checked")
			}
		}
	})
	if !strings.Contains(warnings, sourcetest.File()+":") || !strings.Contains(warnings, "may have used the old values") {
		t.Errorf("it warned %q", warnings)
	}
	for ; scale < 9; scale++ {
		if got := call(); got != scale {
			t.Errorf("afterwards it gave %v for %v", got, scale)
		}
	}
}

func TestOldTracesKeepNoReplacedWeights(t *testing.T) {
	start(t)
	layer := nn.NewLinear(512, 512)
	f := tensor.Compile(func(in tensors) tensors { return tensors{layer.Forward(in[0]).Sum()} })
	for batch := 1; batch < 6; batch++ {
		layer.Weight = tensor.From(make([][512]float32, 512))
		tensor.Scope(func() { tensor.NoGrad(func() { f.Call(tensor.Ones(batch, 512))[0].Item() }) })
	}
	if live := profiler.HBMAfterGC().LiveBytes; live < 1<<20 || live >= 2<<20 {
		t.Errorf("%d bytes are live, and a weight has %d", live, 1<<20)
	}
	runtime.KeepAlive(f)
}
