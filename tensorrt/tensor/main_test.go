package tensor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

var modes = []string{"strict", "debug", "fuse"}

// start gives the test a new runtime with settings in pairs of name and value.
func start(t testing.TB, settings ...string) {
	t.Helper()
	choices := map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		choices[settings[i]] = settings[i+1]
	}
	if _, err := dispatch.Start(dispatch.Options{Settings: choices}); err != nil {
		t.Fatal(err)
	}
	dispatch.Current().BeginCell(t.Name())
	t.Cleanup(func() { dispatch.Current().Close() })
}

func inEachMode(t *testing.T, f func(t *testing.T), settings ...string) {
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			start(t, append([]string{"mode", mode}, settings...)...)
			f(t)
		})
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

func want(t *testing.T, got any, text string) {
	t.Helper()
	if printed := strings.Join(strings.Fields(fmt.Sprint(got)), " "); printed != text {
		t.Errorf("got %s, want %s", printed, text)
	}
}
