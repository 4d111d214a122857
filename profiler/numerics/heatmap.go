package numerics

// A heat map has a row for each module and a column for each sample. Sizes are on a logarithmic scale, from the
// map's least to its greatest. A cell whose tensor is not all finite, and a size of exactly 0, have marks of their own.
// The inspector's page draws the same maps, in page/numericsmap.js.

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/profiler/document"
)

// A level is from 0 to 1 along a map's scale, or is one of these.
const (
	levelMissing   = -1
	levelZero      = -2
	levelNonFinite = -3
)

const (
	// minRange is the least ratio of a scale's ends, so that noise does not fill it.
	minRange = 10
	// maxReach is the greatest ratio of an end to the median, so that a run which diverges does not flatten the rest.
	maxReach = 1e5
)

type heatMap struct {
	title     string
	low, high string
	levels    [][]float64
}

// heatMaps is some maps side by side, which share their rows and columns.
type heatMaps struct {
	maps []heatMap
	// names has each row's, and faults the kind of its fault or "".
	names, faults []string
	steps         []int
}

func (v View) heatMaps(modules []Module) (all heatMaps) {
	quantities := []string{v.quantity}
	if v.quantity == "" {
		quantities = Quantities[:1]
		if slices.ContainsFunc(modules, func(m Module) bool { return m.Gradients != nil }) {
			quantities = Quantities[:2]
		}
	}
	modules = slices.DeleteFunc(slices.Clone(modules), func(m Module) bool { return m.measured(quantities[0]) == nil })
	for _, quantity := range quantities {
		all.maps = append(all.maps, v.heatMap(modules, quantity))
	}
	for _, m := range modules {
		kind := ""
		if f := v.faultOf(m); f != nil {
			kind = f.Kind
		}
		all.names, all.faults = append(all.names, termtext.Inert(m.Name())), append(all.faults, kind)
	}
	for _, sample := range v.Samples {
		all.steps = append(all.steps, sample.Step)
	}
	return all
}

func (v View) heatMap(modules []Module, quantity string) heatMap {
	n, isShare := len(v.Samples), v.figure == "zeros" || v.figure == "non-finite"
	h := heatMap{title: strings.ReplaceAll(quantity, "-", " ") + ", " + strings.Replace(v.figure, "rms", "RMS", 1), low: "0%", high: "100%"}
	curves := make([]Curve, len(modules))
	for row, m := range modules {
		curves[row] = m.statistics(quantity, n).curve(v.figure)
		if quantity == "updates" && v.figure == "rms" {
			curves[row], h.title = m.updateShare(n), "update/weight"
		}
	}
	scale := newLogScale(slices.Concat(curves...))
	if !isShare {
		h.low, h.high = scale.ends()
	}
	for row, m := range modules {
		levels, nonFinite := slices.Clone(curves[row]), m.statistics(quantity, n).NonFinite
		for i, x := range levels {
			switch {
			case nonFinite[i] > 0 && (v.figure != "non-finite" || v.Samples[i].Partial):
				levels[i] = levelNonFinite
			case math.IsNaN(x):
				levels[i] = levelMissing
			case isShare:
			case x == 0:
				levels[i] = levelZero
			default:
				levels[i] = scale.level(x)
			}
		}
		h.levels = append(h.levels, levels)
	}
	return h
}

// A logScale runs from low to high. The numbers that it is for run from least to greatest, which may be further.
type logScale struct{ low, high, least, greatest float64 }

// newLogScale returns one for the positive numbers among some.
func newLogScale(numbers []float64) logScale {
	positive := slices.DeleteFunc(numbers, func(x float64) bool { return !(x > 0) })
	if len(positive) == 0 {
		positive = []float64{1}
	}
	slices.Sort(positive)
	least, median, greatest := positive[0], positive[len(positive)/2], positive[len(positive)-1]
	low, high := max(least, median/maxReach), min(greatest, median*maxReach)
	widen := math.Sqrt(max(minRange*low/high, 1))
	return logScale{low: low / widen, high: high * widen, least: least, greatest: greatest}
}

func (s logScale) level(x float64) float64 {
	return min(max(math.Log(x/s.low)/math.Log(s.high/s.low), 0), 1)
}

// ends spells them, and marks one that some number lies beyond.
func (s logScale) ends() (low, high string) {
	low, high = numberText(s.low), numberText(s.high)
	if s.least < s.low {
		low = "≤ " + low
	}
	if s.greatest > s.high {
		high = "≥ " + high
	}
	return low, high
}

func character(level float64) rune {
	switch level {
	case levelMissing:
		return ' '
	case levelZero:
		return '0'
	case levelNonFinite:
		return '!'
	}
	return termtext.Block(1 + min(int(8*level), 7))
}

// spread returns the indices of at most so many of n columns, with the first and the last among them.
func spread(n, most int) []int {
	kept := make([]int, min(n, max(most, 2)))
	for i := 1; i < len(kept); i++ {
		kept[i] = i * (n - 1) / (len(kept) - 1)
	}
	return kept
}

// text leaves out some columns if the terminal is narrow. A map of few columns has each several times.
func (all heatMaps) text(width int) string {
	const gap, leastWidth = 2, 18
	nameWidth, faultWidth := 0, 0
	for row, name := range all.names {
		nameWidth, faultWidth = max(nameWidth, termtext.Width(name)), max(faultWidth, len(all.faults[row]))
	}
	room := len(all.steps) + leastWidth
	if width > 0 {
		nameWidth = min(nameWidth, width*2/5)
		room = (width-nameWidth-faultWidth-2*gap)/len(all.maps) - gap
	}
	columns := spread(len(all.steps), room)
	repeat := max(min(leastWidth+len(columns)-1, room)/len(columns), 1)
	mapWidth := repeat * len(columns)

	var lines []string
	add := func(name string, cell func(h heatMap) string, fault string) {
		parts := []string{"", termtext.Pad(keepEnd(name, nameWidth), nameWidth)}
		for _, h := range all.maps {
			parts = append(parts, termtext.Pad(cell(h), mapWidth))
		}
		lines = append(lines, strings.TrimRight(strings.Join(append(parts, fault), strings.Repeat(" ", gap)), " "))
	}
	add("", func(h heatMap) string { return h.title }, "")
	for row, name := range all.names {
		strip := func(h heatMap) (text string) {
			for _, i := range columns {
				text += strings.Repeat(string(character(h.levels[row][i])), repeat)
			}
			return text
		}
		add(name, strip, all.faults[row])
	}
	first, last := strconv.Itoa(all.steps[0]), strconv.Itoa(all.steps[len(all.steps)-1])
	add("step", func(heatMap) string { return first + termtext.PadLeft(last, max(mapWidth-len(first), 1)) }, "")
	add("▁ is", func(h heatMap) string { return h.low }, "")
	add("█ is", func(h heatMap) string { return h.high }, "")
	if slices.ContainsFunc(all.maps, func(h heatMap) bool { return slices.Contains(slices.Concat(h.levels...), levelNonFinite) }) {
		add("! is", func(heatMap) string { return "not finite" }, "")
	}
	return strings.Join(lines, "\n")
}

// keepEnd cuts a name at its start, since modules differ in the ends of their paths.
func keepEnd(name string, width int) string {
	if termtext.Width(name) <= width {
		return name
	}
	runes := []rune(name)
	for len(runes) > 0 && termtext.Width(string(runes)) >= width {
		runes = runes[1:]
	}
	return "…" + string(runes)
}

// ramp runs from dark to light, as viridis does, and has no red.
var ramp = [][3]float64{{58, 28, 113}, {52, 90, 160}, {33, 145, 150}, {94, 201, 98}, {250, 230, 60}}

const faultColour, inkColour = "#e5304f", "#7d8796"

func colour(level float64) string {
	switch level {
	case levelZero:
		return "#000"
	case levelNonFinite:
		return faultColour
	}
	place := level * float64(len(ramp)-1)
	i := min(int(place), len(ramp)-2)
	mix := func(channel int) int {
		return int(ramp[i][channel] + (place-float64(i))*(ramp[i+1][channel]-ramp[i][channel]))
	}
	return fmt.Sprintf("#%02x%02x%02x", mix(0), mix(1), mix(2))
}

// svg has grey text on no background, so it suits a notebook of either theme.
func (all heatMaps) svg() string {
	const rowHeight, top, characterWidth, gap, faultWidth, maxName = 14, 20, 6.7, 16, 80, 56
	nameWidth := 0.0
	for _, name := range all.names {
		nameWidth = max(nameWidth, characterWidth*float64(min(termtext.Width(name), maxName)))
	}
	mapWidth, bottom := 520/float64(len(all.maps)), float64(top+rowHeight*len(all.names))
	cellWidth, right := mapWidth/float64(len(all.steps)), nameWidth+float64(len(all.maps))*(mapWidth+gap)

	var b strings.Builder
	write := func(x, y float64, anchor, fill, text string) {
		fmt.Fprintf(&b, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`, x, y, anchor, fill, document.Escape(text))
	}
	box := func(x, y, width, height, level float64) {
		fmt.Fprintf(&b, `<rect x="%.1f" y="%.0f" width="%.1f" height="%.0f" fill="%s"/>`, x, y, width+0.1, height, colour(level))
	}
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" font-family="monospace" font-size="11" shape-rendering="crispEdges">`,
		right+faultWidth, bottom+38)
	for row, name := range all.names {
		y, fill := float64(top+rowHeight*row+11), inkColour
		if all.faults[row] != "" {
			fill = faultColour
			write(right+6, y, "start", fill, all.faults[row])
		}
		write(0, y, "start", fill, keepEnd(name, maxName))
	}
	write(0, bottom+12, "start", inkColour, "step")
	for m, h := range all.maps {
		left := nameWidth + gap + float64(m)*(mapWidth+gap)
		write(left, 12, "start", inkColour, h.title)
		for row, levels := range h.levels {
			for i, level := range levels {
				if level != levelMissing {
					box(left+float64(i)*cellWidth, float64(top+rowHeight*row), cellWidth, rowHeight-1, level)
				}
			}
		}
		for _, i := range spread(len(all.steps), int(mapWidth/50)) {
			write(left+(float64(i)+0.5)*cellWidth, bottom+12, "middle", inkColour, strconv.Itoa(all.steps[i]))
		}
		const swatches, swatchWidth = 16, 6
		start := left + (mapWidth-swatches*swatchWidth)/2
		for i := range swatches {
			box(start+float64(i*swatchWidth), bottom+23, swatchWidth, 8, float64(i)/(swatches-1))
		}
		write(start-6, bottom+31, "end", inkColour, h.low)
		write(start+swatches*swatchWidth+6, bottom+31, "start", inkColour, h.high)
	}
	return b.String() + "</svg>"
}
