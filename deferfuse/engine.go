// Package deferfuse holds the graph of pending work, decides what a flush must
// compute, and takes it through the cache to a backend. It exports only what
// dispatch and profiler need, and is not safe for concurrent use.
//
// What is fused, keyed and donated follows from explicit releases and flags
// alone. The garbage collector only ever gives memory back: see sweep.go.
package deferfuse

import (
	"crypto/sha256"
	"slices"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// Engine is what the devices share.
type Engine struct {
	// Backend is changed by SetBackend.
	Backend  backend.Backend
	TPU, CPU *Device
	// Devices lists the TPUs that can be named, and then CPU. Count is how many TPUs there are in all.
	Devices []*Device
	Count   int
	// Gathered, if set, is told when an op makes each device get more of an operand.
	Gathered func(by *event.Site, operand ir.Type, cost *ir.Collective)
	// BeforeLaunch, if set, can refuse each launch. Tests inject failures with it.
	BeforeLaunch func() error
	// Retry reports whether an error of the backend comes from an interrupt that was not meant for
	// the caller, who should then try again.
	Retry func(error) bool
	// OmitChecks has ops record no checks of values, so that a benchmark can tell what they cost.
	OmitChecks bool
	Records
	// Collections counts the garbage collections that were forced.
	Collections int

	host     Host
	emulator backend.Backend
	backlog  backlog
	chip     hbm.Chip
	cache    *cache.Cache[*executable]
	history  history
	buffers  []*buffer
	bytes    int64 // in buffers, unpadded
	sweepAt  watermark
	recorded int
	scratch  []byte
	// bodies holds what Temporaries has found.
	bodies map[[sha256.Size]byte]int64
	latest length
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
	Name string
	// Index is a TPU's number. Gone is set once there are fewer.
	Index int
	Gone  bool
	// Blocks is set if it only records a custom kernel's body.
	Blocks bool

	engine *Engine
	ledger *hbm.Ledger // nil for the host
	// pending holds what was recorded in this epoch, which a flush ends.
	pending []*Value
	epoch   int
	// wanted holds the recipes of earlier epochs that have since been read.
	wanted []*Value
	// kept holds the places at which fusing a value away proved wrong.
	kept    map[uint64]struct{}
	repeats repeats
	// aside holds the values that have died in this epoch with a backup and a buffer.
	aside []*Value
	// checks holds those of this epoch, and shelved those of earlier ones that were not launched.
	checks, shelved []*check
}

// New returns an engine on the emulator, whose cache uses the given folders; "" turns one off.
func New(host Host, b backend.Backend, chip hbm.Chip, sharedCache, remoteCache string) *Engine {
	e := &Engine{Backend: b, emulator: b, Records: newRecords(), host: host, chip: chip, cache: cache.New[*executable](sharedCache, remoteCache, fusion.Version)}
	e.TPU, e.CPU = e.newTPU(0), &Device{Name: "cpu", engine: e, kept: map[uint64]struct{}{}}
	e.Devices, e.Count = []*Device{e.TPU, e.CPU}, 1
	e.Retry = func(error) bool { return false }
	e.history = newHistory()
	e.raiseWatermark()
	return e
}

// Buffers counts those that have not been freed.
func (e *Engine) Buffers() int { return len(e.buffers) }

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
		b.inTurn(0, func(b *buffer) {
			for ledger, a := range b.accounts {
				ledger.Resize(a, chip.Size(b.typ))
			}
		})
	}
	return need, true
}

// CacheStats returns the cache's state, with each entry's count of kernels as its
// value, and the latest misses, newest first.
func (e *Engine) CacheStats() (cache.Stats[int], []Miss) {
	s := e.cache.Stats()
	stats := cache.Stats[int]{Answers: s.Answers, Saved: s.Saved, Tiers: s.Tiers}
	for _, x := range s.Entries {
		stats.Entries = append(stats.Entries, cache.Entry[int]{
			ID: x.ID, Meta: x.Meta, Origin: x.Origin, Bytes: x.Bytes, Hits: x.Hits, Value: len(x.Value.Kernels),
		})
	}
	misses := slices.Clone(e.history.misses)
	slices.Reverse(misses)
	return stats, misses
}

// Cache returns the engine's cache which, unlike the engine, is safe for concurrent use.
func (e *Engine) Cache() cache.Browser { return e.cache }

// OpenCache returns the cache that a new engine would have.
func OpenCache(shared, remote string) cache.Browser {
	return cache.New[*executable](shared, remote, fusion.Version)
}
