package profiler

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// Tensors lists the tensors that the session's variables lead to.
type Tensors struct {
	Backend string `json:"backend"`
	Chip    string `json:"chip"`
	// Tensors are in the order that variables came to hold them, with a gradient after its tensor.
	Tensors []tensorinfo.Tensor `json:"tensors"`
}

// TensorsNow may be called while a cell runs. The paths into a variable are those
// of its last assignment, or of the end of the last cell; all else is as it is now.
func TensorsNow() Tensors {
	status, all := StatusNow(), inspect.Catalogued()
	r := Tensors{Backend: status.Backend, Chip: status.Chip, Tensors: slices.Grow([]tensorinfo.Tensor{}, len(all))}
	for _, d := range all {
		r.Tensors = append(r.Tensors, tensorinfo.Describe(d))
	}
	return r
}
