package dist_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// backends has xla too, under that build tag.
var backends = []string{"emulated"}

// start gives the test a new runtime of four devices, with settings in pairs of name and value.
func start(t testing.TB, settings ...string) {
	t.Helper()
	choices := map[string]string{"devices": "4", "precision": "highest"}
	for i := 0; i < len(settings); i += 2 {
		choices[settings[i]] = settings[i+1]
	}
	if _, err := dispatch.Start(dispatch.Options{Settings: choices}); err != nil {
		t.Fatal(err)
	}
	dispatch.Current().BeginCell(t.Name())
	t.Cleanup(func() { dispatch.Current().Close() })
}

func onEachBackend(t *testing.T, f func(t *testing.T), settings ...string) {
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) {
			start(t, append([]string{"backend", backend}, settings...)...)
			f(t)
		})
	}
}

func line(size int) *dist.Mesh { return dist.NewMesh(dist.Axis{Name: "x", Size: size}) }

func square() *dist.Mesh {
	return dist.NewMesh(dist.Axis{Name: "x", Size: 2}, dist.Axis{Name: "y", Size: 2})
}

func want(t *testing.T, got any, text string) {
	t.Helper()
	if fmt.Sprint(got) != text {
		t.Errorf("got %v, want %s", got, text)
	}
}

// wantClose allows for the order of sums, as a share of the greatest element.
func wantClose(t *testing.T, what string, got, want []float64, limit float64) {
	t.Helper()
	scale := 1.0
	for _, x := range want {
		scale = max(scale, math.Abs(x))
	}
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= limit*scale }) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func wantError(t *testing.T, f func(), parts ...string) {
	t.Helper()
	err := tensor.Try(f)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

// stderrOf returns what f writes to standard error.
func stderrOf(t *testing.T, f func()) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer func(original *os.File) { os.Stderr = original; _ = file.Close() }(os.Stderr)
	os.Stderr = file
	f()
	text, _ := os.ReadFile(file.Name())
	return string(text)
}
