//go:build !purego

package simd

import "testing"

// The other tests would pass on the portable routines alone.
func TestNEONIsChosen(t *testing.T) {
	if best.name != "NEON" {
		t.Errorf("the %s routines are chosen", best.name)
	}
}
