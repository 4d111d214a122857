// Package drawing lays out an executable's graph, for the inspector's page and for cells.
//
// A graph may have thousands of nodes, so it is first grouped into an outline: by module, by
// repeats, and into plain runs. A scene then opens as many groups as fit a budget of boxes, and
// has package graphlayout place the parts of each open group.
package drawing

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/graphlayout"
	"github.com/gotpu/gotpu/profiler"
)

// Drawing is a graph, or one group of it, laid out for cells and for the page alike.
// However large the graph is, a drawing is small, since what does not fit is closed.
type Drawing struct {
	Width  float64 `json:"width"`
	Height float64 `json:"height"`
	// Frames are the open groups, each before those inside it. They go behind the rest.
	Frames []Box  `json:"frames"`
	Boxes  []Box  `json:"boxes"`
	Edges  []Wire `json:"edges"`
	// Trail leads from the whole graph, which it leaves out, to the group that is drawn.
	Trail []Crumb `json:"trail"`
}

// Box shows a node or a group as a heading and lines of monospaced text.
type Box struct {
	graphlayout.Box
	// Kind is the node's, "input" for any that is made outside the drawing, or for
	// a group "module", "repeat" or "run".
	Kind string `json:"kind"`
	// Node and End are the first and last nodes that it stands for, inputs aside.
	Node int `json:"node"`
	End  int `json:"end"`
	// Group is a group's number, for View, and otherwise 0.
	Group  int      `json:"group"`
	Module string   `json:"module"`
	Lines  []string `json:"lines"`
}

// Wire joins two boxes or frames. All that enter a frame meet at one point of its top.
type Wire struct {
	// Path is SVG path data.
	Path string `json:"path"`
	// Carries lists the nodes whose results pass along it.
	Carries []int `json:"carries"`
}

// Crumb names a group in a trail of breadcrumbs.
type Crumb struct {
	Group int    `json:"group"`
	Title string `json:"title"`
}

// View chooses what a Drawing shows.
type View struct {
	// Group is 0 for the whole graph.
	Group int
	// Boxes is about how many to draw. Groups are opened, outermost first, while they fit.
	Boxes int
	// Overview leaves out the inputs, and names the module of each node.
	Overview bool
}

// The measures of a Box's text, at a font size of 11.
const (
	lineHeight = 15
	padding    = 7
	charWidth  = 6.7
	lineWidth  = 34 // in characters
)

// Drawer groups a graph's nodes, and returns a function that draws any of its groups.
// The noun is what a node is called.
func Drawer(nodes []profiler.Node, noun string) func(View) (Drawing, error) {
	o := newOutline(nodes, noun)
	return func(v View) (Drawing, error) {
		if v.Group < 0 || v.Group >= len(o.groups) {
			return Drawing{}, fmt.Errorf("the graph has no group %d", v.Group)
		}
		root := o.groups[v.Group]
		s := scene{outline: o, View: v, root: root, open: opened(root, v.Boxes)}
		d, _, _ := s.sketch(root.children, root.module).place()
		d.Trail = []Crumb{}
		for p := root; p.parent != nil; p = p.parent {
			d.Trail = slices.Insert(d.Trail, 0, Crumb{Group: p.id, Title: p.label()})
		}
		return d, nil
	}
}
