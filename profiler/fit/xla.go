package fit

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
)

// followTopology has a named topology give the chip and the devices, unless they are set too.
func (q *Question) followTopology() error {
	name := q.Settings["topology"]
	if name == "" || name == "none" {
		return nil
	}
	q.XLA = true
	if name == "auto" {
		return nil
	}
	chip, torus, err := hbm.ParseTopology(name)
	if err != nil {
		return fmt.Errorf("--topology: %w", err)
	}
	if given := q.Settings["chip"]; given != "" && given != chip.Name {
		return fmt.Errorf("--chip is %.20q, and --topology is of %s; give one of them", given, chip.Name)
	}
	q.Settings["chip"] = chip.Name
	q.Settings["devices"] = cmp.Or(q.Settings["devices"], strconv.Itoa(torus.Devices()))
	return nil
}

// forCompiler returns the question as a trial that XLA compiles.
func (s *study) forCompiler() Question {
	return s.asked.with(func(q *Question) {
		q.Settings["backend"] = "xla"
		if topology := q.Settings["topology"]; topology == "" || topology == "none" {
			q.Settings["topology"] = "auto"
		}
	})
}

// openCompiler finds a missing libtpu, or a topology that it does not know, before any long trial.
func (s *study) openCompiler() error {
	return inRuntime(s.forCompiler().Settings, new(counted), func(*dispatch.Runtime) error {
		return dispatch.Try(func() { dispatch.OpenDevices("--xla") })
	})
}

// askCompiler runs the trial again with XLA's executables. A refusal is an answer, since XLA refuses what cannot fit.
func (s *study) askCompiler(r *profiler.Fit) error {
	t := s.newTrial(s.subject, s.forCompiler())
	t.after = func() { r.XLA = profiler.CompiledAfterCompiles() }
	refused := t.do((*trial).runAsked)
	if r.XLA == nil {
		return refused
	}
	for i, compiled := range r.XLA.Stages {
		if at := slices.IndexFunc(r.Stages, func(own profiler.Stage) bool { return own.Name == compiled.Name }); at >= 0 {
			r.XLA.Stages[i].ModelledPeakBytes = r.Stages[at].PeakBytes
		}
	}
	switch peak := r.XLA.PeakBytes(); {
	case refused != nil:
		r.XLA.Refused = refused.Error()
		r.Notes = append(r.Notes, fmt.Sprintf("It did not compile for %s: %v", r.XLA.Topology, refused))
	case peak > r.CapacityBytes:
		r.Notes = append(r.Notes, fmt.Sprintf("By XLA's analysis for %s it does not fit: the peak is %s.", r.XLA.Topology, units.Bytes(peak)))
	case peak > 0:
		r.Notes = append(r.Notes, fmt.Sprintf("By XLA's analysis for %s it fits: the peak is %s.", r.XLA.Topology, units.Bytes(peak)))
	}
	return nil
}
