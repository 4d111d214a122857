package drawing

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gotpu/gotpu/internal/graphlayout"
)

// The spacing of a drawing, and of an overview.
var roomy, tight = graphlayout.Spacing{Gap: 26, Margin: 12}, graphlayout.Spacing{Gap: 12, Margin: 8}

func newDrawing(width, height float64) Drawing {
	return Drawing{Width: width, Height: height, Frames: []Box{}, Boxes: []Box{}, Edges: []Wire{}, Rules: []Box{}}
}

// place lays a sketch out in rows, with all that is open inside it. It also returns its ports.
func (k *sketch) place(spacing graphlayout.Spacing) (d Drawing, entry, exit *Box) {
	placed, widest := make([]graphlayout.Box, len(k.boxes)), 0.0
	for i, b := range k.boxes {
		placed[i] = b.Box
		// A rule is as wide as the drawing, and pushes no wire aside.
		if b.Kind == rule {
			widest, placed[i].Width = max(widest, b.Width), 0
		}
	}
	edges, width, height := graphlayout.Place(placed, spacing)
	margin := float64(spacing.Margin)
	d = newDrawing(max(width, widest+margin), height)
	left := math.Round((d.Width - width) / 2)
	for _, e := range edges {
		d.Edges = append(d.Edges, Wire{Path: graphlayout.Moved(e.Path, left, 0), Carries: k.carried[[2]int{e.From, e.To}]})
	}
	for i, b := range k.boxes {
		b.Box = placed[i]
		b.X += left
		switch {
		case b.First:
			entry = &b
		case b.Last:
			exit = &b
		case b.Kind == rule:
			b.X, b.Width = margin/2, d.Width-margin
			d.Rules = append(d.Rules, b)
		default:
			d.add(b, k.insides[i])
		}
	}
	return d, entry, exit
}

// The measures of columns: the gap between two, and how far above and below them a wire turns.
const columnGap, turn = 18, 7

// placeAcross lays a sketch out as a row of columns. A wire leads from the foot of each to the head of
// the next. The entry is wired to the first column, and the exit to the last.
func (k *sketch) placeAcross() (d Drawing, entry, exit *Box) {
	margin := float64(tight.Margin)
	d = newDrawing(margin, 0)
	var columns []int
	for i := range k.boxes {
		b := &k.boxes[i]
		if b.Kind == port {
			continue
		}
		b.X, b.Y = d.Width, margin+turn
		d.Width += b.Width + columnGap
		d.Height = max(d.Height, b.Y+b.Height+turn+margin/2)
		d.add(*b, k.insides[i])
		columns = append(columns, i)
	}
	d.Width += margin - columnGap
	head := func(b Box) float64 { return math.Round(b.X + cmp.Or(b.Entry, b.Width/2)) }
	foot := func(b Box) float64 { return math.Round(b.X + cmp.Or(b.Exit, b.Width/2)) }
	for n := 1; n < len(columns); n++ {
		from, to := k.boxes[columns[n-1]], k.boxes[columns[n]]
		path := acrossPath(foot(from), from.Y+from.Height, to.X-columnGap/2, head(to), to.Y)
		d.Edges = append(d.Edges, Wire{Path: path, Carries: append([]int{}, k.carried[[2]int{columns[n-1], columns[n]}]...)})
	}
	first, last := columns[0], columns[len(columns)-1]
	for i, b := range k.boxes {
		if carried := k.carried[[2]int{i, first}]; b.First && carried != nil {
			b.X, b.Y = head(k.boxes[first]), margin+turn-float64(tight.Gap)
			d.Edges = append(d.Edges, Wire{Path: fmt.Sprintf("M%.0f %.0fv%d", b.X, b.Y, tight.Gap), Carries: carried})
			entry = &b
		}
		if carried := k.carried[[2]int{last, i}]; b.Last && carried != nil {
			end := k.boxes[last].Y + k.boxes[last].Height
			b.X, b.Y = foot(k.boxes[last]), d.Height
			d.Edges = append(d.Edges, Wire{Path: fmt.Sprintf("M%.0f %.0fv%.0f", b.X, end, b.Y-end), Carries: carried})
			exit = &b
		}
	}
	return d, entry, exit
}

// acrossPath leads down from a point, up the gutter, and down to a point at the top of the next column.
func acrossPath(x1, y1, gutter, x2, y2 float64) string {
	const r = turn - 1
	return fmt.Sprintf("M%.0f %.0fv1q0 %[3]d %[3]d %[3]dh%.0[4]fq%[3]d 0 %[3]d -%[3]dv%.0[5]fq0 -%[3]d %[3]d -%[3]dh%.0[6]fq%[3]d 0 %[3]d %[3]dv1",
		x1, y1, r, gutter-x1-2*r, y2-y1-2, x2-gutter-2*r)
}

// add adds a box that has been placed. If it has an inside, it is a frame.
func (d *Drawing) add(b Box, inside *Drawing) {
	if inside == nil {
		d.Boxes = append(d.Boxes, b)
		return
	}
	d.Frames = append(d.Frames, b)
	d.include(inside, b.X, b.Y)
}

func (d *Drawing) include(inner *Drawing, x, y float64) {
	moved := func(to, boxes []Box) []Box {
		for _, b := range boxes {
			b.X, b.Y = b.X+x, b.Y+y
			to = append(to, b)
		}
		return to
	}
	d.Frames, d.Boxes, d.Rules = moved(d.Frames, inner.Frames), moved(d.Boxes, inner.Boxes), moved(d.Rules, inner.Rules)
	for _, w := range inner.Edges {
		d.Edges = append(d.Edges, Wire{Path: graphlayout.Moved(w.Path, x, y), Carries: w.Carries})
	}
}
