//go:build !(amd64 || arm64) || purego

package simd

// supported lists the implementations that this processor runs, fastest first.
func supported() []*routines { return []*routines{portable()} }
