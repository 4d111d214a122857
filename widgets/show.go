// Package widgets shows rich output in a notebook, and text in a terminal: plots,
// images, a live loss curve, progress bars and controls. It keeps no tensor that it is
// given, and reports bad input by panicking with a *tensor.Error, as an op does.
package widgets

import (
	"fmt"
	"image"
	"image/color"
	"reflect"

	"github.com/google/uuid"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// HTML is markup that a notebook renders. A terminal shows it as it is.
type HTML string

// Markdown is text that a notebook renders. A terminal shows it as it is.
type Markdown string

// Output is something that [Show] has put on the screen.
type Output struct{ id string }

// Show displays a value at once, as a cell does the value that it ends with.
func Show(value any) *Output {
	o := &Output{uuid.NewString()}
	display.Show(o.id, Render(value), false)
	return o
}

// Update replaces the output with another value, from this cell or a later one.
func (o *Output) Update(value any) { display.Show(o.id, Render(value), true) }

// Render returns the forms in which a value can be shown, by MIME type. There is
// always "text/plain". In a notebook, a plot or an image also has "image/png", in base64.
func Render(value any) map[string]string {
	if v := reflect.ValueOf(value); v.Kind() == reflect.Pointer && v.IsNil() {
		return display.Bundle{display.Text: fmt.Sprint(value)}
	}
	switch v := value.(type) {
	case HTML:
		return display.Bundle{display.Text: string(v), display.HTML: string(v)}
	case Markdown:
		return display.Bundle{display.Text: string(v), display.Markdown: string(v)}
	case *tensor.Tensor:
		return tensorView(v)
	case *Plot:
		return v.bundle()
	case *LossCurve:
		return v.bundle(true)
	case *Progress:
		return v.bundle(true)
	case Widget:
		return modelOf("Show", v).bundle()
	case color.Color, image.Rectangle: // which can be images too, but are not meant as any
	case image.Image:
		return imageView(v)
	case fmt.Stringer, error:
	default:
		if list := reflect.ValueOf(value); list.Kind() == reflect.Slice && list.Len() > maxElements {
			return display.Bundle{display.Text: fmt.Sprintf("%v and %d more", list.Slice(0, maxElements), list.Len()-maxElements)}
		}
	}
	return display.Bundle{display.Text: fmt.Sprint(value)}
}

// maxElements is how much of a slice is shown.
const maxElements = 1000
