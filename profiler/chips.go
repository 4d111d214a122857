package profiler

// A log holds kernels and shapes, and no modelled figure. So a cell's time can be modelled for any chip, whichever
// was chosen when it ran: the kernels are priced again, and its meshes are laid out again on that chip's torus.

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler/cost"
)

// OnChip is what a cell's kernels would take of one chip. All of it is modelled.
type OnChip struct {
	Chip            string  `json:"chip"`
	ModelledSeconds float64 `json:"modelled_seconds"`
	// Bound and MFU are as in Modelled.
	Bound string  `json:"bound"`
	MFU   float64 `json:"mfu"`
	// PeakBytes is the peak of the fullest device in this chip's tiling, with any allocation that was refused.
	PeakBytes int64 `json:"peak_bytes"`
	// CapacityBytes is the chip's own, unless the setting capacity takes its place.
	CapacityBytes int64 `json:"capacity_bytes"`
	Fits          bool  `json:"fits"`
}

// A model prices kernels on one chip.
type model struct {
	chip hbm.Chip
	// hardware is nil unless the devices exist.
	hardware *backend.Hardware
	works    map[measured][]cost.Work
	laid     map[*ir.Mesh][]ir.Axis
}

// measured is what the programs that have the same work share.
type measured struct {
	executable *ir.Executable
	onHost     bool
}

func newModel(chip hbm.Chip, hardware *backend.Hardware) *model {
	return &model{chip: chip, hardware: hardware, works: map[measured][]cost.Work{}, laid: map[*ir.Mesh][]ir.Axis{}}
}

func (m *model) torus(mesh *ir.Mesh) hbm.Torus {
	count := 1
	for _, a := range mesh.Axes {
		count *= max(a.Slices, 1)
	}
	if count > 1 {
		return m.chip.Slices(len(mesh.Devices), count)
	}
	return m.hardware.Torus(m.chip, len(mesh.Devices))
}

// axes gives those of a mesh, which may be nil, with the links that they have on the chip.
func (m *model) axes(mesh *ir.Mesh) []ir.Axis {
	if mesh != nil && m.laid[mesh] == nil {
		bare := make([]ir.Axis, len(mesh.Axes))
		for i, a := range mesh.Axes {
			bare[i] = ir.Axis{Name: a.Name, Size: a.Size}
		}
		m.laid[mesh] = m.torus(mesh).Lay(bare).Axes
	}
	return m.laid[mesh]
}

// kernel returns the cost of one run of a program's kernel, with nothing beside it.
func (m *model) kernel(p *event.Program, k int) cost.Cost {
	return cost.Fitted.Alone(m.work(p)[k], m.chip.Name)
}

// work returns that of each of a program's kernels.
func (m *model) work(p *event.Program) []cost.Work {
	key := measured{executable: p.Executable, onHost: p.OnHost}
	if m.works[key] == nil {
		m.works[key] = cost.Measure(p, m.chip, m.axes(p.Graph.Mesh()))
	}
	return m.works[key]
}

// run returns the work of a cell's launches on the TPU.
func (m *model) run(log *event.Snapshot) cost.Run {
	run := cost.Run{Chip: m.chip.Name}
	places := map[*ir.Executable]int{}
	for _, t := range log.Tallies {
		if t.OnHost || t.Count == 0 {
			continue
		}
		if _, known := places[t.Executable]; !known {
			places[t.Executable] = len(run.Launches)
			run.Launches = append(run.Launches, cost.Launch{Kernels: m.work(t.Program)})
		}
		run.Launches[places[t.Executable]].Count += float64(t.Count)
	}
	return run
}

// WorkOf returns the work of a cell's launches on any chip that tiles like the one they ran on. It is
// empty if the cell is no longer kept.
func WorkOf(run int, chip hbm.Chip) cost.Run { return newModel(chip, nil).run(logOf(run, 0, 0)) }

// utilisation is model FLOPs utilisation.
func utilisation(c cost.Cost, chip hbm.Chip) float64 {
	if c.ModelledSeconds == 0 {
		return 0
	}
	return c.MatrixFLOPs / (c.ModelledSeconds * chip.FLOPs)
}

// capacityOf gives what a chip would have if it were chosen in place of one that has some capacity.
func capacityOf(chip, chosen string, capacity int64) int64 {
	if capacity != hbm.Named(chosen).Capacity {
		return capacity
	}
	return hbm.Named(chip).Capacity
}

// onEveryChip needs a state whose timeline has the detail of the log's peak.
func onEveryChip(log *event.Snapshot, s dispatch.State) ([]OnChip, *Refusal) {
	all := []OnChip{}
	i := slices.IndexFunc(s.Timeline.Runs, func(r snapshot.Run) bool { return r.Run == log.Run })
	if i < 0 {
		return all, nil
	}
	run := s.Timeline.Runs[i]
	peak, buffers := fullestMoment(run.Outcome, timelineOf(s), i)
	for _, chip := range hbm.Beside(s.Chip.Name) {
		on := newModel(chip, nil)
		if chip.Name == s.Chip.Name {
			on.hardware = s.Backend.Hardware
		}
		total := on.run(log).Price().Cost
		c := OnChip{
			Chip: chip.Name, ModelledSeconds: total.ModelledSeconds, Bound: total.Bound, MFU: utilisation(total, chip),
			PeakBytes: peak, CapacityBytes: capacityOf(chip.Name, s.Chip.Name, s.Chip.Capacity),
		}
		if s.Chip.Measured && chip.Name != s.Chip.Name {
			c.CapacityBytes = chip.Capacity
		}
		if !chip.TilesLike(run.Chip) {
			c.PeakBytes += growthOn(chip, buffers)
		}
		c.Fits = c.PeakBytes <= c.CapacityBytes
		all = append(all, c)
	}
	slices.SortFunc(all, func(a, b OnChip) int { return cmp.Compare(a.Chip, b.Chip) })
	return all, refusalOf(run.Refusal)
}

// fullestMoment returns the most that one of the timeline's cells had or wanted on any device, and the buffers
// of that moment. Those are on record only for the first device and for a refusal.
func fullestMoment(o snapshot.Outcome, t Timeline, cell int) (bytes int64, buffers []Group) {
	c := t.Cells[cell]
	m := t.Moment(c.PeakStep, PeakNode)
	if c.Refused != nil && c.Refused.Bytes > m.Bytes {
		m = t.Moment(c.PeakStep, RefusedNode)
	}
	bytes, buffers = m.Bytes, m.Groups
	for _, u := range o.Uses[1:] {
		if u.PeakBytes > bytes {
			bytes, buffers = u.PeakBytes, nil
		}
	}
	return bytes, buffers
}

// growthOn returns how much more some buffers take in another chip's tiling.
func growthOn(chip hbm.Chip, buffers []Group) (bytes int64) {
	for _, g := range buffers {
		if padded, _, err := chip.Measure(g.Shape); err == nil {
			bytes += padded*int64(g.Count) - g.PaddedBytes
		}
	}
	return bytes
}

// SetCapacity makes a capture say that its chip had so much HBM, and judges every peak by that.
func (c *Capture) SetCapacity(capacity int64) {
	c.HBM.CapacityBytes = capacity
	c.Timeline.CapacityBytes = capacity
	for i := range c.Timeline.Cells {
		c.Timeline.Cells[i].CapacityBytes = capacity
	}
	if c.Mesh != nil {
		c.Mesh.CapacityBytes = capacity
		for i := range c.Mesh.Earlier {
			c.Mesh.Earlier[i].CapacityBytes = capacity
		}
	}
	for _, p := range c.Profiles {
		for i := range p.Chips {
			on := &p.Chips[i]
			on.CapacityBytes = capacityOf(on.Chip, c.Status.Chip, capacity)
			on.Fits = on.PeakBytes <= on.CapacityBytes
		}
	}
}
