package widgets

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// computed waits for a tensor, and looks at it.
func computed(op string, t *tensor.Tensor, look tensorinfo.Look) tensorinfo.Detail {
	h := (*dispatch.Handle)(t)
	h.Read(op, 0, func(dispatch.Layout, []byte) {})
	r, err := tensorinfo.ReadHandle(h, look)
	if err != nil || r.Unavailable != "" { // which only an interrupt can do to a tensor that has been read
		panic(dispatch.ErrInterrupted)
	}
	return r
}

const (
	summaryBins = 32
	// A tensor with no more elements than allShown prints them all, and needs no summary as text.
	allShown = 100
	// Fewer than fewestBinned make no histogram worth showing.
	fewestBinned = 20
)

func tensorView(t *tensor.Tensor) display.Bundle {
	var r tensorinfo.Detail
	text := t.String()
	if tensor.Try(func() { r = computed("", t, tensorinfo.Look{Bins: summaryBins}) }) != nil || r.Statistics.Count < 2 {
		return display.Bundle{display.Text: text}
	}
	d := new(document)
	d.summary(r)
	d.preformatted(strings.TrimPrefix(text[strings.IndexAny(text, " \n"):], " on cpu")[1:])
	b := d.bundle()
	if r.Statistics.Count <= allShown {
		b[display.Text] = text
	}
	return b
}

// summary writes a tensor's type, its statistics and its histogram.
func (d *document) summary(r tensorinfo.Detail) {
	facts := []string{" on " + r.Where(), units.Bytes(r.Bytes)}
	if r.View {
		facts = append(facts, "a view")
	}
	if r.RequiresGrad {
		facts = append(facts, "requires grad")
	}
	d.paragraph(strings.TrimSpace(r.Name+" "+r.Shape), "%s", strings.Join(facts, ", "))
	s := r.Statistics
	if s == nil {
		d.paragraph("", "%s", r.Unavailable)
		return
	}
	var alarms, figures []string
	for i, n := range []int64{s.NaN, s.PositiveInf, s.NegativeInf} {
		if n > 0 {
			alarms = append(alarms, units.Count(int(n), "")+[]string{" NaN", " +Inf", " -Inf"}[i])
		}
	}
	if s.Finite > 0 {
		figures = []string{"min " + brief(s.Min), "max " + brief(s.Max), "mean " + brief(s.Mean), "std " + brief(s.Std)}
	}
	if s.Zeros > 0 {
		figures = append(figures, units.Count(int(s.Zeros), "zero"))
	}
	lead, rest := strings.Join(alarms, ", "), strings.Join(figures, ", ")
	if strings.HasPrefix(r.DType, "c") && rest != "" {
		rest = "magnitudes: " + rest
	}
	if s.Sampled {
		rest += fmt.Sprintf(" (of a sample of %s)", units.Count(int(s.Count), ""))
	}
	if lead != "" && rest != "" {
		rest = "; " + rest
	}
	if d.paragraph(lead, "%s", rest); s.Finite >= fewestBinned && s.Min < s.Max {
		d.histogram(s)
	}
}

func (d *document) histogram(s *tensorinfo.Statistics) {
	const width, height = 256.0, 36.0
	counts := make([]float64, len(s.Histogram.Counts))
	for i, n := range s.Histogram.Counts {
		counts[i] = float64(n)
	}
	low, high := scale{low: s.Min, high: s.Max}.ends()
	fmt.Fprintf(&d.text, "%s │%s│ %s\n", low, sparkline(counts), high)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" font-family="sans-serif" font-size="10" fill="%s">`, width, height+13, accent)
	for i, n := range counts {
		if h, w := max(height*n/slices.Max(counts), 1), width/float64(len(counts)); n > 0 {
			fmt.Fprintf(&svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f"/>`, float64(i)*w, height-h, w-1, h)
		}
	}
	fmt.Fprintf(&svg, `<g fill="#888"><text y="%g">%s</text><text x="%g" y="%[1]g" text-anchor="end">%[4]s</text></g></svg>`, height+11, low, width, high)
	d.image(fmt.Sprintf("A histogram from %s to %s", low, high), svg.String())
}

func detailView(r tensorinfo.Detail) *document {
	d := new(document)
	if d.summary(r); r.Slice == nil || len(r.Slice.Text) == 0 {
		return d
	}
	s := r.Slice
	index := make([]string, len(r.Dims))
	for i, at := range s.Window.Index {
		index[i] = fmt.Sprint(at)
	}
	for i, axis := range s.Window.Axes {
		index[axis] = fmt.Sprintf("%d:%d", s.Window.Index[axis], s.Window.Index[axis]+[]int{s.Rows, s.Columns}[i+2-len(s.Window.Axes)])
	}
	width := len(slices.MaxFunc(s.Text, func(a, b string) int { return cmp.Compare(len(a), len(b)) }))
	text := r.Name + "[" + strings.Join(index, ", ") + "] ="
	for row := range slices.Chunk(s.Text, s.Columns) {
		text += "\n"
		for _, cell := range row {
			text += fmt.Sprintf(" %*s", width, cell)
		}
	}
	d.preformatted(text)
	return d
}

func tensorsView(r profiler.Tensors) *document {
	d := new(document)
	if len(r.Tensors) == 0 {
		d.paragraph("", "No variable holds a tensor.")
		return d
	}
	// A variable that would crowd out the others is summed up in one row.
	crowded, variables := len(r.Tensors) > maxRows && r.Tensors[0].Variable != r.Tensors[len(r.Tensors)-1].Variable, 0
	var rows [][]string
	for rest := r.Tensors; len(rest) > 0; variables++ {
		n := slices.IndexFunc(rest, func(t tensorinfo.Tensor) bool { return t.Variable != rest[0].Variable })
		if n < 0 {
			n = len(rest)
		}
		if crowded && n > 2 {
			rows = append(rows, groupRow(rest[:n]))
		} else {
			for _, t := range rest[:n] {
				rows = append(rows, []string{t.Name, t.Shape, t.Where(), units.Bytes(t.Bytes), t.State, role(t), t.MadeAt})
			}
		}
		rest = rest[n:]
	}
	d.paragraph(units.Count(len(r.Tensors), "tensor"), " in %s, on the %s backend", units.Count(variables, "variable"), r.Backend)
	if d.longTable(4*maxRows, []string{"name", "shape", "device", ">data", "state", "kind", "made at"}, rows); len(rows) < len(r.Tensors) {
		d.paragraph("", "%%who NAME lists a variable's.")
	}
	return d
}

func role(t tensorinfo.Tensor) string {
	if t.View {
		return "view"
	}
	return t.Kind
}

func groupRow(group []tensorinfo.Tensor) []string {
	var bytes int64
	var devices, states, kinds []string
	for _, t := range group {
		bytes += t.Bytes
		devices, states, kinds = append(devices, t.Where()), append(states, t.State), append(kinds, role(t))
	}
	distinct := func(words []string) string { slices.Sort(words); return strings.Join(slices.Compact(words), ", ") }
	return []string{group[0].Variable, units.Count(len(group), "tensor"), distinct(devices), units.Bytes(bytes), distinct(states), distinct(kinds), ""}
}
