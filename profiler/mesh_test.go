package profiler_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestEachCellKeepsItsDevicesAndCollectives(t *testing.T) {
	newSession(t, "backend", "dry", "devices", "2")
	var x *tensor.Tensor
	runCell(t, "[1]", func() {
		mesh := dist.NewMesh(dist.Axis{Name: "data", Size: 2})
		x = variable(t, "x", mesh.Distribute(tensor.Ones(512, 1024), dist.Shard(0)))
		x.Sum().Exp()
	})
	inspect.Settle()
	summary := func(m *profiler.Mesh) string {
		return fmt.Sprintln(m.Cell, m.Count, m.Devices[1].PeakBytes, m.Devices[1].LiveBytes, len(m.Meshes), m.Collectives)
	}
	first := profiler.MeshNow()
	if first.Devices[1].LiveBytes != mib || len(first.Collectives) == 0 {
		t.Fatalf("got %+v", first)
	}
	drop("x", x)
	if err := dispatch.Current().Set("devices", "1"); err != nil {
		t.Fatal(err)
	}
	runCell(t, "[2]", func() { tensor.Ones(8) })
	live, saved := profiler.MeshOfRun(1), profiler.CaptureAfterGC().Mesh
	if summary(live) != summary(first) || !reflect.DeepEqual(live, saved.OfRun(1)) {
		t.Errorf("it was %s and is %s and in a capture %s", summary(first), summary(live), summary(saved.OfRun(1)))
	}
	if latest := saved.OfRun(2); profiler.MeshOfRun(2) != nil || latest.Count != 1 || latest.Earlier != nil {
		t.Errorf("the second cell has %+v", latest)
	}
}
