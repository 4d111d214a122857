package drawing

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/document"
)

// cellBoxes is about how many boxes a diagram in a cell has.
const cellBoxes = 60

// Illustrated is a graph's report with a diagram. Its JSON is the graph's.
type Illustrated struct{ profiler.Graph }

// Document is the graph's, and then a diagram. That is of the whole cell if it made several launches,
// and otherwise of the kernels that the document lists.
func (r Illustrated) Document() *document.Document {
	d := r.Graph.Document()
	figure, options := document.Figure{Folded: "Diagram"}, Options{Sources: r.Sources}
	var g *Graph
	if p, featured := r.Featured(); r.Flow != nil && r.Launches > 1 {
		figure.Description = "The work of " + r.Cell + ", by module"
		g, options.Overview = Join(r.Flow, Ops), true
	} else if featured {
		figure.Description = "The kernels of " + profiler.ShortKey(p.Key) + " and the buffers between them"
		g = Join(profiler.FlowOfPrograms(p), Kernels)
	} else {
		return d
	}
	whole, _ := Drawer(g, options)(View{Boxes: cellBoxes}) // every graph has group 0
	figure.SVG = whole.svg()
	d.Figure(figure)
	return d
}

const grey, violet = "#f1f3f5", "#ebdefa"

var kernelColours = map[string]string{
	"input": grey, "matmul": "#ffe3c2", "convolution": "#ffe3c2", "reduce": "#d5f0dc", "rows": "#d5f0dc", "map": "#d9e7fd",
}

// svg has a white ground of its own, so that it reads on a dark page too.
func (d Drawing) svg() string {
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" font-family="monospace" font-size="11">`+
		`<rect width="100%%" height="100%%" rx="6" fill="#fff"/>`, d.Width, d.Height)
	for _, f := range d.Frames {
		fmt.Fprintf(&b, `<rect x="%.0f" y="%.0f" width="%.0f" height="%.0f" rx="8" fill="none" stroke="#c3cad3"/>`, f.X, f.Y, f.Width, f.Height)
		fmt.Fprintf(&b, `<text x="%.0f" y="%.0f" fill="#5f6b7d">%s</text>`, f.X+padding, f.Y+lineHeight+2, document.Escape(f.Lines[0]))
	}
	for _, e := range d.Edges {
		fmt.Fprintf(&b, `<path d="%s" fill="none" stroke="#9aa3ad"/>`, e.Path)
	}
	for _, r := range d.Rules {
		fmt.Fprintf(&b, `<path d="M%.0f %.0fh%.0f" stroke="#0f94a6" stroke-dasharray="5 3"/>`, r.X, r.Y+r.Height, r.Width)
		fmt.Fprintf(&b, `<text x="%.0f" y="%.0f" font-size="10" fill="#0b7482">%s</text>`, r.X+2, r.Y+r.Height-4, document.Escape(r.Lines[0]))
	}
	for _, box := range d.Boxes {
		colour := cmp.Or(kernelColours[cmp.Or(box.Tone, box.Kind)], violet)
		if box.Group != 0 && box.Tone == "" {
			colour = grey
		}
		fmt.Fprintf(&b, `<rect x="%.0f" y="%.0f" width="%.0f" height="%.0f" rx="5" fill="%s" stroke="#7d8792"/>`, box.X, box.Y, box.Width, box.Height, colour)
		weight := 700 // the first line is bold
		for i, text := range box.Lines {
			baseline := box.Y + (box.Height-float64(len(box.Lines)*lineHeight))/2 + float64((i+1)*lineHeight-4)
			fmt.Fprintf(&b, `<text x="%.0f" y="%.0f" font-weight="%d">%s</text>`, box.X+padding, baseline, weight, document.Escape(text))
			weight = 400
		}
	}
	return b.String() + "</svg>"
}
