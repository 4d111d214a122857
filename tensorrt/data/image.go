package data

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"

	"github.com/bep/imagemeta"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const (
	maxImageBytes = 256 << 20
	maxPixels     = 1 << 26
)

// Channels says what an image's tensor holds. Its value is their number.
type Channels int

// The choices of channels. Alpha is not multiplied into the colours, and without it they are as they are stored.
const (
	Gray Channels = 1
	RGB  Channels = 3
	RGBA Channels = 4
)

// ReadImage reads a PNG or JPEG file of up to 2^26 pixels as Float32 [3, height, width]:
// red, green and blue from 0 to 1. A photograph is turned as its EXIF orientation says.
func ReadImage(path string) (*tensor.Tensor, error) { return ReadImageAs(RGB, path) }

// ReadImageAs is [ReadImage] with a choice of channels.
func ReadImageAs(channels Channels, path string) (t *tensor.Tensor, err error) {
	if channels != Gray && channels != RGB && channels != RGBA {
		return nil, fmt.Errorf("an image has 1, 3 or 4 channels, not %d", channels)
	}
	file, err := textfile.ReadBytes(path, maxImageBytes)
	if err != nil {
		return nil, err
	}
	p, err := decode(file)
	if err == nil {
		err = tensor.Try(func() { t = p.tensor(channels) })
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// A picture is a decoded image, as it is stored.
type picture struct {
	image.Point // its size
	// at gives a pixel's colour, without alpha multiplied in.
	at          func(x, y int) color.NRGBA64
	orientation int
}

func newPicture(decoded image.Image, orientation int) picture {
	return picture{Point: decoded.Bounds().Size(), at: colorsOf(decoded), orientation: orientation}
}

const (
	pngSignature  = "\x89PNG\r\n\x1a\n"
	jpegSignature = "\xff\xd8"
	// pngEnd is the type of a PNG's last chunk.
	pngEnd = "IEND"
)

func decode(file []byte) (p picture, err error) {
	begins := func(at int, signature string) bool {
		return len(file) > at && bytes.HasPrefix(file[at:], []byte(signature))
	}
	switch {
	case len(file) == 0:
		return p, errors.New("the file is empty")
	case begins(0, pngSignature):
		p, err = decodePNG(file)
	case begins(0, jpegSignature):
		p, err = decodeJPEG(file)
	default:
		for _, other := range []struct {
			at              int
			signature, name string
		}{{0, "GIF8", "GIF"}, {8, "WEBP", "WebP"}, {4, "ftyp", "HEIC or AVIF"}, {0, "BM", "BMP"}, {0, "II*\x00", "TIFF"}, {0, "MM\x00*", "TIFF"}} {
			if begins(other.at, other.signature) {
				return p, fmt.Errorf("this is %s; convert it to PNG or JPEG", other.name)
			}
		}
		return p, errors.New("this is not a PNG or JPEG file")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file is truncated")
	}
	return p, err
}

// decodeWithin looks at an image's size before it takes memory for it.
func decodeWithin(file []byte, header func(io.Reader) (image.Config, error), pixels func(io.Reader) (image.Image, error)) (image.Image, error) {
	c, err := header(bytes.NewReader(file))
	switch {
	case err != nil:
		return nil, err
	case c.Width == 0 || c.Height == 0:
		return nil, errors.New("the image has no pixels")
	case int64(c.Width)*int64(c.Height) > maxPixels:
		return nil, fmt.Errorf("%d×%d pixels are more than the limit of 2^26", c.Width, c.Height)
	}
	return pixels(bytes.NewReader(file))
}

func decodePNG(file []byte) (picture, error) {
	if !bytes.Contains(file, []byte(pngEnd)) { // for which package png blames the pixels
		return picture{}, io.ErrUnexpectedEOF
	}
	decoded, err := decodeWithin(file, png.DecodeConfig, png.Decode)
	if err != nil {
		return picture{}, err
	}
	return newPicture(decoded, orientationOf(file, imagemeta.PNG)), nil
}

// colorsOf avoids Color.RGBA, which loses the colours of transparent pixels.
func colorsOf(decoded image.Image) func(x, y int) color.NRGBA64 {
	switch m := decoded.(type) {
	case *image.NRGBA:
		return func(x, y int) color.NRGBA64 { return widened(m.NRGBAAt(x, y)) }
	case *image.NRGBA64:
		return m.NRGBA64At
	case *image.Paletted:
		var palette [256]color.NRGBA64
		for i, c := range m.Palette {
			palette[i] = widened(color.NRGBAModel.Convert(c).(color.NRGBA))
		}
		return func(x, y int) color.NRGBA64 { return palette[m.ColorIndexAt(x, y)] }
	case *image.YCbCr:
		return smoothYCbCr(m)
	case *image.CMYK:
		return func(x, y int) color.NRGBA64 { return fromCMYK(m.CMYKAt(x, y)) }
	}
	opaque := decoded.(image.RGBA64Image)
	return func(x, y int) color.NRGBA64 { return color.NRGBA64(opaque.RGBA64At(x, y)) }
}

func widened(c color.NRGBA) color.NRGBA64 {
	return color.NRGBA64{R: uint16(c.R) * 0x101, G: uint16(c.G) * 0x101, B: uint16(c.B) * 0x101, A: uint16(c.A) * 0x101}
}

// upright returns the size of the picture as it is to be seen, where its first stored
// pixel lies in that, and how far each step in the stored picture goes.
func (p picture) upright() (size image.Point, first int, step image.Point) {
	size = p.Point
	if p.orientation > 4 {
		size.X, size.Y = size.Y, size.X
	}
	step = image.Pt(1, size.X)
	if o := p.orientation; o == 2 || o == 3 || o == 6 || o == 7 {
		first, step.X = size.X-1, -1
	}
	if o := p.orientation; o == 3 || o == 4 || o == 7 || o == 8 {
		first, step.Y = first+(size.Y-1)*size.X, -size.X
	}
	if p.orientation > 4 {
		step.X, step.Y = step.Y, step.X
	}
	return size, first, step
}

func (p picture) tensor(channels Channels) *tensor.Tensor {
	const white = 0xFFFF
	size, first, step := p.upright()
	plane := size.X * size.Y
	return (*tensor.Tensor)(dispatch.Write("", ir.Type{DType: ir.Float32, Dims: []int{int(channels), size.Y, size.X}}, func(dst []byte) {
		values := ir.As[float32](dst)
		for y := range p.Y {
			for x := range p.X {
				c, at := p.at(x, y), first+x*step.X+y*step.Y
				if channels == Gray { // by ITU-R BT.601
					values[at] = float32(float64(299*int(c.R)+587*int(c.G)+114*int(c.B)) / (1000 * white))
					continue
				}
				values[at], values[plane+at], values[2*plane+at] = float32(c.R)/white, float32(c.G)/white, float32(c.B)/white
				if channels == RGBA {
					values[3*plane+at] = float32(c.A) / white
				}
			}
		}
	}))
}
