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
	asked          []int
}

func openExported(q *Question) (subject, error) {
	if err := cmp.Or(
		q.refuse("cannot change an exported program; export it in that dtype, or use --autocast", "dtype"),
		q.refuse("is for a language model's configuration; an exported program has that fixed in its graph",
			"attention", "kv-length", "kv-dtype", "prefill-chunk", "checkpoint", "save", "offload", "loss-chunks", "quantize", "lora"),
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
		return e, err
	}
	first := e.specs[0]
	for _, d := range first.Dims {
		e.asked = append(e.asked, d.Size)
	}
	copy(e.asked, q.Inputs[""])
	copy(e.asked, q.Inputs[first.Name])
	for d, names := range [][]string{{"batch", "global-batch", "accumulate"}, {"seq"}} {
		if d >= len(e.asked) {
			err = cmp.Or(err, q.refuse(fmt.Sprintf("is dimension %d of the first input, and that is %v", d, first), names...))
		}
	}
	return e, err
}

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
	r.Assumptions.Attention, r.Assumptions.Loss = "as exported", t.objective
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
	outputs := t.model.(*model.Program).Call(in...)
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
	wide := out.Cast(max(out.DType(), tensor.Float32))
	defer free(out, wide)
	if name != "logits" {
		squares := wide.Square()
		defer squares.Free()
		t.objective = fmt.Sprintf("the mean square of its %q", name)
		return squares.Mean()
	}
	rows := wide.Reshape(-1, wide.Size(-1))
	labels := tensor.Full(0, rows.Size(0))
	defer free(rows, labels)
	t.objective = "cross-entropy of its logits, in f32"
	return nn.CrossEntropy(rows, labels)
}

func (e *exported) infer(t *trial, shape []int) {
	t.predict("forward", shape, func(in []*tensor.Tensor) []*tensor.Tensor { return t.model.(*model.Program).Call(in...) })
}
