package pjrt

import (
	"maps"
	"slices"

	"github.com/gotpu/gotpu/internal/backend/xla/internal/wire"
)

// Options are the compiler's.
type Options struct {
	// Portable lets it run on any device, and not just the first.
	Portable bool
	// Devices, if set, has the IDs of those that run it. Partitioned has XLA divide the program
	// among them, and Shardy has it use that partitioner and not GSPMD.
	Devices             []int
	Partitioned, Shardy bool
	// Tupled has the runtime pass the arguments as one tuple. Callers still give them one by one.
	Tupled bool
	// Optimization and MemoryFitting are 0 for XLA's default.
	Optimization, MemoryFitting Effort
	// Flags overrides some of XLA's. It parses each value, but for "true" and "false".
	Flags map[string]string
}

// Effort is an ExecutionOptions.EffortLevel.
type Effort int

// Efforts has them by name.
var Efforts = map[string]Effort{"O0": 9, "O1": 19, "O2": 29, "O3": 39}

// encode gives a CompileOptionsProto.
func (o Options) encode() []byte {
	const tupled, build, portable, overrides = 2, 3, 4, 7
	m := wire.Message{}.Bool(tupled, o.Tupled).Nested(build, o.buildOptions()).Bool(portable, o.Portable)
	for _, name := range slices.Sorted(maps.Keys(o.Flags)) {
		const key, value, asString, asBool = 1, 2, 1, 2
		text := o.Flags[name]
		override := wire.Message{}.Text(asString, text)
		if text == "true" || text == "false" {
			override = wire.Message{}.Bool(asBool, text == "true")
		}
		m = m.Nested(overrides, wire.Message{}.Text(key, name).Nested(value, override))
	}
	return m
}

// buildOptions gives an ExecutableBuildOptionsProto.
func (o Options) buildOptions() wire.Message {
	const ordinal, replicas, partitions, spmd, assignment, shardy, optimization, memoryFitting = 1, 4, 5, 6, 9, 19, 24, 25
	m := wire.Message{}.Int(ordinal, -1).Int(replicas, 1).Int(partitions, max(len(o.Devices), 1))
	m = m.Bool(spmd, o.Partitioned).Bool(shardy, o.Shardy)
	m = m.Int(optimization, int(o.Optimization)).Int(memoryFitting, int(o.MemoryFitting))
	if o.Devices == nil {
		return m
	}
	const replicaCount, computationCount, computation, ids = 1, 2, 3, 1
	devices := wire.Message{}.Int(replicaCount, 1).Int(computationCount, len(o.Devices))
	for _, id := range o.Devices {
		devices = devices.Nested(computation, wire.Message{}.Int(ids, id))
	}
	return m.Nested(assignment, devices)
}
