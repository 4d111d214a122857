package formats

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/gotpu/gotpu/profiler"
)

// A traceEvent is an event in Chrome's Trace Event Format. Its times are in microseconds.
type traceEvent struct {
	Name     string         `json:"name"`
	Category string         `json:"cat,omitempty"`
	Phase    string         `json:"ph"`
	Time     float64        `json:"ts"`
	Duration *float64       `json:"dur,omitempty"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Args     map[string]any `json:"args,omitempty"`
}

// Measured and modelled figures are processes of their own.
const (
	measuredProcess = 1 + iota
	modelledProcess
)

type traceWriter struct {
	w      io.Writer
	err    error
	events int
	lanes  map[string][]*lane
	// threads counts the lanes.
	threads int
}

// A lane is a thread of a track. Perfetto drops spans that overlap on one, as two
// goroutines' waits may, so a track has as many as it needs.
type lane struct {
	thread int
	free   int64 // in nanoseconds
}

func writeTrace(w io.Writer, c *profiler.Capture) error {
	t := &traceWriter{w: w, lanes: map[string][]*lane{}}
	dropped := 0
	_, t.err = io.WriteString(w, `{"traceEvents":[`)
	t.name("process_name", measuredProcess, 0, "Measured on this machine, "+c.Status.Backend+" backend")
	t.name("process_name", modelledProcess, 0, "Modelled for the chip")
	// A cell's modelled kernels start with the cell, or after those of the one before.
	var chipFree float64
	for _, p := range c.Profiles {
		m := p.Measured
		t.span(measuredProcess, "cells", m.Start, m.WallSeconds, traceEvent{
			Name: p.Cell, Category: "cell", Args: map[string]any{"mode": p.Mode, "launches": p.Launches},
		})
		for _, track := range m.Tracks {
			t.track(measuredProcess, track.Name, m.Start, track.Spans)
			dropped += track.Dropped
		}
		chipFree = max(chipFree, m.Start)
		t.track(modelledProcess, p.Chip+", kernels back to back", chipFree, p.Modelled.Track.Spans)
		chipFree += p.Modelled.ModelledSeconds
		dropped += p.Modelled.Track.Dropped
	}
	for _, p := range c.Timeline.Points {
		t.emit(traceEvent{Name: "HBM", Phase: "C", Time: micros(nanos(p.Seconds)), Process: modelledProcess, Args: map[string]any{"bytes": p.Bytes}})
	}
	if t.err == nil {
		_, t.err = fmt.Fprintf(w, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":{\"dropped_spans\":%d}}\n", dropped)
	}
	return t.err
}

func nanos(seconds float64) int64 { return int64(math.Round(seconds * 1e9)) }
func micros(nanos int64) float64  { return float64(nanos) / 1e3 }

func (t *traceWriter) track(process int, name string, origin float64, spans []profiler.Span) {
	for _, s := range spans {
		args := map[string]any{}
		for key, text := range map[string]string{"line": s.At, "module": s.Module, "key": s.Key} {
			if text != "" {
				args[key] = text
			}
		}
		if s.Launch > 0 {
			args["launch"] = s.Launch
		}
		t.span(process, name, origin+s.Start, s.Seconds, traceEvent{Name: s.Name, Category: s.Kind, Args: args})
	}
}

func (t *traceWriter) span(process int, track string, start, seconds float64, e traceEvent) {
	from, to := nanos(start), nanos(start+seconds)
	lanes := t.lanes[track]
	// A span that starts as the last ends may be rounded to a nanosecond before.
	i := slices.IndexFunc(lanes, func(l *lane) bool { return l.free <= from+1 })
	if i < 0 {
		t.threads++
		i = len(lanes)
		lanes = append(lanes, &lane{thread: modelledProcess + t.threads})
		t.lanes[track] = lanes
		t.name("thread_name", process, lanes[i].thread, track)
	}
	from = max(from, lanes[i].free)
	lanes[i].free = max(to, from)
	e.Phase = "X" // a complete event, which has a duration
	e.Process, e.Thread = process, lanes[i].thread
	e.Time = micros(from)
	e.Duration = new(micros(lanes[i].free - from))
	t.emit(e)
}

func (t *traceWriter) name(what string, process, thread int, name string) {
	t.emit(traceEvent{Name: what, Phase: "M", Process: process, Thread: thread, Args: map[string]any{"name": name}})
}

func (t *traceWriter) emit(e traceEvent) {
	if t.err != nil {
		return
	}
	separator := ",\n"
	if t.events == 0 {
		separator = "\n"
	}
	t.events++
	text, err := json.Marshal(e)
	if err == nil {
		_, err = fmt.Fprintf(t.w, "%s%s", separator, text)
	}
	t.err = err
}
