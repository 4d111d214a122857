package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// maxAxes keeps the search for a layout small.
const maxAxes = 6

// NewMesh lays axes, of which it reads the names and sizes, onto the first so many devices.
func NewMesh(op string, axes []ir.Axis) (m *ir.Mesh) {
	with(op, func(rt *runtime) {
		if len(axes) == 0 || len(axes) > maxAxes {
			fail("a mesh has from 1 to %d axes, not %d", maxAxes, len(axes))
		}
		size := 1
		for i, a := range axes {
			switch {
			case a.Name == "" || slices.ContainsFunc(axes[:i], func(b ir.Axis) bool { return b.Name == a.Name }):
				fail("each axis needs a name of its own, and axis %d has %q", i, a.Name)
			case a.Size < 1 || a.Size > maxDevices/size:
				fail("axis %q cannot have %d devices", a.Name, a.Size)
			}
			size *= a.Size
		}
		rt.needDevices(size)
		m = rt.hardware().Torus(rt.engine.Chip(), size).Lay(axes)
		rt.meshes = append(slices.DeleteFunc(rt.meshes, func(old *ir.Mesh) bool { return old.String() == m.String() }), m)
		rt.meshes = rt.meshes[max(len(rt.meshes)-maxMeshes, 0):]
	})
	return m
}

func (rt *runtime) needDevices(size int) {
	if h := rt.hardware(); h != nil && h.Hosts > 1 && size != rt.engine.DeviceCount() {
		fail("on several hosts a mesh must have all %d devices, not %d", rt.engine.DeviceCount(), size)
	} else if size > rt.engine.DeviceCount() {
		fail("the mesh needs %d devices, and there are %d; ask for more with %%devices %[1]d or --devices %[1]d", size, rt.engine.DeviceCount())
	}
}

// hardware is nil if the devices are modelled.
func (rt *runtime) hardware() *backend.Hardware { return rt.engine.Backend().Capabilities().Hardware }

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
	with(op, func(rt *runtime) { w = rt.world() })
	return w
}

func (rt *runtime) world() World {
	if h := rt.hardware(); h != nil && h.Hosts > 1 {
		return World{Devices: rt.engine.DeviceCount(), Hosts: h.Hosts, Host: h.Host, Own: h.Own}
	}
	return World{Devices: rt.engine.DeviceCount(), Hosts: 1, Own: ir.Others(len(rt.engine.TPUs()), nil)}
}

// checked returns a sharding, if a type can have it.
func (rt *runtime) checked(t ir.Type, s *ir.Sharding) *ir.Sharding {
	if s == nil {
		return nil
	}
	if rt.needDevices(len(s.Mesh.Devices)); rt.blocks != nil {
		fail("a kernel's blocks are on one device")
	}
	for _, p := range s.Of {
		if p >= 0 && int(p) >= len(t.Dims) {
			fail("%v has no dimension %d to shard", t, int(p))
		} else if p.IsPartial() && (t.DType == ir.Bool || t.DType.Size() == 1 && t.DType.IsFloat()) {
			fail("%v cannot be a partial sum", t)
		}
	}
	return s
}

func (t *tensor) distributed(to *ir.Sharding) *tensor {
	if first := t.rt.engine.TPU(); t.device() != first {
		return t.sentTo(first, to)
	}
	return t.redistributed(to)
}

// Distribute returns a copy of the tensor with a sharding, or with nil, all on the first device.
func (h *Handle) Distribute(op string, to *ir.Sharding) (placed *Handle) {
	with(op, func(rt *runtime) { placed = rt.handle(h.tensor().distributed(rt.checked(h.tensor().Type, to))) })
	return placed
}

// Sharding returns nil unless the tensor is on a mesh.
func (h *Handle) Sharding(op string) (s *ir.Sharding) {
	with(op, func(*runtime) { s = h.tensor().sharding() })
	return s
}

// Place is Distribute in place, for a parameter and its gradient. Every handle to it sees the change.
func (h *Handle) Place(op string, to *ir.Sharding) {
	with(op, func(rt *runtime) {
		rt.noGrad = true
		rt.tracer.giveUp(rt.at, "it moves a parameter")
		for t := h.tensor(); t != nil; t = t.grad {
			if !t.layout().contiguous() || !t.Equal(t.store.Type) {
				fail("%v is a view of another tensor; Clone it first", t.Type)
			}
			moved := rt.newTensor(t.Type, t.store, nil).distributed(rt.checked(t.Type, to))
			v, s := moved.store.value, t.store
			must(v.Device.Flush(reasonPlace, v)) // which frees the old buffer before the next tensor's turn
			v.Hold(&s.owner)
			s.value.Hold(&moved.store.owner)
			s.value, moved.store.value = v, s.value
			rt.releaseScratch(0)
		}
	})
}

// deviceAt returns the device at a position of a mesh.
func (rt *runtime) deviceAt(m *ir.Mesh, position int) *deferfuse.Device {
	if rt.needDevices(len(m.Devices)); position < 0 || position >= len(m.Devices) {
		fail("the mesh %v has no rank %d", m, position)
	}
	i := slices.Index(rt.world().Own, m.Devices[position])
	if i < 0 {
		fail("rank %d is on a device that this process cannot address", position)
	}
	return rt.engine.Devices()[i]
}

// Local returns a copy of what one position of the tensor's mesh has, on its device.
func (h *Handle) Local(op string, position int) (local *Handle) {
	with(op, func(rt *runtime) {
		rt.noGrad = true
		t := h.tensor().alone()
		source := t.store.value
		s := source.Sharding
		if s == nil {
			fail("%v is not on a mesh", t.Type)
		}
		d, at := rt.deviceAt(s.Mesh, position), s.Mesh.Coordinates(position)
		_, shard := s.Shard(t.Type, at)
		local = rt.handle(rt.assemble(d, shard, nil, []*tensor{t}, func([]int) deferfuse.Source { return deferfuse.Source{Value: source, At: at} }))
	})
	return local
}

// FromLocal makes a tensor of what each position of a mesh has. Those of other hosts are nil.
func FromLocal(op string, s *ir.Sharding, handles []*Handle) (whole *Handle) {
	with(op, func(rt *runtime) {
		rt.noGrad = true
		locals, t := rt.measureLocals(s, handles)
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
				stacked, next = stacked.With(a, next, false), next+1
			} else if p >= 0 {
				stacked = stacked.With(a, p+ir.Placement(len(terms)), false)
			}
		}
		for i, local := range locals {
			if local != nil {
				locals[i] = local.reshape(append(slices.Repeat([]int{1}, len(terms)), local.Dims...)).alone().placed(nil)
			}
		}
		all, present := ir.Type{DType: t.DType, Dims: append(terms, t.Dims...)}, slices.DeleteFunc(slices.Clone(locals), func(t *tensor) bool { return t == nil })
		must(all.Check())
		made := rt.assemble(rt.engine.TPU(), all, stacked, present, func(at []int) deferfuse.Source {
			return deferfuse.Source{Value: locals[s.Mesh.Position(at)].store.value}
		})
		if len(terms) > 0 {
			made = made.do("sum.dim_IntList", span(0, len(terms)), false, Keywords{"dtype": t.DType}).placed(s)
		}
		whole = rt.handle(made)
	})
	return whole
}

// measureLocals returns the tensors, and the type of the whole, if they have the shapes of its shards.
func (rt *runtime) measureLocals(s *ir.Sharding, handles []*Handle) (locals []*tensor, t ir.Type) {
	m, own := s.Mesh, rt.world().Own
	if rt.needDevices(len(m.Devices)); len(handles) != len(m.Devices) {
		fail("the mesh %v needs %d tensors, and was given %d", m, len(m.Devices), len(handles))
	}
	locals = make([]*tensor, len(handles))
	var first *tensor
	for i, h := range handles {
		if h == nil && !slices.Contains(own, m.Devices[i]) {
			continue
		}
		if locals[i] = h.tensor(); first == nil {
			first = locals[i]
		} else if locals[i].DType != first.DType || locals[i].rank() != first.rank() {
			fail("the tensors must have one dtype and rank, and there are %v and %v", first.Type, locals[i].Type)
		}
	}
	rt.checked(first.Type, s)
	t = ir.Type{DType: first.DType, Dims: make([]int, first.rank())}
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
			fail("rank %d has %v, where its shard of %v would be %v", i, local.Type, t, shard)
		}
	}
	return locals, t
}

// DeviceOf names the device at a position of a mesh.
func DeviceOf(op string, m *ir.Mesh, position int) (name string) {
	with(op, func(rt *runtime) { name = rt.deviceAt(m, position).Name() })
	return name
}

// Storage returns a key that tensors share if they share their elements.
func (h *Handle) Storage(op string) (key any) {
	with(op, func(*runtime) { key = h.tensor().store })
	return key
}
