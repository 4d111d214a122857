// Package dist spreads tensors and models over several TPUs, as PyTorch's DTensor, DDP and FSDP do.
//
// A tensor on a [Mesh] is an ordinary [tensor.Tensor] with its whole shape. Every op and every
// gradient works on it, and gives what it would on one device. The setting devices says how
// many TPUs there are. Bad input panics with a [*tensor.Error], as in package tensor.
package dist

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Devices returns the number of TPUs, on all hosts.
func Devices() int { return sharding.ReadWorld("Devices").Devices }

// Host returns this process's index, and the number of processes. That is 1 except on a slice of several hosts.
func Host() (index, count int) {
	w := sharding.ReadWorld("Host")
	return w.Host, w.Hosts
}

// Axis is one dimension of a [Mesh].
type Axis struct {
	Name string
	Size int
}

// Mesh is a grid of devices. A rank is a position in it, counted with the last axis fastest.
type Mesh struct{ inner *ir.Mesh }

// NewMesh lays axes onto the first so many devices, so that neighbours along an axis are
// neighbours on the chip's torus. If that cannot be, later axes get the nearer devices.
func NewMesh(axes ...Axis) *Mesh { return newMesh("NewMesh", 1, axes) }

// NewMeshOfSlices is [NewMesh] for devices that lie in several equal slices. The first axis crosses the
// network between them, so its size must be a multiple of their number. That changes the modelled time, and no result.
func NewMeshOfSlices(slices int, axes ...Axis) *Mesh { return newMesh("NewMeshOfSlices", slices, axes) }

func newMesh(op string, slices int, axes []Axis) *Mesh {
	named := make([]ir.Axis, len(axes))
	for i, a := range axes {
		named[i] = ir.Axis{Name: a.Name, Size: a.Size}
	}
	return &Mesh{sharding.NewMesh(op, slices, named)}
}

func (m *Mesh) checked(op string) *ir.Mesh {
	if m == nil || m.inner == nil {
		dispatch.Fail(op, "the mesh is nil or a zero value; make one with dist.NewMesh")
	}
	return m.inner
}

// Axes returns the axes, in order.
func (m *Mesh) Axes() (axes []Axis) {
	for _, a := range m.checked("Axes").Axes {
		axes = append(axes, Axis{a.Name, a.Size})
	}
	return axes
}

// Size returns the number of devices.
func (m *Mesh) Size() int { return len(m.checked("Size").Devices) }

// Slices returns the number of slices that they lie in.
func (m *Mesh) Slices() int { return max(m.checked("Slices").Axes[0].Slices, 1) }

// Device returns the name of a rank's device, as "tpu:3".
func (m *Mesh) Device(rank int) string { return sharding.DeviceOf("Device", m.checked("Device"), rank) }

// String gives it as "mesh(data=2, model=4)".
func (m *Mesh) String() string {
	if m == nil || m.inner == nil {
		return "mesh()"
	}
	return fmt.Sprintf("mesh(%v)", m.inner)
}

// axis returns an axis's place.
func (m *Mesh) axis(op, name string) int {
	i := slices.IndexFunc(m.checked(op).Axes, func(a ir.Axis) bool { return a.Name == name })
	if i < 0 {
		dispatch.Fail(op, "%v has no axis %q", m, name)
	}
	return i
}

// Placement says what the devices along one axis hold of a tensor. Compare them with ==.
// The zero value is Replicate.
type Placement struct {
	shard, partial bool
	dim, stripes   int
}

// Replicate gives each device all of the tensor.
func Replicate() Placement { return Placement{} }

// Shard splits a dimension of n among k devices, every ⌈n/k⌉, so the last shards may be short or
// empty. A negative dimension counts from the end.
func Shard(dim int) Placement { return Placement{shard: true, dim: dim} }

// StridedShard cuts a dimension into equal stripes, and gives each device an equal part of every stripe. With 3 stripes,
// a fused query, key and value is split by heads. One stripe is [Shard].
func StridedShard(dim, stripes int) Placement {
	if stripes < 1 {
		dispatch.Fail("StridedShard", "there must be at least one stripe, not %d", stripes)
	}
	if stripes == 1 {
		return Shard(dim)
	}
	return Placement{shard: true, dim: dim, stripes: stripes}
}

// Partial gives each device a term of a sum that is the tensor.
func Partial() Placement { return Placement{partial: true} }

// String gives it as "Shard(0)".
func (p Placement) String() string {
	if p.stripes > 0 {
		return fmt.Sprintf("StridedShard(%d, %d)", p.dim, p.stripes)
	}
	if p.shard {
		return fmt.Sprintf("Shard(%d)", p.dim)
	}
	return p.of("", nil).String()
}

func (p Placement) of(op string, t *tensor.Tensor) ir.Placement {
	switch {
	case p.partial:
		return ir.PartialSum
	case !p.shard:
		return ir.Replicated
	}
	return ir.Placement(dimension(op, t, p.dim))
}

func handle(t *tensor.Tensor) *dispatch.Handle { return (*dispatch.Handle)(t) }

func (m *Mesh) sharding(op string, t *tensor.Tensor, placements []Placement) *ir.Sharding {
	s := m.checked(op).Replicate()
	if len(placements) > len(s.Of) {
		dispatch.Fail(op, "%v takes one placement for each axis, and was given %d", m, len(placements))
	}
	for a, p := range placements {
		s = s.With(a, p.of(op, t), false).WithStripes(a, p.stripes)
	}
	return s
}

// Distribute returns a copy of a tensor with a placement for each axis; those left out are
// Replicate. The tensor may be on any device or mesh, so this also redistributes. A gradient flows back.
func (m *Mesh) Distribute(t *tensor.Tensor, placements ...Placement) *tensor.Tensor {
	return (*tensor.Tensor)(sharding.Distribute("Distribute", handle(t), m.sharding("Distribute", t, placements)))
}

// FromLocal makes a tensor of what each rank has, on any devices. The ranks of other hosts are
// nil. Replicas must be equal, which is not checked. No gradient flows back.
func (m *Mesh) FromLocal(locals []*tensor.Tensor, placements ...Placement) *tensor.Tensor {
	handles := make([]*dispatch.Handle, len(locals))
	var some *tensor.Tensor
	for i, t := range locals {
		handles[i] = handle(t)
		if t != nil {
			some = t
		}
	}
	return (*tensor.Tensor)(sharding.FromLocal("FromLocal", m.sharding("FromLocal", some, placements), handles))
}

// Full returns a copy of all of a tensor on tpu:0, and on no mesh. A gradient flows back.
// Reading a tensor's values needs no Full, and takes no HBM.
func Full(t *tensor.Tensor) *tensor.Tensor {
	return (*tensor.Tensor)(sharding.Distribute("Full", handle(t), nil))
}

// Local returns a copy of what one rank has of a tensor, on its device. No gradient flows back.
func Local(t *tensor.Tensor, rank int) *tensor.Tensor {
	return (*tensor.Tensor)(sharding.Local("Local", handle(t), rank))
}

// MeshOf returns nil unless the tensor is on a mesh.
func MeshOf(t *tensor.Tensor) *Mesh {
	if s := sharding.Of("MeshOf", handle(t)); s != nil {
		return &Mesh{s.Mesh}
	}
	return nil
}

// Placements returns a tensor's along each axis of its mesh, or nil if it is on none.
func Placements(t *tensor.Tensor) (placements []Placement) {
	s := sharding.Of("Placements", handle(t))
	for a := 0; s != nil && a < len(s.Of); a++ {
		placements = append(placements, placementOf(s, a))
	}
	return placements
}

func placementOf(s *ir.Sharding, axis int) Placement {
	p := s.Of[axis]
	return Placement{shard: p >= 0, partial: p.IsPartial(), dim: max(int(p), 0), stripes: s.StripesAlong(axis)}
}
