package backend_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/backendtest"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestEachDeviceIsSentOnlyItsPiece(t *testing.T) {
	mesh, whole := irtest.Mesh(2, 2), irtest.F32(2, 3)
	values := []float64{1, 2, 3, 4, 5, 6}
	for _, c := range []struct {
		sharding *ir.Sharding
		want     string
	}{
		{sharding: irtest.On(mesh, 0, 1), want: "[[1 2] [3] [4 5] [6]]"},
		{sharding: irtest.On(mesh, 1, ir.Replicated), want: "[[1 2 4 5] [3 6]]"},
		{sharding: irtest.On(mesh, 1, 1), want: "[[1 4] [2 5] [3 6] []]"},
		{sharding: irtest.On(mesh, ir.PartialSum, 0), want: "[[1 2 3] [4 5 6] [0 0 0] [0 0 0]]"},
	} {
		device := emulated.New()
		pieces := backendtest.Write(t, device, whole, c.sharding, values).(*backend.Pieces)
		var got [][]float64
		for i, piece := range pieces.Of {
			_, shard := c.sharding.Shard(whole, pieces.At[i])
			got = append(got, backendtest.Read(t, device, shard, piece))
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%v: the pieces are %v, want %s", c.sharding, got, c.want)
		}
		if back := backendtest.Read(t, device, whole, pieces); !slices.Equal(back, values) {
			t.Errorf("%v: read back %v", c.sharding, back)
		}
		pieces.Free()
		if pool := &device.Memory; pool.Free() != pool.Budget {
			t.Errorf("%v: %d bytes are still in use", c.sharding, pool.Budget-pool.Free())
		}
	}
}

func TestReadingAddsUpPartialSums(t *testing.T) {
	device := emulated.New()
	for _, typ := range []ir.Type{irtest.F32(2), irtest.S64(2)} {
		terms := []backend.Buffer{backendtest.Write(t, device, typ, nil, []float64{1, 2}), backendtest.Write(t, device, typ, nil, []float64{10, -20})}
		sum := backend.Distinct(typ, irtest.On(irtest.Mesh(2), ir.PartialSum), terms)
		if got := backendtest.Read(t, device, typ, sum); !slices.Equal(got, []float64{11, -18}) {
			t.Errorf("%v: got %v", typ, got)
		}
	}
}

type named string

func (named) Free() {}

func TestAHostFindsAReplicaAndNoOtherHostsShard(t *testing.T) {
	rows := irtest.On(irtest.Mesh(2, 2), 0, ir.Replicated)
	p := &backend.Pieces{Type: irtest.F32(4), Sharding: rows, Of: []backend.Buffer{named("top")}, At: [][]int{{0, 0}}}
	if replica, other := p.Find([]int{0, 1}), p.Find([]int{1, 0}); replica != named("top") || other != nil || p.Complete() {
		t.Errorf("found %v and %v; complete: %v", replica, other, p.Complete())
	}
}

func TestAFailedWriteFreesTheEarlierPieces(t *testing.T) {
	device := emulated.New()
	device.Memory.Budget = 3 << 20
	_, err := backend.Write(device, irtest.F32(1<<20), irtest.On(irtest.Mesh(4), 0), func([]byte) {})
	if err == nil || device.Memory.Free() != device.Memory.Budget {
		t.Errorf("got %v, with %d bytes in use", err, device.Memory.Budget-device.Memory.Free())
	}
}

func TestAWholeMachineHasItsOwnTorus(t *testing.T) {
	chip, line := hbm.Chips[0], &backend.Hardware{Cores: 1, Dims: []int{1, 16}}
	var modelled *backend.Hardware
	got := fmt.Sprint(line.Torus(chip, 16).Dims, line.Torus(chip, 4).Dims, modelled.Torus(chip, 16).Dims)
	if got != "[1 16] [2 2] [4 4]" {
		t.Errorf("got %s", got)
	}
}
