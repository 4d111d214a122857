// Package deferfuse holds the graph of pending work, decides what a flush must compute, and takes
// it through the cache to a backend. Only dispatch drives it, and it is not safe for concurrent
// use. Reports read the copies that it publishes, which package snapshot declares.
//
// What is fused, keyed and donated follows from explicit releases and flags
// alone. The garbage collector only ever gives memory back: see sweep.go.
package deferfuse

import (
	"crypto/sha256"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/deferfuse/internal/period"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// Host is what an engine needs of the runtime that it is part of.
type Host interface {
	// Free returns how much of the host's memory the backend may still take.
	Free() int64
	// Locked runs f, for another goroutine, while nothing else uses the engine.
	Locked(f func())
	// Collecting is told that a collection is about to be forced, so that the host can let go of what it has no use for.
	Collecting()
	// Flushed is told that the pending graphs of some devices have ended. With an error, they
	// were not launched. It must end those devices' backups, and returns the error to report.
	Flushed(devices []*Device, err error) error
	// Retry reports whether an error of the backend comes from an interrupt that was not meant for
	// the caller, who should then try again.
	Retry(err error) bool
	// Gathered is told when an op cannot work on the shards of an operand, so that they are gathered.
	Gathered(by *event.Site, operand ir.Type, cost *ir.Collective)
	// CompilerFlags returns those that the caller has set for its launches.
	CompilerFlags() backend.Flags
	// HoldsNoGarbage reports whether values are let go of after their last use, as they are in cells.
	HoldsNoGarbage() bool
	// Warn gives the user a warning.
	Warn(message string)
}

// Options configures an Engine.
type Options struct {
	Host Host
	// Emulator is the first backend. It goes on running the work of device cpu after SetBackend.
	Emulator backend.Backend
	Chip     hbm.Chip
	// SharedCache and RemoteCache are the cache's folders. An empty one is turned off.
	SharedCache, RemoteCache string
}

// Engine is what the devices share.
type Engine struct {
	host     Host
	emulator backend.Backend
	// backend runs the work of the TPUs, and can is its capabilities.
	backend backend.Backend
	can     backend.Capabilities
	// queues has those of backend and emulator.
	queues []backend.Queue
	// loaders names the backends other than the emulator that have loaded gotpu's own executables.
	loaders []string

	// devices lists the TPUs that can be named, of which tpu is the first, and then cpu.
	devices  []*Device
	tpu, cpu *Device
	// deviceCount counts the TPUs, named or not.
	deviceCount int

	records
	// endings has how the latest runs ended, in order. settledStep is the first TPU's last whose figures are final.
	endings     []ending
	settledStep int64
	// quoted has the lists of buffers in the cell's latest errors.
	quoted []quotedBuffers
	// collections counts the garbage collections that were forced.
	collections int
	// beforeLaunch, if set, can refuse each launch.
	beforeLaunch func() error

	backlog  backlog
	chip     hbm.Chip
	cache    *cache.Cache[*executable]
	history  history
	buffers  []*buffer
	bytes    int64 // in buffers, unpadded
	sweepAt  watermark
	recorded int
	scratch  []byte
	digests  digestMemo
	// bodies holds what Temporaries has found.
	bodies      map[[sha256.Size]byte]int64
	latestBound boundedLength
	// targets holds the shardings that a Reshard has been asked for.
	targets []*ir.Sharding
	// checks holds those that have been launched, until they have passed or been reported.
	checks []*check
	// stranded holds the recipes that failed flushes have left. unstranded counts the inputs that they have given up.
	stranded   []*stranded
	unstranded int
}

// Device is a place where values live, with its own pending graph.
type Device struct {
	name string
	// index is a TPU's number. gone is set once there are fewer.
	index int
	gone  bool
	// blocks is set if it only records a custom kernel's body.
	blocks bool

	engine *Engine
	ledger *hbm.Ledger // nil for the host
	// pending holds what was recorded in this epoch, which a flush ends.
	pending []*Value
	epoch   int
	// wanted holds the recipes of earlier epochs that have since been read.
	wanted []*Value
	// kept holds the places at which fusing a value away proved wrong.
	kept    map[uint64]struct{}
	repeats period.Finder
	// aside holds the values that have died in this epoch with a backup and a buffer.
	aside []*Value
	// checks holds those of this epoch, and shelved those of earlier ones that were not launched.
	checks, shelved []*check
}

// Name is "cpu", or as "tpu:0".
func (d *Device) Name() string { return d.name }

// Gone reports whether the device has been taken away by SetDevices.
func (d *Device) Gone() bool { return d.gone }

// Blocks reports whether the device only records a custom kernel's body.
func (d *Device) Blocks() bool { return d.blocks }

// New returns an engine that has one TPU, on the emulator.
func New(o Options) *Engine {
	e := &Engine{
		host:        o.Host,
		emulator:    o.Emulator,
		deviceCount: 1,
		records:     newRecords(),
		chip:        o.Chip,
		cache:       cache.New[*executable](o.SharedCache, o.RemoteCache, fusion.Version),
		history:     newHistory(),
	}
	e.use(o.Emulator)
	e.tpu = e.newTPU(0)
	e.cpu = &Device{name: "cpu", engine: e, kept: map[uint64]struct{}{}}
	e.devices = []*Device{e.tpu, e.cpu}
	e.raiseWatermark()
	return e
}

// BeforeLaunch has check called before each launch, which its error refuses. Tests inject
// failures with it. A nil check ends that.
func (e *Engine) BeforeLaunch(check func() error) { e.beforeLaunch = check }

// Chip returns the chip that is modelled.
func (e *Engine) Chip() hbm.Chip { return e.chip }

// SetChip moves every buffer to another chip's tiling and capacity. If they do
// not fit it changes nothing, and returns false and what they would take.
func (e *Engine) SetChip(chip hbm.Chip) (need int64, ok bool) {
	e.sweep()
	needs := map[*hbm.Ledger]int64{}
	for _, b := range e.buffers {
		for ledger := range b.accounts {
			needs[ledger] += chip.Size(b.typ)
			need = max(need, needs[ledger])
		}
	}
	if need > chip.Capacity {
		return need, false
	}
	e.chip = chip
	for _, b := range e.buffers {
		b.afterBacklog(0, func(b *buffer) {
			for ledger, a := range b.accounts {
				ledger.Resize(a, chip.Size(b.typ))
			}
		})
	}
	return need, true
}

// Cache returns the engine's cache which, unlike the engine, is safe for concurrent use.
func (e *Engine) Cache() cache.Browser { return e.cache }

// OpenCache returns the cache that a new engine would have.
func OpenCache(shared, remote string) cache.Browser {
	return cache.New[*executable](shared, remote, fusion.Version)
}
