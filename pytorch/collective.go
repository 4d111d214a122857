package pytorch

// Gloo moves a collective's data between the Python processes. Each tells its server of the exchange, which
// is priced for a slice with one device for each rank.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/strided"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

type collectiveRequest struct {
	Op       string `json:"op"`
	Kind     string `json:"kind"`
	DType    dtype  `json:"dtype"`
	Elements int    `json:"elements"`
	Group    group  `json:"group"`
	// Site and Forward are as in a call.
	Site    int64 `json:"site"`
	Forward int64 `json:"forward"`
}

// A group is Size of the World's ranks, Stride apart.
type group struct {
	Name   string `json:"name"`
	Size   int    `json:"size"`
	Stride int    `json:"stride"`
	World  int    `json:"world"`
}

// otherRanks names the axes of a group's mesh that are not the group's own.
const otherRanks = "others"

// lay returns a mesh that has the group as an axis. A group that tiles no mesh of the world gets a slice of its own.
func (g group) lay(chip hbm.Chip) (mesh *ir.Mesh, axis int) {
	if g.Stride < 1 || g.World%(g.Size*g.Stride) != 0 {
		g.Stride, g.World = 1, g.Size
	}
	axes := []ir.Axis{{Name: g.Name, Size: g.Size}}
	if outer := g.World / (g.Size * g.Stride); outer > 1 {
		axes, axis = slices.Insert(axes, 0, ir.Axis{Name: otherRanks, Size: outer}), 1
	}
	if g.Stride > 1 {
		axes = append(axes, ir.Axis{Name: "inner " + otherRanks, Size: g.Stride})
	}
	return chip.Slice(g.World).Lay(axes), axis
}

// laidGroups keeps each group's mesh. Reports lay a mesh out again for the chip that they price.
type laidGroups map[group]strided.Collective

func init() {
	handle("collective", func(s *Server, r collectiveRequest) any {
		laid := stateOf[laidGroups](s)
		if *laid == nil {
			*laid = laidGroups{}
		}
		c, known := (*laid)[r.Group]
		if !known {
			c.Mesh, c.Axis = r.Group.lay(hbm.Named(s.runtime.Get("chip")))
			(*laid)[r.Group] = c
		}
		c.Op, c.Kind, c.DType, c.Elements = r.Op, r.Kind, ir.DType(r.DType), r.Elements
		s.callerAt(r.Site, r.Forward).Run(func() {
			strided.LaunchAll("collective") // as reading its operands has done, unless the backend has no values
			c.Log()
		})
		return nil
	})
}
