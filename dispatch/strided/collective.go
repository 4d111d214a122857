package strided

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// maxMeshes is how many of the latest meshes reports list.
const maxMeshes = 8

// A Collective is an exchange among the processes along one axis of a mesh, each of which has one device.
type Collective struct {
	// Op is the user's name for it, and Kind the one that reports give it, such as "all-reduce" or "broadcast".
	Op, Kind string
	Mesh     *ir.Mesh
	Axis     int
	DType    ir.DType
	// Elements is the larger of what one device has before and after.
	Elements int
}

// Log enters the exchange in the log, so that reports give it its modelled time. It moves no data.
// A kind that no change of sharding has is priced as an all-gather, since both pass each element once along a ring.
func (c Collective) Log() {
	size := c.Mesh.Axes[c.Axis].Size
	if size < 2 || c.Elements == 0 {
		return
	}
	whole := c.Mesh.Replicate()
	along := func(p ir.Placement) *ir.Sharding { return whole.With(c.Axis, p, false) }
	dims, from, to := []int{c.Elements}, along(0), whole
	switch c.Kind {
	case "all-reduce":
		from = along(ir.PartialSum)
	case "reduce-scatter", "reduce":
		from, to = along(ir.PartialSum), along(0)
	case "all-to-all":
		dims, to = []int{size, c.Elements}, along(1)
	}
	dispatch.With(c.Op, func(l *dispatch.Locked) {
		if !slices.Contains(l.Meshes, c.Mesh) {
			l.Meshes = append(l.Meshes[max(len(l.Meshes)+1-maxMeshes, 0):], c.Mesh)
		}
		fault.Must(l.Engine.LogCollective(l.NewSite(c.Op), c.Kind, ir.Type{DType: c.DType, Dims: dims}, from, to))
	})
}
