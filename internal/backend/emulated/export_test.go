package emulated

import (
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

var onTile atomic.Pointer[func()]

func init() {
	testHookPause = func() {
		if f := onTile.Load(); f != nil {
			(*f)()
		}
	}
}

// OnTile has every kernel call f before each tile or panel.
func OnTile(f func()) { onTile.Store(&f) }

// TilesOf is how many times an elementwise kernel over n f32 calls it.
func TilesOf(n int64) int64 {
	if simd.Fuses(ir.Copy) {
		return n / chunk
	}
	return n / tile
}

// KeepsWeights reports whether this machine packs copies of weights.
var KeepsWeights = simd.HasWeights

// Unwatched runs f, in which programs are loaded that look for no NaNs.
func Unwatched(f func()) {
	testUnwatched = true
	defer func() { testUnwatched = false }()
	f()
}

// Allowance is the steps that tracers may take before they only take samples.
const Allowance = allowance
