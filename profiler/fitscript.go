package profiler

import (
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// FitScript is what a Fit of a PyTorch script could not do as a real run would.
type FitScript struct {
	// Steps counts the optimiser's steps that were run.
	Steps int `json:"steps"`
	// StandIns has the reads whose values were made up, in the order of their first.
	StandIns []StandIn `json:"stand_ins"`
	// Spared has the first 100 paths that the script would have written, moved or removed.
	Spared []string `json:"spared"`
}

// StandIn is the reads of one shape that a line made.
type StandIn struct {
	// At is the line that read, and From the script's own line if that is another.
	At    string `json:"at"`
	From  string `json:"from,omitempty"`
	Shape string `json:"shape"`
	// Value is the first element of the first read.
	Value string `json:"value"`
	Count int    `json:"count"`
}

// addTo does nothing if s is nil.
func (s *FitScript) addTo(d *document.Document) {
	if s == nil {
		return
	}
	if len(s.StandIns) > 0 {
		d.Heading("Reads that got stand-in values")
		d.Table(s.standInTable())
	}
	if len(s.Spared) > 0 {
		d.Heading("Paths that the script would have changed")
		t := &document.Table{Columns: []document.Column{{Heading: "left as it was"}}}
		for _, path := range s.Spared {
			t.Add(path)
		}
		d.Table(t)
	}
}

func (s *FitScript) standInTable() *document.Table {
	t := &document.Table{Columns: []document.Column{{Heading: "at"}, {Heading: "from", Drop: 1}, {Heading: "shape"}, {Heading: "value"}, {Heading: "reads"}}}
	for _, read := range s.StandIns {
		t.Add(read.At, read.From, read.Shape, read.Value, units.Count(read.Count, ""))
	}
	return t
}
