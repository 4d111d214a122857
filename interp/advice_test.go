package interp

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/tools/txtar"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/advice"
	"github.com/gotpu/gotpu/profiler/formats"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func (n *notebook) advice() advice.Report {
	n.t.Helper()
	r, err := advice.AfterGC(context.Background(), 0)
	if err != nil {
		n.t.Fatal(err)
	}
	return r
}

// actualFigures reads the reports of the last cell, which know nothing of advice.
func (n *notebook) actualFigures() advice.Figures {
	p, keys := read[profiler.Profile](n, "%profile"), map[string]bool{}
	for _, k := range p.Kernels {
		keys[k.Key] = true
	}
	f := advice.Figures{ModelledSeconds: p.Modelled.ModelledSeconds, BlockingSeconds: p.Modelled.BlockingSeconds, Launches: p.Launches, Compiles: len(keys)}
	for _, d := range read[profiler.Mesh](n, "%mesh").Devices {
		f.PeakBytes = max(f.PeakBytes, d.PeakBytes)
	}
	return f
}

func wantClose(t *testing.T, what string, predicted, actual advice.Figures, share float64, measures ...advice.Measure) {
	t.Helper()
	for _, m := range measures {
		if math.Abs(m.Of(predicted)-m.Of(actual)) > share*m.Of(actual) {
			t.Errorf("%s: the %s is given as %.4g, and is %.4g", what, m, m.Of(predicted), m.Of(actual))
		}
	}
}

// follow returns the cells with a remedy's edits made.
func follow(t *testing.T, cells []string, remedy advice.Remedy) []string {
	t.Helper()
	if len(remedy.Edits) == 0 {
		t.Fatalf("%q has no edits", remedy.Title)
	}
	cells = slices.Clone(cells)
	for _, e := range slices.Backward(remedy.Edits) {
		var cell, line int
		if _, err := fmt.Sscanf(e.At, "[%d]:%d", &cell, &line); err != nil {
			t.Fatal(err)
		}
		lines := strings.Split(cells[cell-1], "\n")
		end := line + strings.Count(e.Old, "\n")
		if old := strings.Join(lines[line-1:end], "\n"); old != e.Old {
			t.Fatalf("the edit at %s replaces %q, and the cell has %q", e.At, e.Old, old)
		}
		cells[cell-1] = strings.Join(slices.Replace(lines, line-1, end, e.New), "\n")
	}
	return cells
}

func remedyOf(t *testing.T, r advice.Report, kind string) advice.Remedy {
	t.Helper()
	i := slices.IndexFunc(r.Remedies, func(remedy advice.Remedy) bool { return remedy.Kind == kind })
	if i < 0 {
		t.Fatalf("there is no remedy of the kind %s in\n%s", kind, r.Document().Text(0))
	}
	return r.Remedies[i]
}

// An adviceCase is a notebook whose last cell is to be given a kind of advice.
type adviceCase struct {
	name, kind string
	settings   []string
	cells      []string
	modes      []string
	// refused is set if the last cell runs out of memory.
	refused bool
}

// adviceCases reads the files of testdata/advice, which are named after the kinds. Each has notebooks whose cells are
// parted by lines of three dashes. A notebook's name is followed by its settings, by "refused" if it is, and
// by "strict" if the promise is only for that mode.
func adviceCases(t *testing.T) (cases []adviceCase) {
	paths, _ := filepath.Glob("testdata/advice/*.txtar")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range txtar.Parse(text).Files {
			words := strings.Fields(f.Name)
			c := adviceCase{name: words[0], kind: strings.TrimSuffix(filepath.Base(path), ".txtar"), cells: strings.Split(strings.TrimSpace(string(f.Data)), "\n---\n")}
			for _, word := range words[1:] {
				if name, value, isSetting := strings.Cut(word, "="); isSetting {
					c.settings = append(c.settings, name, value)
				}
			}
			c.refused = slices.Contains(words, "refused")
			c.modes = []string{"strict", "fuse"}
			if slices.Contains(words, "strict") {
				c.modes = c.modes[:1]
			}
			cases = append(cases, c)
		}
	}
	return cases
}

// runAll runs a case's cells in a new session, and returns the last one's error.
func (c adviceCase) runAll(t *testing.T, mode string, cells []string) (*notebook, *Error) {
	n := open(t, append([]string{"mode", mode}, c.settings...)...)
	for _, text := range cells[:len(cells)-1] {
		n.run(text)
	}
	return n, n.try(cells[len(cells)-1])
}

func TestFollowingAdviceGivesItsFigures(t *testing.T) {
	for _, c := range adviceCases(t) {
		for _, mode := range c.modes {
			t.Run(c.kind+"/"+c.name+"/"+mode, func(t *testing.T) {
				var report advice.Report
				t.Run("advised", func(t *testing.T) {
					n, err := c.runAll(t, mode, c.cells)
					if (err != nil) != c.refused {
						t.Fatalf("the cell ends with %v", err)
					}
					report = n.advice()
					t.Log(report.Document().Text(0))
					if report.Replayed != nil && !c.refused {
						wantClose(t, "unchanged", *report.Replayed, n.actualFigures(), 0.02, advice.Peak, advice.Time)
					}
				})
				remedy := remedyOf(t, report, c.kind)
				n, err := c.runAll(t, mode, follow(t, c.cells, remedy))
				if err != nil || !remedy.Fits {
					t.Fatalf("the changed cell ends with %v, and Fits is %v", err, remedy.Fits)
				}
				measures := []advice.Measure{remedy.Measure}
				// A refused cell's time is that of the part which ran, and a smaller batch may take more steps.
				if !c.refused && c.kind != advice.KindBatch {
					measures = append(measures, advice.Peak, advice.Time)
				}
				wantClose(t, remedy.Title, remedy.Figures, n.actualFigures(), 0.05, measures...)
			})
		}
	}
}

// leaking keeps the graph of each step's loss, and has random numbers and a compiled function.
var leaking = []string{`
	tensor.Seed(1)
	net := nn.Sequential{nn.NewLinear(32, 256), nn.GELU{}, nn.NewLinear(256, 10)}
	loss := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{net.Forward(in[0]).Pow(2).Mean()} })
	var history []*tensor.Tensor
	calls := 0`, `
	for range 12 {
		calls++
		history = append(history, loss.Call(tensor.Randn(256, 32))[0])
	}`}

func TestAskingForAdviceChangesNothing(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		// after has the session's figures, and then the results of a later cell.
		after := func(ask bool) (all []string) {
			n, err := adviceCase{}.runAll(t, mode, leaking)
			if err != nil {
				t.Fatal(err)
			}
			cache := profiler.CacheAfterCompiles()
			if ask {
				remedyOf(t, n.advice(), advice.KindOldGraphs)
			}
			if now := profiler.CacheAfterCompiles(); now.Compiles != cache.Compiles || len(now.Entries) != len(cache.Entries) {
				t.Errorf("%d compiles have become %d, and %d entries %d", cache.Compiles, now.Compiles, len(cache.Entries), len(now.Entries))
			}
			all = append(all, fmt.Sprint(n.actualFigures()))
			for _, text := range []string{"%hbm", "%hbm timeline", "%who", "history[3].Backward()\nfmt.Println(calls, nn.Parameters(net)[0].Grad().Sum(), tensor.Randn(3))"} {
				if err := n.try(text); err != nil {
					t.Fatal(err)
				}
				all = append(all, fmt.Sprint(n.stdout.String(), n.stderr.String(), n.shown))
			}
			return all
		}
		with, without := after(true), after(false)
		for i := range with {
			if with[i] != without[i] {
				t.Errorf("in %s mode, after advice:\n%s\nwithout:\n%s", mode, with[i], without[i])
			}
		}
	}
}

func TestAnErrorOfMemoryEndsWithRemedies(t *testing.T) {
	_, err := adviceCase{settings: []string{"backend", "dry", "capacity", "4MiB"}}.runAll(t, "strict", leaking)
	if err == nil {
		t.Fatal("the cell fits")
	}
	first := slices.IndexFunc(err.Detail, func(line string) bool { return strings.HasPrefix(line, "The cell needs") })
	if first < 0 || !strings.Contains(strings.Join(err.Detail[first:], "\n"), ", which fits\n     [2]:4: history = append(history, loss.Call(tensor.Randn(256, 32))[0].Deta") {
		t.Fatalf("the error is\n%v", err)
	}
	for _, line := range err.Detail[first:] {
		if termtext.Width(line) > 80 {
			t.Errorf("%q is wider than a terminal", line)
		}
	}
}

func TestAdviceSaysWhyThereIsNone(t *testing.T) {
	n := open(t)
	n.wantShown("%advise", "No cell has run ops.")
	n.run("x := tensor.Randn(8, 8)")
	n.wantShown("%advise", "[2] in ", "nothing worth advising")
	n.run("x.Gt(0).NonZero().Sum()")
	n.wantShown("%advise", "depends on values")
	n.run("%%timeit -n 2\nx.Exp()")
	n.wantShown("%advise", "no record")
}

func TestInterruptedAdviceCanBeAskedForAgain(t *testing.T) {
	n, _ := adviceCase{settings: []string{"backend", "dry"}}.runAll(t, "fuse", leaking)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if r, err := advice.AfterGC(ctx, 0); err == nil {
		t.Fatalf("it goes on, and gives %+v", r)
	}
	remedyOf(t, n.advice(), advice.KindOldGraphs)
}

func TestALoopThatOutrunsTheRecordIsStillModelled(t *testing.T) {
	n := open(t, "backend", "dry", "mode", "fuse")
	n.run("w := tensor.Randn(8, 8)")
	n.run("for range 60000 { w = w.Tanh() }")
	var kept *dispatch.Recording
	dispatch.With("", func(l *dispatch.Locked) { kept = l.Recordings()[1] })
	if !kept.Cut || kept.Bytes() > 8<<20 {
		t.Errorf("the record takes %d bytes, and Cut is %v", kept.Bytes(), kept.Cut)
	}
	wantClose(t, "unchanged", *n.advice().Replayed, n.actualFigures(), 0.05, advice.Peak, advice.Time)
}

func TestACaptureHasTheAdviceThatWasGiven(t *testing.T) {
	n, _ := adviceCase{settings: []string{"backend", "dry"}}.runAll(t, "fuse", leaking)
	given, path := read[advice.Report](n, "%advise"), filepath.Join(t.TempDir(), "a.gotpu")
	n.run("%report " + path)
	c, err := formats.OpenCapture(path)
	if err != nil {
		t.Fatal(err)
	}
	if len(c.Advice) != 2 || len(given.Remedies) == 0 || !reflect.DeepEqual(c.Advice[1], given) {
		t.Errorf("the capture has\n%+v\nwant lastly\n%+v", c.Advice, given)
	}
}

// BenchmarkRecording runs the smallest ops with a record and without, in turn, and reports the median of the ratios.
func BenchmarkRecording(b *testing.B) {
	for _, mode := range []string{"strict", "fuse"} {
		b.Run(mode, func(b *testing.B) {
			n := open(b, "mode", mode)
			x := tensor.Ones(8, 8)
			timed := func(recorded bool) float64 {
				began := time.Now()
				n.runtime.BeginCell("timed")
				if recorded {
					n.runtime.BeginRecording("timed")
				}
				for range 2000 {
					y := x.Tanh()
					x.AddInPlace(y).Free()
					y.Free()
				}
				if err := n.runtime.EndCell(); err != nil {
					b.Fatal(err)
				}
				n.runtime.EndRecording()
				return time.Since(began).Seconds()
			}
			var ratios []float64
			for b.Loop() {
				with, without := timed(true), timed(false)
				without += timed(false)
				with += timed(true)
				ratios = append(ratios, with/without)
			}
			b.ReportMetric(slices.Sorted(slices.Values(ratios))[len(ratios)/2], "on/off")
		})
	}
}
