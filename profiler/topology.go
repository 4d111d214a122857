package profiler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// Compiled is what XLA says of the memory of graphs that it has compiled for a topology, beside gotpu's
// model of them. Each figure is one device's.
type Compiled struct {
	Topology string `json:"topology"`
	// Stages are a fit's, or a file's cells.
	Stages []CompiledStage `json:"stages"`
	// Executables has the largest first.
	Executables []CompiledExecutable `json:"executables"`
	// Refused is the error that ended the run, such as the compiler's when a graph cannot fit.
	Refused string `json:"refused,omitempty"`
}

// CompiledStage has the most HBM of any launch by XLA's analysis, with the tensors that the ledger held meanwhile.
type CompiledStage struct {
	Name      string `json:"name"`
	PeakBytes int64  `json:"peak_bytes"`
	// ModelledPeakBytes is the stage's peak with gotpu's own kernels. Only a fit has it.
	ModelledPeakBytes int64 `json:"modelled_peak_bytes,omitempty"`
}

// CompiledExecutable has one launch's peak, arguments included: by XLA's analysis, and with gotpu's own kernels.
type CompiledExecutable struct {
	Key               string `json:"key"`
	At                string `json:"at"`
	Ops               int    `json:"ops"`
	PeakBytes         int64  `json:"peak_bytes"`
	ModelledPeakBytes int64  `json:"modelled_peak_bytes"`
	Analysis          XLA    `json:"analysis"`
}

// CompiledAfterCompiles reports the cells whose logs are kept. It returns nil unless the session compiles for a topology.
func CompiledAfterCompiles() *Compiled {
	s := dispatch.StateAfterCompiles(snapshot.Query{Timeline: true})
	hardware := s.Backend.Hardware
	if hardware == nil || !s.Backend.ShapesOnly {
		return nil
	}
	r := &Compiled{Topology: s.Chip.TopologyName(hardware.Torus(s.Chip, s.Devices)), Stages: []CompiledStage{}, Executables: []CompiledExecutable{}}
	listed := map[string]bool{}
	for _, run := range s.Timeline.Runs {
		log := logOf(run.Run, 0, 0)
		if log.CompilerPeak > 0 {
			r.Stages = append(r.Stages, CompiledStage{Name: log.Cell, PeakBytes: log.CompilerPeak})
		}
		for _, t := range log.Tallies {
			a := t.Executable.Analysis
			if a == nil || listed[t.First.Key] {
				continue
			}
			listed[t.First.Key] = true
			r.Executables = append(r.Executables, CompiledExecutable{
				Key: t.First.Key, At: t.First.At.String(), Ops: t.First.Ops,
				PeakBytes: a.ArgumentBytes + a.Growth(), ModelledPeakBytes: a.ModelledBytes, Analysis: *xlaOf(a),
			})
		}
	}
	slices.SortStableFunc(r.Executables, func(a, b CompiledExecutable) int { return cmp.Compare(b.PeakBytes, a.PeakBytes) })
	return r
}

// PeakBytes is the most of any stage.
func (r *Compiled) PeakBytes() (most int64) {
	for _, s := range r.Stages {
		most = max(most, s.PeakBytes)
	}
	return most
}

// addTo adds a section, unless r is nil.
func (r *Compiled) addTo(d *document.Document) {
	if r == nil {
		return
	}
	d.Heading("XLA's own memory, compiled for " + r.Topology)
	stages := &document.Table{Columns: []document.Column{
		{Heading: "stage"}, {Heading: "peak by XLA", Kind: document.Number}, {Heading: "modelled", Kind: document.Number},
	}}
	for _, s := range r.Stages {
		if s.ModelledPeakBytes > 0 {
			stages.Add(s.Name, units.Bytes(s.PeakBytes), units.Bytes(s.ModelledPeakBytes))
		}
	}
	d.Table(stages)
	launches := &document.Table{Limit: document.FewRows, Columns: []document.Column{
		{Heading: "executable"},
		{Heading: "at", Drop: 2},
		{Heading: "ops", Kind: document.Number, Drop: 1},
		{Heading: "peak by XLA", Kind: document.Number},
		{Heading: "modelled", Kind: document.Number},
		{Heading: "XLA's temporaries", Kind: document.Number, Drop: 3},
	}}
	for _, x := range r.Executables {
		launches.Add(fmt.Sprintf("%.8s", x.Key), x.At, countText(x.Ops), units.Bytes(x.PeakBytes), units.Bytes(x.ModelledPeakBytes), units.Bytes(x.Analysis.TemporaryBytes))
	}
	d.Table(launches)
	if len(r.Executables) == 0 && r.Refused == "" {
		d.Sentence("The plugin gave no analysis of memory.")
	}
}
