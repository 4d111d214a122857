package dispatch

// Converting a model gives each of its tensors a new storage, of another dtype or on another device.
// The tensor itself stays, with its place in the gradient graph, so every handle to it sees the change,
// and an optimiser goes on with the same parameters. That is what assigning to .data does in PyTorch.

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/ir"
)

// A conversion changes the dtype or the device of some tensors.
type conversion struct {
	l *Locked
	// dtype is for floating-point tensors. If it is zero, or device is nil, that stays.
	dtype  ir.DType
	device *deferfuse.Device
	// waiting has the tensors that have yet to be converted, and users counts all of them by storage.
	waiting map[*core.Tensor]bool
	users   map[*core.Storage]int
	// wholes has the new form of each storage that several of them share.
	wholes map[*core.Storage]*core.Tensor
}

// Convert changes tensors and their gradients in place: the dtype of those that are floating-point, unless dtype
// is zero, and the device, unless it is "". Those that share elements still do. One that has been computed from
// a tensor with a gradient is left alone. They are converted one at a time, so the old buffers go as the new come.
func Convert(op string, handles []*Handle, dtype ir.DType, device string) {
	With(op, func(l *Locked) {
		l.Note(record.Convert, handles, dtype, device)
		c := &conversion{l: l, dtype: dtype, waiting: map[*core.Tensor]bool{}, users: map[*core.Storage]int{}, wholes: map[*core.Storage]*core.Tensor{}}
		if device != "" {
			c.device = l.deviceNamed(device)
		}
		tensors := l.Tensors(handles)
		for _, t := range tensors {
			c.add(t)
		}
		if len(c.waiting) == 0 {
			return
		}
		if tr := l.OwnTracer(); tr != nil {
			tr.Unsettle(l.At, "it changes the dtype or the device of a tensor in place")
		}
		l.NoGrad, l.Autocast = false, 0
		defer func() {
			for _, whole := range c.wholes {
				whole.Release()
			}
		}()
		for _, t := range tensors {
			c.convert(t)
			l.ReleaseScratch(0)
		}
	})
}

// leafBase returns the leaf that t is a view of, or nil.
func leafBase(t *core.Tensor) *core.Tensor {
	if base := autograd.Root(t); base != t && autograd.IsLeaf(base) {
		return base
	}
	return nil
}

func (c *conversion) add(t *core.Tensor) {
	casts := c.dtype != 0 && t.DType.IsFloat() && t.DType != c.dtype
	moves := c.device != nil && t.Device() != c.device
	computed := autograd.NodeOf(t) != nil && !autograd.IsLeaf(autograd.Root(t))
	if c.waiting[t] || computed || !casts && !moves {
		return
	}
	if t.IsPacked() {
		fault.Fail("%v is a quantised weight, which cannot be converted; load it as it is wanted, or Clone it", t.Type)
	}
	c.waiting[t] = true
	c.users[t.Store]++
	if base := leafBase(t); base != nil {
		c.add(base)
	}
}

func (c *conversion) convert(t *core.Tensor) {
	if !c.waiting[t] {
		return
	}
	delete(c.waiting, t)
	if base := leafBase(t); base != nil {
		c.convert(base)
		autograd.FollowBase(t)
		return
	}
	var converted, gradient *core.Tensor
	if c.users[t.Store] > 1 && t.DType == t.Store.DType {
		converted = c.whole(t.Store).Replay(t.Views)
	} else {
		converted = c.copyOf(t)
	}
	if indices := autograd.GradRows(t); indices != nil {
		autograd.SetGradRows(t, c.copyOf(indices))
	}
	collected := autograd.Grad(t)
	if collected != nil {
		gradient = c.copyOf(collected)
	}
	t.Rehouse(converted.Type, converted.Store, converted.Views)
	autograd.ForgetBase(t)
	if gradient != nil {
		collected.Rehouse(gradient.Type, gradient.Store, gradient.Views)
		collected.Store.Owner.GradientOf = &t.Store.Owner
	}
}

func (c *conversion) whole(s *core.Storage) *core.Tensor {
	if c.wholes[s] == nil {
		c.wholes[s] = c.copyOf(c.l.Whole(s)).Retain()
	}
	return c.wholes[s]
}

// copyOf launches the copy at once, so that the old buffer can be freed before the next tensor's turn.
func (c *conversion) copyOf(t *core.Tensor) *core.Tensor {
	t = t.Detach()
	if c.dtype != 0 && t.DType.IsFloat() {
		t = t.To(c.dtype)
	}
	if c.device != nil {
		t = c.l.Move(t, c.device)
	}
	fault.Must(launchOn(t.Device(), reasonConvert, []*core.Tensor{t}))
	return t
}
