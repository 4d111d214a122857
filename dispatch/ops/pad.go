package ops

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A margin is what is added before and after one dimension. A negative one crops.
type margin struct{ dim, before, after, size int }

// margins reads pairs that run from the last dimension backwards.
func margins(t ir.Type, pairs []int) (all []margin) {
	if len(pairs)%2 != 0 || len(pairs) > 2*len(t.Dims) {
		fault.Fail("the padding %v is not a pair for each of the last dimensions of %v", pairs, t)
	}
	for i := 0; i < len(pairs); i += 2 {
		m := margin{dim: len(t.Dims) - 1 - i/2, before: pairs[i], after: pairs[i+1]}
		m.size = t.Dims[m.dim] + m.before + m.after
		if m.size < 0 || min(m.before, m.after) < -ir.MaxElements || max(m.before, m.after) > ir.MaxElements {
			fault.Fail("dimension %d of %v cannot be padded by %d and %d", m.dim, t, m.before, m.after)
		}
		if m.before != 0 || m.after != 0 {
			all = append(all, m)
		}
	}
	return all
}

// paddingSources gives the place in the input of each of the result's elements, which may lie outside it.
func paddingSources(c *Call, m margin) Tensor {
	return c.Arange(m.size).Sub(c.Integer(m.before, []int{m.size}))
}

// padNames gives the start of the name of each mode's own ops.
var padNames = map[string]string{"reflect": "reflection", "replicate": "replication"}

func padOps() []Op {
	all := []Op{{
		Schema: "constant_pad_nd(Tensor self, int[] pad, Scalar value=0)",
		Lower: func(c *Call) Tensor {
			x := c.Lowered("self")
			for _, m := range margins(x.Type, c.Ints("pad")) {
				padded, skipped := c.FillValue("value", x.DType, shape.Resized(x.Dims, m.dim, m.size)), max(-m.before, 0)
				if kept := x.Dims[m.dim] - skipped - max(-m.after, 0); kept > 0 {
					padded = padded.UpdateWindow(m.dim, new(max(m.before, 0)), 1, x.Window(m.dim, &skipped, kept, 1))
				}
				x = padded
			}
			return x
		},
		Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
			undo := slices.Clone(s.Ints("pad"))
			for i := range undo {
				undo[i] = -undo[i]
			}
			return g.Pad(undo, 0)
		})},
	}, {
		Schema:      "pad(Tensor self, int[] pad, str mode='constant', float? value=None)",
		AutocastFor: padAutocast,
		Compose: func(c *Call) Tensor {
			if mode := c.Choice("mode", "constant", "reflect", "replicate", "circular"); mode != "constant" {
				return padFromWithin(c, mode, c.Ints("pad"))
			}
			return c.Self().Pad(c.Ints("pad"), c.Real("value"))
		},
	}}
	for n := 1; n <= ir.MaxSpatial; n++ {
		for mode, prefix := range padNames {
			name := fmt.Sprintf("%s_pad%dd", prefix, n)
			all = append(all, Op{Schema: name + "(Tensor self, int[] padding)", Compose: func(c *Call) Tensor {
				need.Rank("self", c.Self().Type, n+1, n+2)
				return padFromWithin(c, mode, c.PerDim("padding", 2*n, -ir.MaxWindowStep))
			}}, backwardOf(name, name+"_backward(Tensor grad_output, Tensor self, int[] padding)"))
		}
	}
	return all
}

func padFromWithin(c *Call, mode string, pairs []int) Tensor {
	x := c.Self()
	if autograd.NeedsGrad(c) { // so that the gradients of an element's copies are rounded once
		x = x.Wide()
	}
	for _, m := range margins(x.Type, pairs) {
		length, places, widest := x.Dims[m.dim], paddingSources(c, m), max(m.before, m.after)
		switch last := places.Integer(length - 1); {
		case length == 0, mode == "reflect" && widest >= length, mode == "circular" && widest > length:
			fault.Fail("dimension %d of %v is too short for a padding of %d in the mode %q", m.dim, c.Self().Type, widest, mode)
		case mode == "reflect":
			places = last.Sub(last.Sub(places.Abs()).Abs())
		case mode == "circular": // which crops first
			first, kept := places.Integer(max(-m.before, 0)), places.Integer(length+min(m.before, 0)+min(m.after, 0))
			places = floorRemainder(places.Sub(first), kept).Add(first)
		}
		x = x.IndexSelect(m.dim, places.Stored())
	}
	return x.To(c.Self().DType)
}

// padAutocast gives pad the policy of the op that it stands for.
func padAutocast(c *Call) core.CastPolicy {
	name := fmt.Sprintf("%s_pad%dd", padNames[c.Get("mode").(string)], len(c.Ints("pad"))/2)
	if o := c.Context().Dispatcher.Op(name); o != nil {
		return o.Autocast
	}
	return 0
}
