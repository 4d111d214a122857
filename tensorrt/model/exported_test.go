package model_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func startExported(t testing.TB, backend string) {
	t.Helper()
	if _, err := dispatch.Start(dispatch.Options{Settings: map[string]string{"backend": backend, "mode": "fuse"}}); err != nil {
		t.Fatal(err)
	}
	dispatch.Current().BeginCell(t.Name())
	t.Cleanup(func() { dispatch.Current().Close() })
}

// loadCounter loads what testdata/export_counter.py writes.
func loadCounter(t *testing.T, backend, name string) *model.Program {
	t.Helper()
	startExported(t, backend)
	p, err := model.LoadExported("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func ExampleLoadExported() {
	program, err := model.LoadExported("testdata/counter.pt2")
	if err != nil {
		panic(err)
	}
	fmt.Println(program)
	out := program.CallNamed(map[string]*tensor.Tensor{"ids": tensor.From([]int{2}), "sign": tensor.From(-1.0)})
	fmt.Println(out["logits"].Float64s(), out["signed"].Float64s())
	// Output:
	// counter.pt2: 13 ops, 12 parameters (48 B)
	//   inputs   ids s64[s23]
	//            sign f32[]
	//   frozen   scale=2
	//   outputs  logits f32[s23,3]
	//            signed f32[3,2]
	//            half s64[]
	//   limits   s23 <= 8
	// [44 98 152] [-1 -1 -1 -1 -1 -1]
}

func TestAProgramIsAModule(t *testing.T) {
	p := loadCounter(t, "emulated", "counter.pt2")
	var _ nn.Module = p
	for range 2 {
		p.Call(tensor.From([]int{0, 1, 1}), tensor.From(1.0))[0].Sum().Backward()
	}
	state, named := nn.StateDict(p), p.Parameters()
	if len(state) != 4 || state["seen"].Item() != 6 || len(nn.Parameters(p)) != 2 || len(named) != 3 {
		t.Fatalf("the state is %v, with %d parameters", state, len(nn.Parameters(p)))
	}
	// Each call adds 2 × (the rows taken, 7 and 10) as the head, and 2 × (all rows, 9 and 12) to each row taken.
	if got, want := named["embed.weight"].Grad().Float64s(), []float64{64, 88, 100, 136, 28, 40}; !slices.Equal(got, want) {
		t.Errorf("the tied gradient is %v, want %v", got, want)
	}
	state["other"] = tensor.Zeros(3, 2)
	if err := nn.LoadStateDict(p, state); err != nil {
		t.Fatal(err)
	}
	if got := p.Call(tensor.From([]int{0}), tensor.From(1.0))[1].Sum().Item(); got != 6 {
		t.Errorf("after loading zeros, other + 1 sums to %v", got)
	}
}

func TestExportedOnTheMetaDevice(t *testing.T) {
	p := loadCounter(t, "dry", "counter-meta.pt2")
	out := p.Call(tensor.FromAs(tensor.Int64, make([]int, 5)), tensor.From(1.0))
	if got := fmt.Sprint(out[0].Shape(), out[1].Shape(), len(nn.Parameters(p))); got != "[5 3] [3 2] 2" {
		t.Errorf("got %s", got)
	}
	if d := p.Inputs()[0].Dims[0]; d.Size != 3 || d.Symbol == "" || d.Min != 0 || d.Max != 8 || p.Outputs()[1].Dims[0].Max == math.MaxInt {
		t.Errorf("the first dimension is %+v", d)
	}
}

func TestWrongCallsOfAProgram(t *testing.T) {
	p := loadCounter(t, "emulated", "counter.pt2")
	ids, sign := tensor.From([]int{0}), tensor.From(1.0)
	for want, f := range map[string]func(){
		"takes 2 tensors (ids, sign), and the export froze scale=2; it was given 1": func() { p.Forward(ids) },
		"the input sign is nil":                  func() { p.Call(ids, nil) },
		"the input sign must be f32[], not s64[": func() { p.Call(ids, ids) },
		"is 9, and the export needs s":           func() { p.Call(ids.Repeat(9), sign) },
		`there is no input "id"`:                 func() { p.CallNamed(map[string]*tensor.Tensor{"id": ids}) },
		`the input "sign" is missing`:            func() { p.CallNamed(map[string]*tensor.Tensor{"ids": ids}) },
		"a zero value":                           func() { new(model.Program).Call() },
	} {
		if err := tensor.Try(f); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if seen := nn.StateDict(p)["seen"].Item(); seen != 0 {
		t.Errorf("the refused calls counted %v", seen)
	}
}

func TestPythonsLinesReachReports(t *testing.T) {
	p := loadCounter(t, "emulated", "counter.pt2")
	p.Call(tensor.From([]int{0, 1}), tensor.From(1.0))[0].Float64s()
	graph, ops := profiler.GraphAfterCompiles(), map[string]bool{}
	for _, program := range graph.Programs {
		for _, call := range program.Calls {
			ops[call.At+" "+call.Module+" "+call.Name] = true
		}
	}
	lines := strings.Split(graph.Sources["export_counter.py"], "\n")
	if !ops["export_counter.py:23 head linear"] || len(lines) < 23 || !strings.HasPrefix(lines[22], "logits = self.head(") {
		t.Errorf("the ops are %v, and the source is %q", ops, lines)
	}
}

func TestCallsLeaveNothingToTheCollector(t *testing.T) {
	p := loadCounter(t, "emulated", "counter.pt2")
	live := func(calls int) int64 {
		for range calls {
			tensor.Scope(func() { p.Call(tensor.From([]int{0, 1}), tensor.From(1.0))[0].Float64s() })
		}
		dispatch.Synchronize()
		return profiler.HBMNow().LiveBytes
	}
	if first, later := live(2), live(20); later != first {
		t.Errorf("%d bytes were live, and then %d", first, later)
	}
}

// testdata/export_widened.py writes the two samples.
func TestWhatPyTorch215AddsToTheFormat(t *testing.T) {
	p := loadCounter(t, "emulated", "widened.pt2")
	state := nn.StateDict(p)
	results := p.CallNamed(map[string]*tensor.Tensor{"x": tensor.From(3.0)})
	for name, got := range results {
		if want := state["want_"+name]; fmt.Sprint(got.Float64s()) != fmt.Sprint(want.Float64s()) {
			t.Errorf("%s is %v, want %v", name, got.Float64s(), want.Float64s())
		}
	}
	if got := state["u64"].Int64s(); len(results) != 13 || !slices.Equal(got, []int64{1, 3, 1 << 40, 1 << 62}) {
		t.Errorf("there are %d results, and the uint64 buffer is %v", len(results), got)
	}
	state["u64"].MulInPlace(1 << 62)
	wantRefusal(t, tensor.Try(func() { p.Call(tensor.From(3.0)) }), "a uint64 of 2^63 or more")

	_, err := model.LoadExported("testdata/lists.pt2")
	wantRefusal(t, err, "1 unsupported op", "sample.weigh, 1 call")
}
