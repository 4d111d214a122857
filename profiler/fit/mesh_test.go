package fit

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func onDevices(q Question, devices int, capacity string) Question {
	q.Settings = map[string]string{"chip": "v7x", "devices": fmt.Sprint(devices), "capacity": capacity}
	return q
}

func sent(r profiler.Fit) map[string]float64 {
	bytes := map[string]float64{}
	for _, e := range r.Collectives {
		bytes[e.Kind] += e.Bytes
	}
	return bytes
}

// On a ring of n, an all-gather or a reduce-scatter sends (n-1)/n of the whole, and an all-reduce twice that.
func TestStrategiesHoldAndSendWhatTheTextbookSays(t *testing.T) {
	const n, layers, hidden, length = 4, 3, 96, 64
	near := func(got, want float64) bool { return math.Abs(got/want-1) < 0.01 }
	q := onDevices(Question{Model: smallLlama(t), Train: true, Length: length, Strategy: "ddp", OptimizerDType: tensor.BFloat16, LossChunks: 1, VerdictOnly: true}, n, "1MiB")
	ddp := answer(t, q)
	weights := 2 * float64(ddp.Parameters)
	if !near(float64(bytesOf(ddp, "optimiser state")), 2*weights) || !near(sent(ddp)["all-reduce"], 2*weights*(n-1)/n) {
		t.Errorf("ddp holds %+v, and sends %v", ddp.Kinds, sent(ddp))
	}
	q.Strategy = ""
	fsdp := answer(t, q)
	// The embedding's gradient needs no second gather.
	if got := sent(fsdp); !near(float64(bytesOf(fsdp, "optimiser state")), 2*weights/n) || !near(got["reduce-scatter"], weights*(n-1)/n) ||
		!near(got["all-gather"], (2*weights-2*1000*hidden)*(n-1)/n) || fsdp.Assumptions.Inputs[0] != "input_ids s64[4,64]" {
		t.Errorf("fsdp holds %+v, and sends %v", fsdp.Kinds, got)
	}
	q.Train, q.OptimizerDType, q.LossChunks, q.KVLength = false, 0, 0, length
	tp := answer(t, q)
	// Each layer has two all-reduces, the embedding one, and choosing a token two. The cache has a spare page.
	if len(tp.Collectives) != 1 || tp.Collectives[0].Count != 2*layers+3 || bytesOf(tp, "KV cache") != 2*layers*hidden*2*length*2/n {
		t.Errorf("tp holds %+v, and sends %+v", tp.Kinds, tp.Collectives)
	}
}

func TestTheSmallestSliceIsOnOfferAndTheOneBeforeDoesNotFit(t *testing.T) {
	s := &study{ctx: t.Context(), commandOf: shellCommand}
	q := onDevices(Question{Model: smallLlama(t), Train: true, Length: 8, LossChunks: 1}, 6, "1.7MiB")
	if err := s.open(q); err != nil {
		t.Fatal(err)
	}
	r, err := s.verdict(s.asked)
	if err != nil || !slices.Contains(r.Notes, "No slice of 6 v7x devices is on offer.") {
		t.Fatal(r.Notes, err)
	}
	s.findSmallestSlice(&r)
	found := r.SmallestSlice
	if found == nil || found.Devices < 16 || found.Chips != found.Devices/2 || found.Slice != fmt.Sprint("tpu7x-", found.Devices) {
		t.Fatalf("it is %+v", found)
	}
	q.VerdictOnly = true
	whole, half := ask(t, strings.TrimPrefix(found.Command, "gotpu fit ")), answer(t, onDevices(q, found.Devices/2, "1.7MiB"))
	if !whole.Fits || whole.PeakBytes != found.PeakBytes || half.Fits {
		t.Errorf("%+v gives %+v, and half of it %+v", found, whole.Verdict, half.Verdict)
	}
}

func TestSlicesCrossTheNetwork(t *testing.T) {
	line := qwen3 + " --train --seq 8 --loss-chunks 1 --verdict-only --mesh data=2,fsdp=4 "
	one, two := ask(t, line+"--chip v6e-8"), ask(t, line+"--chip v6e-4 --slices 2")
	if a := two.Assumptions; two.PeakBytes != one.PeakBytes || two.StepSeconds <= one.StepSeconds || a.Devices != 8 || a.Slices != 2 || a.Slice != "v6e-4" {
		t.Errorf("one slice gives %+v, and two %+v of %+v", one.Verdict, two.Verdict, a.Spread)
	}
}

func TestAGatherIsNoted(t *testing.T) {
	r := answer(t, onDevices(Question{Model: smallLlama(t), Length: 1024, Batch: 16, KVLength: NoCache, VerdictOnly: true}, 8, "1MiB")) // of which its 4 heads cannot each take one
	if !strings.Contains(strings.Join(r.Notes, " "), "are gathered") {
		t.Errorf("the notes are %q", r.Notes)
	}
}

func TestFirstThatIsABinarySearch(t *testing.T) {
	for n := range 16 {
		for guess := range n + 1 {
			for first := range n + 1 {
				tries := 0
				if got := firstThat(guess, n, func(i int) bool { tries++; return i >= first }); got != sort.Search(n, func(i int) bool { return i >= first }) || tries > 8 {
					t.Fatalf("of %d, from %d, it found %d and not %d, in %d tries", n, guess, got, first, tries)
				}
			}
		}
	}
}
