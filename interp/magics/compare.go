package magics

// %%compare runs a cell's code once for each value of a setting, and restores the session's
// variables between runs. The run under the session's own value comes last, and only its output is
// shown. So the cell looks, and leaves the session, as if it had run once.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// switchable lists the settings that %%compare can vary, its default first. The panel has a switch for each.
var switchable = []string{"mode", "precision", "chip"}

// settingNamed takes one of switchable.
func settingNamed(name string) dispatch.Setting {
	return dispatch.Settings[slices.IndexFunc(dispatch.Settings, func(s dispatch.Setting) bool { return s.Name == name })]
}

// parseComparison returns a comparison with an empty run for each value that the arguments ask for.
func parseComparison(arguments []string) (r profiler.Comparison, err error) {
	r.Setting = switchable[0]
	var values []string
	if len(arguments) > 0 {
		r.Setting, values = arguments[0], arguments[1:]
	}
	if !slices.Contains(switchable, r.Setting) {
		return r, fmt.Errorf("it compares mode, precision or chip, not %q; the code goes on the lines below it", r.Setting)
	}
	setting := settingNamed(r.Setting)
	for _, value := range values {
		if !slices.Contains(setting.Values, value) {
			return r, fmt.Errorf("%q is not a %s; choose %s", value, r.Setting, setting.Choices())
		}
	}
	for _, value := range setting.Values {
		if len(values) == 0 || slices.Contains(values, value) {
			r.Runs = append(r.Runs, profiler.Variant{Value: value})
		}
	}
	if len(r.Runs) < 2 {
		return r, errors.New("it takes two or more values to compare, or none for all")
	}
	return r, nil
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
		own := dispatch.Current().Get(report.Setting)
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
			if err := c.start.Restore(ctx); err != nil {
				return fmt.Errorf("the state is left as %s made it: %w", c.report.Kept, err)
			}
			c.report.Kept = ""
		}
		err = locate(ctx, c.call.Part, c.runOne(ctx, i, n < len(order)-1))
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
