package ir

import (
	"fmt"
	"slices"
	"strings"
)

// Mesh lays devices out along named axes. A position in it counts in row-major order.
type Mesh struct {
	Axes []Axis
	// Devices gives the device at each position. They are the first so many of the slice.
	Devices []int
	// ID is the same for meshes of the same sizes and devices.
	ID uint64
}

// Axis is one of a Mesh's, with the links that its collectives have.
type Axis struct {
	Name string
	Size int
	// Lanes is how many links' bandwidth a device has along it, or 0 if it stays on one chip.
	Lanes float64
	// Hops is the most links between two neighbours, and Diameter between any two of its devices.
	Hops, Diameter int
	// Slices is how many slices it crosses, or 0 if it stays in one.
	Slices int
}

// NewMesh gives a mesh its ID.
func NewMesh(axes []Axis, devices []int) *Mesh {
	m := &Mesh{Axes: axes, Devices: devices}
	for _, a := range axes {
		m.ID = SplitMix(m.ID, uint64(a.Size))
	}
	for _, d := range devices {
		m.ID = SplitMix(m.ID, uint64(d))
	}
	return m
}

// Coordinates gives a position's place along each axis.
func (m *Mesh) Coordinates(position int) []int {
	at := make([]int, len(m.Axes))
	for a, axis := range slices.Backward(m.Axes) {
		at[a], position = position%axis.Size, position/axis.Size
	}
	return at
}

// Position undoes Coordinates.
func (m *Mesh) Position(at []int) (position int) {
	for a, axis := range m.Axes {
		position = position*axis.Size + at[a]
	}
	return position
}

// String gives it as "data=2, model=4".
func (m *Mesh) String() string {
	parts := make([]string, len(m.Axes))
	for a, axis := range m.Axes {
		parts[a] = fmt.Sprint(axis.Name, "=", axis.Size)
	}
	return strings.Join(parts, ", ")
}

// Placement says what the devices along one axis hold. From 0 up, it is the dimension that they split.
type Placement int

// Along an axis that is not Replicated, and splits nothing, each device holds one term of the value.
const (
	Replicated Placement = -1 - iota
	PartialSum
	PartialProd
	PartialMax
	PartialMin
)

// PartialOf is what a reduction leaves.
func PartialOf(reduce Prim) Placement { return PartialSum - Placement(reduce-ReduceSum) }

// IsPartial reports whether the devices hold terms.
func (p Placement) IsPartial() bool { return p < Replicated }

// Reduction is what combines the terms.
func (p Placement) Reduction() Prim { return ReduceSum + Prim(PartialSum-p) }

// String gives DTensor's spelling.
func (p Placement) String() string {
	switch {
	case p == Replicated:
		return "Replicate"
	case p.IsPartial():
		return "Partial"
	}
	return fmt.Sprintf("Shard(%d)", int(p))
}

// Sharding is how a value lies on a mesh. It is never changed. A value that has none is
// on one device, and to an op on a mesh is as good as replicated.
//
// A dimension of n that is split k ways, by one axis or several, is cut every ⌈n/k⌉, as in
// XLA. So the last shards may be short, or empty.
type Sharding struct {
	Mesh *Mesh
	Of   []Placement
	// Yields has a bit for each axis along which it is split only to save memory, as FSDP's
	// parameters are. An op that would have to choose gathers it, and does not keep the copy.
	Yields uint
	// Keeps has a product that gathers it along those axes save the copy for its gradient.
	Keeps bool
	// Stripes is nil, or says for each axis how many stripes of its dimension it splits: see stripes.go.
	Stripes []int
}

// Replicate returns the sharding that gives all of a value to each device.
func (m *Mesh) Replicate() *Sharding {
	return &Sharding{Mesh: m, Of: slices.Repeat([]Placement{Replicated}, len(m.Axes))}
}

// Along returns the placement along an axis. It and the other methods that only read may be called on nil.
func (s *Sharding) Along(axis int) Placement {
	if s == nil {
		return Replicated
	}
	return s.Of[axis]
}

// Yielding reports whether an axis is in Yields.
func (s *Sharding) Yielding(axis int) bool { return s != nil && s.Yields>>axis&1 != 0 }

// With returns a copy that differs along one axis, where it has no stripes.
func (s *Sharding) With(axis int, p Placement, yields bool) *Sharding {
	changed := &Sharding{Mesh: s.Mesh, Of: slices.Clone(s.Of), Yields: s.Yields &^ (1 << axis), Stripes: s.Stripes}
	changed.Of[axis] = p
	if yields && p >= 0 {
		changed.Yields |= 1 << axis
	}
	changed.Keeps = s.Keeps && changed.Yields != 0
	return changed.WithStripes(axis, 0)
}

// Gathered returns s without the shards that yield.
func (s *Sharding) Gathered() *Sharding {
	for a := 0; s != nil && s.Yields != 0; a++ {
		if s.Yielding(a) {
			s = s.With(a, Replicated, false)
		}
	}
	return s
}

// SwappingLastTwo returns the sharding of a value of some rank, once its matrices are transposed.
func (s *Sharding) SwappingLastTwo(rank int) *Sharding {
	order, swapped := SwappingLastTwo(rank), s
	for a, p := range s.Of {
		if p >= 0 {
			swapped = swapped.With(a, Placement(order[p]), s.Yielding(a)).WithStripes(a, s.StripesAlong(a))
		}
	}
	return swapped
}

// Settled returns s with each partial axis replicated.
func (s *Sharding) Settled() *Sharding {
	for a := 0; s != nil && a < len(s.Of); a++ {
		if s.Of[a].IsPartial() {
			s = s.With(a, Replicated, false)
		}
	}
	return s
}

// Equal reports whether two shardings mean the same.
func (s *Sharding) Equal(t *Sharding) bool {
	return s == t || s != nil && t != nil && s.Mesh.ID == t.Mesh.ID && s.Yields == t.Yields && s.Keeps == t.Keeps &&
		slices.Equal(s.Of, t.Of) && slices.Equal(s.Stripes, t.Stripes)
}

// String gives it as "data: Shard(0), model: Replicate".
func (s *Sharding) String() string {
	var parts []string
	for a := 0; s != nil && a < len(s.Of); a++ {
		parts = append(parts, fmt.Sprint(s.Mesh.Axes[a].Name, ": ", s.Describe(a)))
	}
	return strings.Join(parts, ", ")
}

// Describe gives the placement along an axis, as "Shard(0)" or "StridedShard(0, 3)".
func (s *Sharding) Describe(axis int) string {
	if k := s.StripesAlong(axis); k > 0 {
		return fmt.Sprintf("StridedShard(%d, %d)", int(s.Of[axis]), k)
	}
	return s.Along(axis).String()
}

// Ways is the number of shards of a dimension.
func (s *Sharding) Ways(dim int) int {
	ways := 1
	for a := 0; s != nil && a < len(s.Of); a++ {
		if s.Of[a] == Placement(dim) {
			ways *= s.Mesh.Axes[a].Size
		}
	}
	return ways
}

// Local is the type for which each device has room: that of the largest shard.
func (s *Sharding) Local(t Type) Type {
	if s == nil {
		return t
	}
	local := Type{DType: t.DType, Space: t.Space, Dims: make([]int, len(t.Dims))}
	for d, n := range t.Dims {
		ways := s.Ways(d)
		local.Dims[d] = (n + ways - 1) / ways
	}
	return local
}

// Shard returns where the part of a value starts that is at some coordinates, and its type.
// The start means nothing along a striped dimension.
func (s *Sharding) Shard(t Type, at []int) (start []int, shard Type) {
	start, shard = make([]int, len(t.Dims)), s.Local(t)
	for d := 0; s != nil && d < len(t.Dims); d++ {
		for a, p := range s.Of {
			if p == Placement(d) {
				start[d] = start[d]*s.Mesh.Axes[a].Size + at[a]
			}
		}
		start[d] = min(start[d]*shard.Dims[d], t.Dims[d])
		shard.Dims[d] = min(shard.Dims[d], t.Dims[d]-start[d])
	}
	return start, shard
}

// Pieces counts the parts that differ, since replicas do not.
func (s *Sharding) Pieces() int {
	count := 1
	for a := 0; s != nil && a < len(s.Of); a++ {
		if s.Of[a] != Replicated {
			count *= s.Mesh.Axes[a].Size
		}
	}
	return count
}

// PieceAt returns which of them is at some coordinates.
func (s *Sharding) PieceAt(at []int) (piece int) {
	for a := 0; s != nil && a < len(s.Of); a++ {
		if s.Of[a] != Replicated {
			piece = piece*s.Mesh.Axes[a].Size + at[a]
		}
	}
	return piece
}

// FirstTerm reports whether some coordinates are at the start of each partial axis.
func (s *Sharding) FirstTerm(at []int) bool {
	for a := 0; s != nil && a < len(s.Of); a++ {
		if s.Of[a].IsPartial() && at[a] > 0 {
			return false
		}
	}
	return true
}

// Holder returns the first coordinates that have a piece.
func (s *Sharding) Holder(piece int) []int {
	if s == nil {
		return nil
	}
	at := make([]int, len(s.Of))
	for a, axis := range slices.Backward(s.Mesh.Axes) {
		if s.Of[a] != Replicated {
			at[a], piece = piece%axis.Size, piece/axis.Size
		}
	}
	return at
}
