package widgets

import (
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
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

// A tensor with no more elements than allShown prints them all, and needs no summary as text.
const allShown = 100

// tensorView shows a tensor's summary, and below it the values that printing it gives.
func tensorView(t *tensor.Tensor) display.Bundle {
	text := t.String()
	var r tensorinfo.Detail
	err := tensor.Try(func() { r = computed("", t, tensorinfo.Look{Bins: tensorinfo.SummaryBins}) })
	if err != nil || r.Statistics.Count < 2 {
		return display.Bundle{display.Text: text}
	}
	// The text begins with the shape and perhaps the device, which the summary has already.
	afterShape := text[strings.IndexAny(text, " \n"):]
	d := r.Document()
	d.Values(strings.TrimPrefix(afterShape, " on cpu")[1:])
	b := d.Bundle()
	if r.Statistics.Count <= allShown {
		b[display.Text] = text
	}
	return b
}
