package replay

// This file makes the tensors that are older than the cell. It makes only those that the cell used, so a
// replay's memory is short of the cell's by a constant. A tensor's gradient graph is not made again.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/record"
)

func (p *player) restore() {
	dispatch.With("", func(l *dispatch.Locked) {
		wholes := make([]*core.Tensor, len(p.Storages))
		for i, s := range p.Storages {
			wholes[i] = restoreStorage(l, s)
		}
		// A tensor comes after its base and its gradient.
		tensors := make([]*core.Tensor, len(p.Tensors))
		for i, t := range p.Tensors {
			tensors[i] = restoreTensor(t, wholes[t.Storage], tensors)
		}
		for _, old := range p.Imports {
			p.main.handles[old.Ref] = l.NewHandle(tensors[old.Tensor])
		}
		p.holdUnseen(wholes, tensors)
	})
	for _, old := range p.Imports {
		p.learn(old.Ref, p.main.handles[old.Ref])
	}
}

func restoreStorage(l *dispatch.Locked, s record.Storage) *core.Tensor {
	l.At = s.At
	whole := l.Write(deviceNamed(l, s.Device), s.Type, s.Sharding, func([]byte) {})
	whole.Store.Flag(func(o *deferfuse.Owner) {
		o.Names, o.Path, o.Parameter, o.Mutated = slices.Clone(s.Names), s.Path, s.Parameter, s.Mutated
	})
	return whole
}

func deviceNamed(l *dispatch.Locked, name string) *deferfuse.Device {
	devices := l.Engine.Devices()
	i := slices.IndexFunc(devices, func(d *deferfuse.Device) bool { return d.Name() == name })
	if i < 0 {
		fault.Fail("there is no device %q", name)
	}
	return devices[i]
}

func restoreTensor(t record.Tensor, whole *core.Tensor, earlier []*core.Tensor) *core.Tensor {
	if t.Base >= 0 {
		return earlier[t.Base].Replay(t.Views)
	}
	made := whole.Replay(t.Views).Detach()
	if t.Leaf {
		autograd.RequireGrad(made)
	} else if t.Tracked {
		autograd.SetNode(made, autograd.NewNode(made.Context()))
	}
	if t.Grad >= 0 {
		autograd.SetGrad(made, earlier[t.Grad])
	}
	if t.GradRows >= 0 {
		autograd.SetGradRows(made, earlier[t.GradRows])
	}
	return made
}

// holdUnseen keeps alive whatever had references besides those that the record describes.
func (p *player) holdUnseen(wholes, tensors []*core.Tensor) {
	toStorage, toTensor := make([]int, len(wholes)), make([]int, len(tensors))
	for _, old := range p.Imports {
		toTensor[old.Tensor]++
	}
	for _, t := range p.Tensors {
		toStorage[t.Storage]++
		for _, other := range []int{t.Base, t.Grad} {
			if other >= 0 {
				toTensor[other]++
			}
		}
	}
	for i, s := range p.Storages {
		if s.Refs > toStorage[i] {
			p.held = append(p.held, wholes[i].Retain())
		}
	}
	for i, t := range p.Tensors {
		if t.Refs > toTensor[i] {
			p.held = append(p.held, tensors[i].Retain())
		}
	}
}
