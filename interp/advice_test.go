package interp

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/advice"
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
	// refused is set if the last cell runs out of memory.
	refused bool
}

// adviceCases reads the files of testdata/advice, which are named after the kinds. Each has notebooks whose cells are
// parted by lines of three dashes. A notebook's name is followed by its settings, and by "refused" if it is.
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
		for _, mode := range []string{"strict", "fuse"} {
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

var _ = strconv.Itoa
