// Package sharding puts tensors on several devices, and takes them off again. How ops treat such tensors is
// up to the sharding rules of their primitives, in deferfuse.
package sharding

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// maxAxes keeps the search for a layout small.
const maxAxes = 6

// NewMesh lays axes, of which it reads the names and sizes, onto the first so many devices, which lie in some slices.
func NewMesh(op string, sliceCount int, axes []ir.Axis) (m *ir.Mesh) {
	dispatch.With(op, func(l *dispatch.Locked) {
		if len(axes) == 0 || len(axes) > maxAxes {
			fault.Fail("a mesh has from 1 to %d axes, not %d", maxAxes, len(axes))
		}
		size := 1
		for i, a := range axes {
			switch {
			case a.Name == "" || slices.ContainsFunc(axes[:i], func(b ir.Axis) bool { return b.Name == a.Name }):
				fault.Fail("each axis needs a name of its own, and axis %d has %q", i, a.Name)
			case a.Size < 1 || a.Size > dispatch.MaxDevices/size:
				fault.Fail("axis %q cannot have %d devices", a.Name, a.Size)
			}
			size *= a.Size
		}
		needDevices(l, size)
		m = torusOf(l, axes[0], size, sliceCount).Lay(axes)
		l.Meshes = append(slices.DeleteFunc(l.Meshes, func(old *ir.Mesh) bool { return old.String() == m.String() }), m)
		l.Meshes = l.Meshes[max(len(l.Meshes)-maxMeshes, 0):]
	})
	return m
}

func torusOf(l *dispatch.Locked, outermost ir.Axis, devices, sliceCount int) hbm.Torus {
	switch {
	case sliceCount == 1:
		return hardware(l).Torus(l.Engine.Chip(), devices)
	case sliceCount < 1:
		fault.Fail("there must be at least one slice, not %d", sliceCount)
	case outermost.Size%sliceCount != 0:
		fault.Fail("the first axis crosses the network, and %d slices cannot share the %d places along %q", sliceCount, outermost.Size, outermost.Name)
	}
	return l.Engine.Chip().Slices(devices, sliceCount)
}

func needDevices(l *dispatch.Locked, size int) {
	if h := hardware(l); h != nil && h.Hosts > 1 && size != l.Engine.DeviceCount() {
		fault.Fail("on several hosts a mesh must have all %d devices, not %d", l.Engine.DeviceCount(), size)
	} else if size > l.Engine.DeviceCount() {
		fault.Fail("the mesh needs %d devices, and there are %d; ask for more with %%devices %[1]d or --devices %[1]d", size, l.Engine.DeviceCount())
	}
}

// hardware is nil if the devices are modelled.
func hardware(l *dispatch.Locked) *backend.Hardware {
	l.OpenDevices()
	return l.Engine.Backend().Capabilities().Hardware
}

// maxMeshes bounds those that reports list.
const maxMeshes = 8

// World describes the devices of all hosts.
type World struct {
	Devices, Hosts, Host int
	// Own gives the slice's number for each device that this process can name.
	Own []int
}

// ReadWorld returns the devices as they are now.
func ReadWorld(op string) (w World) {
	dispatch.With(op, func(l *dispatch.Locked) { w = world(l) })
	return w
}

func world(l *dispatch.Locked) World {
	if h := hardware(l); h != nil && h.Hosts > 1 {
		return World{Devices: l.Engine.DeviceCount(), Hosts: h.Hosts, Host: h.Host, Own: h.Own}
	}
	return World{Devices: l.Engine.DeviceCount(), Hosts: 1, Own: ir.Others(len(l.Engine.TPUs()), nil)}
}

// Chip returns the one whose HBM is modelled.
func Chip(op string) (chip hbm.Chip) {
	dispatch.With(op, func(l *dispatch.Locked) { chip = l.Engine.Chip() })
	return chip
}

// Warn tells the user something once, at their line.
func Warn(op, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	dispatch.With(op, func(l *dispatch.Locked) { l.WarnOnce(message, "%v", fault.New(l.At, op, message)) })
}

func needStripesToFit(t ir.Type, s *ir.Sharding) {
	if !s.Fits(t.Dims) {
		fault.Fail("%v does not make equal stripes that each device has an equal part of, as %v needs", t, s)
	}
}

// checked returns a sharding, if a type can have it.
func checked(l *dispatch.Locked, t ir.Type, s *ir.Sharding) *ir.Sharding {
	if s == nil {
		return nil
	}
	needDevices(l, len(s.Mesh.Devices))
	if l.Blocks != nil {
		fault.Fail("a kernel's blocks are on one device")
	}
	for _, p := range s.Of {
		if p >= 0 && int(p) >= len(t.Dims) {
			fault.Fail("%v has no dimension %d to shard", t, int(p))
		} else if p.IsPartial() && (t.DType == ir.Bool || t.DType.Size() == 1 && t.DType.IsFloat()) {
			fault.Fail("%v cannot be a partial sum", t)
		}
	}
	return s
}

func distributed(l *dispatch.Locked, t *core.Tensor, to *ir.Sharding) *core.Tensor {
	if first := l.Engine.TPU(); t.Device() != first {
		return l.Send(t, first, to)
	}
	return t.Redistribute(to)
}

// Distribute returns a copy of the tensor with a sharding, or with nil, all on the first device.
func Distribute(op string, h *dispatch.Handle, to *ir.Sharding) (placed *dispatch.Handle) {
	dispatch.With(op, func(l *dispatch.Locked) {
		l.Note(record.Distribute, h, to)
		t := l.Tensor(h)
		needStripesToFit(t.Type, to)
		placed = l.NewHandle(distributed(l, t, checked(l, t.Type, to)))
	})
	return placed
}

// Of returns nil unless the tensor is on a mesh.
func Of(op string, h *dispatch.Handle) (s *ir.Sharding) {
	dispatch.With(op, func(l *dispatch.Locked) { s = l.Tensor(h).Sharding() })
	return s
}

// Place is Distribute in place, for a parameter and its gradient. Every handle to it sees the change.
func Place(op string, h *dispatch.Handle, to *ir.Sharding) {
	dispatch.With(op, func(l *dispatch.Locked) {
		l.Note(record.Place, h, to)
		l.NoGrad = true
		l.BreakGraph("it moves a parameter")
		for t := l.Tensor(h); t != nil; t = autograd.Grad(t) {
			stored := ofStorage(t, checked(l, t.Type, to))
			needStripesToFit(t.Store.Type, stored)
			if t.IsPacked() && stored != nil {
				placeScales(l, ops.PartsOf(t), stored)
			}
			placeStorage(l, t.Store, stored)
			l.ReleaseScratch(0)
		}
	})
}

func placeStorage(l *dispatch.Locked, s *core.Storage, to *ir.Sharding) {
	if has := s.Value.Sharding; has != nil && has.Equal(to) && has.Mesh == to.Mesh {
		return
	}
	moved := distributed(l, l.Whole(s), to)
	v := moved.Store.Value
	fault.Must(v.Device.Flush("distributing a model", v)) // which frees the old buffer before the next tensor's turn
	v.Hold(&s.Owner)
	s.Value.Hold(&moved.Store.Owner)
	s.Value, moved.Store.Value = v, s.Value
}

// placeScales gives each device the scales of its own elements of a packed weight. Along a dimension whose
// blocks are found by index, or which the shards cut unevenly, every device has them all.
func placeScales(l *dispatch.Locked, p ops.Parts, elements *ir.Sharding) {
	blocks := make([]int, len(p.Dims))
	for d, size := range p.Dims {
		blocks[d] = shape.CeilDiv(size, p.Block[d])
	}
	to := elements
	for a, placement := range elements.Of {
		d := int(placement)
		if d < 0 {
			continue
		}
		inStep := p.Block[d] == 1 || d == len(p.Dims)-1 && p.Dims[d]%p.Block[d] == 0
		if !inStep || blocks[d]%(elements.Ways(d)*max(elements.StripesAlong(a), 1)) != 0 {
			to = to.With(a, ir.Replicated, false)
		}
	}
	if to.Fits(blocks) {
		to, _ = to.Reshaped(blocks, p.Scale.Dims)
	} else {
		to = nil
	}
	placeStorage(l, p.Scale.Store, cmp.Or(to, elements.Mesh.Replicate()))
	if p.Global != nil {
		placeStorage(l, p.Global.Store, elements.Mesh.Replicate())
	}
}

// ofStorage returns the sharding of a parameter's storage that gives the parameter one. A packed weight's
// elements are split as the weight is.
func ofStorage(t *core.Tensor, s *ir.Sharding) *ir.Sharding {
	transposed, isWhole := t.PackedMatrices()
	switch {
	case isWhole && transposed && s != nil:
		return s.SwappingLastTwo(t.Rank())
	case !isWhole && (!t.Layout().Contiguous() || !t.Equal(t.Store.Type)):
		fault.Fail("%v is a view of another tensor; Clone it first", t.Type)
	}
	return s
}

// deviceAt returns the device at a position of a mesh.
func deviceAt(l *dispatch.Locked, m *ir.Mesh, position int) *deferfuse.Device {
	needDevices(l, len(m.Devices))
	if position < 0 || position >= len(m.Devices) {
		fault.Fail("the mesh %v has no rank %d", m, position)
	}
	i := slices.Index(world(l).Own, m.Devices[position])
	if i < 0 {
		fault.Fail("rank %d is on a device that this process cannot address", position)
	}
	return l.Engine.Devices()[i]
}

// Local returns a copy of what one position of the tensor's mesh has, on its device.
func Local(op string, h *dispatch.Handle, position int) (local *dispatch.Handle) {
	dispatch.With(op, func(l *dispatch.Locked) {
		l.Note(record.Local, h, position)
		l.NoGrad = true
		t := dispatch.WholeCopy(l.Tensor(h))
		source := t.Store.Value
		s := source.Sharding
		if s == nil {
			fault.Fail("%v is not on a mesh", t.Type)
		}
		d, at := deviceAt(l, s.Mesh, position), s.Mesh.Coordinates(position)
		_, shard := s.Shard(t.Type, at)
		local = l.NewHandle(l.Assemble(d, shard, nil, []*core.Tensor{t}, func([]int) deferfuse.Source { return deferfuse.Source{Value: source, At: at} }))
	})
	return local
}

// FromLocal makes a tensor of what each position of a mesh has. Those of other hosts are nil.
func FromLocal(op string, s *ir.Sharding, handles []*dispatch.Handle) (whole *dispatch.Handle) {
	dispatch.With(op, func(l *dispatch.Locked) {
		l.Note(record.FromLocal, s, handles)
		l.NoGrad = true
		locals, t := measureLocals(l, s, handles)
		needStripesToFit(t, s)
		// A sum's terms are first stacked along dimensions of their own.
		var terms []int
		for a, p := range s.Of {
			if p.IsPartial() {
				terms = append(terms, s.Mesh.Axes[a].Size)
			}
		}
		stacked, next := s, ir.Placement(0)
		for a, p := range s.Of {
			if p.IsPartial() {
				stacked = stacked.With(a, next, false)
				next++
			} else if p >= 0 {
				stacked = stacked.With(a, p+ir.Placement(len(terms)), false).WithStripes(a, s.StripesAlong(a))
			}
		}
		for i, local := range locals {
			if local != nil {
				locals[i] = dispatch.WholeCopy(local.Reshape(append(slices.Repeat([]int{1}, len(terms)), local.Dims...))).Reshard(nil)
			}
		}
		all := ir.Type{DType: t.DType, Dims: append(terms, t.Dims...)}
		present := slices.DeleteFunc(slices.Clone(locals), func(t *core.Tensor) bool { return t == nil })
		fault.Must(all.Check())
		made := l.Assemble(l.Engine.TPU(), all, stacked, present, func(at []int) deferfuse.Source {
			return deferfuse.Source{Value: locals[s.Mesh.Position(at)].Store.Value}
		})
		if len(terms) > 0 {
			made = made.Call("sum.dim_IntList", shape.Range(0, len(terms)), false, core.Keywords{"dtype": t.DType}).Reshard(s)
		}
		whole = l.NewHandle(made)
	})
	return whole
}

// measureLocals returns the tensors, and the type of the whole, if they have the shapes of its shards.
func measureLocals(l *dispatch.Locked, s *ir.Sharding, handles []*dispatch.Handle) (locals []*core.Tensor, t ir.Type) {
	m, own := s.Mesh, world(l).Own
	needDevices(l, len(m.Devices))
	if len(handles) != len(m.Devices) {
		fault.Fail("the mesh %v needs %d tensors, and was given %d", m, len(m.Devices), len(handles))
	}
	locals = make([]*core.Tensor, len(handles))
	var first *core.Tensor
	for i, h := range handles {
		if h == nil && !slices.Contains(own, m.Devices[i]) {
			continue
		}
		locals[i] = l.Tensor(h)
		if first == nil {
			first = locals[i]
		} else if locals[i].DType != first.DType || locals[i].Rank() != first.Rank() {
			fault.Fail("the tensors must have one dtype and rank, and there are %v and %v", first.Type, locals[i].Type)
		}
	}
	checked(l, first.Type, s)
	t = ir.Type{DType: first.DType, Dims: make([]int, first.Rank())}
	for i, local := range locals {
		at := m.Coordinates(i)
		for d := range t.Dims {
			// One line of devices through the mesh has each shard once.
			onLine := true
			for a, p := range s.Of {
				onLine = onLine && (p == ir.Placement(d) || at[a] == 0)
			}
			if onLine && local != nil {
				t.Dims[d] += local.Dims[d]
			} else if onLine { // another host's is taken to be like these
				t.Dims[d] += first.Dims[d]
			}
		}
	}
	for i, local := range locals {
		if _, shard := s.Shard(t, m.Coordinates(i)); local != nil && !local.Equal(shard) {
			fault.Fail("rank %d has %v, where its shard of %v would be %v", i, local.Type, t, shard)
		}
	}
	return locals, t
}

// DeviceOf names the device at a position of a mesh.
func DeviceOf(op string, m *ir.Mesh, position int) (name string) {
	dispatch.With(op, func(l *dispatch.Locked) { name = deviceAt(l, m, position).Name() })
	return name
}
