package widgets

import (
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Plot is one or more series on the same axes. A cell that ends with one shows it,
// and so does [Show]. Its methods return a changed copy, so calls chain:
//
//	widgets.Line(train).Line(test).Legend("train", "test").Title("Loss").LogY()
//
// Values are tensors, or slices of numbers, and are copied. Points that are not finite
// are left out, and counted.
type Plot struct {
	title, xLabel, yLabel string
	logY                  bool
	series                []series
}

type seriesKind int

const (
	lineSeries seriesKind = iota
	scatterSeries
	barSeries
)

type series struct {
	kind seriesKind
	name string
	// A bar has the height y[i] from x[i] to x[i+1].
	x, y []float64
	// omitted counts the values that are not finite, and that bars do not show.
	omitted int
}

// Line plots y against 0, 1, 2… as Line(y), or against x as Line(x, y).
func Line(values ...any) *Plot { return new(Plot).Line(values...) }

// Scatter plots a dot for each pair of x and y.
func Scatter(x, y any) *Plot { return new(Plot).Scatter(x, y) }

// Histogram plots how values are distributed over 50 bins of one width, or over at most
// as many as are given. A tensor may have any shape and size.
func Histogram(values any, bins ...int) *Plot { return new(Plot).Histogram(values, bins...) }

func (p *Plot) changed(change func(q *Plot)) *Plot {
	q := *p
	q.series = slices.Clone(p.series)
	change(&q)
	return &q
}

func (p *Plot) with(s series) *Plot {
	return p.changed(func(q *Plot) { q.series = append(q.series, s) })
}

func points(op string, kind seriesKind, x, y any) series {
	s := series{kind: kind}
	s.x, _ = numbers(op, x)
	s.y, _ = numbers(op, y)
	if len(s.x) != len(s.y) {
		dispatch.Fail(op, "x has %s, and y has %s", units.Count(len(s.x), "value"), units.Count(len(s.y), ""))
	}
	return s
}

// Line adds a series as the function [Line] would plot it.
func (p *Plot) Line(values ...any) *Plot {
	if len(values) == 2 {
		return p.with(points("Line", lineSeries, values[0], values[1]))
	} else if len(values) != 1 {
		dispatch.Fail("Line", "it takes y, or x and y, not %s; chain another Line for another series", units.Count(len(values), "argument"))
	}
	y, _ := numbers("Line", values[0])
	x := make([]float64, len(y))
	for i := range x {
		x[i] = float64(i)
	}
	return p.with(series{kind: lineSeries, x: x, y: y})
}

// Scatter adds a series as the function [Scatter] would plot it.
func (p *Plot) Scatter(x, y any) *Plot { return p.with(points("Scatter", scatterSeries, x, y)) }

// Histogram adds a series as the function [Histogram] would plot it.
func (p *Plot) Histogram(values any, bins ...int) *Plot {
	const op = "Histogram"
	count := append(slices.Clone(bins), 50)[0]
	if len(bins) > 1 || count < 1 || count > tensorinfo.MaxBins {
		dispatch.Fail(op, "it takes one number of bins, from 1 to %s, not %v", units.Count(tensorinfo.MaxBins, ""), bins)
	}
	var stats tensorinfo.Statistics
	if t, ok := values.(*tensor.Tensor); ok {
		stats = *computed(op, t, tensorinfo.Look{Bins: count}).Statistics
	} else {
		all, whole := numbers(op, values)
		stats = tensorinfo.Summarise(all, whole, count)
	}
	h, s := stats.Histogram, series{kind: barSeries, omitted: int(stats.Count - stats.Finite)}
	if h.Low == h.High {
		h.Low, h.High = widened(h.Low)
	}
	for i, n := range h.Counts {
		s.x, s.y = append(s.x, between(h.Low, h.High, float64(i)/float64(len(h.Counts)))), append(s.y, float64(n))
	}
	s.x = append(s.x, h.High)
	return p.with(s)
}

// Title sets the text above the plot.
func (p *Plot) Title(text string) *Plot {
	return p.changed(func(q *Plot) { q.title = termtext.Inert(text) })
}

// Axes names the two axes.
func (p *Plot) Axes(x, y string) *Plot {
	return p.changed(func(q *Plot) { q.xLabel, q.yLabel = termtext.Inert(x), termtext.Inert(y) })
}

// Legend names the series, in the order that they were added.
func (p *Plot) Legend(names ...string) *Plot {
	if len(names) > len(p.series) {
		dispatch.Fail("Legend", "there are %d names for %d series", len(names), len(p.series))
	}
	return p.changed(func(q *Plot) {
		for i, name := range names {
			q.series[i].name = termtext.Inert(name)
		}
	})
}

// LogY makes the y axis logarithmic, which leaves out the points that are not above 0.
func (p *Plot) LogY() *Plot { return p.changed(func(q *Plot) { q.logY = true }) }

// String draws the plot in characters, as a terminal shows it.
func (p *Plot) String() string { return p.frame().text() }

func (p *Plot) bundle() display.Bundle {
	f := p.frame()
	b := display.Bundle{display.Text: f.text()}
	if display.Current() == display.Notebook {
		b[display.PNG] = encodePNG(f.picture())
	}
	return b
}

// A frame is a plot with its ranges worked out. It places points in the unit square,
// so that neither way of drawing meets a number that it could overflow on.
type frame struct {
	*Plot
	x, y    scale
	omitted int
}

// A scale's ends are logarithms, if it is logarithmic.
type scale struct {
	low, high float64
	log       bool
}

// place is 0 at the low end and 1 at the high. It is not finite for what cannot be shown.
func (s scale) place(v float64) float64 {
	if s.log {
		v = math.Log10(v)
	}
	return (v/2 - s.low/2) / (s.high/2 - s.low/2)
}

// value undoes place.
func (s scale) value(place float64) float64 {
	if s.log {
		return math.Pow(10, between(s.low, s.high, place))
	}
	return between(s.low, s.high, place)
}

func between(low, high, share float64) float64 { return low*(1-share) + high*share }

func widened(v float64) (low, high float64) {
	margin := max(math.Abs(v)/64, 0.5)
	return max(v-margin, -math.MaxFloat64), min(v+margin, math.MaxFloat64)
}

func (s *scale) include(v float64) { s.low, s.high = min(s.low, v), max(s.high, v) }

func (s *scale) finish() {
	if s.low > s.high {
		s.low, s.high = 1, 10
	}
	if s.log {
		s.low, s.high = math.Log10(s.low), math.Log10(s.high)
	}
	if s.high/2-s.low/2 <= max(1e-14*math.Abs(s.high), 1e-300) {
		s.low, s.high = widened(s.low)
	}
}

func (p *Plot) frame() frame {
	f := frame{Plot: p, x: scale{math.Inf(1), math.Inf(-1), false}, y: scale{math.Inf(1), math.Inf(-1), p.logY}}
	for _, s := range p.series {
		f.omitted += s.omitted
		for i, y := range s.y {
			if s.kind == barSeries {
				f.x.include(s.x[i+1])
				f.x.include(s.x[i])
			}
			if finite(s.x[i]) && finite(y) && (y > 0 || !p.logY) {
				f.x.include(s.x[i])
				f.y.include(y)
			} else if s.kind != barSeries {
				f.omitted++
			}
		}
		if s.kind == barSeries && p.logY {
			f.y.include(0.5) // so that a count of 1 has a height
		} else if s.kind == barSeries {
			f.y.include(0)
		}
	}
	f.x.finish()
	f.y.finish()
	return f
}

func (f frame) empty() bool {
	return !slices.ContainsFunc(f.series, func(s series) bool { return len(s.y) > 0 })
}

// caption says what is not drawn.
func (f frame) caption() string {
	if f.omitted == 0 {
		return ""
	}
	what := "NaN or infinite"
	if f.logY {
		what = "NaN, infinite or not above 0"
	}
	return fmt.Sprintf("%s left out: %s", units.Count(f.omitted, "value"), what)
}

type point struct{ X, Y float64 }

// resolution is how many places are told apart along an axis. Thinning to it bounds
// the time that drawing takes, and hides no outlier.
const resolution = 600

// paths returns a line's unbroken stretches. Of the points that follow each other in one
// column it keeps the first, the lowest, the highest and the last.
func (f frame) paths(s series) (paths [][]point) {
	var path []point
	start, kept := 0, 0
	for i, y := range s.y {
		at := point{f.x.place(s.x[i]), f.y.place(y)}
		switch {
		case !finite(at.X + at.Y):
			if len(path) > 0 {
				paths, path = append(paths, path), nil
			}
			continue
		case len(path) == 0 || int(at.X*resolution) != int(path[start].X*resolution):
			start = len(path)
		case len(path)-start == 4:
			column := path[start:]
			low, high := min(column[1].Y, column[2].Y, column[3].Y), max(column[1].Y, column[2].Y, column[3].Y)
			column[1].Y, column[2].Y, column[3] = low, high, at
			continue
		}
		path, kept = append(path, at), kept+1
	}
	if len(path) > 0 {
		paths = append(paths, path)
	}
	if kept > maxSegments {
		return nil
	}
	return paths
}

// maxSegments is the most that are joined up. A line that doubles back more than that
// would be a blot, and is drawn as its dots.
const maxSegments = 10_000

// dots returns one point for each place that has any.
func (f frame) dots(s series) (dots []point) {
	const across, down = resolution / 2, resolution / 4
	taken := make([]bool, (across+1)*(down+1))
	for i, y := range s.y {
		if at := (point{f.x.place(s.x[i]), f.y.place(y)}); finite(at.X + at.Y) {
			if place := &taken[int(at.X*across)*(down+1)+int(at.Y*down)]; !*place {
				*place, dots = true, append(dots, at)
			}
		}
	}
	return dots
}

// marks returns what to draw of a series that is not bars. A lone point of a line is a dot.
func (f frame) marks(s series) (paths [][]point, dots []point) {
	if s.kind == lineSeries {
		paths = f.paths(s)
	}
	if paths == nil {
		return nil, f.dots(s)
	}
	for _, path := range paths {
		if len(path) == 1 {
			dots = append(dots, path[0])
		}
	}
	return slices.DeleteFunc(paths, func(path []point) bool { return len(path) == 1 }), dots
}

// A bar stands on the x axis.
type bar struct{ left, right, top float64 }

func (f frame) bars(s series) (bars []bar) {
	for i, count := range s.y {
		if count > 0 {
			bars = append(bars, bar{f.x.place(s.x[i]), f.x.place(s.x[i+1]), f.y.place(count)})
		}
	}
	return bars
}
