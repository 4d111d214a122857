// Command reader runs tokenizers and text encoders, for test_tokenizers.py and test_encoders.py. It reads
// a list of jobs as JSON from the file that JOBS names, and writes their results over it.
package main

import (
	"encoding/json"
	"log"
	"os"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A job has a Tokenizer or an Encoder, and does whatever it has the input for.
type job struct {
	Tokenizer string
	Texts     []string
	Batches   []struct {
		Texts   []string
		Options model.BatchOptions
	}

	Encoder string
	Options model.EncoderOptions
	// Save is a file for the output of Input, and the gradients of its product with Cotangent.
	Save      string
	Input     batch
	Cotangent []float32
	// Task is what is done with the Texts, and any Seconds: Embed, EmbedAs, Classify, Score or Rerank.
	Task, Prompt string
	Seconds      []string
}

type result struct {
	Tokens      [][]int
	Texts, Bare []string
	MaxLength   int
	Batches     []batch

	Shape       []int
	Values      []float64
	Predictions []model.Prediction
	Ranked      []model.Ranked
}

// A batch is empty if it was refused.
type batch struct{ IDs, Mask, TypeIDs [][]int64 }

func rows(t *tensor.Tensor) [][]int64 { return slices.Collect(slices.Chunk(t.Int64s(), t.Size(1))) }

func tokenize(j job) (r result) {
	t, err := model.LoadTokenizer(j.Tokenizer)
	must(err)
	r.MaxLength = t.MaxLength()
	for _, text := range j.Texts {
		ids := t.Encode(text)
		r.Tokens = append(r.Tokens, ids)
		r.Texts = append(r.Texts, t.Decode(ids))
		r.Bare = append(r.Bare, t.DecodeBare(ids))
	}
	for _, asked := range j.Batches {
		var made batch
		_ = tensor.Try(func() {
			b := t.EncodeBatch(asked.Texts, asked.Options)
			made = batch{IDs: rows(b.IDs), Mask: rows(b.Mask), TypeIDs: rows(b.TypeIDs)}
		})
		r.Batches = append(r.Batches, made)
	}
	return r
}

func encode(j job) (r result) {
	e, err := model.LoadEncoder(j.Encoder, j.Options)
	must(err)
	var values *tensor.Tensor
	switch j.Task {
	case "Embed":
		values = e.Embed(j.Texts...)
	case "EmbedAs":
		values = e.EmbedAs(j.Prompt, j.Texts...)
	case "Score":
		values = e.Score(j.Texts, j.Seconds)
	case "Rerank":
		return result{Ranked: e.Rerank(j.Prompt, j.Texts...)}
	case "Classify":
		if j.Seconds != nil {
			return result{Predictions: e.ClassifyPairs(j.Texts, j.Seconds)}
		}
		return result{Predictions: e.Classify(j.Texts...)}
	default:
		differentiate(e, j)
		return r
	}
	return result{Shape: values.Shape(), Values: values.Float64s()}
}

func differentiate(e *model.Encoder, j job) {
	b := model.Batch{IDs: tensor.From(j.Input.IDs), Mask: tensor.From(j.Input.Mask), TypeIDs: tensor.From(j.Input.TypeIDs)}
	run := e.Hidden
	if e.Classifier != nil {
		run = e.Logits
	}
	output := run(b)
	output.Flatten(0, -1).Mul(tensor.From(j.Cotangent)).Sum().Backward()
	saved := map[string]*tensor.Tensor{"output": output}
	for name, p := range nn.NamedParameters(e) {
		saved[name] = tensor.ZerosLike(p)
		if p.Grad() != nil {
			saved[name] = p.Grad()
		}
	}
	must(checkpoint.Save(j.Save, saved))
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
		do := encode
		if j.Tokenizer != "" {
			do = tokenize
		}
		results = append(results, do(j))
	}
	text, err = json.Marshal(results)
	must(err)
	must(os.WriteFile(path, text, 0o666))
}
