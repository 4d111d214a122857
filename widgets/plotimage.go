package widgets

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/gotpu/gotpu/internal/display"
)

// A plot is 600 by 320 of a page's pixels.
const plotWidth, plotHeight = 450 * vg.Inch / 72, 240 * vg.Inch / 72

// margin is how far an axis goes past the values, as a share of their range.
const margin = 0.02

// palette is Okabe and Ito's, which colour-blind readers can tell apart.
var palette = []color.NRGBA{{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}, {230, 159, 0, 255}, {86, 180, 233, 255}, {60, 60, 60, 255}}

// fonts is held while gonum draws, since its plots share their faces.
var fonts sync.Mutex

// Save writes the plot to a file whose name ends in .png, .svg or .pdf.
func (p *Plot) Save(name string) error {
	var file bytes.Buffer
	switch format := strings.TrimPrefix(strings.ToLower(filepath.Ext(name)), "."); format {
	case "png":
		writePNG(&file, p.frame().picture())
	case "svg", "pdf":
		canvas, err := draw.NewFormattedCanvas(plotWidth, plotHeight, format)
		if err != nil {
			return err
		}
		p.frame().draw(canvas)
		if _, err := canvas.WriteTo(&file); err != nil {
			return err
		}
	default:
		return fmt.Errorf("%s: a plot is saved as .png, .svg or .pdf", name)
	}
	return os.WriteFile(name, file.Bytes(), 0o666)
}

func (f frame) picture() image.Image {
	canvas := vgimg.NewWith(vgimg.UseWH(plotWidth, plotHeight), vgimg.UseDPI(96*display.Density))
	f.draw(canvas)
	return canvas.Image()
}

func (f frame) draw(canvas vg.CanvasSizer) {
	fonts.Lock()
	defer fonts.Unlock()
	p := plot.New()
	p.Title.Text, p.Title.Padding, p.Y.Label.Text = f.title, 6, f.yLabel
	p.X.Label.Text = f.xLabel
	if f.omitted > 0 {
		p.X.Label.Text = strings.TrimSpace(f.xLabel + "  (" + f.caption() + ")")
	}
	for style, size := range map[*text.Style]vg.Length{
		&p.Title.TextStyle: 11, &p.Legend.TextStyle: 9, &p.X.Label.TextStyle: 9, &p.Y.Label.TextStyle: 9, &p.X.Tick.Label: 8, &p.Y.Tick.Label: 8,
	} {
		style.Font, style.Color = font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}, color.Gray{Y: 40}
	}
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 232}, color.Gray{Y: 232}
	p.Add(grid)
	for i, s := range f.series {
		if first := f.add(p, s, palette[i%len(palette)]); first != nil && s.name != "" {
			p.Legend.Add(s.name, first)
		}
	}
	p.Legend.Top, p.Legend.XOffs = true, -4
	for axis, s := range map[*plot.Axis]scale{&p.X: f.x, &p.Y: f.y} {
		axis.Min, axis.Max, axis.Padding, axis.Tick.Marker = -margin, 1+margin, 0, s.ticks()
		if f.empty() {
			axis.Tick.Marker = plot.ConstantTicks{}
		}
		axis.Color, axis.Tick.Color, axis.Tick.Length = color.Gray{Y: 150}, color.Gray{Y: 150}, 4
	}
	if slices.ContainsFunc(f.series, func(s series) bool { return s.kind == barSeries }) {
		p.Y.Min = 0
	}
	p.Draw(draw.Crop(draw.New(canvas), 6, -10, 6, -8))
}

// add returns what stands for the series in the legend.
func (f frame) add(p *plot.Plot, s series, colour color.NRGBA) (first plot.Thumbnailer) {
	if s.kind == barSeries {
		if len(f.series) > 1 {
			colour.A = 150
		}
		h := &plotter.Histogram{FillColor: colour, LineStyle: draw.LineStyle{Color: color.White, Width: vg.Length(min(25/float64(len(s.x)), 0.5))}}
		for _, b := range f.bars(s) {
			// A bar that would be thinner than a pixel is where the outliers are.
			h.Bins = append(h.Bins, plotter.HistogramBin{Min: b.left, Max: b.right, Weight: max(b.top, 0.008)})
		}
		p.Add(h)
		return h
	}
	paths, dots := f.marks(s)
	if len(dots) > 0 {
		style := draw.GlyphStyle{Color: colour, Radius: 2, Shape: draw.CircleGlyph{}}
		if len(dots) > 1000 {
			style.Radius = 1.2
		}
		scatter := &plotter.Scatter{XYs: xys(dots), GlyphStyle: style}
		first = scatter
		p.Add(scatter)
	}
	for _, path := range paths {
		// The rasteriser's time goes with the square of a stroke's crossings of one row of
		// pixels, so a noisy line takes half a minute unless it is drawn in short pieces.
		const piece = 4
		for i := 0; i < len(path)-1; i += piece {
			line := &plotter.Line{XYs: xys(path[i:min(i+piece+1, len(path))]), LineStyle: draw.LineStyle{Color: colour, Width: 1.1}}
			first = line
			p.Add(line)
		}
	}
	return first
}

func xys(points []point) plotter.XYs {
	all := make(plotter.XYs, len(points))
	for i, at := range points {
		all[i] = plotter.XY(at)
	}
	return all
}

// ticks are at round numbers, and placed on the unit interval.
func (s scale) ticks() (ticks plot.ConstantTicks) {
	add := func(v float64, digits int) {
		if at := s.place(v); at > -margin && at < 1+margin {
			ticks = append(ticks, plot.Tick{Value: at, Label: tickLabel(v, digits)})
		}
	}
	if decades := s.high - s.low; s.log && decades >= 1 {
		for power := math.Floor(s.low); power <= s.high+1; power += math.Ceil(decades / 8) {
			add(math.Pow(10, power), 1)
			if decades < 3 {
				add(2*math.Pow(10, power), 1)
				add(5*math.Pow(10, power), 1)
			}
		}
		return ticks
	}
	low, high := s.value(0), s.value(1)
	rough := high/7 - low/7
	step := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, multiple := range []float64{2, 2.5, 2} {
		if step < rough {
			step *= multiple
		}
	}
	digits := int(math.Log10(max(-low, high))-math.Log10(step)) + 2
	for i := range 9 {
		add((math.Floor(low/step)+float64(i))*step, digits)
	}
	return ticks
}

// tickLabel rounds away what multiplying has added, and keeps exponents for the extremes.
func tickLabel(v float64, digits int) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', digits, 64), 64)
	if size := math.Abs(v); size == 0 {
		return "0"
	} else if size >= 1e-4 && size < 1e7 {
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return strconv.FormatFloat(v, 'g', -1, 64)
}
