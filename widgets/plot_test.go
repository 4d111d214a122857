package widgets

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// inNotebook returns the image that a notebook would be sent.
func inNotebook(t *testing.T, value any) image.Image {
	t.Helper()
	display.SetScreen(display.Notebook)
	defer display.SetScreen(display.File)
	file, _ := base64.StdEncoding.DecodeString(Render(value)[display.PNG])
	picture, err := png.Decode(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return picture
}

// inked returns the smallest rectangle around the pixels of a colour.
func inked(picture image.Image, ink color.Color) (r image.Rectangle) {
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			if color.NRGBAModel.Convert(picture.At(x, y)) == ink {
				r = r.Union(image.Rect(x, y, x+1, y+1))
			}
		}
	}
	return r
}

func ExampleHistogram() {
	fmt.Println(Histogram([]int{1, 2, 2, 2, 2, 2, 4, 4}).Axes("roll", "count"))
	// Output:
	// count
	//       5 ┤                ████████████████
	//         │                ████████████████
	//         │                ████████████████
	//         │                ████████████████
	//         │                ████████████████
	//         │                ████████████████
	//         │                ████████████████                ████████████████
	//         │                ████████████████                ████████████████
	//         │████████████████████████████████                ████████████████
	//       0 ┤████████████████████████████████                ████████████████
	//         └────────────────────────────────────────────────────────────────
	//          0.5                           roll                           4.5
}

func TestSeriesAreDrawnWhereTheirValuesAre(t *testing.T) {
	plot := Line([]int{0, 50}, []int{0, 50}).Scatter(tensor.From([]float64{75, 100}), []float32{75, 100})
	picture := inNotebook(t, plot)
	line, dots := inked(picture, palette[0]), inked(picture, palette[1])
	if ratio := float64(line.Dx()) / float64(dots.Dx()); line.Max.X > dots.Min.X || line.Min.Y < dots.Max.Y || math.Abs(ratio-2) > 0.15 {
		t.Errorf("the line covers %v, and the dots %v", line, dots)
	}
	rows := strings.Split(plot.String(), "\n")
	if !strings.HasPrefix(rows[0], "    100 ┤") || !strings.HasSuffix(rows[0], "o") || !strings.HasPrefix(rows[9], "      0 ┤⣀") {
		t.Errorf("as text:\n%s", plot)
	}
}

func TestThinningHidesNoSpike(t *testing.T) {
	y := make([]float64, 1e6)
	y[123_457], y[654_321], y[800_000] = 1, -1, math.NaN()
	p := Line(y)
	paths := p.frame().paths(p.series[0])
	kept := slices.Concat(paths...)
	spikes := slices.DeleteFunc(slices.Clone(kept), func(at point) bool { return at.Y == 0.5 })
	if len(paths) != 2 || len(kept) > 4*(resolution+2) || len(spikes) < 2 || spikes[0].Y != 1 || spikes[len(spikes)-1].Y != 0 {
		t.Errorf("%d points in %d paths, with the spikes %v", len(kept), len(paths), spikes)
	}
	if !strings.Contains(p.String(), "1 value left out") {
		t.Errorf("the NaN is not counted:\n%s", p)
	}
}

func TestAnyNumbersCanBePlotted(t *testing.T) {
	for _, values := range [][]float64{nil, {3}, {0, 0}, {math.NaN(), math.Inf(1)}, {-math.MaxFloat64, math.MaxFloat64}, {5e-324, 1e-323}, {1e16, 1e16 + 2}} {
		p := Line(values).Scatter(values, values).Histogram(values)
		for _, p := range []*Plot{p, p.LogY()} {
			if err := p.Save(filepath.Join(t.TempDir(), "plot.svg")); err != nil || !strings.Contains(p.String(), "└") {
				t.Errorf("%v gives %v, and\n%s", values, err, p)
			}
		}
	}
}

func TestTicksAreRound(t *testing.T) {
	for want, s := range map[string]scale{
		"0 0.2 0.4 0.6 0.8 1": {0, 1, false}, "-5 0 5 10 15": {-7, 18, false}, "1000.1 1000.2 1000.3 1000.4": {1000.05, 1000.45, false},
		"0.001 0.01 0.1 1 10": {-3.2, 1, true}, "0.1 0.2 0.5 1 2": {-1, 0.4, true},
	} {
		var labels []string
		for _, tick := range s.ticks() {
			labels = append(labels, tick.Label)
		}
		if got := strings.Join(labels, " "); got != want {
			t.Errorf("%v has the ticks %s, want %s", s, got, want)
		}
	}
}

func TestSave(t *testing.T) {
	dir, p := t.TempDir(), Line([]int{1, 2}).Title("<script>")
	for name, want := range map[string]string{"a.png": "\x89PNG", "a.PDF": "%PDF", "a.svg": "&lt;script&gt;"} {
		err := p.Save(filepath.Join(dir, name))
		if file, _ := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Contains(file, []byte(want)) {
			t.Errorf("%s has no %q: %v", name, want, err)
		}
	}
	if err := p.Save(filepath.Join(dir, "a.txt")); err == nil || !strings.Contains(err.Error(), ".png, .svg or .pdf") {
		t.Errorf("another ending gives %v", err)
	}
}

func TestImages(t *testing.T) {
	red, grey, magenta := color.NRGBA{255, 0, 0, 255}, color.NRGBA{128, 128, 128, 255}, color.NRGBA{255, 0, 255, 255}
	rgb := tensor.From([]float64{1, 0, 0})
	for name, c := range map[string]struct {
		tensor *tensor.Tensor
		size   image.Point
		last   color.NRGBA
	}{
		"channels first":  {rgb.Reshape(3, 1, 1).Expand(3, 2, 5), image.Pt(5, 2), red},
		"channels last":   {rgb.Expand(2, 5, 3), image.Pt(5, 2), red},
		"a batch":         {rgb.Reshape(3, 1, 1).Expand(16, 3, 2, 2), image.Pt(23, 5), red},
		"a batch of grey": {tensor.Full(0.5, 2, 5, 5), image.Pt(11, 5), grey},
		"bytes":           {tensor.FromAs(tensor.Uint8, [][]int{{0, 128}}), image.Pt(2, 1), grey},
		"another range":   {tensor.From([][]float64{{-4, 4, 0}}), image.Pt(3, 1), grey},
		"a NaN":           {tensor.From([][]float64{{1, math.NaN()}}), image.Pt(2, 1), magenta},
	} {
		picture := Image(c.tensor)
		if size := picture.Bounds().Size(); size != c.size || picture.At(size.X-1, size.Y-1) != c.last {
			t.Errorf("%s: %v pixels, of which the last is %v", name, size, picture.At(size.X-1, size.Y-1))
		}
	}
	small := Image(tensor.From([][]float64{{0, 1}, {0.5, 0}}))
	if text := Render(small)[display.Text]; text != "image of 2×2 pixels\n  ██\n▒▒" || inked(inNotebook(t, small), grey) != image.Rect(0, 256, 256, 512) {
		t.Errorf("enlarged, its grey is at %v, and as text it is\n%s", inked(inNotebook(t, small), grey), text)
	}
	if size := inNotebook(t, image.NewGray(image.Rect(0, 0, 8000, 40))).Bounds().Size(); size != image.Pt(2000, 10) {
		t.Errorf("a large image is sent with %v pixels", size)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for want, mistake := range map[string]func(){
		"Line: it takes a tensor or a slice of numbers, not []string": func() { Line([]string{"a"}) },
		"Line: it takes a vector of real numbers, not f32[2,3]":       func() { Line(tensor.Ones(2, 3)) },
		"Line: it takes y, or x and y, not 0 arguments":               func() { Line() },
		"Line: 1,000,000,000,000 values are more than the limit":      func() { Line(tensor.Ones(1).Expand(1e12)) },
		"Scatter: x has 1 value, and y has 2":                         func() { Scatter([]int{1}, []int{1, 2}) },
		"Histogram: it takes one number of bins, from 1 to 1,024":     func() { Histogram([]int{1}, 0) },
		"Legend: there are 2 names for 1 series":                      func() { Line([]int{1}).Legend("a", "b") },
		"Image: f32[2,2,2,2] is not [height, width]":                  func() { Image(tensor.Ones(2, 2, 2, 2)) },
		"Add: it takes a number or a real tensor of one element":      func() { NewLossCurve().Add(tensor.Ones(2)) },
		"Add: the bar is nil or a zero value":                         func() { new(Progress).Add(1) },
	} {
		if err := tensor.Try(mistake); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestALargeTensorIsSummedUp(t *testing.T) {
	x, here := tensor.Arange(1000).Remainder(4).Sub(1).Cast(tensor.Float32).Log().Reshape(2, 500), sourcetest.Line()
	want := `f32[2,500] on tpu:0, 3.9 KiB, a view
250 NaN, 250 -Inf; min 0, max 0.6931, mean 0.3466, std 0.3469, 250 zeros
The NaN at [0, 0] began in aten.log at HERE, as log(-1).
The -Inf at [0, 1] began in aten.log at HERE, as log(0).
0 │█                              █│ 0.6931
[[    NaN    -Inf       0 …    -Inf       0 0.69315]
 [    NaN    -Inf       0 …    -Inf       0 0.69315]]`
	if forms := Render(x); forms[display.Text] != strings.ReplaceAll(want, "HERE", here) || !strings.Contains(forms[display.HTML], "<b>250 NaN, 250 -Inf</b>") {
		t.Errorf("got\n%s\n%s", forms[display.Text], forms[display.HTML])
	}
	if small := tensor.Ones(2, 2); Render(small)[display.Text] != small.String() {
		t.Errorf("a small one shows as %s", Render(small)[display.Text])
	}
}

func BenchmarkPlot(b *testing.B) {
	display.SetScreen(display.Notebook)
	defer display.SetScreen(display.File)
	x, y := tensor.Randn(1e6), tensor.Randn(1e6)
	for name, p := range map[string]*Plot{"line of 1,000": Line(x.Slice(0, 0, 1000)), "line of a million": Line(y), "scatter of a million": Scatter(x, y), "tangle": Line(x.Slice(0, 0, maxSegments), y.Slice(0, 0, maxSegments))} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Render(p)
			}
		})
	}
}
