// Command chatter lays out conversations and chats, for test_chat.py. It reads a list of
// jobs as JSON from the file that JOBS names, and writes their results over it.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type job struct {
	// Do is "render", "encode", "label" or "chat".
	Do       string
	Source   string
	Messages []model.Message
	Options  model.GenerateOptions
	// Variables keep the order of their keys.
	Variables map[string]json.RawMessage
}

type result struct {
	Error, Text string
	IDs, Labels []int
	Pieces      []string
}

var (
	tokenizers = map[string]*model.Tokenizer{}
	models     = map[string]*model.LanguageModel{}
)

func (j job) load() (err error) {
	if j.Do == "chat" && models[j.Source] == nil {
		models[j.Source], err = model.LoadLanguageModel(j.Source, model.LoadOptions{DType: tensor.Float32})
	}
	if j.Do != "chat" && tokenizers[j.Source] == nil {
		tokenizers[j.Source], err = model.LoadTokenizer(j.Source)
	}
	return err
}

func (j job) run() (r result) {
	j.Options.Chat.Variables = map[string]any{}
	for name, value := range j.Variables {
		j.Options.Chat.Variables[name] = value
	}
	t := tokenizers[j.Source]
	switch j.Do {
	case "render":
		r.Text = t.RenderChat(j.Messages, j.Options.Chat)
	case "encode":
		r.IDs = t.EncodeChat(j.Messages, j.Options.Chat)
	case "label":
		r.IDs, r.Labels = t.LabelChat(j.Messages, j.Options.Chat)
	case "chat":
		for piece := range models[j.Source].StreamChat(j.Messages, j.Options) {
			r.Pieces = append(r.Pieces, piece)
		}
	}
	return r
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	path := os.Getenv("JOBS")
	text, err := os.ReadFile(path)
	must(err)
	var jobs []job
	must(json.Unmarshal(text, &jobs))
	results := make([]result, len(jobs))
	for i, j := range jobs {
		must(j.load())
		if err := tensor.Try(func() { results[i] = j.run() }); err != nil {
			results[i].Error = err.Error()
		}
	}
	text, err = json.Marshal(results)
	must(err)
	must(os.WriteFile(path, text, 0o666))
}
