package serve

// An encoder runs on one goroutine, which gathers the texts of all waiting requests into batches. A batch has texts
// of one padded length, and is either one text or a fixed number of them. So there are two shapes for each
// length, and all are compiled at the start. Requests take turns, so a large one does not hold up the small.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/servelog"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const (
	// shortestRow is the least length to which an Encoder pads a text. The others are the powers of two above it.
	shortestRow = 16
	// batchTokens bounds a batch of several texts, with its padding.
	batchTokens = 1024
)

type shape struct{ rows, length int }

type embedder struct {
	model   *model.Encoder
	history *servelog.Log
	// size is that of an embedding.
	size     int
	maxBatch int
	// programs has what each shape launches, for modelling its time.
	programs map[shape][]*event.Program

	mu sync.Mutex
	// waiting has the requests that have texts left, the next to run first.
	waiting []*embedRequest
	running int

	wake    chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
}

type embedRequest struct {
	record *servelog.Request
	rows   [][]int
	// left has the indices of the rows that have not run, by their padded lengths.
	left    map[int][]int
	vectors [][]float32
	done    chan error
}

// A slot is a request's row in a batch.
type slot struct {
	request *embedRequest
	row     int
}

// newEmbedder fills in the options that the model decides.
func newEmbedder(m *model.Encoder, o *Options) (*embedder, error) {
	if o.CacheTokens != 0 || o.PageSize != 0 || o.ChunkSize != 0 || o.CacheDType != 0 || o.NoPrefixSharing || o.IgnoreConfig {
		return nil, errors.New("an encoder has no cache and generates nothing, so the options for those do not apply")
	}
	if o.MaxLength > m.MaxLength {
		return nil, fmt.Errorf("the encoder takes texts of up to %d tokens, not %d", m.MaxLength, o.MaxLength)
	}
	o.MaxLength, o.MaxBatch = cmp.Or(o.MaxLength, m.MaxLength), cmp.Or(o.MaxBatch, m.BatchSize)
	if o.MaxBatch > m.BatchSize {
		return nil, fmt.Errorf("the encoder's BatchSize is %d, so it cannot run %d texts at once", m.BatchSize, o.MaxBatch)
	}
	e := &embedder{
		model: m, maxBatch: o.MaxBatch, programs: map[shape][]*event.Program{},
		wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	// On a goroutine of its own, as batches will run, it is outside the caller's scopes and has no line of the user's.
	warmed := make(chan error)
	go func() { warmed <- e.warmAll(o.MaxLength) }()
	if err := <-warmed; err != nil {
		return nil, err
	}
	e.history = servelog.Open(servelog.Heading{Model: o.Name, MaxBatch: e.rowsOf(shortestRow), MaxQueue: o.MaxQueue, Started: time.Now()}, e.load)
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	go e.work(ctx)
	return e, nil
}

func paddedLength(tokens int) int { return 1 << bits.Len(uint(max(tokens, shortestRow)-1)) }

// rowsOf returns how many texts of a padded length make a full batch. It is a power of two, so the Encoder adds none.
func (e *embedder) rowsOf(length int) int {
	return 1 << (bits.Len(uint(max(min(batchTokens/length, e.maxBatch), 1))) - 1)
}

func (e *embedder) warmAll(maxLength int) (err error) {
	defer recoverInto(&err)
	for length := shortestRow; length <= paddedLength(maxLength); length *= 2 {
		row := make([]int, min(length, maxLength))
		for _, rows := range slices.Compact([]int{1, e.rowsOf(length)}) {
			e.warm(shape{rows: rows, length: length}, row)
		}
	}
	return nil
}

// warm runs a shape once, and notes what that launches.
func (e *embedder) warm(s shape, row []int) {
	began := event.Now()
	e.size = len(e.run(slices.Repeat([][]int{row}, s.rows))[0])
	for _, launch := range dispatch.LogAfterCompiles(event.MaxLaunches, 0).Recent {
		if launch.Start >= began && launch.At.Line == 0 {
			e.programs[s] = append(e.programs[s], launch.Program)
		}
	}
	if slices.Contains(e.programs[s], nil) { // the log had no room for one
		delete(e.programs, s)
	}
}

func (e *embedder) run(rows [][]int) [][]float32 {
	var values []float32
	tensor.Scope(func() { values = e.model.EmbedTokens(rows...).Float32s() })
	return slices.Collect(slices.Chunk(values, len(values)/len(rows)))
}

func (e *embedder) load() servelog.Load {
	e.mu.Lock()
	defer e.mu.Unlock()
	return servelog.Load{Running: e.running, Waiting: len(e.waiting)}
}

// embed waits for the vector of each row.
func (e *embedder) embed(ctx context.Context, record *servelog.Request, rows [][]int) ([][]float32, error) {
	r := &embedRequest{record: record, rows: rows, left: map[int][]int{}, vectors: make([][]float32, len(rows)), done: make(chan error, 1)}
	for i, row := range rows {
		length := paddedLength(len(row))
		r.left[length] = append(r.left[length], i)
	}
	e.mu.Lock()
	e.waiting = append(e.waiting, r)
	e.mu.Unlock()
	select {
	case e.wake <- struct{}{}:
	default:
	}
	select {
	case err := <-r.done:
		return r.vectors, err
	case <-ctx.Done():
		e.remove(r)
		return nil, context.Cause(ctx)
	}
}

func (e *embedder) remove(r *embedRequest) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waiting = slices.DeleteFunc(e.waiting, func(other *embedRequest) bool { return other == r })
}

func (e *embedder) close() {
	e.stop()
	<-e.stopped
}

func (e *embedder) work(ctx context.Context) {
	defer close(e.stopped)
	for number := 1; ctx.Err() == nil; {
		if s, slots := e.gather(); len(slots) > 0 {
			e.step(number, s, slots)
			number++
			continue
		}
		select {
		case <-e.wake:
		case <-ctx.Done():
		}
	}
}

// gather chooses the next batch. It has a length that the first request needs, and that request then goes to the back.
func (e *embedder) gather() (s shape, slots []slot) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running = 0
	if len(e.waiting) == 0 {
		return s, nil
	}
	first, ready := e.waiting[0], 0
	for length := range first.left {
		s.length = max(s.length, length)
	}
	for _, r := range e.waiting {
		ready += len(r.left[s.length])
	}
	// A batch that would be mostly padding runs as single texts.
	s.rows = 1
	if full := e.rowsOf(s.length); ready > full/4 && ready > 1 {
		s.rows = full
	}
	for _, r := range e.waiting {
		left := r.left[s.length]
		taken := min(len(left), s.rows-len(slots))
		for _, row := range left[:taken] {
			slots = append(slots, slot{request: r, row: row})
		}
		r.left[s.length] = left[taken:]
		if taken == len(left) {
			delete(r.left, s.length)
		}
	}
	e.waiting = slices.DeleteFunc(append(e.waiting[1:], first), func(r *embedRequest) bool { return len(r.left) == 0 })
	e.running = len(slots)
	return s, slots
}

func (e *embedder) step(number int, s shape, slots []slot) {
	programs := e.programs[s] // so that the log, which outlives the server, does not hold the model
	step := servelog.Step{Number: number, Start: time.Now(), Prefill: true, Programs: func() []*event.Program { return programs }}
	var rows [][]int
	for _, slot := range slots {
		rows = append(rows, slot.request.rows[slot.row])
		step.Read += len(slot.request.rows[slot.row])
	}
	vectors, err := e.tryRun(append(rows, slices.Repeat(rows[:1], s.rows-len(rows))...))
	step.Duration, step.Load = time.Since(step.Start), e.load()
	e.history.AddStep(step)

	failures := map[*embedRequest]error{}
	for i, slot := range slots {
		failures[slot.request] = cmp.Or(failures[slot.request], err)
		if err == nil {
			slot.request.vectors[slot.row] = vectors[i]
			failures[slot.request] = cmp.Or(failures[slot.request], checkFinite(vectors[i]))
		}
	}
	for r, err := range failures {
		if err != nil || len(r.left) == 0 {
			e.remove(r)
			r.record.Update(func(s *servelog.Summary) { s.FirstToken, s.FirstTokenStep = time.Now(), number })
			r.done <- err
		}
	}
}

func (e *embedder) tryRun(rows [][]int) (vectors [][]float32, err error) {
	defer recoverInto(&err)
	return e.run(rows), nil
}

func checkFinite(vector []float32) error {
	if slices.ContainsFunc(vector, func(x float32) bool { return math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) }) {
		return errors.New("an embedding has a NaN or an infinity")
	}
	return nil
}
