// Command reader runs tokenizers and text encoders, for test_tokenizers.py and test_encoders.py. It reads
// a list of jobs as JSON from the file that READER_JOBS names, and writes their results over it.
package main

import (
	"encoding/json"
	"log"
	"os"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type job struct {
	Tokenizer string
	Texts     []string
	Batches   []struct {
		Texts   []string
		Options model.BatchOptions
	}
}

type result struct {
	Tokens      [][]int
	Texts, Bare []string
	MaxLength   int
	Batches     []batch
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

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	path := os.Getenv("READER_JOBS")
	text, err := os.ReadFile(path)
	must(err)
	var jobs []job
	must(json.Unmarshal(text, &jobs))
	var results []result
	for _, j := range jobs {
		results = append(results, tokenize(j))
	}
	text, err = json.Marshal(results)
	must(err)
	must(os.WriteFile(path, text, 0o666))
}
