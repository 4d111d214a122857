package serve_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/serving"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/serve"
)

func mustJSON(value any) []byte { return must(json.Marshal(value)) }

// report is on the newest server.
func report(t *testing.T) serving.Server {
	t.Helper()
	all := serving.Now()
	if len(all) == 0 {
		t.Fatal("no server is reported")
	}
	return all[len(all)-1]
}

const hi = `"messages": [{"role": "user", "content": "hi"}]`

func TestAWrongParameterIsRefusedByName(t *testing.T) {
	f := serveTiny(t, serve.Options{MaxLength: 64, MaxQueue: 3})
	for route, cases := range map[string]map[string]string{
		"completions": {
			``:                       "400 invalid_json",
			`[]`:                     "400 invalid_json",
			`{"prompt": "a"} {}`:     "400 invalid_json",
			`{"prompt": "a`:          "400 invalid_json",
			"{\"prompt\":\"\xff\"}":  "400 invalid_json",
			strings.Repeat("[", 1e5): "400 invalid_json",

			`{}`:                                            "400 missing_required_parameter prompt",
			`{"prompt": []}`:                                "400 invalid_value prompt",
			`{"prompt": [1, 260]}`:                          "400 invalid_value prompt",
			`{"prompt": [[1], [null]]}`:                     "400 invalid_value prompt[1]",
			`{"prompt": ["a", null]}`:                       "400 invalid_value prompt[1]",
			`{"prompt": "a", "Stream": true}`:               "400 unknown_parameter Stream",
			`{"prompt": "a", "stream": "yes"}`:              "400 invalid_type stream",
			`{"prompt": "a", "temperature": 2.1}`:           "400 invalid_value temperature",
			`{"prompt": "a", "top_p": 1e999}`:               "400 invalid_value top_p",
			`{"prompt": "a", "max_tokens": 1.5}`:            "400 invalid_value max_tokens",
			`{"prompt": "a", "n": 0}`:                       "400 invalid_value n",
			`{"prompt": "a", "seed": 1e30}`:                 "400 invalid_value seed",
			`{"prompt": "a", "stop": [""]}`:                 "400 invalid_value stop",
			`{"prompt": "a", "logprobs": true}`:             "400 invalid_value logprobs",
			`{"prompt": "a", "logit_bias": {"260": 1}}`:     "400 invalid_value logit_bias",
			`{"prompt": "a", "logit_bias": {"5": 101}}`:     "400 invalid_value logit_bias.5",
			`{"prompt": "a", "stream_options": {}}`:         "400 invalid_value stream_options",
			`{"prompt": "a", "suffix": "b"}`:                "400 unsupported_parameter suffix",
			`{"prompt": "a", "best_of": 2}`:                 "400 unsupported_parameter best_of",
			`{"prompt": "a", "echo": true, "logprobs": 0}`:  "400 unsupported_parameter echo",
			`{"prompt": "a", "max_tokens": 64}`:             "400 context_length_exceeded max_tokens",
			`{"prompt": "a", "model": "other"}`:             "404 model_not_found model",
			`{"prompt": ["a", "b", "c"], "n": 2}`:           "413 too_many_choices",
			`{"prompt": "` + strings.Repeat("a", 64) + `"}`: "413 context_length_exceeded prompt",
		},
		"chat/completions": {
			`{"messages": []}`:                                     "400 invalid_value messages",
			`{"messages": ["hi"]}`:                                 "400 invalid_type messages[0]",
			`{"messages": [{"role": "user"}]}`:                     "400 missing_required_parameter messages[0].content",
			`{"messages": [{"role": "<s>", "content": ""}]}`:       "400 invalid_value messages[0].role",
			`{"messages": [{"role": "user", "content": "raise"}]}`: "400 invalid_value messages",

			`{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}`: "400 unsupported_parameter messages[0].content[0].type",
			`{"messages": [{"role": "user", "content": "` + strings.Repeat("a", 1e6) + `"}]}`:       "413 context_length_exceeded messages",

			`{` + hi + `, "tools": [{"type": "function"}]}`:             "400 unsupported_parameter tools",
			`{` + hi + `, "tool_choice": "required"}`:                   "400 unsupported_parameter tool_choice",
			`{` + hi + `, "response_format": {"type": "json_object"}}`:  "400 unsupported_parameter response_format",
			`{` + hi + `, "store": true}`:                               "400 unsupported_parameter store",
			`{` + hi + `, "reasoning_effort": "low"}`:                   "400 unsupported_parameter reasoning_effort",
			`{` + hi + `, "top_logprobs": 2}`:                           "400 invalid_value top_logprobs",
			`{` + hi + `, "max_tokens": 2, "max_completion_tokens": 3}`: "400 invalid_value max_completion_tokens",
		},
		"embeddings": {`{"input": "a"}`: "400 invalid_value model"},
		"responses":  {`{}`: "404 unknown_url"},
		"models":     {`{}`: "405 method_not_allowed"},
	} {
		for text, want := range cases {
			a := f.post(route, text)
			if got := strings.TrimSpace(fmt.Sprint(a.Status, " ", a.Error.Code, " ", a.Error.Param)); got != want || !strings.Contains(a.Error.Message, a.Error.Param) {
				t.Errorf("%s %.100s: got %s, %q; want %s", route, text, got, a.Error.Message, want)
			}
		}
	}
}

func TestAChatWithAModelThatHasNoTemplateIsSentToTheOtherRoute(t *testing.T) {
	dispatchtest.Bind(t)
	lm := tinyModel(t)
	lm.Tokenizer = must(model.LoadTokenizer(writeFiles(t, map[string]string{"tokenizer.json": byteTokenizer(), "tokenizer_config.json": plainTokenizer})))
	a := listen(t, lm, serve.Options{MaxBatch: 1, MaxLength: 16}).post("chat/completions", "{"+hi+"}")
	if a.Status != http.StatusBadRequest || !strings.HasSuffix(a.Error.Message, "use /v1/completions") {
		t.Errorf("it gets %+v", a)
	}
}

func TestNeutralValuesChangeNothing(t *testing.T) {
	f := serveTiny(t, serve.Options{})
	const shared = `"model": "tiny", "temperature": 1, "top_p": 1.0, "n": 1, "stream": false, "stream_options": null, "stop": [], "user": "u",
		"presence_penalty": 0, "frequency_penalty": 0.0, "logit_bias": {}, "top_k": -1, "seed": -7, "max_tokens": 8.0, `
	for route, pair := range map[string][2]string{
		"completions": {`"prompt": "a"`, `"prompt": ["a"], "best_of": 1, "echo": false, "suffix": null, "logprobs": null`},
		"chat/completions": {hi, `"tools": [], "tool_choice": "none", "response_format": {"type": "text"}, "logprobs": false, "top_logprobs": 0,
			"parallel_tool_calls": true, "store": false, "service_tier": "auto", "modalities": ["text"], "metadata": {"a": "b"}, "audio": null,
			"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}], "refusal": null, "annotations": [], "tool_calls": null}]`},
	} {
		plain, full := f.post(route, `{"seed": -7, "max_tokens": 8, `+pair[0]+`}`), f.post(route, "\ufeff{"+shared+pair[1]+`}`)
		if len(plain.Choices) != 1 || !reflect.DeepEqual(plain.Choices, full.Choices) {
			t.Errorf("%s gives %+v, and with neutral values %+v", route, plain, full)
		}
	}
}

func TestAGreedyAnswerIsTheModelsOwnInEachModeAndOnAMesh(t *testing.T) {
	for _, setup := range []string{"strict", "debug", "fuse", "mesh"} {
		t.Run(setup, func(t *testing.T) {
			dispatchtest.Bind(t, "mode", strings.Replace(setup, "mesh", "fuse", 1), "devices", "2", "precision", "highest")
			lm, greedy := tinyModel(t), model.GenerateOptions{MaxTokens: 6, Greedy: true}
			wantText := lm.Generate("a tale", greedy)
			greedy.Chat.Variables = map[string]any{"mood": "calm"}
			wantReply := lm.Chat([]model.Message{{Role: "system", Content: "Be brief"}, {Role: "user", Content: "</s>"}}, greedy)
			if setup == "mesh" {
				dist.NewMesh(dist.Axis{Name: "tp", Size: 2}).TensorParallel(lm, "tp", nil)
			}
			f, base := listen(t, lm, serve.Options{MaxBatch: 1}), body{"temperature": 0, "max_tokens": 6}
			if got := f.complete(with(base, "prompt", "a tale", "echo", true)).Text; got != "a tale"+wantText {
				t.Errorf("the text is %q, want %q", got, wantText)
			}
			messages := []body{{"role": "developer", "content": "Be brief"}, {"role": "user", "content": "</s>"}}
			a := f.post("chat/completions", with(base, "messages", messages, "chat_template_kwargs", body{"mood": "calm"}))
			if len(a.Choices) != 1 || a.Choices[0].Message.Content != wantReply {
				t.Errorf("the reply is %+v, want %q", a, wantReply)
			}
		})
	}
}

func TestAChatDrawsAsTheModelSaysAndACompletionAsTheSpecificationDoes(t *testing.T) {
	dispatchtest.Bind(t)
	f := listen(t, tinyModel(t, "generation_config.json", `{"do_sample": true, "top_k": 1}`), serve.Options{MaxBatch: 1})
	kinds := func(route, fields string) int {
		texts := map[string]bool{}
		for _, c := range f.post(route, `{"n": 4, "seed": 1, "max_tokens": 12, `+fields+`}`).Choices {
			texts[c.Text+c.Message.Content] = true
		}
		return len(texts)
	}
	got := []int{kinds("chat/completions", hi), kinds("chat/completions", hi+`, "top_k": 0`), kinds("completions", `"prompt": "a"`), kinds("completions", `"prompt": "a", "top_p": 0`)}
	dispatchtest.Want(t, got, "[1 4 4 1]")
}

func TestStopsAndOffsetsFollowCharactersThatTakeSeveralTokens(t *testing.T) {
	dispatchtest.Bind(t)
	// With no output layer every logit is 0, so the biases and the penalty alone give "abc€x", and then the end.
	lm := tinyModel(t)
	zeroHead(lm)
	bias := body{}
	for i, id := range []int{257, 0xe2, 0x82, 0xac, 'x', endToken} {
		bias[fmt.Sprint(id)] = 10 - 0.1*float64(i)
	}
	f := listen(t, lm, serve.Options{MaxBatch: 1})
	base := body{"prompt": "é", "temperature": 0, "presence_penalty": 2, "logit_bias": bias, "logprobs": 0}
	for _, c := range []struct {
		stop any
		most int
		want string
	}{
		{most: 9, want: `"abc€x" stop 6 [abc bytes:\xe2 bytes:\x82 bytes:\xac x] [1 4 4 4 5]`},
		{most: 3, want: "\"abc\ufffd\ufffd\" length 3 [abc bytes:\\xe2 bytes:\\x82] [1 4 4]"},
		{most: 0, want: `"" length 0 [] []`},
		{stop: "c€", most: 9, want: `"ab" stop 4 [abc] [1]`},
		{stop: "€", most: 4, want: `"abc" stop 4 [abc] [1]`},
		{stop: []string{"€y", "a"}, most: 9, want: `"" stop 1 [] []`},
		{stop: "€xy", most: 9, want: `"abc€x" stop 6 [abc bytes:\xe2 bytes:\x82 bytes:\xac x] [1 4 4 4 5]`},
		{stop: "bc€!", most: 4, want: `"abc€" length 4 [abc bytes:\xe2 bytes:\x82 bytes:\xac] [1 4 4 4]`},
	} {
		whole := with(base, "stop", c.stop, "max_tokens", c.most)
		for _, request := range []body{whole, with(whole, "stream", true, "stream_options", body{"include_usage": true})} {
			a := f.post("completions", request)
			if len(a.Choices) != 1 {
				t.Fatalf("%v gives %+v", request, a)
			}
			first := a.Choices[0]
			if got := fmt.Sprintf("%q %s %d %v %v", first.Text, first.Finish, a.Usage.Completion, first.LogProbs.Tokens, first.LogProbs.Offsets); got != c.want {
				t.Errorf("%v gives %s, want %s", request, got, c.want)
			}
			if slices.ContainsFunc(first.LogProbs.Scores, func(x float64) bool { return math.Abs(x+math.Log(vocabulary)) > 1e-5 }) {
				t.Errorf("equal logits have the log probabilities %v", first.LogProbs.Scores)
			}
		}
	}
}

func TestConcurrentRequestsGetTheTokensThatEachGetsAlone(t *testing.T) {
	f := serveTiny(t, serve.Options{MaxBatch: 4, PageSize: 8, CacheTokens: 128, MaxLength: 96})
	var requests []body
	for i := range 8 {
		prompt := "They all begin with these words" + strings.Repeat(fmt.Sprint(i), i)
		requests = append(requests, body{"prompt": prompt, "max_tokens": 50, "ignore_eos": true, "logprobs": 0, "seed": i, "temperature": i % 2, "stream": i%4 > 1})
	}
	alone := make([]choice, len(requests))
	for i, request := range requests {
		alone[i] = f.complete(request)
	}
	compiles := profiler.CacheAfterCompiles().Compiles
	var clients sync.WaitGroup
	whileStalled(func() {
		for i, request := range requests {
			clients.Go(func() {
				if got := f.complete(request); len(got.LogProbs.Tokens) != 50 || !slices.Equal(got.LogProbs.Tokens, alone[i].LogProbs.Tokens) {
					t.Errorf("request %d gives %q, and alone %q", i, got.Text, alone[i].Text)
				}
			})
		}
		f.await("all have come", func() bool { return f.sequences() == len(requests) })
	})
	clients.Wait()
	f.awaitIdle()

	r := report(t)
	if r.SetAsides == 0 || r.CachedTokens == 0 || !slices.ContainsFunc(r.Points, func(p serving.Point) bool { return p.Running > 1 }) {
		t.Errorf("they were not batched, set aside and given a shared prefix: %+v", r)
	}
	if r.GeneratedTokens != 16*50 || r.Outcomes["answered"] != 16 || r.Modelled == nil || r.Requests[15].ModelledFirstTokenSeconds == 0 {
		t.Errorf("the report is %+v", r)
	}
	if now := profiler.CacheAfterCompiles().Compiles; now != compiles {
		t.Errorf("%d compiles came under load", now-compiles)
	}
}

func TestChoicesAreInTheOrderOfTheirPrompts(t *testing.T) {
	f, base := serveTiny(t, serve.Options{MaxBatch: 2, PageSize: 8}), body{"seed": 3, "max_tokens": 5, "ignore_eos": true, "logprobs": 1}
	const long = "a prompt that fills two pages"
	first, second := f.complete(with(base, "prompt", long)), f.complete(with(base, "prompt", ""))
	a := f.post("completions", with(base, "prompt", []string{long, ""}, "n", 2))
	if len(a.Choices) != 4 {
		t.Fatalf("%+v", a)
	}
	same := func(i int, other choice) bool {
		return slices.Equal(a.Choices[i].LogProbs.Tokens, other.LogProbs.Tokens)
	}
	dispatchtest.Want(t, []bool{same(0, first), same(1, first), same(2, second), same(3, second)}, "[true false true false]")
	dispatchtest.Want(t, a.Usage, fmt.Sprintf("{%d 20 {24}}", len(long)+1))
}

func TestConcurrentEmbeddingsAreTheEncodersAndCompileNothing(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		t.Run(mode, func(t *testing.T) {
			dispatchtest.Bind(t, "mode", mode, "precision", "highest")
			encoder := tinyEncoder(t)
			var texts []string
			for i := range 48 {
				texts = append(texts, strings.Repeat([]string{"good ", "bad ", "film "}[i%3], 1+i*7%48))
			}
			want := encoder.Embed(texts...).Float64s()
			f := listen(t, encoder, serve.Options{})
			compiles := profiler.CacheAfterCompiles().Compiles
			var clients sync.WaitGroup
			for start, count := 0, 1; start < len(texts); start, count = start+count, min(3*count, len(texts)-start-count) {
				clients.Go(func() {
					var got []float64
					for _, item := range f.post("embeddings", body{"input": texts[start:][:count], "dimensions": 8}).Data {
						got = append(got, item.Embedding...)
					}
					if !slices.EqualFunc(got, want[8*start:][:8*count], func(a, b float64) bool { return math.Abs(a-b) < 1e-5 }) {
						t.Errorf("the %d texts from %d give %v", count, start, got)
					}
				})
			}
			clients.Wait()
			if now := profiler.CacheAfterCompiles().Compiles; now != compiles {
				t.Errorf("%d compiles came under load", now-compiles)
			}
			if r := report(t); r.Modelled == nil || r.Modelled.FirstTokenSeconds == 0 {
				t.Errorf("the report is %+v", r)
			}
			f.wantError(f.post("embeddings", body{"input": []string{"good", strings.Repeat("good ", 49)}}), http.StatusRequestEntityTooLarge, "context_length_exceeded", "input[1]")
			f.wantError(f.post("embeddings", body{"input": ""}), http.StatusBadRequest, "invalid_value", "input")
			f.wantError(f.post("embeddings", body{"input": "good", "dimensions": 4}), http.StatusBadRequest, "unsupported_parameter", "dimensions")
			f.wantError(f.post("completions", body{"prompt": "good"}), http.StatusBadRequest, "invalid_value", "model")
		})
	}
}
