package model_test

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// speaker has the vocabulary of testdata/tokenizer.json.
func speaker(t *testing.T) *model.LanguageModel {
	m := randomModel(t, `{"model_type": "llama", "vocab_size": 13, "eos_token_id": 12, "hidden_size": 16, "intermediate_size": 16,
		"num_hidden_layers": 1, "num_attention_heads": 1, "initializer_range": 0.4}`)
	var err error
	if m.Tokenizer, err = model.LoadTokenizer("testdata"); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestNothingCompilesAfterTheSecondToken(t *testing.T) {
	for _, mode := range []string{"strict", "fuse", "debug"} {
		forEachTinyModel(t, func(t *testing.T, m *model.LanguageModel) {
			for _, options := range []model.GenerateOptions{{}, {Temperature: 0.7, TopK: 20, TopP: 0.9, RepetitionPenalty: 1.2}} {
				options.MaxTokens = 2
				m.GenerateTokens([][]int{{1, 2, 3}}, options)
				before := profiler.CacheAfterCompiles().Compiles
				options.MaxTokens, options.Temperature = 12, 2*options.Temperature
				rows := m.GenerateTokens([][]int{{9, 8, 7, 6, 5, 4}}, options)
				if now := profiler.CacheAfterCompiles().Compiles; now != before || before == 0 || len(rows[0]) != 12 {
					t.Errorf("in %s, 2 tokens took %d compiles, and %d more took %d", mode, before, len(rows[0]), now-before)
				}
			}
		}, "mode", mode)
	}
}

func TestGeneratingDropsNothingOutOfAnAdapter(t *testing.T) {
	newRuntime(t)
	m := randomModel(t, tinyConfigs["llama"])
	nn.AttachLoRA(m, nn.LoRAOptions{Rank: 4, Dropout: 0.5})
	for _, p := range nn.Parameters(m) {
		nn.Initialize(p, nn.Normal(0, 1))
	}
	prompts, options := [][]int{{1, 2, 3}}, model.GenerateOptions{MaxTokens: 12}
	nn.Eval(m)
	want := m.GenerateTokens(prompts, options)[0]

	nn.Train(m)
	before := profiler.CacheAfterCompiles().Compiles
	if got := m.GenerateTokens(prompts, options)[0]; !slices.Equal(got, want) {
		t.Errorf("in training mode the tokens are %v, want %v", got, want)
	}
	if more := profiler.CacheAfterCompiles().Compiles - before; more != 0 {
		t.Errorf("training mode took %d more compiles", more)
	}
	ids := tensor.From(prompts)
	wantNear(t, "Next", m.Next(ids, m.NewCache(1, 8)), m.Next(ids, m.NewCache(1, 8)))
	if m.Loss(ids, ids).Item() == m.Loss(ids, ids).Item() {
		t.Error("generating has left the model out of training mode")
	}
}

func TestGreedyTokensAreThoseOfForwardInAnyBatch(t *testing.T) {
	forEachTinyModel(t, func(t *testing.T, m *model.LanguageModel) {
		prompts := [][]int{{5}, {7, 1, 200, 31, 8}, slices.Repeat([]int{3, 4, 99}, 11)}
		for row, got := range m.GenerateTokens(prompts, model.GenerateOptions{MaxTokens: 10}) {
			all := slices.Concat(prompts[row], got)
			want := m.Forward(tensor.From([][]int{all})).ArgMax(-1).Int64s()[len(prompts[row])-1 : len(all)-1]
			if len(got) != 10 || fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("row %d is %v, want %v", row, got, want)
			}
		}
	})
}

func TestSamplesFollowTheModelsProbabilities(t *testing.T) {
	newRuntime(t, "precision", "medium")
	m, prompt := speaker(t), []int{3, 4}
	const draws = 600
	logits := m.Forward(tensor.From([][]int{prompt})).Index(0, -1).Float64s()
	ranked := slices.Sorted(slices.Values(logits))
	slices.Reverse(ranked)
	for _, options := range []model.GenerateOptions{{Temperature: 2}, {Temperature: 3, TopK: 4}, {Temperature: 2, TopP: 0.6}, {Temperature: 2, MinP: 0.4}, {Temperature: 1e-40}} {
		weight := func(logit float64) float64 { return math.Exp((logit - ranked[0]) / options.Temperature) }
		total, kept, least := 0.0, 0.0, 0.0
		for _, logit := range ranked {
			total += weight(logit)
		}
		for i, logit := range ranked {
			if (options.TopK == 0 || i < options.TopK) && (options.TopP == 0 || kept < options.TopP*total) && weight(logit) >= options.MinP {
				kept, least = kept+weight(logit), logit
			}
		}
		options.MaxTokens = 1
		counts := make([]float64, len(logits))
		for _, row := range m.GenerateTokens(slices.Repeat([][]int{prompt}, draws), options) {
			counts[row[0]]++
		}
		for id, logit := range logits {
			p := weight(logit) / kept
			if logit < least {
				p = 0
			}
			if math.Abs(counts[id]-draws*p) > 4*math.Sqrt(draws*p*(1-p)) {
				t.Errorf("with %+v, token %d came %v times, at a probability of %.3f", options, id, counts[id], p)
			}
		}
	}
}

func TestTextIsStreamedStoppedAndEnded(t *testing.T) {
	newRuntime(t)
	m, options := speaker(t), model.GenerateOptions{MaxTokens: 60, Temperature: 5, IgnoreEnd: true}
	generate := func() string {
		tensor.Seed(3)
		return m.Generate("ab c", options)
	}
	whole := generate()
	tensor.Seed(3)
	if pieces := slices.Collect(m.Stream("ab c", options)); strings.Join(pieces, "") != whole || len(pieces) < 20 {
		t.Fatalf("%q was streamed as %q", whole, pieces)
	}
	if other := m.Generate("ab c", options); other == whole {
		t.Errorf("without a new seed, %q came again", whole)
	}
	stop := string([]rune(whole)[20:26])
	options.Stop = []string{"never", stop}
	if got := generate(); got != whole[:strings.Index(whole, stop)] {
		t.Errorf("%q stopped at %q is %q", whole, stop, got)
	}
	options.Stop, options.IgnoreEnd = nil, false
	if got := generate(); len(got) >= len(whole) || !strings.HasPrefix(whole, got) {
		t.Errorf("%q ends as %q", whole, got)
	}

	options.IgnoreEnd = true
	before := profiler.HBMNow().LiveBytes
	for range m.Stream("ab c", options) {
		break
	}
	// The cache has 16 KiB. Outside cells, the few tokens that tracing sees wait for the collector.
	if after := profiler.HBMNow().LiveBytes; after-before > 4<<10 {
		t.Errorf("%d bytes were live before a loop that was left, and %d after", before, after)
	}
}

func TestGenerationKeepsToTheContextAndRefusesBadOptions(t *testing.T) {
	newRuntime(t)
	m := randomModel(t, tinyConfigs["gpt2"])
	if rows := m.GenerateTokens([][]int{make([]int, 397)}); len(rows[0]) != 3 || len(m.GenerateTokens(nil)) != 0 {
		t.Errorf("397 of 400 positions were followed by %v", rows)
	}
	one := [][]int{{1}}
	for want, f := range map[string]func(){
		"prompt 1 has 0 tokens":      func() { m.GenerateTokens([][]int{{1}, {}}) },
		"can follow from 1 to 399":   func() { m.GenerateTokens([][]int{make([]int, 400)}) },
		"model's are from 0 to 299":  func() { m.GenerateTokens([][]int{{300}}) },
		"cannot be negative":         func() { m.GenerateTokens(one, model.GenerateOptions{Temperature: math.NaN()}) },
		"TopP must be from 0 to 1":   func() { m.GenerateTokens(one, model.GenerateOptions{TopP: 90}) },
		"Stop has an empty text":     func() { m.GenerateTokens(one, model.GenerateOptions{Stop: []string{""}}) },
		"without a tokenizer.json":   func() { m.Generate("a") },
		"at most one set of options": func() { m.GenerateTokens(one, model.GenerateOptions{}, model.GenerateOptions{}) },
	} {
		wantRefusal(t, tensor.Try(f), want)
	}
}

// BenchmarkGenerate has distilgpt2's shape and random weights, or the model that GOTPU_BENCH_MODEL names.
// Its rate is that of the tokens after the second.
func BenchmarkGenerate(b *testing.B) {
	newRuntime(b, "precision", "medium")
	var m *model.LanguageModel
	if name := os.Getenv("GOTPU_BENCH_MODEL"); name == "" {
		m = randomModel(b, `{"model_type": "gpt2", "n_layer": 6}`)
	} else if loaded, err := model.LoadLanguageModel(name); err != nil {
		b.Fatal(err)
	} else {
		m = loaded
	}
	for _, batch := range []int{1, 8} {
		b.Run(fmt.Sprint("batch=", batch), func(b *testing.B) {
			generate := func(count int) float64 {
				start := time.Now()
				m.GenerateTokens(slices.Repeat([][]int{{464, 3616, 286, 1204, 318}}, batch), model.GenerateOptions{MaxTokens: count, IgnoreEnd: true})
				return time.Since(start).Seconds()
			}
			generate(2)
			var short, long float64
			for b.Loop() {
				short, long = short+generate(2), long+generate(34)
			}
			b.ReportMetric(float64(b.N*batch*32)/(long-short), "tokens/s")
		})
	}
}
