package inspector

import "github.com/gotpu/gotpu/profiler"

// A plan is a report of gotpu fit, with the text that its view shows as the command line does.
type plan struct {
	*profiler.Fit
	Rows     []profiler.FitRow `json:"rows"`
	Assumed  []profiler.FitRow `json:"assumed"`
	Findings []string          `json:"findings"`
}

// planOf returns nil for nil.
func planOf(r *profiler.Fit) *plan {
	if r == nil {
		return nil
	}
	return &plan{Fit: r, Rows: r.Comparison(), Assumed: r.Assumed(), Findings: r.Findings()}
}
