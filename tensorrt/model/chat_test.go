package model_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const (
	chatterConfig = `{"model_type": "llama", "vocab_size": 13, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1,
		"num_attention_heads": 1, "initializer_range": 0.4, "max_position_embeddings": 48}`
	plainTemplate = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}{{ '<s>' if add_generation_prompt }}"
)

var greeting = []model.Message{{Role: "user", Content: "ab"}}

// chatterFolder has a model with the vocabulary of testdata/tokenizer.json.
func chatterFolder(t *testing.T) string {
	t.Helper()
	vocabulary, err := os.ReadFile("testdata/tokenizer.json")
	if err != nil {
		t.Fatal(err)
	}
	folder := savedModel(t, chatterConfig, nn.StateDict(randomModel(t, chatterConfig)))
	putFile(t, folder, "tokenizer.json", string(vocabulary))
	return putFile(t, folder, "chat_template.jinja", plainTemplate)
}

func loadChatter(t *testing.T, source string) *model.LanguageModel {
	t.Helper()
	m, err := model.LoadLanguageModel(source)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestChatFollowsTheModelsSettingsAndGenerateDoesNot(t *testing.T) {
	newRuntime(t)
	folder := chatterFolder(t)
	const drawing = `{"do_sample": true, "temperature": 4, "top_k": 7, "top_p": 0.9, "min_p": 0.3, "max_new_tokens": 20, "max_length": 9}`
	type options = model.GenerateOptions
	for _, c := range []struct {
		settings    string
		given, same options
	}{
		{settings: drawing, same: options{MaxTokens: 20, Temperature: 4, TopK: 7, TopP: 0.9, MinP: 0.3}},
		{settings: drawing, given: options{MaxTokens: 25, Temperature: 9}, same: options{MaxTokens: 25, Temperature: 9, TopK: 7, TopP: 0.9, MinP: 0.3}},
		{settings: drawing, given: options{Greedy: true}, same: options{MaxTokens: 20}},
		{settings: drawing, given: options{IgnoreConfig: true}},
		{settings: `{"do_sample": true}`, same: options{TopK: 50}},
		{settings: `{"temperature": 4, "max_length": 9, "typical_p": 0.5}`, same: options{MaxTokens: 5}},
	} {
		m := loadChatter(t, putFile(t, folder, "generation_config.json", c.settings))
		prompt := m.Tokenizer.EncodeChat(greeting)
		tensor.Seed(1)
		want := m.Tokenizer.DecodeBare(m.GenerateTokens([][]int{prompt}, c.same)[0])
		tensor.Seed(1)
		if got := m.Chat(greeting, c.given); got != want || got == "" || len(prompt) != 4 {
			t.Errorf("with %s and %+v the reply to %v is %q, want %q", c.settings, c.given, prompt, got, want)
		}
	}
}

func TestChatRefusesWhatItCannotFollow(t *testing.T) {
	newRuntime(t)
	folder := chatterFolder(t)
	for settings, want := range map[string]string{
		`{"do_sample": true, "typical_p": 0.5}`: "have typical_p, which is not supported",
		`{"temperature": "warm"}`:               "cannot be followed",
		`{"top_p": 90}`:                         "out of range",
		`{"max_length": 4}`:                     "has 4 tokens, and the model's settings have a max_length of 4",
	} {
		m := loadChatter(t, putFile(t, folder, "generation_config.json", settings))
		wantRefusal(t, tensor.Try(func() { m.Chat(greeting) }), want)
		m.Chat(greeting, model.GenerateOptions{MaxTokens: 1, IgnoreConfig: true})
	}
	m := loadChatter(t, putFile(t, folder, "generation_config.json", "{}"))
	with := func(o model.ChatOptions) func() { return func() { m.Chat(greeting, model.GenerateOptions{Chat: o}) } }
	badCall := []model.Message{{Role: "assistant", ToolCalls: []model.ToolCall{{Name: "f", Arguments: "{"}}}}
	answered := []model.Message{greeting[0], {Role: "assistant", Content: "c"}}
	for want, f := range map[string]func(){
		"there are no messages":             func() { m.Chat(nil) },
		"message 0: it has no Role":         func() { m.Chat([]model.Message{{Content: "a"}}) },
		`Arguments of its call of "f"`:      func() { m.Chat(badCall) },
		"Greedy draws no tokens":            func() { m.Chat(greeting, model.GenerateOptions{Greedy: true, TopK: 2}) },
		"are for Chat and StreamChat":       func() { m.Generate("a", model.GenerateOptions{Chat: model.ChatOptions{Continue: true}}) },
		"no message is the assistant's":     func() { m.Tokenizer.LabelChat(greeting) },
		"assistant's text cannot be found":  func() { m.Tokenizer.LabelChat(answered, model.ChatOptions{Template: "{{ messages }}"}) },
		"has no place for tools":            with(model.ChatOptions{Tools: []model.Tool{{Name: "f"}}}),
		`Parameters of the tool "f"`:        with(model.ChatOptions{Tools: []model.Tool{{Name: "f", Parameters: "[]"}}, Template: "{{ tools }}"}),
		`no chat template named "rag"`:      with(model.ChatOptions{Template: "rag"}),
		"the variable f: json: unsupported": with(model.ChatOptions{Variables: map[string]any{"f": os.Remove}}),
		"cannot be among the Variables":     with(model.ChatOptions{Variables: map[string]any{"messages": 1}}),
		`refuses the conversation: "No"`:    with(model.ChatOptions{Template: "{{ raise_exception('No') }}"}),
		"limit of 16 MiB":                   with(model.ChatOptions{Template: "{{ 'a' * 99999999 }}"}),
		"has no chat template, as is usual": func() { speaker(t).Chat(greeting) },
	} {
		wantRefusal(t, tensor.Try(f), want)
	}
}

func TestABrokenTemplateStopsOnlyChat(t *testing.T) {
	newRuntime(t)
	folder := chatterFolder(t)
	for template, want := range map[string]string{"\n{% for %}": "cannot be read: line 2", "caf\xe9": "it is not UTF-8"} {
		m := loadChatter(t, putFile(t, folder, "chat_template.jinja", template))
		wantRefusal(t, tensor.Try(func() { m.Chat(greeting) }), want)
		m.Chat(greeting, model.GenerateOptions{MaxTokens: 1, Chat: model.ChatOptions{Template: plainTemplate}})
	}
}

func TestAnInterruptStopsATemplate(t *testing.T) {
	newRuntime(t)
	m := loadChatter(t, chatterFolder(t))
	endless := model.ChatOptions{Template: "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"}
	dispatch.Current().Interrupt()
	defer func() {
		if err, _ := recover().(error); !errors.Is(err, dispatch.ErrInterrupted) {
			t.Errorf("the template ended with %v", err)
		}
	}()
	m.Tokenizer.RenderChat(greeting, endless)
}

func TestLabelledChatsArePaddedAtTheirEnds(t *testing.T) {
	newRuntime(t)
	m := loadChatter(t, chatterFolder(t))
	short := []model.Message{greeting[0], {Role: "assistant", Content: "c"}}
	ids, labels := m.Tokenizer.LabelChats([][]model.Message{short, slices.Concat(short, short)})
	const out, c, end = -100, 5, 12
	turn := []int64{out, out, out, out, c, end}
	if want := slices.Concat(turn, slices.Repeat([]int64{out}, 6), turn, turn); !slices.Equal(labels.Int64s(), want) {
		t.Errorf("the labels of %v are %v", ids, labels)
	}
	if loss := m.Loss(ids, labels).Item(); !(loss > 0) {
		t.Errorf("the loss is %v", loss)
	}
}

func TestFilesComeFromTheHubAndThenChatNeedsNoNetwork(t *testing.T) {
	newRuntime(t)
	folder := chatterFolder(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", strings.Repeat("c", 40))
		w.Header().Set("ETag", path.Base(r.URL.Path))
		http.ServeFile(w, r, path.Join(folder, path.Base(r.URL.Path)))
	}))
	defer server.Close()
	for name, value := range map[string]string{"HF_ENDPOINT": server.URL, "HF_HUB_CACHE": t.TempDir(), "HF_HUB_OFFLINE": "", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"} {
		t.Setenv(name, value)
	}
	putFile(t, folder, "notes.txt", "some notes")
	paths, err := model.Fetch("some/model", "docs/notes.txt", "config.json")
	if err != nil {
		t.Fatal(err)
	}
	if text, _ := os.ReadFile(paths[0]); string(text) != "some notes" || path.Base(paths[1]) != "config.json" {
		t.Errorf("the files are %q, and the first holds %q", paths, text)
	}
	if _, err := model.Fetch("some/model", "config.json", "absent"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("an absent file gives %v", err)
	}
	_, err = model.Fetch("some/model", "../outside")
	wantRefusal(t, err, "outside its folder")

	m := loadChatter(t, "some/model")
	server.Close()
	if got := m.Tokenizer.RenderChat(greeting); got != "<s>ab</s><s>" {
		t.Errorf("the prompt is %q", got)
	}
}
