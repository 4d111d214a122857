package advice

// Report is the advice on one run of a cell. Every figure in it is modelled.
type Report struct {
	// Cell is empty if no cell has run ops.
	Cell          string `json:"cell"`
	Run           int    `json:"run"`
	Mode          string `json:"mode"`
	Chip          string `json:"chip"`
	Modelled      bool   `json:"modelled"`
	CapacityBytes int64  `json:"capacity_bytes"`
	// OutOfMemory is set if the cell was refused HBM.
	OutOfMemory bool `json:"out_of_memory"`
	// LowerBound is set if the cell ran out before it had made one whole step. The figures then leave out what is not known of the rest.
	LowerBound bool `json:"lower_bound"`
	// Replayed has the figures of the cell as it is. It is nil if the cell could not be replayed.
	Replayed *Figures `json:"replayed,omitempty"`
	// Tried counts the changes that were replayed.
	Tried int `json:"tried"`
	// Remedies has those that help. The ones that make a refused cell fit come first, and then the greatest Effect.
	Remedies []Remedy `json:"remedies"`
	// Together is set if no one remedy makes a refused cell fit, and several do.
	Together *Combination `json:"together,omitempty"`
	// Sources has the text of each cell or file that a remedy names a line of.
	Sources map[string]string `json:"sources"`
	// Notes say what the replay covers, or why there was none.
	Notes []string `json:"notes"`
}

// Figures are what a cell takes.
type Figures struct {
	// PeakBytes is on the fullest device.
	PeakBytes int64 `json:"peak_bytes"`
	// ModelledSeconds is the time of the kernels, and BlockingSeconds what the host's waits add, as in a profile.
	ModelledSeconds float64 `json:"modelled_seconds"`
	BlockingSeconds float64 `json:"blocking_seconds"`
	BlockingCalls   int     `json:"blocking_calls"`
	Launches        int     `json:"launches"`
	// Compiles counts distinct executables, which an empty cache compiles.
	Compiles int `json:"compiles"`
}

// Seconds is the time that a host would see.
func (f Figures) Seconds() float64 { return f.ModelledSeconds + f.BlockingSeconds }

// A Measure is one of the figures that a remedy can lower.
type Measure string

// The measures. Time is Figures.Seconds.
const (
	Peak     Measure = "peak"
	Time     Measure = "time"
	Compiles Measure = "compiles"
)

// Of returns the figure that is measured.
func (m Measure) Of(f Figures) float64 {
	switch m {
	case Peak:
		return float64(f.PeakBytes)
	case Time:
		return f.Seconds()
	}
	return float64(f.Compiles)
}

// The kinds of Remedy.
const (
	KindOldGraphs  = "old-graphs"
	KindNoGrad     = "no-grad"
	KindAutocast   = "autocast"
	KindFlash      = "flash-attention"
	KindCheckpoint = "checkpoint"
	KindBatch      = "batch"
	KindPadding    = "padding"
	KindHostRead   = "host-read"
	KindBound      = "bound"
	KindGather     = "gather"
)

// Remedy is one change to the cell.
type Remedy struct {
	Kind  string `json:"kind"`
	Title string `json:"title"`
	// At is the line to change, as "[3]:2".
	At string `json:"at"`
	// Why says what is wrong now, and Caveat what else the change does.
	Why    string `json:"why"`
	Caveat string `json:"caveat,omitempty"`
	// Edits make the change. If the source is not in a form that they can be written for, there are none, and Example shows it.
	Edits   []Edit `json:"edits"`
	Example string `json:"example,omitempty"`
	// Figures are those of the changed cell.
	Figures Figures `json:"figures"`
	// Effect is the share of Measure that it saves, from 0 to 1.
	Measure Measure `json:"measure"`
	Effect  float64 `json:"effect"`
	// Fits is set if the changed cell's peak is within the capacity, and does not go on growing.
	Fits bool `json:"fits"`
}

// Edit replaces whole lines of a cell or a file.
type Edit struct {
	// At is the first of the Old lines.
	At  string `json:"at"`
	Old string `json:"old"`
	New string `json:"new"`
	// Diff has each line of both after a "-", a "+" or a space. A long run that is unchanged is one "…".
	Diff []string `json:"diff"`
}

// Combination is several remedies at once.
type Combination struct {
	// Remedies has their indices.
	Remedies []int   `json:"remedies"`
	Figures  Figures `json:"figures"`
}
