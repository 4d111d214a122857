package tensorinfo

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// SummaryBins is how many bins the histogram in a tensor's document is meant to have.
const SummaryBins = 32

// Fewer finite elements than fewestBinned make no histogram worth showing.
const fewestBinned = 20

// Document shows the tensor's type, its statistics, its histogram and its slice, as far as it has them.
func (r Detail) Document() *document.Document {
	d := new(document.Document)
	facts := []string{r.Where(), units.Bytes(r.Bytes)}
	if r.View {
		facts = append(facts, "a view")
	}
	if r.RequiresGrad {
		facts = append(facts, "requires grad")
	}
	d.Paragraph(strings.TrimSpace(r.Name+" "+r.Shape), " on %s", strings.Join(facts, ", "))
	if r.Statistics == nil {
		d.Sentence("%s", r.Unavailable)
	} else {
		r.addStatistics(d)
	}
	if r.Slice != nil && len(r.Slice.Text) > 0 {
		d.Sentence("%s[%s] =", r.Name, strings.Join(r.Slice.indices(), ", "))
		d.Matrix(slices.Collect(slices.Chunk(r.Slice.Text, r.Slice.Columns)))
	}
	return d
}

// addStatistics leads with the counts of NaNs and infinities, in bold.
func (r Detail) addStatistics(d *document.Document) {
	s := r.Statistics
	var alarms, figures []string
	alarm := func(count int64, name string) {
		if count > 0 {
			alarms = append(alarms, units.Count(int(count), "")+" "+name)
		}
	}
	alarm(s.NaN, "NaN")
	alarm(s.PositiveInf, "+Inf")
	alarm(s.NegativeInf, "-Inf")
	if s.Finite > 0 {
		figures = []string{"min " + units.Number(s.Min), "max " + units.Number(s.Max), "mean " + units.Number(s.Mean), "std " + units.Number(s.Std)}
	}
	if s.Zeros > 0 {
		figures = append(figures, units.Count(int(s.Zeros), "zero"))
	}
	lead, rest := strings.Join(alarms, ", "), strings.Join(figures, ", ")
	if isComplex := strings.HasPrefix(r.DType, "c"); isComplex && rest != "" {
		rest = "magnitudes: " + rest
	}
	if s.Sampled {
		rest += fmt.Sprintf(" (of a sample of %s)", units.Count(int(s.Count), ""))
	}
	if lead != "" && rest != "" {
		rest = "; " + rest
	}
	d.Paragraph(lead, "%s", rest)
	for _, found := range slices.Concat(r.NaNs, r.Infinities) {
		// An infinity that an op was given, as a mask is, is no news.
		if found.Origin.Kind == "computed" || math.IsNaN(float64(found.Value)) {
			d.Sentence("%s", found.Text)
		}
	}
	if s.Finite >= fewestBinned && s.Min < s.Max {
		d.Figure(s.histogramFigure())
	}
}

func (s *Statistics) histogramFigure() document.Figure {
	counts := make([]float64, len(s.Histogram.Counts))
	for i, n := range s.Histogram.Counts {
		counts[i] = float64(n)
	}
	low, high := units.Ends(s.Min, s.Max)
	return document.Figure{
		Description: fmt.Sprintf("A histogram from %s to %s", low, high),
		SVG:         histogramSVG(counts, low, high),
		Text: func(width int) string {
			bins := counts
			for room := width - termtext.Width(low+" ││ "+high); width > 0 && len(bins) > max(room, 1); {
				bins = mergePairs(bins)
			}
			return low + " │" + termtext.Sparkline(bins, slices.Max(bins)) + "│ " + high
		},
	}
}

// mergePairs halves the number of bins.
func mergePairs(counts []float64) []float64 {
	merged := make([]float64, (len(counts)+1)/2)
	for i, n := range counts {
		merged[i/2] += n
	}
	return merged
}

func histogramSVG(counts []float64, low, high string) string {
	const width, height = 256.0, 36.0
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" font-family="sans-serif" font-size="10" fill="%s">`, width, height+13, display.Accent)
	top, binWidth := slices.Max(counts), width/float64(len(counts))
	for i, n := range counts {
		if n > 0 {
			h := max(height*n/top, 1)
			fmt.Fprintf(&svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f"/>`, float64(i)*binWidth, height-h, binWidth-1, h)
		}
	}
	fmt.Fprintf(&svg, `<g fill="#888"><text y="%g">%s</text><text x="%g" y="%[1]g" text-anchor="end">%[4]s</text></g></svg>`, height+11, low, width, high)
	return svg.String()
}

// indices spells the slice's place in each dimension, as "2" or "0:6".
func (s *Slice) indices() []string {
	w := s.Window
	indices := make([]string, len(w.Index))
	for d, at := range w.Index {
		indices[d] = fmt.Sprint(at)
	}
	sizes := []int{s.Rows, s.Columns}[2-len(w.Axes):] // a vector has only columns
	for i, d := range w.Axes {
		indices[d] = fmt.Sprintf("%d:%d", w.Index[d], w.Index[d]+sizes[i])
	}
	return indices
}
