//go:build !race

package interp

// deepestCall is a depth of recursion that must still work.
const deepestCall = 100_000
