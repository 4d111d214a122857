package advice

// A result that a gradient flows through keeps alive all that was saved for that gradient, until it is taken.
// This file finds results that are stored without one being taken, and cells that take none at all.

import (
	"cmp"
	"fmt"
	"go/ast"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

// A store is a place in the source that puts a value in a variable.
type store struct {
	*rewrite.Node
	variable string
	value    ast.Expr
}

// A stored is a handle that a store keeps, and the step after which nothing else has it.
type stored struct {
	ref  record.Ref
	step int
}

// A life is what the steps do with a handle's references.
type life struct {
	// alone has the steps that leave it one reference. bound is the first that gives it to a variable, or 0.
	alone []int
	bound int
	refs  int
	// freed is also set if it was left to the collector.
	freed bool
}

func (s *study) lives() map[record.Ref]*life {
	lives := map[record.Ref]*life{}
	for i, step := range s.Steps {
		if fact := s.result(step); fact.Tracked && !fact.Parameter {
			lives[step.Results[0]] = &life{refs: 1, alone: []int{i}}
		}
		if step.Kind.IsCall() || len(step.Args) == 0 || lives[step.Args[0].(record.Ref)] == nil {
			continue
		}
		l := lives[step.Args[0].(record.Ref)]
		switch step.Kind {
		case record.Retain:
			l.refs++
		case record.Bind:
			l.bound = cmp.Or(l.bound, i)
		case record.Release:
			l.refs--
		case record.Free:
			l.freed = true
		}
		if l.refs == 1 && step.Kind != record.Free {
			l.alone = append(l.alone, i)
		}
	}
	for _, ref := range s.Lost {
		if lives[ref] != nil {
			lives[ref].freed = true
		}
	}
	return lives
}

// storeAt finds the store on a line that a test accepts, given its target and its value.
func (s *study) storeAt(at source.Pos, accepts func(target, value ast.Expr) bool) store {
	for _, n := range slices.Backward(rewrite.OnLine[*ast.AssignStmt](s.sources, at)) {
		if found := storeIn(n, accepts); found.Node != nil {
			return found
		}
	}
	return store{}
}

// storeIn is storeAt for one assignment.
func storeIn(n *rewrite.Node, accepts func(target, value ast.Expr) bool) (found store) {
	assignment := n.Syntax.(*ast.AssignStmt)
	for k, target := range assignment.Lhs {
		if len(assignment.Rhs) != len(assignment.Lhs) || !accepts(target, assignment.Rhs[k]) {
			continue
		}
		variable, _, _ := strings.Cut(n.Text(target), "[")
		found = store{Node: n, variable: variable, value: assignment.Rhs[k]}
		if call := asAppend(found.value); call != nil {
			found.value = call.Args[1]
		}
	}
	return found
}

// asAppend returns nil unless the expression appends one element.
func asAppend(value ast.Expr) *ast.CallExpr {
	call, isCall := value.(*ast.CallExpr)
	if !isCall || len(call.Args) != 2 || call.Ellipsis.IsValid() || !isName(call.Fun, "append") {
		return nil
	}
	if _, isLiteral := call.Args[1].(*ast.CompositeLit); isLiteral {
		return nil
	}
	return call
}

func isName(e ast.Expr, name string) bool {
	id, ok := e.(*ast.Ident)
	return ok && id.Name == name
}

// storesElement accepts what puts a value in a slice, a map or a field.
func storesElement(target, value ast.Expr) bool {
	_, isVariable := target.(*ast.Ident)
	return asAppend(value) != nil || !isVariable
}

// accumulates accepts an assignment to a variable of something made from it.
func accumulates(target, value ast.Expr) bool {
	id, isVariable := target.(*ast.Ident)
	return isVariable && asAppend(value) == nil && rewrite.Mentions(value, id.Name) > 0
}

// elementStore finds what puts the results of a line in a slice, a map or a field: on that line, or after
// they have come through variables and functions' results. A store makes no call, so the record does not have it.
func (s *study) elementStore(made source.Pos) store {
	if own := s.storeAt(made, storesElement); own.Node != nil {
		return own
	}
	for _, n := range slices.Backward(rewrite.All[*ast.AssignStmt](s.sources)) {
		if by := storeIn(n, storesElement); by.Node != nil && s.sources.ComesFrom(n, by.value, made) {
			return by
		}
	}
	return store{}
}

// lineOf returns the line that a step's result goes to. For a compiled function that is its call's.
func (s *study) lineOf(i int) source.Pos {
	if s.Steps[i].Kind == record.EndCompiled {
		for s.Steps[i].Kind != record.BeginCompiled {
			i--
		}
	}
	return s.Steps[i].At
}

// stores finds the handles that outlive their step in the loop, by the stores that keep them.
func (s *study) stores() (found groups[store, stored]) {
	lives := s.lives()
	elementStore := remembered(s.elementStore)
	accumulation := remembered(func(at source.Pos) store { return s.storeAt(at, accumulates) })
	for i, step := range s.Steps {
		if len(step.Results) == 0 || lives[step.Results[0]] == nil || step.Traced && step.Kind != record.EndCompiled {
			continue
		}
		ref, l := step.Results[0], lives[step.Results[0]]
		var by store
		if !l.freed {
			by = elementStore(s.lineOf(i))
		}
		since := i
		if by.Node == nil && l.bound > 0 {
			binding := s.Steps[l.bound]
			by = s.storeAt(binding.At, func(target, _ ast.Expr) bool { return isName(target, binding.Args[1].(string)) })
			since = l.bound
		}
		if by.Node == nil && step.Kind == record.Op && s.endsLine(i) {
			by, since = accumulation(step.At), i
		}
		if k, _ := slices.BinarySearch(l.alone, since); by.Node != nil && k < len(l.alone) {
			found.add(by, stored{ref: ref, step: l.alone[k]})
		}
	}
	return found
}

// remembered returns a function that asks find once about each line.
func remembered(find func(source.Pos) store) func(source.Pos) store {
	known := map[source.Pos]store{}
	return func(at source.Pos) store {
		if _, asked := known[at]; !asked {
			known[at] = find(at)
		}
		return known[at]
	}
}

// endsLine reports whether the next call after a step is on another line, or begins the same one again.
func (s *study) endsLine(i int) bool {
	for _, next := range s.Steps[i+1:] {
		if next.Kind.IsCall() {
			return next.At != s.Steps[i].At || !slices.Contains(next.Operands(), s.Steps[i].Results[0]) || next.Site == s.Steps[i].Site
		}
	}
	return true
}

func (s *study) oldGraphs() (proposals []*proposal) {
	needs := s.lastNeeds(func(i int) bool { return takesGradient(s.Steps[i]) })
	stores := s.stores()
	for by, handles := range stores.all {
		isNeeded := func(h stored) bool { return needs[h.ref] > h.step }
		if len(handles) < 2 || slices.ContainsFunc(handles, isNeeded) {
			continue
		}
		proposals = append(proposals, &proposal{
			Remedy: Remedy{
				Kind: KindOldGraphs, Title: "Detach what " + by.variable + " keeps",
				Why:    by.variable + " keeps results that a gradient flows through, and with each of them all that was saved for that gradient.",
				Caveat: "No gradient will flow back through " + by.variable + ".",
			},
			at: by.At(), measures: []Measure{Peak}, group: by.variable,
			change: func(d *draft) {
				for _, h := range handles {
					d.replaceAfter(h.step, h.ref, func(kept *dispatch.Handle) *dispatch.Handle { return call("detach", kept) })
				}
			},
			splices: func() []rewrite.Splice { return []rewrite.Splice{by.Append(by.value, ".Detach()")} },
		})
	}
	return append(proposals, s.earlierGraphs()...)
}

// earlierGraphs finds the variables that kept saved values through the cell, which did not use them.
// It looks at the session as it is, so it serves only the latest run.
func (s *study) earlierGraphs() (proposals []*proposal) {
	if s.ballast == 0 || s.recording.Run != 0 && dispatch.LogNow(0, 0, 0).Run != s.recording.Run {
		return nil
	}
	buffers := map[int64]event.Buffer{}
	for _, b := range dispatch.StateNow(snapshot.Query{Usage: true}).Usage[0].Buffers {
		buffers[b.ID] = b
	}
	holdings, holders := inspect.Holdings(), map[int64]int{}
	for _, h := range holdings {
		for _, id := range h.Buffers {
			holders[id]++
		}
	}
	for _, h := range holdings {
		var frees, saved int64
		var at source.Pos
		for _, id := range h.Buffers {
			if b := buffers[id]; holders[id] == 1 {
				frees += b.Padded
				if b.Kind == event.Saved {
					saved, at = saved+b.Padded, b.Site.At
				}
			}
		}
		if h.Variable != "" && saved > frees/2 && frees <= s.ballast && !s.uses(h.Variable) {
			proposals = append(proposals, s.dropping(h.Variable, frees, at))
		}
	}
	return proposals
}

// uses reports whether the cell mentions a variable, or gives it a tensor.
func (s *study) uses(variable string) bool {
	named := func(name string) bool { return name == variable || strings.HasPrefix(name, variable+".") }
	return s.sources.Has(s.recording.Cell, variable) || slices.ContainsFunc(s.Steps, func(step replay.Step) bool {
		return (step.Kind == record.Bind || step.Kind == record.Label) && named(step.Args[1].(string))
	})
}

func (s *study) dropping(variable string, frees int64, madeAt source.Pos) *proposal {
	code := variable + " = nil"
	return &proposal{
		Remedy: Remedy{
			Kind: KindOldGraphs, Title: "Drop the old graphs in " + variable, Example: code,
			Why:    fmt.Sprintf("%s still keeps %s from an earlier cell, mostly values that %v saved for a gradient.", variable, units.Bytes(frees), madeAt),
			Caveat: "Its tensors go too. To keep them, store what Detach returns.",
		},
		at: source.Pos{Unit: s.recording.Cell, Line: 1}, measures: []Measure{Peak}, group: variable,
		change: func(d *draft) { d.freed += frees },
		splices: func() (splices []rewrite.Splice) {
			if first := s.sources.First(s.recording.Cell); first != nil && s.sources.IsNillable(first, variable) {
				splices = append(splices, first.Before(code))
			}
			return splices
		},
	}
}

func (s *study) noGrad() []*proposal {
	lines := s.outerLines(func(step replay.Step) bool { return !step.NoGrad && s.result(step).Tracked })
	isPartial := s.stride.repeats > 0 || s.Cut
	if len(lines) == 0 || slices.ContainsFunc(s.Steps, takesGradient) || isPartial && s.awaitsBackward(s.Steps) {
		return nil
	}
	return []*proposal{{
		Remedy: Remedy{
			Kind: KindNoGrad, Title: "Record no gradients", Example: "tensor.NoGrad(func() {\n\t// the forward pass\n})",
			Why:    "The cell takes no gradient, yet its ops save what one would need.",
			Caveat: "No later cell can call Backward on these results.",
		},
		at: lines[0], measures: []Measure{Peak, Time},
		change:  func(d *draft) { d.changeSites(func(site *record.Site) { site.NoGrad = true }) },
		splices: func() []rewrite.Splice { return s.wrapped("tensor.NoGrad(func() {", lines) },
	}}
}
