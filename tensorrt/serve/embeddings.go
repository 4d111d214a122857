package serve

import (
	"encoding/base64"
	"encoding/binary"
	"net/http"
)

// maxEmbeddedTokens is the specification's limit for all of a request's inputs together.
const maxEmbeddedTokens = 300_000

type embeddingList struct {
	Object string         `json:"object"`
	Data   []embedding    `json:"data"`
	Model  string         `json:"model"`
	Usage  embeddingUsage `json:"usage"`
}

type embedding struct {
	Object string `json:"object"`
	Index  int    `json:"index"`
	// Embedding is a []float32, or the base64 of its little-endian bytes.
	Embedding any `json:"embedding"`
}

type embeddingUsage struct {
	PromptTokens int `json:"prompt_tokens"`
	TotalTokens  int `json:"total_tokens"`
}

func prepareEmbeddings(x *exchange, request *object) (job, error) {
	s, e := x.server, x.server.embedder
	if e == nil {
		return job{}, invalid("model", "the model %q is a language model, and embeddings need a server for an encoder", s.options.Name)
	}
	inputs := request.inputs("input", e.model.Vocabulary())
	format := request.text("encoding_format")
	if format != "" && format != "float" && format != "base64" {
		request.reject("encoding_format", `must be "float" or "base64", not %.40q`, format)
	}
	if request.integer("dimensions", 1, maxInteger, e.size) != e.size {
		request.rejectAs("unsupported_parameter", "dimensions", "is not supported, except as the model's own %d", e.size)
	}
	request.text("user")
	if err := request.finish(); err != nil {
		return job{}, err
	}
	total := 0
	err := tokenize("input", inputs, s.options.MaxLength, func(param, text string) (ids []int, err error) {
		if total > maxEmbeddedTokens {
			return nil, errTooManyTokens
		}
		err = blame(param, "Tokens", func() { ids = e.model.Tokens(text) })
		if err == nil && (text == "" || len(ids) == 0) {
			err = invalid(param, "%s is empty", param)
		}
		total += len(ids)
		return ids, err
	})
	if err != nil {
		return job{}, err
	}
	rows, total := make([][]int, len(inputs)), 0
	for i, in := range inputs {
		rows[i] = in.tokens
		total += len(in.tokens)
	}
	if total > maxEmbeddedTokens {
		return job{}, errTooManyTokens
	}
	return job{places: 1, run: func() error { return x.answerEmbeddings(rows, total, format) }}, nil
}

var errTooManyTokens = tooLarge("max_tokens_per_request", "input", "the inputs together are over the limit of %d tokens", maxEmbeddedTokens)

func (x *exchange) answerEmbeddings(rows [][]int, tokens int, format string) error {
	x.record.Queue(len(rows), tokens)
	vectors, err := x.server.embedder.embed(x.ctx, x.record, rows)
	if err != nil {
		return err
	}
	list := embeddingList{Object: "list", Model: x.server.options.Name, Usage: embeddingUsage{PromptTokens: tokens, TotalTokens: tokens}}
	for i, vector := range vectors {
		item := embedding{Object: "embedding", Index: i, Embedding: vector}
		if format == "base64" {
			raw, _ := binary.Append(nil, binary.LittleEndian, vector)
			item.Embedding = base64.StdEncoding.EncodeToString(raw)
		}
		list.Data = append(list.Data, item)
	}
	return x.answerJSON(http.StatusOK, list)
}
