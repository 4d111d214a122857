package model_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const (
	graphMember   = "counter/models/model.json"
	weightsMember = "counter/data/weights/model_weights_config.json"
)

// members are those of an archive, by name.
type members map[string]string

func counterMembers(t testing.TB) members {
	z, err := zip.OpenReader("testdata/counter.pt2")
	if err != nil {
		t.Fatal(err)
	}
	defer z.Close()
	all := members{}
	for _, f := range z.File {
		text, err := fs.ReadFile(z, f.Name)
		if err != nil {
			t.Fatal(err)
		}
		all[f.Name] = string(text)
	}
	return all
}

func (m members) zipped(method uint16) []byte {
	var file bytes.Buffer
	z := zip.NewWriter(&file)
	for _, name := range slices.Sorted(maps.Keys(m)) {
		w, _ := z.CreateHeader(&zip.FileHeader{Name: name, Method: method})
		_, _ = io.WriteString(w, m[name])
	}
	_ = z.Close()
	return file.Bytes()
}

func (m members) with(name, text string) members {
	changed := maps.Clone(m)
	changed[name] = text
	if text == "" {
		delete(changed, name)
	}
	return changed
}

func loadExportedBytes(t testing.TB, path string, data []byte) (*model.Program, error) {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return model.LoadExported(path)
}

func TestBadArchivesAreRefused(t *testing.T) {
	startExported(t, "emulated")
	good, path := counterMembers(t), filepath.Join(t.TempDir(), "bad.pt2")
	whole := good.zipped(zip.Store)
	with := func(name, text string) []byte { return good.with(name, text).zipped(zip.Store) }
	replaced := func(name, old, text string) []byte { return with(name, strings.ReplaceAll(good[name], old, text)) }
	var bomb bytes.Buffer
	z := zip.NewWriter(&bomb)
	w, _ := z.CreateRaw(&zip.FileHeader{Name: graphMember, Method: zip.Deflate, CompressedSize64: 1 << 20, UncompressedSize64: 1 << 30})
	_, _ = w.Write(make([]byte, 1<<20))
	_ = z.Close()
	for _, c := range []struct {
		data []byte
		want string
	}{
		{nil, "the file is empty"},
		{[]byte("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"},
		{[]byte("{}"), "not a zip archive"},
		{whole[:len(whole)/2], "truncated"},
		{bomb.Bytes(), "would unpack to more than"},
		{bytes.Replace(whole, []byte("\x00\x00\xc0\x40"), []byte("\x00\x00\xc0\x41"), 1), "checksum"},
		{with("counter/../../x", "x"), "leads out of the archive"},
		{with("counter/archive_format", ""), "not from torch.export.save"},
		{with("counter/archive_version", "1"), `version "1"`},
		{with("counter/byteorder", "big"), "big-endian"},
		{with("counter/data/weights/model.pt", "pickle"), "older PyTorch"},
		{with("counter/data/weights/weight_0", ""), "has no member"},
		{with("counter/data/weights/weight_0", "1234"), "does not fit the 4 bytes"},
		{with(graphMember, ""), "no exported program"},
		{with(graphMember, good[graphMember][:999]), "unexpected end of JSON"},
		{with(graphMember, strings.Repeat("[", 1000)), "nested past the limit"},
		{with(graphMember, "["+strings.Repeat("0,", 9<<20)), "more than the limit of 8388608 items"},
		{replaced(graphMember, `"major": 8`, `"major": 9`), "schema is version 9"},
		{replaced(graphMember, `"outputs": [{"as_tensor": {"name": "linear"`, `"outputs": [{"as_tensor": {"name": "x"`), `"linear" is read before it is made`},
		{replaced(graphMember, "aten.linear", `os.system\u001b`), "os.system\uFFFD, 1 call, as at export_counter.py:23 in head"},
		{replaced(graphMember, "Symbol(", "Symbol(("), "the expression"},
		{replaced(weightsMember, `"weight_0"`, `"../../archive_format"`), "is not in data/weights/"},
		{replaced(weightsMember, `"use_pickle": false`, `"use_pickle": true`), "nothing is ever unpickled"},
		{replaced(weightsMember, `"dtype": 7`, `"dtype": 31`), "no dtype for torch.float8_e4m3fnuz"},
		{replaced(weightsMember, `{"as_int": 3}`, `{"as_int": 3000000000}`), "and the graph takes f32[3,2]"},
		{replaced(weightsMember, `{"as_int": 1}`, `{"as_int": -1}`), "from 0 to 2^46"},
		{replaced(weightsMember, `{"as_int": 1}`, `{"as_int": 70000000000000}`), "does not fit"},
		{replaced(weightsMember, `"storage_offset": {"as_int": 0}`, `"storage_offset": {"as_int": 1}`), "does not fit"},
		{replaced(weightsMember, `"other"`, `"another"`), "the weight other: the archive does not have it"},
	} {
		if _, err := loadExportedBytes(t, path, c.data); err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), path) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if live := profiler.HBMNow().LiveBytes; live != 0 {
		t.Errorf("the refused files left %d bytes in HBM", live)
	}
	if _, err := model.LoadExported(path + ".gone"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	if _, err := model.LoadExported("testdata"); err == nil || !strings.Contains(err.Error(), "is not a file") {
		t.Errorf("a folder gives %v", err)
	}
}

func TestAnArchiveThatWasZippedAgain(t *testing.T) {
	startExported(t, "emulated")
	for _, root := range []string{"", "a folder/inside another/"} {
		moved := members{"__MACOSX/._archive_format": "junk"}
		for name, text := range counterMembers(t) {
			moved[root+strings.TrimPrefix(name, "counter/")] = text
		}
		p, err := loadExportedBytes(t, filepath.Join(t.TempDir(), "moved.zip"), moved.zipped(zip.Deflate))
		if err != nil {
			t.Fatal(err)
		}
		if got := p.Parameters()["head.weight"].Sum().Item(); got != 21 {
			t.Errorf("under %q the weights sum to %v", root, got)
		}
	}
}

// useExported checks that whatever loads can be described, and fails only as an op does.
func useExported(t *testing.T, path string, data []byte) {
	p, err := loadExportedBytes(t, path, data)
	if err != nil {
		return
	}
	if text := p.String(); strings.ContainsRune(text, '\x1b') {
		t.Errorf("the signature is %q", text)
	}
	for _, sign := range []float64{1, -1} {
		_ = tensor.Try(func() {
			tensor.Scope(func() {
				if out := p.Call(tensor.From([]int{0, 2}), tensor.From(sign)); len(out) != len(p.Outputs()) {
					t.Errorf("it gave %d outputs for %v", len(out), p.Outputs())
				}
			})
		})
	}
}

func FuzzExportedArchive(f *testing.F) {
	startExported(f, "emulated")
	path := filepath.Join(f.TempDir(), "fuzzed.pt2")
	f.Add(counterMembers(f).zipped(zip.Store))
	f.Add(counterMembers(f).zipped(zip.Deflate))
	f.Fuzz(func(t *testing.T, data []byte) { useExported(t, path, data) })
}

// FuzzExportedGraph changes whole values, since changing bytes seldom leaves JSON.
func FuzzExportedGraph(f *testing.F) {
	startExported(f, "emulated")
	good, path := counterMembers(f), filepath.Join(f.TempDir(), "fuzzed.pt2")
	targets := strings.Fields(`higher_order.cond higher_order.scan higher_order.map_impl higher_order.wrap_with_autocast aten.as_strided
		higher_order.wrap_with_set_grad_enabled aten.sym_size.int aten.sym_stride.int aten._assert_scalar aten._grouped_mm aten.empty_permuted
		aten.item aten.view _operator.pow`)
	for seed := range uint64(300) {
		f.Add(seed, "\x1b")
	}
	f.Fuzz(func(t *testing.T, seed uint64, text string) {
		random := rand.New(rand.NewPCG(seed, 0))
		name := []string{graphMember, graphMember, graphMember, weightsMember}[seed%4]
		var root any
		if err := json.Unmarshal([]byte(good[name]), &root); err != nil {
			t.Fatal(err)
		}
		places := placesIn(root)
		for range 1 + random.IntN(2) {
			// The value is copied, since it may hold the place where it goes.
			other, _ := json.Marshal(places[random.IntN(len(places))].value)
			choices := []any{json.RawMessage(other), nil, text, 0, 1, -1, 1 << 40, []any{}, map[string]any{"as_none": true}}
			place := places[random.IntN(len(places))]
			place.set(choices[random.IntN(len(choices))])
			if random.IntN(3) == 0 {
				nodes := slices.DeleteFunc(slices.Clone(places), func(p jsonPlace) bool { return p.key != "target" })
				place.set(place.value)
				if len(nodes) > 0 {
					nodes[random.IntN(len(nodes))].set(targets[random.IntN(len(targets))])
				}
			}
		}
		changed, _ := json.Marshal(root)
		useExported(t, path, good.with(name, string(changed)).zipped(zip.Store))
	})
}

type jsonPlace struct {
	key   string
	value any
	set   func(any)
}

func placesIn(x any) (all []jsonPlace) {
	switch x := x.(type) {
	case []any:
		for i, item := range x {
			all = append(append(all, jsonPlace{"", item, func(y any) { x[i] = y }}), placesIn(item)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(x)) {
			all = append(append(all, jsonPlace{key, x[key], func(y any) { x[key] = y }}), placesIn(x[key])...)
		}
	}
	return all
}
