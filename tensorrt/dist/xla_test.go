//go:build xla

package dist_test

import (
	"os"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func init() {
	backends = append(backends, "xla")
	// LLVM's passes take most of a compile, and have no part in partitioning.
	_ = os.Setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
}

func TestXLAsOwnCollectivesDoTheWork(t *testing.T) {
	start(t, "backend", "xla", "mode", "fuse")
	mesh := line(4)
	x, w := mesh.Distribute(tensor.Ones(8, 16), dist.Shard(1)), mesh.Distribute(tensor.Ones(16, 4), dist.Shard(0))
	if got := x.MatMul(w).Float64s(); slices.Max(got) != 16 || slices.Min(got) != 16 {
		t.Errorf("got %v", got)
	}
	want(t, collectives(), "map[all-reduce:1]")
}

func TestShardsFollowTheBackendAndLeakNothing(t *testing.T) {
	start(t)
	before, _ := xla.Counts()
	tensor.Scope(func() {
		x, far := square().Distribute(tensor.Arange(10.0).Reshape(5, 2), dist.Shard(0), dist.Partial()), tensor.Arange(3).To("tpu:3")
		for _, backend := range []string{"xla", "emulated", "xla"} {
			if err := tpu.Set("backend", backend); err != nil {
				t.Fatal(err)
			}
			want(t, x.Add(tensor.Ones(2)).Sum(0).Float64s(), "[25 30]")
			want(t, dist.Local(x, 2).Float64s(), "[6 7 8 9]")
			want(t, dist.Local(x, 3).Float64s(), "[0 0 0 0]")
			want(t, far.Mul(2).To("tpu:1").Int64s(), "[0 2 4]")
		}
	})
	_ = dispatch.Current().EndCell()
	if after, _ := xla.Counts(); after != before {
		t.Errorf("%d buffers are left", after-before)
	}
}

func TestASmallerMeshBesideALarger(t *testing.T) {
	start(t, "backend", "xla", "mode", "fuse")
	half := line(2).Distribute(tensor.Arange(6.0), dist.Shard(0))
	half.Float64s()
	want(t, line(4).Distribute(half.Mul(2), dist.Shard(0)).Add(1).Float64s(), "[1 3 5 7 9 11]")
	wantError(t, func() { line(3).Distribute(half.Mul(2), dist.Shard(0)).Float64s() }, "call tpu.Synchronize between them")
}

// Showing a tensor waits for as long as it is running.
func TestATensorIsReadyAfterTheNumberOfDevicesHasChanged(t *testing.T) {
	start(t, "backend", "xla", "devices", "1")
	if err := tpu.Set("devices", "4"); err != nil {
		t.Fatal(err)
	}
	x := tensor.Ones(3).Neg()
	x.Float64s()
	pinned := inspect.Pin("show", (*dispatch.Handle)(x))
	defer pinned.Close()
	want(t, pinned.Running(), "false")
}

// XLA takes seconds to compile a transformer, so each of these covers several strategies.
func TestSpreadModelsFollowOneDeviceOnXLA(t *testing.T) {
	for _, r := range []recipe{
		{model: "llama", mesh: "tp=4"},
		{model: "phi3", mesh: "fsdp=2,tp=2", options: dist.SpreadOptions{KeepGathered: true}},
		{model: "mixtral", mesh: "expert=2,context=2", flash: true},
		{model: "gpt_oss", mesh: "context=2,tp=2", flash: true},
	} {
		r.compiled = true
		r.followsOneDevice(t, "xla", "fuse")
	}
}
