package interp

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler/advice"
)

// SourceNames implements advice.Notebook.
func (s listener) SourceNames() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sourceNames)
}

// addAdvice ends a cell's error with the remedies, if the cell has failed for lack of HBM.
func (s *Session) addAdvice(ctx context.Context, failure *Error, recording *dispatch.Recording) {
	if failure == nil || recording == nil || !recording.Refused || !strings.Contains(failure.Message, "out of HBM") {
		return
	}
	defer s.untimed(time.Now())
	// After an interrupt, the error is all that is wanted.
	if report, err := advice.On(ctx, recording); err == nil {
		failure.Detail = append(failure.Detail, report.Brief()...)
	}
}
