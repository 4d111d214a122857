//go:build race

package interp

// The race detector makes frames larger, so fewer fit in Go's largest stack.
const deepestCall = 50_000
