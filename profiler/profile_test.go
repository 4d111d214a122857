package profiler_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func rowNamed(rows []profiler.Row, name string) (row profiler.Row) {
	if i := slices.IndexFunc(rows, func(r profiler.Row) bool { return r.Name == name }); i >= 0 {
		row = rows[i]
	}
	return row
}

func TestEveryTableAndTrackAddsUp(t *testing.T) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		newSession(t, "mode", mode)
		step := trainer(32, 128)
		runCell(t, "[1]", func() { step(); step(); step() })
		p, g := profiler.ProfileOfRun(0, profiler.AllSpans), profiler.GraphAfterCompiles()
		var kernels []profiler.Row
		for _, k := range p.Kernels {
			kernels = append(kernels, profiler.Row{MeasuredSeconds: k.MeasuredSeconds, Cost: k.Cost})
			i := slices.IndexFunc(g.Programs, func(p profiler.Program) bool { return p.Key == k.Key })
			if i < 0 || g.Programs[i].Nodes[k.Node].Shape != k.Shape || g.Programs[i].Launches != k.Runs {
				t.Fatalf("%s: the graph has no kernel like %+v", mode, k)
			}
		}
		for name, rows := range map[string][]profiler.Row{"lines": p.Lines, "modules": p.Modules, "ops": p.Ops, "sites": p.Sites, "kernels": kernels} {
			var measured, modelled, flops float64
			for _, r := range rows {
				measured, modelled, flops = measured+r.MeasuredSeconds, modelled+r.ModelledSeconds, flops+r.MatrixFLOPs
			}
			wantNear(t, mode+", measured "+name, measured, p.Measured.DeviceSeconds)
			wantNear(t, mode+", modelled "+name, modelled, p.Modelled.ModelledSeconds)
			wantNear(t, mode+", FLOPs of "+name, flops, p.Modelled.MatrixFLOPs)
		}
		wantNear(t, mode+", FLOPs of the last layer", rowNamed(p.Modules, "4").MatrixFLOPs, 3*6*32*128*10)

		host, compile, device := p.Measured.Tracks[0], p.Measured.Tracks[1], p.Measured.Tracks[2]
		if len(device.Spans) != g.Kernels || len(p.Modelled.Track.Spans) != g.Kernels || len(compile.Spans) == 0 || p.Measured.DeviceSeconds <= 0 {
			t.Fatalf("%s: %d spans on the device, %d on the chip and %d compiles, for %d kernels", mode, len(device.Spans), len(p.Modelled.Track.Spans), len(compile.Spans), g.Kernels)
		}
		launched, free := map[int]profiler.Span{}, 0.0
		for _, s := range host.Spans {
			launched[s.Launch] = s
		}
		for _, s := range device.Spans {
			if l := launched[s.Launch]; l.Key != s.Key || s.Start < l.Start || s.Start < free-1e-9 || s.Start+s.Seconds > p.Measured.WallSeconds+1e-9 {
				t.Fatalf("%s: kernel %+v of launch %+v, after one that ended at %v", mode, s, l, free)
			}
			free = s.Start + s.Seconds
		}
	}
}

// In Strict mode one executable serves many lines.
func TestTimeGoesToTheLineThatAsked(t *testing.T) {
	newSession(t)
	var once, often string
	runCell(t, "[1]", func() {
		x := tensor.Ones(128, 128)
		_, once = x.MatMul(x), sourcetest.Line()
		for range 3 {
			_, often = x.MatMul(x), sourcetest.Line()
		}
		x.To("cpu").MatMul(x.To("cpu"))
	})
	p := profiler.ProfileOfRun(0, 0)
	for line, calls := range map[string]int{once: 1, often: 3} {
		if r := rowNamed(p.Lines, line); r.Calls != calls || r.MatrixFLOPs != float64(calls*2<<21) || r.MeasuredSeconds <= 0 {
			t.Errorf("%s has %+v", line, r)
		}
	}
	wantNear(t, "FLOPs on the chip", p.Modelled.MatrixFLOPs, 4*2<<21)
}

func TestTheDryBackendMeasuresNoKernels(t *testing.T) {
	newSession(t, "backend", "dry")
	runCell(t, "[1]", trainer(8, 8))
	if p := profiler.ProfileOfRun(0, 10); p.Measured.DeviceSeconds != 0 || len(p.Measured.Tracks[2].Spans) != 0 || len(p.Modelled.Track.Spans) != 10 {
		t.Errorf("%+v", p.Measured)
	}
}

func TestDroppedSpansAreCountedAndStayInTheTables(t *testing.T) {
	const ops = event.MaxKernels + 1234
	newSession(t)
	var x *tensor.Tensor
	runCell(t, "[1]", func() { x = variable(t, "x", tensor.Ones(2)) })
	runCell(t, "[2]", func() {
		for range ops {
			x.Neg().Free()
		}
	})
	p := profiler.ProfileOfRun(0, profiler.AllSpans)
	host, device, chip := p.Measured.Tracks[0], p.Measured.Tracks[2], p.Modelled.Track
	if device.Dropped != 1234 || device.Spans[0].Launch != 1235 || device.Spans[len(device.Spans)-1].Launch != ops ||
		len(host.Spans)+host.Dropped != ops+1 || len(chip.Spans)+chip.Dropped != ops || rowNamed(p.Ops, "neg").Calls != ops {
		t.Errorf("dropped %d, %d and %d; ops %+v", host.Dropped, device.Dropped, chip.Dropped, p.Ops)
	}
	if few := profiler.ProfileOfRun(0, 5).Measured.Tracks[2]; !slices.Equal(few.Spans, device.Spans[len(device.Spans)-5:]) || few.Dropped != ops-5 {
		t.Errorf("the newest 5 are %+v", few)
	}
}

func TestEarlierCellsAreKeptUpToALimit(t *testing.T) {
	newSession(t, "backend", "dry")
	for i := 1; i <= 70; i++ {
		runCell(t, "no ops", func() {})
		runCell(t, fmt.Sprintf("[%d]", i), func() {
			for range i {
				tensor.Ones(2)
			}
		})
	}
	cells := profiler.TimelineNow().Cells
	for i, c := range cells {
		g := profiler.GraphOfRun(c.Run)
		if c.Run != i+1 || c.Launches != i+1 || c.Kept != (i >= 5) || c.Kept != (g.Cell == c.Name && g.Launches == i+1) {
			t.Fatalf("%+v has the graph of %q", c, g.Cell)
		}
	}
	if len(cells) != 70 || profiler.ProfileOfRun(999, 1).Launches != 0 {
		t.Errorf("%d cells", len(cells))
	}
}
