// Package tpu controls the device that tensors live on.
package tpu

import "github.com/gotpu/gotpu/dispatch"

// Synchronize launches the pending work that is needed, and waits until the
// device has finished everything. Call it before reading a clock.
func Synchronize() { dispatch.Synchronize() }

// Set changes a setting for the ops that follow, as the magic of its name does:
// "mode", "precision", "chip", "capacity", "hostmem" or "backend".
func Set(name, value string) error { return dispatch.Current().Set(name, value) }

// Get returns a setting's value, or "" if there is no such setting.
func Get(name string) string { return dispatch.Current().Get(name) }

// WithPrecision runs f with the matrix products and convolutions of this goroutine,
// and their gradients, at "medium", "high" or "highest" precision.
func WithPrecision(level string, f func()) { dispatch.WithPrecision(level, f) }
