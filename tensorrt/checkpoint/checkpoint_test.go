package checkpoint_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

type tensors = map[string]*tensor.Tensor

// start gives the test a new runtime with settings in pairs of name and value.
func start(t testing.TB, settings ...string) {
	t.Helper()
	choices := map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		choices[settings[i]] = settings[i+1]
	}
	_, err := dispatch.Start(dispatch.Options{Settings: choices})
	check(t, err)
	dispatch.Current().BeginCell(t.Name())
	t.Cleanup(func() { dispatch.Current().Close() })
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func write(t testing.TB, folder, name, contents string) string {
	t.Helper()
	path := filepath.Join(folder, name)
	check(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func load(t testing.TB, path string) tensors {
	t.Helper()
	loaded, err := checkpoint.Load(path)
	check(t, err)
	return loaded
}

func describe(all tensors) string {
	texts := map[string]string{}
	for name, t := range all {
		texts[name] = fmt.Sprint(t.DType(), t.Shape(), t.Complex128s())
	}
	return fmt.Sprint(texts)
}

func wantSame(t testing.TB, got, want tensors) {
	t.Helper()
	if got, want := describe(got), describe(want); got != want {
		t.Errorf("got %.2000s, want %.2000s", got, want)
	}
}

// varied has views of each kind, in the dtypes that every format holds.
func varied() tensors {
	x := tensor.Arange(24).Reshape(2, 3, 4)
	all := tensors{
		"scalar": tensor.Full(2.5), "empty": tensor.Zeros(0, 3), "transposed": x.Transpose(0, 2), "slice": x.Narrow(2, 1, 2),
		"expanded": tensor.Arange(3).Expand(2, 3), "on the host": x.To("cpu"), "größe/<1>": tensor.Randn(3).RequireGrad(),
		"complex": tensor.From([][]complex64{{1 + 2i, 3}, {4i, 5}}).Transpose(0, 1),
	}
	for d := tensor.Bool; d <= tensor.Float64; d++ {
		if d != tensor.BFloat16 {
			all[d.String()] = x.Cast(d)
		}
	}
	return all
}

func TestWhatIsSavedIsLoaded(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, "mode", mode)
		folder, saved := filepath.Join(t.TempDir(), "new"), varied()
		for _, d := range []tensor.DType{tensor.BFloat16, tensor.Float8E4M3FN, tensor.Float8E5M2} {
			saved[d.String()] = tensor.Randn(5).Cast(d)
		}
		check(t, checkpoint.Save(filepath.Join(folder, "any.safetensors"), saved))
		wantSame(t, load(t, folder), saved)
	}
}

func TestAnIndexJoinsItsShards(t *testing.T) {
	folder, a, b := t.TempDir(), tensor.Ones(2), tensor.Arange(3)
	check(t, checkpoint.Save(filepath.Join(folder, "1.safetensors"), tensors{"a": a, "b": a}))
	check(t, checkpoint.Save(filepath.Join(folder, "2.safetensors"), tensors{"b": b}))
	_, err := checkpoint.Load(folder)
	wantError(t, err, "holds 2 checkpoints")
	index := write(t, folder, "model.safetensors.index.json", "\ufeff"+`{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}`)
	wantSame(t, load(t, index), tensors{"a": a, "b": b})
	wantSame(t, load(t, folder), tensors{"a": a, "b": b})
}
