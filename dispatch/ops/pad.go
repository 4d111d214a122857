package ops

// This file has the ops that pad a tensor's last dimensions. A constant padding writes the input into
// a window of a filled tensor. The other modes take their new elements from the input, so they work
// out a source for each element of the result, and gather. A negative width crops.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// An edgePadding is a mode of pad that has an op of its own for some number of dimensions.
type edgePadding struct {
	name     string
	mode     string
	dims     int
	autocast core.CastPolicy
}

var edgePaddings = []edgePadding{
	{name: "reflection_pad1d", mode: "reflect", dims: 1, autocast: core.ToFloat32},
	{name: "reflection_pad2d", mode: "reflect", dims: 2, autocast: core.ToFloat32},
	{name: "reflection_pad3d", mode: "reflect", dims: 3},
	{name: "replication_pad1d", mode: "replicate", dims: 1, autocast: core.ToFloat32},
	{name: "replication_pad2d", mode: "replicate", dims: 2, autocast: core.ToFloat32},
	{name: "replication_pad3d", mode: "replicate", dims: 3, autocast: core.ToFloat32},
}

func padOps() []Op {
	all := []Op{
		{
			Schema: "constant_pad_nd(Tensor self, int[] pad, Scalar value=0)",
			Lower:  lowerConstantPad,
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
				opposite := slices.Clone(s.Ints("pad"))
				for i := range opposite {
					opposite[i] = -opposite[i]
				}
				return g.Pad(opposite, 0)
			})},
		},
		{
			Schema:      "pad(Tensor self, int[] pad, str mode='constant', float? value=None)",
			AutocastFor: padAutocast,
			Compose: func(c *Call) Tensor {
				mode := c.Choice("mode", "constant", "reflect", "replicate", "circular")
				if mode == "constant" {
					return c.Self().Pad(c.Ints("pad"), c.Real("value"))
				}
				return padFromInput(c, mode, c.Ints("pad"))
			},
		},
	}
	for _, p := range edgePaddings {
		forward := Op{
			Schema:   p.name + "(Tensor self, int[] padding)",
			Autocast: p.autocast,
			Compose: func(c *Call) Tensor {
				need.Rank("self", c.Self().Type, p.dims+1, p.dims+2)
				return padFromInput(c, p.mode, c.PerDim("padding", 2*p.dims, -ir.MaxWindowStep))
			},
		}
		all = append(all, forward, backwardOf(p.name, p.name+"_backward(Tensor grad_output, Tensor self, int[] padding)"))
	}
	return all
}

func padInMode(x Tensor, widths []int, mode string) Tensor { return x.Call("pad", widths, mode) }

// padAutocast gives pad the policy of the op that it stands for.
func padAutocast(c *Call) core.CastPolicy {
	for _, p := range edgePaddings {
		if p.mode == c.Get("mode") && p.dims == len(c.Ints("pad"))/2 {
			return p.autocast
		}
	}
	return 0
}

// A margin is what is added before and after one dimension, and the size that then results.
type margin struct{ dim, before, after, size int }

// readMargins takes pairs of widths that run from t's last dimension backwards. It leaves out those that change nothing.
func readMargins(t ir.Type, pairs []int) (margins []margin) {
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
			margins = append(margins, m)
		}
	}
	return margins
}

// cropped returns the part of the input that a negative margin leaves, along a dimension of some length.
func (m margin) cropped(length int) (start, count int) {
	start = max(-m.before, 0)
	return start, length - start - max(-m.after, 0)
}

func lowerConstantPad(c *Call) Tensor {
	x := c.Lowered("self")
	for _, m := range readMargins(x.Type, c.Ints("pad")) {
		padded := c.FillValue("value", x.DType, shape.Resized(x.Dims, m.dim, m.size))
		if start, count := m.cropped(x.Dims[m.dim]); count > 0 {
			kept := x.Window(m.dim, &start, count, 1)
			padded = padded.UpdateWindow(m.dim, new(max(m.before, 0)), 1, kept)
		}
		x = padded
	}
	return x
}

// padFromInput pads self in the mode "reflect", "replicate" or "circular".
func padFromInput(c *Call, mode string, pairs []int) Tensor {
	self := c.Self()
	x := self
	if autograd.NeedsGrad(c) { // so that the gradients of an element's copies are rounded once
		x = x.Wide()
	}
	for _, m := range readMargins(x.Type, pairs) {
		length, widest := x.Dims[m.dim], max(m.before, m.after)
		if length == 0 || mode == "reflect" && widest >= length || mode == "circular" && widest > length {
			fault.Fail("dimension %d of %v is too short for a padding of %d in the mode %q", m.dim, self.Type, widest, mode)
		}
		// Some of these lie outside the input. A gather clamps them, which is all that "replicate" needs.
		sources := c.Arange(m.size).Sub(c.Integer(m.before, []int{m.size}))
		switch mode {
		case "reflect":
			last := sources.Integer(length - 1)
			sources = last.Sub(last.Sub(sources.Abs()).Abs())
		case "circular":
			start, count := m.cropped(length)
			first, period := sources.Integer(start), sources.Integer(count)
			sources = floorRemainder(sources.Sub(first), period).Add(first)
		}
		x = x.IndexSelect(m.dim, sources.To(positionDType(2*(length+m.size))).Stored())
	}
	return x.To(self.DType)
}
