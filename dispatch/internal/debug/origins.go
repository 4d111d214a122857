package debug

// An op whose input already has a NaN is not to blame for it, so Debug mode goes on. It warns, with the
// NaN's origin. On a backend that does not track origins, it also records them itself, from what goes into
// each op and what comes out. That is by tensor and not by element, so what an op passes on is only presumed.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/origin"
)

// A Warner gives a warning, unless the first of its topics has had one. It then counts all of them as warned of.
type Warner func(message string, topics ...string)

// A sighting is the first element of some class in a tensor.
type sighting struct {
	index  []int
	origin *origin.Origin
}

// sight takes the statistics of a tensor that has just been read, and has an element of the class.
func sight(t *core.Tensor, s *statistics, c origin.Class) sighting {
	layout, v := t.Layout().Parts(), t.Store.Value
	index, position, rest := make([]int, len(layout.Dims)), layout.First, s.first[c]-1
	for d, n := range slices.Backward(layout.Dims) {
		index[d], rest = rest%n, rest/n
		position += index[d] * layout.Strides[d]
	}
	found := sighting{index: index[:t.Rank()]}
	switch {
	case v != s.of: // another goroutine has written it meanwhile
		found.origin = new(origin.Map).At(c, 0)
	case t.IsPacked():
		found.origin = origin.Merged(v.Origins()).At(c, 0)
	default:
		found.origin = v.Provenance().At(v.Memory(), c, position)
	}
	return found
}

// A givenNaN is the input with the NaN that has the first origin.
type givenNaN struct {
	sighting
	input string
	count int
}

// noteOrigins notes those of an input. One that has no name is never warned of.
func (w *Watch) noteOrigins(name string, t *core.Tensor, s *statistics) {
	for c := range origin.Classes {
		if s.first[c] == 0 {
			continue
		}
		found := sight(t, s, c)
		w.sources.Add(c, found.origin)
		if c == origin.NaN && name != "" && (w.given == nil || origin.First(w.given.origin, found.origin) != w.given.origin) {
			w.given = &givenNaN{sighting: found, input: name + " " + t.String(), count: s.nans}
		}
	}
}

// record gives a result its origins, if the backend has not.
func (w *Watch) record(site *event.Site, t *core.Tensor, s *statistics) {
	v := t.Store.Value
	if s.nans+s.infinities == 0 || v != s.of || v.Provenance().Tracked() {
		return
	}
	var made origin.Sources
	for c := range origin.Classes {
		switch inherited := w.sources.Inherited(c); {
		case s.first[c] == 0:
		case inherited != nil:
			made[c] = origin.Presume(inherited)
		case w.literals[c]:
			made[c] = t.Context().Engine.NewOrigin(origin.Literal, site)
		default:
			made[c] = t.Context().Engine.NewOrigin(origin.Computed, site)
			made[c].Infinity = w.sources.Infinity()
		}
		if len(t.Views) > 0 { // the rest of the storage may have others
			made[c] = origin.Presume(made[c])
		}
	}
	v.SetOrigins(origin.Uniform(made))
}

// topicOf has each origin warned of once in a cell, however many ops its NaNs reach.
func topicOf(ctx *core.Context, by *event.Site) string {
	if by == nil {
		return "NaN in " + ctx.Engine.Cell()
	}
	return fmt.Sprint("NaN in ", ctx.Engine.Cell(), " from ", by.Op, " at ", by.At)
}

// expectsNaN reports whether an op is one of those that test for NaNs or pass over them.
func expectsNaN(op string) bool {
	return strings.Contains(op, "nan") || strings.HasPrefix(op, "isfinite") || strings.HasPrefix(op, "isinf")
}

// warnOfInput says that an input already has a NaN, if one does.
func (w *Watch) warnOfInput(ctx *core.Context, doer string, warn Warner) {
	if w.given == nil {
		return
	}
	subject := "It"
	if index := strings.ReplaceAll(fmt.Sprint(w.given.index), " ", ", "); w.given.count > 1 {
		subject = "The first, at " + index + ","
	} else if len(w.given.index) > 0 {
		subject = "It is at " + index + ", and"
	}
	message := fmt.Sprintf("%s was given %s, which already has %d NaN\n  %s", doer, w.given.input, w.given.count, w.given.origin.Sentence(subject))
	warn(message, topicOf(ctx, w.given.origin.Site))
}
