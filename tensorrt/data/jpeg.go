package data

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"io"
	"slices"

	"github.com/bep/imagemeta"
)

// Package image/jpeg does the decoding. This file adds what it lacks to be safe on any file and to agree
// with libjpeg, which decoded the images that models were trained on: a limit on scans, and interpolated chroma.

// maxScans limits a progressive file, each of whose scans goes over every pixel
// however few its bytes. Encoders write about ten.
const maxScans = 100

// adobeCMYK is the segment that says four components are CMYK, which libjpeg assumes and package jpeg does not.
const adobeCMYK = "\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"

func decodeJPEG(file []byte) (picture, error) {
	scans, err := countScans(file)
	if err != nil {
		return picture{}, err
	}
	if scans > maxScans {
		return picture{}, fmt.Errorf("it has more scans than the limit of %d", maxScans)
	}
	orientation := orientationOf(file, imagemeta.JPEG)
	if header, _ := jpeg.DecodeConfig(bytes.NewReader(file)); header.ColorModel == color.CMYKModel {
		// If the file has such a segment of its own, that comes later and prevails.
		file = slices.Concat(file[:len(jpegSignature)], []byte(adobeCMYK), file[len(jpegSignature):])
	}
	decoded, err := decodeWithin(file, jpeg.DecodeConfig, jpeg.Decode)
	if _, unsupported := errors.AsType[jpeg.UnsupportedError](err); unsupported {
		return picture{}, fmt.Errorf("%w; it may be lossless, hierarchical or arithmetic-coded, so convert it to an ordinary JPEG", err)
	}
	if err != nil {
		return picture{}, err
	}
	return newPicture(decoded, orientation), nil
}

// countScans counts those of the first image in a file. It fails if the file ends before that image does.
func countScans(file []byte) (scans int, err error) {
	const stuffing, firstRestart, lastRestart, endOfImage, startOfScan, fill = 0x00, 0xD0, 0xD7, 0xD9, 0xDA, 0xFF
	rest := file[len(jpegSignature):]
	for {
		_, rest, _ = bytes.Cut(rest, []byte{0xFF})
		if len(rest) == 0 {
			return 0, io.ErrUnexpectedEOF
		}
		switch marker := rest[0]; {
		case marker == endOfImage:
			return scans, nil
		case marker == stuffing || marker == fill || marker >= firstRestart && marker <= lastRestart:
			continue // no length follows these
		case len(rest) < 3:
			return 0, io.ErrUnexpectedEOF
		case marker == startOfScan:
			scans++
		}
		length := int(binary.BigEndian.Uint16(rest[1:]))
		rest = rest[min(1+length, len(rest)):]
	}
}

// smoothYCbCr interpolates halved chroma with libjpeg's weights and rounding. Package image repeats each
// sample instead, which is up to 97 levels off at a coloured edge.
func smoothYCbCr(m *image.YCbCr) func(x, y int) color.NRGBA64 {
	width, height := (m.Rect.Dx()+1)/2, (m.Rect.Dy()+1)/2
	// beside is the stored sample that is second nearest to a pixel.
	beside := func(i, size int) int { return min(max(i/2+i%2*2-1, 0), size-1) }
	chroma := func(plane []byte, x, y int) int { return int(plane[m.COffset(x, y)]) }
	switch ratio, stride := m.SubsampleRatio, m.CStride; {
	case ratio == image.YCbCrSubsampleRatio440:
		chroma = func(plane []byte, x, y int) int {
			return (3*int(plane[y/2*stride+x]) + int(plane[beside(y, height)*stride+x]) + 1 + y%2) >> 2
		}
	case width <= 2: // libjpeg repeats the samples of so narrow an image
	case ratio == image.YCbCrSubsampleRatio422:
		chroma = func(plane []byte, x, y int) int {
			return (3*int(plane[y*stride+x/2]) + int(plane[y*stride+beside(x, width)]) + 1 + x%2) >> 2
		}
	case ratio == image.YCbCrSubsampleRatio420:
		chroma = func(plane []byte, x, y int) int {
			near, far, other := plane[y/2*stride:], plane[beside(y, height)*stride:], beside(x, width)
			return (9*int(near[x/2]) + 3*int(far[x/2]) + 3*int(near[other]) + int(far[other]) + 8 - x%2) >> 4
		}
	}
	return func(x, y int) color.NRGBA64 {
		// These are JFIF's factors, with 16 bits of fraction. Unlike color.YCbCrToRGB, this rounds to the nearest level.
		luma := int(m.Y[m.YOffset(x, y)])<<16 + 1<<15
		blue, red := chroma(m.Cb, x, y)-128, chroma(m.Cr, x, y)-128
		level := func(n int) uint8 { return uint8(min(max(n>>16, 0), 255)) }
		return widened(color.NRGBA{R: level(luma + 91881*red), G: level(luma - 22554*blue - 46802*red), B: level(luma + 116130*blue), A: 255})
	}
}

// fromCMYK uses no colour profile.
func fromCMYK(c color.CMYK) color.NRGBA64 {
	left := func(ink uint8) uint8 { return uint8((int(255-ink)*int(255-c.K) + 127) / 255) }
	return widened(color.NRGBA{R: left(c.C), G: left(c.M), B: left(c.Y), A: 255})
}
