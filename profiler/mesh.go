package profiler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/event"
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
	// Meshes has the latest 8, oldest first. For an earlier cell, it has those that its ops ran on.
	Meshes []MeshLayout `json:"meshes"`
	// Tensors has the first 1,000 of the variables' tensors that are on a mesh.
	Tensors []ShardedTensor `json:"tensors"`
	// Cell is the last that ran ops, unless another was asked for. Collectives are its own, the slowest first.
	Cell        string       `json:"cell"`
	Run         int          `json:"run"`
	Collectives []Collective `json:"collectives"`
	// Refused is the cell's last allocation that did not fit.
	Refused *Refusal `json:"refused,omitempty"`
	// Earlier is set in a capture. It has the report of each earlier cell that is kept, without Tensors.
	Earlier []Mesh `json:"earlier,omitempty"`
}

// DeviceHBM is one device's ledger.
type DeviceHBM struct {
	Name string `json:"name"`
	// LiveBytes is what is in use now, or was when an earlier cell ended. PeakBytes is the most during the cell.
	LiveBytes int64 `json:"live_bytes"`
	PeakBytes int64 `json:"peak_bytes"`
	// Kinds is empty for an earlier cell.
	Kinds []Usage `json:"kinds"`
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
	// Slices is how many it crosses, if that is more than one. Hops and Bandwidth are then within one.
	Slices int `json:"slices,omitempty"`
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
	// Placements has one for each axis, as "Shard(0)", "StridedShard(0, 3)", "Replicate" or "Partial".
	Placements []string `json:"placements"`
	// PaddedBytes is what it takes on each device.
	PaddedBytes int64 `json:"padded_bytes"`
	// Shards has one for each rank, unless there are more than 64. A strided shard is given as if its stripes were together.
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
	Axis        string `json:"axis"`
	Op          string `json:"op"`
	Backward    bool   `json:"backward"`
	At          string `json:"at"`
	Module      string `json:"module"`
	ModuleTypes string `json:"module_types,omitempty"`
	Count       int    `json:"count"`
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

// MeshNow is MeshAfterGC for a view that polls while a cell runs. It returns nil if there is one device, and the cell has had no collective.
// A PyTorch process has one device, and yet has the collectives of its process groups.
func MeshNow() *Mesh { return MeshOfRun(0) }

// MeshOfRun is MeshNow for the cell of a run. It returns a report too if that cell had more devices.
func MeshOfRun(run int) *Mesh {
	now := dispatch.StateNow(snapshot.Query{})
	if run == 0 || run == now.Run {
		if now.Devices == 1 && len(now.Meshes) == 0 {
			return nil
		}
		r := meshOf(dispatch.StateNow(snapshot.Query{UsageOfAll: true}))
		if now.Devices == 1 && len(r.Collectives) == 0 {
			return nil
		}
		return &r
	}
	s := dispatch.StateNow(snapshot.Query{Timeline: true})
	i := slices.IndexFunc(s.Timeline.Runs, func(r snapshot.Run) bool { return r.Run == run })
	if i < 0 {
		return nil
	}
	r := earlierMesh(s, s.Timeline.Runs[i])
	if s.Devices == 1 && s.Timeline.Runs[i].Devices == 1 && len(r.Collectives) == 0 {
		return nil
	}
	return r.withTensors(shardedTensors())
}

// DetailedMeshNow is MeshNow with every earlier cell, so that OfRun needs no session. It returns nil if none had several devices.
func DetailedMeshNow() *Mesh {
	s := dispatch.StateNow(snapshot.Query{UsageOfAll: true, Timeline: true})
	if s.Devices == 1 && len(s.Meshes) == 0 && !slices.ContainsFunc(s.Timeline.Runs, func(r snapshot.Run) bool { return r.Kept && r.Devices > 1 }) {
		return nil
	}
	r := meshOf(s)
	for _, run := range s.Timeline.Runs {
		if run.Kept && run.Run != r.Run {
			r.Earlier = append(r.Earlier, earlierMesh(s, run))
		}
	}
	return &r
}

// OfRun is MeshOfRun for a capture's Mesh, which may be nil. If it has no report of that run, it gives the latest.
func (r *Mesh) OfRun(run int) *Mesh {
	if r == nil {
		return nil
	}
	if i := slices.IndexFunc(r.Earlier, func(m Mesh) bool { return m.Run == run }); i >= 0 {
		return r.Earlier[i].withTensors(r.Tensors)
	}
	latest := *r
	latest.Earlier = nil
	return &latest
}

// withTensors copies the report, and adds the tensors that lie on its meshes.
func (r Mesh) withTensors(all []ShardedTensor) *Mesh {
	r.Tensors = []ShardedTensor{}
	for _, t := range all {
		if slices.ContainsFunc(r.Meshes, func(m MeshLayout) bool { return m.Name == t.Mesh }) {
			r.Tensors = append(r.Tensors, t)
		}
	}
	return &r
}

func meshOf(s dispatch.State) Mesh {
	log, on := dispatch.LogNow(s.Run, 0, 0), newModel(s.Chip, s.Backend.Hardware)
	r := Mesh{
		Backend: s.Backend.Name, Chip: s.Chip.Name, Count: s.Devices, CapacityBytes: s.Chip.Capacity, Meshes: []MeshLayout{}, Tensors: shardedTensors(),
		Cell: log.Cell, Run: log.Run, Collectives: collectivesOf(log, on), Refused: refusalOf(s.Outcome.Refusal),
	}
	for _, d := range s.Usage {
		r.Devices = append(r.Devices, DeviceHBM{Name: d.Name, LiveBytes: d.LiveBytes, PeakBytes: d.PeakBytes, Kinds: kindsOf(d.Buffers)})
	}
	for _, m := range s.Meshes {
		r.Meshes = append(r.Meshes, layoutOf(m, on))
	}
	return r
}

// earlierMesh has the memory that the run had, and the links of the chip that is chosen now, as its Profile does.
func earlierMesh(s dispatch.State, run snapshot.Run) Mesh {
	log, on := dispatch.LogNow(run.Run, 0, 0), newModel(s.Chip, s.Backend.Hardware)
	r := Mesh{
		Backend: run.Backend, Chip: s.Chip.Name, Count: run.Devices, CapacityBytes: run.Chip.Capacity, Meshes: []MeshLayout{}, Tensors: []ShardedTensor{},
		Cell: run.Cell, Run: run.Run, Collectives: collectivesOf(log, on), Refused: refusalOf(run.Refusal),
	}
	for i, u := range run.Uses {
		r.Devices = append(r.Devices, DeviceHBM{Name: fmt.Sprint("tpu:", i), LiveBytes: u.EndBytes, PeakBytes: u.PeakBytes, Kinds: []Usage{}})
	}
	for _, t := range log.Tallies {
		m := t.Graph.Mesh()
		if m != nil && !slices.ContainsFunc(r.Meshes, func(l MeshLayout) bool { return l.Name == m.String() }) {
			r.Meshes = append(r.Meshes, layoutOf(m, on))
		}
	}
	return r
}

func shardedTensors() []ShardedTensor {
	all := []ShardedTensor{}
	for _, d := range inspect.Catalogued() {
		if d.Sharding != nil && len(all) < maxSharded {
			all = append(all, shardedOf(d))
		}
	}
	return all
}

func kindsOf(buffers []event.Buffer) []Usage {
	brief := make([]Buffer, len(buffers))
	for i, b := range buffers {
		brief[i] = Buffer{Kind: b.Kind.String(), PaddedBytes: b.Padded, UnpaddedBytes: b.Type.Bytes()}
	}
	return arrange(brief)
}

func layoutOf(m *ir.Mesh, on *model) MeshLayout {
	torus := on.torus(m)
	l := MeshLayout{Name: m.String(), Slice: torus.Dims, Cores: torus.Cores, Ranks: []Rank{}}
	for _, a := range on.axes(m) {
		l.Axes = append(l.Axes, MeshAxis{Name: a.Name, Size: a.Size, Hops: a.Hops, Bandwidth: a.Lanes * on.chip.Link, Slices: a.Slices})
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
	for a := range d.Sharding.Of {
		t.Placements = append(t.Placements, d.Sharding.Describe(a))
	}
	for position := 0; len(m.Devices) <= maxRanks && position < len(m.Devices); position++ {
		start, shard := d.Sharding.Shard(d.Whole, m.Coordinates(position))
		t.Shards = append(t.Shards, Shard{Start: start, Dims: shard.Dims})
	}
	return t
}

func collectivesOf(log *event.Snapshot, on *model) []Collective {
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
			key := Collective{
				Kind: sent.Kind, Axis: sent.Axis.Name, Op: site.Op, Backward: site.Backward,
				At: site.At.String(), Module: site.Module, ModuleTypes: site.ModuleTypes,
			}
			if _, known := places[key]; !known {
				places[key] = len(all)
				all = append(all, key)
			}
			c, runs := &all[places[key]], float64(t.Count)
			c.Count += t.Count
			c.Bytes += runs * sent.Sent()
			c.ModelledSeconds += runs * on.kernel(t.Program, k).LinkSeconds
		}
	}
	slices.SortStableFunc(all, func(a, b Collective) int { return cmp.Compare(b.ModelledSeconds, a.ModelledSeconds) })
	return all
}
