package stablehlo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// sharding gives the attribute that tells XLA's partitioner how a value lies on the graph's
// devices, or "" if the graph has no mesh. XLA has no partial sums between ops, so it adds those up.
// A mesh of fewer devices is repeated over the rest.
func (p *printer) sharding(t ir.Type, s *ir.Sharding) string {
	if p.partitions == 0 {
		return ""
	}
	if p.Shardy {
		return "sdy.sharding = #sdy.sharding" + p.sdySharding(t, s)
	}
	s = s.Settled()
	if s.Pieces() == 1 {
		return `mhlo.sharding = "{replicated}"`
	}
	tiles, holders := make([]int, len(t.Dims)), make([][]int, s.Pieces())
	for d := range tiles {
		tiles[d] = s.Ways(d)
	}
	for position, device := range s.Mesh.Devices {
		at, tile := s.Mesh.Coordinates(position), 0
		for d := range tiles {
			for a, placement := range s.Of {
				if placement == ir.Placement(d) {
					tile = tile*s.Mesh.Axes[a].Size + at[a]
				}
			}
		}
		for ; device < p.partitions; device += len(s.Mesh.Devices) {
			holders[tile] = append(holders[tile], device)
		}
	}
	replicas := ""
	if len(holders[0]) > 1 {
		tiles = append(tiles, len(holders[0]))
		replicas = " last_tile_dim_replicate"
	}
	commas := strings.NewReplacer(" ", ",", "[", "", "]", "")
	return fmt.Sprintf(`mhlo.sharding = "{devices=[%s]%s%s}"`, commas.Replace(fmt.Sprint(tiles)), commas.Replace(fmt.Sprint(holders)), replicas)
}

// constrain has XLA give a value a sharding. A partial one is left to XLA, which then adds it up where it is needed.
func (p *printer) constrain(x value, s *ir.Sharding) value {
	if p.partitions == 0 || s.Settled() != s {
		return x
	}
	if p.Shardy {
		return p.emit("sdy.sharding_constraint", x.Type, attrs("sharding = #sdy.sharding%s", p.sdySharding(x.Type, s)), x)
	}
	return p.emit("custom_call", x.Type, attrs(`call_target_name = "Sharding", %s`, p.sharding(x.Type, s)), x)
}

// reshapeShards prints a Reshape on a mesh. XLA has only plain shards, so it is given a striped value with its
// elements listed device by device. No primitive but this one can tell the difference.
func (p *printer) reshapeShards(n ir.Node, x value, from *ir.Sharding) value {
	transposed := func(x value, dims, order []int) value {
		t := ir.Type{DType: x.DType, Dims: ir.Pick(dims, order)}
		return p.node(ir.Node{Prim: ir.Transpose, Type: t, Attr: order}, []value{p.reshape(x, dims)})
	}
	if from.IsStriped() {
		digits, order := from.ByDevice(x.Dims)
		back := make([]int, len(order))
		for place, digit := range order {
			back[digit] = place
		}
		x = transposed(x, ir.Pick(digits, order), back)
	}
	if n.Sharding.IsStriped() {
		digits, order := n.Sharding.ByDevice(n.Type.Dims)
		x = transposed(x, digits, order)
	}
	return p.node(n, []value{x})
}

// annotations returns the attributes that are not empty, as an argument's or a result's.
func annotations(all ...string) string {
	text := strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), ", ")
	if text == "" {
		return ""
	}
	return attrs("%s", text)
}
