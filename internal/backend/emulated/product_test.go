package emulated_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// smallIntegers have sums of products that are exact in any order, and at any precision.
func smallIntegers(dims ...int) *tensor.Tensor { return tensor.RandInt(-3, 4, dims...) }

// Float64 takes the plain way, which the comparison with PyTorch covers. Its samples are too small to try much of sliding.
func TestSlidingConvolutionsAgreeWithPlainOnes(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	start(t, "fuse")
	r := rand.New(rand.NewPCG(1, 2))
	for trial := range 90 {
		rank, groups, transposed := 1+trial%3, 1+r.IntN(2), r.IntN(3) == 0
		in, out := []int{1, 13, 40}[r.IntN(3)], []int{1, 5, 12, 19, 33}[r.IntN(5)]
		if trial == 1 {
			out = 290
		}
		input, kernel := []int{1 + r.IntN(3), groups * in}, []int{groups * out, in}
		if transposed {
			kernel = []int{groups * in, out}
		}
		var stride, padding, dilation []int
		for range rank {
			input, kernel = append(input, 5+r.IntN([]int{1: 1100, 28, 4}[rank])), append(kernel, 1+r.IntN(3))
			stride, padding, dilation = append(stride, 1+r.IntN(2)+trial%10/9*3), append(padding, r.IntN(3)), append(dilation, 1+r.IntN(2))
		}
		d, level := []tensor.DType{tensor.Float32, tensor.Float32, tensor.BFloat16}[r.IntN(3)], []string{"medium", "medium", "high"}[r.IntN(3)]
		if err := tpu.Set("precision", level); err != nil {
			t.Fatal(err)
		}
		tensor.Scope(func() {
			x, w, bias := smallIntegers(input...), smallIntegers(kernel...), smallIntegers(groups*out)
			var g *tensor.Tensor
			all := func(as tensor.DType) []*tensor.Tensor {
				x, w := x.Cast(as).RequireGrad(), w.Cast(as).RequireGrad()
				y := tensor.Call("convolution", x, w, bias.Cast(as), stride, padding, dilation, transposed, make([]int, rank), groups)[0]
				if g == nil {
					g = smallIntegers(y.Shape()...)
				}
				y.BackwardWith(g.Cast(as))
				return []*tensor.Tensor{y.Cast(d), x.Grad().Cast(d), w.Grad().Cast(d)}
			}
			want := all(tensor.Float64)
			for i, got := range all(d) {
				if got.Ne(want[i]).Sum().Item() != 0 {
					t.Errorf("trial %d, result %d: %v %v * %v, transposed %v, by %v, %v and %v", trial, i, d, input, kernel, transposed, stride, padding, dilation)
				}
			}
		})
	}
}

func TestSplitPrecisionSlides(t *testing.T) {
	start(t, "strict")
	if err := tpu.Set("precision", "highest"); err != nil {
		t.Fatal(err)
	}
	x, w := tensor.Randn(2, 40, 21, 9), tensor.Randn(17, 40, 3, 3)
	want := tensor.Call("conv2d", x.Cast(tensor.Float64), w.Cast(tensor.Float64), nil, 1, 1)[0]
	if miss := tensor.Call("conv2d", x, w, nil, 1, 1)[0].Sub(want).Abs().Max().Item(); !(miss < 1e-4) {
		t.Errorf("it is off by %g", miss)
	}
}

func TestKeptWeightsChangeNoBit(t *testing.T) {
	inEachMode(t, func(t *testing.T, _ string) {
		w := random(301, 203)
		for _, rows := range []int{1, 3, 4, 13} {
			tensor.Scope(func() {
				left, right := tensor.Randn(rows, 301), tensor.Randn(rows, 203)
				product := func(w *tensor.Tensor) *tensor.Tensor {
					return tensor.Cat(1, left.MatMul(w).Add(1), right.MatMul(w.T()))
				}
				for use := range 3 {
					wantSameBits(t, fmt.Sprint(rows, " rows, use ", use), product(w), product(w.Clone()))
				}
				w.MulInPlace(1.5)
			})
		}
		tpu.Synchronize() // until the last write is launched, the old weights are kept to undo it
		wantAllMemoryBack(t, w)
	})
}

func TestKeptWeightsGiveWay(t *testing.T) {
	start(t, "strict")
	const n = 512
	dispatch.WithHostMemory(func(p *hostmem.Pool) { p.Budget = 4 * 4 * n * n })
	x, w := tensor.Ones(1, n), tensor.Ones(n, n)
	for range 2 {
		tensor.Scope(func() { x.MatMul(w).Float32s() })
	}
	dispatch.WithHostMemory(func(p *hostmem.Pool) {
		if used := p.Budget - p.Free(); (used > 5*n*n) != emulated.KeepsWeights() {
			t.Errorf("%d bytes are in use", used)
		}
	})
	rest := tensor.Ones(11*n/4, n)
	if got := x.MatMul(w).Sum().Item() + rest.Max().Item(); got != n*n+1 {
		t.Errorf("got %v", got)
	}
}

func TestKeptWeightsSurviveAnInterrupt(t *testing.T) {
	for use := range 2 { // the one that fills the copy, and a later one
		start(t, "strict")
		x, w := random(4, 512), random(512, 512)
		var want []float32
		for range 1 + use {
			tensor.Scope(func() { want = x.MatMul(w).Float32s() })
		}
		countTiles(3)
		var y *tensor.Tensor
		interruptedCell(t, func() { y = variable(func() *tensor.Tensor { return x.MatMul(w) }) })
		w.Free()
		other := random(256, 512) // of the copy's size
		tensor.Scope(func() { wantSameBits(t, "the product", y, tensor.From(want)) })
		wantAllMemoryBack(t, x, y, other)
	}
}

// A mask that is a tensor is hidden from the emulator, and thin products leave nothing out, so those are the judges.
func TestWhatAMaskHidesIsLeftOutWithNoChange(t *testing.T) {
	start(t, "fuse")
	for _, lengths := range [][2]int{{130, 130}, {40, 600}, {700, 530}} {
		q, k := random(2, lengths[0], 16).RequireGrad(), random(2, lengths[1], 16)
		lower := variable(func() *tensor.Tensor { return tensor.Ones(lengths[:]...).Tril(0).Cast(tensor.Bool) })
		tpu.Synchronize()
		got, want := nn.Attention(q, k, k, nil, true), nn.Attention(q, k, k, lower, false)
		wantSameBits(t, fmt.Sprint(lengths), got, want)
		wantSameBits(t, fmt.Sprint("the gradient at ", lengths), tensor.Gradients(got.Sum(), q)[0], tensor.Gradients(want.Sum(), q)[0])
	}
	for name, c := range map[string]struct{ scale, last float64 }{"plain": {1, 1}, "infinite": {1, math.Inf(1)}, "underflowing": {1e-30, 1}} {
		weights, values := tensor.Rand(40, 304).Mul(c.scale).Tril(3), tensor.Rand(304, 16).Mul(-c.scale)
		values.Select(0, 303).MulInPlace(c.last)
		var rows []*tensor.Tensor
		for i := range 40 {
			rows = append(rows, weights.Narrow(0, i, 1).MatMul(values))
		}
		wantSameBits(t, name, weights.MatMul(values), tensor.Cat(0, rows...))
	}
}

func TestThreadsChangeNoBitOfLargeKernels(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	var want []float32
	for _, threads := range []int{1, 2, 7} {
		runtime.GOMAXPROCS(threads)
		start(t, "fuse")
		tensor.Seed(1)
		x, filters, w := random(3, 20, 45, 50).RequireGrad(), random(36, 20, 3, 3).RequireGrad(), random(50, 700)
		y := tensor.Call("conv2d", x, filters, nil, 1, 1)[0].Tanh()
		z := nn.Attention(y, y, y, nil, true).Reshape(-1, 50).MatMul(w).Softmax(-1)
		z.Mul(z).Sum().Backward()
		few := x.Detach().Reshape(-1, 50).Narrow(0, 0, 3)
		got := tensor.Cat(0, z.Sum(0), z.Sum().Reshape(1), x.Grad().Reshape(-1), filters.Grad().Reshape(-1), few.MatMul(w).Reshape(-1))
		if want == nil {
			want = got.Float32s()
		}
		wantSameBits(t, fmt.Sprint(threads, " threads"), got, tensor.From(want))
	}
}
