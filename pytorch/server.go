// Package pytorch is the front end for PyTorch: a server of ATen calls, and the Python package that sends them.
//
// The package in python/gotpu registers a device named "tpu". Its tensors have sizes and strides, and no memory.
// Their addresses only number the storages that the server holds. PyTorch does its own views and autograd, so
// the server sees plain ops on strided operands.
//
// Python must know the types of an op's results to return them. The first call of each signature therefore
// waits, and the server's answer becomes a plan. Later calls of that plan are sent without waiting. If one
// of those fails, the next reply carries its error.
package pytorch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"runtime/debug"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
)

// Options configures a Server.
type Options struct {
	// Settings holds values by name, which take precedence over the environment's.
	Settings map[string]string
	// Name is what reports call the run, such as the script's name.
	Name string
}

// A Server runs the ops of one Python process. It starts the default runtime, so a process has one at a time.
type Server struct {
	runtime  *dispatch.Runtime
	settings map[string]string
	host     *host
	watcher  *watcher
	storages storages
	plans    map[int64]*plan
	sites    map[int64]*site
	// functions has what a plan may name beside the ops of the table. Each is lent its arguments, and gives up its results.
	functions map[string]func(args []any) []*dispatch.Handle
	// afterStep is called after each optimiser's step.
	afterStep []func()
	// intercept, if set, carries out each message in place of carryOut, which it may call.
	intercept func(m message) any
	// states holds what other files keep: see stateOf.
	states map[reflect.Type]any
	// variables has the names that are in the catalogue.
	variables map[string]bool
	// runBeforeReset is the latest run whose peak Python has reset. It stays the runtime's latest until the next launch.
	runBeforeReset int
	// failure is the first error of a message that Python did not wait for, until a reply has carried it.
	failure error
	// greeted and leaving are set once Python has said hello and goodbye.
	greeted, leaving bool
}

// New starts a server, and with it a new tensor runtime.
func New(o Options) (*Server, error) {
	s := &Server{
		settings: o.Settings, host: new(host), plans: map[int64]*plan{}, sites: map[int64]*site{},
		functions: map[string]func([]any) []*dispatch.Handle{opUpload: upload}, states: map[reflect.Type]any{},
	}
	runtime, err := dispatch.Start(dispatch.Options{Settings: o.Settings, Host: s.host})
	if err != nil {
		return nil, err
	}
	s.runtime = runtime
	s.watcher = &watcher{runtime: runtime, host: s.host, address: cmp.Or(o.Settings["inspect"], os.Getenv("GOTPU_INSPECT"))}
	s.afterStep = append(s.afterStep, s.watcher.applyChoices)
	s.beginRun(cmp.Or(o.Name, "python"))
	return s, nil
}

// stateOf returns the server's one T, which starts as zero.
func stateOf[T any](s *Server) *T {
	key := reflect.TypeFor[T]()
	if s.states[key] == nil {
		s.states[key] = new(T)
	}
	return s.states[key].(*T)
}

// Close stops the inspector and the runtime.
func (s *Server) Close() {
	s.watcher.close()
	s.runtime.Close()
}

// beginRun starts a new log and a new peak, as a cell does.
func (s *Server) beginRun(name string) {
	s.runtime.BeginCell(name)
	s.watcher.setActivity(name, true)
}

// endRun waits for the device, and makes the run's figures final. It returns any error that Python has not been told of.
func (s *Server) endRun() error {
	err := s.runtime.EndCell()
	inspect.Settle()
	name, _, _ := s.watcher.Activity()
	s.watcher.setActivity(name, false)
	if errors.Is(err, dispatch.ErrInterrupted) {
		err = nil
	}
	return cmp.Or(s.takeFailure(), err)
}

func (s *Server) takeFailure() error {
	failure := s.failure
	s.failure = nil
	return failure
}

// ErrVanished is Serve's error if the messages end without Python's goodbye.
var ErrVanished = errors.New("the Python process has ended unexpectedly")

// Serve answers Python's messages until they end. It then waits for the device, and returns any
// error that Python has not been told of.
func (s *Server) Serve(messages io.Reader, replies io.Writer) error {
	in, out := reader{from: bufio.NewReaderSize(messages, 1<<16)}, newWriter(replies)
	defer out.close()
	for !s.leaving {
		m, err := in.next()
		if err == nil {
			err = s.answer(m, out)
		}
		if err == nil {
			continue
		}
		s.runtime.Interrupt()
		_ = s.endRun() // since the cause of it all is that Python has gone
		if errors.Is(err, errMalformed) {
			return err
		}
		if s.greeted {
			return ErrVanished
		}
		return nil
	}
	return s.endRun()
}

// answer carries out a message, and replies if Python is waiting.
func (s *Server) answer(m message, out *writer) error {
	var value any
	carryOut := s.carryOut
	if s.intercept != nil {
		carryOut = s.intercept
	}
	err := try(func() { value = carryOut(m) })
	if errors.Is(err, errMalformed) {
		return err
	}
	if m.serial == 0 {
		if s.failure == nil && !errors.Is(err, dispatch.ErrInterrupted) {
			s.failure = err
		}
		return nil
	}
	r := reply{Allowance: s.allowance()}
	if earlier := s.takeFailure(); earlier != nil {
		r.Error = describeError(earlier)
		r.Error.Earlier = true
	} else if err != nil {
		r.Error = describeError(err)
	}
	if made, isCall := value.(callReply); isCall && r.Error != nil {
		s.storages.discard(made.Results)
	}
	if data, isData := value.(payload); isData {
		r.payload = data
	} else {
		r.Value = value
	}
	out.send(r, m.serial)
	return nil
}

func (s *Server) carryOut(m message) any {
	switch m.kind {
	case kindCall:
		return s.call(&words{rest: m.body}, m.serial != 0)
	case kindFree:
		for body := (words{rest: m.body}); len(body.rest) > 0; {
			s.storages.free(body.int())
		}
		return nil
	case kindRequest:
		return s.request(m.body)
	}
	panic(errMalformed)
}

// try returns the error that f panics with. A fault of gotpu's own becomes one too, so that the script can save its work.
func try(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *dispatch.Error:
			err = r
		case refusal:
			err = r.error
		default:
			if cause, isError := r.(error); isError && errors.Is(cause, errMalformed) {
				err = cause
			} else {
				err = fmt.Errorf("internal error in gotpu: %v\n%s", r, debug.Stack())
			}
		}
	}()
	f()
	return nil
}

// A refusal is a panic with an error for Python.
type refusal struct{ error }

// must ends the message that is being carried out, if there is an error.
func must(err error) {
	if err != nil {
		panic(refusal{err})
	}
}

// A remoteError is an error as Python is sent it.
type remoteError struct {
	// Kind is "memory" if HBM ran out, "range" for a bad index or dimension, and otherwise empty.
	Kind    string `json:"kind"`
	Message string `json:"message"`
	// Earlier is set if the error is that of a message which Python did not wait for.
	Earlier bool `json:"earlier"`
}

func describeError(err error) *remoteError {
	described := &remoteError{Message: err.Error()}
	switch says := func(words string) bool { return strings.Contains(described.Message, words) }; {
	case says("out of HBM"):
		described.Kind = "memory"
	case says("out of range"), says("out of bounds"):
		described.Kind = "range"
	}
	return described
}
