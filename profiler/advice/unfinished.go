package advice

// A cell that runs out of memory stops in the middle of a step, so its record falls short of its peak. This
// file adds what can be known of the rest:
//
//   - If the loop has made a whole step before, the last one ends as that did.
//   - If the first step has reached its optimiser, it is made again, since the second has the optimiser's state too.
//   - If it stopped in its first forward pass, it gets the layers that it had yet to run, and a backward pass. That is a lower bound.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/units"
)

// awaitsBackward reports whether the cell would have taken a gradient, and had yet to take its first.
func (s *study) awaitsBackward(steps []replay.Step) bool {
	lines := s.sources.CallsOf("Backward", "BackwardWith", "Gradients")
	return !slices.ContainsFunc(steps, takesGradient) && len(s.sources.Running(s.recording.Cell, lines)) > 0
}

// completed lists what could be replayed of an unfinished cell, best first.
func (s *study) completed(e excerpt, starts []int) []excerpt {
	recorded := e.Steps
	e.Steps = withModulesLeft(recorded)
	asItRan := e
	asItRan.covers, asItRan.lowerBound = "The replay ends where the cell ran out. What comes after that may need more.", len(starts) < 2
	update := slices.IndexFunc(e.Steps, isUpdate)
	switch {
	case len(starts) >= 2:
		e.covers = "The replay has the steps that ran, and ends the last as the one before it ended."
		e.finishLike(starts[len(starts)-2], starts[len(starts)-1])
	case update >= 0:
		e.covers = "The cell ran out in its first step. The replay has that and a second, which has the optimiser's state too."
		e.stepAgain(update)
	case s.awaitsBackward(e.Steps):
		e.covers = "The cell ran out in its first forward pass. The replay has only the part that ran, and its gradient, so a whole step needs more."
		e.lowerBound = true
		deeper := e
		deeper.Steps = recorded
		like, added := deeper.addLayers()
		deeper.Steps = withModulesLeft(deeper.Steps)
		deeper.covers = fmt.Sprintf("The cell ran out in its first forward pass. The replay has the part that ran, %s like %s, and their gradient. "+
			"What follows the layers is not known, so a whole step needs more.", units.Count(added, "more layer"), like)
		e.addBackward()
		if added > 0 && deeper.CloseBlocks() == nil {
			deeper.addBackward()
			return []excerpt{deeper, e, asItRan}
		}
	default:
		return []excerpt{asItRan}
	}
	if e.CloseBlocks() != nil {
		return []excerpt{asItRan}
	}
	return []excerpt{e, asItRan}
}

func isUpdate(step replay.Step) bool { return step.Kind == record.BeginAtomic && step.Args[0].(bool) }

// lastCall returns the index of the call that was refused.
func lastCall(steps []replay.Step) int {
	for i, step := range slices.Backward(steps) {
		if step.Kind.IsCall() && !step.Kind.Ends() {
			return i
		}
	}
	return -1
}

// withModulesLeft leaves the modules that are open at the last call, right after that.
func withModulesLeft(steps []replay.Step) []replay.Step {
	open := 0
	for _, step := range steps {
		switch step.Kind {
		case record.EnterModule:
			open++
		case record.LeaveModule:
			open--
		}
	}
	leave := replay.Step{Entry: record.Entry{Site: &record.Site{Kind: record.LeaveModule}}}
	return slices.Insert(slices.Clone(steps), lastCall(steps)+1, slices.Repeat([]replay.Step{leave}, max(open, 0))...)
}

// appendCopy adds some steps again, up to an optimiser's, with new refs for their results. Renamed has
// those for handles that are made earlier.
func (e *excerpt) appendCopy(steps []replay.Step, renamed map[record.Ref]record.Ref) {
	for _, step := range steps {
		if isUpdate(step) {
			return
		}
		isEarlier := false
		step.Args = record.MapRefs(step.Args, func(ref record.Ref) any {
			if now, ok := renamed[ref]; ok {
				return now
			}
			isEarlier = true
			return ref
		})
		step.Results = slices.Clone(step.Results)
		for i, ref := range step.Results {
			renamed[ref] = e.NewRef()
			step.Results[i] = renamed[ref]
		}
		if step.Kind.IsCall() || !isEarlier {
			e.Steps = append(e.Steps, step)
		}
	}
}

// finishLike ends the loop's last step, which begins at one index, like the one that begins at another.
func (e *excerpt) finishLike(previous, last int) {
	refused := lastCall(e.Steps)
	if slices.ContainsFunc(e.Steps[last:], takesGradient) || e.Steps[refused].Traced {
		return
	}
	renamed, twin := map[record.Ref]record.Ref{}, previous
	for i := last; i <= refused; i++ {
		if !e.Steps[i].Kind.IsCall() {
			continue
		}
		for twin < last && !e.Steps[twin].Kind.IsCall() {
			twin++
		}
		if twin == last || e.Steps[twin].Site != e.Steps[i].Site {
			return
		}
		if i == refused {
			break
		}
		for k, ref := range e.Steps[twin].Results[:min(len(e.Steps[twin].Results), len(e.Steps[i].Results))] {
			renamed[ref] = e.Steps[i].Results[k]
		}
		twin++
	}
	rest := slices.Clone(e.Steps[twin:last])
	// The refused call keeps its own operands, of which some may be from the step before.
	for k, ref := range rest[0].Operands() {
		if own := e.Steps[refused].Operands(); k < len(own) {
			renamed[ref] = own[k]
		}
	}
	e.Steps = slices.Clip(e.Steps[:refused])
	e.appendCopy(rest, renamed)
}

// stepAgain adds the forward and the backward pass that come before an optimiser's step.
func (e *excerpt) stepAgain(update int) {
	if e.Steps[update].Traced {
		e.callAgain(update)
		return
	}
	first := 0
	for i, step := range e.Steps[:update] {
		if step.Kind == record.RequireGrad {
			first = i
		}
	}
	first += max(slices.IndexFunc(e.Steps[first:update], func(step replay.Step) bool {
		return step.Kind == record.EnterModule || step.IsProduct()
	}), 0)
	pass, made := slices.Clone(e.Steps[first:update]), map[record.Ref]bool{}
	for i, step := range pass {
		for _, ref := range step.Results {
			made[ref] = true
		}
		if step.Kind == record.Free && !made[step.Args[0].(record.Ref)] { // an input, which the second pass needs too
			e.Steps[first+i] = replay.Step{Entry: record.Entry{Site: &record.Site{Kind: record.Release}}}
		}
	}
	zeroGrad := &record.Site{Kind: record.ZeroGrad}
	for _, step := range e.Steps[update:] {
		if step.Kind == record.Grad {
			e.Steps = append(e.Steps, replay.Step{Entry: record.Entry{Site: zeroGrad, Args: step.Args}})
		}
	}
	e.appendCopy(pass, map[record.Ref]record.Ref{})
}

// callAgain is stepAgain for a step inside a compiled function. It adds another function, which ends before the step.
func (e *excerpt) callAgain(update int) {
	begin := update
	for e.Steps[begin].Kind != record.BeginCompiled {
		begin--
	}
	pass := slices.Clone(e.Steps[begin:update])
	pass[0].Args = []any{new(record.Routine), pass[0].Args[1]}
	if e.CloseBlocks() == nil {
		e.appendCopy(pass, map[record.Ref]record.Ref{})
	}
}

// addBackward takes the gradient of the newest result that has one.
func (e *excerpt) addBackward() {
	const candidates = 16
	e.Steps = slices.Clone(e.Steps)
	if refused := &e.Steps[lastCall(e.Steps)]; refused.Kind == record.Op && len(refused.Results) == 0 {
		refused.Results = []record.Ref{e.NewRef()}
	}
	var newest []any
	for _, step := range slices.Backward(e.Steps) {
		if step.Kind == record.Op && len(step.Results) > 0 && len(newest) < candidates {
			newest = append(newest, step.Results[0])
		}
	}
	backward := func(args []any) []*dispatch.Handle {
		for _, arg := range args {
			if h := replay.Handle(arg); h.Peek() != nil && h.RequiresGrad("") {
				sum := call("sum", h)
				h.Free()
				sum.Backward("Backward", nil)
				break
			}
		}
		return nil
	}
	e.Steps = append(e.Steps, replay.Step{Entry: record.Entry{Site: &record.Site{Kind: record.Backward}, Args: newest}, Instead: backward})
}
