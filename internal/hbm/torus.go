package hbm

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Torus is the shape of a slice. Devices count through a chip's cores first, and then along
// its first dimension.
type Torus struct {
	// Cores is the devices on one chip, and Dims the chips along each dimension.
	Cores int
	Dims  []int
	// Wraps says which dimensions have a link from their last chip to their first.
	Wraps []bool
}

// Devices counts those of the slice.
func (t Torus) Devices() int { return t.Cores * ir.Count(t.Dims) }

// Slice returns the squarest slice that has so many devices.
func (c Chip) Slice(devices int) Torus {
	cores := 1
	if devices%c.Devices == 0 {
		cores = c.Devices
	}
	dims := slices.Repeat([]int{1}, c.Dimensions)
	for _, factor := range slices.Backward(primeFactors(devices / cores)) {
		dims[slices.Index(dims, slices.Min(dims))] *= factor
	}
	// The manual's shapes ascend, as 2×4 and 4×4×8, but for those of less than a whole cube's depth: 2×2×1.
	dims = slices.DeleteFunc(dims, func(n int) bool { return n == 1 })
	slices.Sort(dims)
	return c.SliceOf(cores, append(dims, slices.Repeat([]int{1}, c.Dimensions-len(dims))...))
}

// SliceOf returns a slice of a known shape. A flat one wraps along a side of 16, and a solid
// one if it is made of whole 4×4×4 cubes.
func (c Chip) SliceOf(cores int, dims []int) Torus {
	t := Torus{Cores: cores, Dims: dims, Wraps: make([]bool, len(dims))}
	cubes := c.Dimensions == 3 && !slices.ContainsFunc(dims, func(n int) bool { return n%4 != 0 })
	for d, n := range dims {
		t.Wraps[d] = cubes || c.Dimensions == 2 && n >= 16
	}
	return t
}

func primeFactors(n int) (factors []int) {
	for p := 2; n > 1; p++ {
		for ; n%p == 0; n /= p {
			factors = append(factors, p)
		}
	}
	return factors
}

// A part is an axis's share of one dimension of the torus: so many places, a stride apart.
// Dimension 0 is the cores.
type part struct{ dim, size, stride int }

// Lay returns a mesh of all the torus's devices, for axes that have names and sizes. An axis
// gets whole dimensions if it can, and snakes through them, so that its neighbours are linked.
// Otherwise later axes get the nearer devices.
func (t Torus) Lay(axes []ir.Axis) *ir.Mesh {
	sizes := append([]int{t.Cores}, t.Dims...)
	parts := wholeDimensions(sizes, axes)
	if parts == nil {
		parts = sharedDimensions(sizes, axes)
	}
	axes = slices.Clone(axes)
	for a := range axes {
		t.measure(&axes[a], parts[a])
	}
	shape, devices := ir.Mesh{Axes: axes}, make([]int, ir.Count(sizes))
	for position := range devices {
		for a, rest := range shape.Coordinates(position) {
			for _, p := range parts[a] {
				at := rest % p.size
				rest /= p.size
				if rest%2 == 1 {
					at = p.size - 1 - at
				}
				devices[position] += at * p.stride * ir.Count(sizes[:p.dim])
			}
		}
	}
	return ir.NewMesh(axes, devices)
}

// wholeDimensions tries each way to give every dimension to one axis, and returns nil if none fits.
func wholeDimensions(sizes []int, axes []ir.Axis) [][]part {
	for way := range int(math.Pow(float64(len(axes)), float64(len(sizes)))) {
		parts, got := make([][]part, len(axes)), slices.Repeat([]int{1}, len(axes))
		for d, rest := len(sizes)-1, way; d >= 0; d, rest = d-1, rest/len(axes) {
			a := len(axes) - 1 - rest%len(axes)
			parts[a] = slices.Insert(parts[a], 0, part{dim: d, size: sizes[d], stride: 1})
			got[a] = got[a] * sizes[d]
		}
		if slices.EqualFunc(got, axes, func(n int, a ir.Axis) bool { return n == a.Size }) {
			return parts
		}
	}
	return nil
}

func sharedDimensions(sizes []int, axes []ir.Axis) [][]part {
	parts, taken := make([][]part, len(axes)), slices.Repeat([]int{1}, len(sizes))
	for a, axis := range slices.Backward(axes) {
		for d, need := 0, axis.Size; need > 1; d++ {
			share := need
			for other := sizes[d] / taken[d]; other > 0; {
				share, other = other, share%other
			}
			parts[a] = append(parts[a], part{dim: d, size: share, stride: taken[d]})
			need, taken[d] = need/share, taken[d]*share
		}
	}
	return parts
}

// measure gives an axis a link in each of its dimensions, and two where that is a ring. Axes
// whose neighbours are further apart share theirs with the devices between.
func (t Torus) measure(axis *ir.Axis, parts []part) {
	for _, p := range parts {
		if p.dim == 0 || p.size == 1 {
			continue
		}
		lanes, reach := 1.0, (p.size-1)*p.stride
		if t.Wraps[p.dim-1] && p.size*p.stride == t.Dims[p.dim-1] {
			lanes, reach = 2, p.size/2*p.stride
		}
		axis.Lanes += lanes / float64(p.stride)
		axis.Hops = max(axis.Hops, p.stride)
		axis.Diameter += reach
	}
}

// Place returns a device's core, and its chip's coordinates.
func (t Torus) Place(device int) (core int, chip []int) {
	core, device = device%t.Cores, device/t.Cores
	for _, n := range t.Dims {
		chip = append(chip, device%n)
		device = device / n
	}
	return core, chip
}

// hopSeconds is the latency of one link, as the JAX scaling book has it.
const hopSeconds = 1e-6

// LinkSeconds models a collective as the longer of its latency and its traffic. The cores of
// one chip exchange for nothing.
func (c Chip) LinkSeconds(x *ir.Collective) float64 {
	if x.Axis.Lanes == 0 {
		return 0
	}
	sent, hops := x.Sent(), float64(x.Axis.Diameter)
	switch x.Kind {
	case "all-reduce":
		hops *= 2
	case "all-to-all": // each part goes half way across, on average
		sent *= max(hops/2, 1)
	}
	return max(hops*hopSeconds, sent/(x.Axis.Lanes*c.Link))
}
