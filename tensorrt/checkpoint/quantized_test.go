package checkpoint_test

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// sample is from test/quantized_samples.py.
const sample = "testdata/quantized.safetensors"

func loadQuantized(t testing.TB, path string, dtype tensor.DType) tensors {
	t.Helper()
	loaded, err := checkpoint.LoadQuantized(path, dtype)
	check(t, err)
	return loaded
}

func saved(t testing.TB, all tensors) string {
	path := filepath.Join(t.TempDir(), "model.safetensors")
	check(t, checkpoint.Save(path, all))
	return path
}

func TestWeightsDecodeAsTheirLibrariesDo(t *testing.T) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		start(t, "mode", mode)
		wantDigests(t)
	}
}

func wantDigests(t *testing.T) {
	f, err := checkpoint.Open(sample)
	check(t, err)
	defer f.Close()
	var decoded map[string]map[string]any
	check(t, json.Unmarshal([]byte(f.Metadata()["decoded"]), &decoded))
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
		weights := loadQuantized(t, sample, dtype)
		if len(decoded) != 12 || len(weights) != len(decoded)+1 { // and a bias
			t.Errorf("there are %d tensors for %d weights", len(weights), len(decoded))
		}
		for name, want := range decoded {
			w := weights[name]
			bits, _ := binary.Append(nil, binary.LittleEndian, w.Float32s())
			digest, known := want[dtype.String()]
			if w.DType() != dtype || fmt.Sprint(w.Shape()) != fmt.Sprint(want["shape"]) || known && digest != fmt.Sprintf("%x", sha256.Sum256(bits)) {
				t.Errorf("%s differs from its library's as %v: %v", name, dtype, w)
			}
		}
	}
}

func TestTheEndsOfE8M0(t *testing.T) {
	start(t)
	ones := tensor.Full(0x22, 3, 1, 16).Cast(tensor.Uint8)
	w := loadQuantized(t, saved(t, tensors{"w.blocks": ones, "w.scales": tensor.From([][]uint8{{0}, {254}, {255}})}), tensor.Float32)["w"]
	if got := w.Float64s(); got[0] != 0x1p-127 || got[32] != 0x1p127 || !math.IsNaN(got[64]) {
		t.Errorf("got %v, %v and %v", got[0], got[32], got[64])
	}
}

func TestAPackedWeightServesAsAnyOther(t *testing.T) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		start(t, "mode", mode)
		all := loadQuantized(t, sample, tensor.Float32)
		w, other := all["nvfp4_modelopt.weight"], all["nvfp4_compressed.weight"]
		input := tensor.Randn(3, 64)
		byArgument := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
			return []*tensor.Tensor{input.MatMul(in[0].Transpose(0, 1))}
		})
		use := func(w, other *tensor.Tensor) tensors {
			layer := &nn.Linear{Weight: w, Bias: all["nvfp4_modelopt.bias"]}
			x, y := input.Clone().RequireGrad(), input.Clone().RequireGrad()
			layer.Forward(x).Tanh().Sum().Backward()
			captured := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{layer.Forward(in[0])} })
			captured.Call(y)
			captured.Call(y)[0].Tanh().Sum().Backward()
			byArgument.Call(w)
			return tensors{
				"linear": layer.Forward(input), "gradient": x.Grad(), "compiled gradient": y.Grad(),
				"argument": byArgument.Call(w)[0], "other argument": byArgument.Call(other)[0],
				"rows": (&nn.Embedding{Weight: w}).Forward(tensor.From([]int{5, 2})), "view": w.Narrow(1, 3, 4), "host": w.To("cpu"),
				"saved": load(t, saved(t, tensors{"w": w}))["w"],
			}
		}
		wantSame(t, use(w, other), use(w.Clone(), other.Clone()))
		wantError(t, tensor.Try(func() { w.Narrow(0, 0, 1).AddInPlace(1) }), "a packed weight cannot be written")
		wantError(t, tensor.Try(func() { tensor.Call("as_strided", w, []int{2}, []int{3}) }), "a packed weight has no strides")

		shown := inspect.Pin("", (*dispatch.Handle)(w))
		l, storage, err := shown.Values(t.Context())
		check(t, err)
		if !slices.Equal(dispatch.Decode[float32](l, storage), w.Float32s()) {
			t.Error("a cell would show other values")
		}
		shown.Close()
	}
}

func liveHBM() (live int64) {
	dispatch.Synchronize()
	live = dispatch.StateAfterGC(snapshot.Query{}).LiveBytes
	return live
}

func nvfp4(t testing.TB, n int) string {
	return saved(t, tensors{
		"weight": tensor.RandInt(0, 256, n, n/2).Cast(tensor.Uint8), "weight_scale_2": tensor.Full(0.5),
		"weight_scale": tensor.Rand(n, n/16).Cast(tensor.Float8E4M3FN),
	})
}

func TestAWeightStaysPackedInHBM(t *testing.T) {
	const n = 1024
	path := nvfp4(t, n)
	for _, settings := range [][]string{{"mode", "strict"}, {"mode", "fuse"}, {"backend", "dry"}} {
		start(t, settings...)
		layer := &nn.Linear{Weight: loadQuantized(t, path, tensor.Float32)["weight"]}
		y := layer.Forward(tensor.Ones(8, n).RequireGrad())
		(*dispatch.Handle)(y).Bind("y")
		if live, packed := liveHBM(), int64(n*n/2+n*n/16); live < packed || live > packed+80<<10 {
			t.Errorf("with %v, a weight of %d bytes, an input and a result take %d", settings, packed, live)
		}
		y.Sum().Backward()
		y.Free()
		layer.Weight.Free()
		if live := liveHBM(); live != 0 {
			t.Errorf("with %v, %d bytes outlive the weight", settings, live)
		}
	}
}

func TestOtherSchemesAreRefused(t *testing.T) {
	start(t)
	of := func(d tensor.DType, shape ...int) *tensor.Tensor { return tensor.Ones(shape...).Cast(d) }
	const u8, f8, f32 = tensor.Uint8, tensor.Float8E4M3FN, tensor.Float32
	for want, parts := range map[string]tensors{
		"only int8, FP8, MXFP4 and":     {"w_packed": of(tensor.Int32, 4, 8), "w_scale": of(f32, 4, 1)},
		"not a scale for each block":    {"w": of(f8, 4, 200), "w_scale_inv": of(f32, 1, 3)},
		"NVFP4 needs":                   {"w": of(u8, 4, 16), "w_scale": of(f8, 4, 2)},
		"neither MXFP4 nor NVFP4":       {"w": of(u8, 4, 32), "w_scale": of(f32, 4, 2)},
		"NVFP4's scales are f8e4m3fn":   {"w": of(u8, 4, 16), "w_scale": of(u8, 4, 2), "w_scale_2": of(f32)},
		"must be one float":             {"w": of(u8, 4, 16), "w_scale": of(f8, 4, 2), "w_scale_2": of(f32, 2)},
		"zero point":                    {"w": of(f8, 4, 4), "w_scale": of(f32), "w_zero_point": of(f8)},
		"not a matrix":                  {"w_blocks": of(u8, 4, 16), "w_scales": of(u8, 4)},
		"the file has both":             {"w": of(f32), "w_blocks": of(u8, 1, 4, 16), "w_scales": of(u8, 1, 4)},
		"must be floats, or bytes":      {"w": of(f8, 4, 4), "w_scale": of(tensor.Int64)},
		"also a part of another weight": {"w": of(f8, 4, 4), "w_scale": of(f8, 1, 1), "w_scale_scale": of(f32)},
	} {
		_, err := checkpoint.LoadQuantized(saved(t, parts), f32)
		wantError(t, err, want)
	}
	_, err := checkpoint.LoadQuantized(sample, tensor.Int8)
	wantError(t, err, "not to s8")
}

// BenchmarkPacked gives the time of a layer with a packed weight, as a multiple of that with the same weight decoded.
func BenchmarkPacked(b *testing.B) {
	const n = 2048
	start(b)
	fp8 := saved(b, tensors{"weight": tensor.Randn(n, n).Cast(tensor.Float8E4M3FN), "weight_scale_inv": tensor.Rand(n/128, n/128)})
	for name, path := range map[string]string{"fp8": fp8, "nvfp4": nvfp4(b, n)} {
		for _, rows := range []int{1, 512} {
			b.Run(fmt.Sprint(name, "/rows=", rows), func(b *testing.B) {
				w, x := loadQuantized(b, path, tensor.BFloat16)["weight"], tensor.Randn(rows, n).Cast(tensor.BFloat16)
				layers, seconds := []*nn.Linear{{Weight: w}, {Weight: w.Clone()}}, [2]float64{}
				for b.Loop() {
					for i, layer := range layers {
						before := b.Elapsed()
						y := layer.Forward(x)
						dispatch.Synchronize()
						y.Free()
						seconds[i] += (b.Elapsed() - before).Seconds()
					}
				}
				b.ReportMetric(seconds[0]/seconds[1], "×decoded")
			})
		}
	}
}
