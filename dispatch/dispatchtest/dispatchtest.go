// Package dispatchtest gives a test a runtime of its own, so that tests can run in parallel.
package dispatchtest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
)

// Bind makes a runtime, with settings in pairs of name and value, and begins a cell in it. The test's
// goroutine, and those that it starts, use that runtime until the test ends.
func Bind(t testing.TB, settings ...string) *dispatch.Runtime {
	t.Helper()
	chosen := map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		chosen[settings[i]] = settings[i+1]
	}
	rt, err := dispatch.New(dispatch.Options{Settings: chosen})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(rt.Close)
	t.Cleanup(rt.Bind())
	rt.BeginCell(t.Name())
	return rt
}

// InEachMode runs f as a parallel subtest for each mode.
func InEachMode(t *testing.T, f func(t *testing.T), settings ...string) {
	t.Parallel()
	for _, mode := range []string{"strict", "debug", "fuse"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			Bind(t, append([]string{"mode", mode}, settings...)...)
			f(t)
		})
	}
}

// Want fails the test unless a value prints as expected.
func Want(t testing.TB, got any, expected string) {
	t.Helper()
	if text := fmt.Sprint(got); text != expected {
		t.Errorf("got %s, want %s", text, expected)
	}
}

// WantError fails the test unless f panics with an error that has some text in it.
func WantError(t testing.TB, f func(), text string) {
	t.Helper()
	if err := dispatch.Try(f); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}
