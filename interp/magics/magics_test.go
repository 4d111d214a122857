package magics

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// A fake is a session that interprets nothing, and notes what it is asked to do. It is also the
// code that it compiles, and the front end. A method that it lacks panics.
type fake struct {
	Session
	t      *testing.T
	magics *Magics

	asked   []string
	printed map[string]string
	// times are what the code's runs take, in turn, and fails has its error under each mode.
	times []float64
	fails map[string]error
}

func newFake(t *testing.T) *fake {
	if _, err := dispatch.Start(dispatch.Options{Settings: map[string]string{"backend": "emulated", "mode": "debug"}}); err != nil {
		t.Fatal(err)
	}
	f := &fake{t: t}
	f.magics = New(f)
	return f
}

// run takes a cell whose first line is a magic.
func (f *fake) run(text string) error {
	f.asked, f.printed = nil, map[string]string{}
	parts := cell.Split("[1]", text, func(string) bool { return false })
	return f.magics.Run(f.t.Context(), Call{Part: parts[0], Rest: parts[1:], WholeCell: len(parts) == 1})
}

func (f *fake) wantAsked(text string, want ...string) {
	f.t.Helper()
	if err := f.run(text); err != nil || !slices.Equal(f.asked, want) {
		f.t.Errorf("%s\nasks for %q, and gives %v\nwant %q", text, f.asked, err, want)
	}
}

func (f *fake) decode(report any) {
	f.t.Helper()
	if err := json.Unmarshal([]byte(f.printed["stdout"]), report); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fake) ask(words ...any) {
	f.asked = append(f.asked, strings.TrimSpace(fmt.Sprintln(words...)))
}
func (f *fake) Print(stream, text string) { f.printed[stream] += text }
func (f *fake) FrontEnd() any             { return f }
func (f *fake) Page(text string)          { f.ask("page", text) }
func (f *fake) Replace(text string)       { f.ask("replace", text) }
func (f *fake) Reset(context.Context)     { f.ask("reset") }

func (f *fake) Describe(name string) (string, error) { return "about " + name, nil }

func (f *fake) Save(path string, force bool) error {
	f.ask("save", path, force)
	return nil
}

func (*fake) InterruptDevice(context.Context) func() { return func() {} }

func (f *fake) Set(name, value string) error {
	f.ask("set", name, value)
	return nil
}

func (f *fake) Get(_ context.Context, queries []string) error {
	f.ask("get", queries)
	return nil
}

func (f *fake) Load(_ context.Context, name, text string) error {
	f.ask("load", name, text)
	return nil
}

func (f *fake) Run(_ context.Context, parts []cell.Part) (float64, error) {
	for _, part := range parts {
		f.ask("run", part.Magic, part.Text)
	}
	return 1.5, nil
}

func (f *fake) Compile(_ context.Context, part cell.Part) (Code, error) {
	f.ask("compile", part.Text)
	return fakeCode{f}, nil
}

type fakeCode struct{ *fake }

func (c fakeCode) Run(context.Context) (float64, error) { return c.times[0], nil }

func (c fakeCode) Repeat(_ context.Context, again func(float64) bool) error {
	for _, seconds := range c.times[1:] {
		if !again(seconds) {
			return nil
		}
	}
	return errors.New("it was run too often")
}

func (c fakeCode) Snapshot(context.Context, string) (Snapshot, error) { return fakeSnapshot(c), nil }

type fakeSnapshot struct{ *fake }

func (s fakeSnapshot) Own() string                        { return dispatch.Current().Get("mode") }
func (s fakeSnapshot) Vary(value string) error            { return dispatch.Current().Set("mode", value) }
func (s fakeSnapshot) AddChanges(*tensorinfo.Results) int { return 0 }
func (s fakeSnapshot) Close()                             { s.ask("close") }

func (s fakeSnapshot) Restore(context.Context) error {
	s.ask("restore")
	return nil
}

// Run gives the length of the mode's name as its result.
func (s fakeSnapshot) Run(_ context.Context, quiet bool, results *tensorinfo.Results) (float64, error) {
	mode := dispatch.Current().Get("mode")
	s.ask(mode, map[bool]string{true: "quietly", false: "aloud"}[quiet])
	results.AddNumbers("x", []float64{float64(len(mode))})
	return 1, s.fails[mode]
}

func TestArgumentsReachTheSession(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("a b.go", []byte("x := 1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	f := newFake(t)
	f.wantAsked("%mode fuse // a comment", "set mode fuse")
	f.wantAsked("%get a.org/b@v1 c.org/d", "get [a.org/b@v1 c.org/d]")
	f.wantAsked("%reset -f", "reset")
	f.wantAsked("%save my notes", "save my notes.ipynb false")
	f.wantAsked(`%save -f "a.IPYNB"`, "save a.IPYNB true")
	f.wantAsked("tensor.Ones?", "page about tensor.Ones")
	f.wantAsked("%load a b.go", "replace // %load a b.go\nx := 1", "load a b.go x := 1")
	f.wantAsked("%load a b.go\nx", "load a b.go x := 1")
	f.wantAsked("%mode")
	if f.printed["stdout"] != "debug\n" {
		t.Errorf("a setting with no value prints %q", f.printed)
	}
}

func TestAMistakeNamesItsLineAndRunsNothing(t *testing.T) {
	f := newFake(t)
	for text, want := range map[string]string{
		"%hmb":                         "[1]:1: %hmb: there is no such magic; %help lists them",
		"%mesh all":                    `[1]:1: %mesh: "all" is not understood; the form is %mesh [--json]`,
		"%who --all":                   `[1]:1: %who: "--all" is not understood; the form is %who [NAME] [--json]`,
		"%get -u":                      "[1]:1: %get: the form is %get MODULE",
		"%save main.go":                "[1]:1: %save: it writes a notebook",
		"%reset now":                   "[1]:1: %reset: it takes no argument",
		"%%time 1":                     "[1]:1: %%time: the code goes on the lines below it",
		"%%timeit -n\n1":               "[1]:1: %%timeit: the form is",
		"%%timeit -n 1000001\n1":       "[1]:1: %%timeit: the form is",
		"%%timeit\n1\n%mode fuse\n2":   "[1]:3: %mode: the code below %%timeit runs as one piece",
		"%%compare\n%%time\n1":         "[1]:2: %%time: it cannot go below %%compare",
		"%%compare chip v4 v4\n1":      "[1]:1: %%compare: it takes two or more values",
		"%%compare precision a high\n": `[1]:1: %%compare: "a" is not a precision`,
	} {
		if err := f.run(text); err == nil || !strings.HasPrefix(err.Error(), want) || len(f.asked) > 0 {
			t.Errorf("%s\ngives %v, after %q\nwant %s", text, err, f.asked, want)
		}
	}
}

func TestTimeitCountsTheRunsAfterTheFirst(t *testing.T) {
	f := newFake(t)
	f.times = []float64{9, 4, 1, 8, 2}
	f.wantAsked("%%timeit --json -n 4\n%chip v4\nf()\n%hbm", "run %chip v4", "compile f()", "run %hbm")
	var r profiler.Repeats
	f.decode(&r)
	if r.Runs != 4 || r.FirstSeconds != 9 || r.MinSeconds != 1 || r.Seconds != 3 || r.MaxSeconds != 8 {
		t.Errorf("got %+v", r)
	}
}

func TestCompareShowsAndKeepsTheSessionsOwnRun(t *testing.T) {
	f := newFake(t)
	f.fails = map[string]error{"strict": &CodeError{Err: errors.New("a panic\nand its trace")}}
	f.wantAsked("%%compare --json\nf()", "compile f()", "strict quietly", "restore", "fuse quietly", "restore", "debug aloud", "close")
	var r profiler.Comparison
	f.decode(&r)
	drift := tensorinfo.Drift{Compared: 1, Different: 1, Worst: "x", MaxAbs: 1, MaxRelative: 0.2}
	if r.Kept != "debug" || r.Reference != "debug" || r.Runs[0].Error != "a panic" || r.Runs[2].Drift != drift {
		t.Errorf("got %+v", r)
	}
}

func TestAnInterruptEndsAComparisonAndRestoresTheSetting(t *testing.T) {
	f := newFake(t)
	stop := &CodeError{Err: errors.New("interrupted"), Interrupted: true}
	f.fails = map[string]error{"strict": stop}
	err := f.run("%%compare --json\nf()")
	if !errors.Is(err, stop) || !slices.Equal(f.asked, []string{"compile f()", "strict quietly", "close"}) || len(f.printed) > 0 || dispatch.Current().Get("mode") != "debug" {
		t.Errorf("it gives %v after %q, prints %q and leaves %s mode", err, f.asked, f.printed, dispatch.Current().Get("mode"))
	}
}

func TestCompletion(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.Mkdir("my data", 0o700), os.WriteFile("my.go", nil, 0o600), os.WriteFile(".hidden", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"%%time":       "%%time,%%timeit",
		"%hbm ":        "--json,peak,timeline",
		"%cache re":    "remove",
		"%mode f":      "fuse",
		"%help %ca":    "%cache,%capacity",
		"%load ":       "my data/,my.go",
		"%cd my":       "my data/",
		"!cat -n my.":  "my.go",
		"%export ":     "",
		"%unknown any": "",
	} {
		matches, _ := Complete(line)
		var got []string
		for _, m := range matches {
			got = append(got, m.Text)
		}
		if strings.Join(got, ",") != want {
			t.Errorf("%q is completed by %q, want %s", line, got, want)
		}
	}
}

func TestTheManualHasEveryMagic(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join("..", "..", "docs", "using.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range table() {
		isSetting := row.argument == "[VALUE]"
		if !strings.Contains(string(manual), "`"+row.name) && !isSetting {
			t.Errorf("docs/using.md does not describe %s", row.name)
		}
	}
}
