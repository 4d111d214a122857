package checkpoint_test

import (
	"maps"
	"path/filepath"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// savedPacked saves tensors without decoding them, and loads them again.
func savedPacked(t *testing.T, all tensors) tensors {
	t.Helper()
	split, err := checkpoint.SplitQuantized(all)
	check(t, err)
	again := loadQuantized(t, saved(t, split), tensor.Float32)
	for name, w := range all {
		if checkpoint.IsPacked(again[name]) != checkpoint.IsPacked(w) {
			t.Errorf("%s did not stay as it was packed", name)
		}
	}
	return again
}

func TestEverySchemeIsSavedPacked(t *testing.T) {
	start(t)
	all := loadQuantized(t, sample, tensor.Float32)
	wantSame(t, savedPacked(t, all), all)
}

func TestAStackEqualsItsPartsAndStaysPacked(t *testing.T) {
	start(t)
	fp8 := func(shape ...int) *tensor.Tensor { return tensor.Randn(shape...).Cast(tensor.Float8E4M3FN) }
	bytes := func(low, high int, shape ...int) *tensor.Tensor {
		return tensor.RandInt(low, high, shape...).Cast(tensor.Uint8)
	}
	for scheme, parts := range map[string]func() tensors{
		"plain":          func() tensors { return tensors{"": tensor.Randn(3, 5)} },
		"by tensor":      func() tensors { return tensors{"": fp8(70, 8), "_scale": tensor.Rand()} },
		"by row":         func() tensors { return tensors{"": fp8(6, 8).Cast(tensor.Int8), "_scale": tensor.Rand(6)} },
		"partial blocks": func() tensors { return tensors{"": fp8(136, 130), "_scale_inv": tensor.Rand(2, 2)} },
		"mxfp4":          func() tensors { return tensors{"_blocks": bytes(0, 256, 4, 2, 16), "_scales": bytes(120, 130, 4, 2)} },
		"nvfp4": func() tensors {
			return tensors{"_packed": bytes(0, 256, 4, 16), "_scale": fp8(4, 2), "_global_scale": tensor.Rand(1)}
		},
	} {
		t.Run(scheme, func(t *testing.T) {
			all, names := tensors{"odd": tensor.Ones(2, 2)}, [][]string{{"a", "b"}, {"c", "d"}}
			for _, name := range []string{"a", "b", "c", "d"} {
				for suffix, part := range parts() {
					all[name+suffix] = part
				}
			}
			path := saved(t, all)
			f, err := checkpoint.OpenQuantized(path, tensor.Float32)
			check(t, err)
			defer f.Close()
			stacked, err := f.Stack(names)
			check(t, err)
			if checkpoint.IsPacked(stacked) != (scheme != "plain") {
				t.Error("the stack is not packed as its parts are")
			}
			each := loadQuantized(t, path, tensor.Float32)
			want := tensors{"w": tensor.Stack(0, tensor.Cat(0, each["a"], each["b"]), tensor.Cat(0, each["c"], each["d"]))}
			wantSame(t, tensors{"w": stacked}, want)
			wantSame(t, savedPacked(t, tensors{"w": stacked}), want)
			rows := each["a"].Size(0)
			apart := tensors{"b": stacked.Select(0, 0).Narrow(0, rows, rows), "c": stacked.Select(0, 1).Narrow(0, 0, rows)}
			wantSame(t, savedPacked(t, apart), tensors{"b": each["b"], "c": each["c"]})

			_, err = f.Stack([][]string{{"a"}, {"odd"}})
			wantError(t, err, `"odd" cannot be stacked with "a"`)
			_, err = f.Stack([][]string{{"a"}, {"missing"}})
			wantError(t, err, `has no tensor "missing"`)
		})
	}
}

func TestAQuantizedRunGoesOn(t *testing.T) {
	start(t)
	build := func() (nn.Module, *optim.Adam) {
		tensor.Seed(1)
		net := nn.NewLinear(8, 4)
		nn.Quantize(net, tensor.Int8)
		nn.AttachLoRA(net, nn.LoRAOptions{})
		return net, optim.NewAdam(nn.Parameters(net), 0.1)
	}
	step := func(net nn.Module, opt *optim.Adam) {
		opt.ZeroGrad()
		net.Forward(tensor.Randn(2, 8)).Square().Sum().Backward()
		opt.Step()
	}
	path := filepath.Join(t.TempDir(), "run.safetensors")
	net, opt := build()
	step(net, opt)
	check(t, checkpoint.SaveRun(path, 1, net, opt))
	step(net, opt)
	resumed, resumedOpt := build()
	_, err := checkpoint.LoadRun(path, resumed, resumedOpt)
	check(t, err)
	step(resumed, resumedOpt)
	wantSame(t, nn.StateDict(resumed), nn.StateDict(net))
}

func TestOtherInt8SchemesAreRefused(t *testing.T) {
	start(t)
	elements, scale := tensor.Ones(4, 8).Cast(tensor.Int8), tensor.Ones(4, 1)
	with := func(more tensors) tensors {
		all := tensors{"weight": elements, "weight_scale": scale}
		maps.Copy(all, more)
		return all
	}
	for want, parts := range map[string]tensors{
		"zero point":           with(tensors{"weight_zero_point": scale.Cast(tensor.Int8)}),
		"g_idx":                with(tensors{"weight_g_idx": tensor.Arange(8)}),
		"with scales of f32":   {"weight": elements, "weight_scale_inv": scale}, // two FP4 numbers in each
		"weight_format is [2]": {"weight": elements, "SCB": tensor.Ones(4), "weight_format": tensor.Full(2).Cast(tensor.Uint8)},
		"those with 8 bits":    {"weight_packed": elements.Cast(tensor.Int32), "weight_scale": scale, "weight_shape": tensor.From([]int{4, 64})},
	} {
		_, err := checkpoint.LoadQuantized(saved(t, parts), tensor.Float32)
		wantError(t, err, want)
	}
}
