package inspector

import (
	"net/url"
	"strconv"

	"github.com/gotpu/gotpu/profiler"
)

// What a report holds, of HBM over time.
const (
	reportPoints   = 100 // moments along the timeline, besides each cell's peak
	reportLaunches = 4   // the latest peaks that can be stepped through,
	reportKernels  = 40  // at so many of their kernels
	reportRows     = 200 // of a moment
)

// spread returns at most so many indices below n, evenly apart.
func spread(n, most int) (indices []int) {
	for i := range min(n, most) {
		indices = append(indices, i*n/min(n, most))
	}
	return indices
}

func (r *report) keepMoments(s *state) {
	t := s.Timeline
	keep := func(step int64, node int) profiler.Moment {
		m := r.moment(step, node)
		query := url.Values{"step": {strconv.FormatInt(step, 10)}, "node": {strconv.Itoa(node)}}
		r.keep("moment", query, moment{brief(m, reportRows), len(m.Buffers)})
		s.Moments = append(s.Moments, [2]int64{step, int64(node)})
		return m
	}
	for i, cell := range t.Cells {
		if m := keep(cell.PeakStep, profiler.PeakNode); i >= len(t.Cells)-reportLaunches {
			for _, k := range spread(len(m.KernelBytes), reportKernels) {
				keep(cell.PeakStep, m.FirstNode+k)
			}
		}
	}
	for _, i := range spread(len(t.Points), reportPoints) {
		keep(t.Points[i].Step, profiler.PeakNode)
	}
}
