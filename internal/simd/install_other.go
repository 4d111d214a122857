//go:build !linux || !amd64 || purego

package simd

const canInstall = false

func install([]byte) *byte { return nil }

func enter(*byte, *Frame) {}
