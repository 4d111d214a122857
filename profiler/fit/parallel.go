package fit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// The batch is split along one axis of the mesh, and layers along the other.
const dataAxis, modelAxis = "data", "model"

// A target is what a trial runs on.
type target struct {
	chip    string
	devices int
}

func (q *Question) strategy() string {
	switch {
	case q.Strategy != "":
		return q.Strategy
	case q.TP > 0:
		return "fsdp+tp"
	case q.Train:
		return "fsdp"
	}
	return "tp"
}

// usualTP is the devices that split a layer under fsdp+tp, unless that is given.
const usualTP = 4

// ways gives the sizes of the two axes.
func (q *Question) ways(devices int) (data, model int) {
	switch q.strategy() {
	case "tp":
		return 1, devices
	case "fsdp+tp":
		model = min(cmp.Or(q.TP, usualTP), devices)
		return devices / model, model
	}
	return devices, 1
}

func (q *Question) checkDevices(devices int) error {
	if data, model := q.ways(devices); data*model != devices || devices > 1 && q.TP > devices {
		return fmt.Errorf("%d devices do not make groups of %d; change --devices or --tp", devices, cmp.Or(q.TP, model))
	}
	return nil
}

// axes leaves out one that has a single device.
func (q *Question) axes(devices int) []ir.Axis {
	data, model := q.ways(devices)
	return slices.DeleteFunc([]ir.Axis{{Name: dataAxis, Size: data}, {Name: modelAxis, Size: model}}, func(a ir.Axis) bool { return a.Size == 1 })
}

// whole gives the shape for all devices, from that for each along the data axis. A batch that an
// export has frozen is shared out instead.
func (t *trial) whole(shape []int) []int {
	if _, _, frozen := t.subject.batches(); frozen != nil {
		return shape
	}
	data, _ := t.ways(t.devices)
	return append([]int{data * shape[0]}, shape[1:]...)
}

func (t *trial) makeMesh() {
	var axes []dist.Axis
	for _, a := range t.axes(t.devices) {
		axes = append(axes, dist.Axis{Name: a.Name, Size: a.Size})
	}
	if len(axes) == 0 {
		return
	}
	t.mesh = dist.NewMesh(axes...)
	// The runtime would warn of each in every trial.
	t.runtime.OnGather(func(by *event.Site, operand ir.Type, c *ir.Collective) {
		if c.Bytes > t.gatheredBytes {
			t.gatheredBytes = c.Bytes
			t.gathered = fmt.Sprintf("Some ops cannot work on shards, so their operands are gathered. The largest is %v, for %s in %s.",
				operand, profiler.OpNames([]profiler.Op{{Name: by.Op, Backward: by.Backward}}, 1)[0], cmp.Or(family(by.Module), "no module"))
		}
	})
}

// offMesh has f make its tensors on the host if they are to be spread, since whole they may fit no device.
func (t *trial) offMesh(f func()) {
	if t.mesh == nil {
		f()
	} else {
		tensor.OnDevice("cpu", f)
	}
}

func (t *trial) spreadModel() {
	data, model := t.ways(t.devices)
	if model > 1 {
		t.mesh.TensorParallel(t.model, modelAxis, nil)
	}
	if data > 1 && t.strategy() == "ddp" {
		t.mesh.DDP(t.model, dataAxis)
	} else if data > 1 {
		t.mesh.FSDP(t.model, dataAxis)
	}
}

// spreadCache splits it by sequences along the data axis, and along the other by heads, if it has them.
func (t *trial) spreadCache(cache any, hasHeads bool) {
	for _, a := range t.axes(t.devices) {
		by := dist.Shard(slices.Index([]string{dataAxis, modelAxis}, a.Name))
		if a.Name == modelAxis && !hasHeads {
			by = dist.Replicate()
		}
		plan := dist.Plan{"layers.*": by}
		if a.Name == dataAxis {
			plan["padding"] = by
		}
		t.mesh.TensorParallel(cache, a.Name, plan)
	}
}

// spreadInput uses up x. It is split if it begins with the batch.
func (t *trial) spreadInput(x *tensor.Tensor, shape []int) *tensor.Tensor {
	if t.mesh == nil {
		return x
	}
	defer x.Free()
	if data, _ := t.ways(t.devices); data > 1 && len(x.Shape()) > 0 && len(shape) > 0 && x.Size(0) == shape[0] {
		return t.mesh.Distribute(x, dist.Shard(0))
	}
	return t.mesh.Distribute(x)
}

func (s *study) slice(devices int) profiler.Spread {
	chip, mesh := hbm.Named(s.chip), ir.Mesh{Axes: s.axes(devices)}
	torus := chip.Slice(devices)
	r := profiler.Spread{Devices: devices, Chips: ir.Count(torus.Dims), Topology: torus.Dims, Mesh: mesh.String()}
	if devices > 1 {
		r.Strategy = s.strategy()
	}
	return r
}

// exchanges sums the collectives of the last stage by their kind and axis.
func exchanges() (all []profiler.Exchange) {
	for _, c := range profiler.MeshAfterGC().Collectives {
		i := slices.IndexFunc(all, func(e profiler.Exchange) bool { return e.Kind == c.Kind && e.Axis == c.Axis })
		if i < 0 {
			i = len(all)
			all = append(all, profiler.Exchange{Kind: c.Kind, Axis: c.Axis})
		}
		all[i].Count += c.Count
		all[i].Bytes += c.Bytes
		all[i].ModelledSeconds += c.ModelledSeconds
	}
	slices.SortStableFunc(all, func(a, b profiler.Exchange) int { return cmp.Compare(b.ModelledSeconds, a.ModelledSeconds) })
	return all
}

// The most devices that the search for a slice tries: in all, and under tp.
const mostDevices, mostTP = 1 << 14, 64

// findSmallestSlice doubles and halves the devices. The batch of each stays as it is.
func (s *study) findSmallestSlice(r *profiler.Fit) {
	counts, most, group := []int{1}, mostDevices, 2
	switch s.strategy() {
	case "ddp": // under which more devices hold no less
		most = 1
	case "tp":
		most = mostTP
	case "fsdp+tp":
		group = max(cmp.Or(s.TP, usualTP), 2)
	}
	for n := group; n <= most; n *= 2 {
		counts = append(counts, n)
	}
	// The model's own tensors say where to begin.
	var state float64
	for _, u := range r.Kinds {
		if u.Kind == "parameter" || u.Kind == "gradient" || u.Kind == "optimiser state" {
			state += float64(u.UnpaddedBytes)
		}
	}
	room := float64(s.capacity-r.PeakBytes) + state
	guess, _ := slices.BinarySearch(counts, int(min(state*float64(s.devices)/max(room, float64(s.capacity)/4), mostDevices))+1)

	peaks, failures := map[int]int64{s.devices: r.PeakBytes}, map[int]error{}
	at := firstThat(guess, len(counts), func(i int) bool {
		n := counts[i]
		if _, known := peaks[n]; !known {
			_, failures[i] = s.try(target{chip: s.chip, devices: n}, (*trial).runAsked)
			peaks[n] = highest(stages()).PeakBytes
		}
		return failures[i] != nil || peaks[n] <= s.capacity // more devices would only fail again
	})
	switch {
	case at < len(counts) && failures[at] == nil:
		r.SmallestSlice = new(s.slice(counts[at]))
		r.SmallestSlice.PeakBytes = peaks[counts[at]]
	case at < len(counts):
		r.Notes = append(r.Notes, fmt.Sprintf("No slice was found that fits. On %d devices, %v.", counts[at], failures[at]))
	case len(counts) == 1:
		r.Notes = append(r.Notes, "No slice fits under ddp, which gives each device the whole model. --strategy fsdp shares it out.")
	default:
		last := counts[at-1]
		r.Notes = append(r.Notes, fmt.Sprintf("No slice fits under %s: each of %s would still need %s.", s.strategy(), units.Count(last, "device"), units.Bytes(peaks[last])))
	}
}
