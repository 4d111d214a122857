package fit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// An exported program is read from its file for each trial. The dry backend reads no weights.
type exported struct {
	path           string
	specs, outputs []model.TensorSpec
	ops            int
	// asked is the first input's shape but for --batch and --seq.
	asked []int
	// isLanguageModel is set if it takes tokens to logits, in any batch and at any length, and isCausal if it has causal attention too.
	isLanguageModel, isCausal bool
	// kvLength is 0 if it is planned with no cache.
	kvLength int
}

func openExported(q *Question) (subject, error) {
	if err := cmp.Or(
		q.refuse("cannot change an exported program; export it in that dtype, or use --autocast", "dtype"),
		q.refuse("is for a language model's configuration; an exported program has that fixed in its graph",
			"kv-dtype", "prefill-chunk", "checkpoint", "save", "offload", "loss-chunks", "quantize", "lora", "wide-activations", "wide-logits"),
	); err != nil {
		return nil, err
	}
	var program *model.Program
	err := inRuntime(map[string]string{"capacity": boundless}, new(counted), func(*dispatch.Runtime) (err error) {
		program, err = model.LoadExported(q.Model)
		return err
	})
	if err != nil {
		return nil, err
	}
	e := &exported{path: q.Model, specs: program.Inputs(), outputs: program.Outputs()}
	for _, calls := range program.Ops() {
		e.ops += calls
	}
	if err := e.checkShapes(q); err != nil || len(e.specs) == 0 {
		return e, cmp.Or(err, e.sizeCache(q))
	}
	first := e.specs[0]
	for _, d := range first.Dims {
		e.asked = append(e.asked, d.Size)
	}
	if e.isLanguageModel = e.takesTokensToLogits(); e.isLanguageModel {
		_, e.isCausal = program.Attention()
		e.asked = []int{1, min(usualLength, first.Dims[1].Max)}
	}
	copy(e.asked, q.Inputs[""])
	copy(e.asked, q.Inputs[first.Name])
	for d, names := range [][]string{{"batch", "global-batch", "accumulate"}, {"seq"}} {
		if d >= len(e.asked) {
			err = cmp.Or(err, q.refuse(fmt.Sprintf("is dimension %d of the first input, and that is %v", d, first), names...))
		}
	}
	return e, cmp.Or(err, e.sizeCache(q))
}

func (e *exported) takesTokensToLogits() bool {
	ids := e.specs[0]
	isFree := len(ids.Dims) == 2 && !slices.ContainsFunc(ids.Dims, func(d model.Dim) bool { return d.Symbol == "" || d.Min > 1 })
	hasLogits := slices.ContainsFunc(e.outputs, func(out model.TensorSpec) bool { return out.Name == "logits" && len(out.Dims) == 3 })
	return isFree && hasLogits && (ids.DType == tensor.Int64 || ids.DType == tensor.Int32)
}

func (e *exported) sizeCache(q *Question) (err error) {
	if !e.isCausal {
		if q.KVLength == NoCache {
			return q.refuse(needsCausalExport, "attention")
		}
		return q.refuse(needsCausalExport, "attention", "kv-length")
	}
	e.kvLength, err = q.cacheLength(e.shape(q)[1], MaxSize)
	return err
}

const needsCausalExport = "needs an export of a causal language model, with a free batch and length and with its scaled_dot_product_attention ops"

func (e *exported) checkShapes(q *Question) error {
	if len(e.specs) == 0 {
		return q.refuse("sizes an input, and the program has none", "batch", "global-batch", "accumulate", "seq", "input", "shapes")
	}
	var names []string
	for _, s := range e.specs {
		names = append(names, s.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(q.Inputs)) {
		i := slices.Index(names, cmp.Or(name, names[0]))
		if i < 0 {
			return fmt.Errorf("--input: there is no %q among %q%s", name, names, typo.Hint(name, names))
		}
		if len(q.Inputs[name]) != len(e.specs[i].Dims) {
			return fmt.Errorf("--input: %v is no shape for %v", q.Inputs[name], e.specs[i])
		}
	}
	if len(q.Shapes) > 0 && len(q.Shapes[0]) != len(e.specs[0].Dims) {
		return fmt.Errorf("--shapes: %v is no shape for %v", q.Shapes[0], e.specs[0])
	}
	return nil
}

func (e *exported) describe(t *trial, r *profiler.Fit) {
	r.Description = "an exported program of " + units.Count(e.ops, "op")
	a := &r.Assumptions
	a.Attention, a.Loss, a.KVLength = "as exported", t.objective, e.kvLength
	if e.isCausal {
		a.Attention = cmp.Or(t.Attention, Attentions[0])
	}
	switch {
	case e.kvLength > 0:
		t.describeServing(r)
		r.Notes = append(r.Notes, "The export has no KV cache. It was given one at its attention ops, as a server would need; --kv-length 0 plans it without.")
	case e.isLanguageModel && t.Train:
		r.TokensPerSecond = float64(a.GlobalBatch) * float64(t.shape()[1]) / r.StepSeconds
	case e.isLanguageModel && !e.isCausal:
		r.Notes = append(r.Notes, "It is planned with no KV cache, since its graph has no causal scaled_dot_product_attention op. "+
			"If it is to generate text, export it with that op, and without run_decompositions().")
	}
}

func (e *exported) shape(q *Question) []int {
	shape := slices.Clone(e.asked)
	for d, size := range []int{q.Batch, q.Length} {
		if size > 0 {
			shape[d] = size
		}
	}
	return shape
}

func (e *exported) batches() (least, most int, err error) {
	if len(e.asked) == 0 {
		return 0, 0, errors.New("the program has no input whose first dimension could be one")
	}
	d := e.specs[0].Dims[0]
	if d.Symbol == "" {
		return 0, 0, fmt.Errorf("the export froze dimension 0 of %s at %d. Export it again with Dim.DYNAMIC for that dimension "+
			"in dynamic_shapes, and with an example of size 2 or more", e.specs[0].Name, d.Size)
	}
	return max(d.Min, 1), min(d.Max, MaxSize), nil
}

// divides leaves out the axes that need a decoder of package transformer.
func (e *exported) divides(axis string, size int) bool {
	return size == 1 || axis == dataAxis || axis == tpAxis && size <= 8
}

// inputs gives a free dimension the size of the first input's that has its symbol. Failing
// that, it takes the one in its place that had its size at export, since PyTorch does not
// always give a mask the symbols of its tokens.
func (e *exported) inputs(t *trial, shape []int) []input {
	all := make([]input, len(e.specs))
	for i, s := range e.specs {
		first, given, dims := e.specs[0].Dims, t.Inputs[s.Name], make([]int, len(s.Dims))
		for d, dim := range s.Dims {
			leader := slices.IndexFunc(first, func(f model.Dim) bool { return f.Symbol == dim.Symbol })
			if leader < 0 && d < len(first) && first[d].Symbol != "" && first[d].Size == dim.Size {
				leader = d
			}
			switch follows := dim.Symbol != "" && leader >= 0; {
			case i == 0:
				dims[d] = shape[d]
			case follows && (given == nil || given[d] == e.shape(&t.study.asked)[leader]):
				dims[d] = shape[leader]
			case given != nil:
				dims[d] = given[d]
			default:
				dims[d] = dim.Size
			}
		}
		all[i] = input{name: s.Name, Type: ir.Type{DType: ir.DType(s.DType), Dims: dims}}
	}
	return all
}

func (e *exported) load(t *trial) (any, error) {
	var program *model.Program
	var err error
	if t.offMesh(func() { program, err = model.LoadExported(e.path) }); err != nil {
		return nil, err
	}
	t.spreadModel(program)
	return program, nil
}

// loss has no labels, so it stands in for a loss that costs as much.
func (e *exported) loss(t *trial, in []*tensor.Tensor) *tensor.Tensor {
	outputs := e.call(t, in)
	i := slices.IndexFunc(outputs, func(x *tensor.Tensor) bool { return x != nil && x.RequiresGrad() })
	if i < 0 {
		dispatch.Fail("--train", "no output of %s has a gradient", e.path)
	}
	out, name := outputs[i], e.outputs[i].Name
	free(slices.Delete(outputs, i, i+1)...)
	if len(out.Shape()) == 0 {
		t.objective = fmt.Sprintf("its %q", name)
		return out
	}
	defer out.Free()
	if name == "logits" && len(out.Shape()) > 1 {
		t.objective = "cross-entropy of its logits"
		return tensor.Pipe(out, func(logits *tensor.Tensor) *tensor.Tensor {
			labels := tensor.ZerosLike(logits.Detach().Select(-1, 0)).Cast(tensor.Int64) // which lie on a mesh as the logits do
			return nn.ChunkedCrossEntropy(func(x *tensor.Tensor) *tensor.Tensor { return x }, logits, labels, 1)
		})
	}
	t.objective = fmt.Sprintf("the mean square of its %q", name)
	return tensor.Pipe(out, func(x *tensor.Tensor) *tensor.Tensor { return x.Cast(max(x.DType(), tensor.Float32)).Square().Mean() })
}

// call gives a causal language model flash attention, unless plain was asked for.
func (e *exported) call(t *trial, in []*tensor.Tensor) []*tensor.Tensor {
	program := t.model.(*model.Program)
	if !e.isCausal || t.Attention == "plain" {
		return program.Call(in...)
	}
	return program.CallWithAttention(func(a model.AttentionCall) *tensor.Tensor { return e.attend(t, a) }, in...)
}

func (e *exported) infer(t *trial, shape []int) {
	if e.kvLength > 0 && !t.countsCompiles {
		e.serve(t, shape)
		return
	}
	t.predict("forward", 1, shape, func(in []*tensor.Tensor) []*tensor.Tensor { return e.call(t, in) })
}
