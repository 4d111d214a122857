package profiler

import (
	"slices"
	"sort"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// Timeline reports the use of HBM over the session. It is modelled. Its axis is steps:
// each launch or transfer is one, and each cell begins with one.
type Timeline struct {
	Chip          string `json:"chip"`
	Backend       string `json:"backend"`
	CapacityBytes int64  `json:"capacity_bytes"`
	// LiveBytes is what is in use now, after the last point.
	LiveBytes int64 `json:"live_bytes"`
	// Cells lists the latest 1,000 runs of cells that ran ops, oldest first.
	Cells []Cell `json:"cells"`
	// Points are in order. A cell has up to 512, and fewer as it gets older.
	Points []Point `json:"points"`
	// Lifetimes, Plans and Refusals are what Moment needs. TimelineNow leaves them out.
	Lifetimes []Lifetime `json:"lifetimes,omitempty"`
	Plans     []Plan     `json:"plans,omitempty"`
	Refusals  []Moment   `json:"refusals,omitempty"`
}

// Cell is one run of a cell.
type Cell struct {
	Run  int    `json:"run"`
	Name string `json:"name"` // as "[3]"
	Mode string `json:"mode"`
	Chip string `json:"chip"`
	// CapacityBytes is what the chip had then.
	CapacityBytes int64 `json:"capacity_bytes"`
	Launches      int   `json:"launches"`
	FirstStep     int64 `json:"first_step"`
	LastStep      int64 `json:"last_step"`
	// PeakStep is the first step at which PeakBytes were in use.
	PeakStep  int64 `json:"peak_step"`
	PeakBytes int64 `json:"peak_bytes"`
	// EndBytes is what was in use when it ended.
	EndBytes int64 `json:"end_bytes"`
	// Refused is its last allocation that did not fit, on any device. PeakBytes leaves it out.
	Refused *Refusal `json:"refused,omitempty"`
	// Kept is set while its graph and profile can still be read.
	Kept bool `json:"kept"`
}

// Refusal is an allocation that did not fit.
type Refusal struct {
	Device string `json:"device"`
	At     string `json:"at"`
	Shape  string `json:"shape"`
	// WantedBytes is its size, and Bytes what the device would have had in use with it.
	WantedBytes   int64 `json:"wanted_bytes"`
	Bytes         int64 `json:"bytes"`
	CapacityBytes int64 `json:"capacity_bytes"`
	// Step is the last of the timeline before it.
	Step int64 `json:"step"`
}

// Point is the highest of the steps after the previous point's LastStep, up to its own.
type Point struct {
	Step     int64 `json:"step"`
	LastStep int64 `json:"last_step"`
	Run      int   `json:"run"`
	// Seconds is when the host asked for Step, measured since the session began.
	Seconds float64 `json:"seconds"`
	// Bytes is the most that was in use during Step, with the temporaries of its launch.
	Bytes int64 `json:"bytes"`
	// LowBytes is the least that was in use as any of these steps began.
	LowBytes int64 `json:"low_bytes"`
	// Key is empty unless Step is a launch of a cell that is Kept. At is its line, and Node
	// its kernel during which Bytes were in use.
	Key  string `json:"key,omitempty"`
	At   string `json:"at,omitempty"`
	Node int    `json:"node"`
	// Plan is an index into Plans, or -1.
	Plan int `json:"plan"`
}

// Lifetime is a buffer, and when it was in use: from kernel FromNode of step From to kernel
// ToNode of step To, both included. A buffer whose Owner or Kind changes between cells has one for each.
type Lifetime struct {
	Buffer
	From     int64 `json:"from"`
	FromNode int   `json:"from_node"`
	To       int64 `json:"to"`
	ToNode   int   `json:"to_node"`
}

// Plan is how a launch uses HBM from kernel to kernel.
type Plan struct {
	Key string `json:"key"`
	// FirstNode is the first kernel's index in the Program's Nodes, and PeakNode that of
	// the first during which most is in use.
	FirstNode int `json:"first_node"`
	PeakNode  int `json:"peak_node"`
	// Growth has, for each kernel, how much more is in use than before the launch.
	Growth []int64 `json:"growth"`
	// Temporaries live only inside the launch, so their From and To are 0.
	Temporaries []Lifetime `json:"temporaries"`
}

// Moment lists what was in HBM during one kernel of one step.
type Moment struct {
	Step int64  `json:"step"`
	Run  int    `json:"run"`
	Cell string `json:"cell"`
	At   string `json:"at"`
	// Key and Node are the kernel. Key is empty if the step is not a launch.
	Key   string `json:"key"`
	Node  int    `json:"node"`
	Bytes int64  `json:"bytes"`
	// Buffers are largest first. Groups and Kinds sum them.
	Buffers []Buffer `json:"buffers"`
	Groups  []Group  `json:"groups"`
	Kinds   []Usage  `json:"kinds"`
	// UnlistedBytes is the part of Bytes whose buffers are no longer on record.
	UnlistedBytes int64 `json:"unlisted_bytes"`
	// KernelBytes has what was in use during each kernel of the launch, from FirstNode on.
	KernelBytes []int64 `json:"kernel_bytes"`
	FirstNode   int     `json:"first_node"`
	// The moment of a refusal has Refused, the one of Buffers that did not fit, with its Device and that one's capacity.
	Refused       *Buffer `json:"refused,omitempty"`
	Device        string  `json:"device,omitempty"`
	CapacityBytes int64   `json:"capacity_bytes,omitempty"`
	// OutOfMemory is set by PeakAfterGC, to the moment of the cell's refusal if it had one.
	OutOfMemory *Moment `json:"out_of_memory,omitempty"`
}

// These take the place of a node.
const (
	// PeakNode asks for the kernel of a launch during which most is in use.
	PeakNode = -1
	// RefusedNode asks for the refusal of the cell that a step is in.
	RefusedNode = -2
)

// TimelineNow reports the cells and points. Those of a cell that has not been settled are final
// for the buffers that had been dropped by the last HBMAfterGC.
func TimelineNow() Timeline { return timelineOf(dispatch.StateNow(snapshot.Query{Timeline: true})) }

// DetailedTimelineNow is TimelineNow with the lifetimes and plans of every point, so that Moment
// needs no session.
func DetailedTimelineNow() Timeline {
	return timelineOf(dispatch.StateNow(snapshot.Query{Timeline: true, Detail: snapshot.AllPoints}))
}

// MomentNow is Timeline.Moment for the running session.
func MomentNow(step int64, node int) Moment {
	s := dispatch.StateNow(snapshot.Query{Timeline: true, Detail: snapshot.AtStep, Step: step})
	return timelineOf(s).Moment(step, node)
}

// PeakAfterGC reports the peak of the last cell that ran ops. It forces a collection.
func PeakAfterGC() Moment {
	t := timelineOf(dispatch.StateAfterGC(snapshot.Query{Timeline: true, Detail: snapshot.AtPeak}))
	if len(t.Cells) == 0 {
		return t.Moment(0, PeakNode)
	}
	last := t.Cells[len(t.Cells)-1]
	m := t.Moment(last.PeakStep, PeakNode)
	if last.Refused != nil {
		m.OutOfMemory = new(t.Moment(last.PeakStep, RefusedNode))
	}
	return m
}

func timelineOf(s dispatch.State) Timeline {
	t := Timeline{Chip: s.Chip.Name, Backend: s.Backend.Name, CapacityBytes: s.Chip.Capacity, LiveBytes: s.LiveBytes}
	runs := s.Timeline.Runs
	t.plot(runs, s.Timeline.Points)
	for _, l := range s.Timeline.Lifetimes {
		// A buffer is described for the chip of the last cell that it was in.
		last := sort.Search(len(t.Cells)-1, func(i int) bool { return t.Cells[i].LastStep >= l.To })
		t.Lifetimes = append(t.Lifetimes, Lifetime{Buffer: bufferOf(l.Buffer, runs[last].Chip), From: l.From, FromNode: l.FromNode, To: l.To, ToNode: l.ToNode})
	}
	plans, refusals := map[*event.Program]int{}, map[*event.Refusal]bool{}
	for i, p := range s.Timeline.Points {
		if refusal := runs[p.Run].Refusal; p.Detailed && refusal != nil && !refusals[refusal] {
			refusals[refusal] = true
			t.Refusals = append(t.Refusals, momentOfRefusal(refusal))
		}
		if !p.Detailed || p.Launched == nil {
			continue
		}
		if _, known := plans[p.Launched]; !known {
			plans[p.Launched] = len(t.Plans)
			t.Plans = append(t.Plans, planOf(p.Launched, runs[p.Run].Chip))
		}
		t.Points[i].Plan = plans[p.Launched]
	}
	return t
}

// plot fills in the cells and points.
func (t *Timeline) plot(runs []snapshot.Run, points []snapshot.Point) {
	t.Cells = make([]Cell, len(runs))
	for i, r := range runs {
		t.Cells[i] = Cell{
			Run: r.Run, Name: r.Cell, Mode: r.Mode, Chip: r.Chip.Name, CapacityBytes: r.Chip.Capacity, Launches: r.Launches,
			FirstStep: r.FirstStep, LastStep: r.FirstStep, PeakStep: r.FirstStep, Kept: r.Kept,
			EndBytes: r.Uses[0].EndBytes, Refused: refusalOf(r.Refusal),
		}
	}
	t.Points = make([]Point, len(points))
	for i, p := range points {
		cell := &t.Cells[p.Run]
		cell.LastStep = p.Last
		if p.High > cell.PeakBytes {
			cell.PeakStep, cell.PeakBytes = p.Step, p.High
		}
		t.Points[i] = Point{
			Step: p.Step, LastStep: p.Last, Run: cell.Run, Seconds: (p.Time - runs[p.Run].Epoch).Seconds(),
			Bytes: p.High, LowBytes: p.Low, Node: int(p.Node), Plan: -1,
		}
		if p.At != nil {
			t.Points[i].At = p.At.String()
		}
		if p.Launched != nil {
			t.Points[i].Key = p.Launched.First.Key
		}
	}
}

func refusalOf(r *event.Refusal) *Refusal {
	if r == nil {
		return nil
	}
	return &Refusal{
		Device: r.Device, At: r.Wanted.Site.At.String(), Shape: r.Wanted.Type.String(),
		WantedBytes: r.Wanted.Padded, Bytes: r.InUse + r.Wanted.Padded, CapacityBytes: r.Chip.Capacity, Step: r.Step,
	}
}

func momentOfRefusal(r *event.Refusal) Moment {
	wanted := bufferOf(r.Wanted, r.Chip)
	wanted.Refused = true
	m := Moment{
		Step: r.Step, Run: r.Run, Cell: r.Cell, At: wanted.MadeAt, Key: wanted.Key, Node: wanted.Node, Bytes: r.InUse + wanted.PaddedBytes,
		Buffers: append(buffersOf(r.Buffers, r.Chip), wanted), KernelBytes: []int64{},
		Refused: &wanted, Device: r.Device, CapacityBytes: r.Chip.Capacity,
	}
	m.sum()
	return m
}

// sum orders the moment's buffers, and fills in what follows from them.
func (m *Moment) sum() {
	m.Kinds = arrange(m.Buffers)
	m.Groups = groupsOf(m.Buffers)
	m.UnlistedBytes = m.Bytes
	for _, u := range m.Kinds {
		m.UnlistedBytes = max(m.UnlistedBytes-u.PaddedBytes, 0)
	}
}

func planOf(p *event.Program, chip hbm.Chip) Plan {
	plan := Plan{Key: p.First.Key, FirstNode: p.Executable.Params, PeakNode: p.PeakNode, Growth: p.Growth, Temporaries: []Lifetime{}}
	for _, b := range p.Results() {
		if until := p.Until[b.Node]; until != event.Forever && b.Type.Space == ir.InHBM {
			plan.Temporaries = append(plan.Temporaries, Lifetime{Buffer: bufferOf(b, chip), FromNode: b.Node, ToNode: until})
		}
	}
	return plan
}

// index gives the point that covers a step, or else the nearest; -1 if there are none.
func (t *Timeline) index(step int64) int {
	return min(sort.Search(len(t.Points), func(i int) bool { return t.Points[i].LastStep >= step }), len(t.Points)-1)
}

// Moment reports the point that covers a step, during one kernel or at PeakNode. A report's page has
// the same steps in moments.js. RefusedNode gives the cell's refusal, or if it had none is PeakNode.
func (t Timeline) Moment(step int64, node int) Moment {
	m := Moment{Buffers: []Buffer{}, Groups: []Group{}, Kinds: []Usage{}, KernelBytes: []int64{}}
	if len(t.Points) == 0 {
		return m
	}
	p := t.Points[t.index(step)]
	if i := slices.IndexFunc(t.Refusals, func(r Moment) bool { return r.Run == p.Run }); i >= 0 && node == RefusedNode {
		return t.Refusals[i]
	}
	m.Step, m.Run, m.At, m.Key, m.Node, m.Bytes = p.Step, p.Run, p.At, p.Key, p.Node, p.Bytes
	if i := slices.IndexFunc(t.Cells, func(c Cell) bool { return c.Run == p.Run }); i >= 0 {
		m.Cell = t.Cells[i].Name
	}
	if p.Plan >= 0 {
		plan := t.Plans[p.Plan]
		if k := node - plan.FirstNode; k >= 0 && k < len(plan.Growth) {
			m.Node = node
		} else {
			m.Node = plan.PeakNode
		}
		before := p.Bytes - max(plan.Growth[plan.PeakNode-plan.FirstNode], 0)
		for _, growth := range plan.Growth {
			m.KernelBytes = append(m.KernelBytes, before+growth)
		}
		m.FirstNode, m.Bytes = plan.FirstNode, m.KernelBytes[m.Node-plan.FirstNode]
		for _, l := range plan.Temporaries {
			if l.covers(0, m.Node) {
				m.Buffers = append(m.Buffers, l.Buffer)
			}
		}
	}
	for _, l := range t.Lifetimes {
		if l.covers(m.Step, m.Node) {
			m.Buffers = append(m.Buffers, l.Buffer)
		}
	}
	m.sum()
	return m
}

func (l *Lifetime) covers(step int64, node int) bool {
	return (l.From < step || l.From == step && l.FromNode <= node) && (step < l.To || step == l.To && node <= l.ToNode)
}
