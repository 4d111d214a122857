package profiler

import (
	"cmp"
	"slices"
	"time"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/profiler/cost"
)

// Profile reports where the time of one cell went. Measured times are this machine's
// and modelled ones are the chip's, and no field holds a sum of both.
type Profile struct {
	Backend string `json:"backend"`
	// Chip is the one that is chosen now, which every modelled figure is for. RanOn was chosen when the cell ran.
	Chip     string   `json:"chip"`
	RanOn    string   `json:"ran_on"`
	Mode     string   `json:"mode"`
	Cell     string   `json:"cell"`
	Run      int      `json:"run"`
	Launches int      `json:"launches"`
	Measured Measured `json:"measured"`
	Modelled Modelled `json:"modelled"`
	// Chips has the same kernels on every chip, by name. If the cell was Refused, they are those up to then.
	Chips   []OnChip `json:"chips"`
	Refused *Refusal `json:"refused,omitempty"`
	// Lines, Modules and Ops share each kernel's time among its ops, by their arithmetic.
	// They cover the whole cell, even where spans were dropped. The longest come first: by
	// measured time, and then by modelled time.
	Lines   []Row `json:"lines"`
	Modules []Row `json:"modules"`
	Ops     []Row `json:"ops"`
	// Sites has a row for each op at each line in each module, which the three above sum.
	Sites []Row `json:"sites"`
	// Kernels has a row for each kernel of each executable, in the same order.
	Kernels []Kernel `json:"kernels"`
	// Unattributed counts the launches of executables past the limit of what is kept. They
	// are in Measured's totals, and in no row or modelled figure.
	Unattributed int `json:"unattributed"`
}

// Measured is what clocks on this machine showed. The tracks run at the same time, so
// their totals do not add up to WallSeconds.
type Measured struct {
	// Start is when the cell began, in seconds since the session did.
	Start float64 `json:"start"`
	// WallSeconds is from then to the end of its last span.
	WallSeconds float64 `json:"wall_seconds"`
	// HostSeconds is spent in launches and transfers, and WaitSeconds in waiting for results.
	// A launch includes any wait for room in the queue, and kernels too small to be worth queueing.
	HostSeconds    float64 `json:"host_seconds"`
	WaitSeconds    float64 `json:"wait_seconds"`
	CompileSeconds float64 `json:"compile_seconds"`
	// DeviceSeconds is spent in kernels. On the emulator that is this machine's cores.
	DeviceSeconds float64 `json:"device_seconds"`
	// Tracks are "host", "compile" and "device".
	Tracks []Track `json:"tracks"`
}

// Modelled is what the time model gives the same kernels on the chip. Those of device
// cpu are left out.
type Modelled struct {
	// Estimate is the sum over all launches, and Range where a real chip's time is likely to be.
	cost.Estimate
	Range cost.Range `json:"range,omitzero"`
	// MFU is model FLOPs utilisation, from 0 to 1: MatrixFLOPs, over what the chip's peak
	// could do in ModelledSeconds.
	MFU float64 `json:"mfu"`
	// BlockingCalls counts the times that the host waited for new work, and
	// BlockingSeconds is what they would add to ModelledSeconds on a host's clock.
	BlockingCalls   int           `json:"blocking_calls"`
	BlockingSeconds float64       `json:"blocking_seconds"`
	Roofline        cost.Roofline `json:"roofline"`
	// Track is "chip". Its kernels run back to back, on a clock of their own. A transfer takes only its exposed time.
	Track Track `json:"track"`
}

// Track holds the newest spans of one kind, in order of their starts.
type Track struct {
	Name  string `json:"name"`
	Spans []Span `json:"spans"`
	// Dropped counts the earlier spans.
	Dropped int `json:"dropped"`
}

// Span is one thing that took time.
type Span struct {
	// Kind is "launch", "transfer" or "wait" on the host's track, "compile" on that one, and
	// a Node's Kind on the device's and the chip's.
	Kind string `json:"kind"`
	// Name gives the ops, as "mm, add, relu", or what was waited for.
	Name string `json:"name"`
	// Reason is why a launch's graph was flushed.
	Reason string `json:"reason,omitempty"`
	// Start is in seconds since the cell began.
	Start   float64 `json:"start"`
	Seconds float64 `json:"seconds"`
	// Launch numbers the cell's launches from 1, and joins one to its kernels.
	Launch int    `json:"launch,omitempty"`
	Key    string `json:"key,omitempty"`
	// Node is a kernel's index in its Program's Nodes, and -1 in other spans.
	Node int `json:"node"`
	// At and Module are those of a kernel's costliest op, or of a launch's last.
	At     string `json:"at,omitempty"`
	Module string `json:"module,omitempty"`
}

// Row is the kernel time of a line, a module, an op, or an op at a line in a module.
type Row struct {
	// Name is the line, the module's path or the op's ATen name. It is empty for the ops
	// outside any module, and a module's row leaves out those of its children.
	Name string `json:"name"`
	// At and Source, the line's text, are set in Lines and Sites, and Module in Modules and Sites.
	At     string `json:"at,omitempty"`
	Source string `json:"source,omitempty"`
	Module string `json:"module,omitempty"`
	// ModuleTypes has the type of each part of Module.
	ModuleTypes string `json:"module_types,omitempty"`
	// Backward marks a gradient, in Ops and Sites.
	Backward bool `json:"backward,omitempty"`
	// Calls counts the ops that ran.
	Calls           int     `json:"calls"`
	MeasuredSeconds float64 `json:"measured_seconds"`
	cost.Cost
}

// Kernel is the time of one kernel over all its runs. On a roofline it stands at
// FLOPs / Bytes and FLOPs / ModelledSeconds.
type Kernel struct {
	Key  string `json:"key"`
	Node int    `json:"node"`
	Kind string `json:"kind"`
	// Name, At and Module are as in a Span, for the first launch.
	Name            string  `json:"name"`
	At              string  `json:"at"`
	Module          string  `json:"module"`
	ModuleTypes     string  `json:"module_types,omitempty"`
	Shape           string  `json:"shape"`
	Runs            int     `json:"runs"`
	MeasuredSeconds float64 `json:"measured_seconds"`
	cost.Cost
}

// AllSpans asks ProfileOfRun for every span that is kept.
const AllSpans = 1 << 30

// ProfileOfRun reports a cell's run, with at most so many of the newest spans on each
// track. It forces no collection. A run that is no longer kept has an empty profile.
func ProfileOfRun(run, spans int) Profile {
	return profileOf(logOf(run, spans, spans), spans)
}

func profileOf(s *event.Snapshot, spans int) Profile {
	state := dispatch.StateNow(snapshot.Query{Timeline: true, Detail: snapshot.AtPeak, Run: s.Run})
	b := newBreakdown(s, newModel(state.Chip, state.Backend.Hardware))
	r := Profile{
		Backend: s.Backend, Chip: state.Chip.Name, RanOn: s.Chip.Name, Mode: s.Mode, Cell: s.Cell, Run: s.Run, Launches: s.Launches, Unattributed: s.Unattributed,
		Measured: Measured{
			Start: (s.Start - s.Epoch).Seconds(), WallSeconds: max(s.End-s.Start, 0).Seconds(),
			HostSeconds: s.Host.Seconds(), WaitSeconds: s.Wait.Seconds(), CompileSeconds: s.Compile.Seconds(), DeviceSeconds: s.Device.Seconds(),
			Tracks: []Track{b.hostTrack(spans), newTrack("compile", b.spansOf(s.CompileSpans), s.CompileCount, spans), b.deviceTrack(spans)},
		},
		Modelled: Modelled{
			Estimate: b.total, Range: cost.RangeOf(b.kind(), b.total.ModelledSeconds),
			BlockingCalls: s.Blocking, BlockingSeconds: float64(s.Blocking) * cost.BlockingSeconds,
			Roofline: cost.RooflineOf(state.Chip), MFU: utilisation(b.total.Cost, state.Chip), Track: b.chipTrack(spans),
		},
		Kernels: b.kernelRows(),
	}
	r.Chips, r.Refused = onEveryChip(s, state)
	r.Sites = b.siteRows()
	r.Lines = regroup(r.Sites, func(r Row) Row { return Row{Name: r.At, At: r.At, Source: r.Source} })
	r.Modules = regroup(r.Sites, func(r Row) Row { return Row{Name: r.Module, Module: r.Module, ModuleTypes: r.ModuleTypes} })
	r.Ops = regroup(r.Sites, func(r Row) Row { return Row{Name: r.Name, Backward: r.Backward} })
	return r
}

// newTrack keeps the newest of spans, which are what is left of so many.
func newTrack(name string, spans []Span, of, most int) Track {
	slices.SortStableFunc(spans, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	spans = spans[len(spans)-min(len(spans), max(most, 0)):]
	return Track{Name: name, Spans: spans, Dropped: of - len(spans)}
}

func (b *breakdown) timed(s Span, start, end time.Duration) Span {
	s.Start, s.Seconds = (start - b.Start).Seconds(), (end - start).Seconds()
	return s
}

func (b *breakdown) spansOf(events []event.Span) []Span {
	spans := make([]Span, len(events))
	for i, e := range events {
		spans[i] = b.timed(Span{Kind: e.Kind, Name: e.Name, Key: e.Key, Node: -1}, e.Start, e.End)
		if e.Site != nil {
			spans[i].At = e.Site.At.String()
			spans[i].Module = e.Site.Module
		}
	}
	return spans
}

// unattributed names what a program without a record did.
const unattributed = "unrecorded ops"

func (b *breakdown) hostTrack(most int) Track {
	spans := b.spansOf(b.HostSpans)
	for i, l := range b.Recent {
		s := Span{Kind: "launch", Name: unattributed, Key: l.Key, Node: -1, At: l.At.String()}
		if l.Program != nil {
			s = b.programs[l.Program.Index].span
		}
		s.Launch, s.Reason = b.Launches-len(b.Recent)+i+1, l.Reason
		spans = append(spans, b.timed(s, l.Start, l.End))
	}
	return newTrack("host", spans, b.HostCount+b.Launches, most)
}

func (b *breakdown) deviceTrack(most int) Track {
	spans := make([]Span, len(b.KernelRuns))
	for i, run := range b.KernelRuns {
		s := Span{Kind: "kernel", Name: unattributed, Node: -1}
		if run.Program >= 0 {
			s = b.programs[run.Program].kernels[run.Kernel].span
		}
		s.Launch = run.Launch
		spans[i] = b.timed(s, run.Start, run.End)
	}
	return newTrack("device", spans, b.KernelCount, most)
}

// chipTrack lays the newest kernels out backward from the total.
func (b *breakdown) chipTrack(most int) Track {
	spans, end := []Span{}, b.total.ModelledSeconds
	most = min(most, event.MaxKernels)
	for i, l := range slices.Backward(b.Recent) {
		if l.Program == nil || l.Program.OnHost {
			continue
		}
		kernels := b.programs[l.Program.Index].kernels
		for k := len(kernels) - 1; k >= 0 && len(spans) < most; k-- {
			s := kernels[k].span
			s.Launch = b.Launches - len(b.Recent) + i + 1
			s.Seconds = kernels[k].cost.ModelledSeconds
			end = max(end-s.Seconds, 0)
			s.Start = end
			spans = append(spans, s)
		}
	}
	slices.Reverse(spans)
	return Track{Name: "chip", Spans: spans, Dropped: b.chipKernels - len(spans)}
}
