// Package emulated runs executables on the host's cores, with the numerics of a
// TPU's matrix unit. A kernel's register program runs as a loop of machine code, or
// over tiles that fit the first-level cache, one vector routine at a time.
package emulated

import (
	"runtime"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// Backend implements backend.Backend.
//
// Memory is handed out and taken back when work is queued, not when it runs.
// That is safe because there is one queue, and it lets a launch that does not
// fit fail at the line that asked for it. Work that an interrupt takes out of
// that order has its memory sorted out again: see park.go.
type Backend struct {
	// Memory is the pool behind every buffer.
	Memory hostmem.Pool
	queue  queue
	// kernels counts those that have been asked for.
	kernels int
	// copied is the buffers whose copies take memory.
	copied map[*buffer]bool
	// label is the next launch's, and effort what tracing NaNs has cost of late: see watch.go.
	label  origin.Label
	effort effort
}

// New returns a backend that uses every core.
func New() *Backend {
	b := &Backend{copied: map[*buffer]bool{}}
	b.queue.workers = make(workerPool, runtime.GOMAXPROCS(0))
	b.queue.changed.L = &b.queue.mu
	b.Memory = hostmem.Pool{Budget: hostmem.DefaultBudget(), Quiesce: b.queue.waitIdle, Shed: b.shedCopies}
	return b
}

type buffer struct {
	pool *hostmem.Pool
	// data is nil while the maker is parked and has not begun. Once there are no
	// holds it belongs to the pool, and says where queued work finds the values.
	data []byte
	// holds counts the caller's one, and the parked kernels that read the buffer.
	holds int
	// maker is the parked work that has yet to fill the buffer, if any.
	maker *parked
	// copies are its values, packed. If any takes memory, copiedIn lists the buffer.
	copies   []*weights
	copiedIn *Backend
	// origins is set by the job that fills the buffer. For a launch's temporary that has been parked, earlier gives
	// what that launch has found.
	origins *origin.Map
	earlier func() *origin.Map
}

// Free gives up one hold.
func (b *buffer) Free() {
	b.holds--
	if b.holds > 0 {
		return
	}
	b.dropCopies()
	if b.maker != nil {
		b.maker.drop()
	}
	if b.data != nil {
		b.pool.Put(b.data)
	}
}

// Name selects the backend.
const Name = "emulated"

// Name implements backend.Backend.
func (*Backend) Name() string { return Name }

// Capabilities implements backend.Backend.
func (b *Backend) Capabilities() backend.Capabilities {
	return backend.Capabilities{Copier: b, Queue: b, Tracker: b}
}

// stagingLimit is the most that Write copies twice to avoid waiting.
const stagingLimit = 256 << 10

// Backpressure implements backend.Queue.
func (b *Backend) Backpressure() backend.Future { return b.queue.backpressure() }

// BeforeWrite implements backend.Queue. A large write goes straight into its block, which queued
// work may still be using for its last owner.
func (b *Backend) BeforeWrite(bytes int64) backend.Future {
	if bytes <= stagingLimit || b.queue.idle() {
		return nil
	}
	return b.queue.drained()
}

// Write implements backend.Backend.
func (b *Backend) Write(t ir.Type, fill func([]byte)) (backend.Buffer, error) {
	// Queued work may still be using the block for its last owner.
	stage, wait := t.Bytes() <= stagingLimit && !b.queue.idle(), b.queue.waitIdle
	if stage {
		wait = b.queue.waitForRoom
	}
	if b.Interrupted() {
		return nil, backend.ErrInterrupted
	}
	if err := wait(); err != nil {
		return nil, err
	}
	made := &buffer{pool: &b.Memory, holds: 1}
	if stage {
		staged := t.NewBytes()
		fill(staged)
		return made, (&upload{backend: b, staged: staged, to: made}).start()
	}
	block, err := b.Memory.Get(t.Bytes())
	if err != nil {
		return nil, err
	}
	made.data = block[:t.Bytes()]
	fill(made.data)
	return made, nil
}

// An upload copies staged bytes into a buffer when its turn comes.
type upload struct {
	backend *Backend
	staged  []byte
	to      *buffer
}

func (u *upload) start() error {
	block, err := u.backend.Memory.Get(int64(len(u.staged)))
	if err == nil {
		u.to.data = block[:len(u.staged)]
		u.backend.queue.submit(&job{task: u, steps: 1})
	}
	return err
}

func (u *upload) step(workerPool, int) { copy(u.to.data, u.staged) }

// Read implements backend.Backend.
func (b *Backend) Read(from backend.Buffer, copied int64, use func([]byte)) backend.Future {
	own, ok := from.(*buffer)
	if !ok {
		return backend.Finished(backend.ErrForeignBuffer)
	}
	if b.Interrupted() {
		return backend.Finished(backend.ErrInterrupted)
	}
	if copied > stagingLimit {
		if err := b.Memory.MakeRoom(copied); err != nil {
			return backend.Finished(err)
		}
	}
	if err := unpark(own); err != nil {
		return backend.Finished(err)
	}
	data := own.data
	return b.queue.future(func() { use(data) })
}

// Drain implements backend.Backend. Parked work is not queued.
func (b *Backend) Drain() backend.Future { return b.queue.future(func() {}) }

// Mark implements backend.Backend.
func (b *Backend) Mark(reached func()) backend.Future { return b.queue.future(reached) }

// TrimIfIdle returns the memory that no buffer uses to the system, unless that would mean waiting
// for queued work.
func (b *Backend) TrimIfIdle() {
	if b.queue.idle() {
		_ = b.Memory.Trim() // which fails only during an interrupt
	}
}
