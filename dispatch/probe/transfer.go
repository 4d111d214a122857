package probe

// A step that has ended waits until the flushes of the user's own work have launched its vectors. They are then
// joined, and copied to the host. Each later step, and each report, takes in the steps that have arrived.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/probe/series"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// maxSent bounds the steps that are on their way. Only a copy that will never arrive lets so many gather.
const maxSent = 1024

// A hostVector is a vector that has been sent.
type hostVector struct {
	*deferfuse.HostCopy
	probes []int
}

// send starts to copy the steps whose vectors have all been launched, and takes in those that have arrived.
func (r *recorder) send() {
	isPending := func(v vector) bool { return v.value.Pending() }
	for _, s := range r.sent {
		if !s.isSent && !slices.ContainsFunc(s.vectors, isPending) {
			r.sendStep(s)
		}
	}
	if len(r.sent) > maxSent {
		r.sent[0].discard()
	}
	r.receive()
}

func (r *recorder) sendStep(s *step) {
	// A vector that is neither pending nor launched was in a graph that was refused or interrupted.
	if slices.ContainsFunc(s.vectors, func(v vector) bool { return !v.value.Launched() }) {
		s.discard()
		return
	}
	for _, group := range byPlace(s.vectors, func(v vector) *deferfuse.Value { return v.value }) {
		if len(group) == 1 {
			s.copies = append(s.copies, hostVector{HostCopy: group[0].value.CopyToHost(), probes: group[0].probes})
			continue
		}
		var probes []int
		joined := r.launchApart(group[0].value.Device, func(c *core.Call) (parts []*core.Tensor) {
			for _, v := range group {
				parts = append(parts, c.FromValue(v.value))
				probes = append(probes, v.probes...)
			}
			return parts
		})
		if joined != nil {
			s.copies = append(s.copies, hostVector{HostCopy: joined.CopyToHost(), probes: probes})
			joined.Drop()
		}
	}
	s.dropVectors()
	s.isSent = true
}

// receive adds the steps that have arrived to the history, in order. It launches nothing.
func (r *recorder) receive() {
	for len(r.sent) > 0 && r.sent[0].arrived() {
		s := r.sent[0]
		r.sent[0] = nil
		r.sent = r.sent[1:]
		if suspect := r.history.Add(s.decode()); suspect {
			r.alarm()
		}
		s.discard()
	}
}

func (m *measurements) arrived() bool {
	return m.isSent && !slices.ContainsFunc(m.copies, func(c hostVector) bool { return c.Bytes() == nil })
}

// decode leaves out the probes whose launch was refused.
func (s *step) decode() series.Step {
	decoded := series.Step{Number: s.number, Cell: s.cell, Sampled: s.detail >= sampled, Readings: make([]series.Reading, 0, 2*len(s.probes))}
	numbers := make([][]float32, len(s.probes))
	for _, c := range s.copies {
		all, position := ir.As[float32](c.Bytes()), 0
		for _, i := range c.probes {
			form := s.probes[i].form
			numbers[i] = all[position:][:form.width()]
			if class, nonFinite := origin.ClassOf(float64(all[position])); nonFinite && form == itself {
				decoded.LossOrigin = origin.First(decoded.LossOrigin, c.Origin(class, position))
			}
			position += form.width()
		}
	}
	for i, p := range s.probes {
		if numbers[i] == nil {
			continue
		}
		stats := p.decode(numbers[i])
		for j := range p.subjects {
			decoded.Readings = append(decoded.Readings, series.Reading{Subject: &p.subjects[j], Stats: stats, DType: p.dtype})
		}
	}
	return decoded
}

func (p *probe) decode(numbers []float32) series.Stats {
	first, stats := float64(numbers[0]), series.Stats{Count: float64(p.count)}
	switch p.form {
	case moments:
		scale := max(first, smallestScale)
		stats.Largest, stats.Squares = first, scale*scale*float64(numbers[1])
		stats.Zeros, stats.NonFinite = min(float64(numbers[2]), stats.Count), min(float64(numbers[3]), stats.Count)
	case infinities:
		stats.NonFinite = min(first, stats.Count)
	case largest:
		stats.Partial = true
		if math.IsNaN(first) || math.IsInf(first, 0) {
			stats.NonFinite = stats.Count
		} else {
			stats.Largest = first
		}
	case itself:
		stats.Value = first
	}
	return stats
}

func (m *measurements) dropVectors() {
	for _, v := range m.vectors {
		v.value.Drop()
	}
	m.vectors = nil
}

// discard lets go of all that the step holds. It then counts as having arrived with no readings.
func (m *measurements) discard() {
	m.dropReady()
	m.dropVectors()
	for _, c := range m.copies {
		c.Close()
	}
	*m = measurements{isSent: true}
}

func (r *recorder) dropSent() {
	for _, s := range r.sent {
		s.discard()
	}
	r.sent = nil
}
