package ir_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestShardsAreCutAsXLACutsThem(t *testing.T) {
	mesh := irtest.Mesh(2, 2)
	for _, c := range []struct {
		sharding *ir.Sharding
		want     string
	}{
		{sharding: irtest.On(mesh, 0, 1), want: "[0 0]f32[3,2] [0 2]f32[3,1] [3 0]f32[2,2] [3 2]f32[2,1]"},
		{sharding: irtest.On(mesh, 0, 0), want: "[0 0]f32[2,3] [2 0]f32[2,3] [4 0]f32[1,3] [5 0]f32[0,3]"},
		{sharding: irtest.On(mesh, ir.PartialSum, 1), want: "[0 0]f32[5,2] [0 2]f32[5,1] [0 0]f32[5,2] [0 2]f32[5,1]"},
		{sharding: nil, want: "[0 0]f32[5,3] [0 0]f32[5,3] [0 0]f32[5,3] [0 0]f32[5,3]"},
	} {
		var shards []string
		for position := range mesh.Devices {
			start, shard := c.sharding.Shard(f32(5, 3), mesh.Coordinates(position))
			shards = append(shards, fmt.Sprintf("%v%v", start, shard))
		}
		if got := strings.Join(shards, " "); got != c.want {
			t.Errorf("%v: got %s, want %s", c.sharding, got, c.want)
		}
	}
}

func TestReplicasAreOnePiece(t *testing.T) {
	s := irtest.On(irtest.Mesh(2, 3, 4), 0, ir.Replicated, ir.PartialSum)
	if pieces, at, holder := s.Pieces(), s.PieceAt([]int{1, 2, 3}), s.Holder(7); pieces != 8 || at != 7 || !slices.Equal(holder, []int{1, 0, 3}) {
		t.Errorf("there are %d pieces, the last device has piece %d, and piece 7 is first at %v", pieces, at, holder)
	}
}

// On a ring of n, a gather or a scatter sends (n-1)/n of the whole, and an all-reduce twice that.
func TestTheCollectiveBetweenTwoShardings(t *testing.T) {
	mesh, whole := irtest.Mesh(4), f32(10, 100)
	for _, c := range []struct {
		from, to ir.Placement
		kind     string
		sent     float64
	}{
		{from: ir.PartialSum, to: ir.Replicated, kind: "all-reduce", sent: 6000},
		{from: ir.PartialSum, to: 1, kind: "reduce-scatter", sent: 3000},
		{from: 1, to: ir.Replicated, kind: "all-gather", sent: 3000},
		{from: 1, to: 0, kind: "all-to-all", sent: 900}, // of a shard of 3 rows
	} {
		got := ir.CollectiveOf(whole, irtest.On(mesh, c.from), irtest.On(mesh, c.to))
		if got == nil || got.Kind != c.kind || got.Sent() != c.sent {
			t.Errorf("from %v to %v: got %+v, want %s sending %v", c.from, c.to, got, c.kind, c.sent)
		}
	}
	if got := ir.CollectiveOf(whole, mesh.Replicate(), irtest.On(mesh, 0)); got != nil {
		t.Errorf("slicing a replica takes %+v", got)
	}
}

func TestOneDevicesShareKeepsOnlyTheCollectives(t *testing.T) {
	mesh := irtest.Mesh(4)
	var b irtest.Builder
	sliced := b.Reshard(b.Place(b.Param(f32(8)), mesh.Replicate()), irtest.On(mesh, 0))
	gathered := b.Reshard(sliced, mesh.Replicate())
	share := b.Return(t, gathered).OnOneDevice()
	if s, g := share.Nodes[sliced], share.Nodes[gathered]; s.Prim != ir.Slice || !s.Type.Equal(f32(2)) || g.Collective.Kind != "all-gather" {
		t.Errorf("got\n%s", irtest.FormatGraph(share))
	}
}
