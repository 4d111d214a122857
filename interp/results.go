package interp

import (
	"reflect"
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

// GoroutineFailure returns the first panic, fatal error or exit that has ended a goroutine since it
// was last called, or nil. That has been shown already, but has failed no cell, and may have come
// between cells. A front end that has an exit status asks after each cell, and at the end.
func (s *Session) GoroutineFailure() *Error { return s.fromPanic(s.linker.TakeFailure(), "a cell") }

// Swallowed is for dispatch.Swallowed.
func (s listener) Swallowed(err *dispatch.Error) { s.linker.Swallowed(err) }

// Show displays what a cell ended with. If the last value is an error, the cell fails with that
// instead, unless it is nil.
func (s listener) Show(values []any) {
	last := values[len(values)-1]
	if last == nil {
		values = values[:len(values)-1]
	} else if err, ok := last.(error); ok && !isNilPointer(err) {
		s.linker.EndWithError(err)
		return
	}
	values = s.linker.Printable("", values...)
	s.linker.Format(func() { compute(values) })
	defer s.untimed(time.Now())
	if observe := s.observer.Load(); observe != nil {
		(*observe)(values)
	}
	if s.quiet.Load() {
		return
	}
	var bundle display.Bundle
	s.linker.Format(func() { bundle = render(values) })
	if bundle != nil {
		s.streams.send(func(out Output) { out.Result(bundle) })
	}
}

func isNilPointer(value any) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}

// compute waits for the values that are tensors. That is the cell's own work, whereas drawing them is not.
func compute(values []any) {
	for _, v := range values {
		if t, ok := v.(*tensor.Tensor); ok && t != nil {
			dispatch.Swallowed(dispatch.Try(func() { (*dispatch.Handle)(t).Read("", 0, func(dispatch.Layout, []byte) {}) }))
		}
	}
}

// render returns nil if there is nothing to show. Several values are shown as text.
func render(values []any) (bundle display.Bundle) {
	var texts []string
	for _, v := range values {
		if _, showing := v.(*widgets.Output); showing {
			return nil
		}
		if text, ok := v.(string); ok {
			v = strconv.Quote(text)
		}
		bundle = widgets.Render(v)
		texts = append(texts, bundle[display.Text])
	}
	if len(texts) > 1 {
		return display.Bundle{display.Text: strings.Join(texts, ", ")}
	}
	return bundle
}
