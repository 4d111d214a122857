package model_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/engine"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// crowded has so few pages that mixedRequests do not all fit.
var crowded = engine.Options{MaxSequences: 4, MaxLength: 64, CacheTokens: 96, PageSize: 8, ChunkSize: 32}

func startEngine(t testing.TB, m *model.LanguageModel, o engine.Options) *engine.Engine {
	t.Helper()
	e, err := m.NewEngine(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

func someTokens(seed uint64, count int) []int {
	random, ids := rand.New(rand.NewPCG(seed, 0)), make([]int, count)
	for i := range ids {
		ids[i] = random.IntN(300)
	}
	return ids
}

// mixedRequests are greedy and seeded, and of several lengths. Three begin alike.
func mixedRequests() []engine.Request {
	common := someTokens(1, 19)
	requests := []engine.Request{
		{Prompt: slices.Concat(common, someTokens(2, 16)), MaxTokens: 20},
		{Prompt: []int{7}, MaxTokens: 40, Temperature: 1.5, Seed: new(uint64(5))},
		{Prompt: someTokens(3, 16), MaxTokens: 30, Temperature: 1, TopK: 40, TopP: 0.9, Seed: new(uint64(6)), FrequencyPenalty: 0.5},
		{Prompt: common, MaxTokens: 24, RepetitionPenalty: 1.3},
		{Prompt: slices.Concat(common, someTokens(4, 2)), MaxTokens: 9},
		{Prompt: someTokens(5, 3), MaxTokens: 1},
	}
	for i := range requests {
		requests[i].TopLogProbs = 3
	}
	return requests
}

func replies(t testing.TB, e *engine.Engine, requests ...engine.Request) (tokens [][]engine.Token, records []engine.Record) {
	t.Helper()
	all, err := e.Submit(context.Background(), requests...)
	if err != nil {
		t.Fatal(err)
	}
	for _, g := range all {
		tokens = append(tokens, slices.Collect(g.Tokens()))
		record, err := g.Wait()
		if err != nil {
			t.Fatal(err)
		}
		records = append(records, record)
	}
	return tokens, records
}

func idsOf(tokens []engine.Token) (ids []int) {
	for _, token := range tokens {
		ids = append(ids, token.ID)
	}
	return ids
}

// worstLogProb compares a reply's with those of Forward, which has no cache. Each position of a longrope model is run by itself.
func worstLogProb(m *model.LanguageModel, prompt []int, reply []engine.Token, longAfter int) (worst float64) {
	all := slices.Concat(prompt, idsOf(reply))
	logProbs := func(length int) []float64 {
		return m.Forward(tensor.From([][]int{all[:length]})).Cast(tensor.Float32).LogSoftmax(-1).Float64s()
	}
	long := logProbs(len(all))
	short := long
	if longAfter > 0 && longAfter < len(all) {
		short = logProbs(longAfter)
	}
	for i, token := range reply {
		want := long
		if len(prompt)+i <= longAfter {
			want = short
		}
		want = want[(len(prompt)+i-1)*300:][:300]
		worst = max(worst, math.Abs(token.LogProb-want[token.ID]), math.Abs(token.Top[0].LogProb-slices.Max(want)), math.Abs(token.Top[2].LogProb-want[token.Top[2].ID]))
	}
	return worst
}

// wantSameHoweverServed compares every bit of the log probabilities. It returns the replies.
func wantSameHoweverServed(t *testing.T, m *model.LanguageModel, o engine.Options) [][]engine.Token {
	t.Helper()
	requests, unshared := mixedRequests(), o
	unshared.NoPrefixSharing = true
	lone, e := startEngine(t, m, unshared), startEngine(t, m, o)
	compiles := profiler.CacheAfterCompiles().Compiles
	together, _ := replies(t, e, requests...)
	if stats := e.Stats(); stats.SetAsides == 0 || stats.CachedTokens < 16 || stats.PagesUsed != 0 || stats.Finished != len(requests) {
		t.Errorf("the statistics are %+v", stats)
	}
	for i, r := range requests {
		alone, records := replies(t, lone, r)
		if !reflect.DeepEqual(alone[0], together[i]) || len(alone[0]) != r.MaxTokens || records[0].CachedTokens+records[0].SetAsides != 0 {
			t.Errorf("request %d gives %v alone, and %v in a crowd", i, alone[0], together[i])
		}
	}
	if more := profiler.CacheAfterCompiles().Compiles - compiles; more != 0 {
		t.Errorf("serving took %d compiles", more)
	}
	return together
}

func TestARequestGivesForwardsTokensAloneInACrowdSetAsideAndFromAPrefix(t *testing.T) {
	for name, config := range tinyConfigs {
		t.Run(name, func(t *testing.T) {
			newRuntime(t, "mode", "fuse")
			longAfter := 0
			if name == "phi3" {
				longAfter, config = 40, strings.Replace(config, `"original_max_position_embeddings": 200`, `"original_max_position_embeddings": 40`, 1)
			}
			if name == "qwen3" { // whose pages are then padded
				config = strings.Replace(config, `"head_dim": 16`, `"head_dim": 72`, 1)
			}
			m := randomModel(t, config)
			for i, reply := range wantSameHoweverServed(t, m, crowded) {
				if worst := worstLogProb(m, mixedRequests()[i].Prompt, reply, longAfter); !(worst < 1e-3) {
					t.Errorf("request %d's log probabilities are up to %g from Forward's", i, worst)
				}
			}
		})
	}
}

func TestNarrowDTypesAreAsRepeatable(t *testing.T) {
	for _, c := range []struct {
		family       string
		model, cache tensor.DType
		// off is how far rounding may take a log probability, and bytes is the cache's for a token and a layer.
		off   float64
		bytes int64
	}{
		{family: "qwen3", model: tensor.BFloat16, off: 0.5, bytes: 2 * 2 * 32},
		{family: "qwen3", model: tensor.Float32, cache: tensor.Int8, off: 0.2, bytes: 2 * (32 + 8)},
		{family: "qwen3", model: tensor.Float32, cache: tensor.Float8E4M3FN, off: 1, bytes: 2 * (32 + 8)},
		{family: "deepseek_v2", model: tensor.Float32, cache: tensor.Int8, off: 0.5, bytes: 16 + 4},
	} {
		t.Run(fmt.Sprint(c.family, " ", c.model, " ", c.cache), func(t *testing.T) {
			newRuntime(t, "mode", "fuse", "precision", "medium")
			m, o := randomModel(t, tinyConfigs[c.family]), crowded
			nn.Cast(m, c.model)
			o.CacheDType = c.cache
			reply := wantSameHoweverServed(t, m, o)[0]
			if worst := worstLogProb(m, mixedRequests()[0].Prompt, reply, 0); !(worst < c.off) {
				t.Errorf("the log probabilities are up to %g from Forward's", worst)
			}
			if got, want := startEngine(t, m, o).Stats().CacheBytes, c.bytes*2*(96+8); got != want {
				t.Errorf("the cache has %d bytes, want %d", got, want)
			}
		})
	}
}

func TestGenerateGivesTheEnginesTokensInEachMode(t *testing.T) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		newRuntime(t, "mode", mode, "precision", "medium")
		m, prompts := randomModel(t, tinyConfigs["gpt_oss"]), [][]int{someTokens(1, 70), {4}}
		options := model.GenerateOptions{MaxTokens: 6, Temperature: 2, Seed: new(uint64(9)), PresencePenalty: 1, LogitBias: map[int]float64{3: 2}}
		e := startEngine(t, m, engine.Options{MaxSequences: 1, ChunkSize: 16})
		for row, want := range m.GenerateTokens(prompts, options) {
			r, err := m.NewRequest(prompts[row], options)
			if err != nil {
				t.Fatal(err)
			}
			if got, _ := replies(t, e, r); !slices.Equal(idsOf(got[0]), want) {
				t.Errorf("in %s the engine gives %v, and GenerateTokens %v", mode, idsOf(got[0]), want)
			}
		}
		e.Close()
	}
}

// ownAttention uses Remember and Attend, as a user's layer may.
type ownAttention struct {
	*transformer.GroupedAttention
}

func (a ownAttention) ForwardWith(x *tensor.Tensor, s *transformer.Sequence) *tensor.Tensor {
	heads := x.Reshape(x.Size(0), x.Size(1), 4, 8).Transpose(1, 2)
	keys, values := s.Remember(a.Rotary.Turn(heads.Narrow(1, 0, 2), s), heads.Narrow(1, 2, 2))
	return s.Attend(heads, keys.Tanh(), values, transformer.AttendOptions{Window: 20}).Transpose(1, 2).Flatten(2, 3)
}

func TestAttentionOfTheUsersOwnGetsItsPagesGathered(t *testing.T) {
	newRuntime(t, "mode", "fuse")
	m := randomModel(t, tinyConfigs["llama"])
	block := m.Model.Blocks[1].(*transformer.DecoderBlock)
	block.Attention = ownAttention{GroupedAttention: block.Attention.(*transformer.GroupedAttention)}
	for dtype, limit := range map[tensor.DType]float64{tensor.Float32: 1e-3, tensor.Int8: 0.3} {
		o := crowded
		o.CacheDType = dtype
		if worst := worstLogProb(m, mixedRequests()[0].Prompt, wantSameHoweverServed(t, m, o)[0], 0); !(worst < limit) {
			t.Errorf("in %v the log probabilities are up to %g from Forward's", dtype, worst)
		}
	}
}

func TestAnEngineOnAMeshHasEachDevicesHeadsThere(t *testing.T) {
	// Llama has fewer heads of keys than devices, and DeepSeek one that all of its queries share.
	for family, cache := range map[string]tensor.DType{"llama": tensor.Int8, "gpt2": 0, "gpt_oss": 0, "deepseek_v3": 0} {
		t.Run(family, func(t *testing.T) {
			newRuntime(t, "mode", "fuse", "devices", "4")
			m, o := randomModel(t, tinyConfigs[family]), crowded
			o.CacheDType = cache
			single := startEngine(t, m, o)
			want, _ := replies(t, single, mixedRequests()...)
			single.Close()
			dist.NewMesh(dist.Axis{Name: "tp", Size: 4}).Spread(m)
			for i, got := range wantSameHoweverServed(t, m, o) {
				if !slices.Equal(idsOf(got), idsOf(want[i])) {
					t.Errorf("request %d gives %v, and on one device %v", i, idsOf(got), idsOf(want[i]))
				}
			}
			r, err := m.NewRunner(o)
			if err != nil {
				t.Fatal(err)
			}
			r.Decode(2, 20)
			found := 0
			walk.Find(r.Cache(), 0, func(path string, pages *tensor.Tensor) {
				found++
				if got := dist.Placements(pages); !slices.Equal(got, []dist.Placement{dist.Shard(1)}) {
					t.Errorf("%s is placed as %v", path, got)
				}
			})
			if found < 2 {
				t.Errorf("the cache has %d tensors", found)
			}
		})
	}
}

func TestLargePagesAreCutByHeads(t *testing.T) {
	newRuntime(t, "mode", "fuse", "devices", "2")
	// A page of one head has 128 KiB.
	m := randomModel(t, `{"model_type": "gpt_oss", "num_local_experts": 4, "num_experts_per_tok": 2, `+llamaSizes+`,
		"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "initializer_range": 0.1}`)
	ids := tensor.RandInt(0, 300, 1, 70)
	want := m.Forward(ids).Select(1, -1)
	for _, where := range []string{"one device", "a mesh"} {
		cache := m.NewCache(1, 70)
		m.Next(ids.Narrow(1, 0, 69), cache)
		wantNear(t, "on "+where+", the logits", m.Next(ids.Narrow(1, 69, 1), cache), want)
		walk.Find(cache, 0, func(path string, pages *tensor.Tensor) {
			if strings.HasSuffix(path, "pages") && pages.Size(1) != 4 {
				t.Errorf("on %s, %s is %s", where, path, pages.Type())
			}
		})
		dist.NewMesh(dist.Axis{Name: "tp", Size: 2}).Spread(m)
	}
}

func TestACacheIsSplitByTheBatchAndByHeads(t *testing.T) {
	newRuntime(t, "mode", "fuse", "devices", "4")
	m, ids := randomModel(t, tinyConfigs["mixtral"]), tensor.RandInt(0, 300, 4, 7)
	want := m.Forward(ids).Select(1, -1)
	mesh := dist.NewMesh(dist.Axis{Name: "fsdp", Size: 2}, dist.Axis{Name: "tp", Size: 2})
	mesh.Spread(m)
	cache := m.NewCache(4, 80)
	m.Next(mesh.Batch(ids.Narrow(1, 0, 6)), cache)
	wantNear(t, "on a mesh, the logits", m.Next(mesh.Batch(ids.Narrow(1, 6, 1)), cache), want)
	var pages *tensor.Tensor
	walk.Find(cache, 0, func(path string, t *tensor.Tensor) {
		if path == "layers.1.pages" {
			pages = t
		}
	})
	if got := dist.Placements(pages); !slices.Equal(got, []dist.Placement{dist.Shard(0), dist.Shard(1)}) {
		t.Errorf("the pages are placed as %v", got)
	}
	cache.Skip(70)
	wantRefusal(t, tensor.Try(func() { cache.Skip(4) }), "holds 77 of 80 tokens")
}

func TestADecodeStepMovesEachLivePageOnceInItsOwnDType(t *testing.T) {
	const config = `{"model_type": "mistral", "vocab_size": 256, "hidden_size": 1024, "intermediate_size": 128, "num_hidden_layers": 2,
		"num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 8192, "dtype": "bfloat16", "sliding_window": %s}`
	for _, c := range []struct {
		window string
		dtype  tensor.DType
		// bytes is what a token has in one head, and more is how many more tokens a sequence of 4,096 sees than one of 1,024.
		bytes, more float64
	}{
		{window: "null", dtype: tensor.BFloat16, bytes: 512, more: 3072},
		{window: "null", dtype: tensor.Int8, bytes: 256 + 8, more: 3072},
		{window: "2048", dtype: tensor.Float8E4M3FN, bytes: 256 + 8, more: 1024},
	} {
		newRuntime(t, "backend", "dry")
		r, err := randomModel(t, fmt.Sprintf(config, c.window)).NewRunner(engine.Options{MaxSequences: 8, CacheTokens: 1 << 16, PageSize: 128, CacheDType: c.dtype})
		if err != nil {
			t.Fatal(err)
		}
		r.Decode(5, 1)
		moved := func(filled int) float64 {
			dispatch.Current().BeginCell("step")
			r.Decode(5, filled-1)
			return profiler.ProfileOfRun(0, 0).Modelled.Bytes
		}
		short, long := moved(1024), moved(4096)
		if want := 5 * 2 * 4 * c.more * c.bytes; math.Abs((long-short)/want-1) > 0.1 {
			t.Errorf("with %+v the longer step moves %v more bytes, want %v", c, long-short, want)
		}
		if weights := 2.0 * (2*(3*1024*1024+3*128*1024) + 256*1024); short > 1.2*(weights+5*2*4*1024*c.bytes) {
			t.Errorf("with %+v the shorter step moves %v bytes", c, short)
		}
	}
}

// gatedEngine runs one step for each value that is sent on the channel, and all once that is closed.
func gatedEngine(t *testing.T, o engine.Options) (*engine.Engine, chan<- bool, *[]engine.Step) {
	newRuntime(t, "mode", "fuse")
	gate, steps := make(chan bool), new([]engine.Step)
	o.OnStep = func(s engine.Step) {
		*steps = append(*steps, s)
		<-gate
	}
	return startEngine(t, randomModel(t, tinyConfigs["llama"]), o), gate, steps
}

func TestALongPromptIsReadBetweenAnothersSteps(t *testing.T) {
	e, gate, steps := gatedEngine(t, engine.Options{MaxSequences: 2, ChunkSize: 32})
	close(gate)
	_, records := replies(t, e, engine.Request{Prompt: []int{1}, MaxTokens: 5}, engine.Request{Prompt: someTokens(1, 90), MaxTokens: 2})
	got := ""
	for _, s := range *steps {
		got += fmt.Sprint(s.Prefill, s.Requests, s.Tokens, s.Generated, ";")
		if s.Program() == nil {
			t.Errorf("step %d has no program", s.Number)
		}
	}
	if want := "true [1 2] 17 1;false [1] 1 1;true [2] 32 0;false [1] 1 1;true [2] 32 0;false [1] 1 1;true [2] 10 1;false [1 2] 2 2;"; got != want {
		t.Errorf("the steps are\n%s, want\n%s", got, want)
	}
	if r := records[1]; r.FirstStep != 1 || r.FirstTokenStep != 7 || r.LastStep != 8 || r.Finish != engine.Length || !r.FirstToken.After(r.Started) {
		t.Errorf("the record is %+v", r)
	}
}

func TestEachWayOfEndingFreesThePages(t *testing.T) {
	e, gate, _ := gatedEngine(t, engine.Options{MaxSequences: 2, MaxQueue: 2})
	long := engine.Request{Prompt: []int{1, 2}, MaxTokens: 300}
	ctx, cancel := context.WithCancel(context.Background())
	cancelled, _ := e.Submit(ctx, long, long, long)
	if _, err := e.Submit(context.Background(), long, long); !errors.Is(err, engine.ErrQueueFull) {
		t.Errorf("5 requests for 4 places give %v", err)
	}
	left, _ := e.Submit(context.Background(), long)
	gate <- true
	cancel()
	close(gate)
	wantEnd := func(g *engine.Generation, finish engine.Finish, cause error) {
		t.Helper()
		if record, err := g.Wait(); record.Finish != finish || !errors.Is(err, cause) {
			t.Errorf("got %+v and %v, want %s and %v", record, err, finish, cause)
		}
	}
	for _, g := range cancelled {
		wantEnd(g, engine.Cancelled, context.Canceled)
	}
	for token := range left[0].Tokens() {
		long.End = []int{token.ID}
		break
	}
	wantEnd(left[0], engine.Stopped, nil)
	if tokens, records := replies(t, e, long); len(tokens[0]) != 1 || !tokens[0][0].End || records[0].Finish != engine.Ended {
		t.Errorf("an end token gives %v and %+v", tokens, records)
	}
	if stats := e.Stats(); stats.PagesUsed+stats.Running+stats.Waiting != 0 || stats.Finished != 5 {
		t.Errorf("the statistics are %+v", stats)
	}

	long.End = nil
	before := profiler.HBMAfterGC().LiveBytes
	unfinished, _ := e.Submit(context.Background(), long)
	e.Close()
	wantEnd(unfinished[0], engine.Failed, engine.ErrClosed)
	if _, err := e.Submit(context.Background(), long); !errors.Is(err, engine.ErrClosed) {
		t.Errorf("a closed engine gives %v", err)
	}
	if freed := before - profiler.HBMAfterGC().LiveBytes; freed < e.Stats().CacheBytes {
		t.Errorf("closing freed %d bytes of %d", freed, e.Stats().CacheBytes)
	}
}

func TestManyClientsGetTheirOwnTokensAndLeaveNothing(t *testing.T) {
	newRuntime(t, "mode", "fuse")
	e, requests := startEngine(t, randomModel(t, tinyConfigs["mistral"]), crowded), mixedRequests()
	want, _ := replies(t, e, requests...)
	before := profiler.HBMAfterGC().LiveBytes
	var clients sync.WaitGroup
	for client := range 12 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(uint64(client), 0))
			for range 8 {
				i, patience := random.IntN(len(requests)), random.IntN(40)
				ctx, cancel := context.WithCancel(context.Background())
				all, _ := e.Submit(ctx, requests[i])
				var got []engine.Token
				for token := range all[0].Tokens() {
					if got = append(got, token); len(got) > patience {
						cancel()
					}
				}
				cancel()
				if len(got) < min(patience+1, len(want[i])) || !reflect.DeepEqual(got, want[i][:len(got)]) {
					t.Errorf("request %d gives %v, want %v", i, idsOf(got), idsOf(want[i]))
				}
			}
		})
	}
	clients.Wait()
	if stats, after := e.Stats(), profiler.HBMAfterGC().LiveBytes; stats.PagesUsed != 0 || stats.Finished != stats.Submitted || after != before {
		t.Errorf("the statistics are %+v, and HBM has gone from %d to %d", stats, before, after)
	}
}

func TestAFailureSpoilsNoOtherRequest(t *testing.T) {
	newRuntime(t, "mode", "fuse")
	m := randomModel(t, tinyConfigs["qwen2"])
	const poison = 299
	tensor.NoGrad(func() { m.Model.Tokens.(*transformer.TokenEmbedding).Weight.Select(0, poison).MulInPlace(math.NaN()) })
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Int8} {
		e := startEngine(t, m, engine.Options{MaxSequences: 2, MaxLength: 16, PageSize: 16, CacheDType: dtype})
		good := engine.Request{Prompt: []int{1, 2}, MaxTokens: 4, LogProbs: true}
		want, _ := replies(t, e, good)
		// It fills a page with NaNs, which the next request is given.
		all, _ := e.Submit(context.Background(), engine.Request{Prompt: slices.Repeat([]int{poison}, 15)}, good)
		_, err := all[0].Wait()
		wantRefusal(t, err, "NaN")
		beside := slices.Collect(all[1].Tokens())

		stop := dispatch.FailLaunch(0, false)
		refused, _ := e.Submit(context.Background(), good)
		_, err = refused[0].Wait()
		stop()
		wantRefusal(t, err, "out of memory")
		if after, _ := replies(t, e, good, good); !reflect.DeepEqual(after, [][]engine.Token{want[0], want[0]}) || !reflect.DeepEqual(beside, want[0]) {
			t.Errorf("in %v a request gave %v, and then %v and %v", dtype, want[0], beside, after)
		}
	}
}

func TestBadOptionsAndRequestsAreRefusedByName(t *testing.T) {
	newRuntime(t, "backend", "dry")
	m := randomModel(t, tinyConfigs["llama"])
	for want, o := range map[string]engine.Options{
		"MaxLength must be from 1 to 400":  {MaxLength: 401},
		"MaxQueue must be from 1":          {MaxQueue: -1},
		"PageSize must be a multiple of 8": {PageSize: 12},
		"no room for one request":          {MaxLength: 200, CacheTokens: 100},
		"CacheDType must be Int8":          {CacheDType: tensor.Int32},
		"HBM":                              {CacheTokens: 1 << 29},
	} {
		_, err := m.NewEngine(o)
		wantRefusal(t, err, want)
	}
	_, err := new(model.LanguageModel).NewEngine()
	wantRefusal(t, err, "nil or a zero value")

	e, one := startEngine(t, m, engine.Options{MaxSequences: 1, MaxLength: 10}), []int{1}
	for _, c := range []struct {
		request engine.Request
		field   string
		tooLong bool
	}{
		{request: engine.Request{}, field: "Prompt"},
		{request: engine.Request{Prompt: []int{300}}, field: "Prompt"},
		{request: engine.Request{Prompt: make([]int, 10)}, field: "Prompt", tooLong: true},
		{request: engine.Request{Prompt: one, MaxTokens: math.MaxInt}, field: "MaxTokens", tooLong: true},
		{request: engine.Request{Prompt: one, Temperature: math.NaN()}, field: "Temperature"},
		{request: engine.Request{Prompt: one, MinP: 2}, field: "MinP"},
		{request: engine.Request{Prompt: one, PresencePenalty: math.Inf(1)}, field: "PresencePenalty"},
		{request: engine.Request{Prompt: one, LogitBias: map[int]float64{-1: 1}}, field: "LogitBias"},
		{request: engine.Request{Prompt: one, TopLogProbs: 21}, field: "TopLogProbs"},
	} {
		_, err := e.Submit(context.Background(), engine.Request{Prompt: one}, c.request)
		if wrong, ok := errors.AsType[*engine.RequestError](err); !ok || wrong.Field != c.field || wrong.TooLong != c.tooLong || e.Stats().Submitted != 0 {
			t.Errorf("%+v gives %v", c.request, err)
		}
	}
}
