// Package hbm models a TPU's memory: how much each chip has, what a shape takes
// once it is padded to tiles, and a ledger of what is in use.
package hbm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Chip describes one device. docs/accuracy.md gives the source of each figure.
type Chip struct {
	Name string
	// Capacity is the HBM that programs can use, which is a little less than the chip has.
	Capacity int64
	// Measured is set if Capacity is what an open device has reported.
	Measured bool
	// Bandwidth is HBM's, in bytes a second, and FLOPs the matrix unit's peak in bf16.
	Bandwidth, FLOPs float64
	// Int8 and FP8 are how many times that peak it reaches in those formats. They are 0 if it has no such mode.
	Int8, FP8 float64
	// MatrixSide is the side of the matrix unit's square array.
	MatrixSide int
	// VectorOps is the vector unit's peak, in operations a second.
	VectorOps float64
	// VMEM is a core's own memory.
	VMEM int64
	// rows16 is the tallest tile for 16-bit elements. Others' is 8 rows.
	rows16 int
	// Link is a link's bandwidth one way, in bytes a second. HostLink is the same for the device's link
	// to its host, and Network for its share of the host's link to other slices.
	Link, HostLink, Network float64
	// Dimensions is the torus's, and Devices the chip's.
	Dimensions, Devices int
	// Megacore is set if its two cores are one device.
	Megacore bool
	// mostChips is the size of the largest slice on offer, or 0 if that is not known.
	mostChips int
}

const (
	// vectorLanes is the elements of a vector register. Each has 2 arithmetic units up to v4, and 4 since.
	vectorLanes = 8 * lanes
	// chipNetwork is a quarter of a host's 25 GB/s, since four chips share a host.
	chipNetwork = 25e9 / 4
)

// Chips lists the chips that reports compare, the default first.
var Chips = []Chip{
	{
		Name: "v6e", Capacity: gib(31.25), Bandwidth: 1638e9, VMEM: 128 << 20, rows16: 8,
		FLOPs: 918e12, Int8: 2, FP8: 1, MatrixSide: 256, VectorOps: 4 * vectorLanes * 3.5e9,
		Link: 90e9, HostLink: 32e9, Network: chipNetwork, Dimensions: 2, Devices: 1, mostChips: 256,
	},
	{
		Name: "v4", Capacity: gib(30.75), Bandwidth: 1200e9, VMEM: 16 << 20, rows16: 8,
		FLOPs: 275e12, MatrixSide: 128, VectorOps: 2 * 2 * vectorLanes * 1.05e9,
		Link: 45e9, HostLink: 16e9, Network: chipNetwork, Dimensions: 3, Devices: 1, Megacore: true, mostChips: 2048,
	},
	{
		Name: "v5e", Capacity: gib(15.75), Bandwidth: 819e9, VMEM: 128 << 20, rows16: 8,
		FLOPs: 197e12, Int8: 2, MatrixSide: 128, VectorOps: 4 * vectorLanes * 1.5e9,
		Link: 45e9, HostLink: 16e9, Network: chipNetwork / 2, Dimensions: 2, Devices: 1, mostChips: 256,
	},
	{
		Name: "v5p", Capacity: gib(95.74), Bandwidth: 2765e9, VMEM: 64 << 20, rows16: 8,
		FLOPs: 459e12, Int8: 2, MatrixSide: 128, VectorOps: 2 * 4 * vectorLanes * 1.75e9,
		Link: 90e9, HostLink: 16e9, Network: chipNetwork, Dimensions: 3, Devices: 1, Megacore: true, mostChips: 6144,
	},
	{ // A device is one of this chip's two cores.
		Name: "v7x", Capacity: gib(94.75), Bandwidth: 7380e9 / 2, VMEM: 64 << 20, rows16: 16,
		FLOPs: 2307e12 / 2, FP8: 2, MatrixSide: 256, VectorOps: 4 * vectorLanes * 4.4e9,
		Link: 90e9, HostLink: 32e9, Network: chipNetwork, Dimensions: 3, Devices: 2, mostChips: 9216,
	},
}

// OtherChips lists those that can be chosen too, but for which JAX gives no links. They have the links,
// the tiles and the vector unit of the nearest generation in Chips, and so are left out of comparisons.
var OtherChips = []Chip{
	{
		Name: "v2", Capacity: 8e9, Bandwidth: 716e9 / 2, VMEM: 16 << 20, rows16: 8,
		FLOPs: 46e12 / 2, MatrixSide: 128, VectorOps: 2 * vectorLanes * 1.05e9,
		Link: 45e9, HostLink: 16e9, Network: chipNetwork, Dimensions: 2, Devices: 2,
	},
	{
		Name: "v3", Capacity: gib(15.48), Bandwidth: 825e9 / 2, VMEM: 16 << 20, rows16: 8,
		FLOPs: 140e12 / 2, MatrixSide: 128, VectorOps: 2 * vectorLanes * 1.05e9,
		Link: 45e9, HostLink: 16e9, Network: chipNetwork, Dimensions: 2, Devices: 2,
	},
	{
		Name: "v4i", Capacity: 8 << 30, Bandwidth: 614e9, VMEM: 16 << 20, rows16: 8,
		FLOPs: 137e12, MatrixSide: 128, VectorOps: 2 * vectorLanes * 1.05e9,
		Link: 45e9, HostLink: 16e9, Network: chipNetwork, Dimensions: 2, Devices: 1,
	},
	{
		Name: "v8i", Capacity: 144 << 30, Bandwidth: 8600e9 / 2, VMEM: 192 << 20, rows16: 16,
		FLOPs: 1101e12 / 2, FP8: 8, MatrixSide: 256, VectorOps: 4 * vectorLanes * 4.4e9,
		Link: 90e9, HostLink: 32e9, Network: chipNetwork, Dimensions: 3, Devices: 2,
	},
	{
		Name: "v8t", Capacity: 215 << 30, Bandwidth: 6400e9, VMEM: 128 << 20, rows16: 16,
		FLOPs: 996.1e12, MatrixSide: 256, VectorOps: 4 * vectorLanes * 4.4e9,
		Link: 90e9, HostLink: 32e9, Network: chipNetwork, Dimensions: 3, Devices: 1,
	},
}

// gib converts GiB to bytes, in whole MiB.
func gib(size float64) int64 { return int64(size*1024) << 20 }

// Named returns a chip of either list, or the zero Chip.
func Named(name string) Chip {
	for _, c := range slices.Concat(Chips, OtherChips) {
		if c.Name == name {
			return c
		}
	}
	return Chip{}
}

// Beside returns Chips, with the named one if it is not among them.
func Beside(name string) []Chip {
	if chip := Named(name); slices.Contains(OtherChips, chip) {
		return append(slices.Clip(Chips), chip)
	}
	return Chips
}

// FewestDevices is those of the smallest slice that is built.
func (c Chip) FewestDevices() int {
	if c.Megacore {
		return 4
	}
	return c.Devices
}

// inTopologies has the names that libtpu's topologies use, where they are not the chip's own.
var inTopologies = map[string]string{"v5p": "v5", "v7x": "tpu7x", "v8i": "tpu8i", "v8t": "tpu8t"}

// TopologyName gives libtpu's name for a slice, as "v5e:2x4".
func (c Chip) TopologyName(t Torus) string {
	name, renamed := inTopologies[c.Name]
	if !renamed {
		name = c.Name
	}
	var sizes []string
	for d, n := range t.Dims {
		if d < c.Dimensions || n > 1 { // a flat slice's devices have three coordinates too
			sizes = append(sizes, strconv.Itoa(n))
		}
	}
	return name + ":" + strings.Join(sizes, "x")
}

// maxChips is past the largest slice that there is.
const maxChips = 1 << 15

// ParseTopology undoes TopologyName. It also takes the chip's own name.
func ParseTopology(text string) (Chip, Torus, error) {
	name, shape, _ := strings.Cut(strings.ToLower(text), ":")
	for own, theirs := range inTopologies {
		if name == theirs {
			name = own
		}
	}
	chip := Named(name)
	if chip.Name == "" {
		return chip, Torus{}, fmt.Errorf("%.40q is not a topology, which is a chip and a shape, such as v5e:2x4 or v4:2x2x1", text)
	}
	var dims []int
	chips := 1
	for size := range strings.SplitSeq(shape, "x") {
		n, err := strconv.Atoi(size)
		if err != nil || n < 1 || n > maxChips/chips {
			dims = nil
			break
		}
		dims, chips = append(dims, n), chips*n
	}
	if len(dims) != chip.Dimensions {
		example := chip.TopologyName(chip.Slice(4 * chip.Devices))
		return chip, Torus{}, fmt.Errorf("%.40q is not a topology: a slice of %s has %d sizes, as in %s, and at most %d chips", text, name, chip.Dimensions, example, maxChips)
	}
	return chip, chip.SliceOf(chip.Devices, dims), nil
}
