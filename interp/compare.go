package interp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// comparedSettings lists the settings that %%compare can vary, the default first.
var comparedSettings = []string{"mode", "precision", "chip"}

// variants returns a comparison with the runs that some arguments ask for.
func variants(arguments []string) (r profiler.Comparison, err error) {
	if r.Setting = comparedSettings[0]; len(arguments) > 0 {
		r.Setting, arguments = arguments[0], arguments[1:]
	}
	if !slices.Contains(comparedSettings, r.Setting) {
		return r, fmt.Errorf("it compares mode, precision or chip, not %q; the code goes on the lines below it", r.Setting)
	}
	setting := dispatch.Settings[slices.IndexFunc(dispatch.Settings, func(s dispatch.Setting) bool { return s.Name == r.Setting })]
	for _, value := range arguments {
		if !slices.Contains(setting.Values, value) {
			return r, fmt.Errorf("%q is not a %s; choose %s", value, r.Setting, setting.Choices())
		}
	}
	for _, value := range setting.Values {
		if len(arguments) == 0 || slices.Contains(arguments, value) {
			r.Runs = append(r.Runs, profiler.Variant{Value: value})
		}
	}
	if len(r.Runs) < 2 {
		return r, errors.New("it takes two or more values to compare, or none for all")
	}
	return r, nil
}

func (s *Session) compare(ctx context.Context, m cellMagic) *Error {
	r, err := variants(m.arguments)
	if err != nil {
		return magicError(m.Part, err)
	}
	return s.repeatable(ctx, m, func(c *compiled) *Error {
		start, err := s.takeState(ctx, c.part.Unit)
		if err != nil {
			return magicFailure(ctx, m.Part, err)
		}
		defer start.close()
		r.Status = profiler.ReadStatus()
		t := trial{Session: s, magic: m, code: c, start: start, Comparison: r, results: make([]tensorinfo.Results, len(r.Runs))}
		return t.run(ctx)
	})
}

// A trial is a comparison that is being made.
type trial struct {
	*Session
	profiler.Comparison
	magic   cellMagic
	code    *compiled
	start   *state
	results []tensorinfo.Results // for each of Runs
	own     string               // the session's value of the setting
}

// run makes the run under the session's own setting last, and shows only that one's output.
// So the cell looks, and leaves all, as if it had run once.
func (t *trial) run(ctx context.Context) (failure *Error) {
	t.own = dispatch.Get(t.Setting)
	defer func() {
		for i := range t.results {
			t.results[i].Close()
		}
		var err error
		if t.quietly(func() { err = dispatch.Set(t.Setting, t.own) }); err != nil && failure == nil {
			failure = magicFailure(ctx, t.magic.Part, fmt.Errorf("%s is left at %s: %w", t.Setting, dispatch.Get(t.Setting), err))
		}
	}()
	kept := slices.IndexFunc(t.Runs, func(v profiler.Variant) bool { return v.Value == t.own })
	if kept < 0 {
		kept = len(t.Runs) - 1
	}
	history := len(t.history)
	for _, i := range append(slices.Delete(indices(len(t.Runs)), kept, kept+1), kept) {
		if t.Kept != "" {
			if err := t.restore(ctx, t.start); err != nil {
				return magicFailure(ctx, t.magic.Part, fmt.Errorf("the state is left as %s made it: %w", t.Kept, err))
			}
			t.history, t.Kept = t.history[:history], ""
		}
		failure = t.try(ctx, i, i == kept)
		if failure != nil && (failure.Kind == "Interrupted" || failure.Kind == "Exit") {
			return failure
		}
	}
	if t.measureDrift(ctx); ctx.Err() != nil {
		return magicFailure(ctx, t.magic.Part, ctx.Err())
	}
	t.magic.report(t.Comparison)
	return failure
}

func indices(n int) (all []int) {
	for i := range n {
		all = append(all, i)
	}
	return all
}

// try makes one run, and notes how it went.
func (t *trial) try(ctx context.Context, i int, aloud bool) (failure *Error) {
	v, results := &t.Runs[i], &t.results[i]
	defer func() {
		if failure != nil {
			v.Error, _, _ = strings.Cut(failure.Error(), "\n")
		}
	}()
	var err error
	if t.quietly(func() { err = dispatch.Set(t.Setting, v.Value) }); err != nil {
		return magicFailure(ctx, t.magic.Part, err)
	}
	// An exported program makes this run, if it is the last.
	if v.Value != t.own {
		t.recordSetting(t.Setting, v.Value)
		defer t.recordSetting(t.Setting, t.own)
	}
	t.observer.Store(new(func(values []any) { addShown(results, values) }))
	defer t.observer.Store(nil)
	meter := profiler.StartMeter()
	var elapsed float64
	run := func() {
		seconds := t.stopwatch()
		failure = t.runOnce(ctx, t.code)
		elapsed = seconds()
	}
	if t.Kept = v.Value; aloud {
		run()
	} else {
		t.quietly(run)
	}
	t.dropDisplaced(t.start)
	v.Effort = meter.Read()
	if v.Seconds = elapsed; failure == nil {
		t.Unrestored = max(t.Unrestored, t.addChanges(results, t.start))
	}
	return failure
}

// addShown adds the values that a cell ends with.
func addShown(results *tensorinfo.Results, values []any) {
	for i, value := range values {
		name := "the cell's value"
		if len(values) > 1 {
			name += fmt.Sprint(" ", i+1)
		}
		if x, ok := value.(*tensor.Tensor); ok && x != nil {
			results.AddTensor(name, (*dispatch.Handle)(x).Pin(""))
		} else if numbers, ok := floats(value); ok {
			results.AddNumbers(name, numbers)
		}
	}
}

// measureDrift takes as its reference the first run that ended well, or of precisions the highest.
func (t *trial) measureDrift(ctx context.Context) {
	order := slices.DeleteFunc(indices(len(t.Runs)), func(i int) bool { return t.Runs[i].Error != "" })
	if t.Setting == "precision" {
		slices.Reverse(order)
	}
	for _, i := range order {
		t.Reference, t.Runs[i].Drift = t.Runs[order[0]].Value, t.results[i].DriftFrom(ctx, &t.results[order[0]])
	}
}
