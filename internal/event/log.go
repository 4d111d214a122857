package event

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/gotpu/gotpu/internal/hbm"
)

// What a Log keeps of one cell.
const (
	// MaxLaunches also bounds the other spans of the host, and those of the compiler.
	MaxLaunches = 10_000
	MaxKernels  = 20_000
	MaxPrograms = 256
	// maxProgramBytes is the size of its programs past which it takes no more.
	maxProgramBytes = 32 << 20
)

// Heading says what a Log is of.
type Heading struct {
	Cell, Mode, Backend string
	Chip                hbm.Chip
	// Run numbers the session's logs from 1.
	Run int
	// Start is when the cell began, and Epoch when the session did.
	Start, Epoch time.Duration
	// FirstStep is its first in the ledger.
	FirstStep int64
}

// Totals are over a whole cell, whatever has been dropped.
type Totals struct {
	Launches, Ops, Kernels int
	// Unattributed counts the launches that have no Program.
	Unattributed int
	// Blocking counts the waits for new launches on the TPU.
	Blocking                    int
	Host, Wait, Compile, Device time.Duration
	// CompilerPeak is the most that a launch took by its compiler's analysis, with what else was in HBM.
	CompilerPeak int64
	// End is the end of the last span.
	End time.Duration
}

// Span is a transfer, a wait or a compile.
type Span struct {
	Kind, Name, Key string
	Site            *Site
	Start, End      time.Duration
}

// The kinds of Span.
const (
	Transfer = "transfer"
	Wait     = "wait"
	Compile  = "compile"
)

// KernelRun is a kernel's time on the device.
type KernelRun struct {
	Start, End time.Duration
	Launch     int
	// Program is an index, or -1.
	Program, Kernel int32
}

// Tally is how often a Program ran, and how long each of its kernels took in all.
type Tally struct {
	*Program
	Count int
	Times []time.Duration
}

// Log holds one cell's events, in bounded memory. The device and those who wait for it
// add to it outside the runtime's lock, so it has one of its own.
type Log struct {
	Heading

	mu             sync.Mutex
	totals         Totals
	launches       ring[launchRecord]
	host, compiles ring[Span]
	flow           FlowBuilder
	timers         []*Timer
	bySites        map[uint64]*Timer
	byKey          map[string]*Program
	spare          Timer // for the launches without a Program
	programBytes   int
	lastWithTables TableLaunch
	// unawaited is set by new work, and blocks by new work on the TPU, until a wait.
	unawaited, blocks bool

	// The device has a lock and a cache line of its own, which also guard each Timer's Times.
	_      [64]byte
	device struct {
		sync.Mutex
		runs      ring[KernelRun]
		busy, end time.Duration
	}
}

// A launchRecord is the little in which a launch differs from another.
type launchRecord struct {
	like       *Launch
	program    *Program
	reason     string
	start, end time.Duration
}

// Timer takes the times of one Program's kernels.
type Timer struct {
	Tally
	log *Log
	// tabled lists the kernels that take their steps from a table, and rows adds up those that each has taken.
	tabled []int
	rows   []float64
}

// Ran implements backend.Timer.
func (t *Timer) Ran(launch, kernel int, start, end time.Duration) {
	d, run := &t.log.device, KernelRun{Start: start, End: end, Launch: launch, Program: -1, Kernel: int32(kernel)}
	d.Lock()
	defer d.Unlock()
	if t.Program != nil {
		t.Times[kernel] += end - start
		run.Program = int32(t.Index)
	}
	d.runs.add(run, MaxKernels)
	d.busy, d.end = d.busy+end-start, end
}

// Timer returns the timer for the next launch, and that launch's number. sites is a hash of
// its ops' sites. It calls describe if the cell has not launched the key from there.
// Only one goroutine at a time may call it or Add, so what they alone change is read unlocked.
func (l *Log) Timer(key string, sites uint64, onHost bool, describe func() Program) (t *Timer, launch int) {
	sites ^= maphash.String(seed, key)
	if onHost {
		sites++
	}
	t = l.bySites[sites]
	if t == nil && l.programBytes < maxProgramBytes {
		t = l.admit(describe())
		l.bySites[sites] = t
	} else if t == nil {
		t = &l.spare
		if t.log == nil {
			t.log = l
		}
	}
	return t, l.totals.Launches + 1
}

// Estimates of what a program keeps alive, in bytes.
const (
	bytesPerProgram = 512
	bytesPerSite    = 48  // for each node
	bytesPerNode    = 128 // once for each key, as for a kernel
	bytesPerKernel  = 512
)

func (l *Log) admit(p Program) *Timer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey == nil {
		l.bySites, l.byKey = map[uint64]*Timer{}, map[string]*Program{}
	}
	p.Index = len(l.timers)
	l.programBytes += bytesPerProgram + bytesPerSite*len(p.Sites)
	if first := l.byKey[p.First.Key]; first != nil && !first.Padded && !p.Padded {
		p.Graph, p.Executable, p.Plan = first.Graph, first.Executable, first.Plan
	} else {
		l.byKey[p.First.Key] = &p
		l.programBytes += bytesPerNode*len(p.Sites) + bytesPerKernel*len(p.Executable.Kernels)
	}
	t := &Timer{Tally: Tally{Program: &p, Times: make([]time.Duration, len(p.Executable.Kernels))}, log: l}
	t.tabled = p.Executable.Tabled()
	t.rows = make([]float64, len(t.tabled))
	l.timers = append(l.timers, t)
	return t
}

// Add records a launch that the backend has taken.
func (l *Log) Add(launch *Launch, t *Timer, w Wiring) {
	l.mu.Lock()
	defer l.mu.Unlock()
	record := launchRecord{like: nil, program: t.Program, reason: launch.Reason, start: launch.Start, end: launch.End}
	t.Count++
	if t.Program == nil {
		record.like = new(*launch)
		l.totals.Unattributed++
	} else {
		record.like = &t.First
	}
	l.launches.add(record, MaxLaunches)
	l.addToFlow(t, launch.Reason, w)
	l.totals.Launches++
	l.totals.Ops += launch.Ops
	l.totals.Kernels += launch.Kernels
	l.totals.Host += launch.End - launch.Start
	l.totals.End = max(l.totals.End, launch.End)
	l.unawaited, l.blocks = true, l.blocks || w.Device >= 0
}

// NoteCompilerPeak raises that total.
func (l *Log) NoteCompilerPeak(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.CompilerPeak = max(l.totals.CompilerPeak, bytes)
}

// BeginWait reports whether a wait that begins now is for work that nothing has waited
// for. Only those are worth a span, which also keeps a view's reads out of the log.
func (l *Log) BeginWait() (fresh bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.blocks {
		l.totals.Blocking++
	}
	fresh, l.unawaited, l.blocks = l.unawaited, false, false
	return fresh
}

// AddSpan records a span.
func (l *Log) AddSpan(s Span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	spans, total := &l.host, &l.totals.Host
	switch s.Kind {
	case Compile:
		spans, total = &l.compiles, &l.totals.Compile
	case Wait:
		total = &l.totals.Wait
	case Transfer:
		l.unawaited = true
	}
	spans.add(s, MaxLaunches)
	*total += s.End - s.Start
	l.totals.End = max(l.totals.End, s.End)
}

// Totals returns the counts so far.
func (l *Log) Totals() Totals {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.device.Lock()
	defer l.device.Unlock()
	return l.sums()
}

func (l *Log) sums() Totals {
	t := l.totals
	t.Device, t.End = l.device.busy, max(t.End, l.device.end)
	return t
}

// Program returns the one that has an Index, or nil.
func (l *Log) Program(index int) *Program {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index < 0 || index >= len(l.timers) {
		return nil
	}
	return l.timers[index].meanProgram()
}

// Bytes estimates the memory that the log keeps alive.
func (l *Log) Bytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.programBytes + l.flow.bytes() + cap(l.launches.items)*int(unsafe.Sizeof(launchRecord{})) + min(l.totals.Kernels, MaxKernels)*int(unsafe.Sizeof(KernelRun{})) +
		(cap(l.host.items)+cap(l.compiles.items))*int(unsafe.Sizeof(Span{})+unsafe.Sizeof(Site{}))
}

// Snapshot is a copy of a Log, which later events do not change. Its lists are oldest first.
type Snapshot struct {
	Heading
	Totals
	Recent                  []Launch
	HostSpans, CompileSpans []Span
	KernelRuns              []KernelRun
	// HostCount, CompileCount and KernelCount are how long those lists would be with nothing dropped.
	HostCount, CompileCount, KernelCount int
	// Tallies goes by Index. A Program whose only launch was refused has a Count of 0.
	Tallies []Tally
	Flow    Flow
}

// Snapshot copies the log's launches and programs.
func (l *Log) Snapshot() *Snapshot { return l.Newest(MaxLaunches, 0) }

// Newest copies the log, with so many launches and so many of each other kind of event.
func (l *Log) Newest(launches, others int) *Snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.device.Lock()
	defer l.device.Unlock()
	records := l.launches.newest(launches)
	s := &Snapshot{
		Heading:      l.Heading,
		Totals:       l.sums(),
		Recent:       make([]Launch, len(records)),
		HostSpans:    l.host.newest(others),
		CompileSpans: l.compiles.newest(others),
		KernelRuns:   l.device.runs.newest(others),
		HostCount:    l.host.total,
		CompileCount: l.compiles.total,
		KernelCount:  l.device.runs.total,
		Tallies:      make([]Tally, len(l.timers)),
	}
	for i, t := range l.timers {
		s.Tallies[i] = Tally{Program: t.meanProgram(), Count: t.Count, Times: slices.Clone(t.Times)}
	}
	for i, r := range records {
		if r.program != nil {
			r.program = s.Tallies[r.program.Index].Program
		}
		s.Recent[i] = Launch{
			Key:     r.like.Key,
			Reason:  r.reason,
			Ops:     r.like.Ops,
			Kernels: r.like.Kernels,
			At:      r.like.At,
			Start:   r.start,
			End:     r.end,
			Program: r.program,
		}
	}
	s.Flow = l.flow.Flow
	s.Flow.Tallies = s.Tallies
	return s
}

// Programs returns the first MaxPrograms executables, in order of first launch.
func (s *Snapshot) Programs() (programs []Program) {
	index := map[string]int{}
	for _, t := range s.Tallies {
		if t.Count == 0 {
			continue
		}
		i, seen := index[t.First.Key]
		if !seen && len(programs) < MaxPrograms {
			i = len(programs)
			seen = true
			index[t.First.Key] = len(programs)
			programs = append(programs, *t.Program)
		}
		if seen {
			programs[i].Launches += t.Count
		}
	}
	return programs
}

// What a History keeps of the cells before the latest.
const (
	maxEarlierLogs  = 64
	maxEarlierBytes = 48 << 20
)

// History lists a session's cells, oldest first.
type History []Run

// Run is a cell in a History. Log is nil once it has been dropped, and Launches is then set.
type Run struct {
	Heading
	Log      *Log
	Launches int
}

// Begin adds a log, and drops the oldest of those that there is no room for.
func (h *History) Begin(l *Log) {
	bytes := 0
	for i := len(*h) - 1; i >= 0 && (*h)[i].Log != nil; i-- {
		r := &(*h)[i]
		bytes += r.Log.Bytes()
		if bytes > maxEarlierBytes || len(*h)-i > maxEarlierLogs {
			r.Launches, r.Log = r.Log.Totals().Launches, nil
		}
	}
	*h = append(*h, Run{Heading: l.Heading, Log: l})
	if len(*h) > hbm.MaxPeriods {
		*h = (*h)[1:]
	}
}

// Find returns a run's log, or nil.
func (h History) Find(run int) *Log {
	if len(h) == 0 || run < h[0].Run || run-h[0].Run >= len(h) {
		return nil
	}
	return h[run-h[0].Run].Log
}
