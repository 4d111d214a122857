package profiler_test

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func onChip(t *testing.T, p profiler.Profile, chip string) profiler.OnChip {
	t.Helper()
	i := slices.IndexFunc(p.Chips, func(c profiler.OnChip) bool { return c.Chip == chip })
	if i < 0 {
		t.Fatalf("%s is not among %+v", chip, p.Chips)
	}
	return p.Chips[i]
}

// The judge is a session that runs the cell on that chip.
func TestEveryChipHasTheFiguresOfRunningThere(t *testing.T) {
	for name, cell := range map[string]func(){
		"a training step": func() { trainer(512, 256)() },
		"shapes that v7x pads more": func() {
			x := tensor.Ones(64, 17, 129).Cast(tensor.BFloat16)
			variable(t, "y", tensor.Ones(17, 128).Cast(tensor.BFloat16).Exp())
			variable(t, "z", x.Exp())
		},
		"collectives": func() {
			mesh := dist.NewMesh(dist.Axis{Name: "data", Size: 4}, dist.Axis{Name: "model", Size: 4})
			x := mesh.Distribute(tensor.Ones(2048, 2048), dist.Shard(0), dist.Shard(1))
			variable(t, "y", x.MatMul(x).Tanh())
		},
	} {
		profileOn := func(chip string) (profiler.Profile, int64) {
			newSession(t, "backend", "dry", "mode", "fuse", "devices", "16", "chip", chip)
			runCell(t, "[1]", cell)
			peak := profiler.HBMAfterGC().PeakBytes
			return profiler.ProfileOfRun(0, 10), peak
		}
		for _, chip := range []string{"v4", "v5e", "v5p", "v7x"} {
			want, peak := profileOn(chip)
			links := profiler.MeshNow().Collectives
			first, _ := profileOn("v6e")
			side := onChip(t, first, chip)
			wantNear(t, name+" beside v6e, on "+chip, side.ModelledSeconds, want.Modelled.ModelledSeconds)
			wantNear(t, name+" has an MFU on "+chip, side.MFU, want.Modelled.MFU)
			if side.PeakBytes != peak || side.Bound != want.Modelled.Bound || !side.Fits {
				t.Errorf("%s: got %+v, want a peak of %d and %s bound", name, side, peak, want.Modelled.Bound)
			}

			if err := dispatch.Current().Set("chip", chip); err != nil {
				t.Fatal(err)
			}
			got := profiler.ProfileOfRun(0, 10)
			if got.Chip != chip || got.RanOn != "v6e" || got.Modelled.Roofline != want.Modelled.Roofline {
				t.Errorf("%s: after a switch to %s, the profile is for %s, from %s", name, chip, got.Chip, got.RanOn)
			}
			wantNear(t, name+" after a switch to "+chip, got.Modelled.ModelledSeconds, want.Modelled.ModelledSeconds)
			wantNear(t, name+" has a slowest kernel on "+chip, got.Kernels[0].ModelledSeconds, want.Kernels[0].ModelledSeconds)
			if switched := profiler.MeshNow().Collectives; !slices.Equal(switched, links) {
				t.Errorf("%s: after a switch to %s the collectives are %+v, want %+v", name, chip, switched, links)
			}
		}
	}
}

func TestAPeakFitsOnlyTheChipsThatHaveRoomForIt(t *testing.T) {
	newSession(t, "backend", "dry")
	fitting := func() (chips []string) {
		for _, c := range profiler.ProfileOfRun(0, 0).Chips {
			if c.Fits {
				chips = append(chips, c.Chip)
			}
		}
		return chips
	}
	runCell(t, "[1]", func() { tensor.Ones(5<<10, 1<<20) })
	if got := fitting(); !slices.Equal(got, []string{"v4", "v5p", "v6e", "v7x"}) {
		t.Errorf("20 GiB fit %v", got)
	}
	runCell(t, "[2]", func() {
		if tensor.Try(func() { tensor.Ones(10<<10, 1<<20) }) == nil {
			t.Error("40 GiB fit v6e")
		}
	})
	if got := fitting(); !slices.Equal(got, []string{"v5p", "v7x"}) || profiler.ProfileOfRun(0, 0).Refused.WantedBytes != 40<<30 {
		t.Errorf("the 40 GiB that were refused fit %v", got)
	}
}

func TestACapturesCapacityIsEveryReports(t *testing.T) {
	newSession(t, "backend", "dry", "devices", "2", "capacity", "1PiB")
	for _, name := range []string{"[1]", "[2]"} {
		runCell(t, name, func() { tensor.Ones(5<<10, 1<<20) })
	}
	c := profiler.CaptureAfterGC()
	c.SetCapacity(32000 << 20)
	for _, capacity := range []int64{
		c.HBM.CapacityBytes, c.Timeline.Cells[0].CapacityBytes, c.Mesh.OfRun(0).CapacityBytes, c.Mesh.OfRun(1).CapacityBytes,
		onChip(t, c.Profiles[0], "v6e").CapacityBytes,
	} {
		if capacity != 32000<<20 {
			t.Errorf("a capacity is %d", capacity)
		}
	}
	if small := onChip(t, c.Profiles[1], "v5e"); small.Fits || small.CapacityBytes != 16128<<20 {
		t.Errorf("got %+v", small)
	}
}
