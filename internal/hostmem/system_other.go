//go:build !linux && !darwin && !windows

package hostmem

func preferHugePages([]byte) {}

func available() int64 { return fallbackMemory }
