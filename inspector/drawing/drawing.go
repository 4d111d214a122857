// Package drawing lays out a cell's graph, for the inspector's page and for cells.
//
// The cell's launches are first joined into one graph. That may have thousands of nodes, so it is grouped
// into an outline: by loop, by module, by line, by repeats, and into plain runs. A scene then opens as many
// groups as fit a budget of boxes, and has package graphlayout place the parts of each open group.
//
// Launches are not groups, since one may end in the middle of a module. A rule is drawn where one ends.
package drawing

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/graphlayout"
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
	// Rules mark where launches end. Each has the last step of the last of them as its Node.
	Rules []Box `json:"rules"`
	// Trail leads from the whole graph, which it leaves out, to the group that is drawn.
	Trail []Crumb `json:"trail"`
	// Nodes counts those of the graph, which grows while its cell runs.
	Nodes int `json:"nodes"`
}

// Box shows a node or a group as a heading and lines of monospaced text.
type Box struct {
	graphlayout.Box
	// Kind is the node's, "input" for any that is made outside the drawing, or a group's. In an overview
	// a step that is all of a module's work is a "module".
	Kind string `json:"kind"`
	// Node and End are the first and last nodes that it stands for, inputs aside.
	Node int `json:"node"`
	End  int `json:"end"`
	// Group is a group's number, for View, and otherwise 0.
	Group  int    `json:"group"`
	Module string `json:"module"`
	// At is the line of a group of that kind.
	At string `json:"at,omitempty"`
	// Tone is set in an overview, to the kind of its slowest kernel.
	Tone  string   `json:"tone,omitempty"`
	Lines []string `json:"lines"`
}

// The kinds of group, and of the boxes that are no steps.
const (
	module = "module"
	line   = "line"
	// A loop has rounds that ran one after another. A repeat has equal blocks, or equal rounds within one launch.
	loop   = "loop"
	round  = "round"
	repeat = "repeat"
	// A phase is a forward pass, a backward pass, or what follows that.
	phase = "phase"
	run   = "run"

	input = "input"
	rule  = "launch"
	// A port is a point at a frame's top or bottom, through which its wires pass.
	port = "port"
)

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
}

// Options says how a graph is grouped and drawn.
type Options struct {
	// Overview draws the model, and not each step. It puts the passes of a training step side by side, leaves out
	// inputs and what is saved for backward, and opens no more than fits one screen.
	Overview bool
	// Sources has the text of the cells and files, for the titles of lines.
	Sources map[string]string
}

// The measures of a Box's text, at a font size of 11.
const (
	lineHeight = 15
	padding    = 7
	charWidth  = 6.7
	lineWidth  = 34 // in characters
)

// An overview fits this, and is then still legible at four fifths of its size.
const screenWidth, screenHeight = 920, 680

// Drawer groups a graph's nodes, and returns a function that draws any of its groups.
func Drawer(g *Graph, options Options) func(View) (Drawing, error) {
	o := newOutline(g, options)
	return func(v View) (Drawing, error) {
		if v.Group < 0 || v.Group >= len(o.groups) {
			return Drawing{}, fmt.Errorf("the graph has no group %d", v.Group)
		}
		root := o.groups[v.Group]
		var d Drawing
		if o.Overview {
			d = o.overview(root, v.Boxes)
		} else {
			open, _ := opened(root, v.Boxes, func(*part) bool { return true })
			d = scene{outline: o, root: root, open: open}.draw()
		}
		d.Trail, d.Nodes = []Crumb{}, len(g.Nodes)
		for p := root; p.parent != nil; p = p.parent {
			d.Trail = slices.Insert(d.Trail, 0, Crumb{Group: p.id, Title: p.label()})
		}
		return d, nil
	}
}

// fewBoxes is too few to make a picture.
const fewBoxes = 6

// overview opens more and more of a group, for as long as that fits the screen. It would
// rather show more modules than say more of each.
func (o *outline) overview(root *part, most int) (best Drawing) {
	opens := (*part).hasStructure
	if _, boxes := opened(root, most, opens); boxes < fewBoxes {
		opens = func(p *part) bool { return !p.aside }
	}
	drawn := -1
	for budget := min(fewBoxes, most); budget <= most; budget += budget/3 + 1 {
		open, boxes := opened(root, budget, opens)
		if boxes == drawn {
			continue
		}
		s := scene{outline: o, root: root, open: open}
		d := s.draw()
		if !d.fitsScreen() {
			s.terse = true
			d = s.draw()
		}
		if !d.fitsScreen() && drawn >= fewBoxes {
			break
		}
		best, drawn = d, boxes
	}
	return best
}

func (d Drawing) fitsScreen() bool { return d.Width <= screenWidth && d.Height <= screenHeight }
