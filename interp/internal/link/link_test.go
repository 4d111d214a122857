package link

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/hooks"
)

// A session is the least that runs cells: it has no output, no magics and no tensors.
type session struct {
	t      *testing.T
	scope  *check.Scope
	linker *Linker
	cells  int
	shown  string
}

func newSession(t *testing.T) *session {
	s := &session{t: t, scope: check.NewScope(nil)}
	s.linker = New(&hooks.Runtime{Session: s, HeapLimit: 1 << 40}, s.scope.Library)
	s.linker.Verify = true
	return s
}

func (s *session) Report(p *hooks.Panic) { s.t.Errorf("a goroutine failed: %s", p.Message) }
func (s *session) Show(values []any)     { s.shown = fmt.Sprint(values...) }
func (s *session) Assigned(*code.Global) {}

func (s *session) Defined(g *code.Global) {
	s.linker.Types.Lock()
	defer s.linker.Types.Unlock()
	s.scope.Define(g.Entity)
}

func (s *session) compile(text string) (*check.Unit, *Program, error) {
	s.t.Helper()
	s.cells++
	name := fmt.Sprintf("[%d]", s.cells)
	parsed, err := cell.Parse(cell.Part{Text: text, Pos: source.Pos{Unit: name, Line: 1}})
	if err != nil {
		s.t.Fatal(err)
	}
	s.linker.Types.Lock()
	defer s.linker.Types.Unlock()
	unit, err := s.scope.Check(check.Offline(), name, parsed)
	if err != nil {
		s.t.Fatal(err)
	}
	program, err := s.linker.Compile(unit)
	return unit, program, err
}

// run returns how a cell ended, which is nil if it ended well.
func (s *session) run(text string) *hooks.Panic {
	s.t.Helper()
	unit, program, err := s.compile(text)
	if err != nil {
		s.t.Fatal(err)
	}
	unit.Commit()
	for _, f := range unit.Funcs {
		program.Install(f)
	}
	s.shown = ""
	run := s.linker.Start(program.Steps, source.Pos{Unit: "cell"}, unit.Program, program.Done)
	defer run.Finish()
	return <-run.Ended
}

func (s *session) want(text, want string) {
	s.t.Helper()
	if ended := s.run(text); ended != nil || s.shown != want {
		s.t.Errorf("%s\nshows %q and ends with %+v, want %q", text, s.shown, ended, want)
	}
}

func TestCellsShareVariables(t *testing.T) {
	s := newSession(t)
	s.want("total := 40\nadd := func(n int) { total += n }", "")
	s.want("add(2)\ntotal", "42")
}

func TestEarlierCodeCallsAFunctionsLatestBody(t *testing.T) {
	s := newSession(t)
	s.want("func rate() int { return 2 }\nfunc scaled(n int) int { return n * rate() }\nscaled(10)", "20")
	s.want("func rate() int { return 3 }\nscaled(10)", "30")
}

func TestCompilingACellChangesNothingUntilItIsInstalled(t *testing.T) {
	s := newSession(t)
	s.want("func rate() int { return 2 }", "")
	if _, _, err := s.compile("func rate() int { return 3 }"); err != nil {
		t.Fatal(err)
	}
	s.want("rate()", "2")
}

func TestEveryInstanceFollowsARedefinedGenericFunction(t *testing.T) {
	s := newSession(t)
	s.want("func pick[T any](a, b T) T { return a }\nfunc both() string { return fmt.Sprint(pick(1, 2), pick(`a`, `b`)) }\nboth()", "1a")
	s.want("func pick[T any](a, b T) T { return b }\nboth()", "2b")
}

func TestAFunctionWithTooManyParametersIsAnError(t *testing.T) {
	_, _, err := newSession(t).compile("func wide(" + strings.Repeat("int, ", maxInputs+1) + ") {}")
	if err == nil || !strings.Contains(err.Error(), "put some in a struct") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAProgramThatNothingCanWakeIsADeadlock(t *testing.T) {
	for name, c := range map[string]struct{ main, want string }{
		"no sender":      {main: `<-make(chan int)`, want: "all goroutines are asleep - deadlock!"},
		"a sleeper":      {main: `c := make(chan int); go func() { time.Sleep(time.Minute); c <- 1 }(); <-c`},
		"a timer":        {main: `c := make(chan int); time.AfterFunc(time.Minute, func() { c <- 1 }); <-c`},
		"main has ended": {main: `go time.Sleep(time.Minute); runtime.Goexit()`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, start := newSession(t), time.Now()
				ended := s.run("package main\nfunc main() { " + c.main + " }")
				switch {
				case c.want != "" && (ended == nil || ended.Message != c.want):
					t.Errorf("it ended with %+v, want %q", ended, c.want)
				case c.want == "" && (ended != nil || time.Since(start) < time.Minute):
					t.Errorf("it ended with %+v after %v, want it to end well after a minute", ended, time.Since(start))
				}
				time.Sleep(time.Second) // for the runtime's monitor to end
			})
		})
	}
}
