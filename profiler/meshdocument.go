package profiler

import (
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// Document shows each device's HBM, the meshes, the tensors on them, and the last cell's collectives.
func (r Mesh) Document() *document.Document {
	d := new(document.Document)
	d.Paragraph(fmt.Sprintf("%s on %s %s (modelled): ", units.Count(r.Count, "device"), r.Backend, r.Chip), "%s of HBM each", units.Bytes(r.CapacityBytes))
	d.Table(r.deviceTable())
	r.Refused.addTo(d, r.Cell)
	if len(r.Meshes) == 0 {
		d.Sentence("There is no mesh. %%devices 4 asks for devices, and dist.NewMesh lays one out.")
	}
	for _, m := range r.Meshes {
		var axes []string
		for _, a := range m.Axes {
			axes = append(axes, a.links())
		}
		d.Paragraph("Mesh "+m.Name, " on %s chips: %s", joinSizes(m.Slice, "×"), strings.Join(axes, "; "))
	}
	d.Table(r.tensorTable())
	d.Table(r.collectiveTable())
	return d
}

func (a MeshAxis) links() string {
	within := fmt.Sprintf("has %.0f GB/s, and neighbours %s apart", a.Bandwidth/1e9, units.Count(a.Hops, "hop"))
	switch {
	case a.Slices > 1 && a.Slices == a.Size:
		return fmt.Sprintf("%s crosses the network between %d slices", a.Name, a.Slices)
	case a.Hops == 0:
		within = "stays on a chip"
	}
	if a.Slices > 1 {
		return fmt.Sprintf("%s crosses the network between %d slices, and within one %s", a.Name, a.Slices, within)
	}
	return a.Name + " " + within
}

func (r Mesh) deviceTable() *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "device"},
		{Heading: "in use", Kind: document.Number},
		{Heading: "peak", Kind: document.Number},
		{Heading: "of its HBM", Kind: document.Chart},
	}}
	for _, device := range r.Devices {
		name := device.Name
		if len(r.Devices) == 1 && r.Count > 1 {
			name = "each"
		}
		t.Add(name, units.Bytes(device.LiveBytes), units.Bytes(device.PeakBytes), document.Share(float64(device.PeakBytes), float64(r.CapacityBytes)))
	}
	return t
}

func (r Mesh) tensorTable() *document.Table {
	t := &document.Table{
		Columns: []document.Column{
			{Heading: "tensor"},
			{Heading: "shape"},
			{Heading: "mesh", Drop: 2},
			{Heading: "placements"},
			{Heading: "on each device", Kind: document.Number, Drop: 1},
		},
		Limit: document.FewRows,
	}
	for _, x := range r.Tensors {
		t.Add(x.Name, x.Shape, x.Mesh, strings.Join(x.Placements, ", "), units.Bytes(x.PaddedBytes))
	}
	return t
}

func (r Mesh) collectiveTable() *document.Table {
	t := &document.Table{
		Columns: []document.Column{
			{Heading: "kind"},
			{Heading: "along"},
			{Heading: "count", Kind: document.Number, Drop: 2},
			{Heading: "sent", Kind: document.Number, Drop: 1},
			{Heading: "link time", Kind: document.Number},
			{Heading: "op", Drop: 3},
			{Heading: "at"},
		},
		Limit: document.FewRows,
	}
	var total Collective
	for _, c := range r.Collectives {
		op := Op{Name: c.Op, Backward: c.Backward}
		t.Add(c.Kind, c.Axis, countText(c.Count), units.Bytes(int64(c.Bytes)), units.Duration(c.ModelledSeconds), op.shortName(),
			inModule(c.At, event.ModuleName(c.Module, c.ModuleTypes)))
		total.Count += c.Count
		total.Bytes += c.Bytes
		total.ModelledSeconds += c.ModelledSeconds
	}
	t.Caption = document.Paragraph{
		Lead: units.Count(total.Count, "collective") + " in " + r.Cell + ": ",
		Rest: fmt.Sprintf("each device sent %s, in %s (modelled)", units.Bytes(int64(total.Bytes)), units.Duration(total.ModelledSeconds)),
	}
	return t
}
