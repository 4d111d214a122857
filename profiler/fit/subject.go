package fit

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A sizer knows the shape of a model's first input, which the others follow.
type sizer interface {
	// shape is the one that a question asks about.
	shape(q *Question) []int
	// batches gives the range of the shape's first size, or else why that cannot vary.
	batches() (least, most int, err error)
}

// A subject is a model that can be loaded afresh for each trial.
type subject interface {
	sizer
	// describe fills in what the report says of it.
	describe(t *trial, r *profiler.Fit)
	// divides reports whether an axis of some size is worth trying.
	divides(axis string, size int) bool
	inputs(t *trial, shape []int) []input
	// load returns the model on the trial's devices. Package nn finds the tensors in it.
	load(t *trial) (any, error)
	// loss returns a tensor of one element.
	loss(t *trial, in []*tensor.Tensor) *tensor.Tensor
	// infer runs the stages of inference.
	infer(t *trial, shape []int)
}

type input struct {
	name string
	ir.Type
}

// isExported knows an archive by its first bytes too, since people name files freely.
func isExported(path string) bool {
	if strings.EqualFold(filepath.Ext(path), ".pt2") {
		return true
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 4))
	return bytes.Equal(start, []byte("PK\x03\x04"))
}
