// Package weights gives a model its parameters as it is built: those of a file, one at a time so that
// converting them takes little HBM, or else fresh ones.
package weights

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A Source has the parameters for one model. Once a tensor is found to be missing, misshapen or
// unreadable, its methods return nil, and [Source.Build] returns the error.
type Source struct {
	dtype tensor.DType
	file  *checkpoint.File
	// ownDType is that of the file's first ordinary floats, or 0.
	ownDType tensor.DType
	// inFile has the names that the file itself lists, before any packed weight is joined.
	inFile map[string]bool
	// stored maps the model's names to the file's.
	stored map[string]string
	// wanted has the shapes that the model asks for.
	wanted map[string][]int
	made   []*tensor.Tensor
	// failed is the first error in reading, and misfit says that a name or a shape differs. After either, nothing is read.
	failed error
	misfit bool

	// shapesOnly, onHost and layout are set by Shapes, ReadOnHost and PlaceBy.
	shapesOnly, onHost bool
	layout             *dist.Layout
}

// Random returns a source of fresh parameters.
func Random(dtype tensor.DType) *Source { return &Source{dtype: dtype} }

// IsModelDType reports whether a model can compute in a dtype.
func IsModelDType(dtype tensor.DType) bool { return dtype >= tensor.Float16 && dtype <= tensor.Float64 }

// Open returns a source that must be closed. A dtype of 0 is the file's own. Rename takes one of
// the file's names to the model's, or to "" for a tensor that the model does without.
func Open(path string, dtype tensor.DType, rename func(stored string) string) (*Source, error) {
	file, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	w := &Source{file: file, inFile: map[string]bool{}, stored: map[string]string{}, wanted: map[string][]int{}}
	quantized := false
	for _, name := range file.Names() {
		w.inFile[name] = true
		switch stored, _ := file.Describe(name); {
		case rename(name) == "":
		case IsModelDType(stored):
			w.ownDType = cmp.Or(w.ownDType, stored)
		default:
			quantized = true
		}
	}
	w.dtype = cmp.Or(dtype, w.ownDType, tensor.Float32)
	if quantized {
		w.Close()
		if w.file, err = checkpoint.OpenQuantized(path, w.dtype); err != nil {
			return nil, err
		}
	}
	for _, stored := range w.file.Names() {
		if name := rename(stored); name != "" {
			w.stored[name] = stored
		}
	}
	return w, nil
}

// Close closes the file.
func (w *Source) Close() { _ = w.file.Close() }

// DType is that of the parameters.
func (w *Source) DType() tensor.DType { return w.dtype }

// OwnDType is that of the file's first ordinary floats, or 0 if it has none.
func (w *Source) OwnDType() tensor.DType { return w.ownDType }

// IsRandom reports whether the parameters are fresh ones.
func (w *Source) IsRandom() bool { return w.file == nil && !w.shapesOnly }

// Has reports whether the file has a tensor, by the model's name for it.
func (w *Source) Has(name string) bool { return w.stored[name] != "" }

// Tie has the embedding stand for the output layer too, and reports whether it does.
// As in transformers, a file that has both with different values keeps both.
func (w *Source) Tie(embedding, head string) (tied bool, err error) {
	if w.Has(embedding) && w.Has(head) {
		w.reading(func() { tied, err = w.equal(w.stored[embedding], w.stored[head]) })
		if !tied {
			return false, err
		}
	}
	if either := cmp.Or(w.stored[embedding], w.stored[head]); either != "" {
		w.stored[embedding] = either
		delete(w.stored, head)
	}
	return true, nil
}

// equal compares two of the file's tensors in the model's dtype. The dry backend can compare only their shapes.
func (w *Source) equal(first, second string) (same bool, err error) {
	_, firstShape := w.file.Describe(first)
	_, secondShape := w.file.Describe(second)
	same = slices.Equal(firstShape, secondShape)
	if !same || dispatch.ShapesOnly() {
		return same, nil
	}
	a, err := w.file.Tensor(first)
	if err != nil {
		return false, err
	}
	defer a.Free()
	b, err := w.file.Tensor(second)
	if err != nil {
		return false, err
	}
	defer b.Free()
	err = tensor.Try(func() {
		tensor.Scope(func() { same = tensor.Call("equal", a.Cast(w.dtype), b.Cast(w.dtype))[0].Item() != 0 })
	})
	return same && err == nil, err
}

// Build runs a model's constructor. If that fails, or does not take exactly what the file has, all that it took is freed.
func (w *Source) Build(construct func()) error {
	err := cmp.Or(tensor.Try(construct), w.failed)
	if err == nil {
		given := map[string][]int{}
		for name, stored := range w.stored {
			_, given[name] = w.file.Describe(stored)
		}
		err = statedict.Mismatch(w.wanted, given)
	}
	if err != nil {
		w.Free()
	}
	return err
}

// Free frees all that a model has taken.
func (w *Source) Free() {
	for _, t := range w.made {
		t.Free()
	}
}

// Own returns t, which a failed Build will free too.
func (w *Source) Own(t *tensor.Tensor) *tensor.Tensor {
	w.made = append(w.made, t)
	return t
}

// In runs f, in which tensors take another dtype.
func (w *Source) In(dtype tensor.DType, f func()) {
	defer func(before tensor.DType) { w.dtype = before }(w.dtype)
	w.dtype = dtype
	f()
}

// Drawn returns a parameter that starts from a normal distribution around 0.
func (w *Source) Drawn(name string, spread float64, shape ...int) *tensor.Tensor {
	switch {
	case w.shapesOnly:
		return w.Own(w.expanded(0, shape))
	case w.file != nil:
		return w.loaded(name, w.read(name, shape))
	case w.layout != nil:
		t := w.filledShards(name, 0, shape)
		defer t.Free()
		return w.parameter(tensor.Call("normal_", t, 0, spread)[0])
	}
	return w.parameter(tensor.Call("normal.float_float", 0, spread, shape, tensor.Kw{"dtype": w.dtype})[0])
}

// Filled returns a parameter that starts with one value.
func (w *Source) Filled(name string, value float64, shape ...int) *tensor.Tensor {
	switch {
	case w.shapesOnly:
		return w.Own(w.expanded(value, shape))
	case w.file != nil:
		return w.loaded(name, w.read(name, shape))
	case w.layout != nil:
		return w.parameter(w.filledShards(name, value, shape))
	}
	return w.parameter(tensor.Call("full", shape, value, tensor.Kw{"dtype": w.dtype})[0])
}

// Buffer returns a vector that does not train, and starts as zeros.
func (w *Source) Buffer(name string, size int) *tensor.Tensor {
	if w.file == nil { // it is sent, since an op's result would stay pending until the model's first run
		return w.Own(tensor.FromAs(w.dtype, make([]float64, size)))
	}
	t := w.read(name, []int{size})
	if t == nil {
		return nil
	}
	defer t.Free()
	return w.Own(t.Cast(w.dtype))
}

// Linear returns a layer whose weight is drawn, and whose bias, if it has one, starts at 0.
func (w *Source) Linear(name string, spread float64, in, out int, bias bool) *nn.Linear {
	l := &nn.Linear{Weight: w.Drawn(name+".weight", spread, out, in)}
	if bias {
		l.Bias = w.Filled(name+".bias", 0, out)
	}
	return l
}

// parameter uses up t, which may be nil. A packed weight stays as it is, and collects no gradient.
func (w *Source) parameter(t *tensor.Tensor) *tensor.Tensor {
	if t == nil || checkpoint.IsPacked(t) {
		return w.Own(t)
	}
	defer t.Free()
	converted := t.Cast(w.dtype)
	defer converted.Free()
	return w.Own(converted.RequireGrad())
}

// want notes that the model has a tensor, and reports whether it can be read.
func (w *Source) want(name string, shape []int) bool {
	w.wanted[name] = shape
	stored := w.stored[name]
	dtype, given := w.file.Describe(stored)
	// Reading a tensor of an unknown dtype gives an error that names it.
	unreadable := stored != "" && dtype == 0
	w.misfit = w.misfit || !unreadable && !slices.Equal(given, shape)
	if !w.misfit && w.failed == nil && !unreadable && !ir.DType(dtype).IsFloat() {
		w.failed = fmt.Errorf("%q is %v, and has no scales", stored, dtype)
	}
	return !w.misfit && w.failed == nil
}

func (w *Source) read(name string, shape []int) (t *tensor.Tensor) {
	if w.want(name, shape) {
		w.reading(func() { t, w.failed = w.file.Tensor(w.stored[name]) })
	}
	return t
}
