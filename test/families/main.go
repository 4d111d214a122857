// Command families runs language models for test_families.py. It reads a list of jobs as JSON
// from the file that JOBS names, and writes their results over it.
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

// A job does whatever it has the input for.
type job struct {
	Model string
	// Count asks only for the number of parameters.
	Count bool
	// Save is a file for the logits of IDs, their loss, and each parameter's gradient under its name.
	Save              string
	IDs, Mask, Labels [][]int
	// Frugal turns on flash attention and checkpointing.
	Frugal    bool
	Prompts   [][]int
	MaxTokens int
}

type result struct {
	Error      string
	Parameters int
	Tokens     [][]int
}

func countParameters(j job) (r result, err error) {
	config, err := model.ReadConfig(j.Model)
	if err != nil {
		return r, err
	}
	var m *model.LanguageModel
	tensor.OnDevice("cpu", func() { m, err = model.NewLanguageModel(config, 0) })
	if err != nil {
		return r, err
	}
	for _, p := range nn.Parameters(m) {
		r.Parameters += p.NumElements()
		p.Free()
	}
	return r, nil
}

func run(j job) (r result, err error) {
	m, err := model.LoadLanguageModel(j.Model)
	if err != nil {
		return r, err
	}
	m.FlashAttention, m.Checkpointing = j.Frugal, j.Frugal
	if j.Prompts != nil {
		r.Tokens = m.GenerateTokens(j.Prompts, model.GenerateOptions{MaxTokens: j.MaxTokens, IgnoreEnd: true})
	}
	if j.Save == "" {
		return r, nil
	}
	ids := tensor.From(j.IDs)
	var mask *tensor.Tensor
	if j.Mask != nil {
		mask = tensor.From(j.Mask)
	}
	saved := map[string]*tensor.Tensor{"logits": m.ForwardMasked(ids, mask), "loss": m.LossMasked(ids, mask, tensor.From(j.Labels))}
	saved["loss"].Backward()
	for name, p := range nn.NamedParameters(m) {
		saved[name] = p.Grad()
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
		do := run
		if j.Count {
			do = countParameters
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
