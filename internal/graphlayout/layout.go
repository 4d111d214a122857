// Package graphlayout places the boxes of an acyclic graph in rows, top to
// bottom, and routes its edges between them.
package graphlayout

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Box is a node. Its size and Inputs are given, and its corner is worked out.
type Box struct {
	X      float64 `json:"x"`
	Y      float64 `json:"y"`
	Width  float64 `json:"width"`
	Height float64 `json:"height"`
	// Inputs are earlier boxes.
	Inputs []int `json:"-"`
	// Entry and Exit, unless they are 0, are how far along its top and bottom all edges meet it.
	Entry float64 `json:"-"`
	Exit  float64 `json:"-"`
	// First keeps it in the first row, and Last puts it in a row below all earlier boxes.
	First bool `json:"-"`
	Last  bool `json:"-"`
	// Divides gives it a row of its own, below all earlier boxes and above all later ones.
	Divides bool `json:"-"`
}

// Edge joins two boxes.
type Edge struct {
	From int `json:"from"`
	To   int `json:"to"`
	// Path is SVG path data.
	Path string `json:"path"`
}

// Moved returns an edge's path as it is in a larger drawing, which has this one's corner at x, y.
func Moved(path string, x, y float64) string {
	// Only the first point is absolute.
	start, rest, _ := strings.Cut(path, "v")
	var left, top float64
	_, _ = fmt.Sscanf(start, "M%f %f", &left, &top)
	return fmt.Sprintf("M%.0f %.0fv%s", left+x, top+y, rest)
}

const (
	// inset is how far from a box's sides an edge must be, to enter it straight.
	inset     = 12
	columnGap = 14
	edgeGap   = 6
	// rowWidth is about what a pane or a notebook's cell has room for.
	rowWidth = 620
)

// A vertex is a box, or a point at which a long edge crosses a row.
type vertex struct {
	centre, width float64
	// entry and exit are how far right of its centre the edges meet it.
	entry, exit  float64
	above, below []*vertex
}

// Spacing is the room between rows, and around them all.
type Spacing struct{ Gap, Margin int }

// Place sets each box's corner, and returns the edges and the size of it all.
func Place(boxes []Box, s Spacing) (edges []Edge, width, height float64) {
	level, rowGap, margin := levels(boxes), float64(s.Gap), float64(s.Margin)
	rows := make([][]*vertex, slices.Max(append(level, 0))+1)
	// Each box has a trunk down to its last reader, from which its edges branch.
	trunks := make([][]*vertex, len(boxes))
	add := func(row int, width float64) *vertex {
		rows[row] = append(rows[row], &vertex{width: width})
		return rows[row][len(rows[row])-1]
	}
	join := func(upper, lower *vertex) {
		upper.below, lower.above = append(upper.below, lower), append(lower.above, upper)
	}
	for i, b := range boxes {
		trunks[i] = []*vertex{add(level[i], b.Width)}
		trunks[i][0].entry, trunks[i][0].exit = cmp.Or(b.Entry, b.Width/2)-b.Width/2, cmp.Or(b.Exit, b.Width/2)-b.Width/2
		for _, in := range b.Inputs {
			for level[in]+len(trunks[in]) < level[i] {
				next := add(level[in]+len(trunks[in]), 0)
				join(trunks[in][len(trunks[in])-1], next)
				trunks[in] = append(trunks[in], next)
			}
			join(trunks[in][level[i]-level[in]-1], trunks[i][0])
		}
	}
	width = arrange(rows, margin)

	tops := make([]float64, len(rows)+1)
	for i, b := range boxes {
		tops[level[i]+1] = max(tops[level[i]+1], b.Height+rowGap)
	}
	tops[0] = margin
	for row := range rows {
		tops[row+1] += tops[row]
	}
	for i := range boxes {
		b := &boxes[i]
		b.X, b.Y = math.Round(trunks[i][0].centre-b.Width/2), tops[level[i]]
		last := func(in int) float64 { return trunks[in][level[i]-level[in]-1].centre }
		for port, in := range slices.SortedStableFunc(slices.Values(b.Inputs), func(p, q int) int { return cmp.Compare(last(p), last(q)) }) {
			x, y := math.Round(trunks[in][0].centre), boxes[in].Y+boxes[in].Height
			if boxes[in].Exit != 0 {
				x = boxes[in].X + boxes[in].Exit
			}
			path := fmt.Appendf(nil, "M%.0f %.0f", x, y)
			for row := level[in]; row < level[i]; row++ {
				to := b.X + b.Width*float64(port+1)/float64(len(b.Inputs)+1)
				if row+1 < level[i] {
					to = trunks[in][row+1-level[in]].centre
				} else if b.Entry != 0 {
					to = b.X + b.Entry
				} else if len(b.Inputs) == 1 && x > b.X+inset && x < b.X+b.Width-inset {
					to = x
				}
				across := math.Round(to) - x
				if across == 0 && row+1 < level[i] {
					continue
				}
				path = fmt.Appendf(path, "v%.0fc0 %d %.0f %[2]d %.0[3]f %d", tops[row+1]-rowGap-y, s.Gap/2, across, s.Gap)
				x, y = x+across, tops[row+1]
			}
			edges = append(edges, Edge{in, i, string(path)})
		}
	}
	return edges, math.Ceil(width), tops[len(rows)] - rowGap + margin
}

// levels puts each box below its lowest input, in the first row that has room for it.
// One with no inputs goes just above its first reader.
func levels(boxes []Box) []int {
	level, read := make([]int, len(boxes)), make([]bool, len(boxes))
	for _, b := range boxes {
		for _, in := range b.Inputs {
			read[in] = true
		}
	}
	placed, used := make([]bool, len(boxes)), map[int]float64{}
	fits := func(row int, width float64) bool { return used[row] == 0 || width == 0 || used[row]+width <= rowWidth }
	floor := 0
	for i, b := range boxes {
		placed[i] = b.First
		if !b.First {
			level[i] = floor
		}
		switch {
		case len(b.Inputs) == 0 && read[i]:
			continue
		case b.Last:
			level[i] = slices.Max(level[:i]) + 1
		case b.Divides && i > 0:
			level[i] = slices.Max(level[:i]) + 1
			floor = level[i] + 1
			for earlier := range i {
				placed[earlier] = true
			}
		}
		above := 0.0
		for _, in := range b.Inputs {
			level[i] = max(level[i], level[in]+1)
			if !placed[in] {
				above += boxes[in].Width + columnGap
			}
		}
		for !fits(level[i], b.Width) || !fits(level[i]-1, above) {
			level[i]++
		}
		for _, in := range b.Inputs {
			if !placed[in] {
				level[in], placed[in] = level[i]-1, true
			}
		}
		placed[i] = true
		used[level[i]] += b.Width + columnGap
		used[level[i]-1] += above
	}
	return level
}

// arrange pulls each vertex towards its neighbours, down the rows and back up,
// and returns the width.
func arrange(rows [][]*vertex, margin float64) float64 {
	for range 8 {
		for _, row := range rows {
			settle(row, false)
		}
		for _, row := range slices.Backward(rows) {
			settle(row, true)
		}
	}
	all, left, right := slices.Concat(rows...), 0.0, 0.0
	for i, v := range all {
		if i == 0 {
			left, right = v.centre, v.centre
		}
		left, right = min(left, v.centre-v.width/2), max(right, v.centre+v.width/2)
	}
	for _, v := range all {
		v.centre += margin - left
	}
	return right - left + 2*margin
}

// shift returns how far right of a vertex below it one would best be.
func shift(upper, lower *vertex) float64 {
	if upper.width == 0 || lower.width == 0 {
		return lower.entry - upper.exit
	}
	// To straighten the edges between wide boxes would have a chain of them drift sideways.
	return (lower.entry - upper.exit) / 2
}

// settle moves a row's vertices as near to the mean of their neighbours as they
// can be without overlapping. Those that would overlap move as one group.
func settle(row []*vertex, bothWays bool) {
	for _, v := range row {
		sum, count := 0.0, 0.0
		for _, n := range v.above {
			sum, count = sum+n.centre-shift(n, v), count+1
		}
		for _, n := range v.below {
			if bothWays {
				sum, count = sum+n.centre+shift(v, n), count+1
			}
		}
		if count > 0 {
			v.centre = sum / count
		}
	}
	slices.SortStableFunc(row, func(a, b *vertex) int { return cmp.Compare(a.centre, b.centre) })
	type group struct{ sum, count float64 }
	var groups []group
	packed := make([]float64, len(row))
	for i, v := range row {
		if i > 0 {
			gap := float64(columnGap)
			if row[i-1].width+v.width == 0 {
				gap = edgeGap
			}
			packed[i] = packed[i-1] + (row[i-1].width+v.width)/2 + gap
		}
		g := group{v.centre - packed[i], 1}
		for n := len(groups); n > 0 && groups[n-1].sum/groups[n-1].count > g.sum/g.count; n-- {
			g, groups = group{g.sum + groups[n-1].sum, g.count + groups[n-1].count}, groups[:n-1]
		}
		groups = append(groups, g)
	}
	i := 0
	for _, g := range groups {
		for range int(g.count) {
			row[i].centre = g.sum/g.count + packed[i]
			i++
		}
	}
}
