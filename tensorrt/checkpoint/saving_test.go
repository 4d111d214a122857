package checkpoint_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func wantFiles(t *testing.T, folder string, want ...string) {
	t.Helper()
	files, err := os.ReadDir(folder)
	check(t, err)
	var names []string
	for _, f := range files {
		names = append(names, f.Name())
	}
	if fmt.Sprint(names) != fmt.Sprint(want) {
		t.Errorf("the folder has %v, want %v", names, want)
	}
}

func TestNumPysFormats(t *testing.T) {
	start(t)
	folder, all := t.TempDir(), varied()
	all["c128"] = tensor.FromAs(tensor.Complex128, 1i)
	check(t, checkpoint.Save(filepath.Join(folder, "all.NPZ"), all))
	wantSame(t, load(t, filepath.Join(folder, "all.NPZ")), all)
	path := filepath.Join(folder, "x.npy")
	check(t, checkpoint.SaveTensor(path, all["transposed"]))
	x, err := checkpoint.LoadTensor(path)
	check(t, err)
	wantSame(t, load(t, path), tensors{"x": all["transposed"]})
	wantSame(t, tensors{"x": x}, tensors{"x": all["transposed"]})
	_, err = checkpoint.LoadTensor(filepath.Join(folder, "all.NPZ"))
	wantError(t, err, "tensors; use Load")
}

func TestViewsOfSeveralPieces(t *testing.T) {
	start(t)
	x := tensor.Arange(3*200_001).Reshape(3, 200_001)
	all := tensors{"whole": x, "rows": x.Narrow(1, 1, 200_000), "columns": x.Transpose(0, 1), "bools": x.Gt(300_000).Repeat(2, 1)}
	for name, got := range load(t, saved(t, all)) {
		if tensor.Call("equal", got, all[name])[0].Item() != 1 {
			t.Errorf("%q differs", name)
		}
	}
}

func TestChangingAFileChangesNoTensor(t *testing.T) {
	start(t, "mode", "fuse")
	const n = 1 << 16
	for name, change := range map[string]func(path string) error{
		"truncated": func(path string) error { return os.Truncate(path, 0) },
		"rewritten": func(path string) error {
			old, _ := os.ReadFile(path)
			return errors.Join(os.WriteFile(path, make([]byte, len(old)), 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour)))
		},
		"replaced": func(path string) error { return checkpoint.Save(path, tensors{"x": tensor.Zeros(1)}) },
		"resaved":  func(path string) error { return checkpoint.Save(path, load(t, path)) },
	} {
		path := saved(t, tensors{"x": tensor.Ones(n)})
		x := load(t, path)["x"]
		f, err := checkpoint.Open(path)
		check(t, err)
		check(t, change(path))
		late, err := f.Tensor("x")
		if name == "truncated" || name == "rewritten" {
			wantError(t, err, "the file was changed while it was open")
		} else if check(t, err); late.Sum().Item() != n {
			t.Errorf("an open file that is %s gives %v", name, late)
		}
		check(t, f.Close())
		if _, err := f.Tensor("x"); !errors.Is(err, fs.ErrClosed) || x.Sum().Item() != n {
			t.Errorf("once the file is %s and closed, it gives %v, and the tensor is %v", name, err, x)
		}
	}
}

func TestTheDryBackendReadsOnlyHeaders(t *testing.T) {
	start(t, "backend", "dry")
	const size = 16 << 30 // which takes no room on the disk
	header := one("BF16", "65536,131072", fmt.Sprint("0,", size), "")
	path := write(t, t.TempDir(), "model.safetensors", header)
	check(t, os.Truncate(path, int64(len(header))+size))
	if x := load(t, path)["a"]; x.DType() != tensor.BFloat16 || liveHBM() != size {
		t.Errorf("got %v of shape %v", x.DType(), x.Shape())
	}
	f, err := checkpoint.Open(path)
	check(t, err)
	defer f.Close()
	if got := fmt.Sprint(f.Describe("a")); got != "bf16 [65536 131072]" || !strings.HasSuffix(f.String(), ": 1 tensor, 16.0 GiB") {
		t.Errorf("got %s in %v", got, f)
	}
	// The emulator would refuse this element.
	load(t, write(t, t.TempDir(), "a.npz", zipOf("a.npy", npy("'<u8'", "1,", length(1<<63)))))
}

func TestRunningOutOfHBMLeavesNothing(t *testing.T) {
	start(t)
	path := saved(t, tensors{"a": tensor.Ones(200, 1024), "b": tensor.Ones(200, 1024)})
	start(t, "capacity", "1MiB")
	_, err := checkpoint.Load(path)
	wantError(t, err, "out of HBM")
	if liveHBM() != 0 {
		t.Error("a tensor is left")
	}
}

func TestAFailedSaveLosesNothing(t *testing.T) {
	start(t, "backend", "dry")
	valueless := tensor.Ones(3)
	check(t, dispatch.Current().Set("backend", "emulated"))
	folder, old := t.TempDir(), tensors{"a": tensor.Ones(2), "b": tensor.Arange(2)}
	for _, name := range []string{"model.safetensors", "x.npz"} {
		path := filepath.Join(folder, name)
		check(t, checkpoint.Save(path, old))
		wantError(t, checkpoint.Save(path, tensors{"a": tensor.Zeros(1 << 18), "z": valueless}), `tensor "z"`)
		wantError(t, checkpoint.Save(path, tensors{"a": nil}), `tensor "a"`)
		dispatch.Current().Interrupt()
		if err := checkpoint.Save(path, old); !errors.Is(err, dispatch.ErrInterrupted) {
			t.Errorf("an interrupted save gives %v", err)
		}
		dispatch.Current().BeginCell("next")
		wantSame(t, load(t, path), old)
	}
	wantError(t, checkpoint.SaveSharded(folder, tensors{"a": old["a"], "z": valueless}, 1), `tensor "z"`)
	wantError(t, checkpoint.SaveSharded(folder, old, 0), "0 bytes")
	wantError(t, checkpoint.Save(folder, old), "it is a folder")
	in := func(name string) string { return filepath.Join(folder, name) }
	wantError(t, checkpoint.Save(in("x.npy"), old), "holds one tensor, not 2")
	wantError(t, checkpoint.Save(in("x.npz"), tensors{"../a": old["a"]}), "cannot name a file")
	wantError(t, checkpoint.SaveTensor(in("x.npz"), old["a"].Cast(tensor.BFloat16)), "NumPy has no dtype for bf16[2]")
	wantError(t, checkpoint.SaveTensor(in("x"), old["a"].Cast(tensor.Complex128)), "safetensors has no dtype for c128[2]")
	wantError(t, checkpoint.SaveTensor(in("__metadata__"), old["a"]), "reserves the name")
	wantFiles(t, folder, "model.safetensors", "x.npz")
	wantSame(t, load(t, folder), old)
}

func TestShardsReplaceWhatTheFolderHeld(t *testing.T) {
	start(t)
	folder := t.TempDir()
	check(t, checkpoint.SaveTensor(filepath.Join(folder, "model.safetensors"), tensor.Ones(1)))
	write(t, folder, "config.json", "{}")
	write(t, folder, "model.safetensors.index.json", `{"weight_map": {"a": "config.json"}}`)
	for _, generation := range []string{"", ".2", ""} {
		all := tensors{"a": tensor.Randn(30), "b": tensor.Randn(10), "c": tensor.Randn(10)}
		check(t, checkpoint.SaveSharded(folder, all, 80))
		wantSame(t, load(t, folder), all)
		shard := func(i int) string { return fmt.Sprintf("model-0000%d-of-00002%s.safetensors", i, generation) }
		wantFiles(t, folder, "config.json", shard(1), shard(2), "model.safetensors.index.json")
	}
}

func Example() {
	folder, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "model.safetensors")
	if err := checkpoint.Save(path, map[string]*tensor.Tensor{"weight": tensor.Eye(2)}); err != nil {
		panic(err)
	}
	weights, err := checkpoint.Load(path)
	fmt.Println(weights["weight"].Float64s(), err)
	// Output: [1 0 0 1] <nil>
}

// BenchmarkLoad gives the time to load a checkpoint, as a multiple of that to read its file.
func BenchmarkLoad(b *testing.B) {
	start(b)
	all := tensors{}
	for i := range 32 {
		all[fmt.Sprint(i)] = tensor.Ones(2048, 1024)
	}
	path := saved(b, all)
	var loading, reading time.Duration
	for b.Loop() {
		start(b) // so that no memory is warm
		began := time.Now()
		load(b, path)
		loading, began = loading+time.Since(began), time.Now()
		_, err := os.ReadFile(path)
		check(b, err)
		reading += time.Since(began)
	}
	b.ReportMetric(loading.Seconds()/reading.Seconds(), "×ReadFile")
}
