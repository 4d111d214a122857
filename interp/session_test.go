package interp

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/display"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// A notebook runs cells, and keeps what the latest showed.
type notebook struct {
	*Session
	t              testing.TB
	count          int
	stdout, stderr strings.Builder
	shown          []display.Bundle
	result         string
}

func (n *notebook) Stream(name, text string) {
	map[string]*strings.Builder{"stdout": &n.stdout, "stderr": &n.stderr}[name].WriteString(text)
}
func (n *notebook) Display(_ string, b display.Bundle, _ bool) { n.shown = append(n.shown, b) }
func (n *notebook) Result(b display.Bundle)                    { n.result = b[display.Text] }
func (n *notebook) Screen() display.Screen                     { return display.Notebook }

// open takes settings in pairs of name and value.
func open(t testing.TB, settings ...string) *notebook {
	t.Helper()
	o := Options{Settings: map[string]string{}}
	for i := 0; i < len(settings); i += 2 {
		o.Settings[settings[i]] = settings[i+1]
	}
	s, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	_, s.linker.Verify = t.(*testing.T)
	return &notebook{Session: s, t: t}
}

func (n *notebook) tryUntil(ctx context.Context, text string) *Error {
	n.count++
	n.streams.send(func(Output) {
		n.stdout.Reset()
		n.stderr.Reset()
		n.shown, n.result = nil, ""
	})
	return n.Execute(ctx, fmt.Sprintf("[%d]", n.count), text, n)
}

func (n *notebook) try(text string) *Error { return n.tryUntil(context.Background(), text) }

// run returns what a cell printed, followed by its value.
func (n *notebook) run(text string) string {
	n.t.Helper()
	if err := n.try(text); err != nil {
		n.t.Fatal(err)
	}
	return n.stdout.String() + n.result
}

func (n *notebook) want(text, want string) {
	n.t.Helper()
	if got := n.run(text); got != want {
		n.t.Errorf("%s\ngives %q, want %q", text, got, want)
	}
}

func (n *notebook) wantError(text string, parts ...string) {
	n.t.Helper()
	err := n.try(text)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			n.t.Errorf("%s\ngives %v, want an error with %q", text, err, part)
		}
	}
}

func read[T any](n *notebook, magic string) (report T) {
	n.t.Helper()
	if err := json.Unmarshal([]byte(n.run(magic+" --json")), &report); err != nil {
		n.t.Fatal(err)
	}
	return report
}

type notebookCase struct {
	Name, Stdout string
	Cells        []string
	Errors       []int
}

func notebookCases(t *testing.T) (cases []notebookCase) {
	text, err := os.ReadFile("testdata/cells.json")
	if err != nil || json.Unmarshal(text, &cases) != nil {
		t.Fatal(err)
	}
	return cases
}

func TestNotebookCases(t *testing.T) {
	for _, c := range notebookCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			n, stdout := open(t), ""
			for i, text := range c.Cells {
				if err := n.try(text); (err != nil) != slices.Contains(c.Errors, i) {
					t.Errorf("cell %d: %v", i, err)
				}
				stdout += n.stdout.String()
			}
			if stdout != c.Stdout {
				t.Errorf("got %q, want %q", stdout, c.Stdout)
			}
		})
	}
}

func TestDeclarationsAcrossCells(t *testing.T) {
	n := open(t)
	n.run("type box[T any] struct{ V T }\nfunc (b box[T]) Get() T { return b.V }\nfunc wrap[T any](v T) box[T] { return box[T]{v} }")
	n.run("type point struct{ X int }\nconst third = 1.0 / 3\nkept := wrap(point{1})\nvar held any = point{2}")
	n.want("kept = wrap(point{int(third * 9)})\nkept.Get().X", "3")
	n.want("func (p point) String() string { return \"new\" }\nheld", "new")
	n.want("type point struct{ Y string }\nfmt.Sprint(point{\"y\"}, kept.Get().X, held)", `"new 3 new"`)
	n.wantError("kept.V = point{}", "point (as declared in [2])")
}

func TestAClosedSessionIsCollected(t *testing.T) {
	var session weak.Pointer[Session]
	t.Run("open", func(t *testing.T) {
		n := open(t)
		n.run("type T int\nfunc (T) String() string { return `t` }\nfmt.Sprint(T(0))")
		runtime.GC()
		n.run("fmt.Print(T(1))")
		if n.stdout.String() != "t" {
			t.Errorf("after a collection the method gives %q", n.stdout.String())
		}
		session = weak.Make(n.Session)
	})
	// Its goroutines take a moment to end.
	for deadline := time.Now().Add(time.Minute); session.Value() != nil; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("something still leads to it")
		}
	}
}
