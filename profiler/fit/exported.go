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
	*Question
	specs, outputs []model.TensorSpec
	ops            int
	asked          []int
	// objective says what loss last did.
	objective string
}

func openExported(q *Question) (subject, error) {
	if err := errors.Join(
		refuse("cannot change an exported program; export it in that dtype, or use --autocast", flag{name: "dtype", given: q.DType != 0}),
		refuse("is for a language model's configuration; an exported program has that fixed in its graph",
			flag{name: "attention", given: q.Attention != ""}, flag{name: "kv-length", given: q.KVLength != 0}, flag{name: "checkpoint", given: q.Checkpoint}),
	); err != nil {
		return nil, err
	}
	program, err := model.LoadExported(q.Model)
	if err != nil {
		return nil, err
	}
	e := &exported{Question: q, specs: program.Inputs(), outputs: program.Outputs()}
	for _, calls := range program.Ops() {
		e.ops += calls
	}
	if err := e.checkShapes(); err != nil || len(e.specs) == 0 {
		return e, err
	}
	first := e.specs[0]
	for _, d := range first.Dims {
		e.asked = append(e.asked, d.Size)
	}
	copy(e.asked, q.Inputs[""])
	copy(e.asked, q.Inputs[first.Name])
	for d, size := range []int{q.Batch, q.Length} {
		if size > 0 && d >= len(e.asked) {
			return nil, fmt.Errorf("--%s is dimension %d of the first input, and that is %v", []string{"batch", "seq"}[d], d, first)
		} else if size > 0 {
			e.asked[d] = size
		}
	}
	return e, nil
}

func (e *exported) checkShapes() error {
	if len(e.specs) == 0 {
		return refuse("sizes an input, and the program has none",
			flag{name: "batch", given: e.Batch > 0}, flag{name: "seq", given: e.Length > 0}, flag{name: "input", given: len(e.Inputs) > 0}, flag{name: "shapes", given: len(e.Shapes) > 0})
	}
	var names []string
	for _, s := range e.specs {
		names = append(names, s.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Inputs)) {
		i := slices.Index(names, cmp.Or(name, names[0]))
		if i < 0 {
			return fmt.Errorf("--input: there is no %q among %q%s", name, names, typo.Hint(name, names))
		}
		if len(e.Inputs[name]) != len(e.specs[i].Dims) {
			return fmt.Errorf("--input: %v is no shape for %v", e.Inputs[name], e.specs[i])
		}
	}
	if len(e.Shapes) > 0 && len(e.Shapes[0]) != len(e.specs[0].Dims) {
		return fmt.Errorf("--shapes: %v is no shape for %v", e.Shapes[0], e.specs[0])
	}
	return nil
}

func (e *exported) describe(r *profiler.Fit) {
	r.Description = "an exported program of " + units.Count(e.ops, "op")
	r.Assumptions.Attention, r.Assumptions.Loss = "as exported", e.objective
}

func (e *exported) shape() []int { return e.asked }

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

// inputs gives a free dimension the size of the first input's that has its symbol. Failing
// that, it takes the one in its place that had its size at export, since PyTorch does not
// always give a mask the symbols of its tokens.
func (e *exported) inputs(shape []int) []input {
	all := make([]input, len(e.specs))
	for i, s := range e.specs {
		first, given, dims := e.specs[0].Dims, e.Inputs[s.Name], make([]int, len(s.Dims))
		for d, dim := range s.Dims {
			leader := slices.IndexFunc(first, func(f model.Dim) bool { return f.Symbol == dim.Symbol })
			if leader < 0 && d < len(first) && first[d].Symbol != "" && first[d].Size == dim.Size {
				leader = d
			}
			switch follows := dim.Symbol != "" && leader >= 0; {
			case i == 0:
				dims[d] = shape[d]
			case follows && (given == nil || given[d] == e.asked[leader]):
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

func (e *exported) load() (any, error) { return model.LoadExported(e.Model) }

// loss has no labels, so it stands in for a loss that costs as much.
func (e *exported) loss(loaded any, in []*tensor.Tensor) *tensor.Tensor {
	outputs := loaded.(*model.Program).Call(in...)
	i := slices.IndexFunc(outputs, func(t *tensor.Tensor) bool { return t != nil && t.RequiresGrad() })
	if i < 0 {
		dispatch.Fail("--train", "no output of %s has a gradient", e.Model)
	}
	out, name := outputs[i], e.outputs[i].Name
	free(slices.Delete(outputs, i, i+1)...)
	if len(out.Shape()) == 0 {
		e.objective = fmt.Sprintf("its %q", name)
		return out
	}
	wide := out.Cast(max(out.DType(), tensor.Float32))
	defer free(out, wide)
	if name != "logits" {
		squares := wide.Square()
		defer squares.Free()
		e.objective = fmt.Sprintf("the mean square of its %q", name)
		return squares.Mean()
	}
	rows := wide.Reshape(-1, wide.Size(-1))
	labels := tensor.Full(0, rows.Size(0))
	defer free(rows, labels)
	e.objective = "cross-entropy of its logits, in f32"
	return nn.CrossEntropy(rows, labels)
}

func (e *exported) infer(t *trial, shape []int) {
	t.predict("forward", shape, func(in []*tensor.Tensor) []*tensor.Tensor { return t.model.(*model.Program).Call(in...) })
}
