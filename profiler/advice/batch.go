package advice

// The batch is the first dimension of what the model's first product is given. This file makes that smaller
// in every tensor that has it there, unless the tensor is a weight, a statistic or an optimiser's state.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

// maxHalvings bounds the batches that are tried.
const maxHalvings = 3

// A batch is where the cell's batch comes from.
type batch struct {
	size int
	// makes is set for the steps that give it as a size. olders has the older tensors that have it.
	makes  map[int]bool
	olders []int
	// lines has those that make the data, and first is the one for the model's input.
	lines []source.Pos
	first source.Pos
}

func (s *study) smallerBatch() []*proposal {
	if !s.isTight() {
		return nil
	}
	b := s.findBatch()
	if b.size < 2 {
		return nil
	}
	return []*proposal{s.batchOf(b, b.size/2, 1)}
}

// takesRows reports whether a step is a slice along the first dimension.
func takesRows(step replay.Step) bool {
	isSlice := step.Kind == record.Op && (step.Op.Name == "narrow" || step.Op.Name == "slice.Tensor")
	return isSlice && (step.Arg("dim") == 0 || step.Arg("dim") == nil)
}

// modelInput returns the data that first meets a parameter in a product or an embedding, or 0.
func (s *study) modelInput() record.Ref {
	for i, step := range s.Steps {
		if step.Kind != record.Op || s.inUpdate[i] || !step.IsProduct() && step.Op.Name != "embedding" {
			continue
		}
		operands := step.Operands()
		data := slices.IndexFunc(operands, func(ref record.Ref) bool { return !s.isWeight(ref) })
		if data >= 0 && slices.ContainsFunc(operands, s.isWeight) {
			return operands[data]
		}
	}
	return 0
}

// isWeight reports whether a handle is a parameter, or is computed from one alone, as its transpose or its cast is.
func (s *study) isWeight(ref record.Ref) bool {
	for !s.facts[ref].Parameter {
		if s.makers[ref] < 0 || len(s.Steps[s.makers[ref]].Operands()) != 1 {
			return false
		}
		ref = s.Steps[s.makers[ref]].Operands()[0]
	}
	return true
}

// origin follows a handle back to where its rows are made or chosen.
func (s *study) origin(ref record.Ref) record.Ref {
	for s.makers[ref] >= 0 {
		step := s.Steps[s.makers[ref]]
		operands := step.Operands()
		switch {
		case len(operands) == 0 || takesRows(step):
			return ref
		case step.Kind == record.BeginCompiled:
			ref = operands[min(slices.Index(step.Results, ref), len(operands)-1)]
		case step.Kind == record.Op && (step.Op.Name == "index_select" || step.Op.Name == "index.Tensor") && len(operands) > 1:
			ref = operands[1]
		default:
			ref = operands[0]
		}
	}
	return ref
}

func (s *study) findBatch() (b batch) {
	input := s.origin(s.modelInput())
	if input == 0 || len(s.facts[input].Dims) == 0 {
		return b
	}
	b = batch{size: s.facts[input].Dims[0], makes: map[int]bool{}}
	isState := s.modelState()
	for i, step := range s.Steps {
		dims := s.result(step).Dims
		if len(dims) == 0 || s.inUpdate[i] || isState[step.Results[0]] || s.result(step).Parameter {
			continue
		}
		isSource := len(step.Operands()) == 0 || takesRows(step)
		isExpansion := step.Kind == record.Op && step.Op.Index("size") > 0
		if dims[0] == b.size && (isSource || isExpansion) || takesRows(step) && dims[0] < b.size && slices.Contains(b.lines, step.At) {
			b.makes[i] = true
			if isSource && !slices.Contains(b.lines, step.At) {
				b.lines = append(b.lines, step.At)
			}
		}
	}
	for _, old := range s.Imports {
		if t := s.Tensors[old.Tensor]; len(t.Dims) > 0 && t.Dims[0] == b.size && !isState[old.Ref] && !s.facts[old.Ref].Parameter {
			b.olders, b.lines = append(b.olders, old.Tensor), append(b.lines, s.Storages[t.Storage].At)
		}
	}
	if s.makers[input] >= 0 {
		b.first = s.Steps[s.makers[input]].At
	} else {
		b.first = s.Storages[s.Tensors[s.olders[input]].Storage].At
	}
	return b
}

// modelState marks the handles that become parameters or running statistics, and those that the forward pass does not use.
func (s *study) modelState() map[record.Ref]bool {
	isState := map[record.Ref]bool{}
	for ref := range s.lastNeeds(func(i int) bool { return s.Steps[i].Kind == record.RequireGrad }) {
		isState[ref] = true
	}
	isUsed := map[record.Ref]bool{}
	for i, step := range s.Steps {
		for _, ref := range step.Operands() {
			isUsed[ref] = isUsed[ref] || step.Kind.IsCall() && !s.inUpdate[i]
		}
		if step.Kind != record.Op {
			continue
		}
		for _, name := range []string{"running_mean", "running_var"} {
			if ref, ok := step.Arg(name).(record.Ref); ok {
				isState[ref], isState[s.origin(ref)] = true, true
			}
		}
	}
	for ref := range s.olders {
		isState[ref] = isState[ref] || !isUsed[ref]
	}
	return isState
}

// batchOf proposes a batch of some size. It is the count of those that have been tried, with this one.
func (s *study) batchOf(b batch, size, count int) *proposal {
	r := &resizing{study: s, from: b.size, to: size, sizes: func(step int, sizes []int) []int {
		if !b.makes[step] || len(sizes) == 0 || sizes[0] <= size {
			return nil
		}
		return append([]int{size}, sizes[1:]...)
	}}
	p := &proposal{
		Remedy: Remedy{
			Kind: KindBatch, Title: fmt.Sprintf("Use a batch of %d, not %d", size, b.size),
			Why:     "Activations, and what is saved of them, grow with the batch.",
			Caveat:  "Each step sees less data, so the time is for less work.",
			Example: fmt.Sprintf("x = x.Narrow(0, 0, %d) // and likewise the targets", size),
		},
		at: b.first, measures: []Measure{Peak}, batch: size,
		change: func(d *draft) {
			r.apply(d)
			for _, old := range b.olders {
				d.TakeFirstRows(old, size)
			}
		},
		splices: func() []rewrite.Splice { return r.batchSplices(b.lines) },
	}
	p.further = func(t trial) *proposal {
		// The peak is close to a line in the batch, which says how often to halve again.
		perRow := float64(s.base.PeakBytes-t.PeakBytes) / float64(b.size-size)
		next := size
		for next > 1 && float64(t.PeakBytes)-perRow*float64(size-next) > float64(s.recording.Capacity) {
			next /= 2
		}
		mayFit := float64(t.PeakBytes)-perRow*float64(size-next) <= float64(s.recording.Capacity)
		if next == size || !mayFit || count == maxHalvings || s.stillLeaks(t) {
			return nil
		}
		return s.batchOf(b, next, count+1)
	}
	return p
}

// batchArguments gives, for each function that can be given the batch, which argument that is.
var batchArguments = map[string]int{
	"Zeros": 0, "Ones": 0, "Rand": 0, "Randn": 0, "Arange": 0, "Full": 1, "RandInt": 2, "Narrow": 2, "Slice": 2, "Batches": 0, "ShuffledBatches": 0, "make": 1,
}

// batchSplices changes the batch where it is written on some lines, or in a name that they use. Failing
// that, it changes the number if the sources have it only once.
func (r *resizing) batchSplices(lines []source.Pos) (splices []rewrite.Splice) {
	for _, at := range lines {
		for name, arg := range batchArguments {
			for _, c := range r.sources.Calls(at, name) {
				if arg < len(c.Args) && name == "Slice" { // whose start has the batch too
					splices = append(splices, r.sources.Resize(c.Node, c.Args[1], r.from, r.to)...)
				}
				if arg < len(c.Args) {
					splices = append(splices, r.sources.Resize(c.Node, c.Args[arg], r.from, r.to)...)
				}
			}
		}
	}
	if literals := r.sources.Literals(r.from); len(splices) == 0 && len(literals) == 1 {
		splices = append(splices, literals[0].Replace(literals[0].Syntax, fmt.Sprint(r.to)))
	}
	if len(splices) == 0 {
		return nil
	}
	return append(splices, r.mendedSplices()...)
}
