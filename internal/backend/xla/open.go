package xla

// Opening a TPU takes seconds, fails while another process has it, and blocks until every host of its
// slice does the same. So a runtime is first given a stand-in, which opens the plugin on a goroutine
// of its own when it is asked to. A wait for that can be interrupted, though the attempt cannot.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/dry"
	"github.com/gotpu/gotpu/internal/ir"
)

// Detect reports whether this machine has a TPU and a plugin for it. If it has only the TPU, problem says so.
func Detect() (found bool, problem string) {
	signs := Find()
	plugin, why := signs.Automatic()
	if plugin == "" && signs.HasTPU() {
		return false, why
	}
	return plugin != "", ""
}

// Reserve returns a stand-in for the plugin that this machine has. It checks all that can be
// checked without loading that. XLA's CPU plugin is never busy, so it is opened at once.
func Reserve(r backend.Request) (backend.Backend, error) {
	s, err := newStandIn(r)
	if err != nil {
		return nil, err
	}
	if filepath.Base(s.plan.path) != cpuPluginFile || r.Topology != "" {
		return s, nil
	}
	b, err := s.plan.open()
	if err != nil {
		return nil, err
	}
	return b, nil
}

func newStandIn(r backend.Request) (*standIn, error) {
	signs := Find()
	p, err := signs.plan(r)
	if err != nil {
		return nil, err
	}
	patience, err := patience()
	return &standIn{plan: p, expected: signs.expectedChip(r), patience: patience, interrupted: make(chan struct{})}, err
}

// patience is how long one wait for a plugin may take.
func patience() (time.Duration, error) {
	text := os.Getenv("GOTPU_OPEN_TIMEOUT")
	if text == "" {
		return 90 * time.Second, nil
	}
	limit, err := time.ParseDuration(text)
	if err != nil || limit <= 0 {
		return 0, fmt.Errorf("GOTPU_OPEN_TIMEOUT is %.40q, which is not a time such as 90s or 1h", text)
	}
	return limit, nil
}

// A standIn has no buffers and no work, as the dry backend has none, and refuses to make any.
type standIn struct {
	dry.Backend
	plan     plan
	expected string
	patience time.Duration
	// latest is nil until Open is called.
	latest *attempt

	mu sync.Mutex
	// interrupted is closed from Interrupt until Resume.
	interrupted chan struct{}
}

// An attempt's other fields are set before done is closed.
type attempt struct {
	done   chan struct{}
	opened *Backend
	err    error
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

var errNotOpen = errors.New("the xla backend's device has not been opened; make a tensor on it first")

func (*standIn) Name() string { return Name }

func (s *standIn) Capabilities() backend.Capabilities {
	return backend.Capabilities{Opener: s, Queue: s}
}

func (*standIn) Load(*ir.Executable) (backend.Program, error) { return nil, errNotOpen }

func (*standIn) Write(ir.Type, func([]byte)) (backend.Buffer, error) { return nil, errNotOpen }

// Read can only have been given a buffer of the dry backend's.
func (*standIn) Read(backend.Buffer, int64, func([]byte)) backend.Future {
	return backend.Finished(backend.ErrForeignBuffer)
}

// ExpectedChip implements backend.Opener.
func (s *standIn) ExpectedChip() string { return s.expected }

// Open implements backend.Opener.
func (s *standIn) Open() backend.Future {
	if s.latest == nil || isClosed(s.latest.done) && s.latest.err != nil {
		fresh := &attempt{done: make(chan struct{})}
		s.latest = fresh
		go func() {
			defer close(fresh.done)
			fresh.opened, fresh.err = s.plan.open()
		}()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a, interrupted := s.latest, s.interrupted
	return func() error {
		select {
		case <-a.done:
			return a.err
		case <-interrupted:
			return backend.ErrInterrupted
		case <-time.After(s.patience):
			return fmt.Errorf("the device has not opened after %v. %s", s.patience, remedyForWaiting)
		}
	}
}

const remedyForWaiting = "A slice of several hosts opens only when all of them run the program: start it on each, " +
	"with gcloud's --worker=all. The attempt goes on, so run this again to wait for it; GOTPU_OPEN_TIMEOUT sets how long. " +
	"To use one chip alone, start again with --tpu 0. %backend emulated needs no device"

// Opened implements backend.Opener.
func (s *standIn) Opened() backend.Backend {
	switch a := s.latest; {
	case a == nil || !isClosed(a.done) || a.err != nil:
		return nil
	case a.opened.client.CompileOnly():
		return absent{compiler: a.opened}
	default:
		return a.opened
	}
}

// Backpressure implements backend.Queue, which is only so that waits can be interrupted.
func (*standIn) Backpressure() backend.Future { return nil }

// BeforeWrite implements backend.Queue.
func (*standIn) BeforeWrite(int64) backend.Future { return nil }

// Interrupt implements backend.Queue.
func (s *standIn) Interrupt() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !isClosed(s.interrupted) {
		close(s.interrupted)
	}
}

// Resume implements backend.Queue.
func (s *standIn) Resume() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := isClosed(s.interrupted)
	if was {
		s.interrupted = make(chan struct{})
	}
	return was
}

// Open opens the plugin that this machine has, and waits for it. It returns the backend of the first device.
func Open(r backend.Request) (*Backend, error) {
	s, err := newStandIn(r)
	if err != nil {
		return nil, err
	}
	if err := s.Open()(); err != nil {
		return nil, err
	}
	return s.latest.opened, nil
}
