package hbm

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Torus is the shape of a slice. Devices count through a chip's cores first, and then along
// its first dimension. If there are several slices, they count through one after another.
type Torus struct {
	// Cores is the devices on one chip, and Dims the chips along each dimension.
	Cores int
	Dims  []int
	// Wraps says which dimensions have a link from their last chip to their first.
	Wraps []bool
	// Slices, if it is more than 1, counts the slices of this shape, which only their hosts' network joins.
	Slices int
}

// Devices counts those of all the slices.
func (t Torus) Devices() int { return max(t.Slices, 1) * t.Cores * ir.Count(t.Dims) }

// Slices shares some devices among a number of equal slices, which must divide them.
func (c Chip) Slices(devices, slices int) Torus {
	if slices <= 1 {
		return c.Slice(devices)
	}
	t := c.Slice(devices / slices)
	t.Slices = slices
	return t
}

// A large solid slice is made of cubes of 4×4×4 chips.
const cubeSide, cubeChips = 4, 64

// Slice returns the squarest slice that has so many devices.
func (c Chip) Slice(devices int) Torus {
	cores := 1
	if devices%c.Devices == 0 {
		cores = c.Devices
	}
	dims := slices.Repeat([]int{1}, c.Dimensions)
	if c.Dimensions == 3 && devices/cores%cubeChips == 0 {
		dims = []int{cubeSide, cubeSide, cubeSide}
	}
	for _, factor := range slices.Backward(primeFactors(devices / cores / ir.Count(dims))) {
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
	cubes := c.Dimensions == 3 && !slices.ContainsFunc(dims, func(n int) bool { return n%cubeSide != 0 })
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
// Otherwise later axes get the nearer devices. The first axes cross the network between slices.
func (t Torus) Lay(axes []ir.Axis) *ir.Mesh {
	if t.Slices > 1 {
		return t.layAcrossSlices(axes)
	}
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

// layAcrossSlices repeats one slice's mesh in each.
func (t Torus) layAcrossSlices(axes []ir.Axis) *ir.Mesh {
	crossed, within, left := make([]int, len(axes)), slices.Clone(axes), t.Slices
	for a, axis := range axes {
		crossed[a] = gcd(axis.Size, left)
		within[a].Size /= crossed[a]
		left /= crossed[a]
	}
	one := Torus{Cores: t.Cores, Dims: t.Dims, Wraps: t.Wraps}.Lay(within)
	whole := ir.Mesh{Axes: slices.Clone(one.Axes)}
	for a, count := range crossed {
		whole.Axes[a].Size *= count
		if count > 1 {
			whole.Axes[a].Slices = count
		}
	}
	devices := make([]int, t.Devices())
	for position := range devices {
		at, slice := whole.Coordinates(position), 0
		for a, axis := range within {
			slice = slice*crossed[a] + at[a]/axis.Size
			at[a] %= axis.Size
		}
		devices[position] = slice*len(one.Devices) + one.Devices[one.Position(at)]
	}
	return ir.NewMesh(whole.Axes, devices)
}

func gcd(a, b int) int {
	for b > 0 {
		a, b = b, a%b
	}
	return a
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
			share := gcd(need, sizes[d]/taken[d])
			parts[a] = append(parts[a], part{dim: d, size: share, stride: taken[d]})
			need, taken[d] = need/share, taken[d]*share
		}
	}
	return parts
}

// measure gives an axis a link in each of its dimensions, and two where that is a ring. Axes
// whose neighbours are further apart share theirs with the devices between. If a chip's cores
// are in different groups of the axis, those share the chip's links too.
func (t Torus) measure(axis *ir.Axis, parts []part) {
	sharing := t.Cores
	for _, p := range parts {
		if p.dim == 0 {
			sharing /= p.size
		}
	}
	for _, p := range parts {
		if p.dim == 0 || p.size == 1 {
			continue
		}
		lanes, reach := 1.0, (p.size-1)*p.stride
		if t.Wraps[p.dim-1] && p.size*p.stride == t.Dims[p.dim-1] {
			lanes, reach = 2, p.size/2*p.stride
		}
		axis.Lanes += lanes / float64(p.stride*sharing)
		axis.Hops = max(axis.Hops, p.stride)
		axis.Diameter += reach
	}
}

// Place returns a device's core, and its chip's coordinates in its slice.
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

// networkSeconds is the latency between slices. None is published, so it is taken to be about a host's wait for a result.
const networkSeconds = 100e-6

// LinkTime returns the two parts of a collective's time, at the published rates: the latency of its hops, and
// that of its traffic. The cores of one chip exchange for nothing. Along an axis that crosses slices, the
// devices of each slice exchange over their links, and each has its share to exchange over the network.
func (c Chip) LinkTime(x *ir.Collective) (latency, traffic float64) {
	within := *x
	if count := x.Axis.Slices; count > 1 {
		within.Axis.Size /= count
		across := ir.Collective{Kind: x.Kind, Axis: ir.Axis{Size: count}, Bytes: x.Bytes}
		if x.Kind != "all-to-all" {
			across.Bytes /= int64(within.Axis.Size)
		}
		latency, traffic = networkSeconds, across.Sent()/c.Network
	}
	if x.Axis.Lanes == 0 {
		return latency, traffic
	}
	sent, hops := within.Sent(), float64(x.Axis.Diameter)
	switch x.Kind {
	case "all-reduce":
		hops *= 2
	case "all-to-all": // each part goes half way across, on average
		sent *= max(hops/2, 1)
	}
	return latency + hops*hopSeconds, traffic + sent/(x.Axis.Lanes*c.Link)
}

// LinkSeconds is the least time that a collective can take: the longer of the parts of its LinkTime.
func (c Chip) LinkSeconds(x *ir.Collective) float64 {
	latency, traffic := c.LinkTime(x)
	return max(latency, traffic)
}
