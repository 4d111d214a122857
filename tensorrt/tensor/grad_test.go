package tensor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func ExampleGradients() {
	x := tensor.From(2.0).RequireGrad()
	y := x.Pow(3)
	for range 5 {
		y = tensor.Gradients(y, x)[0]
		fmt.Print(y.Item(), " ")
	}
	// Output: 12 12 6 0 0
}

func TestBackwardWithAndFreeze(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, w := tensor.From([]float32{1, 2}).RequireGrad(), tensor.From([]float32{3, 4}).RequireGrad()
		w.Freeze()
		x.Mul(w).BackwardWith(tensor.From([]int{10, 100}))
		want(t, []any{x.Grad(), w.Grad(), w.RequiresGrad()}, "[f32[2] [30 400] <nil> false]")
		wantError(t, func() { x.Exp().BackwardWith(tensor.Ones(3)) }, "f32[3] does not have the shape of f32[2]")
		wantError(t, func() { tensor.Gradients(x.Sum(), w) }, "no gradient flows to input 0")
	})
}

func TestAnOverwrittenValueIsAnError(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		for name, f := range map[string]func(x *tensor.Tensor) *tensor.Tensor{
			"mul":        func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(x) },
			"layer_norm": func(x *tensor.Tensor) *tensor.Tensor { return tensor.Call("layer_norm", x, 2)[0] },
			"conv1d":     func(x *tensor.Tensor) *tensor.Tensor { return tensor.Call("conv1d", x, x.Unsqueeze(0))[0] },
			"sin":        func(x *tensor.Tensor) *tensor.Tensor { return tensor.Checkpoint((*tensor.Tensor).Sin, x) },
		} {
			x := tensor.Randn(2, 2).RequireGrad().Clone()
			y := f(x).Sum()
			x.Select(0, 1).MulInPlace(2)
			wantError(t, y.Backward, "aten."+name, "has since been changed in place")
		}
	})
}

func TestCheckpointChangesNoNumberAndSavesOnlyItsInput(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		// run returns gradients of the first and the second order, and the HBM that the forward pass left.
		run := func(wrap func(f func(*tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) *tensor.Tensor) (numbers string, held int64) {
			tensor.Scope(func() {
				tensor.Seed(1)
				w, x := tensor.Randn(128, 128).Div(9).RequireGrad(), tensor.Randn(128, 128).RequireGrad()
				inner := func(x *tensor.Tensor) *tensor.Tensor {
					return tensor.Call("dropout", tensor.Call("layer_norm", x.MatMul(w), 128)[0].GELU(), 0.3, true)[0]
				}
				tpu.Synchronize()
				before, loss := profiler.HBMAfterGC().LiveBytes, new(tensor.Tensor)
				tensor.Scope(func() {
					tensor.Autocast(tensor.BFloat16, func() {
						loss = wrap(func(x *tensor.Tensor) *tensor.Tensor { return wrap(inner, inner(x)).Sin().Sum() }, x).Keep()
					})
				})
				defer loss.Free()
				loss.Item()
				held = profiler.HBMAfterGC().LiveBytes - before
				tensor.Rand(1) // which the second run must not notice
				slope := tensor.Gradients(loss, x)[0]
				slope.Square().Sum().Add(loss).Backward()
				numbers = fmt.Sprint(slope.Float64s(), w.Grad().Float64s(), tensor.Rand(1))
			})
			return numbers, held
		}
		plain, much := run(func(f func(*tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) *tensor.Tensor { return f(x) })
		again, little := run(tensor.Checkpoint)
		if plain != again || little > much/4 {
			t.Errorf("the numbers agree: %v; it holds %d bytes, against %d", plain == again, little, much)
		}
		if live := profiler.HBMAfterGC().LiveBytes; live != 0 {
			t.Errorf("%d bytes are left", live)
		}
	})
}

func TestCheckpointRefusesAFunctionThatChanges(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, w, calls := tensor.Ones(2).RequireGrad(), tensor.Ones(2), 0
		y := tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor {
			calls++
			if calls > 1 {
				x = x.Repeat(2)
			}
			return x.Exp()
		}, x)
		wantError(t, y.Sum().Backward, "did other ops when it ran again")
		y = tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(w) }, x)
		w.AddInPlace(1)
		wantError(t, y.Sum().Backward, "has since been changed in place")
		wantError(t, func() {
			tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor { return tensor.Gradients(x.Exp().Sum(), x)[0] }, x)
		}, "take a gradient outside a checkpointed function")
		x.Exp().Sum().Backward()
		want(t, x.Grad(), "f32[2] [2.7182817 2.7182817]")
	})
}

func TestAutocastBelongsToItsScope(t *testing.T) {
	start(t)
	w := tensor.Ones(2, 2).RequireGrad()
	var dtypes []tensor.DType
	note := func() { dtypes = append(dtypes, w.MatMul(w).DType()) }
	tensor.Autocast(tensor.BFloat16, func() {
		note()
		tensor.Autocast(tensor.Float32, note)
		done := make(chan bool)
		go func() { note(); close(done) }()
		<-done
		w.MatMul(w).Sum().Backward()
	})
	note()
	want(t, append(dtypes, w.Grad().DType()), "[bf16 f32 f32 f32 f32]")
	wantError(t, func() { tensor.Autocast(tensor.Int32, note) }, "must be BFloat16, Float16, Float8E4M3FN or Int8")
}

func TestPrecisionByScopeAndItsOneWarning(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		// A bf16 has no room for the 1 in 257.
		x := tensor.Full(257.0, 1, 1, 1).RequireGrad()
		squares := func() *tensor.Tensor { return tensor.Cat(0, x.MatMul(x), tensor.Call("conv1d", x, x)[0]).Reshape(2) }
		var exact *tensor.Tensor
		warnings := stderrOf(t, func() {
			tpu.WithPrecision("medium", func() { want(t, squares(), "f32[2] [65536 65536]") })
			tpu.WithPrecision("highest", func() { exact = squares() })
			want(t, squares(), "f32[2] [65536 65536]")
			want(t, tensor.Gradients(exact.Sum(), x)[0].Item(), "1028")
			if err := tpu.Set("precision", "high"); err != nil {
				t.Fatal(err)
			}
			want(t, []any{exact, squares()}, "[f32[2] [66049 66049] f32[2] [66048 66048]]")
			tpu.WithPrecision("medium", func() { want(t, squares(), "f32[2] [65536 65536]") })
		})
		if strings.Count(warnings, "\n") != 1 || !strings.HasPrefix(warnings, "warning: at highest precision") {
			t.Errorf("it warned %q", warnings)
		}
		wantError(t, func() { tpu.WithPrecision("best", func() {}) }, `"best" is not a precision; choose medium, high or highest`)
	})
}
