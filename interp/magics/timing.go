package magics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/profiler"
)

func (m *Magics) timeOnce(ctx context.Context, c cellCall) error {
	meter := profiler.StartMeter()
	seconds, err := m.session.Run(ctx, c.Rest)
	if err != nil {
		return err
	}
	r := profiler.Timing{Status: profiler.StatusNow(), Effort: meter.Read()}
	r.Seconds = seconds
	if r.Launches > 0 {
		r.Mode = lastProfile().Mode
	}
	m.show(r, c.asJSON)
	return nil
}

func (m *Magics) profile(ctx context.Context, c cellCall) error {
	dir, err := parseXProf(c.arguments)
	if err != nil {
		return err
	}
	finish, err := m.profileDevice(ctx, dir)
	if err != nil {
		return err
	}
	meter := profiler.StartMeter()
	_, err = m.session.Run(ctx, c.Rest)
	unwritten := finish()
	// A user who interrupts a slow cell wants to see where its time went.
	if err == nil || isInterrupt(err) {
		m.show(meter.Profile(), c.asJSON)
	}
	return cmp.Or(err, unwritten)
}

// withCode is for a magic that runs the cell's code several times. It runs the magics above the
// code, gives f the compiled code, and then runs the magics below it.
func (m *Magics) withCode(ctx context.Context, c cellCall, f func(Code) error) error {
	isCode := func(p cell.Part) bool { return p.Magic == "" }
	at := slices.IndexFunc(c.Rest, isCode)
	if at < 0 {
		return errCodeGoesBelow
	}
	above, below := c.Rest[:at], c.Rest[at+1:]
	if slices.ContainsFunc(below, isCode) {
		return &Error{Part: below[0], Err: fmt.Errorf("the code below %s runs as one piece, so a magic goes above or below it", c.Part.Magic)}
	}
	if i := slices.IndexFunc(c.Rest, TakesRest); i >= 0 {
		return &Error{Part: c.Rest[i], Err: fmt.Errorf("it cannot go below %s, only above", c.Part.Magic)}
	}
	if _, err := m.session.Run(ctx, above); err != nil {
		return err
	}
	code, err := m.session.Compile(ctx, c.Rest[at])
	if err != nil {
		return err
	}
	if err := f(code); err != nil {
		return err
	}
	_, err = m.session.Run(ctx, below)
	return err
}

// Without -n, %%timeit makes enough runs to fill timeitBudget, within these bounds.
const (
	fewestRuns, mostRuns = 3, 1000
	timeitBudget         = time.Second
)

// maxRuns is the most that -n may ask for.
const maxRuns = 1_000_000

// parseRuns returns the bounds on the number of runs.
func parseRuns(arguments []string) (fewest, most int, err error) {
	if len(arguments) == 0 {
		return fewestRuns, mostRuns, nil
	}
	if len(arguments) == 2 && arguments[0] == "-n" {
		if n, err := strconv.Atoi(arguments[1]); err == nil && n >= 1 && n <= maxRuns {
			return n, n, nil
		}
	}
	return 0, 0, errors.New("the form is %%timeit [-n RUNS] [--json], with from 1 to 1,000,000 runs and the code on the lines below")
}

// timeMany does not count the first run, which compiles, and is the only one whose output is shown.
func (m *Magics) timeMany(ctx context.Context, c cellCall) error {
	fewest, most, err := parseRuns(c.arguments)
	if err != nil {
		return err
	}
	return m.withCode(ctx, c, func(code Code) error {
		first, err := code.Run(ctx)
		if err != nil {
			return err
		}
		meter := profiler.StartMeter()
		start := time.Now()
		var times []float64
		err = code.Repeat(ctx, func(seconds float64) bool {
			times = append(times, seconds)
			return len(times) < most && (len(times) < fewest || time.Since(start) < timeitBudget)
		})
		if err != nil {
			return err
		}
		m.show(summariseRuns(first, times, meter.Read()), c.asJSON)
		return nil
	})
}

// summariseRuns takes the effort of all the counted runs together, and reports that of one.
func summariseRuns(first float64, times []float64, total profiler.Effort) profiler.Repeats {
	slices.Sort(times)
	n := len(times)
	return profiler.Repeats{
		Status: profiler.StatusNow(),
		Effort: profiler.Effort{
			Seconds:         (times[(n-1)/2] + times[n/2]) / 2,
			ModelledSeconds: total.ModelledSeconds / float64(n),
			Launches:        (total.Launches + n/2) / n,
			Kernels:         (total.Kernels + n/2) / n,
			Compiles:        total.Compiles,
			PeakBytes:       total.PeakBytes,
		},
		Runs:         n,
		MinSeconds:   times[0],
		MaxSeconds:   times[n-1],
		FirstSeconds: first,
	}
}
