package event

import (
	"fmt"
	"testing"
	"time"

	"github.com/gotpu/gotpu/internal/ir"
)

// launchNew launches a program of so many nodes that the log has not seen, whose kernel takes a second.
func launchNew(l *Log, nodes int) {
	launch := Launch{Key: fmt.Sprint(l.Totals().Launches), Kernels: 1}
	timer, number := l.Timer(launch.Key, 0, false, func() Program {
		return Program{First: launch, Sites: make([]*Site, nodes), Executable: &ir.Executable{Kernels: []ir.Kernel{{Stages: make([]ir.Stage, 1)}}}}
	})
	l.Add(&launch, timer, Wiring{})
	timer.Ran(number, 0, 0, time.Second)
}

func TestLaunchesPastTheLimitOfProgramsAreStillCounted(t *testing.T) {
	var l Log
	for range 10 {
		launchNew(&l, maxProgramBytes/(bytesPerSite+bytesPerNode)/4)
	}
	s := l.Newest(100, 100)
	if len(s.Programs()) != 4 || s.Unattributed != 6 || s.Device != 10*time.Second || s.Recent[9].Key != "9" || s.Recent[9].Program != nil || s.KernelRuns[9].Program != -1 {
		t.Errorf("%d programs, %+v, and last %+v", len(s.Programs()), s.Totals, s.Recent[9])
	}
}

func TestLargeLogsPushOutEarlierOnes(t *testing.T) {
	var h History
	for run := 1; run <= 6; run++ {
		l := &Log{Heading: Heading{Run: run}}
		h.Begin(l)
		launchNew(l, maxEarlierBytes/(bytesPerSite+bytesPerNode)*2/5)
	}
	for _, r := range h {
		if kept := h.Find(r.Run) != nil; kept != (r.Run >= 4) || !kept && r.Launches != 1 {
			t.Errorf("%+v", r)
		}
	}
}
