package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
)

// Defaults changes the dtypes in which code runs, without a change to the code. It is for comparing them.
// The zero value changes nothing.
type Defaults struct {
	// Autocast is what every goroutine has until it opens an Autocast of its own.
	Autocast ir.DType
	// Float takes the place of Float32 in each tensor that is made from nothing, or from the host's data,
	// unless the op names a dtype. Such a tensor is made as ever and then cast, so random numbers stay the same.
	Float ir.DType
}

// SetDefaults applies to the calls that follow.
func (rt *Runtime) SetDefaults(d Defaults) { rt.Lock(func(l *Locked) { l.Defaults = d }) }

// inDefaultFloat takes a tensor that no op has named a dtype for.
func (l *Locked) inDefaultFloat(t *core.Tensor) *core.Tensor {
	if l.Defaults.Float == 0 || t.DType != ir.Float32 {
		return t
	}
	return t.To(l.Defaults.Float)
}

// withDefaultFloat casts the result of an op that the user has called, if that has no operand and names no dtype.
func (l *Locked) withDefaultFloat(c *core.Call, results []*core.Tensor) []*core.Tensor {
	if l.Defaults.Float == 0 || len(results) != 1 {
		return results
	}
	decided := slices.ContainsFunc(c.Args, func(arg any) bool {
		switch arg.(type) {
		case *core.Tensor, []*core.Tensor, ir.DType:
			return true
		}
		return false
	})
	if !decided {
		results[0] = l.inDefaultFloat(results[0])
	}
	return results
}
