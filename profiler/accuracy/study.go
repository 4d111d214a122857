package accuracy

import (
	"math"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/profiler/cost"
)

// Result is what the model predicts for a case.
type Result struct {
	Case
	// Fitted is with the constants that were fitted to all cases, and LeftOut with those fitted without its repository.
	Fitted, LeftOut float64
}

// Study is the fit of the model to some cases, with its errors.
type Study struct {
	cost.Calibration
	Results []Result
	// support counts, for each of parameters, the cases that depend on it.
	support []int
}

// NewStudy fits the constants to all cases, and then again without each repository.
func NewStudy(cases []Case) *Study {
	s := &Study{Calibration: cost.Calibration{Constants: *Calibrate(cases), Ranges: map[cost.Kind]cost.Range{}}}
	without := map[string]*cost.Constants{}
	for _, repository := range repositories(cases) {
		without[repository] = Calibrate(slices.DeleteFunc(slices.Clone(cases), func(c Case) bool { return c.Repository() == repository }))
	}
	ratios := map[cost.Kind][]float64{}
	for _, c := range cases {
		r := Result{Case: c, Fitted: c.Predict(&s.Constants), LeftOut: c.Predict(without[c.Repository()])}
		s.Results = append(s.Results, r)
		if kind, ranged := rangeKinds[c.Kind]; ranged && c.Quantity != "bandwidth" {
			ratios[kind] = append(ratios[kind], c.Measured()/r.LeftOut)
		}
	}
	for kind, all := range ratios {
		s.Ranges[kind] = cost.Range{Low: threeDigits(percentile(all, 10)), High: threeDigits(percentile(all, 90))}
	}
	for i := range parameters {
		s.support = append(s.support, rowsBehind(cases, &s.Constants, i))
	}
	return s
}

var rangeKinds = map[string]cost.Kind{"train": cost.Training, "serve": cost.Serving, "memory": cost.Memory, "op": cost.Kernels, "collective": cost.Kernels}

// HasVerdict reports whether the case is a run of a model that either ran or was refused.
func (c *Case) HasVerdict() bool { return c.Model != "" && c.Kind != "profile" }

// IsVerdictRight reports whether fit says what happened.
func (c *Case) IsVerdictRight() bool { return c.Fits == (c.Outcome == "ran") }

// ErrorOf returns that of a prediction, as a share of the measurement. It is negative if the prediction is too low.
func (r Row) ErrorOf(predicted float64) float64 { return predicted/r.Measured() - 1 }

// percentile interpolates between the two nearest values, of which there must be some.
func percentile(values []float64, percent float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	whole, rest := math.Modf(percent / 100 * float64(len(sorted)-1))
	below, above := sorted[int(whole)], sorted[min(int(whole)+1, len(sorted)-1)]
	return below + rest*(above-below)
}

func threeDigits(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return rounded
}
