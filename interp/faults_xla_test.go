//go:build xla

package interp

import "testing"

func TestFaultsOnXLA(t *testing.T) { forEachFault(t, "backend", "xla") }
