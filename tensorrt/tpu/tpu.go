// Package tpu controls the device that tensors live on.
package tpu

import "github.com/gotpu/gotpu/dispatch"

// Synchronize launches the pending work that is needed, and waits until the
// device has finished everything. Call it before reading a clock.
func Synchronize() { dispatch.Synchronize() }

// Set changes a setting for the ops that follow, as the magic of its name does:
// "mode", "precision", "chip", "capacity", "hostmem", "tpu", "topology", "backend" or "devices".
func Set(name, value string) error { return dispatch.Current().Set(name, value) }

// Get returns a setting's value, or "" if there is no such setting.
func Get(name string) string { return dispatch.Current().Get(name) }

// WithPrecision runs f with the matrix products and convolutions of this goroutine,
// and their gradients, at "medium", "high" or "highest" precision.
func WithPrecision(level string, f func()) { dispatch.WithPrecision(level, f) }

// WithCompilerOptions runs f with options for XLA, which apply to the work that this goroutine launches.
// They are XLA's flags by name, as "xla_allow_excess_precision", or "xla_optimization_level" and
// "xla_memory_fitting_level", from "O0" to "O3". An inner call adds to an outer one's. Put it around
// the call of a compiled function, since inside one it breaks the graph. Other backends ignore the options.
func WithCompilerOptions(options map[string]string, f func()) {
	dispatch.WithCompilerOptions(options, f)
}
