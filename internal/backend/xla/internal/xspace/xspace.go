// Package xspace finds the times of XLA's ops in the XSpace proto that a plugin's profiler gives.
//
// An XSpace has a plane for each device, a plane has lines, and a line has events. A TPU's plane has
// the lines "XLA Modules" and "XLA Ops", and an op belongs to the module that was running. Other
// platforms name both in an event's statistics.
package xspace

import (
	"cmp"
	"errors"
	"slices"
	"sort"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gotpu/gotpu/internal/backend/xla/internal/wire"
)

// An Op is one run of an instruction of an optimised module.
type Op struct {
	Plane, Module, Name string
	// Start is on the profiler's clock, whose zero may be the Unix epoch or the start of the trace.
	Start, End time.Duration
}

// The tags of xplane.proto.
const (
	spacePlanes, spaceErrors                        = 1, 2
	planeName, planeLines, planeEvents, planeStats  = 2, 3, 4, 5
	entryKey, entryValue                            = 1, 2
	metadataName, metadataStats                     = 2, 5
	lineName, lineNanoseconds, lineEvents           = 2, 3, 4
	eventID, eventOffset, eventDuration, eventStats = 1, 2, 3, 4
	statID, statString, statReference               = 1, 5, 7
)

// Ops returns every op in order of its start. The error also has any that the profiler reported.
func Ops(space []byte) (ops []Op, err error) {
	r := new(wire.Reader)
	for f := range r.All(space, spacePlanes) {
		ops = append(ops, newPlane(r, f.Bytes).ops()...)
	}
	for f := range r.All(space, spaceErrors) {
		err = errors.Join(err, errors.New(string(f.Bytes)))
	}
	if r.Damaged {
		return nil, errors.New("the profiler's trace cannot be read")
	}
	slices.SortStableFunc(ops, byStart)
	return ops, err
}

func byStart(a, b Op) int { return cmp.Compare(a.Start, b.Start) }

type plane struct {
	*wire.Reader
	message []byte
	name    string
	// events and stats hold the metadata that events and statistics refer to by ID.
	events, stats map[uint64][]byte
}

func newPlane(r *wire.Reader, message []byte) *plane {
	table := func(tag protowire.Number) map[uint64][]byte {
		entries := map[uint64][]byte{}
		for f := range r.All(message, tag) {
			entries[r.Get(f.Bytes, entryKey).Number] = r.Get(f.Bytes, entryValue).Bytes
		}
		return entries
	}
	return &plane{Reader: r, message: message, name: string(r.Get(message, planeName).Bytes), events: table(planeEvents), stats: table(planeStats)}
}

func (p *plane) ops() []Op {
	var modules, ofTPU, named []Op
	for line := range p.All(p.message, planeLines) {
		kind := string(p.Get(line.Bytes, lineName).Bytes)
		origin := time.Duration(p.Get(line.Bytes, lineNanoseconds).Number)
		for event := range p.All(line.Bytes, lineEvents) {
			metadata := p.events[p.Get(event.Bytes, eventID).Number]
			op := Op{Plane: p.name, Start: origin + picoseconds(p.Get(event.Bytes, eventOffset))}
			op.End = op.Start + picoseconds(p.Get(event.Bytes, eventDuration))
			switch kind {
			case "XLA Modules": // as "name(123)"
				op.Module, _, _ = strings.Cut(p.nameOf(metadata), "(")
				modules = append(modules, op)
			case "XLA Ops": // as "%fusion.3 = f32[8] fusion(…)"
				op.Name, _, _ = strings.Cut(strings.TrimPrefix(p.nameOf(metadata), "%"), " ")
				ofTPU = append(ofTPU, op)
			default:
				p.nameByStats(&op, metadata, metadataStats)
				p.nameByStats(&op, event.Bytes, eventStats)
				if op.Module != "" && op.Name != "" {
					named = append(named, op)
				}
			}
		}
	}
	if len(ofTPU) > 0 {
		return inModules(ofTPU, modules)
	}
	return named
}

func picoseconds(f wire.Field) time.Duration { return time.Duration(int64(f.Number) / 1000) }

func (p *plane) nameOf(metadata []byte) string { return string(p.Get(metadata, metadataName).Bytes) }

func (p *plane) nameByStats(op *Op, message []byte, tag protowire.Number) {
	for stat := range p.All(message, tag) {
		value := string(p.Get(stat.Bytes, statString).Bytes)
		if value == "" {
			value = p.nameOf(p.stats[p.Get(stat.Bytes, statReference).Number])
		}
		switch p.nameOf(p.stats[p.Get(stat.Bytes, statID).Number]) {
		case "hlo_module":
			op.Module = value
		case "hlo_op":
			op.Name = value
		}
	}
}

// inModules gives each op the module during which it started, and leaves out any that has none.
func inModules(ops, modules []Op) (placed []Op) {
	slices.SortStableFunc(modules, byStart)
	for _, op := range ops {
		next := sort.Search(len(modules), func(i int) bool { return modules[i].Start > op.Start })
		if next > 0 && op.Start <= modules[next-1].End {
			op.Module = modules[next-1].Module
			placed = append(placed, op)
		}
	}
	return placed
}
