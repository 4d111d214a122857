package advice

// A smaller batch and a rounder dimension both change a size. The record has every size as a number, and
// does not say which of them came from which. So a resizing changes the tensors that are made from nothing,
// and lets ops carry that onward. Where an op is given sizes, they are mended as it runs: a reshape's so that it
// still fits its operand, and any other's by the resizing's own rule.

import (
	"go/ast"
	"slices"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

// A resizing changes one size into another.
type resizing struct {
	*study
	from, to int
	// sizes returns the new form of some that a step is given, or nil if they stay.
	sizes func(step int, sizes []int) []int

	// mended has the sizes that were changed in a call's list, which the user may have written there.
	mu     sync.Mutex
	mended []mendedSize
}

type mendedSize struct {
	at    source.Pos
	label string
	// fromEnd is its place in the list, where the last is 1.
	fromEnd, was, now int
}

// reshapes has the ops that give their operand's elements a new shape, with the argument that is that shape.
var reshapes = map[string]string{"reshape": "shape", "view": "size", "_unsafe_view": "size", "unflatten.int": "sizes"}

// sizeArguments names those that may have sizes, alone or in a list.
var sizeArguments = []string{"size", "length", "normalized_shape", "split_size", "split_sizes", "n"}

// apply changes the steps. The caller changes the older tensors.
func (r *resizing) apply(d *draft) {
	for i, step := range d.Steps {
		switch {
		case step.Kind == record.Write:
			t := step.Args[0].(ir.Type)
			if dims := r.sizes(i, t.Dims); dims != nil {
				d.Steps[i].Args = []any{ir.Type{DType: t.DType, Dims: dims}}
			}
		case step.Kind != record.Op:
		case reshapes[step.Op.Name] != "":
			d.Steps[i].Instead = func(args []any) []*dispatch.Handle {
				r.mendReshape(step, args)
				return step.Call(args)
			}
		default:
			d.Steps[i].Args = r.mendArguments(i, step)
		}
	}
}

func (r *resizing) mendArguments(i int, step replay.Step) []any {
	args := record.MapRefs(step.Args, func(ref record.Ref) any { return ref })
	for _, name := range sizeArguments {
		switch given := step.Arg(name).(type) {
		case int:
			if sizes := r.sizes(i, []int{given}); sizes != nil {
				replay.SetArg(step.Op, args, name, sizes[0])
			}
		case []int:
			if sizes := r.sizes(i, given); sizes != nil {
				replay.SetArg(step.Op, args, name, sizes)
				r.noteMended(step, given, sizes)
			}
		}
	}
	end, hasEnd := step.Arg("end").(int)
	if start, _ := step.Arg("start").(int); hasEnd && start >= 0 {
		length := end - start
		if step.Op.Name == "slice.Tensor" {
			length = r.result(step).Dims[wrapDim(step.Arg("dim"), r.result(step).Dims)]
		}
		if sizes := r.sizes(i, []int{length}); sizes != nil {
			replay.SetArg(step.Op, args, "end", start+sizes[0])
		}
	}
	if start, _ := step.Arg("start").(int); start > 0 && step.Op.Name == "narrow" && r.factOf(step.Args[0]).Parameter {
		if sizes := r.sizes(i, []int{start}); sizes != nil { // as where one weight is cut in three
			replay.SetArg(step.Op, args, "start", sizes[0])
		}
	}
	return args
}

// wrapDim returns an argument that is a dimension, counted from the first. One that is not given is 0.
func wrapDim(arg any, dims []int) int {
	dim, _ := arg.(int)
	return (dim + len(dims)) % max(len(dims), 1)
}

func (r *resizing) mendReshape(step replay.Step, args []any) {
	was, now, result := r.factOf(step.Args[0]).Dims, replay.Handle(args[0]).Type("").Dims, r.result(step).Dims
	name := reshapes[step.Op.Name]
	given, _ := step.Arg(name).([]int)
	if slices.Equal(was, now) || len(was) != len(now) {
		return
	}
	sizes := refit(was, now, result)
	if step.Op.Name == "unflatten.int" {
		sizes = sizes[wrapDim(step.Arg("dim"), was):][:len(given)]
	}
	replay.SetArg(step.Op, args, name, sizes)
	r.noteMended(step, given, sizes)
}

// refit returns the shape that a reshape should give, now that its operand's has changed. Each change goes to the
// first dimension of the result that has some of the same elements, and that it leaves a whole number.
func refit(was, now, result []int) []int {
	sizes := slices.Clone(result)
	for d := range was {
		before := ir.Count(was[:d])
		for e := 0; e < len(result) && was[d] != now[d]; e++ {
			overlaps := ir.Count(result[:e+1]) > before && ir.Count(result[:e]) < before*was[d]
			if overlaps && sizes[e]*now[d]%was[d] == 0 {
				sizes[e] = sizes[e] * now[d] / was[d]
				break
			}
		}
	}
	return sizes
}

func (r *resizing) noteMended(step replay.Step, given, sizes []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for k := range min(len(given), len(sizes)) {
		m := mendedSize{at: step.At, label: step.Label, fromEnd: len(given) - k, was: given[k], now: sizes[k]}
		if m.was > 0 && m.was != m.now && !slices.Contains(r.mended, m) {
			r.mended = append(r.mended, m)
		}
	}
}

// mendedSplices changes the sizes that the user has written in calls such as Reshape.
func (r *resizing) mendedSplices() (splices []rewrite.Splice) {
	for _, m := range r.mended {
		for _, c := range r.sources.Calls(m.at, m.label) {
			if len(c.Args) < m.fromEnd || c.Ellipsis.IsValid() {
				continue
			}
			size := c.Args[len(c.Args)-m.fromEnd]
			if _, isLiteral := size.(*ast.BasicLit); isLiteral {
				splices = append(splices, r.sources.Resize(c.Node, size, m.was, m.now)...)
			} else {
				splices = append(splices, r.sources.Resize(c.Node, size, r.from, r.to)...)
			}
		}
	}
	return splices
}
