package inspector

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"sync"

	"github.com/gotpu/gotpu/inspector/drawing"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
)

// An answerer answers what a page asks of any subject. A server does so on request, and
// a report has the answers written into it.
type answerer struct {
	subject

	mu sync.Mutex
	// recent holds the graphs that were last drawn, since a page asks for one group after another.
	recent []*drawable
}

// questions lists the routes of answer.
var questions = []string{"state", "run", "sources", "moment", "nodes", "drawing"}

// details has the view of a whole graph at each level of detail.
var details = map[string]drawing.View{"modules": {Boxes: 16, Overview: true}, "full": {Boxes: 150}}

func (a *answerer) answer(route string, query url.Values) (any, error) {
	numbers := map[string]int{}
	for _, name := range []string{"run", "step", "node", "group"} {
		var err error
		numbers[name], err = strconv.Atoi(query.Get(name))
		if err != nil && query.Has(name) {
			return nil, fmt.Errorf("the %s %.40q is not a whole number", name, query.Get(name))
		}
	}
	switch route {
	case "state":
		return stateOf(a.subject, false), nil
	case "run":
		return runOf(a.subject, numbers["run"], maxSpans), nil
	case "sources":
		return append([]Source{}, sourcesOf(a.subject)...), nil
	case "moment":
		m := a.moment(int64(numbers["step"]), numbers["node"])
		return moment{brief(m, maxRows), len(m.Buffers)}, nil
	}
	d, err := a.drawableOf(graphName{numbers["run"], query.Get("key"), query.Get("form")})
	if err != nil {
		return nil, err
	}
	if route == "nodes" {
		return d.nodes, nil
	}
	view, known := details[query.Get("detail")]
	if !known {
		return nil, errors.New("the detail is modules or full")
	}
	view.Group = numbers["group"]
	return d.draw(view)
}

// A graphName is an executable of a run, in the form of "kernels" or of the "ops" before fusion.
type graphName struct {
	run       int
	key, form string
}

type drawable struct {
	graphName
	nodes []node
	draw  func(drawing.View) (drawing.Drawing, error)
}

// A node is what the page needs of an input, a kernel or an op.
type node struct {
	Kind   string        `json:"kind"`
	Name   string        `json:"name"`
	Shape  string        `json:"shape"`
	Bytes  int64         `json:"bytes"`
	Cut    string        `json:"cut,omitempty"`
	Cost   *cost.Cost    `json:"cost,omitempty"`
	Inputs []int         `json:"inputs"`
	Ops    []profiler.Op `json:"ops"`
	// Kernels are those that an op has work in.
	Kernels []int `json:"kernels,omitzero"`
}

func (a *answerer) drawableOf(name graphName) (*drawable, error) {
	if name.form != "kernels" && name.form != "ops" {
		return nil, errors.New("the form is kernels or ops")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(a.recent, func(d *drawable) bool { return d.graphName == name }); i >= 0 && name.run != 0 {
		return a.recent[i], nil
	}
	for _, p := range a.graph(name.run).Programs {
		if p.Key == name.key {
			a.recent = append([]*drawable{newDrawable(name, p)}, first(a.recent, 3)...)
			return a.recent[0], nil
		}
	}
	return nil, errors.New("that executable's graph is no longer kept")
}

func newDrawable(name graphName, p profiler.Program) *drawable {
	nodes, noun := p.Nodes, "kernel"
	if name.form == "ops" {
		nodes, noun = p.Unfused(), "op"
	}
	d := &drawable{name, make([]node, len(nodes)), drawing.Drawer(nodes, noun)}
	for i, n := range nodes {
		d.nodes[i] = node{Kind: n.Kind, Name: n.Name, Shape: n.Shape, Bytes: n.PaddedBytes, Cut: n.Cut, Inputs: n.Inputs, Ops: n.Ops}
		if n.Kind == "op" && len(n.Ops) == 1 {
			d.nodes[i].Kernels = p.Calls[n.Ops[0].ID].Kernels
		} else if n.Kind != "input" {
			d.nodes[i].Cost = &nodes[i].Cost
		}
	}
	return d
}
