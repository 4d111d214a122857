package profiler_test

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// ownersOf gives the buffers of 1 MiB and more.
func ownersOf(buffers []profiler.Buffer) string {
	var owners []string
	for _, b := range buffers {
		if b.PaddedBytes >= mib {
			owners = append(owners, fmt.Sprintf("%s %s %d", b.Owner, b.Op, b.PaddedBytes/mib))
		}
	}
	return strings.Join(owners, ", ")
}

func TestAnEarlierPeakNamesWhatHasSinceBeenFreed(t *testing.T) {
	newSession(t, "backend", "dry")
	var big *tensor.Tensor
	runCell(t, "[1]", func() { big = variable(t, "big", tensor.Ones(1024, 1024)) })
	runCell(t, "[2]", func() { variable(t, "sum", tensor.Zeros(2048, 1024).Sum()) })
	drop("big", big)
	runCell(t, "[3]", func() { variable(t, "small", tensor.Ones(256, 1024)) })
	var peaks []string
	for _, c := range profiler.TimelineNow().Cells {
		m := profiler.MomentNow(c.PeakStep, profiler.PeakNode)
		peaks = append(peaks, fmt.Sprintf("%s %d: %s", m.Cell, c.PeakBytes/mib, ownersOf(m.Buffers)))
	}
	if got := strings.Join(peaks, "; "); got != "[1] 4: big ones 4; [2] 12: temporary zeros 8, big ones 4; [3] 1: small ones 1" {
		t.Error(got)
	}
}

func TestThePeakOfAFusedStepIsInsideItsLaunch(t *testing.T) {
	newSession(t, "backend", "dry", "mode", "fuse")
	step := trainer(8192, 256)
	runCell(t, "[1]", step)
	runCell(t, "[2]", step)
	m, h := profiler.PeakAfterGC(), profiler.HBMAfterGC()
	if m.Bytes != h.PeakBytes || m.Bytes != slices.Max(m.KernelBytes) || m.Bytes < h.LiveBytes+3*8*mib || m.Kinds[0].Kind != "saved for backward" || m.Buffers[0].ID != 0 {
		t.Errorf("a peak of %d (%d in the HBM report, with %d live) has %+v", m.Bytes, h.PeakBytes, h.LiveBytes, m.Kinds)
	}
}

func TestBuffersAddUpAtEveryKernelOfEveryPoint(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		newSession(t, "mode", mode)
		step := trainer(32, 64)
		runCell(t, "[1]", func() {
			for range 30 {
				step()
			}
		})
		timeline, kinds := profiler.CaptureAfterGC().Timeline, map[string]bool{}
		for i, p := range timeline.Points {
			peak := timeline.Moment(p.LastStep, profiler.PeakNode)
			if peak.Bytes != p.Bytes || i%16 == 0 && !reflect.DeepEqual(peak, profiler.MomentNow(p.Step, profiler.PeakNode)) {
				t.Fatalf("%s: point %+v has %d bytes, or differs from the session's", mode, p, peak.Bytes)
			}
			for k := range max(len(peak.KernelBytes), 1) {
				m, sum := timeline.Moment(p.Step, peak.FirstNode+k), int64(0)
				for _, b := range m.Buffers {
					sum, kinds[b.Kind] = sum+b.PaddedBytes, true
				}
				if sum != m.Bytes {
					t.Fatalf("%s: %d bytes are listed at kernel %d of %+v, and %d are in use", mode, sum, k, p, m.Bytes)
				}
			}
		}
		if !kinds["parameter"] || !kinds["gradient"] || !kinds["saved for backward"] || !kinds["temporary"] {
			t.Errorf("%s: the kinds are %v", mode, kinds)
		}
	}
}

func TestNeitherTheCollectorNorAPollChangesAFigure(t *testing.T) {
	run := func(mode string, every int, poll bool) (figures string, collections int) {
		newSession(t, "mode", mode, "backend", "dry")
		ctx, stop := context.WithCancel(t.Context())
		var page sync.WaitGroup
		page.Go(func() {
			for poll && ctx.Err() == nil {
				profiler.HBMNow()
				profiler.MomentNow(int64(len(profiler.TimelineNow().Points)), 1)
				profiler.ProfileOfRun(1, 10)
				runtime.Gosched()
			}
		})
		x := tensor.Ones(128)
		for cell := range 3 {
			dispatch.Current().BeginCell(fmt.Sprint(cell))
			for i := range 500 { // nothing is released
				x = tensor.Ones(128*(1+i*7%23), 128).RequireGrad().Detach().Sum(0).Add(x).RequireGrad().Detach()
				tpu.Synchronize()
				if every > 0 && i%every == 0 {
					profiler.HBMAfterGC()
				}
			}
		}
		stop()
		page.Wait()
		collections = dispatch.StateAfterCompiles(snapshot.Query{}).Collections
		peak, timeline := profiler.PeakAfterGC(), profiler.TimelineNow()
		for i := range timeline.Points {
			timeline.Points[i].Seconds = 0
		}
		runtime.KeepAlive(x)
		return fmt.Sprint(peak, timeline), collections
	}
	for _, mode := range []string{"strict", "fuse"} {
		plain, needed := run(mode, 0, false)
		if collected, _ := run(mode, 97, false); collected != plain {
			t.Errorf("in %s mode, the figures depend on collections", mode)
		}
		if polled, forced := run(mode, 0, true); polled != plain || forced != needed {
			t.Errorf("in %s mode, polling changes the figures, or forces %d collections", mode, forced-needed)
		}
	}
}

func TestALongCellStillListsItsPeak(t *testing.T) {
	newSession(t, "backend", "dry")
	runCell(t, "[1]", func() {
		for i := range 200 { // each point holds 400 buffers of its own
			tensor.Scope(func() {
				for range 400 {
					tensor.Ones(128)
				}
				if i == 3 {
					tensor.Zeros(1024, 1024)
				}
			})
		}
	})
	if m := profiler.PeakAfterGC(); len(m.Buffers) != 401 || m.UnlistedBytes != 0 || ownersOf(m.Buffers) != "temporary zeros 4" {
		t.Errorf("the peak lists %d buffers, and leaves out %d bytes", len(m.Buffers), m.UnlistedBytes)
	}
	if m := profiler.MomentNow(400*10, profiler.PeakNode); m.UnlistedBytes != m.Bytes-512*int64(len(m.Buffers)) || m.UnlistedBytes == 0 {
		t.Errorf("an early point of %d bytes lists %d buffers, and says that it leaves out %d", m.Bytes, len(m.Buffers), m.UnlistedBytes)
	}
}

func TestDroppingAVariableFreesWhatWasSaid(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		for name, want := range map[string]int64{"loss": 8*mib + 512, "w": 4 * mib, "x": 0, "row": 0, "alone": mib} {
			newSession(t, "backend", "dry", "mode", mode)
			all := map[string]*tensor.Tensor{}
			runCell(t, "[1]", func() {
				x, w := tensor.Ones(2048, 1024), tensor.Ones(1024, 1024).RequireGrad()
				x.MatMul(w).Sum().Backward()
				loss := x.MatMul(w).Tanh().Sum() // which saves tanh's result, and x
				row := tensor.Call("aten.select.int", x, 0, 0)[0]
				for name, x := range map[string]*tensor.Tensor{"x": x, "w": w, "loss": loss, "row": row, "alone": tensor.Ones(256, 1024)} {
					all[name] = variable(t, name, x)
				}
			})
			before := profiler.HBMAfterGC()
			drop(name, all[name])
			freed := before.LiveBytes - profiler.HBMAfterGC().LiveBytes
			said := before.Variables[slices.IndexFunc(before.Variables, func(h profiler.Holding) bool { return h.Name == name })]
			if name == "w" {
				want += 4 * mib // its gradient
			}
			slices.Sort(said.SharedWith)
			if said.FreesBytes != freed || freed != want || name == "x" && fmt.Sprint(said.SharedWith) != "[loss row]" {
				t.Errorf("%s: dropping %s freed %d bytes, want %d; the report had %+v", mode, name, freed, want, said)
			}
		}
	}
}

func TestAnOptimiserSharesItsParameters(t *testing.T) {
	newSession(t, "backend", "dry")
	var opt optim.Optimizer
	runCell(t, "[1]", func() {
		opt = optim.NewAdam([]*tensor.Tensor{variable(t, "w", tensor.Ones(256, 1024).RequireGrad())}, 0.1)
	})
	if got := profiler.HBMAfterGC().Variables; len(got) != 1 || got[0].FreesBytes != 0 || fmt.Sprint(got[0].SharedWith) != "[an optimiser]" {
		t.Errorf("with it: %+v", got)
	}
	runtime.KeepAlive(opt)
	if got := profiler.HBMAfterGC().Variables; got[0].FreesBytes != mib {
		t.Errorf("without it: %+v", got)
	}
}

func TestATensorThatIsNamedLateNamesItsEarlierBuffers(t *testing.T) {
	newSession(t, "backend", "dry")
	runCell(t, "[1]", func() {
		state := tensor.Zeros(256, 1024)
		tensor.Ones(512, 1024).Free()
		state.AddInPlace(1)
		variable(t, "state", state)
	})
	if got := ownersOf(profiler.PeakAfterGC().Buffers); got != "temporary ones 2, state zeros 1" {
		t.Error(got)
	}
}

func TestRunningOutListsTheTemporariesOfTheLaunch(t *testing.T) {
	newSession(t, "backend", "dry", "mode", "fuse", "capacity", "64MiB")
	var w *tensor.Tensor
	runCell(t, "[1]", func() {
		w = variable(t, "w", tensor.Ones(1024, 1024).RequireGrad())
		for i := range 5 {
			variable(t, fmt.Sprint("v", i), tensor.Ones(1, 1))
		}
	})
	dispatch.Current().BeginCell("[2]")
	tensor.Scope(func() { tensor.Randn(6144, 1024).MatMul(w).Tanh().MatMul(w).Tanh().Sum().Backward() })
	text := strings.Join(strings.Fields(fmt.Sprint(dispatch.Current().EndCell())), " ")
	for _, part := range []string{
		"needs 24.0 MiB, and 12.0 MiB of 64.0 MiB are free saved for backward 48.0 MiB 2 × f32[6144,1024] made at " + sourcetest.File(),
		"saved for backward 48.0 MiB 2 buffers 0 B of it padding parameter 4.0 MiB 1 buffer", "variable 2.5 KiB 5 buffers 2.5 KiB of it padding",
	} {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
	if m := profiler.HBMAfterGC().OutOfMemory; m == nil || m.Bytes/mib != 76 || m.Refused.PaddedBytes != 24*mib || m.Cell != "[2]" {
		t.Errorf("the report has %+v", m)
	}
	runCell(t, "[3]", func() {})
	if profiler.HBMAfterGC().OutOfMemory != nil {
		t.Error("the next cell still reports it")
	}
}
