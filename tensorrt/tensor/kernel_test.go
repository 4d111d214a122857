package tensor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// blockedProduct is scale × a × b, with a gradient that is itself two such kernels.
func blockedProduct(a, b *tensor.Tensor, side int, scale float64) *tensor.Tensor {
	m, k, n := a.Size(0), a.Size(1), b.Size(1)
	block := func(row, col int) tensor.Block {
		return tensor.Block{Shape: []int{side, side}, Index: func(at []int) []int { return []int{at[row], at[col]} }}
	}
	return tensor.Kernel{
		Name: "product",
		Grid: []int{(m + side - 1) / side, (n + side - 1) / side, (k + side - 1) / side},
		In:   []tensor.Block{block(0, 2), block(2, 1)},
		Out:  []tensor.Output{{Shape: []int{m, n}, Block: block(0, 1)}},
		Body: func(s tensor.Step) { s.Out[0].AddInPlace(s.In[0].MatMul(s.In[1]).Mul(scale)) },
		Grad: func(in, _, grads []*tensor.Tensor) []*tensor.Tensor {
			return []*tensor.Tensor{blockedProduct(grads[0], in[1].T(), side, scale), blockedProduct(in[0].T(), grads[0], side, scale)}
		},
	}.Call(a, b)[0]
}

// smallIntegers make every product and sum exact.
func smallIntegers(shape ...int) *tensor.Tensor {
	return tensor.RandInt(-4, 5, shape...).Cast(tensor.Float32)
}

func TestABatchedKernelRunsOnEachSlice(t *testing.T) {
	rows := tensor.Block{Shape: []int{4, 5}}
	k := tensor.Kernel{
		Batched: 2, Grid: []int{2}, In: []tensor.Block{rows, {}},
		Out: []tensor.Output{{Shape: []int{7, 5}, Block: rows}, {Shape: []int{7}, Block: tensor.Block{Shape: []int{4}}}},
		Body: func(s tensor.Step) {
			s.Out[0].CopyInPlace(s.In[0].MatMul(s.In[1]))
			s.Out[1].CopyInPlace(s.In[0].Sum(1))
		},
	}
	inEachMode(t, func(t *testing.T) {
		for _, batch := range []int{3, 1, 0} {
			a, b := smallIntegers(batch, 2, 7, 5), smallIntegers(batch, 2, 5, 5)
			if got := k.Call(a, b); !got[0].AllClose(a.MatMul(b), 0, 0) || !got[1].AllClose(a.Sum(3), 0, 0) {
				t.Errorf("a batch of %d differs from MatMul and Sum", batch)
			}
		}
		err := tensor.Try(func() { k.Call(smallIntegers(3, 2, 7, 5), smallIntegers(2, 3, 5, 5)) })
		if !strings.Contains(fmt.Sprint(err), "must share their first 2 dimensions") {
			t.Errorf("unlike batches give %v", err)
		}
	})
}

func TestAKernelWithAKeyListsItsStepsOnce(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		asked := 0
		// It copies the one block that it does not skip.
		copyOf := func(block, size int) float64 {
			two := tensor.Block{Shape: []int{2}}
			return tensor.Kernel{
				Key: fmt.Sprint(block), Grid: []int{2}, Skip: func(at []int) bool { asked++; return at[0] != block },
				In: []tensor.Block{two}, Out: []tensor.Output{{Shape: []int{size}, Block: two}},
				Body: func(s tensor.Step) { s.Out[0].CopyInPlace(s.In[0]) },
			}.Call(tensor.Arange(size))[0].Sum().Item()
		}
		if got := fmt.Sprint(copyOf(0, 4), copyOf(1, 4), copyOf(0, 4), copyOf(1, 3), copyOf(1, 4)); got != "1 5 1 2 5" || asked != 6 {
			t.Errorf("the sums are %s, and Skip was called %d times", got, asked)
		}
	})
}

func TestAKernelAndItsGradient(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		compiled := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
			return []*tensor.Tensor{blockedProduct(in[0], in[1], 16, 2)}
		})
		for round := range 4 {
			tensor.Scope(func() {
				a, b, g := smallIntegers(70, 33).RequireGrad(), smallIntegers(33, 50).RequireGrad(), smallIntegers(70, 50)
				y := blockedProduct(a, b, 64, 2)
				if round > 0 {
					y = compiled.Call(a, b)[0]
				}
				y.BackwardWith(g)
				if !y.AllClose(a.MatMul(b).Mul(2), 0, 0) || !a.Grad().AllClose(g.MatMul(b.T()).Mul(2), 0, 0) || !b.Grad().AllClose(a.T().MatMul(g).Mul(2), 0, 0) {
					t.Errorf("round %d differs from MatMul", round)
				}
			})
		}
		if before := collections(); profiler.HBMAfterGC().LiveBytes != 0 || collections() != before {
			t.Error("buffers outlived their last release")
		}
	})
}

func TestAKernelIsOneCachedKernel(t *testing.T) {
	start(t)
	a := smallIntegers(256, 256)
	tpu.Synchronize()
	dispatch.Current().BeginCell("kernel")
	before := profiler.CacheAfterCompiles().Compiles
	for _, scale := range []float64{1, 3} {
		blockedProduct(a, a, 128, scale).Free()
	}
	tpu.Synchronize()
	g, kernel := profiler.GraphAfterCompiles(), profiler.ProfileOfRun(0, 0).Kernels[0]
	want(t, fmt.Sprint(profiler.CacheAfterCompiles().Compiles-before, g.Kernels, g.Programs[0].Nodes[1].Kind, " ", kernel.Name, kernel.MatrixFLOPs/(2*256*256*256)), "1 2custom product2")
}

func TestAKernelWithScratchSkipsAndSeveralResults(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		row := tensor.Block{Shape: []int{}, Index: func(at []int) []int { return at[:1] }}
		results := tensor.Kernel{
			Grid: []int{3, 3}, Skip: func(at []int) bool { return at[0] == 1 },
			In:      []tensor.Block{{Shape: []int{2}}, {}},
			Out:     []tensor.Output{{Shape: []int{3}, DType: tensor.BFloat16, Block: row}, {Shape: []int{3}, DType: tensor.Int32, Block: row}},
			Scratch: []tensor.Scratch{{Fill: 100}},
			Body: func(s tensor.Step) {
				s.Scratch[0].SubInPlace(s.In[0].MulInPlace(s.In[1].Sum()).Sum())
				s.Out[0].CopyInPlace(s.Scratch[0])
				s.Out[1].AddInPlace(s.At[0].Mul(1 << 24).Add(s.At[1]))
			},
		}.Call(tensor.Arange(15.0).Reshape(3, 5), tensor.From([]float32{0.5, 0.5}))
		want(t, fmt.Sprint(results[0].DType(), results[0].Float32s(), results[1].DType(), results[1].Int64s()), "bf16 [90 0 40] s32 [3 0 100663299]")
	})
}

func TestBadKernels(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, halves := tensor.Ones(4, 4), tensor.Block{Shape: []int{2, 4}}
		index := func(index ...int) func([]int) []int { return func([]int) []int { return index } }
		var leaked *tensor.Tensor
		for text, change := range map[string]func(k *tensor.Kernel){
			"copy: a kernel needs a Body":              func(k *tensor.Kernel) { k.Body = nil },
			"blocks for 0 inputs, and was given 1":     func(k *tensor.Kernel) { k.In = nil },
			"at most 2^20 steps":                       func(k *tensor.Kernel) { k.Grid = []int{1 << 30, 1 << 30, 1 << 30} },
			"the grid [-1]":                            func(k *tensor.Kernel) { k.Grid = []int{-1} },
			"[0 4] is no shape for a block of input 0": func(k *tensor.Kernel) { k.In[0].Shape = []int{0, 4} },
			"at [2], the index [2 0] is out of bounds": func(k *tensor.Kernel) { k.Grid = []int{3} },
			"has the index [0], which needs 2 numbers": func(k *tensor.Kernel) { k.In[0].Index = index(0) },
			"result 0: ":                                  func(k *tensor.Kernel) { k.Out[0].Shape = []int{-4, 4} },
			"takes no complex tensors":                    func(k *tensor.Kernel) { k.Out[0].DType = tensor.Complex64 },
			"has only its blocks, and f32[4,4] is not":    func(k *tensor.Kernel) { k.Body = func(tensor.Step) { x.Neg() } },
			"it has no values to read":                    func(k *tensor.Kernel) { k.Body = func(s tensor.Step) { leaked = s.In[0]; s.In[0].Sum().Item() } },
			"cannot send data":                            func(k *tensor.Kernel) { k.Body = func(tensor.Step) { tensor.From([]int{1}) } },
			"cannot draw random numbers":                  func(k *tensor.Kernel) { k.Body = func(tensor.Step) { tensor.Rand(2) } },
			"cannot call a kernel":                        func(k *tensor.Kernel) { k.Body = func(s tensor.Step) { k.Call(s.In[0]) } },
			"does not fit f32[2,4]":                       func(k *tensor.Kernel) { k.Body = func(s tensor.Step) { s.Out[0].AddInPlace(tensor.Ones(3, 2, 4)) } },
			"and a v6e core has 128 MiB: 256 MiB for two": func(k *tensor.Kernel) { k.In[0].Shape, k.In[0].Index = []int{8192, 4096}, index(0, 0) },
			"and 256 MiB of temporaries": func(k *tensor.Kernel) {
				k.Body = func(s tensor.Step) { s.Out[0].CopyInPlace(s.In[0].Sum().Expand(8192, 8192).CumSum(1).Sum()) }
			},
			"at [1 0], block [0 0] of result 0, f32[4,4] is out of turn": func(k *tensor.Kernel) {
				k.Grid, k.Out[0].Block.Index = []int{2, 2}, func(at []int) []int { return []int{at[1], 0} }
				k.In[0].Index = index(0, 0)
			},
			"has no Grad":                       func(*tensor.Kernel) {},
			"returned 0 gradients for 1 inputs": func(k *tensor.Kernel) { k.Grad = func(_, _, _ []*tensor.Tensor) []*tensor.Tensor { return nil } },
			"must have the shape [4 4]": func(k *tensor.Kernel) {
				k.Grad = func(_, _, g []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{g[0].Sum()} }
			},
		} {
			k := tensor.Kernel{
				Name: "copy", Grid: []int{2}, In: []tensor.Block{halves}, Out: []tensor.Output{{Shape: []int{4, 4}, Block: halves}},
				Body: func(s tensor.Step) { s.Out[0].CopyInPlace(s.In[0].Sum()) },
			}
			change(&k)
			wantError(t, func() { k.Call(x.Clone().RequireGrad())[0].Sum().Backward() }, text)
		}
		wantError(t, func() { leaked.Neg() }, "no values outside that kernel's body")
		want(t, x.Sum().Item(), "16")
	})
}

func TestFlashAttentionNeedsNoSquareInHBM(t *testing.T) {
	peak := func(attend func(x *tensor.Tensor) *tensor.Tensor) int64 {
		start(t, "mode", "fuse", "backend", "dry")
		x := tensor.Zeros(8, 8192, 128).RequireGrad()
		attend(x).Sum().Backward()
		tpu.Synchronize()
		return profiler.HBMAfterGC().PeakBytes
	}
	const scores = 8 * 8192 * 8192 * 4
	flash := peak(func(x *tensor.Tensor) *tensor.Tensor { return nn.FlashAttention(x, x, x, true) })
	if plain := peak(func(x *tensor.Tensor) *tensor.Tensor { return nn.Attention(x, x, x, nil, true) }); flash > scores/8 || plain < scores {
		t.Errorf("the peaks are %d and %d bytes, and the scores take %d", flash, plain, scores)
	}
	wantError(t, func() { nn.FlashAttention(tensor.Ones(3, 4, 8), tensor.Ones(2, 4, 8), tensor.Ones(2, 4, 8), false) }, "not [3 4 8], [2 4 8] and [2 4 8]")
}

func ExampleKernel() {
	rows := tensor.Block{Shape: []int{8, 3}}
	k := tensor.Kernel{
		Name: "centre", Grid: []int{2},
		In:   []tensor.Block{rows},
		Out:  []tensor.Output{{Shape: []int{16, 3}, Block: rows}},
		Body: func(s tensor.Step) { s.Out[0].CopyInPlace(s.In[0].Sub(s.In[0].Mean(1).Unsqueeze(1))) },
	}
	fmt.Println(k.Call(tensor.Arange(48.0).Reshape(16, 3))[0].Narrow(0, 6, 4).Float32s())
	// Output: [-1 0 1 -1 0 1 -1 0 1 -1 0 1]
}
