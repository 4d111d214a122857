package sharding_test

import (
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

func TestShardsGoOutAndComeBack(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		mesh := sharding.NewMesh("test", 1, []ir.Axis{{Name: "x", Size: 2}})
		byRows := mesh.Replicate().With(0, 0, false)
		spread := sharding.Distribute("test", (*dispatch.Handle)(tensor.Arange(6).Reshape(2, 3)), byRows)
		first, second := sharding.Local("test", spread, 0), sharding.Local("test", spread, 1)
		dispatchtest.Want(t, (*tensor.Tensor)(second).Int64s(), "[3 4 5]")
		dispatchtest.Want(t, second.Device("test"), sharding.DeviceOf("test", mesh, 1))

		swapped := sharding.FromLocal("test", byRows, []*dispatch.Handle{second, first})
		dispatchtest.Want(t, (*tensor.Tensor)(swapped).Int64s(), "[3 4 5 0 1 2]")
		dispatchtest.Want(t, sharding.Of("test", swapped).Equal(byRows), "true")
		dispatchtest.WantError(t, func() { sharding.Local("test", spread, 2) }, "has no rank 2")
		dispatchtest.WantError(t, func() { sharding.NewMesh("test", 1, []ir.Axis{{Name: "x", Size: 4}}) }, "needs 4 devices, and there are 2")
	}, "devices", "2")
}
