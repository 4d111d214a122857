package emulated

import "sync/atomic"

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
