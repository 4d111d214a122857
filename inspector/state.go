package inspector

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/numerics"
	"github.com/gotpu/gotpu/profiler/serving"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// The bounds of one message, which keep a page quick however large the session is.
const (
	maxRows  = 2000 // of any one list
	maxSpans = 3000 // on each track
	// busySpans is in its place while a cell runs, when states come one after another.
	busySpans = 400
	maxCells  = 40   // on the timeline
	maxSites  = 1000 // of an executable

	maxSourceLines = 3000
	maxLineBytes   = 4000
)

// A state is one message to the page. It is the whole truth, so a page that
// misses some, or reconnects, needs no catching up.
type state struct {
	// Live is false for a capture, which was Made at some time.
	Live bool   `json:"live"`
	Made string `json:"made,omitempty"`

	Status profiler.Status `json:"status"`
	// Choices has the values of the settings that can be switched, and Chosen those that wait for the cell.
	Choices map[string][]string `json:"choices"`
	Chosen  map[string]string   `json:"chosen"`

	Cell    string `json:"cell"`
	Running bool   `json:"running"`
	Serial  int    `json:"serial"`
	Changes int64  `json:"changes"`

	HBM      profiler.HBM        `json:"hbm"`
	Timeline profiler.Timeline   `json:"timeline"`
	Cache    profiler.Cache      `json:"cache"`
	Tensors  []tensorinfo.Tensor `json:"tensors"`
	// Numerics is nil unless they are on, or have been.
	Numerics *numerics.Report `json:"numerics,omitempty"`
	// Servers is empty unless a model has been served.
	Servers []serving.Server `json:"servers"`
	// Plan is nil but in a capture of gotpu fit.
	Plan *plan `json:"plan,omitempty"`
	// Buffers, Entries and Listed count the buffers, cache entries and tensors before they were cut to maxRows.
	Buffers int `json:"buffers"`
	Entries int `json:"entries"`
	Listed  int `json:"listed"`
	run
}

// A run is what one cell did. Its programs' nodes are asked for when they are drawn.
type run struct {
	Graph   graph            `json:"graph"`
	Profile profiler.Profile `json:"profile"`
	// Mesh is nil if there is one device.
	Mesh *profiler.Mesh `json:"mesh,omitempty"`
	// Shown is the index of the program to draw first.
	Shown int `json:"shown"`
}

type graph struct {
	profiler.Graph
	Programs []program `json:"programs"`
}

type program struct {
	profiler.Program
	Summary string `json:"summary"`
	// Sites are the places that its ops were called from, which link it to a selection.
	Sites []site `json:"sites"`
	// Names are the owners of what it reads and makes.
	Names []string `json:"names"`
}

type site struct {
	At     string `json:"at"`
	Module string `json:"module"`
}

func first[T any](list []T, most int) []T { return list[:min(len(list), most)] }

func stateOf(from subject, busy bool) state {
	s := from.state(busy)
	s.Buffers, s.Entries, s.Listed = len(s.HBM.Buffers), len(s.Cache.Entries), len(s.Tensors)
	s.HBM.Buffers, s.Cache.Entries, s.Tensors = first(s.HBM.Buffers, maxRows), first(s.Cache.Entries, maxRows), first(s.Tensors, maxRows)
	s.HBM.Groups = first(s.HBM.Groups, maxRows)
	if s.HBM.OutOfMemory != nil {
		s.HBM.OutOfMemory = new(brief(*s.HBM.OutOfMemory, maxRows))
	}
	t := &s.Timeline
	t.Lifetimes, t.Plans, t.Refusals = nil, nil, nil
	if len(t.Cells) > maxCells {
		t.Cells = t.Cells[len(t.Cells)-maxCells:]
		t.Points = slices.DeleteFunc(slices.Clone(t.Points), func(p profiler.Point) bool { return p.Run < t.Cells[0].Run })
	}
	if busy {
		s.run = runOf(from, 0, busySpans)
	} else {
		s.run = runOf(from, 0, maxSpans)
	}
	return s
}

// A moment is one with its buffers counted, since not all may be listed.
type moment struct {
	profiler.Moment
	Count int `json:"count"`
}

func brief(m profiler.Moment, rows int) profiler.Moment {
	m.Buffers = first(m.Buffers, rows)
	m.Groups = first(m.Groups, rows)
	return m
}

func runOf(from subject, number, spans int) run {
	g := from.graph(number)
	r := run{Graph: graph{Graph: g}, Profile: from.profile(g.Run, spans), Mesh: from.mesh(g.Run), Shown: g.Main()}
	r.Graph.Executables, r.Graph.Sources = nil, nil
	for _, p := range g.Programs {
		r.Graph.Programs = append(r.Graph.Programs, summarise(p))
	}
	p := &r.Profile
	p.Lines, p.Modules, p.Ops = first(p.Lines, maxRows), first(p.Modules, maxRows), first(p.Ops, maxRows)
	p.Sites, p.Kernels = first(p.Sites, maxRows), first(p.Kernels, maxRows)
	p.Modelled.Track, p.Measured.Tracks = newest(p.Modelled.Track, spans), slices.Clone(p.Measured.Tracks)
	for i, t := range p.Measured.Tracks {
		p.Measured.Tracks[i] = newest(t, spans)
	}
	return r
}

func newest(t profiler.Track, spans int) profiler.Track {
	extra := max(len(t.Spans)-spans, 0)
	t.Spans, t.Dropped = t.Spans[extra:], t.Dropped+extra
	return t
}

func summarise(p profiler.Program) program {
	r, seen := program{Program: p}, map[site]bool{}
	var kinds []profiler.Op
	for _, c := range p.Calls {
		if s := (site{c.At, c.Module}); !seen[s] && len(seen) < maxSites {
			seen[s], r.Sites = true, append(r.Sites, s)
		}
		if op := (profiler.Op{Name: c.Name, Backward: c.Backward}); !slices.Contains(kinds, op) {
			kinds = append(kinds, op)
		}
	}
	for _, n := range p.Nodes {
		if n.Name != "" && len(r.Names) < maxSites {
			r.Names = append(r.Names, n.Name)
		}
	}
	r.Nodes, r.Calls, r.Summary = nil, nil, strings.Join(profiler.OpNames(kinds, 4), " ")
	return r
}

// sourcesOf returns the latest sources that fit in maxSourceLines.
func sourcesOf(from subject) (kept []Source) {
	room := maxSourceLines
	for _, s := range slices.Backward(from.sources()) {
		lines := strings.SplitN(s.Text, "\n", room+1)
		s.Omitted = len(lines) > room
		if s.Omitted && len(kept) > 0 {
			break
		}
		lines = first(lines, room)
		for i, line := range lines {
			if len(line) > maxLineBytes {
				lines[i] = strings.ToValidUTF8(line[:maxLineBytes], "") + "…"
			}
		}
		s.Text, room = strings.Join(lines, "\n"), room-len(lines)
		kept = append(kept, s)
	}
	slices.Reverse(kept)
	return kept
}
