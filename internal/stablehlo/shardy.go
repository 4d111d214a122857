package stablehlo

// Shardy names a value's sharding by the axes of a mesh that the module declares. Each of a graph's
// meshes has a symbol. Axes are named by their places, since a key does not hold their names.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// repeatAxis is the outermost axis of a mesh that has fewer devices than the graph, and is repeated over the rest.
const repeatAxis = `"repeat"`

func axisName(axis int) string { return fmt.Sprintf(`"a%d"`, axis) }

// meshSymbol also has the mesh declared.
func (p *printer) meshSymbol(m *ir.Mesh) string {
	i := slices.IndexFunc(p.meshes, func(known *ir.Mesh) bool { return known.ID == m.ID })
	if i < 0 {
		i = len(p.meshes)
		p.meshes = append(p.meshes, m)
	}
	return fmt.Sprint("@mesh", i)
}

// declareMeshes comes after the body has been printed.
func (p *printer) declareMeshes() string {
	var text strings.Builder
	for _, m := range p.meshes {
		var axes []string
		if repeats := p.partitions / len(m.Devices); repeats > 1 {
			axes = append(axes, fmt.Sprint(repeatAxis, "=", repeats))
		}
		for a, axis := range m.Axes {
			axes = append(axes, fmt.Sprint(axisName(a), "=", axis.Size))
		}
		devices := make([]int, p.partitions)
		for position := range devices {
			within := position % len(m.Devices)
			devices[position] = position - within + m.Devices[within]
		}
		order := ""
		if !slices.IsSorted(devices) { // which Shardy refuses to be told
			order = ", device_ids=" + ints(devices)
		}
		fmt.Fprintf(&text, "  sdy.mesh %s = <[%s]%s>\n", p.meshSymbol(m), strings.Join(axes, ", "), order)
	}
	return text.String()
}

// manualAxes lists all the axes of a mesh's symbol, as `{"a0", "a1"}`.
func (p *printer) manualAxes(m *ir.Mesh) string {
	var names []string
	if len(m.Devices) < p.partitions {
		names = append(names, repeatAxis)
	}
	for a := range m.Axes {
		names = append(names, axisName(a))
	}
	return "{" + strings.Join(names, ", ") + "}"
}

// sdySharding gives a sharding as `<@mesh0, [{"a0"}, {}]>`. Partial sums count as replicated.
func (p *printer) sdySharding(t ir.Type, s *ir.Sharding) string {
	if s == nil {
		s = p.mesh.Replicate()
	}
	dims := make([]string, len(t.Dims))
	for d := range dims {
		var names []string
		for a, placement := range s.Of {
			if placement == ir.Placement(d) {
				names = append(names, axisName(a))
			}
		}
		dims[d] = "{" + strings.Join(names, ", ") + "}"
	}
	return fmt.Sprintf("<%s, [%s]>", p.meshSymbol(s.Mesh), strings.Join(dims, ", "))
}

// atBoundary gives the type at which main takes or returns a value. Shardy would replicate one whose
// shards are uneven, so its last shards are filled out. Each device's buffer has that room anyway.
func (p *printer) atBoundary(t ir.Type, s *ir.Sharding) ir.Type {
	if !p.Shardy || s == nil {
		return t
	}
	even := s.Local(t)
	for d := range even.Dims {
		even.Dims[d] *= s.Ways(d)
	}
	return even
}

// fromBoundary takes an argument back to its own type.
func (p *printer) fromBoundary(x value, t ir.Type, s *ir.Sharding) value {
	if x.Equal(t) {
		return x
	}
	rank := len(t.Dims)
	bounds := attrs("start_indices = %s, limit_indices = %s, strides = %s", array(make([]int, rank)), array(t.Dims), array(slices.Repeat([]int{1}, rank)))
	return p.constrain(p.emit("slice", t, bounds, x), s.Settled())
}

// toBoundary takes a result to the type that atBoundary gives.
func (p *printer) toBoundary(x value, s *ir.Sharding) value {
	even := p.atBoundary(x.Type, s)
	if x.Equal(even) {
		return x
	}
	none, high := array(make([]int, len(x.Dims))), slices.Clone(even.Dims)
	for d, n := range x.Dims {
		high[d] -= n
	}
	padding := attrs("edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s", none, array(high), none)
	return p.emit("pad", even, padding, p.constrain(x, s.Settled()), p.constant(0, ir.Type{DType: x.DType}))
}
