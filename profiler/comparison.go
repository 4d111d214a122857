package profiler

import "github.com/gotpu/gotpu/profiler/tensorinfo"

// Comparison reports some code that ran once for each value of a setting, from the same state.
type Comparison struct {
	// Status is the session's own.
	Status
	Setting string `json:"setting"`
	// Reference is the value whose results the others' are measured against, and Kept that whose state is left, if any.
	Reference string    `json:"reference"`
	Kept      string    `json:"kept"`
	Runs      []Variant `json:"runs"`
	// Unrestored counts the tensors that the code changed, and that no variable leads to.
	Unrestored int `json:"unrestored"`
}

// Variant is one run of a Comparison.
type Variant struct {
	Value string `json:"value"`
	Effort
	// Error is what the run ended with, if not well.
	Error string           `json:"error"`
	Drift tensorinfo.Drift `json:"drift"`
}
