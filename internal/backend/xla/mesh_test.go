package xla

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// An imitation of the second of two hosts, each with four chips of a 2×4 slice, whose IDs are in no useful order.
func TestAHostHasOnlyItsOwnShards(t *testing.T) {
	client := &pjrt.Client{Platform: "tpu", Process: 1}
	for i := range 8 {
		d := pjrt.Device{ID: 100 + i, Process: i / 4, Coordinates: []int{i % 4 / 2, i%2 + i/4*2, 0}}
		client.All = append(client.All, d)
		if d.Process == 1 {
			client.Devices = append(client.Devices, d)
		}
	}
	p := &plugin{client: client, hasShardy: func() bool { return true }}
	p.arrange()
	cores, dims := p.Shape()
	mesh := hbm.Chips[0].SliceOf(cores, dims).Lay([]ir.Axis{{Name: "data", Size: 4}, {Name: "model", Size: 2}})
	typ := ir.Type{DType: ir.Float32, Dims: []int{8, 8}}
	byData, byModel := mesh.Replicate().With(0, 0, false), mesh.Replicate().With(1, 0, false)
	rows, owners := p.Layout(typ, byData)
	columns, _ := p.Layout(typ, byModel)
	options, _ := p.each[0].optionsFor(&ir.Graph{Nodes: []ir.Node{{Sharding: byData}}}, backend.Options{})
	got := fmt.Sprint(p.Host(), p.Hosts(), p.Devices(), dims, p.Own(), len(owners), rows.At, rows.Complete(), columns.Complete(), options.Devices)
	if want := "1 2 8 [2 4 1] [4 5 6 7] 4 [[2 0] [2 1] [3 0] [3 1]] false true [100 102 101 103 104 106 105 107]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
