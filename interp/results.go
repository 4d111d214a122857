package interp

import (
	"strconv"
	"strings"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/widgets"
)

// Report shows what ended a goroutine.
func (s listener) Report(p *hooks.Panic) {
	s.streams.write("stderr", "in a goroutine: "+s.fromPanic(p, "a cell").Error()+"\n")
}

// Show displays what a cell ended with, but for an error that is nil.
func (s listener) Show(values []any) {
	if last := len(values) - 1; values[last] == nil {
		values = values[:last]
	}
	values = s.linker.Printable("", values...)
	for _, v := range values {
		if t, ok := v.(*tensor.Tensor); ok && t != nil {
			err := dispatch.Try(func() { (*dispatch.Handle)(t).Read("", 0, func(dispatch.Layout, []byte) {}) })
			if err != nil && dispatch.Get("backend") != "dry" {
				panic(err) // which is the cell's
			}
		}
	}
	defer s.untimed(time.Now())
	if observe := s.observer.Load(); observe != nil {
		(*observe)(values)
	}
	var texts []string
	var bundle display.Bundle
	for _, v := range values {
		if _, showing := v.(*widgets.Output); showing || s.quiet.Load() {
			return
		}
		if text, ok := v.(string); ok {
			v = strconv.Quote(text)
		}
		bundle = widgets.Render(v)
		texts = append(texts, bundle[display.Text])
	}
	if len(texts) > 1 {
		bundle = display.Bundle{display.Text: strings.Join(texts, ", ")}
	}
	if len(texts) > 0 {
		s.streams.send(func(out Output) { out.Result(bundle) })
	}
}
