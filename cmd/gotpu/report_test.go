package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/formats"
)

func (u user) capture(path string) *profiler.Capture {
	u.Helper()
	c, err := formats.OpenCapture(path)
	if err != nil {
		u.Fatal(err)
	}
	return c
}

func TestARunWritesItsReports(t *testing.T) {
	u := newUser(t)
	if out, errs := u.gotpu("run train.go --report a.html --report a.gotpu --report a.json", 0); out != "trained\n" || strings.Count(errs, "Wrote ") != 3 {
		t.Errorf("it printed %q and %q", out, errs)
	}
	lines := u.capture("a.gotpu").Profiles[0].Lines
	if !slices.ContainsFunc(lines, func(r profiler.Row) bool {
		return r.At == "train.go:2" && r.Source == "w.MatMul(w).Tanh().Sum().Backward()"
	}) {
		t.Errorf("the lines are %+v", lines)
	}
	u.gotpu("inspect a.gotpu --report b.html --report b.json", 0)
	for _, ending := range []string{".html", ".json"} {
		direct, _ := os.ReadFile("a" + ending)
		if converted, _ := os.ReadFile("b" + ending); len(direct) < 1000 || len(direct) != len(converted) {
			t.Errorf("%s has %d bytes from the run, and %d from its capture", ending, len(direct), len(converted))
		}
	}
}

func TestANotebookThatRunsOutOfMemoryIsStillReported(t *testing.T) {
	u := newUser(t)
	if err := os.Mkdir("elsewhere", 0o700); err != nil {
		t.Fatal(err)
	}
	u.write("elsewhere/big.ipynb", `{"nbformat":4,"cells":[{"cell_type":"code","source":"xs := []*tensor.Tensor{tensor.Ones(1<<30)}"},
		{"cell_type":"code","source":"n := tensor.Ones(2)"},{"cell_type":"code","source":"xs = nil"},
		{"cell_type":"code","source":"y := tensor.Ones(1<<34)"}]}`)
	u.gotpu("run --backend dry --report big.gotpu elsewhere/big.ipynb", 1)
	c := u.capture("big.gotpu")
	if m := c.HBM.OutOfMemory; m == nil || m.At != "[4]:1" || m.Bytes != 64<<30+512 {
		t.Errorf("the refusal is %+v", m)
	}
	// Only the collector finds the slice dead, and it was last read in the first cell.
	if cells := c.Timeline.Cells; len(cells) != 3 || cells[1].PeakBytes != 4<<30+512 || cells[2].Refused == nil || c.HBM.LiveBytes != 512 {
		t.Errorf("the cells are %+v, and %d bytes are live", cells, c.HBM.LiveBytes)
	}
}

func TestBadReportsAreRefusedBeforeTheRun(t *testing.T) {
	u := newUser(t)
	u.write("capture.json", `{"format":"gotpu capture","version":1}`)
	for _, c := range []struct {
		line, want string
		status     int
	}{
		{"run train.go --report out.txt", "end it in .html", 1},
		{"run train.go --report no/out.html", "cannot write no/out.html", 1},
		{"repl --report out.html", "--report goes with", 2},
		{"inspect", "the form is gotpu inspect FILE", 2},
		{"inspect train.go", "train.go: it is not a gotpu capture", 1},
		{"inspect capture.json --chip v4", "not with gotpu inspect", 2},
		{"inspect capture.json --report capture.json", "would overwrite", 1},
	} {
		if out, errs := u.gotpu(c.line, c.status); out != "" || !strings.Contains(errs, c.want) {
			t.Errorf("gotpu %s printed %q and %q, want %q", c.line, out, errs, c.want)
		}
	}
}

func TestInspectServesACaptureUntilItIsInterrupted(t *testing.T) {
	u := newUser(t)
	u.gotpu("run train.go --report a.gotpu", 0)
	cmd := exec.CommandContext(t.Context(), os.Getenv("GOTPU_TEST_MAIN"), "inspect", "a.gotpu")
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	response, err := http.Get(regexp.MustCompile(`http://127\.0\.0\.1:\S+`).FindString(line))
	if err != nil {
		t.Fatal(line, err)
	}
	defer response.Body.Close()
	if page, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK || !strings.Contains(string(page), "gotpu") {
		t.Errorf("%s: %.200s", response.Status, page)
	}
	if err := cmd.Process.Signal(os.Interrupt); err != nil || cmd.Wait() != nil {
		t.Errorf("it ended with %v, %v", err, cmd.ProcessState)
	}
}
