package pytorch

// gotpu fit runs a script's first steps on the dry backend, under python/gotpu/_fit.py. Each stage is a cell, so
// package fit reads the verdict as it does for a model of its own.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/fit"
)

// FitOptions says what Fit is to run.
type FitOptions struct {
	// Args has the script's path, and then its own arguments.
	Args []string
	// Settings holds some of fit.SettingNames. The devices are the script's ranks.
	Settings map[string]string
	// Capture asks for one, of the stages.
	Capture bool
}

// The stages. The first step makes the optimiser's state, and DDP arranges its buckets in the second, so the third is the usual one.
const (
	stageLoad      = "load"
	stageFirstStep = "first step"
	stageStep      = "step"
	fitSteps       = 3
	// maxStageCalls ends a script that never comes to an optimiser's step.
	maxStageCalls = 500_000
)

// A fitting is the state of a script's run.
type fitting struct {
	stage string
	calls int
	// steps has the runs of those that have ended.
	steps    []int
	standIns standIns
	// summary is nil until Python has ended the run in order.
	summary *scriptSummary
}

// A scriptSummary is what only Python knows.
type scriptSummary struct {
	Description       string   `json:"description"`
	Parameters        int64    `json:"parameters"`
	TrainedParameters int64    `json:"trained_parameters"`
	DTypes            []dtype  `json:"dtypes"`
	Spared            []string `json:"spared"`
	Notes             []string `json:"notes"`
	// Ranks is 0 if the script has made no process group.
	Ranks int `json:"ranks"`
}

func init() {
	handle("fit_step", func(s *Server, _ struct{}) any {
		f := stateOf[fitting](s)
		must(s.endRun())
		f.steps = append(f.steps, dispatch.LogNow(0, 0, 0).Run)
		f.begin(s, stageStep)
		return len(f.steps) == fitSteps
	})
	handle("fit_summary", func(s *Server, summary scriptSummary) any {
		stateOf[fitting](s).summary = &summary
		return nil
	})
	handle("has_stood_in", func(s *Server, _ struct{}) any { return len(stateOf[fitting](s).standIns.reads) > 0 })
	handle("doubt", func(s *Server, addresses []int64) any {
		stateOf[fitting](s).standIns.doubt(addresses)
		return nil
	})
}

// Fit reports what a PyTorch script would take of a chip. The script's output goes to standard error.
func Fit(o FitOptions) (report profiler.Fit, capture *profiler.Capture, err error) {
	settings, capacity, err := fit.ScriptSettings(o.Settings)
	if err != nil {
		return report, nil, err
	}
	scratch, err := os.MkdirTemp("", "gotpu-fit-")
	if err != nil {
		return report, nil, err
	}
	defer os.RemoveAll(scratch)
	s, err := New(Options{Settings: settings, Name: stageLoad})
	if err != nil {
		return report, nil, err
	}
	defer s.Close()
	f := stateOf[fitting](s)
	f.stage, s.intercept = stageLoad, func(m message) any { return f.carryOut(s, m) }

	status, err := s.Run(Script{Args: append([]string{"-m", "gotpu._fit", scratch, settings["devices"]}, o.Args...)})
	switch {
	case err != nil:
		return report, nil, err
	case status != 0 || f.summary == nil:
		return report, nil, fmt.Errorf("%s has ended with status %d, so there is no verdict%s", o.Args[0], status, f.standIns.blame())
	case len(profiler.TimelineNow().Cells) == 0:
		return report, nil, fmt.Errorf("%s has run nothing on the device; move its model and its data with .to(\"tpu\")", o.Args[0])
	}
	if f.summary.Ranks > 0 {
		if err := s.runtime.Set("devices", strconv.Itoa(f.summary.Ranks)); err != nil {
			return report, nil, err
		}
	} else if settings["devices"] != "1" {
		f.summary.Notes = append(f.summary.Notes, "The script makes no process group, so these are the figures of one device alone.")
	}
	report = f.report(filepath.Base(o.Args[0]), capacity)
	if o.Capture {
		capture = profiler.CaptureAfterGC()
		capture.SetCapacity(capacity)
		capture.Fit = &report
	}
	return report, capture, nil
}

func (f *fitting) begin(s *Server, stage string) {
	f.stage, f.calls = stage, 0
	s.beginRun(stage)
}

// carryOut is the server's intercept.
func (f *fitting) carryOut(s *Server, m message) any {
	switch m.kind {
	case kindCall:
		f.countCall(s, m)
		answer := s.carryOut(m)
		f.standIns.follow(s, s.headOf(m), answer)
		return answer
	case kindFree:
		f.standIns.forget(freedBy(m)...)
		return s.carryOut(m)
	}
	name, text, _ := bytes.Cut(m.body, []byte(" "))
	switch string(name) {
	case "read":
		var r readRequest
		must(json.Unmarshal(text, &r))
		return f.standIns.read(s, r)
	case "copy_storage", "resize_storage":
		var r struct{ To, Address int64 }
		must(json.Unmarshal(text, &r))
		f.standIns.forget(cmp.Or(r.To, r.Address) >> addressBits)
	case "reset_peak": // which would cut a stage in two
		return nil
	case "set":
		var r struct{ Name string }
		must(json.Unmarshal(text, &r))
		if r.Name != "precision" && r.Name != "mode" {
			must(fmt.Errorf("gotpu fit decides the setting %q, so the script cannot", r.Name))
		}
	}
	return s.carryOut(m)
}

// errEndless is how Python learns that it is to stop. _fit.py has the same words.
var errEndless = errors.New("gotpu fit has seen enough ops")

// countCall ends the loading at the first call that a module makes, or that autograd records.
func (f *fitting) countCall(s *Server, m message) {
	if f.calls++; f.calls > maxStageCalls && f.stage != stageLoad {
		f.calls = 0
		must(errEndless)
	}
	if head := s.headOf(m); f.stage == stageLoad && (head.tracked || head.site != nil && head.site.module != "") {
		must(s.endRun())
		f.begin(s, stageFirstStep)
	}
}

func (f *fitting) report(script string, capacity int64) profiler.Fit {
	// Every cell counts for the peak. Of the steps after the first, only the last whole one counts for the time.
	run := fit.Run{Capacity: capacity, Step: stageFirstStep, Repeats: map[int]float64{}}
	for _, cell := range profiler.TimelineNow().Cells {
		if cell.Name == stageStep && len(f.steps) > 1 && cell.Run != f.steps[len(f.steps)-1] {
			run.Repeats[cell.Run] = 0
		}
	}
	if len(f.steps) > 1 {
		run.Step = stageStep
	}
	r, summary := fit.ReadScript(run), f.summary
	r.Model, r.Description = script, summary.Description
	r.Parameters, r.TrainedParameters = summary.Parameters, summary.TrainedParameters
	r.Script = &profiler.FitScript{Steps: len(f.steps), StandIns: append([]profiler.StandIn{}, f.standIns.reads...), Spared: summary.Spared}

	a := &r.Assumptions
	a.Task, a.Spread = "training", fit.ScriptSpread(r.Chip, max(summary.Ranks, 1))
	var dtypes []string
	for _, d := range summary.DTypes {
		dtypes = append(dtypes, ir.DType(d).String())
	}
	a.DType = strings.Join(dtypes, ", ")
	switch len(f.steps) {
	case 0:
		a.Task, r.StepSeconds = "inference", 0
		renameStage(&r, stageFirstStep, "forward")
		r.Notes = append(r.Notes, "The script takes no step of a torch.optim optimiser, so all that follows its loading is one stage.")
	case 1:
		renameStage(&r, stageStep, "rest")
		r.Notes = append(r.Notes, "The script takes only one step. Later ones would also hold the optimiser's state from their start.")
	}
	if len(r.Collectives) > 0 {
		r.Notes = append(r.Notes, "Rank 0 stands for every rank. No collective overlaps other work, so the step's time may be too high.")
	}
	if count := len(r.Script.StandIns); count > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("The script read stand-in values at %s, so a real run may take other branches.", units.Count(count, "place")))
	}
	r.Notes = append(r.Notes, summary.Notes...)
	return r
}

func renameStage(r *profiler.Fit, from, to string) {
	if i := slices.IndexFunc(r.Stages, func(s profiler.Stage) bool { return s.Name == from }); i >= 0 {
		r.Stages[i].Name = to
	}
	if r.PeakStage == from {
		r.PeakStage = to
	}
}
