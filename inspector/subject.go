package inspector

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/advice"
	"github.com/gotpu/gotpu/profiler/formats"
	"github.com/gotpu/gotpu/profiler/numerics"
	"github.com/gotpu/gotpu/profiler/serving"
)

// A subject is what the page shows: a running session, or a capture.
type subject interface {
	// state reports all but the latest run. A busy one forces no collection.
	state(busy bool) state
	// graph, profile and mesh take 0 for the latest run.
	graph(run int) profiler.Graph
	profile(run, spans int) profiler.Profile
	mesh(run int) *profiler.Mesh
	moment(step int64, node int) profiler.Moment
	// advice may take seconds.
	advice(ctx context.Context, run int) (advice.Report, error)
	sources() []Source
	// capture has all that a file of some name shows.
	capture(ctx context.Context, name string) (*profiler.Capture, error)
}

type running struct{ Session }

// switchable names the settings that the page may change.
var switchable = []string{"mode", "precision", "chip"}

func (r running) state(busy bool) state {
	s := state{Live: true, Chosen: r.Chosen(), Choices: map[string][]string{}}
	s.Cell, s.Running, s.Serial = r.Activity()
	for _, setting := range dispatch.Settings {
		if slices.Contains(switchable, setting.Name) {
			s.Choices[setting.Name] = setting.Values
		}
	}
	if busy || s.Running {
		s.HBM = profiler.HBMNow()
	} else {
		s.HBM = profiler.HBMAfterGC()
	}
	s.Status, s.Timeline, s.Cache = profiler.StatusNow(), profiler.TimelineNow(), profiler.CacheAfterCompiles()
	s.Tensors = profiler.TensorsNow().Tensors
	s.Numerics, s.Servers = numerics.RecordedNow(), serving.Now()
	return s
}

func (running) graph(run int) profiler.Graph                { return profiler.GraphOfRun(run) }
func (running) profile(run, spans int) profiler.Profile     { return profiler.ProfileOfRun(run, spans) }
func (running) mesh(run int) *profiler.Mesh                 { return profiler.MeshOfRun(run) }
func (running) moment(step int64, node int) profiler.Moment { return profiler.MomentNow(step, node) }
func (r running) sources() []Source                         { return r.Sources() }

func (running) advice(ctx context.Context, run int) (advice.Report, error) {
	return advice.AfterGC(ctx, run)
}

func (running) capture(ctx context.Context, name string) (*profiler.Capture, error) {
	return formats.CaptureFor(ctx, name)
}

type saved struct{ *profiler.Capture }

func (c saved) state(bool) state {
	return state{
		Made: c.Made, Status: c.Status, HBM: c.HBM, Timeline: c.Timeline, Cache: c.Cache, Tensors: c.Tensors.Tensors,
		Numerics: c.Numerics, Servers: c.Servers, Plan: planOf(c.Fit),
	}
}

func (c saved) indexOf(run int) int {
	if run == 0 {
		return len(c.Graphs) - 1
	}
	return slices.IndexFunc(c.Graphs, func(g profiler.Graph) bool { return g.Run == run })
}

func (c saved) graph(run int) (g profiler.Graph) {
	if i := c.indexOf(run); i >= 0 {
		g = c.Graphs[i]
	}
	return g
}

func (c saved) profile(run, _ int) (p profiler.Profile) {
	if i := c.indexOf(run); i >= 0 {
		p = c.Profiles[i]
	}
	return p
}

func (c saved) mesh(run int) *profiler.Mesh { return c.Mesh.OfRun(run) }

func (c saved) moment(step int64, node int) profiler.Moment { return c.Timeline.Moment(step, node) }

func (c saved) advice(_ context.Context, run int) (advice.Report, error) {
	return c.adviceOn(run), nil
}

func (c saved) adviceOn(run int) advice.Report {
	if run == 0 {
		run = c.graph(0).Run
	}
	for _, r := range c.Advice {
		if r.Run == run {
			return r
		}
	}
	return advice.Unrecorded(run)
}

func (c saved) sources() (all []Source) {
	texts := map[string]string{}
	for _, r := range c.Advice {
		maps.Copy(texts, r.Sources)
	}
	for _, g := range c.Graphs {
		maps.Copy(texts, g.Sources)
	}
	for name, text := range texts {
		all = append(all, Source{Name: name, Text: text})
	}
	number := func(s Source) int {
		n, _ := strconv.Atoi(strings.Trim(s.Name, "[]"))
		return n
	}
	slices.SortFunc(all, func(a, b Source) int { return cmp.Or(cmp.Compare(number(a), number(b)), cmp.Compare(a.Name, b.Name)) })
	return all
}

func (c saved) capture(context.Context, string) (*profiler.Capture, error) { return c.Capture, nil }
