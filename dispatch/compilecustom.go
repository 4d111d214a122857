package dispatch

// When Backward is outside a compiled function, the function's gradient is traced ahead of time, with
// zeros for the cotangents. That calls the Backward of each custom function in it. This file keeps such
// a call from changing any tensor or drawing random numbers, and records what its steps depend on.

// enterCustomGradient says that the user's Backward runs until leave is called. A cotangent is nil if no gradient has reached it.
func (tr *tracer) enterCustomGradient(cotangents []*tensor) (leave func()) {
	if tr == nil || tr.forward == nil {
		return func() {}
	}
	outer := tr.cotangents
	tr.cotangents = []int{}
	for _, g := range cotangents {
		if g != nil {
			tr.cotangents = append(tr.cotangents, tr.result(g).step)
		}
	}
	return func() {
		tr.cotangents = outer
		// If it has changed Go data, it must be called for each real gradient.
		tr.forward.noteChanges()
	}
}

// customResult makes sure that a gradient which the user's Backward has returned is one of its own steps.
func (tr *tracer) customResult(g *tensor) *tensor {
	if tr == nil || tr.cotangents == nil {
		return g
	}
	return g.do("clone")
}

// refuseInCustomGradient ends a Backward that is being traced ahead of time, before it does something
// that a trace cannot. The result is a graph break.
func (tr *tracer) refuseInCustomGradient(what string) {
	if tr != nil && tr.cotangents != nil {
		tr.giveUp(current.at, "the Backward of a custom function in it "+what)
		fail("it %s", what)
	}
}
