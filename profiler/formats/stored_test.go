package formats_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/formats"
)

// storedJSON returns what is in a capture's file, without the help of its type.
func storedJSON(t *testing.T, path string) (value any) {
	t.Helper()
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	z, err := gzip.NewReader(f)
	if err == nil {
		err = json.NewDecoder(z).Decode(&value)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// wantKept checks that every value in old is in the same place in current, which may have more fields.
func wantKept(t *testing.T, place string, old, current any) {
	t.Helper()
	switch old := old.(type) {
	case map[string]any:
		fields, _ := current.(map[string]any)
		for name, value := range old {
			wantKept(t, place+"."+name, value, fields[name])
		}
	case []any:
		items, _ := current.([]any)
		if len(items) != len(old) {
			t.Errorf("%s has %d items, want %d", place, len(items), len(old))
			return
		}
		for i := range old {
			wantKept(t, fmt.Sprintf("%s[%d]", place, i), old[i], items[i])
		}
	default:
		if old != current {
			t.Errorf("%s is %v, want %v", place, current, old)
		}
	}
}

// The sample is of testdata/version1-mesh.txt, by gotpu run --devices 2 --mode fuse --report. It has
// an optimiser, a mesh and an allocation that was refused.
func TestNothingInVersion1OfTheCaptureIsLost(t *testing.T) {
	const sample = "testdata/version1-mesh.gotpu"
	c, err := formats.OpenCapture(sample)
	if err != nil {
		t.Fatal(err)
	}
	if c.Version != 1 || c.Mesh == nil || c.HBM.OutOfMemory == nil {
		t.Errorf("the version is %d, the mesh %v and the refusal %v", c.Version, c.Mesh, c.HBM.OutOfMemory)
	}
	again := filepath.Join(t.TempDir(), "again.gotpu")
	if err := formats.WriteFile(again, c, nil); err != nil {
		t.Fatal(err)
	}
	wantKept(t, "capture", storedJSON(t, sample), storedJSON(t, again))
}

func TestOnlyItsOwnerCanReadAReport(t *testing.T) {
	c, err := formats.OpenCapture("testdata/version1-mesh.gotpu")
	if err != nil {
		t.Fatal(err)
	}
	page := func(io.Writer, *profiler.Capture) error { return nil }
	for _, name := range []string{"a.gotpu", "a.html", "a.json", "a.pprof"} {
		path := filepath.Join(t.TempDir(), name)
		for _, when := range []string{"new", "written over a public file"} {
			if err := formats.WriteFile(path, c, page); err != nil {
				t.Fatal(err)
			}
			if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode() != 0o600 {
				t.Errorf("%s, %s, has the mode %v", name, when, info.Mode())
			}
			if err := os.Chmod(path, 0o666); err != nil {
				t.Fatal(err)
			}
		}
	}
}
