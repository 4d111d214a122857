package profiler

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// Mesh reports the devices, how tensors lie on them, and what they exchanged. All of its
// sizes and times are modelled.
type Mesh struct {
	Backend string `json:"backend"`
	Chip    string `json:"chip"`
	// Count is the number of devices. If there are more than 64, Devices has only the first, which stands for each.
	Count         int         `json:"count"`
	CapacityBytes int64       `json:"capacity_bytes"`
	Devices       []DeviceHBM `json:"devices"`
	// Meshes has the latest 8, oldest first.
	Meshes []MeshLayout `json:"meshes"`
	// Tensors has the first 1,000 of the variables' tensors that are on a mesh.
	Tensors []ShardedTensor `json:"tensors"`
	// Collectives are those of Cell, the last that ran ops, the slowest first.
	Cell        string       `json:"cell"`
	Collectives []Collective `json:"collectives"`
}

// DeviceHBM is one device's ledger.
type DeviceHBM struct {
	Name      string `json:"name"`
	LiveBytes int64  `json:"live_bytes"`
	// PeakBytes is the most that was in use during the last cell that ran ops.
	PeakBytes int64   `json:"peak_bytes"`
	Kinds     []Usage `json:"kinds"`
}

// MeshLayout is a mesh on its slice.
type MeshLayout struct {
	Name string     `json:"name"` // as "data=2, model=4"
	Axes []MeshAxis `json:"axes"`
	// Slice is the chips along each dimension of the torus, and Cores the devices on a chip.
	Slice []int `json:"slice"`
	Cores int   `json:"cores"`
	// Ranks is empty if there are more than 64.
	Ranks []Rank `json:"ranks"`
}

// MeshAxis is one of a mesh's.
type MeshAxis struct {
	Name string `json:"name"`
	Size int    `json:"size"`
	// Hops is the most links between neighbours along it, and Bandwidth a device's along it, in bytes a second.
	Hops      int     `json:"hops"`
	Bandwidth float64 `json:"bandwidth"`
}

// Rank is one position of a mesh.
type Rank struct {
	// Device is its number in the slice, which on one host is that of its name.
	Device int `json:"device"`
	// At is its place along each axis, and Chip that along each dimension of the torus.
	At   []int `json:"at"`
	Chip []int `json:"chip"`
}

// ShardedTensor is a storage on a mesh. A view has that of its base.
type ShardedTensor struct {
	Name  string `json:"name"`
	Shape string `json:"shape"`
	Dims  []int  `json:"dims"`
	Mesh  string `json:"mesh"`
	// Placements has one for each axis, as "Shard(0)", "Replicate" or "Partial".
	Placements []string `json:"placements"`
	// PaddedBytes is what it takes on each device.
	PaddedBytes int64 `json:"padded_bytes"`
	// Shards has one for each rank, unless there are more than 64.
	Shards []Shard `json:"shards"`
}

// Shard is the box of a tensor that one rank has.
type Shard struct {
	Start []int `json:"start"`
	Dims  []int `json:"dims"`
}

// Collective sums the exchanges of one kind that an op made, at one line in one module.
type Collective struct {
	// Kind is "all-reduce", "all-gather", "reduce-scatter", "all-to-all", or XLA's "collective-permute".
	Kind string `json:"kind"`
	// Axis is "all" for one of XLA's on a mesh of several axes.
	Axis     string `json:"axis"`
	Op       string `json:"op"`
	Backward bool   `json:"backward"`
	At       string `json:"at"`
	Module   string `json:"module"`
	Count    int    `json:"count"`
	// Bytes is what each device sent in all of them.
	Bytes           float64 `json:"bytes"`
	ModelledSeconds float64 `json:"modelled_seconds"`
}

const (
	maxRanks   = 64
	maxSharded = 1000
)

// MeshAfterGC forces a collection, as HBMAfterGC does.
func MeshAfterGC() Mesh { return meshOf(dispatch.StateAfterGC(snapshot.Query{UsageOfAll: true})) }

// MeshNow is MeshAfterGC for a view that polls while a cell runs. It returns nil if there is one device.
func MeshNow() *Mesh {
	if dispatch.StateNow(snapshot.Query{}).Devices == 1 {
		return nil
	}
	return new(meshOf(dispatch.StateNow(snapshot.Query{UsageOfAll: true})))
}

func meshOf(s dispatch.State) Mesh {
	r := Mesh{
		Backend: s.Backend.Name, Chip: s.Chip.Name, Count: s.Devices, CapacityBytes: s.Chip.Capacity,
		Meshes: []MeshLayout{}, Tensors: []ShardedTensor{},
	}
	for _, d := range s.Usage {
		r.Devices = append(r.Devices, DeviceHBM{Name: d.Name, LiveBytes: d.LiveBytes, PeakBytes: d.PeakBytes, Kinds: kindsOf(d.Buffers)})
	}
	for _, m := range s.Meshes {
		r.Meshes = append(r.Meshes, layoutOf(m, s.Backend.Hardware.Torus(s.Chip, len(m.Devices)), s.Chip))
	}
	for _, d := range inspect.Catalogued() {
		if d.Sharding != nil && len(r.Tensors) < maxSharded {
			r.Tensors = append(r.Tensors, shardedOf(d))
		}
	}
	log := dispatch.LogNow(0, 0, 0)
	r.Cell, r.Collectives = log.Cell, collectivesOf(log)
	return r
}

func kindsOf(buffers []event.Buffer) []Usage {
	brief := make([]Buffer, len(buffers))
	for i, b := range buffers {
		brief[i] = Buffer{Kind: b.Kind.String(), PaddedBytes: b.Padded, UnpaddedBytes: b.Type.Bytes()}
	}
	return arrange(brief)
}

func layoutOf(m *ir.Mesh, torus hbm.Torus, chip hbm.Chip) MeshLayout {
	l := MeshLayout{Name: m.String(), Slice: torus.Dims, Cores: torus.Cores, Ranks: []Rank{}}
	for _, a := range m.Axes {
		l.Axes = append(l.Axes, MeshAxis{Name: a.Name, Size: a.Size, Hops: a.Hops, Bandwidth: a.Lanes * chip.Link})
	}
	for position := 0; len(m.Devices) <= maxRanks && position < len(m.Devices); position++ {
		_, at := torus.Place(m.Devices[position])
		l.Ranks = append(l.Ranks, Rank{Device: m.Devices[position], At: m.Coordinates(position), Chip: at})
	}
	return l
}

func shardedOf(d inspect.Description) ShardedTensor {
	m := d.Sharding.Mesh
	t := ShardedTensor{Name: d.Name, Shape: d.Whole.String(), Dims: append([]int{}, d.Whole.Dims...), Mesh: m.String(), PaddedBytes: d.Stored, Shards: []Shard{}}
	for _, p := range d.Sharding.Of {
		t.Placements = append(t.Placements, p.String())
	}
	for position := 0; len(m.Devices) <= maxRanks && position < len(m.Devices); position++ {
		start, shard := d.Sharding.Shard(d.Whole, m.Coordinates(position))
		t.Shards = append(t.Shards, Shard{Start: start, Dims: shard.Dims})
	}
	return t
}

func collectivesOf(log *event.Snapshot) []Collective {
	all, places := []Collective{}, map[Collective]int{}
	for _, t := range log.Tallies {
		if t.Program == nil {
			continue
		}
		for k, kernel := range t.Executable.Kernels {
			sent := kernel.Stages[0].Collective
			if sent == nil {
				continue
			}
			site := t.Result(t.Executable.Result(k)).Site
			key := Collective{Kind: sent.Kind, Axis: sent.Axis.Name, Op: site.Op, Backward: site.Backward, At: site.At.String(), Module: site.Module}
			if _, known := places[key]; !known {
				places[key] = len(all)
				all = append(all, key)
			}
			c, runs := &all[places[key]], float64(t.Count)
			c.Count += t.Count
			c.Bytes += runs * sent.Sent()
			c.ModelledSeconds += runs * log.Chip.LinkSeconds(sent)
		}
	}
	slices.SortStableFunc(all, func(a, b Collective) int { return cmp.Compare(b.ModelledSeconds, a.ModelledSeconds) })
	return all
}
