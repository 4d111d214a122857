package xla

// A plugin's profiler gives its times when it stops, by the names of modules and instructions. So
// while it runs each launch is noted with its timer, and is told its kernels' times afterwards.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/xspace"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// maxNoted bounds the launches that one profile keeps.
const maxNoted = 1 << 20

// names is how a profile refers to a program and to its kernels.
type names struct {
	module  string
	kernels map[string]int
}

type notedLaunch struct {
	*names
	timer  backend.Timer
	number int
}

type profile struct {
	// start and epoch are one moment, on the clock of events and since the Unix epoch.
	start, epoch time.Duration
	// first is when the first launch was made.
	first    time.Duration
	launches map[string][]notedLaunch
	count    int
}

// RunTimed implements backend.Timed.
func (p *program) RunTimed(inputs []backend.Buffer, scalars []ir.Number, timer backend.Timer, launch int) ([]backend.Buffer, error) {
	running := p.backend.profile.Load()
	if running == nil {
		return p.Run(inputs, scalars)
	}
	running.first = cmp.Or(running.first, event.Now())
	outputs, err := p.Run(inputs, scalars)
	if err == nil && running.count < maxNoted {
		module := p.names.module
		running.launches[module] = append(running.launches[module], notedLaunch{names: p.names, timer: timer, number: launch})
		running.count++
	}
	return outputs, err
}

// StartProfile implements backend.Profiler.
func (p *plugin) StartProfile() (stop func() backend.Trace, err error) {
	running := &profile{start: event.Now(), epoch: time.Duration(time.Now().UnixNano()), launches: map[string][]notedLaunch{}}
	if !p.profile.CompareAndSwap(nil, running) {
		return nil, errors.New("the device is already being profiled")
	}
	collect, err := p.client.StartProfiler()
	if err != nil {
		p.profile.Store(nil)
		return nil, fmt.Errorf("the device's profiler did not start: %w", explain(err))
	}
	return func() backend.Trace {
		p.profile.Store(nil)
		return func() ([]byte, error) {
			space, err := collect()
			if err != nil {
				return nil, fmt.Errorf("the device's profiler failed: %w", explain(err))
			}
			ops, err := xspace.Ops(space)
			running.deliver(ops)
			return space, err
		}
	}, nil
}

// deliver shares each instruction's runs among its module's launches, in order. On a mesh it takes one device's.
func (p *profile) deliver(ops []xspace.Op) {
	ops = slices.DeleteFunc(ops, func(op xspace.Op) bool { return p.launches[op.Module] == nil })
	planes := map[string]string{}
	for _, op := range ops {
		planes[op.Module] = min(cmp.Or(planes[op.Module], op.Plane), op.Plane)
	}
	ops = slices.DeleteFunc(ops, func(op xspace.Op) bool { return op.Plane != planes[op.Module] })
	if len(ops) == 0 {
		return
	}
	shift := p.start - p.epoch
	if begins := ops[0].Start + shift; begins < p.start || begins > event.Now() { // the trace has a clock of its own
		shift = p.first - ops[0].Start
	}
	type instruction struct{ module, name string }
	runs, seen := map[instruction]int{}, map[instruction]int{}
	for _, op := range ops {
		runs[instruction{module: op.Module, name: op.Name}]++
	}
	for _, op := range ops {
		in, launches := instruction{module: op.Module, name: op.Name}, p.launches[op.Module]
		l := launches[seen[in]*len(launches)/runs[in]]
		seen[in]++
		if kernel, inEntry := l.kernels[op.Name]; inEntry {
			l.timer.Ran(l.number, kernel, op.Start+shift, op.End+shift)
		}
	}
}
