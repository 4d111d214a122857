// Package servelog records what servers do, for the profiler's report on them. It is
// given times and counts, and never a prompt or a reply. All its lists are bounded.
package servelog

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gotpu/gotpu/internal/event"
)

// What is kept.
const (
	maxLogs     = 4
	maxSteps    = 4096
	maxRequests = 1024
)

// StatusClientLeft is nginx's status for a request whose client has left. It is counted and logged, and no client gets it.
const StatusClientLeft = 499

// Heading describes a server. An encoder's has no pages.
type Heading struct {
	Model              string
	MaxBatch, MaxQueue int
	Pages, PageSize    int
	CacheBytes         int64
	Started            time.Time
}

// Load is how busy a server is at some moment.
type Load struct {
	Running, Waiting int
	// PagesUsed belong to requests, and PagesCached are kept only for their prefixes.
	PagesUsed, PagesCached int
}

// A Step is one run of the model.
type Step struct {
	Number   int
	Start    time.Time
	Duration time.Duration
	Load
	// Prefill says that it read prompts. Read counts their tokens, and Cached those that shared prefixes have saved since the step before.
	Prefill                            bool
	Read, Cached, Generated, SetAsides int
	// Programs returns what it launched, or nil if that is not known.
	Programs func() []*event.Program
	// Price is where a report keeps what it has modelled for the step, since that takes a while.
	Price *atomic.Value
}

// Summary is what is known of a request. A time is zero until it has come.
type Summary struct {
	ID    int
	Route string
	// Status is HTTP's, or 0 until the request ends.
	Status                             int
	Arrived, Queued, FirstToken, Ended time.Time
	Sequences                          int
	PromptTokens, Cached, Generated    int
	SetAsides                          int
	// The steps from QueuedStep to FirstTokenStep led to its first token. The second is known only at its end, and is otherwise 0.
	QueuedStep, FirstTokenStep int
}

// Totals are over a server's whole life.
type Totals struct {
	// Requests counts those that have ended, by status.
	Requests                           map[int]int
	Read, Cached, Generated, SetAsides int
}

// A Log is one server's. It is safe for concurrent use.
type Log struct {
	heading Heading

	mu sync.Mutex
	// load is nil once the server has closed.
	load             func() Load
	steps            ring[Step]
	lastStep, lastID int
	live             map[int]*Summary
	ended            ring[Summary]
	totals           Totals
}

var (
	logsMu  sync.Mutex
	logs    []*Log
	changes atomic.Int64
)

// Changes returns a number that grows whenever some log changes.
func Changes() int64 { return changes.Load() }

// Open starts a log, which Snapshots lists. The function says how busy the server is now.
func Open(h Heading, load func() Load) *Log {
	l := &Log{heading: h, load: load, live: map[int]*Summary{}, totals: Totals{Requests: map[int]int{}}}
	logsMu.Lock()
	defer logsMu.Unlock()
	// A closed server's log stays until its model is served again, as it is by a cell that is run twice.
	logs = slices.DeleteFunc(logs, func(old *Log) bool { return old.heading.Model == h.Model && old.isClosed() })
	logs = append(slices.Delete(logs, 0, max(len(logs)+1-maxLogs, 0)), l)
	changes.Add(1)
	return l
}

// A ring keeps the newest of what it is given.
type ring[T any] struct {
	items []T
	// oldest is the index of that item, once the ring is full.
	oldest int
}

func (r *ring[T]) add(item T, most int) {
	if len(r.items) < most {
		r.items = append(r.items, item)
		return
	}
	r.items[r.oldest] = item
	r.oldest = (r.oldest + 1) % most
}

// all copies the items, oldest first.
func (r *ring[T]) all() []T { return slices.Concat(r.items[r.oldest:], r.items[:r.oldest]) }

func (l *Log) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	changes.Add(1)
}

// Close notes that the server has stopped.
func (l *Log) Close() { l.change(func() { l.load = nil }) }

func (l *Log) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.load == nil
}

// AddStep takes steps in the order of their numbers, which count from 1.
func (l *Log) AddStep(s Step) {
	s.Price = new(atomic.Value)
	l.change(func() {
		l.steps.add(s, maxSteps)
		l.lastStep = s.Number
		l.totals.Read += s.Read
		l.totals.Cached += s.Cached
		l.totals.Generated += s.Generated
		l.totals.SetAsides += s.SetAsides
	})
}

// A Request is one that has arrived. It is safe for concurrent use.
type Request struct {
	log     *Log
	summary Summary
}

// Begin notes a request. It must be ended.
func (l *Log) Begin(route string) *Request {
	r := &Request{log: l}
	l.change(func() {
		l.lastID++
		r.summary = Summary{ID: l.lastID, Route: route, Arrived: time.Now()}
		l.live[l.lastID] = &r.summary
	})
	return r
}

// Update changes what is known of the request.
func (r *Request) Update(f func(*Summary)) { r.log.change(func() { f(&r.summary) }) }

// Queue notes that the request is ready for the model.
func (r *Request) Queue(sequences, promptTokens int) {
	r.Update(func(s *Summary) {
		s.Queued, s.QueuedStep = time.Now(), r.log.lastStep+1
		s.Sequences, s.PromptTokens = sequences, promptTokens
	})
}

// End returns all that is known of the request.
func (r *Request) End(status int) (last Summary) {
	l := r.log
	r.Update(func(s *Summary) {
		s.Status, s.Ended = status, time.Now()
		delete(l.live, s.ID)
		l.ended.add(*s, maxRequests)
		l.totals.Requests[status]++
		last = *s
	})
	return last
}

// Heading describes the server.
func (l *Log) Heading() Heading { return l.heading }

// Now returns the totals so far, and how busy the server is.
func (l *Log) Now() (Totals, Load) {
	l.mu.Lock()
	totals, load := l.totals, l.load
	totals.Requests = maps.Clone(totals.Requests)
	l.mu.Unlock()
	if load == nil {
		return totals, Load{}
	}
	return totals, load()
}

// Snapshot is a copy of a log.
type Snapshot struct {
	Heading
	Totals
	Now    Load
	Closed bool
	// Steps and Summaries have the newest, oldest first.
	Steps     []Step
	Summaries []Summary
	// DroppedSteps says that there were earlier steps.
	DroppedSteps bool
}

// Snapshots copies the logs of the process's newest servers, oldest first.
func Snapshots() (all []Snapshot) {
	logsMu.Lock()
	defer logsMu.Unlock()
	for _, l := range logs {
		all = append(all, l.snapshot())
	}
	return all
}

func (l *Log) snapshot() Snapshot {
	s := Snapshot{Heading: l.heading}
	s.Totals, s.Now = l.Now()
	l.mu.Lock()
	s.Closed, s.Steps, s.Summaries = l.load == nil, l.steps.all(), l.ended.all()
	s.DroppedSteps = l.lastStep > len(s.Steps)
	for _, live := range l.live {
		s.Summaries = append(s.Summaries, *live)
	}
	l.mu.Unlock()
	slices.SortFunc(s.Summaries, func(a, b Summary) int { return cmp.Compare(a.ID, b.ID) })
	return s
}
