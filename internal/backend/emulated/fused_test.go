package emulated_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func wantSameBits(t *testing.T, what string, got, want *tensor.Tensor) {
	t.Helper()
	same := func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) || a != a && b != b }
	if !slices.EqualFunc(got.Float32s(), want.Float32s(), same) {
		t.Errorf("%s: they differ", what)
	}
}

// One item at a time is too little for machine code, a blocked transpose or a shared packing, so that is the judge.
func TestLargeKernelsGiveTheBitsOfSmallOnes(t *testing.T) {
	type T = *tensor.Tensor
	bothWays := func(x T, f func(T) T) T {
		x = x.Detach().RequireGrad()
		y := f(x)
		y.BackwardWith(x.Detach().Neg())
		slope := x.Grad()
		x.ZeroGrad()
		return y.Detach().Add(slope)
	}
	for name, f := range map[string]func(x, w T) T{
		"chain": func(x, w T) T { return x.Mul(0.5).Add(w.Select(0, 0)).Tanh().Mul(x).GELU().Abs().Log() },
		"bf16": func(x, w T) T {
			return x.Cast(tensor.BFloat16).Mul(3).Exp().Softmax(-1).Sub(w.Select(0, 1).Cast(tensor.BFloat16))
		},
		"integers": func(x, _ T) T {
			return x.Mul(9).Cast(tensor.Int32).Add(1).Mul(x.Gt(0)).Add(x.Cast(tensor.Bool)).Div(x)
		},
		"mask":      func(x, _ T) T { return x.Tril(2).Softmax(-1).Add(x.Triu(-1)) },
		"transpose": func(x, _ T) T { return x.Transpose(1, 2).Clone() },
		"product":   func(x, w T) T { return x.Narrow(1, 0, 1).MatMul(w.T()) },
		"rows": func(x, _ T) T {
			return tensor.Cat(1, x.Sum(2), x.ReLU().Neg().Max(2), x.Min(2), x.Narrow(2, 1, 5).Sum(2))
		},
		"columns": func(x, _ T) T { return tensor.Cat(1, x.Sum(1), x.Max(1), x.Mul(x).Mean(1)) },
		"negative zeros": func(x, _ T) T {
			z := x.Abs().Mul(0).Neg()
			return tensor.Cat(1, z.Sum(1), z.Sum(2), z.Max(1), z.Max(2))
		},
		"rows with gaps": func(x, _ T) T { return x.Narrow(2, 1, 33).Sum(1, 2) },
		"long rows":      func(x, _ T) T { return x.Sub(x.Sum(1, 2).Reshape(-1, 1, 1)) },
		"slices":         func(x, _ T) T { return tensor.Cat(2, x.Narrow(2, 3, 9), x.Neg()) },
		"softmax":        func(x, _ T) T { return bothWays(x, func(x T) T { return x.Softmax(-1) }) },
		"layer norm": func(x, w T) T {
			return bothWays(x, func(x T) T { return tensor.Call("layer_norm", x, x.Shape()[2:], w.Select(0, 0))[0] })
		},
		"group norm": func(x, _ T) T { return bothWays(x, func(x T) T { return tensor.Call("group_norm", x, 2)[0] }) },
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, _ string) {
				for _, dims := range [][]int{{13, 22, 72}, {7, 10, 275}} {
					x, w := random(dims...), random(35, dims[2])
					tpu.Synchronize()
					var want []T
					for i := range dims[0] {
						want = append(want, variable(func() T { return f(x.Narrow(0, i, 1), w) }))
					}
					wantSameBits(t, fmt.Sprint(dims), f(x, w), tensor.Cat(0, want...))
				}
			})
		})
	}
}

// Float16 is decoded a tile at a time, and Float32 is read by machine code.
func TestLongSumsHaveOneOrder(t *testing.T) {
	start(t, "fuse")
	for _, dims := range [][]int{{3, 4096}, {2, 9001}, {300, 2100}} {
		narrow := variable(func() *tensor.Tensor { return tensor.Randn(dims...).Cast(tensor.Float16) })
		tpu.Synchronize()
		wide := variable(func() *tensor.Tensor { return narrow.Cast(tensor.Float32) })
		tpu.Synchronize()
		for dim := range dims {
			centred := func(x *tensor.Tensor) *tensor.Tensor { return x.Sub(x.Mul(0.7).Sum(dim).Unsqueeze(dim)) }
			wantSameBits(t, fmt.Sprint(dims, dim), centred(wide), centred(narrow.Cast(tensor.Float32)))
		}
	}
}

// An identity matrix is a comparison of two positions, which a slice moves.
func TestMasksFromTables(t *testing.T) {
	start(t, "fuse")
	for _, turned := range []bool{false, true} {
		eye, apart := tensor.Call("eye", 100)[0].Narrow(0, 7, 80).Narrow(1, 2, 80), 5
		if turned {
			eye, apart = eye.T(), -5
		}
		for i, x := range eye.Add(1).Float32s() {
			if (x == 2) != (i%80-i/80 == apart) {
				t.Fatalf("element %d is %g", i, x)
			}
		}
	}
}

func TestWholeRowsAreGatheredAndScattered(t *testing.T) {
	inEachMode(t, func(t *testing.T, _ string) {
		table, index := smallIntegers(9, 700).Cast(tensor.Float32).RequireGrad(), tensor.RandInt(0, 9, 30)
		g, chosen := smallIntegers(30, 700).Cast(tensor.Float32), index.Unsqueeze(1).Eq(tensor.Arange(9)).Cast(tensor.Float32)
		rows := tensor.Call("embedding", table, index)[0]
		rows.BackwardWith(g)
		wantSameBits(t, "the rows", rows, chosen.MatMul(table))
		wantSameBits(t, "the gradient", table.Grad(), chosen.T().MatMul(g))
	})
}
