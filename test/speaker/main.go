// Command speaker runs language models and tokenizers, for test_language_models.py. It reads
// a list of jobs as JSON from the file that JOBS names, and writes their results over it.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A job has a Tokenizer or a Model, and does whatever it has the input for.
type job struct {
	Tokenizer string
	Texts     []string
	Decode    [][]int

	Model   string
	Float32 bool
	// Save is a file for the logits of IDs, and with Train set, the loss and the state after one step of descent.
	Save    string
	IDs     [][]int
	Train   bool
	Prompts [][]int
	Options model.GenerateOptions
}

type result struct {
	Error  string
	Tokens [][]int
	Texts  []string
}

func tokenize(j job) (r result, err error) {
	t, err := model.LoadTokenizer(j.Tokenizer)
	if err != nil {
		return r, err
	}
	for _, text := range j.Texts {
		r.Tokens = append(r.Tokens, t.Encode(text))
	}
	for _, ids := range j.Decode {
		r.Texts = append(r.Texts, t.Decode(ids))
	}
	return r, nil
}

func speak(j job) (r result, err error) {
	var options model.LoadOptions
	if j.Float32 {
		options.DType = tensor.Float32
	}
	m, err := model.LoadLanguageModel(j.Model, options)
	if err != nil {
		return r, err
	}
	if j.Prompts != nil {
		r.Tokens = m.GenerateTokens(j.Prompts, j.Options)
	}
	if j.Texts != nil {
		r.Texts = m.GenerateBatch(j.Texts, j.Options)
	}
	if j.Save == "" {
		return r, nil
	}
	ids := tensor.From(j.IDs)
	saved := map[string]*tensor.Tensor{"logits": m.Forward(ids)}
	if j.Train {
		saved["loss"] = m.Loss(ids, ids)
		saved["loss"].Backward()
		tensor.NoGrad(func() {
			for _, p := range nn.Parameters(m) {
				p.SubInPlace(p.Grad())
			}
		})
		for name, t := range nn.StateDict(m) {
			saved[name] = t
		}
	}
	return r, checkpoint.Save(j.Save, saved)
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
	var results []result
	for _, j := range jobs {
		do := speak
		if j.Tokenizer != "" {
			do = tokenize
		}
		r, err := do(j)
		if err != nil {
			r.Error = err.Error()
		}
		results = append(results, r)
	}
	text, err = json.Marshal(results)
	must(err)
	must(os.WriteFile(path, text, 0o666))
}
