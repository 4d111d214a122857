package deferfuse

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestEachDeviceIsChargedForItsShard(t *testing.T) {
	r := newRig(t, 8)
	r.must(r.SetDevices(3, 3))
	x := r.write(2, f32(16, 128), irtest.On(irtest.Mesh(2), 0))
	y := r.op(ir.Mul, x, x)
	r.want(y, 4)
	var live []int64
	for _, u := range r.Snapshot(snapshot.Query{UsageOfAll: true}).Usage {
		live = append(live, u.LiveBytes/tile)
	}
	if !slices.Equal(live, []int64{2, 2, 0}) || !y.Sharding.Equal(x.Sharding) || len(r.host.gathered) > 0 {
		t.Errorf("the devices have %v tiles, the result is %v, and %v were gathered", live, y.Sharding, r.host.gathered)
	}
	if err := r.SetDevices(1, 1); err == nil {
		t.Error("a device that has a shard was taken away")
	}
	r.want(x, 2)
}

func TestTheHostHearsOfAGather(t *testing.T) {
	r := newRig(t, 8)
	r.must(r.SetDevices(2, 2))
	sums := r.op(ir.ScanSum, r.write(1, f32(4), irtest.On(irtest.Mesh(2), 0)))
	got, err := values(sums)
	if err != nil || !slices.Equal(got, []float32{1, 2, 3, 4}) || fmt.Sprint(r.host.gathered) != "[f32[4]]" {
		t.Errorf("got %v, %v, and %v were gathered", got, err, r.host.gathered)
	}
}
