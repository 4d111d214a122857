package serve_test

// test/test_serving.py drives the command with OpenAI's own client, and has transformers judge
// the results. Here tiny models show the guards, the limits and what batching must not change.

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/serve"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writeFiles(t *testing.T, files map[string]string) (folder string) {
	folder = t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

// The tiny language model's tokens are the 256 bytes, "ab", "abc", and then these.
const (
	endToken   = 258
	vocabulary = 260
)

const plainTokenizer = `{"tokenizer_class": "PreTrainedTokenizerFast"}`

func byteTokenizer() string {
	tokens := map[string]int{"ab": 256, "abc": 257}
	for b := range 256 {
		tokens[fmt.Sprintf("<0x%02X>", b)] = b
	}
	for b := ' '; b <= '~'; b++ {
		delete(tokens, fmt.Sprintf("<0x%02X>", b))
		tokens[string(b)] = int(b)
	}
	return fmt.Sprintf(`{"added_tokens": [{"id": 258, "content": "</s>", "special": true}, {"id": 259, "content": "<s>", "special": true}],
		"decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
		"model": {"type": "BPE", "byte_fallback": true, "vocab": %s, "merges": []}}`, must(json.Marshal(tokens)))
}

// tinyModel has random weights. Any files join or replace its own.
func tinyModel(t *testing.T, files ...string) *model.LanguageModel {
	all := map[string]string{
		"config.json": `{"model_type": "llama", "vocab_size": 260, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1,
			"num_attention_heads": 2, "max_position_embeddings": 256, "initializer_range": 0.4, "eos_token_id": 258, "bos_token_id": 259}`,
		"tokenizer.json":        byteTokenizer(),
		"tokenizer_config.json": plainTokenizer,
		"chat_template.jinja": `{% for m in messages %}{% if m.content == "raise" %}{{ raise_exception("no such talk") }}{% endif %}` +
			`<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}{{ mood }}<s>assistant:`,
	}
	for i := 0; i < len(files); i += 2 {
		all[files[i]] = files[i+1]
	}
	folder := writeFiles(t, all)
	tensor.Seed(1)
	fresh := must(model.NewLanguageModel(must(model.ReadConfig(folder)), 0))
	if err := checkpoint.Save(filepath.Join(folder, "model.safetensors"), nn.StateDict(fresh)); err != nil {
		t.Fatal(err)
	}
	return must(model.LoadLanguageModel(folder))
}

func tinyEncoder(t *testing.T) *model.Encoder {
	folder := writeFiles(t, map[string]string{
		"config.json": `{"model_type": "bert", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8,
			"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 50}`,
		"vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\nfilm\n",
	})
	const block = "encoder.layer.0."
	state := map[string]*tensor.Tensor{}
	for name, rows := range map[string]int{"word": 8, "position": 50, "token_type": 2} {
		state["embeddings."+name+"_embeddings.weight"] = tensor.Randn(rows, 8)
	}
	for _, name := range []string{"embeddings", block + "attention.output", block + "output"} {
		state[name+".LayerNorm.weight"], state[name+".LayerNorm.bias"] = tensor.Ones(8), tensor.Zeros(8)
	}
	for name := range strings.FieldsSeq("attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense output.dense") {
		state[block+name+".weight"], state[block+name+".bias"] = tensor.Randn(8, 8).Mul(0.3), tensor.Zeros(8)
	}
	if err := checkpoint.Save(filepath.Join(folder, "model.safetensors"), state); err != nil {
		t.Fatal(err)
	}
	return must(model.LoadEncoder(folder))
}

// A fixture is a server that listens on a free port of loopback, and a client of it.
type fixture struct {
	*testing.T
	server *serve.Server
	// root is its URL, without /v1.
	root   string
	client *http.Client
}

func listen(t *testing.T, m nn.Module, o serve.Options) *fixture {
	t.Helper()
	o.Name = "tiny"
	server, err := serve.New(m, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	f := &fixture{T: t, server: server, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	t.Cleanup(f.client.CloseIdleConnections)
	f.root = strings.TrimSuffix(must(server.Listen("0")), "/v1")
	return f
}

// serveTiny starts a runtime too.
func serveTiny(t *testing.T, o serve.Options) *fixture {
	t.Helper()
	dispatchtest.Bind(t)
	o.MaxBatch = max(o.MaxBatch, 1)
	return listen(t, tinyModel(t), o)
}

type body = map[string]any

// An answer has the fields of all the routes' answers and chunks.
type answer struct {
	Status int
	Header http.Header
	Error  struct{ Message, Type, Param, Code string }

	Choices []choice
	Data    []struct{ Embedding []float64 }
	Usage   struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

type choice struct {
	Index          int
	Text           string
	Message, Delta struct{ Content string }
	Finish         string `json:"finish_reason"`
	LogProbs       struct {
		Tokens  []string
		Scores  []float64 `json:"token_logprobs"`
		Offsets []int     `json:"text_offset"`
	}
}

// send posts a body, or a string as it is.
func (f *fixture) send(ctx context.Context, route string, request any) (*http.Response, error) {
	text, isText := request.(string)
	if !isText {
		text = string(must(json.Marshal(request)))
	}
	return f.client.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, f.root+"/v1/"+route, strings.NewReader(text))))
}

// read takes one whole answer, or joins a stream's chunks into one. It fails for anything but exactly one answer.
func read(response *http.Response) (a answer, err error) {
	defer response.Body.Close()
	a.Status, a.Header = response.StatusCode, response.Header
	if response.Header.Get("Content-Type") != "text/event-stream" {
		text, err := io.ReadAll(response.Body)
		if err != nil {
			return a, err
		}
		return a, json.Unmarshal(text, &a)
	}
	lines, done := bufio.NewScanner(response.Body), false
	for lines.Scan() {
		data, isData := strings.CutPrefix(lines.Text(), "data: ")
		var chunk answer
		switch {
		case lines.Text() == "":
		case done || !isData:
			return a, fmt.Errorf("the stream has %q", lines.Text())
		case data == "[DONE]":
			done = true
		default:
			if err := json.Unmarshal([]byte(data), &chunk); err != nil {
				return a, err
			}
			if err := a.add(chunk); err != nil {
				return a, err
			}
		}
	}
	if !done && lines.Err() == nil {
		return a, io.ErrUnexpectedEOF
	}
	return a, lines.Err()
}

func (a *answer) add(chunk answer) error {
	a.Usage, a.Error = chunk.Usage, chunk.Error
	for _, c := range chunk.Choices {
		for len(a.Choices) <= c.Index {
			a.Choices = append(a.Choices, choice{Index: len(a.Choices)})
		}
		whole := &a.Choices[c.Index]
		if whole.Finish != "" {
			return fmt.Errorf("choice %d goes on after its end", c.Index)
		}
		whole.Text, whole.Message.Content, whole.Finish = whole.Text+c.Text, whole.Message.Content+c.Delta.Content, c.Finish
		scores := &whole.LogProbs
		scores.Tokens, scores.Scores = append(scores.Tokens, c.LogProbs.Tokens...), append(scores.Scores, c.LogProbs.Scores...)
		scores.Offsets = append(scores.Offsets, c.LogProbs.Offsets...)
	}
	return nil
}

// post may be called from any goroutine.
func (f *fixture) post(route string, request any) (a answer) {
	f.Helper()
	response, err := f.send(f.Context(), route, request)
	if err == nil {
		a, err = read(response)
	}
	if err != nil {
		f.Errorf("%.200v: %v", request, err)
	}
	return a
}

// complete returns the first choice of a request that must succeed.
func (f *fixture) complete(request any) choice {
	f.Helper()
	a := f.post("completions", request)
	if len(a.Choices) == 0 {
		f.Errorf("%.200v: %d %+v", request, a.Status, a.Error)
		return choice{}
	}
	return a.Choices[0]
}

func (f *fixture) wantError(a answer, status int, code, param string) {
	f.Helper()
	if a.Status != status || a.Error.Code != code || a.Error.Param != param || a.Error.Type == "" || !strings.Contains(a.Error.Message, param) {
		f.Errorf("got %d %+v, want %d %s for %q", a.Status, a.Error, status, code, param)
	}
}

func (f *fixture) get(path string) (status int, text string) {
	response := must(f.client.Get(f.root + path))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// metric sums the samples whose lines have a pattern.
func (f *fixture) metric(pattern string) (sum int) {
	_, text := f.get("/metrics")
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); fields[0] != "#" && strings.Contains(line, pattern) {
			sum += int(must(strconv.ParseFloat(fields[len(fields)-1], 64)))
		}
	}
	return sum
}

func (f *fixture) await(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("it never came true that %s", what)
		}
	}
}

// sequences counts those that run or wait.
func (f *fixture) sequences() int { return f.metric("gotpu_sequences_") }

func (f *fixture) awaitIdle() {
	f.Helper()
	f.await("no sequence or page is left", func() bool { return f.sequences()+f.metric("gotpu_cache_pages_used") == 0 })
}

// whileStalled runs f while no op can run, so that requests stay where they are.
func whileStalled(f func()) { dispatch.Current().Lock(func(*dispatch.Locked) { f() }) }

// with returns a body that has some more fields, in pairs of name and value.
func with(base body, fields ...any) body {
	all := body{}
	for name, value := range base {
		all[name] = value
	}
	for i := 0; i < len(fields); i += 2 {
		all[fields[i].(string)] = fields[i+1]
	}
	return all
}

// zeroHead makes every logit 0.
func zeroHead(lm *model.LanguageModel) {
	tensor.NoGrad(func() { tensor.Call("zero_", nn.Parameters(lm.Head)[0]) })
}
