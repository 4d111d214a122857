package magics

// %%compare runs a cell's code once for each value of a setting, and restores the session's
// variables between runs. The run under the session's own value comes last, and only its output is
// shown. So the cell looks, and leaves the session, as if it had run once.
//
// The dtype and autocast are no settings of the session. Their own value is the one that leaves the
// code as it is written, and that run is always made, so the session never keeps a tensor that was cast.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// switchable lists the settings that the panel has a switch for.
var switchable = []string{"mode", "precision", "chip"}

// varied lists what %%compare can vary, its default first.
var varied = append(slices.Clip(switchable), VariesDType, VariesAutocast)

// These can be varied for a comparison, but are no settings.
const (
	VariesDType    = "dtype"
	VariesAutocast = "autocast"
)

// AsWritten is the dtype of the run that casts nothing, in a session whose floats are not all f32.
const AsWritten = "as written"

// settingNamed takes one of varied. The values of those that are no settings come in the order of their precision.
func settingNamed(name string) dispatch.Setting {
	switch name {
	case VariesDType:
		return dispatch.Setting{Name: name, Values: []string{"f64", "f32", "bf16", "f16"}}
	case VariesAutocast:
		return dispatch.Setting{Name: name, Values: []string{"off", "bf16", "f16"}}
	}
	return dispatch.Settings[slices.IndexFunc(dispatch.Settings, func(s dispatch.Setting) bool { return s.Name == name })]
}

// otherNames has the other spellings of some values, in lower case.
var otherNames = map[string]string{"on": "bf16", "float64": "f64", "float32": "f32", "bfloat16": "bf16", "float16": "f16"}

// parseComparison returns a comparison with an empty run for each value that the arguments ask for.
func parseComparison(arguments []string) (r profiler.Comparison, err error) {
	r.Setting = varied[0]
	if len(arguments) > 0 {
		r.Setting, arguments = arguments[0], arguments[1:]
	}
	if !slices.Contains(varied, r.Setting) {
		return r, fmt.Errorf("it compares mode, precision, chip, dtype or autocast, not %q; the code goes on the lines below it", r.Setting)
	}
	setting := settingNamed(r.Setting)
	var values []string
	for _, word := range arguments {
		value := cmp.Or(otherNames[strings.ToLower(word)], word)
		if !slices.Contains(setting.Values, value) || word == "on" && r.Setting != VariesAutocast {
			return r, fmt.Errorf("%q is not %s; choose %s", word, oneOf(r.Setting), setting.Choices())
		}
		values = append(values, value)
	}
	for _, value := range setting.Values {
		if len(values) == 0 && value != "f64" || slices.Contains(values, value) { // no TPU has f64, so it has to be asked for
			r.Runs = append(r.Runs, profiler.Variant{Value: value})
		}
	}
	if len(r.Runs) < 2 && slices.Contains(switchable, r.Setting) {
		return r, errTooFewValues
	}
	return r, nil
}

var errTooFewValues = errors.New("it takes two or more values to compare, or none for all")

func oneOf(setting string) string {
	if setting == VariesAutocast {
		return "a value of autocast"
	}
	return "a " + setting
}

// withOwn adds the run of the code as it is written, if that has not been asked for.
func withOwn(r profiler.Comparison, own string) []profiler.Variant {
	if slices.Contains(switchable, r.Setting) || slices.ContainsFunc(r.Runs, func(v profiler.Variant) bool { return v.Value == own }) {
		return r.Runs
	}
	runs, values := append(r.Runs, profiler.Variant{Value: own}), append(settingNamed(r.Setting).Values, AsWritten)
	slices.SortFunc(runs, func(a, b profiler.Variant) int { return slices.Index(values, a.Value) - slices.Index(values, b.Value) })
	return runs
}

// A comparer makes one comparison.
type comparer struct {
	*Magics
	call    cellCall
	start   Snapshot
	report  profiler.Comparison
	results []tensorinfo.Results // for each of the report's runs
}

func (m *Magics) compare(ctx context.Context, call cellCall) error {
	report, err := parseComparison(call.arguments)
	if err != nil {
		return err
	}
	return m.withCode(ctx, call, func(code Code) error {
		start, err := code.Snapshot(ctx, report.Setting)
		if err != nil {
			return err
		}
		defer start.Close()
		report.Status = profiler.StatusNow()
		own := start.Own()
		report.Runs = withOwn(report, own)
		if len(report.Runs) < 2 {
			return errTooFewValues
		}
		c := comparer{Magics: m, call: call, start: start, report: report, results: make([]tensorinfo.Results, len(report.Runs))}
		err = c.runAll(ctx, own)
		for i := range c.results {
			c.results[i].Close()
		}
		if stuck := start.Vary(own); stuck != nil && err == nil {
			return fmt.Errorf("%s is left at %s: %w", report.Setting, dispatch.Current().Get(report.Setting), stuck)
		}
		return err
	})
}

// runAll makes the runs and shows the report. It returns the error of the last run, whose state is kept.
func (c *comparer) runAll(ctx context.Context, own string) (err error) {
	order := runOrder(c.report.Runs, own)
	for n, i := range order {
		if c.report.Kept != "" {
			if err := c.restore(ctx); err != nil {
				return fmt.Errorf("the state is left as %s made it: %w", c.report.Kept, err)
			}
			c.report.Kept = ""
		}
		err = locate(ctx, c.call.Part, c.runOne(ctx, i, n < len(order)-1))
		if isInterrupt(err) && c.report.Setting == VariesDType && n < len(order)-1 {
			return cmp.Or(c.restore(ctx), err)
		}
		if isInterrupt(err) || isExit(err) {
			return err
		}
		if err != nil {
			c.report.Runs[i].Error, _, _ = strings.Cut(err.Error(), "\n")
		}
	}
	c.measureDrift(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	c.show(c.report, c.call.asJSON)
	return err
}

// restore goes back to the first state. An interrupt does not stop it from undoing casts.
func (c *comparer) restore(ctx context.Context) error {
	if c.report.Setting == VariesDType {
		ctx = context.WithoutCancel(ctx)
	}
	return c.start.Restore(ctx)
}

// runOrder returns the indices of the runs, with that of the session's own value last.
func runOrder(runs []profiler.Variant, own string) []int {
	var others, last []int
	for i, run := range runs {
		if run.Value == own {
			last = append(last, i)
		} else {
			others = append(others, i)
		}
	}
	return append(others, last...)
}

func (c *comparer) runOne(ctx context.Context, i int, quiet bool) error {
	run, results := &c.report.Runs[i], &c.results[i]
	if c.report.Setting == VariesDType { // whose casts may fail half way, and must then be undone too
		c.report.Kept = run.Value
	}
	if err := c.start.Vary(run.Value); err != nil {
		return err
	}
	c.report.Kept = run.Value
	meter := profiler.StartMeter()
	seconds, err := c.start.Run(ctx, quiet, results)
	run.Effort = meter.Read()
	run.Seconds = seconds
	if err == nil {
		c.report.Unrestored = max(c.report.Unrestored, c.start.AddChanges(results))
	}
	return err
}

// measureDrift takes as its reference the first run that succeeded, or among precisions the highest.
func (c *comparer) measureDrift(ctx context.Context) {
	var succeeded []int
	for i, run := range c.report.Runs {
		if run.Error == "" {
			succeeded = append(succeeded, i)
		}
	}
	if len(succeeded) == 0 {
		return
	}
	reference := succeeded[0]
	if c.report.Setting == "precision" {
		reference = succeeded[len(succeeded)-1]
	}
	c.report.Reference = c.report.Runs[reference].Value
	for _, i := range succeeded {
		c.report.Runs[i].Drift = c.results[i].DriftFrom(ctx, &c.results[reference])
	}
}
