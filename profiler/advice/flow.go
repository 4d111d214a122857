package advice

// This file is what the proposers ask of a program: where each tensor comes from, and which module a step is in.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/source"
)

// flow is what is known of a program that has been replayed.
type flow struct {
	facts []replay.Fact
	// makers gives the step that makes each handle, or -1. olders gives the tensor of one that is older than the cell.
	makers []int
	olders map[record.Ref]int
	// modules has the calls of modules, each before those inside it. moduleOf gives the innermost around each step, or nil.
	modules  []*moduleCall
	moduleOf []*moduleCall
	// inUpdate is set for the steps of an optimiser, and inCheckpoint for those that are recomputed.
	inUpdate, inCheckpoint []bool
}

// A moduleCall is one call of a module.
type moduleCall struct {
	// Site has its path, the line that calls it, and as its Label the types along that path.
	*record.Site
	// begin and end are the steps that enter and leave it.
	begin, end int
	parent     *moduleCall
	parts      []*moduleCall
}

func (m *moduleCall) root() *moduleCall {
	for m.parent != nil {
		m = m.parent
	}
	return m
}

func newFlow(p replay.Program, facts []replay.Fact) flow {
	f := flow{facts: facts, makers: slices.Repeat([]int{-1}, p.Refs), olders: map[record.Ref]int{}}
	for _, old := range p.Imports {
		f.olders[old.Ref] = old.Tensor
	}
	var open *moduleCall
	depth := map[record.Kind]int{}
	for i, step := range p.Steps {
		for _, ref := range step.Results {
			f.makers[ref] = i
		}
		switch {
		case step.Kind == record.EnterModule:
			open = &moduleCall{Site: step.Site, begin: i, end: -1, parent: open}
			f.modules = append(f.modules, open)
			if open.parent != nil {
				open.parent.parts = append(open.parent.parts, open)
			}
		case step.Kind == record.LeaveModule && open != nil:
			open.end, open = i, open.parent
		case step.Kind.Begins():
			depth[step.Kind.End()]++
		case step.Kind.Ends():
			depth[step.Kind]--
		}
		f.moduleOf = append(f.moduleOf, open)
		f.inUpdate = append(f.inUpdate, depth[record.EndAtomic] > 0)
		f.inCheckpoint = append(f.inCheckpoint, depth[record.EndCheckpoint] > 0)
	}
	return f
}

// outerLine returns the line that calls the outermost module around a step, or else the step's own.
func (s *study) outerLine(i int) source.Pos {
	if m := s.moduleOf[i]; m != nil {
		return m.root().At
	}
	return s.Steps[i].At
}

// outerLines lists the outer lines of the ops that match, each once.
func (s *study) outerLines(matches func(step replay.Step) bool) (lines []source.Pos) {
	for i, step := range s.Steps {
		if step.Kind == record.Op && matches(step) && !slices.Contains(lines, s.outerLine(i)) {
			lines = append(lines, s.outerLine(i))
		}
	}
	return lines
}

// factOf describes an argument, and returns a zero Fact unless that is a tensor.
func (f *flow) factOf(arg any) replay.Fact {
	if ref, ok := arg.(record.Ref); ok {
		return f.facts[ref]
	}
	return replay.Fact{}
}

// result describes a step's first result.
func (f *flow) result(step replay.Step) replay.Fact {
	if len(step.Results) == 0 {
		return replay.Fact{}
	}
	return f.facts[step.Results[0]]
}

func takesGradient(step replay.Step) bool {
	return step.Kind == record.Backward || step.Kind == record.Gradients
}

// lastNeeds gives, for each handle that the wanted steps depend on, the last step that uses it on the way to one.
func (s *study) lastNeeds(wanted func(i int) bool) map[record.Ref]int {
	needs := map[record.Ref]int{}
	isNeeded := func(ref record.Ref) bool {
		_, needed := needs[ref]
		return needed
	}
	for i, step := range slices.Backward(s.Steps) {
		writesNeeded := step.Kind == record.Op && step.Op.Mutates && slices.ContainsFunc(step.Operands()[:1], isNeeded)
		if !wanted(i) && !writesNeeded && !slices.ContainsFunc(step.Results, isNeeded) {
			continue
		}
		for _, ref := range step.Operands() {
			if !isNeeded(ref) {
				needs[ref] = i
			}
		}
	}
	return needs
}

// groups collects values under keys, in the order that the keys come.
type groups[K comparable, V any] struct {
	keys  []K
	byKey map[K][]V
}

func (g *groups[K, V]) add(key K, value V) {
	if g.byKey == nil {
		g.byKey = map[K][]V{}
	}
	if g.byKey[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.byKey[key] = append(g.byKey[key], value)
}

// all yields each key with its values.
func (g *groups[K, V]) all(yield func(K, []V) bool) {
	for _, key := range g.keys {
		if !yield(key, g.byKey[key]) {
			return
		}
	}
}
