// Package hbm models a TPU's memory: how much each chip has, what a shape takes
// once it is padded to tiles, and a ledger of what is in use.
package hbm

// Chip describes one device. The figures are from Google Cloud's TPU pages and
// JAX's tpu_info.py.
type Chip struct {
	Name     string
	Capacity int64
	// Bandwidth is HBM's, in bytes a second, and FLOPs the matrix unit's peak in bf16.
	Bandwidth, FLOPs float64
	// VMEM is a core's own memory.
	VMEM int64
	// rows16 is the tallest tile for 16-bit elements. Others' is 8 rows.
	rows16 int
	// Link is a link's bandwidth one way, in bytes a second. Dimensions is the torus's, and Devices the chip's.
	Link                float64
	Dimensions, Devices int
}

// Chips lists the chips that can be emulated, the default first.
var Chips = []Chip{
	{Name: "v6e", Capacity: 32 << 30, Bandwidth: 1638e9, FLOPs: 918e12, VMEM: 128 << 20, rows16: 8, Link: 90e9, Dimensions: 2, Devices: 1},
	{Name: "v4", Capacity: 32 << 30, Bandwidth: 1200e9, FLOPs: 275e12, VMEM: 16 << 20, rows16: 8, Link: 45e9, Dimensions: 3, Devices: 1},
	{Name: "v5e", Capacity: 16 << 30, Bandwidth: 819e9, FLOPs: 197e12, VMEM: 128 << 20, rows16: 8, Link: 45e9, Dimensions: 2, Devices: 1},
	{Name: "v5p", Capacity: 95 << 30, Bandwidth: 2765e9, FLOPs: 459e12, VMEM: 64 << 20, rows16: 8, Link: 90e9, Dimensions: 3, Devices: 1},
	// A device is one of this chip's two cores.
	{Name: "v7x", Capacity: 96 << 30, Bandwidth: 7380e9 / 2, FLOPs: 2307e12 / 2, VMEM: 64 << 20, rows16: 16, Link: 90e9, Dimensions: 3, Devices: 2},
}
