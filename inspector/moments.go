package inspector

import (
	"slices"

	"github.com/gotpu/gotpu/profiler"
)

// keepMoments lets a report's charts step through every kernel of every point of a state's timeline. Those are far too
// many moments to write out, so the report has the lifetimes and plans from which moments.js works out each.
func (r *report) keepMoments(s *state) {
	t := r.saved.Timeline
	t.Cells, t.Points = s.Timeline.Cells, s.Timeline.Points
	if len(t.Cells) > 0 {
		oldest := t.Cells[0]
		t.Lifetimes = slices.DeleteFunc(slices.Clone(t.Lifetimes), func(l profiler.Lifetime) bool { return l.To < oldest.FirstStep })
		t.Refusals = slices.DeleteFunc(slices.Clone(t.Refusals), func(m profiler.Moment) bool { return m.Run < oldest.Run })
	}
	r.keep("timeline", nil, t)
}
