package tensor_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExamplePipe() {
	x := tensor.From([]float32{-3, 4})
	y := tensor.Pipe(x, (*tensor.Tensor).Square, func(x *tensor.Tensor) *tensor.Tensor { return x.Sum().Sqrt() })
	fmt.Println(x.Float64s(), y.Item())
	// Output: [-3 4] 5
}

func TestPipeFreesEachStepsTemporaries(t *testing.T) {
	start(t)
	isFreed := func(x *tensor.Tensor) bool { return tensor.Try(func() { x.Shape() }) != nil }
	x := tensor.Ones(2)
	var temporary, first, result, same *tensor.Tensor
	tensor.Scope(func() {
		result = tensor.Pipe(x,
			func(x *tensor.Tensor) *tensor.Tensor {
				temporary = x.Neg()
				first = temporary.Exp()
				return first
			},
			func(x *tensor.Tensor) *tensor.Tensor { return x },
			func(x *tensor.Tensor) *tensor.Tensor {
				want(t, []bool{isFreed(temporary), isFreed(first)}, "[true false]")
				return x.Log()
			},
		)
		same = tensor.Pipe(x)
		want(t, []bool{isFreed(first), isFreed(result), isFreed(same)}, "[true false false]")
	})
	want(t, []bool{isFreed(result), isFreed(same), isFreed(x)}, "[true true false]")
}

func TestAPipesMistakesAreErrors(t *testing.T) {
	start(t)
	wantError(t, func() { tensor.Pipe(nil, (*tensor.Tensor).Exp) }, "Exp: self must be a tensor, not nil")
	wantError(t, func() { tensor.Pipe(tensor.Ones(1), nil) }, "Pipe: step 0 is nil")
}
