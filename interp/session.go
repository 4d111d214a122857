// Package interp is the session that the kernel, the REPL and gotpu run all drive.
// It checks a cell with go/types, lowers it, and has yaegi run the result. It
// exports only what those front ends need.
package interp

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/export"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/interp/internal/link"
	"github.com/gotpu/gotpu/interp/magics"
)

// Output takes what cells show. Its methods are never called at the same time. A
// goroutine that outlives its cell writes to the latest cell's Output.
type Output interface {
	// Stream takes whole UTF-8 text for "stdout" or "stderr".
	Stream(name, text string)
	// Display shows a bundle, or with update set replaces the one that had this id.
	Display(id string, b display.Bundle, update bool)
	// Result shows the value that a cell ended with.
	Result(b display.Bundle)
	// Screen says what it can show.
	Screen() display.Screen
}

// Options configures a Session.
type Options struct {
	// Settings holds values by name, which take precedence over the environment's.
	Settings map[string]string
	// Args is os.Args for cells.
	Args []string
	// Stdin is os.Stdin for cells. It is empty if nil. An interrupt ends a read, if it takes deadlines.
	Stdin *os.File
	// Dir is where to look for an enclosing go.mod before the working directory.
	Dir string
}

// Session is the variables, functions and tensors that cells share. A process has one at a
// time, since tensor.Zeros and its kin have no receiver. Until it is closed, os.Args, the
// standard files, the standard logger and flag.CommandLine are the cells'.
type Session struct {
	// The lock of linker.Types guards these, since a cell's goroutines reach them.
	scope     *check.Scope
	linker    *link.Linker
	variables variables

	runtime   *dispatch.Runtime
	streams   *streams
	history   []export.Step
	inspector *inspector.Server
	address   string // the inspector's
	watched   watched
	magics    *magics.Magics
	typed     typed

	// These are for the magics that measure. overhead is a time.Duration, quiet is set while
	// output is dropped, and observer is given the values that a cell ends with.
	overhead atomic.Int64
	quiet    atomic.Bool
	observer atomic.Pointer[func(values []any)]

	mu      sync.Mutex
	sources map[string]string // by cell name; a goroutine that panics reads it at any time
	// sourceNames has the latest of those, oldest first.
	sourceNames []string
	cell        string
	running     bool
	serial      int
}

// New starts a session, and with it a new tensor runtime.
func New(o Options) (*Session, error) {
	if err := forge.Check(); err != nil {
		return nil, err
	}
	address, err := inspectorAddress(o.Settings)
	if err != nil {
		return nil, err
	}
	s := &Session{scope: check.NewScope(nil), address: address, sources: map[string]string{}}
	if s.runtime, err = dispatch.Start(dispatch.Options{Settings: o.Settings, Host: listener{s}}); err != nil {
		return nil, err
	}
	if s.streams, err = newStreams(o); err != nil {
		return nil, err
	}
	s.scope.Workspace.Dir, s.variables.all = o.Dir, map[*check.Entity]variable{}
	s.magics = magics.New(magicHost{s})
	s.linker = link.New(&hooks.Runtime{Session: listener{s}, HeapLimit: hostmem.DefaultBudget()}, s.scope.Library)
	for _, setting := range dispatch.Settings {
		if o.Settings[setting.Name] != "" {
			s.recordSetting(setting.Name, o.Settings[setting.Name])
		}
	}
	display.SetHost(listener{s})
	display.SetSink(func(id string, b display.Bundle, update bool) {
		s.streams.send(func(out Output) { out.Display(id, b, update) })
	})
	return s, nil
}

// Close stops the cells' goroutines, the inspector and the capture of output.
func (s *Session) Close() {
	s.linker.StopAll(&hooks.Panic{Kind: hooks.Exited})
	display.SetSink(nil)
	display.SetHost(nil)
	if s.inspector != nil {
		s.inspector.Close()
	}
	s.scope.Workspace.Close()
	s.streams.close()
	s.runtime.Close()
}

// locked runs f while nothing else checks, compiles or defines.
func (s *Session) locked(f func()) {
	s.linker.Types.Lock()
	defer s.linker.Types.Unlock()
	f()
}

// MaxCellBytes is the size past which a cell is refused.
const MaxCellBytes = cell.MaxBytes

// IsComplete reports whether text is a whole cell, and if not how many brackets are open.
func IsComplete(text string) (complete bool, depth int) { return cell.Complete(text) }

// IsMalformed reports whether a whole cell has a syntax error.
func IsMalformed(text string) bool {
	return slices.ContainsFunc(cell.Split("", cell.Clean(text), func(string) bool { return false }), func(p cell.Part) bool {
		if p.Magic != "" {
			return false
		}
		_, err := cell.Parse(p)
		return err != nil
	})
}

// Activity implements inspector.Session.
func (s *Session) Activity() (cell string, running bool, serial int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cell, s.running, s.serial
}

func (s *Session) setActivity(name string, running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cell, s.running = name, running
	s.serial++
}

// Execute runs a cell, until it ends or ctx does. Errors and reports call it by
// name, such as "[3]". Only one may run at a time.
func (s *Session) Execute(ctx context.Context, name, text string, out Output) *Error {
	if len(text) > cell.MaxBytes {
		return tooLarge(name)
	}
	s.setSource(name, text) // before the inspector hears of the cell
	defer s.enter(name, out)()
	return s.runText(ctx, name, text)
}

func tooLarge(name string) *Error {
	return &Error{Kind: "CompileError", Message: fmt.Sprintf("%s: the cell is larger than the limit of %s", name, units.Bytes(cell.MaxBytes))}
}

// enter gives the session to a cell or a callback, until the function that it returns is called.
func (s *Session) enter(name string, out Output) (leave func()) {
	s.streams.begin(out)
	s.typed.set("")
	display.SetScreen(out.Screen())
	s.setActivity(name, true)
	unfollow := s.magics.FollowPanel()
	unwatch := s.watchCell(name)
	return func() {
		s.settle()
		unwatch()
		unfollow()
		s.streams.send(func(Output) {})
		s.setActivity(name, false)
	}
}

func (s *Session) setSource(name, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources[name] = text
	s.sourceNames = append(slices.DeleteFunc(s.sourceNames, func(known string) bool { return known == name }), name)
	s.sourceNames = s.sourceNames[max(len(s.sourceNames)-maxWatchedCells, 0):]
}

// runText runs a cell's text, or that of a file which it loads.
func (s *Session) runText(ctx context.Context, name, text string) *Error {
	text = cell.Clean(text)
	s.setSource(name, text)
	var parts []cell.Part
	s.locked(func() { parts = cell.Split(name, text, s.declared) })
	return s.runParts(ctx, parts)
}

// declared needs the lock.
func (s *Session) declared(name string) bool { return s.scope.Lookup(name) != nil }
