package accuracy

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/profiler/fit"
)

func allRows(t *testing.T) []Row {
	t.Setenv("GOTPU_CACHE_SHARED", "off")
	t.Setenv("GOTPU_CACHE_REMOTE", "off")
	rows, err := Rows()
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func recordWhere(t *testing.T, wanted func(Row) bool) (cases []Case) {
	recorder := Recorder{Folder: t.TempDir()}
	for _, row := range allRows(t) {
		if !wanted(row) {
			continue
		}
		c, err := recorder.Record(row)
		if err != nil {
			t.Fatalf("%s: %v", row.ID, err)
		}
		cases = append(cases, c)
	}
	if len(cases) == 0 {
		t.Fatal("there is no such row")
	}
	return cases
}

// wantNear holds some errors to the manual's target for their median, and each of them to a looser bound.
func wantNear(t *testing.T, kind string, errors []float64) {
	t.Helper()
	if size(errors, 50) > 0.2 || size(errors, 100) > 0.4 {
		t.Errorf("the errors of each %s are %+.2f", kind, errors)
	}
}

func TestOpsAndCollectivesAreNearTheirMeasurements(t *testing.T) {
	for _, kind := range []string{"op", "collective"} {
		var errors []float64
		for _, c := range recordWhere(t, func(r Row) bool { return r.Kind == kind }) {
			errors = append(errors, c.ErrorOf(c.Predict(cost.Fitted)))
		}
		wantNear(t, kind, errors)
	}
}

// No constant is fitted to these.
func TestOtherPublishedTimings(t *testing.T) {
	const tutorial, recipes, helion = "JAX's Pallas matmul tutorial, host clock", "AI-Hypercomputer/tpu-recipes, microbenchmarks", "pytorch/helion, issue 2632"
	matmul := func(side int) Op { return Op{Name: "matmul", M: side, N: side, K: side} }
	var errors []float64
	for _, r := range []Row{
		{Chip: "v5e", Op: matmul(4096), Value: 827.3, Note: tutorial},
		{Chip: "v5e", Op: matmul(8192), Value: 6047.1, Note: tutorial},
		{Chip: "v6e", Op: matmul(4096), Value: 163.6, Note: recipes},
		{Chip: "v6e", Op: Op{Name: "copy", Bytes: 32 << 20}, Value: 49.36, Note: recipes},
		{Chip: "v7x", Op: Op{Name: "copy", Bytes: 8 << 30}, Value: 5352, Note: recipes},
		{Chip: "v7x", Op: matmul(1024), Value: 5.61, Note: helion},
		{Chip: "v7x", Op: matmul(2048), Value: 22.88, Note: helion},
	} {
		r.Kind, r.Unit, r.DTypes.Compute = "op", "us", "bf16"
		c, err := Recorder{}.Record(r)
		if err != nil {
			t.Fatal(err)
		}
		errors = append(errors, c.ErrorOf(c.Predict(cost.Fitted)))
	}
	wantNear(t, "other timing", errors)
}

func TestAProfiledStepIsNearInEachLargePart(t *testing.T) {
	for _, c := range recordWhere(t, func(r Row) bool {
		return strings.HasPrefix(r.ID, "profile-wiki-llama8b") && r.Quantity != "collectives"
	}) {
		if miss := c.ErrorOf(c.Predict(cost.Fitted)); math.Abs(miss) > 0.25 || !c.Fits {
			t.Errorf("%s is off by %+.2f, with a peak of %d", c.ID, miss, c.PeakBytes)
		}
	}
}

// One of each: offloading, v7x, a refusal, decode and prefill.
func TestSomeRunsHaveTheirVerdictsAndTimes(t *testing.T) {
	ids := []string{
		"train-maxtext-llama8b-v6e-8", "train-titan-qwen8b-v7x-8", "mem-wiki-qwen8b-plain-b2",
		"decode-sgl-qwen8b-v6e-4-b64-s1024", "prefill-sgl-qwen8b-v6e-4-b64-s1024",
	}
	for _, c := range recordWhere(t, func(r Row) bool { return slices.Contains(ids, r.ID) }) {
		if miss := c.ErrorOf(c.Predict(cost.Fitted)); !c.IsVerdictRight() || c.Kind != "memory" && math.Abs(miss) > 0.25 {
			t.Errorf("%s is off by %+.2f, and Fits is %v", c.ID, miss, c.Fits)
		}
	}
}

func TestEveryModelsRowHasFlagsThatFitTakes(t *testing.T) {
	for _, r := range allRows(t) {
		if r.Model == "" {
			continue
		}
		flags, err := r.Flags()
		if err == nil {
			_, err = fit.ParseFlags(append(flags, "config.json"))
		}
		if err != nil {
			t.Errorf("%s: %v", r.ID, err)
		}
	}
	if flags, err := policyFlags("offload: the kitchen sink", "splash"); err == nil {
		t.Errorf("an unknown policy gives %v", flags)
	}
}

// madeUp returns copies and matmuls of many sizes, as a chip with some constants would run them.
func madeUp(source string, truth *cost.Constants) (cases []Case) {
	for seconds := 1e-7; seconds < 1e-2; seconds *= 2 {
		for _, work := range []cost.Work{{Part: cost.Elementwise, MemorySeconds: seconds}, {Part: cost.Matmuls, MatrixSeconds: seconds}} {
			run := cost.Run{Chip: "v4", Launches: []cost.Launch{{Kernels: []cost.Work{work}, Count: 1}}}
			row := Row{Kind: "op", Source: source + "@0:README.md", Unit: "s", Value: truth.Price(run).ModelledSeconds}
			cases = append(cases, Case{Row: row, Record: Record{Work: map[string]cost.Run{opStage: run}}})
		}
	}
	return cases
}

func TestTheFitFindsKnownConstantsDespiteAWildRow(t *testing.T) {
	cases := madeUp("a/a", &cost.Constants{MatrixEfficiency: map[string]float64{"v4": 0.6}, MemoryEfficiency: 0.7, KernelStart: 3e-6})
	cases[len(cases)-1].Value *= 10
	got := Calibrate(cases)
	if math.Abs(got.MatrixEfficiency["v4"]-0.6) > 0.02 || math.Abs(got.MemoryEfficiency-0.7) > 0.02 || math.Abs(got.KernelStart-3e-6) > 0.1e-6 {
		t.Errorf("got %+v", got)
	}
}

func TestASourceThatIsLeftOutIsPredictedByTheOthers(t *testing.T) {
	chip := func(efficiency float64) *cost.Constants {
		return &cost.Constants{MatrixEfficiency: map[string]float64{"v4": efficiency}, MemoryEfficiency: efficiency, KernelStart: 1e-6}
	}
	study := NewStudy(slices.Concat(madeUp("a/fast", chip(0.8)), madeUp("b/slow", chip(0.4))))
	slow := study.Results[len(study.Results)-1]
	if miss := slow.ErrorOf(slow.LeftOut); math.Abs(miss+0.5) > 0.02 {
		t.Errorf("the slow source is off by %+.2f", miss)
	}
	if r := study.Ranges[cost.Kernels]; math.Abs(r.Low-0.5) > 0.05 || math.Abs(r.High-2) > 0.1 {
		t.Errorf("the range is %+v", r)
	}
}

func TestTheManualHasTheConstantsThatAreUsed(t *testing.T) {
	manual, err := os.ReadFile("../../docs/accuracy.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range parameters {
		if cells := "| " + p.name + " | " + p.spell(p.of(cost.Fitted)) + " |"; !strings.Contains(string(manual), cells) {
			t.Errorf("the manual lacks %s", cells)
		}
	}
}
