package widgets

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Image turns a tensor into an image, which a cell shows as it does any [image.Image].
// The shape is [height, width], or has 1, 3 or 4 channels (grey, RGB or RGBA) before or
// after those. A batch, with one more dimension in front, makes a grid.
//
// Uint8 goes from 0 to 255, and other values from 0 to 1, or from their least to their
// greatest if any is outside that. A pixel that is not finite is magenta.
func Image(t *tensor.Tensor) image.Image {
	const op = "Image"
	info := (*dispatch.Handle)(t).Type(op)
	dims, strides, ok := imageLayout(info.Dims)
	if !ok || info.DType.IsComplex() || ir.Count(dims) == 0 {
		dispatch.Fail(op, "%v is not [height, width] with 1, 3 or 4 channels before or after, nor a batch of those", info)
	}
	mustFit(op, ir.Count(dims))
	values := t.Float64s()
	s := scale{low: 0, high: 255}
	if info.DType != ir.Uint8 {
		s = brightness(values)
	}
	count, channels, height, width := dims[0], dims[1], dims[2], dims[3]
	across := min(count, max(int(math.Ceil(math.Sqrt(float64(2*count*height)/float64(width)))), 8))
	picture := image.NewNRGBA(image.Rect(0, 0, across*(width+1)-1, (count+across-1)/across*(height+1)-1))
	for n := range count {
		for y := range height {
			for x := range width {
				at := n*strides[0] + y*strides[2] + x*strides[3]
				picture.SetNRGBA(n%across*(width+1)+x, n/across*(height+1)+y, pixel(values[at:], channels, strides[1], s))
			}
		}
	}
	return picture
}

// imageLayout gives a shape as batch, channels, height and width. Where both ends could be
// the channels they are the first, as in PyTorch.
func imageLayout(shape []int) (dims, strides []int, ok bool) {
	if len(shape) < 2 || len(shape) > 4 {
		return nil, nil, false
	}
	dims = slices.Concat([]int{1, 1}[:4-len(shape)], shape)
	for _, order := range [][]int{{0, 1, 2, 3}, {0, 3, 1, 2}, {1, 0, 2, 3}} {
		if slices.Contains([]int{1, 3, 4}, dims[order[1]]) && (order[0] == 0 || len(shape) == 3) {
			return ir.Pick(dims, order), ir.Pick(ir.Strides(dims), order), true
		}
	}
	return nil, nil, false
}

func brightness(values []float64) scale {
	s := scale{low: math.Inf(1), high: math.Inf(-1)}
	for _, v := range values {
		if finite(v) {
			s.include(v)
		}
	}
	if s.low >= 0 && s.high <= 1 {
		return scale{low: 0, high: 1}
	}
	s.finish()
	return s
}

func pixel(values []float64, channels, stride int, s scale) color.NRGBA {
	levels := [4]uint8{3: 255}
	for c := range max(channels, 3) {
		v := values[c%channels*stride]
		if !finite(v) {
			return color.NRGBA{R: 255, B: 255, A: 255}
		}
		levels[c] = uint8(math.Round(255 * s.place(v)))
	}
	return color.NRGBA{levels[0], levels[1], levels[2], levels[3]}
}

// In a page's pixels, a small image is enlarged until its short or its long side reaches
// these sizes, and a large one is reduced.
const enlargedShort, enlargedLong, largestShown = 256, 640, 1024

func imageView(picture image.Image) display.Bundle {
	size := picture.Bounds().Size()
	text := fmt.Sprintf("image of %d×%d pixels", size.X, size.Y)
	if picture.Bounds().Empty() {
		return display.Bundle{display.Text: text}
	}
	b, long := display.Bundle{display.Text: text + "\n" + shaded(picture)}, max(size.X, size.Y)
	if display.Current() == display.Notebook {
		// Whole factors keep pixels square and sharp.
		size = size.Mul(max(min(enlargedShort/min(size.X, size.Y), enlargedLong/long), 1) * display.Density)
		for max(size.X, size.Y) > largestShown*display.Density {
			size = image.Pt(max(size.X/2, 1), max(size.Y/2, 1))
		}
		b[display.PNG] = encodePNG(resized(picture, size))
	}
	return b
}

// resized averages up to 4 by 4 of the pixels that each new one covers.
func resized(picture image.Image, size image.Point) *image.RGBA {
	from, to := picture.Bounds(), image.NewRGBA(image.Rectangle{Max: size})
	cover := func(i, old, size int) (first, end, step int) {
		first = i * old / size
		end = max((i+1)*old/size, first+1)
		return first, end, (end - first + 3) / 4
	}
	for y := range size.Y {
		top, bottom, down := cover(y, from.Dy(), size.Y)
		if above, _, _ := cover(y-1, from.Dy(), size.Y); y > 0 && above == top {
			copy(to.Pix[y*to.Stride:], to.Pix[(y-1)*to.Stride:y*to.Stride])
			continue
		}
		for x := range size.X {
			left, right, across := cover(x, from.Dx(), size.X)
			if before, _, _ := cover(x-1, from.Dx(), size.X); x > 0 && before == left {
				to.SetRGBA(x, y, to.RGBAAt(x-1, y))
				continue
			}
			var red, green, blue, alpha, n uint32
			for j := top; j < bottom; j += down {
				for i := left; i < right; i += across {
					r, g, b, a := picture.At(from.Min.X+i, from.Min.Y+j).RGBA()
					red, green, blue, alpha, n = red+r, green+g, blue+b, alpha+a, n+0x100
				}
			}
			to.SetRGBA(x, y, color.RGBA{uint8(red / n), uint8(green / n), uint8(blue / n), uint8(alpha / n)})
		}
	}
	return to
}

// shaded draws an image in characters, two to a pixel if it is small enough.
func shaded(picture image.Image) string {
	const columns, rows = 78, 32
	size := picture.Bounds().Size()
	factor := min(1, columns/2/float64(size.X), rows/float64(size.Y))
	small := resized(picture, image.Pt(max(int(2*float64(size.X)*factor), 1), max(int(float64(size.Y)*factor), 1)))
	lines := make([]string, small.Rect.Dy())
	for y := range lines {
		for x := range small.Rect.Dx() {
			lines[y] += string([]rune(" ░▒▓█")[int(color.GrayModel.Convert(small.RGBAAt(x, y)).(color.Gray).Y)*5/256])
		}
		lines[y] = strings.TrimRight(lines[y], " ")
	}
	return strings.Join(lines, "\n")
}

// writePNG cannot fail, since a picture here is never empty.
func writePNG(file *bytes.Buffer, picture image.Image) {
	_ = (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(file, picture)
}

func encodePNG(picture image.Image) string {
	var file bytes.Buffer
	writePNG(&file, picture)
	return base64.StdEncoding.EncodeToString(file.Bytes())
}
