package fit

// This file puts a trial's model and inputs on its mesh.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func (t *trial) makeMesh() {
	axes, across := t.mesh(), t.slices()
	if t.replicas() > 1 {
		if axes[0].Name == dataAxis {
			across = 1
		}
		axes = slices.Delete(axes, axes.index(dataAxis), axes.index(dataAxis)+1)
	}
	if len(axes) == 0 {
		return
	}
	t.onMesh = dist.NewMeshOfSlices(across, axes...)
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
	if t.onMesh == nil {
		f()
	} else {
		tensor.OnDevice("cpu", f)
	}
}

// expertCapacity suits a router that is trained to balance its load.
const expertCapacity = 2

func (t *trial) spreadOptions() dist.SpreadOptions {
	return dist.SpreadOptions{KeepGathered: t.KeepGathered, ExpertCapacity: expertCapacity}
}

func (t *trial) spreadModel(model any) {
	if t.onMesh != nil {
		t.onMesh.Spread(model, t.spreadOptions())
	}
}

// spreadInput uses up x. It is split if it begins with the batch.
func (t *trial) spreadInput(x *tensor.Tensor, shape []int) *tensor.Tensor {
	if t.onMesh == nil {
		return x
	}
	defer x.Free()
	hasBatch := len(x.Shape()) > 0 && len(shape) > 0 && x.Size(0) == shape[0]
	var placements []dist.Placement
	for _, a := range t.mesh() {
		if hasBatch && slices.Contains(batchAxes, a.Name) {
			placements = append(placements, dist.Shard(0))
		} else {
			placements = append(placements, dist.Replicate())
		}
	}
	return t.onMesh.Distribute(x, placements...)
}
