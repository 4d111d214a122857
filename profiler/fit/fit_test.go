package fit

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const qwen3 = "../../tensorrt/model/testdata/qwen3-8b"

func answer(t testing.TB, q Question) profiler.Fit {
	t.Helper()
	r, _, err := Answer(q)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// ask answers the arguments of a command.
func ask(t testing.TB, line string) profiler.Fit {
	t.Helper()
	q, err := ParseFlags(strings.Fields(line))
	if err != nil {
		t.Fatal(err)
	}
	return answer(t, q)
}

func writeConfig(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// smallLlama has heads of 24, which v7x pads otherwise than the rest.
func smallLlama(t *testing.T) string {
	return writeConfig(t, `{"model_type": "llama", "vocab_size": 1000, "hidden_size": 96, "intermediate_size": 200, "num_hidden_layers": 3,
		"num_attention_heads": 4, "dtype": "bfloat16"}`)
}

func bytesOf(r profiler.Fit, kind string) int64 {
	for _, u := range r.Kinds {
		if u.Kind == kind {
			return u.UnpaddedBytes
		}
	}
	return 0
}

// The expected sizes are the usual arithmetic, which fit itself does not do.
func TestQwen3TakesSixteenBytesForEachParameter(t *testing.T) {
	const parameters = 8_190_735_360 // the model card's 8.2B, as transformers counts them
	r := answer(t, Question{Model: qwen3, Train: true, Length: 16, VerdictOnly: true})
	if r.Parameters != parameters || r.Fits || bytesOf(r, "optimiser state") != 12*parameters {
		t.Errorf("it has %d parameters, %+v and %+v", r.Parameters, r.Verdict, r.Kinds)
	}
	if each := float64(r.PeakBytes) / parameters; each < 16 || each > 16.5 || bytesOf(r, "saved for backward") > 1<<20 {
		t.Errorf("the peak is %.2f bytes for each parameter: %+v", each, r.Kinds)
	}
	var byKind, byModule int64
	for _, u := range r.Kinds {
		byKind += u.PaddedBytes
	}
	for _, u := range r.Modules {
		byModule += u.PaddedBytes
	}
	if byKind != r.PeakBytes || byModule != r.PeakBytes {
		t.Errorf("the peak is %d, its kinds sum to %d, and its modules to %d", r.PeakBytes, byKind, byModule)
	}
}

func TestEachAssumptionHasItsEffect(t *testing.T) {
	small := Question{Model: smallLlama(t), Settings: map[string]string{"capacity": "1MiB"}, Length: 1024, Attention: "plain", VerdictOnly: true}
	with := func(change func(*Question)) profiler.Fit {
		q := small
		change(&q)
		return answer(t, q)
	}
	small.Train = true
	// By default each bf16 parameter has a master copy and two moments, all in f32.
	if r := with(func(*Question) {}); bytesOf(r, "optimiser state") != 3*4*r.Parameters || !r.Assumptions.MasterWeights || r.Assumptions.OptimizerDType != "f32" {
		t.Errorf("by default it assumes %+v, and holds %+v", r.Assumptions, r.Kinds)
	}
	small.OptimizerDType = tensor.BFloat16
	plain := with(func(*Question) {})
	for optimizer, copies := range map[string]int64{"adam": 2, "momentum": 1, "sgd": 0} {
		if got := bytesOf(with(func(q *Question) { q.Optimizer = optimizer }), "optimiser state"); got != copies*2*plain.Parameters {
			t.Errorf("%s has %d bytes for %d parameters", optimizer, got, plain.Parameters)
		}
	}
	for flags, bytes := range map[string]int64{"--optimizer-dtype bf16,f32": 6, "--no-master": 8, "--dtype f32 --optimizer-dtype bf16": 4} {
		if r := ask(t, small.Model+" --train --seq 1024 --attention plain --verdict-only "+flags); bytesOf(r, "optimiser state") != bytes*r.Parameters || r.Assumptions.MasterWeights {
			t.Errorf("%s holds %+v for %d parameters", flags, r.Kinds, r.Parameters)
		}
	}
	if r := with(func(q *Question) { q.Optimizer = "adafactor" }); bytesOf(r, "optimiser state") > r.Parameters/10 {
		t.Errorf("adafactor holds %+v for %d parameters", r.Kinds, r.Parameters)
	}
	if r := with(func(q *Question) { q.Only, q.Freeze = []string{"layers.*.mlp"}, []string{"0"} }); r.TrainedParameters != 2*3*96*200 ||
		bytesOf(r, "optimiser state") != 4*r.TrainedParameters || r.NominalMFU != 0 {
		t.Errorf("two perceptrons have %d parameters, and %+v", r.TrainedParameters, r.Kinds)
	}
	if r := with(func(q *Question) { q.LossChunks, q.WideLogits = 1, true }); r.StepSeconds <= with(func(q *Question) { q.LossChunks = 1 }).StepSeconds {
		t.Errorf("wide logits cost nothing: %+v", r.Verdict)
	}
	flash := with(func(q *Question) { q.Attention = "flash" })
	both := with(func(q *Question) { q.Attention, q.Checkpoint = "flash", true })
	if flash.PeakBytes > plain.PeakBytes/2 || both.PeakBytes >= flash.PeakBytes || both.StepSeconds <= flash.StepSeconds {
		t.Errorf("plain is %+v, flash %+v, and with checkpoints %+v", plain.Verdict, flash.Verdict, both.Verdict)
	}
}

func TestEachChipsVerdictIsThatOfAskingAboutIt(t *testing.T) {
	q := Question{Model: smallLlama(t), Train: true, Length: 40, Batch: 3, Attention: "flash"}
	q.Strategy, q.Settings = "ddp", map[string]string{"devices": "128", "capacity": "8MiB"}
	peaks := map[int64]bool{}
	for _, v := range answer(t, q).Chips {
		q.Settings["chip"], q.VerdictOnly = v.Chip, true
		if direct := answer(t, q); direct.PeakBytes != v.PeakBytes || math.Abs(direct.StepSeconds/v.StepSeconds-1) > 1e-9 {
			t.Errorf("it said %+v, and asked directly says %+v", v, direct.Verdict)
		}
		peaks[v.PeakBytes] = true
	}
	if len(peaks) != 2 {
		t.Errorf("two tilings gave the peaks %v", peaks)
	}
}

// A step runs only two of its passes.
func TestAccumulationCountsEveryPass(t *testing.T) {
	line := smallLlama(t) + " --train --seq 64 --mesh fsdp=2 --verdict-only --global-batch "
	one, two, seven := ask(t, line+"2"), ask(t, line+"4 --accumulate 2"), ask(t, line+"14 --batch 1")
	step := func(r profiler.Fit) profiler.Stage { return r.Stages[len(r.Stages)-1] }
	if step(seven).MatrixFLOPs != 7*step(one).MatrixFLOPs || len(seven.Stages) != 3 || seven.Assumptions.Accumulate != 7 {
		t.Errorf("one pass is %+v, and seven are %+v", step(one).Cost, step(seven).Cost)
	}
	if line := two.StepSeconds + 5*(two.StepSeconds-one.StepSeconds); math.Abs(seven.StepSeconds/line-1) > 0.1 {
		t.Errorf("1, 2 and 7 passes take %v, %v and %v s", one.StepSeconds, two.StepSeconds, seven.StepSeconds)
	}
	if got, each := sent(seven)["all-gather"], sent(one)["all-gather"]; got != 7*each {
		t.Errorf("one pass gathers %v bytes, and seven %v", each, got)
	}
}

func TestPublishedPackedWeightsArePlannedAsPacked(t *testing.T) {
	const layers, each = 2, 4*128*128 + 3*128*256
	for method, c := range map[string]struct {
		form  string
		bytes float64
	}{
		`"fp8"`:                             {form: "fp8", bytes: 1},
		`"modelopt", "quant_algo": "NVFP4"`: {form: "nvfp4", bytes: 0.5 + 1.0/16},
		`"awq"`:                             {form: "", bytes: 2},
	} {
		path := writeConfig(t, `{"model_type": "llama", "vocab_size": 8, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2,
			"num_attention_heads": 1, "dtype": "bfloat16", "quantization_config": {"quant_method": `+method+`}}`)
		r := ask(t, path+" --seq 8 --verdict-only")
		if got := float64(bytesOf(r, "parameter")) / (layers * each); r.Assumptions.Quantization != c.form || math.Abs(got-c.bytes) > 0.06 || r.Parameters < layers*each {
			t.Errorf("%s is planned as %q, at %.2f bytes for each of %d parameters", method, r.Assumptions.Quantization, got, r.Parameters)
		}
		if trained := ask(t, path+" --seq 8 --verdict-only --train"); trained.TrainedParameters != r.Parameters || len(trained.Notes) != 1 {
			t.Errorf("%s trains %d of %d parameters, with the notes %q", method, trained.TrainedParameters, r.Parameters, trained.Notes)
		}
	}
}

func TestBoundsSaveCompiles(t *testing.T) {
	count := func(lengths ...int) *profiler.ShapeCosts {
		q := Question{Model: smallLlama(t), Settings: map[string]string{"capacity": "1MiB"}, Length: 8, KVLength: NoCache, VerdictOnly: true}
		for _, n := range lengths {
			q.Shapes = append(q.Shapes, []int{1, n})
		}
		return answer(t, q).Compiles
	}
	// They fall in two buckets, and one length comes twice.
	each, c := count(20).WithoutBounds.Compiles, count(20, 30, 50, 30, 100, 150, 190)
	if each == 0 || c.WithoutBounds.Compiles != 6*each || c.WithBounds.Compiles != 2*each || c.WithBounds.ModelledSeconds <= c.WithoutBounds.ModelledSeconds {
		t.Errorf("one shape takes %d compiles, and all take %+v", each, c)
	}
}

func TestTheSearchEndsWhereOneMoreDoesNotFit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		flat, base, slope, tile, refused := random.Int64N(1e9), random.Int64N(1e9), 1+random.Int64N(1<<random.IntN(28)), 1<<random.IntN(8), 2+random.IntN(1e6)
		capacity, tries, start := random.Int64N(2e9), 0, 1+random.IntN(min(refused-1, 300))
		peak := func(n int) int64 { return max(flat, base+slope*int64((n+tile-1)/tile*tile)) }
		found := largest(point{start, peak(start)}, 1, MaxSize, capacity, func(n int) (int64, error) {
			tries++
			if n >= refused {
				return 0, errors.New("refused")
			}
			return peak(n), nil
		})
		n := found.Value
		if n > 0 && (peak(n) > capacity || found.PeakBytes != peak(n)) || (found.Stopped != "") != (n+1 == refused) || n+1 < refused && peak(n+1) <= capacity || tries > 64 {
			t.Fatalf("from %d it found %+v in %d tries, where %d fit, %d is refused, and the next takes %d", start, found, tries, capacity, refused, peak(n+1))
		}
	}
}

// With every expert counted, the usual count would be about three times the products that ran.
func TestAMixtureCountsTheExpertsThatATokenTakes(t *testing.T) {
	path := writeConfig(t, `{"model_type": "mixtral", "vocab_size": 1024, "hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 1,
		"num_attention_heads": 2, "num_key_value_heads": 2, "dtype": "bfloat16"}`)
	r := answer(t, Question{Model: path, Train: true, Length: 128, LossChunks: 1, Attention: "plain", VerdictOnly: true})
	if ratio := r.NominalMFU / r.MFU; !(ratio > 0.95 && ratio <= 1) {
		t.Errorf("the utilisation is %v by the usual count, and %v by the products that ran", r.NominalMFU, r.MFU)
	}
}
