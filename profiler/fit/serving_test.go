package fit

import (
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/profiler"
)

func stageNames(r profiler.Fit) (names []string) {
	for _, s := range r.Stages {
		names = append(names, s.Name)
	}
	return names
}

// A sequence of smallLlama has keys and values of 96 in each of 3 layers.
func TestTheCacheDecidesHowManySequencesRun(t *testing.T) {
	const capacity, perSequence = 256 << 20, 2 * 3 * 96 * 2 * 1024
	r := ask(t, smallLlama(t)+" --capacity 256MiB --seq 512 --kv-length 1024 --batch 4")
	var padded int64
	for _, u := range r.Kinds {
		if u.Kind == "KV cache" {
			padded = u.PaddedBytes
		}
	}
	// One more page of 64 tokens takes what padding writes.
	if got := bytesOf(r, "KV cache"); got != 4*perSequence+perSequence/16 {
		t.Errorf("the cache has %d bytes", got)
	}
	if allowed := float64(capacity) / (float64(padded) / 4); float64(r.LargestBatch.Value) < 0.9*allowed {
		t.Errorf("the largest batch is %+v, and the cache alone would allow %.0f", r.LargestBatch, allowed)
	}
	if s := r.Serving; s.Sequences != 4 || s.FirstTokenSeconds >= r.StepSeconds || r.TokensPerSecond != 4/r.Stages[2].ModelledSeconds {
		t.Errorf("it gives %+v and %v tokens a second, from %+v", s, r.TokensPerSecond, r.Verdict)
	}
}

func TestACacheThatIsTooLargeIsSplitAmongNoMoreDevicesThanHeads(t *testing.T) {
	s := &study{ctx: t.Context(), commandOf: shellCommand}
	if err := s.open(Question{Model: smallLlama(t), Batch: 64, Length: 64, KVLength: 1024, Settings: map[string]string{"capacity": "64MiB"}}); err != nil {
		t.Fatal(err)
	}
	r, err := s.verdict(s.asked)
	if s.findSmallestSlice(&r); err != nil || r.Fits || r.SmallestSlice == nil || r.SmallestSlice.Slice != "v6e-4" {
		t.Errorf("it gives %+v and %+v: %q, %v", r.Verdict, r.SmallestSlice, r.Notes, err)
	}
}

func TestEveryWayToServeHasPrefillAndDecode(t *testing.T) {
	path := smallLlama(t) // whose context is 2048
	for _, flags := range []string{
		"--seq 2048", "--seq 64 --kv-length 64", "--seq 1 --kv-length 1", "--seq 64 --dtype f32 --autocast bf16 --attention flash",
		"--seq 64 --kv-length 64 --mesh fsdp=2", "--seq 1 --kv-length 1 --mesh fsdp=2", "--seq 64 --mesh data=2,tp=2 --slices 2 --batch 3", "--seq 64 --quantize int8 --autocast int8",
	} {
		if r := ask(t, path+" --verdict-only "+flags); !slices.Equal(stageNames(r), []string{"load", "prefill", "decode"}) || r.DecodeSeconds == 0 {
			t.Errorf("%s has the stages %v, and %+v", flags, stageNames(r), r.Verdict)
		}
	}
}

// Prefill runs only some of a long prompt's chunks, and one of many prompts.
func TestPrefillCountsEveryPromptsProducts(t *testing.T) {
	path := smallLlama(t)
	flops := func(flags string) float64 {
		return ask(t, path+" --verdict-only --prefill-chunk 128 "+flags).Stages[1].MatrixFLOPs
	}
	whole := ask(t, path+" --verdict-only --seq 1280 --prefill-chunk 1280").Stages[1].MatrixFLOPs
	if chunked := flops("--seq 1280"); math.Abs(chunked/whole-1) > 0.1 || flops("--seq 1280 --batch 5") != 5*chunked {
		t.Errorf("in one step it has %v FLOPs, and in ten %v", whole, chunked)
	}
	if one, ten := flops("--seq 32"), flops("--seq 32 --batch 10"); math.Abs(ten/one/10-1) > 0.1 {
		t.Errorf("one short prompt has %v FLOPs, and ten have %v", one, ten)
	}
}

func TestPagedAttentionStartsForEachSequenceAndHeadOfADevice(t *testing.T) {
	const layers, sequences = 3, 8
	for mesh, heads := range map[string]float64{"": 4, "--mesh tp=2": 2} {
		var starts float64
		for _, l := range ask(t, smallLlama(t)+" --verdict-only --seq 200 --batch 8 "+mesh).Stages[2].Work.Launches {
			for _, kernel := range l.Kernels {
				starts += l.Count * kernel.Sequences
			}
		}
		if want := layers * sequences * heads; starts != want {
			t.Errorf("with %q, decoding has %v starts, not %v", mesh, starts, want)
		}
	}
}
