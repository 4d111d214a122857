package tensor_test

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestErrorsNameTheirCause(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, w := tensor.Ones(32, 64), tensor.Ones(2).RequireGrad()
		loop := []any{nil}
		loop[0] = loop
		for want, f := range map[string]func(){
			"MatMul: inner sizes differ: f32[32,64] × f32[128,10]":   func() { x.MatMul(tensor.Ones(128, 10)) },
			"Add: shapes do not broadcast: f32[32,64] and f32[2]":    func() { x.Add(w) },
			"Add: other must be a tensor, not a value of type strin": func() { x.Add("1") },
			"Sum: dimension 2 is out of range for f32[32,64]":        func() { x.Sum(2) },
			"Mul: self must be a tensor, not nil":                    func() { w.Grad().Mul(2) },
			"the operands are on tpu:0 and on cpu":                   func() { x.Add(x.To("cpu")) },
			`no device "cuda"`:                                       func() { x.To("cuda") },
			"f32[-1] has a negative size":                            func() { tensor.Zeros(-1) },
			"limit of 2^46 elements":                                 func() { tensor.Zeros(1<<30, 1<<30) },
			"do not make the shape [5 409]":                          func() { x.Reshape(5, -1) },
			"Item: it needs a tensor of one element":                 func() { x.Item() },
			"the data is ragged: item [1]":                           func() { tensor.From([][]int{{1}, {2, 3}}) },
			"not a value of type string":                             func() { tensor.From([]string{"1"}) },
			"nested deeper than the limit":                           func() { tensor.From(loop) },
			"the tensor was freed":                                   func() { y := x.Neg(); y.Free(); y.Free(); y.Neg() },
			"the tensor is a zero value":                             func() { new(tensor.Tensor).Neg() },
			`unknown op "aten.add"; there is aten.add.Scalar`:        func() { tensor.Call("aten.add", x, x) },
			`the keyword "beta" is unknown`:                          func() { tensor.Call("aten.add.Tensor", x, x, tensor.Kw{"beta": 1}) },
			"the tensor is f32[2], and should be f32[3]":             func() { tensor.Call("_assert_tensor_metadata", w, []int{3}) },
			"do it inside tensor.NoGrad":                             func() { w.AddInPlace(1) },
			"cannot be stored in s64[2]":                             func() { tensor.Arange(2).DivInPlace(2) },
			"cannot be written; Clone it first":                      func() { tensor.Ones(1).Expand(3).AddInPlace(1) },
			"does not depend on a tensor that called RequireGrad":    func() { x.Sum().Backward() },
			"reduce it with Sum or Mean":                             func() { w.Exp().Backward() },
			"an earlier Backward freed part of this graph":           func() { y := w.Exp().Sum(); y.Backward(); w.ZeroGrad(); y.Backward() },
			"has since been changed in place":                        func() { w.Exp().AddInPlace(1).Sum().Backward() },
		} {
			wantError(t, f, want, sourcetest.File()+":")
		}
	})
}

func TestFromKeepsTypesAndValues(t *testing.T) {
	start(t)
	for want, data := range map[string]any{
		"f32[] 0.1":                         0.1,
		"s64[2] [9007199254740993 -1]":      []int{1<<53 + 1, -1},
		"u8[2] [255 0]":                     [2]byte{255, 0},
		"pred[2] [true false]":              []bool{true, false},
		"f32[2,2]\n[[  1 2.5]\n [  3   4]]": []any{[]any{1, 2.5}, []int32{3, 4}},
		"s16[0,0] []":                       [][]int16{},
		"s32[1] [65535]":                    []uint16{65535},
	} {
		if got := tensor.From(data).String(); got != want {
			t.Errorf("%v gives %q, want %q", data, got, want)
		}
	}
	if got := tensor.FromAs(tensor.Float64, []float64{0.1}).Float64s(); !slices.Equal(got, []float64{0.1}) {
		t.Errorf("Float64 gives %v", got)
	}
	if got := tensor.Arange(1000).String(); got != "s64[1000] [0 1 2 … 997 998 999]" {
		t.Errorf("a long vector prints as %q", got)
	}
}
