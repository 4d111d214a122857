// Package accuracy holds the time model and fit to published measurements from real TPUs.
//
// It asks each measurement once, and records the work that was run. From those records it fits the model's
// constants, and finds the errors that they have on sources which were left out of the fit.
package accuracy

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

//go:embed published/*.jsonl published/configs
var published embed.FS

// Row is one published measurement. published/README.md explains its fields.
type Row struct {
	ID, Kind, Source, Note string

	Chip    string
	Devices int
	Mesh    map[string]int

	Model                             string
	Batch                             float64
	BatchOf                           string `json:"batch_of"`
	Seq                               int
	KVLength                          int `json:"kv_length"`
	Remat, Attention, Loss, Optimizer string
	DTypes                            struct{ Weights, Compute, State, Cache string }

	Op Op

	Quantity, Unit, Outcome string
	Value                   float64
}

// Op is what a row that has no model ran.
type Op struct {
	Name           string
	M, N, K, Bytes int
	Shape          []int
	Heads          int
	KVHeads        int `json:"kv_heads"`
	HeadDim        int `json:"head_dim"`
	Group          int
	ResultBytes    int64 `json:"result_bytes"`
}

// Rows returns all of them.
func Rows() (rows []Row, err error) {
	for _, name := range []string{"published/runs.jsonl", "published/profiles.jsonl"} {
		text, err := published.ReadFile(name)
		if err != nil {
			return nil, err
		}
		for line := range bytes.Lines(text) {
			var r Row
			if err := json.Unmarshal(line, &r); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			if unitSizes[r.Unit] == 0 {
				return nil, fmt.Errorf("%s: %s has the unknown unit %q", name, r.ID, r.Unit)
			}
			rows = append(rows, r)
		}
	}
	return rows, nil
}

var unitSizes = map[string]float64{"s": 1, "ms": 1e-3, "us": 1e-6, "GiB": 1 << 30, "GB/s": 1e9}

// Measured is the row's value in seconds, bytes, or bytes a second.
func (r Row) Measured() float64 { return r.Value * unitSizes[r.Unit] }

// Repository is the part of Source by which rows are left out of a fit.
func (r Row) Repository() string {
	repository, _, _ := strings.Cut(r.Source, "@")
	return repository
}

func repositories(cases []Case) (names []string) {
	for _, c := range cases {
		if !slices.Contains(names, c.Repository()) {
			names = append(names, c.Repository())
		}
	}
	return names
}
