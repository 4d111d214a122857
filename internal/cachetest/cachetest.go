// Package cachetest keeps tests away from the user's compile cache.
package cachetest

import (
	"os"
	"testing"
)

// Main runs a package's tests with the cache's folders off.
func Main(m *testing.M) {
	for _, name := range []string{"GOTPU_CACHE_SHARED", "GOTPU_CACHE_REMOTE"} {
		if err := os.Setenv(name, "off"); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}
