package fit

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
)

// wantPlans checks that each plan fits, and is what its command gives.
func wantPlans(t *testing.T, r profiler.Fit) {
	t.Helper()
	if r.Fits || len(r.Plans) == 0 {
		t.Fatalf("it gives %+v, with no plan: %q", r.Verdict, r.Notes)
	}
	for _, plan := range r.Plans {
		again := ask(t, strings.TrimPrefix(plan.Command, "gotpu fit ")).AsPlan()
		again.Command, again.ChangesResults = plan.Command, plan.ChangesResults
		if !plan.Fits || !reflect.DeepEqual(again, plan) {
			t.Errorf("the plan is\n%+v\nand its command gives\n%+v", plan, again)
		}
	}
}

func TestPlansFitAndAreWhatTheirCommandsGive(t *testing.T) {
	r := ask(t, smallLlama(t)+" --train --chip v6e-4 --capacity 6MiB --batch 2 --seq 256 --attention plain")
	wantPlans(t, r)
	byTime := func(a, b profiler.FitPlan) int { return cmp.Compare(a.StepSeconds, b.StepSeconds) }
	if len(r.Plans) != mostPlans || !slices.IsSortedFunc(r.Plans, byTime) {
		t.Errorf("the plans are %+v", r.Plans)
	}
	for _, plan := range r.Plans {
		if a := plan.Assumptions; a.GlobalBatch != 8 || a.Devices != 4 || a.Inputs[0] != r.Assumptions.Inputs[0] || plan.ChangesResults {
			t.Errorf("%s computes something else: %+v", plan.Command, a)
		}
	}
}

func TestIfNoPlanFitsALargerSliceIsSearched(t *testing.T) {
	r := ask(t, smallLlama(t)+" --train --capacity 4MiB --seq 256 --global-batch 4")
	wantPlans(t, r)
	if a := r.Plans[0].Assumptions; a.Slice != "v6e-4" || a.GlobalBatch != 4 || !slices.Contains(r.Notes, "No plan was found that fits 1 v6e device.") {
		t.Errorf("the first plan has %+v, and the notes are %q", a, r.Notes)
	}
}

func TestAPlanForServingSaysThatItHasFewerBits(t *testing.T) {
	line := smallLlama(t) + " --seq 64 --kv-length 512 --batch 8 --prefill-chunk 64"
	r := ask(t, fmt.Sprint(line, " --capacity ", ask(t, line+" --verdict-only").PeakBytes*9/10))
	wantPlans(t, r)
	if first := r.Plans[0]; !first.ChangesResults || first.Assumptions.KVDType != "int8" || first.Serving.Sequences != 8 {
		t.Errorf("the first plan is %+v", first)
	}
}

func TestAQuestionComesBackFromItsArguments(t *testing.T) {
	const line = "./-m --chip v5p --devices 8 --topology auto --capacity 1GiB --precision high --batch 2 --global-batch 8 --seq 3 --input 2x3 --input a=b=4 " +
		"--dtype f16 --autocast fp8 --wide-activations --wide-logits --quantize nvfp4 --attention plain --kv-length 0 --kv-dtype int8 --prefill-chunk 7 --train --accumulate 4 " +
		"--optimizer adam --optimizer-dtype bf16,f32 --no-master --checkpoint --save q,k --offload input --loss-chunks 5 --lora 6 --freeze a --freeze b.* --only c " +
		"--mesh tp=2,data=4 --strategy ddp --tp 2 --slices 2 --keep-gathered --shapes 1x2,3x4 --xla --verdict-only"
	q, err := ParseFlags(strings.Fields(line))
	if got := strings.Join(q.Args(), " "); err != nil || got != line {
		t.Errorf("it comes back as %s, %v", got, err)
	}
	for _, name := range FlagNames() {
		if !slices.Contains(q.Args(), name) {
			t.Errorf("the test leaves out %s", name)
		}
	}
}
