// Package advice says what would make a cell take less memory or time, and by how much.
//
// It has no formula for either. It replays the cell's record on the dry backend, once as it is and once with
// each change that might help, and keeps the changes that do. So none of the user's code runs again, and
// the session's tensors, cache and figures stay as they are. Each kind of remedy has a file, which finds where
// it applies, changes the replay's steps, and writes the same change in Go.
//
// The work is bounded by counting ops, so the advice does not depend on how busy the machine is. A time
// limit stands behind that, for ops that are slow to compile.
package advice

import (
	"context"
	"slices"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

// A Notebook is a dispatch.Host that can list its sources, so that a size can be followed to where it is defined.
type Notebook interface {
	// SourceNames lists the cells and files that have run, oldest first.
	SourceNames() []string
}

// An answer is kept with its recording, so that every view shows the same report.
type answer struct {
	// working has an element while the report is made.
	working chan struct{}
	report  *Report
}

// AfterGC gives the advice on a run of a cell, or with 0 on the latest. The first call for a run replays
// it, which takes up to a few seconds and forces a collection. It fails only if ctx ends.
func AfterGC(ctx context.Context, run int) (Report, error) {
	all := replay.Recordings()
	if latest := dispatch.LogNow(0, 0, 0).Run; run == 0 && !endsRefused(all) {
		run = latest
	}
	for _, r := range slices.Backward(all) {
		if run == 0 || r.Run == run {
			return On(ctx, r)
		}
	}
	return Unrecorded(run), nil
}

// endsRefused reports whether the latest cell was refused before it had launched anything, and so has no run.
func endsRefused(all []*dispatch.Recording) bool { return len(all) > 0 && all[len(all)-1].Run == 0 }

// Unrecorded is the report on a run that has no record. With 0 it says that there has been no run.
func Unrecorded(run int) Report {
	note := "No cell has run ops."
	if run != 0 {
		note = "There is no record of that cell's ops to replay. Records are kept of the latest few cells, and not of %%timeit or gotpu fit."
	}
	return Report{Run: run, Modelled: true, Remedies: []Remedy{}, Sources: map[string]string{}, Notes: []string{note}}
}

// ForCapture gives the advice on every run that has a record, oldest first. It fails only if ctx ends.
func ForCapture(ctx context.Context) (reports []Report, err error) {
	for _, r := range replay.Recordings() {
		report, err := On(ctx, r)
		if err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
	return reports, nil
}

// timeLimit is for the replays of one recording.
const timeLimit = 30 * time.Second

// On is AfterGC for a recording.
func On(ctx context.Context, recording *dispatch.Recording) (Report, error) {
	recording.Findings.CompareAndSwap(nil, &answer{working: make(chan struct{}, 1)})
	a := recording.Findings.Load().(*answer)
	select {
	case a.working <- struct{}{}:
		defer func() { <-a.working }()
	case <-ctx.Done():
		return Report{}, ctx.Err()
	}
	if a.report == nil {
		limited, cancel := context.WithTimeout(ctx, timeLimit)
		defer cancel()
		report := newStudy(limited, recording, sourcesOf(replay.Host(), recording.Cell)).advise()
		if ctx.Err() != nil {
			return Report{}, ctx.Err()
		}
		a.report = &report
	}
	return *a.report, nil
}

// sourcesOf returns those up to a cell.
func sourcesOf(host dispatch.Host, cell string) *rewrite.Sources {
	var names []string
	if notebook, ok := host.(Notebook); ok {
		names = notebook.SourceNames()
	}
	if i := slices.Index(names, cell); i >= 0 {
		names = names[:i]
	}
	return rewrite.New(append(names, cell), dispatch.SourceText)
}
