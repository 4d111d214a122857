package serving_test

import (
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/servelog"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/profiler/serving"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

// threeSteps reads a prompt from 10 s to 12 s, and then takes two steps of half a second, with a pause between them.
func threeSteps(programs ...*event.Program) servelog.Snapshot {
	log := servelog.Snapshot{
		Heading: servelog.Heading{Started: epoch, Pages: 8},
		Totals:  servelog.Totals{Requests: map[int]int{200: 1, 400: 1, 429: 2, 499: 1, 500: 1}},
		Steps: []servelog.Step{
			{Start: at(10), Duration: 2 * time.Second, Read: 30, Cached: 16, Generated: 1, Load: servelog.Load{Running: 1}},
			{Start: at(12), Duration: time.Second / 2, Generated: 4, Load: servelog.Load{Running: 4}},
			{Start: at(12.75), Duration: time.Second / 2, Generated: 4, Load: servelog.Load{Running: 4}},
		},
		Summaries: []servelog.Summary{
			{ID: 1, Status: 200, Arrived: at(10), FirstToken: at(12), Ended: at(13.75), QueuedStep: 1, FirstTokenStep: 1},
			{ID: 2, Status: 499, Arrived: at(11), FirstToken: at(13.25), Ended: at(13.5), QueuedStep: 1, FirstTokenStep: 3},
			{ID: 3, Status: 429, Arrived: at(11), Ended: at(11)},
		},
	}
	for i := range log.Steps {
		step := &log.Steps[i]
		step.Number, step.Price, step.Programs = i+1, new(atomic.Value), func() []*event.Program { return programs }
	}
	return log
}

func TestMeasuredFiguresLeaveOutIdleTimeAndRefusals(t *testing.T) {
	s := serving.Of(threeSteps(), hbm.Chips[0], at(500))
	dispatchtest.Want(t, fmt.Sprint(s.From, s.Until, s.Measured, s.Modelled), "10 13.75 {3 2 2.25} <nil>")
	dispatchtest.Want(t, s.Outcomes, "map[answered:1 cancelled:1 failed:1 refused:3]")
	var read, cached float64
	for _, p := range s.Points {
		read, cached = read+p.PromptTokens, cached+p.CachedTokens
	}
	pointAt := func(seconds float64) string {
		p := s.Points[int((seconds-s.From)/s.PointSeconds)]
		return fmt.Sprintf("%d:%.3g", p.Running, p.MeasuredTokensPerSecond)
	}
	dispatchtest.Want(t, fmt.Sprintf("%.6g %.6g %s %s %s", read, cached, pointAt(11.01), pointAt(12.31), pointAt(12.61)), "30 16 1:0.5 4:8 0:0")
}

func TestModelledFiguresAreTheProfilesForTheSameLaunches(t *testing.T) {
	dispatchtest.Bind(t, "mode", "fuse")
	x := tensor.Randn(256, 256)
	x.MatMul(x).Sum().Item()
	var programs []*event.Program
	for _, launch := range dispatch.LogAfterCompiles(event.MaxLaunches, 0).Recent {
		programs = append(programs, launch.Program)
	}
	log := threeSteps(programs...)
	chips := profiler.ProfileOfRun(0, 0).Chips
	if len(chips) < 2 {
		t.Fatalf("the profile has the chips %v", chips)
	}
	for _, on := range chips {
		s, step := serving.Of(log, hbm.Named(on.Chip), at(500)), on.ModelledSeconds+cost.BlockingSeconds
		for what, ratio := range map[string]float64{
			"the speed":                s.Modelled.TokensPerSecond / (9 / (3 * step)),
			"the first request's wait": s.Requests[0].ModelledFirstTokenSeconds / step,
			"the second's":             s.Requests[1].ModelledFirstTokenSeconds / (3 * step),
		} {
			if !(math.Abs(ratio-1) < 1e-9) {
				t.Errorf("on a %s, %s is %v times the profile's", on.Chip, what, ratio)
			}
		}
	}
}
