package tensor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExampleTensor_RegisterHook() {
	x := tensor.From([]float32{1, 5}).RequireGrad()
	remove := x.RegisterHook(func(grad *tensor.Tensor) *tensor.Tensor { return grad.Clamp(-4, 4) })
	x.Square().Sum().Backward()
	fmt.Println(x.Grad().Float64s())
	remove()
	// Output: [2 4]
}

// The expected values are those of the same programs in PyTorch.
func TestAHookSeesTheWholeGradient(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.From([]float32{1, 2}).RequireGrad()
		y := x.Mul(3)
		var seen tensors
		record := func(grad *tensor.Tensor) *tensor.Tensor {
			seen = append(seen, grad)
			return nil
		}
		y.RegisterHook(record)
		remove := y.RegisterHook(func(grad *tensor.Tensor) *tensor.Tensor { return grad.Neg() })
		y.RegisterHook(record)
		x.RegisterHook(func(grad *tensor.Tensor) *tensor.Tensor { return grad.Add(100) })
		loss := y.Square().Add(y).Sum()
		first := tensor.Gradients(loss, x)[0]
		want(t, seen[0].Float64s(), "[7 13]")
		want(t, seen[1].Float64s(), "[-7 -13]")
		want(t, first.Float64s(), "[79 61]")
		remove()
		remove()
		loss.Backward()
		want(t, []any{len(seen), x.Grad()}, "[4 f32[2] [121 139]]")
	})
}

func TestAHookOnAViewAmongManySlices(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.Ones(10, 10).RequireGrad()
		rows := x.Unbind(0)
		rows[1].RegisterHook(func(grad *tensor.Tensor) *tensor.Tensor { return grad.Mul(5) })
		loss := tensor.Zeros()
		for _, row := range rows {
			loss = loss.Add(tensor.Stack(0, row.Unbind(0)...).Sum())
		}
		loss.Backward()
		want(t, x.Grad().Sum(1), "f32[10] [10 50 10 10 10 10 10 10 10 10]")
	})
}

func TestAHooksMistakesAreErrors(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		wantError(t, func() { tensor.Ones(1).RegisterHook((*tensor.Tensor).Neg) }, "does not depend on a tensor that called RequireGrad")
		for text, hook := range map[string]func(*tensor.Tensor) *tensor.Tensor{
			"and returned f32[] on":   func(g *tensor.Tensor) *tensor.Tensor { return g.Sum() },
			"and returned bf16[2] on": func(g *tensor.Tensor) *tensor.Tensor { return g.Cast(tensor.BFloat16) },
			"was given in place":      func(g *tensor.Tensor) *tensor.Tensor { return g.MulInPlace(2) },
		} {
			x, other := tensor.Ones(2).RequireGrad(), tensor.Ones(2).RequireGrad()
			x.RegisterHook(hook)
			wantError(t, x.Mul(other).Sum().Backward, "this line's hook", text)
			want(t, x.Grad() == nil && other.Grad() == nil, "true")
		}
	})
}

func TestHooksUnderCompileAndCheckpoint(t *testing.T) {
	clip := func(g *tensor.Tensor) *tensor.Tensor { return g.Clamp(-0.5, 0.5) }
	for _, c := range []struct{ backwardInside, hookInside bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
		_, warnings := agrees(t, func(wrap wrapper, see func(...*tensor.Tensor)) {
			w := tensor.Randn(4).RequireGrad()
			f := wrap(func(in tensors) tensors {
				loss := tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor {
					hidden := x.Mul(w)
					if c.hookInside {
						hidden.RegisterHook(clip)
					}
					return hidden.Exp().Sum()
				}, in[0])
				if c.backwardInside {
					loss.Backward()
				}
				return tensors{loss}
			})
			var remove func()
			for step := range 12 {
				switch step {
				case 5:
					remove = w.RegisterHook((*tensor.Tensor).Sign)
				case 9:
					remove()
				}
				w.ZeroGrad()
				loss := f(tensor.Randn(4))[0]
				if !c.backwardInside {
					loss.Backward()
				}
				see(w.Grad())
			}
		})
		if breaks := c.hookInside && !c.backwardInside; breaks != strings.Contains(warnings, "has a gradient hook") || !breaks && warnings != "" {
			t.Errorf("%+v: it warned %q", c, warnings)
		}
	}
}
