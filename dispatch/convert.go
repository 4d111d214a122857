package dispatch

// Converting a model gives each of its tensors a new storage, of another dtype or on another device.
// The tensor itself stays, with its place in the gradient graph, so every handle to it sees the change,
// and an optimiser goes on with the same parameters. That is what assigning to .data does in PyTorch.

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/ir"
)

const reasonConvert = "converting a model"

// A conversion changes the dtype or the device of some tensors.
type conversion struct {
	rt *runtime
	// dtype is for floating-point tensors. If it is zero, or device is nil, that stays.
	dtype  ir.DType
	device *deferfuse.Device
	// waiting has the tensors that have yet to be converted, and users counts all of them by storage.
	waiting map[*tensor]bool
	users   map[*storage]int
	// wholes has the new form of each storage that several of them share.
	wholes map[*storage]*tensor
}

// Convert changes tensors and their gradients in place: the dtype of those that are floating-point, unless dtype
// is zero, and the device, unless it is "". Those that share elements still do. One that has been computed from
// a tensor with a gradient is left alone. They are converted one at a time, so the old buffers go as the new come.
func Convert(op string, handles []*Handle, dtype ir.DType, device string) {
	with(op, func(rt *runtime) {
		c := &conversion{rt: rt, dtype: dtype, waiting: map[*tensor]bool{}, users: map[*storage]int{}, wholes: map[*storage]*tensor{}}
		if device != "" {
			c.device = rt.deviceNamed(device)
		}
		for _, h := range handles {
			c.add(h.tensor())
		}
		if len(c.waiting) == 0 {
			return
		}
		if rt.tracer != nil {
			rt.tracer.unsettle(rt.at, "it changes the dtype or the device of a tensor in place")
		}
		rt.noGrad, rt.autocast = false, 0
		defer func() {
			for _, whole := range c.wholes {
				whole.release()
			}
		}()
		for _, h := range handles {
			c.convert(h.t)
			rt.releaseScratch(0)
		}
	})
}

func (c *conversion) add(t *tensor) {
	casts := c.dtype != 0 && t.DType.IsFloat() && t.DType != c.dtype
	moves := c.device != nil && t.device() != c.device
	computed := t.gradNode() != nil && !t.root().isLeaf()
	if c.waiting[t] || computed || !casts && !moves {
		return
	}
	if t.packed() {
		fail("%v is a quantised weight, which cannot be converted; load it as it is wanted, or Clone it", t.Type)
	}
	c.waiting[t] = true
	c.users[t.store]++
	if t.base != nil && t.base.isLeaf() {
		c.add(t.base)
	}
}

func (c *conversion) convert(t *tensor) {
	if !c.waiting[t] {
		return
	}
	delete(c.waiting, t)
	if base := t.base; base != nil && base.isLeaf() {
		c.convert(base)
		view := base.replay(t.pathFromBase())
		t.takeStorage(view)
		t.fromBase = view.fromBase
		t.setNode(view.node)
		return
	}
	var converted *tensor
	if c.users[t.store] > 1 && t.DType == t.store.DType {
		converted = c.whole(t.store).replay(t.views)
	} else {
		converted = c.copyOf(t)
	}
	var gradient *tensor
	if t.grad != nil {
		gradient = c.copyOf(t.grad)
	}
	t.takeStorage(converted)
	t.base.release()
	t.base, t.fromBase = nil, nil
	if gradient != nil {
		t.grad.takeStorage(gradient)
		t.grad.store.owner.GradientOf = &t.store.owner
	}
}

func (c *conversion) whole(s *storage) *tensor {
	if c.wholes[s] == nil {
		c.wholes[s] = c.copyOf(c.rt.newTensor(s.Type, s, nil)).retain()
	}
	return c.wholes[s]
}

// copyOf launches the copy at once, so that the old buffer can be freed before the next tensor's turn.
func (c *conversion) copyOf(t *tensor) *tensor {
	t = t.detached()
	if c.dtype != 0 && t.DType.IsFloat() {
		t = t.cast(c.dtype)
	}
	if c.device != nil {
		t = t.movedTo(c.device)
	}
	must(c.rt.launch(t.device(), reasonConvert, []*tensor{t}))
	return t
}

// takeStorage makes t the same view of the same storage as another tensor. The storage takes over the old one's names and roles.
func (t *tensor) takeStorage(of *tensor) {
	old, s := t.store, of.store
	s.refs++
	s.flag(func(o *deferfuse.Owner) {
		was := &old.owner
		o.Names = append(o.Names, was.Names...)
		if was.Path != "" {
			o.Path = was.Path
		}
		o.Parameter, o.Gradient = o.Parameter || was.Parameter, o.Gradient || was.Gradient
		was.Names, was.Path, was.Parameter, was.Gradient, was.GradientOf = nil, "", false, false, nil
	})
	t.Type, t.store, t.views, t.version = of.Type, s, of.views, s.version
	old.release()
}

func (s *storage) release() {
	s.refs--
	if s.refs == 0 {
		s.value.Drop()
		s.value = nil
	}
}
