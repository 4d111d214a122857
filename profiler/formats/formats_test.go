package formats_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/formats"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const mib = 1 << 20

// trainingCapture takes settings in pairs of name and value. Its second cell is two steps of Adam.
func trainingCapture(t *testing.T, settings ...string) *profiler.Capture {
	t.Setenv("GOTPU_CACHE_SHARED", "off")
	t.Setenv("GOTPU_CACHE_REMOTE", "off")
	choices := map[string]string{}
	for pair := range slices.Chunk(settings, 2) {
		choices[pair[0]] = pair[1]
	}
	if _, err := dispatch.Start(dispatch.Options{Settings: choices}); err != nil {
		t.Fatal(err)
	}
	train(t, "[1]", 8, 1)
	train(t, "[2]", 128, 2)
	return profiler.CaptureAfterGC()
}

// train runs a cell that takes steps of Adam on a perceptron.
func train(t *testing.T, cell string, width, steps int) {
	net := nn.Sequential{nn.NewLinear(width, width), nn.GELU{}, nn.NewLinear(width, width), nn.GELU{}, nn.NewLinear(width, 10)}
	x := tensor.Randn(32, width)
	opt := optim.NewAdam(nn.Parameters(net), 1e-3)
	dispatch.Current().BeginCell(cell)
	for range steps {
		tensor.Scope(func() {
			opt.ZeroGrad()
			y := net.Forward(x)
			y.Mul(y).Mean().Backward()
			opt.Step()
		})
	}
	if err := dispatch.Current().EndCell(); err != nil {
		t.Fatal(err)
	}
}

func exported(t *testing.T, c *profiler.Capture, name string) (path string, data []byte) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	if err := formats.WriteFile(path, c, nil); err != nil {
		t.Fatal(err)
	}
	data, _ = os.ReadFile(path)
	return path, data
}

func TestGoToolPprofReadsTheProfile(t *testing.T) {
	for backend, shown := range map[string]string{"emulated": "measured", "dry": "modelled"} {
		c := trainingCapture(t, "backend", backend)
		path, _ := exported(t, c, "train.pprof")
		pprof := func(flags ...string) string {
			out, err := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"tool", "pprof", "-nodefraction=0"}, flags, []string{path})...).CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			return strings.Join(strings.Fields(string(out)), " ")
		}
		if top := pprof("-top"); !strings.HasPrefix(top, "File: gotpu measured is kernel time") || !strings.Contains(top, "Type: "+shown) || !strings.Contains(top, " aten.linear backward ") {
			t.Errorf("%s: %s", backend, top)
		}
		// Each of two steps has a GELU after the first layer.
		if traces := pprof("-traces", "-sample_index=calls"); !regexp.MustCompile(` 2 aten\.gelu \w+\.go:`).MatchString(traces) || !strings.Contains(traces, " module 1 [2] ") {
			t.Errorf("%s: %s", backend, traces)
		}
	}
}

func TestTheTraceHasEverySpanAndNoneOverlap(t *testing.T) {
	c := trainingCapture(t)
	host := &c.Profiles[1].Measured.Tracks[0]
	host.Spans = append(host.Spans, profiler.Span{Kind: "wait", Name: `another "goroutine"`, Start: host.Spans[0].Start, Seconds: 1})
	_, data := exported(t, c, "train.json")
	var trace struct {
		TraceEvents []struct {
			Name, Ph string
			Ts, Dur  float64
			Pid, Tid int
			Args     map[string]any
		}
	}
	if err := json.Unmarshal(data, &trace); err != nil {
		t.Fatal(err)
	}
	processes, threads, free, micros, peak := map[int]any{}, map[int]string{}, map[int]float64{}, map[string]float64{}, 0.0
	for _, e := range trace.TraceEvents {
		switch {
		case e.Name == "process_name":
			processes[e.Pid] = e.Args["name"]
		case e.Name == "thread_name":
			threads[e.Tid] = fmt.Sprintf("%.8s %s", processes[e.Pid], e.Args["name"])
		case e.Ph == "C":
			peak = max(peak, e.Args["bytes"].(float64))
		case e.Ph != "X" || e.Ts < free[e.Tid]-1e-6 || e.Dur < 0:
			t.Fatalf("%+v, on a thread that is busy until %v", e, free[e.Tid])
		default:
			free[e.Tid] = e.Ts + e.Dur
			micros[threads[e.Tid]] += e.Dur
		}
	}
	want := map[string]float64{"Measured host": 1}
	for _, p := range c.Profiles {
		want["Measured cells"] += p.Measured.WallSeconds
		want["Measured host"] += p.Measured.HostSeconds + p.Measured.WaitSeconds
		want["Measured compile"] += p.Measured.CompileSeconds
		want["Measured device"] += p.Measured.DeviceSeconds
		want["Modelled v6e, kernels back to back"] += p.Modelled.ModelledSeconds
	}
	for track, seconds := range want {
		if math.Abs(micros[track]-seconds*1e6) > 0.5 {
			t.Errorf("%s has %v µs, want %v", track, micros[track], seconds*1e6)
		}
	}
	if len(micros) != len(want) || int64(peak) != c.HBM.PeakBytes {
		t.Errorf("the tracks are %v, and HBM peaks at %v", micros, peak)
	}
}

func TestACaptureOpensAsItWasWritten(t *testing.T) {
	c := trainingCapture(t, "mode", "fuse")
	path, _ := exported(t, c, "train.GOTPU")
	if opened, err := formats.OpenCapture(path); err != nil || !reflect.DeepEqual(opened, c) {
		t.Errorf("it differs, or %v", err)
	}
}

// The sample is of testdata/version1.txt, by gotpu run --mode fuse --report.
func TestVersion1OfTheCaptureOpens(t *testing.T) {
	c, err := formats.OpenCapture("testdata/version1.gotpu")
	if err != nil {
		t.Fatal(err)
	}
	peak, line := c.Timeline.Moment(c.Timeline.Cells[0].PeakStep, profiler.PeakNode), c.Profiles[0].Lines[0]
	got := fmt.Sprintln(c.Status, c.Tensors.Tensors[0].Name, c.Cache.Compiles, c.HBM.Variables[0], peak.Bytes, peak.UnlistedBytes,
		c.Profiles[0].Modelled.MatrixFLOPs, c.Graphs[0].Programs[0].Calls[2].Name, line.At, line.Source)
	if want := "{emulated v6e fuse medium} w 1 {w 131072 131072 [] [16 17]} 139264 0 524288 matmul " +
		"version1.txt:2 tensor.Ones(8, 128).MatMul(w).Tanh().Sum().Backward()\n"; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func zipped(text string) string {
	var b bytes.Buffer
	z, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	return b.String()
}

func TestBadCapturesAreRefusedByCause(t *testing.T) {
	sample, _ := os.ReadFile("testdata/version1.gotpu")
	good, head := string(sample), `{"format":"gotpu capture","version":1,`
	flipped := slices.Clone(sample)
	flipped[len(flipped)-6] ^= 1
	dir := t.TempDir()
	for i, c := range [][2]string{
		{"", "not a gotpu capture"},
		{`{"traceEvents":[]}`, "not a gotpu capture"},
		{`<script>{"format":"gotpu capture"}</script>`, "not a gotpu capture"},
		{zipped("a pprof profile"), "not a gotpu capture"},
		{good[:len(good)/2], "damaged: it ends early"},
		{good[:5], "damaged: it ends early"},
		{string(flipped), "damaged: gzip: invalid checksum"},
		{head, "damaged: unexpected end"},
		{`{"format":"gotpu capture"}`, "damaged: it has no version"},
		{head + `"hbm":7}`, "damaged: json: cannot unmarshal number"},
		{`{"hbm":7,"format":"gotpu capture","version":2,"release":"v9"}`, `has version 2, from gotpu "v9", and this gotpu reads up to version 1`},
		{head + `"graphs":[{}]}`, "differ in number"},
		{head + `"profiles":[{}],"graphs":[{"programs":[{"nodes":[{"inputs":[0]}]}]}]}`, "names a node or an op"},
		{head + `"profiles":[{}],"graphs":[{"flow":{"launches":[{"program":3}]}}]}`, "launch 0 names something"},
		{head + `"profiles":[{}],"graphs":[{"flow":{"loops":[{"kinds":[{"end":2}]}]}}]}`, "its loops overlap"},
		{head + `"timeline":{"points":[{"plan":0}]}}`, "names a plan"},
		{head + `"timeline":{"plans":[{"peak_node":1,"growth":[1]}]}}`, "peaks at a kernel"},
		{zipped(head + `"profiles":[` + strings.Repeat("{},", 4_000_000) + "{}]}"), "more than the limit of 4,000,000 items"},
		{zipped(head) + strings.Repeat(zipped(strings.Repeat(" ", mib)), 300), "more than the limit of 256 MiB"},
	} {
		path := filepath.Join(dir, fmt.Sprint(i, ".gotpu"))
		if err := os.WriteFile(path, []byte(c[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := formats.OpenCapture(path); err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.60q: got %v, want %s", c[0], err, c[1])
		}
	}
	if _, err := formats.OpenCapture(dir); err == nil || !strings.Contains(err.Error(), "is a folder") {
		t.Error(err)
	}
}

func TestAFailedExportLeavesTheOldFile(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.WriteFile("old.html", []byte("old"), 0o600), os.Symlink("old.html", "link.html"), os.Mkdir("folder.html", 0o700)); err != nil {
		t.Fatal(err)
	}
	page := func(failure error) formats.PageWriter {
		return func(w io.Writer, _ *profiler.Capture) error {
			_, err := w.Write(make([]byte, mib))
			return errors.Join(err, failure)
		}
	}
	for name, want := range map[string]string{
		"old.html": "cannot write old.html: the disk is full", "folder.html": "not a plain file", "no/such.html": "cannot write no/such.html: no such file",
		"train.go": "end it in .html", "train.tar.gz": "end it in .html",
	} {
		if err := formats.WriteFile(name, nil, page(errors.New("the disk is full"))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
		if err := formats.CheckName(name); (err == nil) != (name == "old.html") {
			t.Errorf("checking %s gives %v", name, err)
		}
	}
	text, _ := os.ReadFile("old.html")
	if files, _ := os.ReadDir("."); string(text) != "old" || len(files) != 3 {
		t.Errorf("the file has %.20q, and the folder %v", text, files)
	}
	err := formats.WriteFile("link.html", nil, page(nil))
	if info, _ := os.Stat("old.html"); err != nil || info.Size() != mib || info.Mode() != 0o600 {
		t.Errorf("writing through a link gives %v, and leaves %v", err, info)
	}
}
