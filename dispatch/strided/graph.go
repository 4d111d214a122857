package strided

// This file has what a front end needs to record the ops of a graph, and to run them again as a compiled function.

import "github.com/gotpu/gotpu/dispatch"

// Borrow is Adopt without the copy: the storage shares the handle's elements, so a write to one changes the other.
func Borrow(h *dispatch.Handle, order []int) *Storage {
	return &Storage{whole: h, order: order, layout: InOrder(h.Type(""), order)}
}

// Whole returns a new handle to all of the storage's elements, from which Adopt makes its like with the storage's Order.
func (s *Storage) Whole() *dispatch.Handle { return s.whole.Share("") }

// Order lists the dimensions of the storage's elements from the outermost. It is nil if they are row-major.
func (s *Storage) Order() []int { return s.order }

// CurrentCaller returns the Caller whose Run is running.
func CurrentCaller() (c Caller) {
	dispatch.With("", func(l *dispatch.Locked) {
		c = Caller{Module: l.Module, ModuleTypes: l.ModuleTypes, Forward: l.Forward, Random: l.OwnRandom}
	})
	return c
}

// WithoutLaunching calls f, whose ops stay pending in every mode.
func WithoutLaunching(f func()) {
	dispatch.Within("", func(_ *dispatch.Locked, t *dispatch.Thread) { t.Deferred = true }, f)
}
