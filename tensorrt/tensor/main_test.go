package tensor_test

import (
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
	if err := dispatch.Start(choices); err != nil {
		t.Fatal(err)
	}
	dispatch.BeginCell(t.Name())
	t.Cleanup(func() { _ = dispatch.Start(nil) })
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
