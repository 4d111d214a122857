package inspector

// The page asks for a cell's graph in pieces: a list of its nodes in some form, and then one drawing
// after another. They must agree although the cell may be running, so the page names a version, and all
// that it asks of one version is answered from one report.

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/inspector/drawing"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
)

// A level is a way to draw a graph.
type level struct {
	// form names the list of nodes that its drawings index.
	form     string
	overview bool
	boxes    int
}

// levels has them by the names that the page asks for.
var levels = map[string]level{
	"modules": {form: "ops", overview: true, boxes: 80},
	"kernels": {form: "kernels", boxes: 150},
	"ops":     {form: "ops", boxes: 150},
	"fused":   {form: "fused", boxes: 150},
}

// maxPictures bounds the reports that an answerer keeps.
const maxPictures = 3

// A picture is one report of a cell, with the graphs and outlines that have been made of it.
type picture struct {
	run     int
	version string
	// graphs has each form that the cell has, and drawers each level.
	graphs  map[string]func() *drawing.Graph
	drawers map[string]func() func(drawing.View) (drawing.Drawing, error)
}

func newPicture(g profiler.Graph) *picture {
	flow := g.Flow
	if flow == nil {
		flow = profiler.FlowOfPrograms(g.Programs...)
	}
	p := &picture{run: g.Run, graphs: map[string]func() *drawing.Graph{}, drawers: map[string]func() func(drawing.View) (drawing.Drawing, error){}}
	join := func(name string, flow *profiler.Flow, form drawing.Form) {
		p.graphs[name] = sync.OnceValue(func() *drawing.Graph { return drawing.Join(flow, form) })
	}
	join("kernels", flow, drawing.Kernels)
	join("ops", flow, drawing.Ops)
	if flow.Forecast != nil {
		join("fused", flow.Forecast.Flow, drawing.Kernels)
	}
	for name, l := range levels {
		if graph := p.graphs[l.form]; graph != nil {
			p.drawers[name] = sync.OnceValue(func() func(drawing.View) (drawing.Drawing, error) {
				return drawing.Drawer(graph(), drawing.Options{Overview: l.overview, Sources: g.Sources})
			})
		}
	}
	return p
}

// pictureOf makes a new report unless it has one of that run and version. Without a version it always does.
func (a *answerer) pictureOf(run int, version string) (*picture, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(a.recent, func(p *picture) bool { return p.run == run && p.version == version }); i >= 0 && version != "" {
		return a.recent[i], nil
	}
	g := a.graph(run)
	if _, live := a.subject.(running); live {
		g = profiler.WholeGraphOfRun(g.Run)
	}
	if len(g.Programs) == 0 {
		return nil, errors.New("that cell's graph is no longer kept")
	}
	p := newPicture(g)
	p.version = version
	a.recent = append([]*picture{p}, first(a.recent, maxPictures-1)...)
	return p, nil
}

func (p *picture) nodes(form string) (listing, error) {
	if p.graphs[form] == nil {
		return listing{}, errors.New("the form is kernels, ops or, if the cell launched its ops one by one, fused")
	}
	return listingOf(p.graphs[form]()), nil
}

func (p *picture) draw(name string, group int) (drawing.Drawing, error) {
	if p.drawers[name] == nil {
		return drawing.Drawing{}, errors.New("the level is modules, kernels, ops or, if the cell launched its ops one by one, fused")
	}
	return p.drawers[name]()(drawing.View{Group: group, Boxes: levels[name].boxes})
}

// pendingGraph is the answer about the work that a tensor is waiting for.
func pendingGraph(work profiler.Program) (any, error) {
	p := newPicture(profiler.Graph{Programs: []profiler.Program{work}})
	drawn, err := p.draw("kernels", 0)
	return map[string]any{"program": summarise(work), "nodes": listingOf(p.graphs["kernels"]()), "drawing": drawn}, err
}

// keepGraph keeps a cell's nodes, and the drawing of each group that can be opened.
func (r *report) keepGraph(g profiler.Graph) {
	p := newPicture(g)
	named := func(pairs ...string) url.Values {
		query := url.Values{"run": {strconv.Itoa(g.Run)}, "version": {strconv.Itoa(g.Launches)}}
		for pair := range slices.Chunk(pairs, 2) {
			query.Set(pair[0], pair[1])
		}
		return query
	}
	for form, graph := range p.graphs {
		r.keep("nodes", named("form", form), listingOf(graph()))
	}
	for group, more := 0, true; more && (group == 0 || r.size < reportBytes); group++ {
		more = false
		for name := range p.drawers {
			if drawn, err := p.draw(name, group); err == nil {
				r.keep("drawing", named("level", name, "group", strconv.Itoa(group)), drawn)
				more = true
			}
		}
	}
}

// A listing is what the page needs of a graph's nodes. Most of that is the same for many, so a node names a
// pattern, which names its sites.
type listing struct {
	Sites    []callSite   `json:"sites"`
	Patterns []pattern    `json:"patterns"`
	Nodes    []listedNode `json:"nodes"`
	// Omitted is the flow's.
	Omitted  int       `json:"omitted"`
	Forecast *forecast `json:"forecast,omitempty"`
}

// A forecast leaves out its flow, which is a form of its own.
type forecast struct {
	profiler.Forecast
	Flow *struct{} `json:"flow,omitempty"`
}

type callSite struct {
	Name        string   `json:"name"`
	At          string   `json:"at"`
	Backward    bool     `json:"backward"`
	Module      string   `json:"module"`
	ModuleTypes string   `json:"module_types,omitempty"`
	Callers     []string `json:"callers,omitempty"`
}

// A pattern is an input, a kernel or an op of one program.
type pattern struct {
	Kind  string     `json:"kind"`
	Shape string     `json:"shape"`
	Bytes int64      `json:"bytes"`
	Cut   string     `json:"cut,omitempty"`
	Cost  *cost.Cost `json:"cost,omitempty"`
	Sites []int      `json:"sites"`
	// Key is its executable's, and Kernels are the nodes there that do its work.
	Key     string `json:"key"`
	Kernels []int  `json:"kernels"`
	Reason  string `json:"reason"`
}

type listedNode struct {
	Pattern int    `json:"pattern"`
	Inputs  []int  `json:"inputs,omitempty"`
	Name    string `json:"name,omitempty"`
	Launch  int    `json:"launch"`
	// Runs is left out if it is 1.
	Runs int            `json:"runs,omitempty"`
	Fate *profiler.Fate `json:"fate,omitempty"`
}

// A lister adds to a listing the sites and patterns that it lacks.
type lister struct {
	listing
	graph     *drawing.Graph
	siteOf    map[siteKey]int
	patternOf map[patternKey]int
}

type siteKey struct {
	op      profiler.Op
	callers string
}

// A patternKey has an op's call, or else the node of an input or a kernel.
type patternKey struct {
	program, node int
	call          *profiler.Call
	reason        string
}

func listingOf(g *drawing.Graph) listing {
	l := lister{listing: listing{Nodes: make([]listedNode, len(g.Nodes)), Omitted: g.Omitted}, graph: g, siteOf: map[siteKey]int{}, patternOf: map[patternKey]int{}}
	if g.Forecast != nil {
		l.Forecast = &forecast{Forecast: *g.Forecast}
	}
	for i := range g.Nodes {
		n := &g.Nodes[i]
		l.Nodes[i] = listedNode{Pattern: l.pattern(n), Inputs: n.Inputs, Name: n.Owner, Launch: n.Launch, Fate: g.Fate(n)}
		if runs := g.Runs[n.Launch]; runs > 1 && n.Kind != "input" {
			l.Nodes[i].Runs = runs
		}
	}
	return l.listing
}

func (l *lister) pattern(n *drawing.Node) int {
	launch, isOp := &l.graph.Launches[n.Launch], n.Kind == string(drawing.Ops) && l.graph.Form == drawing.Ops
	key := patternKey{program: launch.Program, reason: launch.Reason}
	if isOp {
		key.call = n.Calls[0]
	} else {
		key.node = n.Kernels[0]
	}
	if index, known := l.patternOf[key]; known {
		return index
	}
	program := l.graph.Program(n)
	p := pattern{Kind: n.Kind, Shape: n.Shape, Key: program.Key, Kernels: n.Kernels, Reason: launch.Reason}
	if !isOp {
		p.Bytes, p.Cut = program.Nodes[key.node].PaddedBytes, program.Nodes[key.node].Cut
	}
	if !isOp && n.Kind != "input" {
		p.Cost = &program.Nodes[key.node].Cost
	}
	for _, c := range n.Calls {
		p.Sites = append(p.Sites, l.site(c))
	}
	l.patternOf[key] = len(l.Patterns)
	l.Patterns = append(l.Patterns, p)
	return len(l.Patterns) - 1
}

func (l *lister) site(c *profiler.Call) int {
	key := siteKey{op: c.Op, callers: strings.Join(c.Callers, "\n")}
	key.op.ID = 0
	if _, known := l.siteOf[key]; !known {
		l.siteOf[key] = len(l.Sites)
		l.Sites = append(l.Sites, callSite{Name: c.Name, At: c.At, Backward: c.Backward, Module: c.Module, ModuleTypes: c.ModuleTypes, Callers: c.Callers})
	}
	return l.siteOf[key]
}
