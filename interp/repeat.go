package interp

// This file runs a cell's code several times, for the magics that time it and compare its runs.

import (
	"context"
	"fmt"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/interp/magics"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// stopwatch returns a function that gives the seconds since, less those spent in compiling
// Go and in showing values, which are the session's work and not the code's.
func (s *Session) stopwatch() func() float64 {
	start, before := time.Now(), s.overhead.Load()
	return func() float64 { return max(time.Since(start)-time.Duration(s.overhead.Load()-before), 0).Seconds() }
}

// untimed keeps the time since start off every stopwatch.
func (s *Session) untimed(start time.Time) { s.overhead.Add(int64(time.Since(start))) }

// quietly runs f, and drops what it prints and shows.
func (s *Session) quietly(f func()) {
	flush := func() { s.streams.send(func(Output) {}) }
	flush()
	s.quiet.Store(true)
	out := s.streams.redirect(nil)
	defer func() {
		s.quiet.Store(false)
		flush()
		s.streams.redirect(out)
	}()
	f()
}

// A repeatable implements magics.Code, which describes its methods.
type repeatable struct {
	s    *Session
	code *compiled
}

func (r repeatable) Run(ctx context.Context) (seconds float64, err error) {
	elapsed := r.s.stopwatch()
	err = forMagic(r.s.runOnce(ctx, r.code))
	return elapsed(), err
}

func (r repeatable) Repeat(ctx context.Context, again func(seconds float64) bool) error {
	var failure *Error
	r.s.quietly(func() {
		dispatch.Current().BeginCell(r.code.part.Unit) // one for all the runs, or they would push every other cell out of the reports
		for {
			elapsed := r.s.stopwatch()
			_, failure = r.s.perform(ctx, r.code, r.s.labelMentioned)
			if failure != nil || !again(elapsed()) {
				return
			}
		}
	})
	r.s.labelAll()
	return forMagic(failure)
}

func (r repeatable) Snapshot(ctx context.Context, setting string) (magics.Snapshot, error) {
	start, err := r.s.takeState(ctx, r.code.part.Unit)
	if err != nil {
		return nil, err
	}
	own := dispatch.Current().Get(setting)
	switch {
	case setting == magics.VariesAutocast:
		own = "off"
	case setting == magics.VariesDType && start.tensors.AllFloatsAre(ir.Float32):
		own = ir.Float32.String()
	case setting == magics.VariesDType:
		own = magics.AsWritten
	}
	return &replay{repeatable: r, start: start, steps: len(r.s.history), setting: setting, own: own}, nil
}

// A replay implements magics.Snapshot, which describes its methods.
type replay struct {
	repeatable
	start *state
	// steps is the length that the session's history had.
	steps int
	// own is the session's value of the setting that is varied.
	setting, own string
}

func (r *replay) Restore(ctx context.Context) error {
	if err := r.s.restore(ctx, r.start); err != nil {
		return err
	}
	r.s.history = r.s.history[:r.steps]
	return nil
}

func (r *replay) Own() string { return r.own }

// dtypes has those that a comparison can name. Its own value is none of them, unless that is f32.
var dtypes = map[string]ir.DType{"f64": ir.Float64, "f32": ir.Float32, "bf16": ir.BFloat16, "f16": ir.Float16}

func (r *replay) Vary(value string) (err error) {
	rt, dtype := dispatch.Current(), dtypes[value]
	switch {
	case r.setting == magics.VariesAutocast:
		rt.SetDefaults(dispatch.Defaults{Autocast: dtype})
	case r.setting == magics.VariesDType && value == r.own:
		rt.SetDefaults(dispatch.Defaults{})
	case r.setting == magics.VariesDType:
		rt.SetDefaults(dispatch.Defaults{Float: dtype})
		err = r.start.tensors.Cast(dtype)
	default:
		r.s.quietly(func() { err = rt.Set(r.setting, value) })
	}
	return err
}

func (r *replay) Run(ctx context.Context, quiet bool, results *tensorinfo.Results) (seconds float64, err error) {
	// If this run is the last, an exported program makes it, under the same value.
	if value := dispatch.Current().Get(r.setting); value != "" && value != r.own {
		r.s.recordSetting(r.setting, value)
		defer r.s.recordSetting(r.setting, r.own)
	}
	r.s.observer.Store(new(func(values []any) { addShown(results, values) }))
	defer r.s.observer.Store(nil)
	run := func() { seconds, err = r.repeatable.Run(ctx) }
	if quiet {
		r.s.quietly(run)
	} else {
		run()
	}
	r.s.dropDisplaced(r.start)
	return seconds, err
}

func (r *replay) AddChanges(results *tensorinfo.Results) (missed int) {
	return r.s.addChanges(results, r.start)
}

func (r *replay) Close() { r.start.close() }

// addShown adds the values that a cell ends with.
func addShown(results *tensorinfo.Results, values []any) {
	for i, value := range values {
		name := "the cell's value"
		if len(values) > 1 {
			name += fmt.Sprint(" ", i+1)
		}
		if x, ok := value.(*tensor.Tensor); ok && x != nil {
			results.AddTensor(name, inspect.Pin("", (*dispatch.Handle)(x)))
		} else if numbers, ok := floats(value); ok {
			results.AddNumbers(name, numbers)
		}
	}
}
