package model

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A weightSource gives a language model its parameters as it is built: those of a file,
// one at a time so that converting them takes little HBM, or else fresh ones.
type weightSource struct {
	dtype tensor.DType
	file  *checkpoint.File
	// plain has the file's names for the weights that are stored as ordinary floats.
	plain map[string]bool
	// stored maps the model's names to the file's.
	stored map[string]string
	// wanted and given have the shapes that the model asks for, and those in the file.
	wanted, given map[string][]int
	made          []*tensor.Tensor
	// failed is the first error in reading, and misfit says that a name or a shape differs. After either, nothing is read.
	failed error
	misfit bool
}

// unused matches what older versions of transformers saved and the model computes, and the scales of a quantised cache.
var unused = regexp.MustCompile(`\.attn\.(masked_)?bias$|\.rotary_emb\.inv_freq$|\.(k|v|kv)_scale$`)

// openWeights returns a source that must be closed. It corrects the configuration's DType and
// Tied by what the file holds. A dtype of 0 is the configuration's.
func openWeights(path string, c *Config, dtype tensor.DType) (*weightSource, error) {
	file, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	w := &weightSource{file: file, plain: map[string]bool{}, wanted: map[string][]int{}, given: map[string][]int{}}
	quantized := false
	for _, name := range file.Names() {
		stored, _ := file.Describe(name)
		w.plain[name] = checkModelDType(stored) == nil
		quantized = quantized || !w.plain[name] && !unused.MatchString(name)
		if w.plain[name] && !c.dtypeStated && !unused.MatchString(name) {
			c.DType, c.dtypeStated = stored, true
		}
	}
	w.dtype = cmp.Or(dtype, c.DType)
	if quantized {
		w.close()
		if w.file, err = checkpoint.OpenQuantized(path, w.dtype); err != nil {
			return nil, err
		}
	}
	w.stored = c.storedNames(w.file.Names())
	if err := w.tie(c); err != nil {
		w.close()
		return nil, err
	}
	for name, stored := range w.stored {
		_, w.given[name] = w.file.Describe(stored)
	}
	return w, nil
}

func (w *weightSource) close() { _ = w.file.Close() }

// tie has the embedding stand for the output layer too, if the configuration asks for that.
// As in transformers, a file that has both with different values keeps both.
func (w *weightSource) tie(c *Config) error {
	const head = "lm_head.weight"
	embedding := "model.embed_tokens.weight"
	if c.Type == "gpt2" {
		embedding = "transformer.wte.weight"
	}
	if c.Tied && w.stored[embedding] != "" && w.stored[head] != "" {
		var err error
		if c.Tied, err = w.equal(w.stored[embedding], w.stored[head]); err != nil {
			return err
		}
	}
	if either := cmp.Or(w.stored[embedding], w.stored[head]); c.Tied && either != "" {
		w.stored[embedding] = either
		delete(w.stored, head)
	}
	return nil
}

// equal compares two of the file's tensors in the model's dtype. The dry backend can compare only their shapes.
func (w *weightSource) equal(first, second string) (same bool, err error) {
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
	return same, err
}

// storedNames maps the model's names to those of a file.
func (c *Config) storedNames(inFile []string) map[string]string {
	body := "model."
	if c.Type == "gpt2" {
		body = "transformer."
	}
	names := map[string]string{}
	for _, stored := range inFile {
		// A model that was saved without its output layer has no prefix either.
		name := stored
		if !strings.HasPrefix(name, body) && !strings.HasPrefix(name, "lm_head.") {
			name = body + name
		}
		if !unused.MatchString(name) {
			names[name] = stored
		}
	}
	return names
}

// take returns nil once there is a problem.
func (w *weightSource) take(name string, shape []int, fresh func() *tensor.Tensor) *tensor.Tensor {
	var t *tensor.Tensor
	if w.file == nil {
		t = fresh()
	} else {
		t = w.read(name, shape)
	}
	if t == nil {
		return nil
	}
	t = chain(t).cast(w.dtype).end()
	if w.file == nil || w.plain[w.stored[name]] {
		t = chain(t).then((*tensor.Tensor).RequireGrad).end()
	}
	w.made = append(w.made, t)
	return t
}

func (w *weightSource) read(name string, shape []int) (t *tensor.Tensor) {
	w.wanted[name] = shape
	stored := w.stored[name]
	dtype, _ := w.file.Describe(stored)
	// Reading a tensor of an unknown dtype gives an error that names it.
	unreadable := stored != "" && dtype == 0
	w.misfit = w.misfit || !unreadable && !slices.Equal(w.given[name], shape)
	switch {
	case w.misfit || w.failed != nil:
	case !unreadable && !ir.DType(dtype).IsFloat():
		w.failed = fmt.Errorf("%q is %v, and has no scales", stored, dtype)
	default:
		t, w.failed = w.file.Tensor(stored)
	}
	return t
}

func (w *weightSource) drawn(name string, spread float64, shape ...int) *tensor.Tensor {
	return w.take(name, shape, func() *tensor.Tensor {
		return tensor.Call("normal.float_float", 0, spread, shape, tensor.Kw{"dtype": w.dtype})[0]
	})
}

func (w *weightSource) filled(name string, value float64, shape ...int) *tensor.Tensor {
	return w.take(name, shape, func() *tensor.Tensor { return tensor.Call("full", shape, value, tensor.Kw{"dtype": w.dtype})[0] })
}

func (w *weightSource) linear(name string, spread float64, in, out int, bias bool) nn.Module {
	l := &nn.Linear{Weight: w.drawn(name+".weight", spread, out, in)}
	if bias {
		l.Bias = w.filled(name+".bias", 0, out)
	}
	return l
}

func (w *weightSource) problem() error {
	return cmp.Or(w.failed, statedict.Mismatch(w.wanted, w.given))
}
