package fit

import (
	"fmt"
	"math"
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
	q := onDevices(Question{Model: smallLlama(t), Train: true, Length: length, Strategy: "ddp", OptimizerDType: tensor.BFloat16, VerdictOnly: true}, n, "1MiB")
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
	q.Train, q.OptimizerDType, q.KVLength = false, 0, length
	tp := answer(t, q)
	if len(tp.Collectives) != 1 || tp.Collectives[0].Count != 2*layers || bytesOf(tp, "KV cache") != 2*layers*hidden*length*2/n+8 {
		t.Errorf("tp holds %+v, and sends %+v", tp.Kinds, tp.Collectives)
	}
}

func TestTheSmallestSliceFitsAndHalfOfItDoesNot(t *testing.T) {
	const capacity = "1.5MiB"
	q := Question{Model: smallLlama(t), Train: true, Length: 8}
	s := answer(t, onDevices(q, 1, capacity)).SmallestSlice
	if s == nil || s.Devices < 4 || s.Chips != s.Devices/2 {
		t.Fatalf("it is %+v", s)
	}
	whole, half, huge := answer(t, onDevices(q, s.Devices, capacity)), answer(t, onDevices(q, s.Devices/2, capacity)), answer(t, onDevices(q, 16384, capacity))
	if !whole.Fits || whole.PeakBytes != s.PeakBytes || half.Fits || huge.SmallestSlice.Devices != s.Devices || huge.Assumptions.Chips != 8192 {
		t.Errorf("%+v gives %+v, half of it %+v, and the largest names %+v", s, whole.Verdict, half.Verdict, huge.SmallestSlice)
	}
}

func TestAGatherIsNoted(t *testing.T) {
	r := answer(t, onDevices(Question{Model: smallLlama(t), Length: 1024, Batch: 16, VerdictOnly: true}, 8, "1MiB")) // of which its 4 heads cannot each take one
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
