// Package replay makes a cell's calls again, from its record, in a runtime of its own on the dry backend.
//
// None of the user's code runs, and nothing in their session changes. The calls go through the same ops,
// gradients, compiler and ledger as the cell's did, so a replay takes the same memory and makes the same
// launches. A caller may change a Program before it is run, to see what a change to the cell would do.
package replay

import (
	"errors"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/ir"
)

// Recordings returns those that the current runtime keeps, oldest first.
func Recordings() (all []*dispatch.Recording) {
	dispatch.With("", func(l *dispatch.Locked) { all = l.Recordings() })
	return all
}

// Host returns the one that ran the recorded cells, or nil.
func Host() (host dispatch.Host) {
	dispatch.With("", func(l *dispatch.Locked) { host = l.Host() })
	return host
}

// maxSteps bounds a program, in which each compiled call has a copy of its function's entries.
const maxSteps = 1 << 17

// A Program is a record that is ready to be replayed. It has no CallCompiled: every compiled
// call is a block, with the function's steps in it. A copy shares its lists with the original.
type Program struct {
	record.Before
	Settings map[string]string
	Steps    []Step
	// Refs is one more than the highest.
	Refs int
	// Lost has the handles that are left to the collector after their last use.
	Lost []record.Ref
	// Cut is set if the steps are only the first of the cell's.
	Cut bool

	// originals gives, for a handle in a copy of a function's steps, the same one in their first block.
	originals map[record.Ref]record.Ref
	// Counted has each launch compute every tensor that is held, as PyTorch's storages are.
	Counted bool
}

// A Step is an entry to be replayed.
type Step struct {
	record.Entry
	// Instead, if it is set, runs in the place of the entry's call, in its scopes. It is given the
	// arguments with handles for their refs, and returns the results.
	Instead func(args []any) []*dispatch.Handle
}

// Arg returns the argument of an op that has a name, or nil if it was not given.
func (s Step) Arg(name string) any {
	positional, named := splitKeywords(s.Args)
	if i := s.Op.Index(name); i >= 0 && i < len(positional) {
		return positional[i]
	}
	return named[name]
}

// IsProduct reports whether the step is an op that autocast narrows, such as a matrix product or a convolution.
func (s Step) IsProduct() bool { return s.Kind == record.Op && s.Op.Autocast == core.ToNarrow }

// SetArg replaces one of the arguments that an op was given.
func SetArg(op *core.Op, args []any, name string, value any) {
	positional, named := splitKeywords(args)
	if i := op.Index(name); i < len(positional) {
		args[i] = value
	} else {
		named[name] = value
	}
}

func splitKeywords(args []any) (positional []any, named core.Keywords) {
	if last := len(args) - 1; last >= 0 {
		if named, ok := args[last].(core.Keywords); ok {
			return args[:last], named
		}
	}
	return args, nil
}

// NewRef returns a ref that no step has used.
func (p *Program) NewRef() record.Ref {
	p.Refs++
	return record.Ref(p.Refs - 1)
}

// TakeFirstRows makes an older tensor smaller, in place. A view keeps its storage, which is the data that it is a part of.
func (p *Program) TakeFirstRows(index, rows int) {
	t := &p.Tensors[index]
	t.Type = ir.Type{DType: t.DType, Dims: append([]int{rows}, t.Dims[1:]...)}
	if len(t.Views) == 0 {
		p.Storages[t.Storage].Type = t.Type
	} else {
		t.Views = append(slices.Clip(t.Views), core.View{Op: "slice.Tensor", Args: []any{0, 0, rows, 1}})
	}
}

var freeSite = &record.Site{Kind: record.Free}

// Free returns a step that frees a handle.
func Free(ref record.Ref) Step { return Step{Entry: record.Entry{Site: freeSite, Args: []any{ref}}} }

// A loader turns entries into steps.
type loader struct {
	Program
	// firsts has, for each function, the refs in its first block by those in its entries. It has nil for one
	// that was traced in this cell, where they are the same.
	firsts map[*record.Routine]map[record.Ref]record.Ref
	// beginnings gives the site at which the blocks of a compiled call begin.
	beginnings map[*record.Site]*record.Site
}

// Load decodes a recording.
func Load(r *dispatch.Recording) (Program, error) {
	l := loader{
		Program:    Program{Before: r.Before, Settings: r.Settings, Refs: r.Refs, Lost: r.Lost, Cut: r.Cut, originals: map[record.Ref]record.Ref{}},
		firsts:     map[*record.Routine]map[record.Ref]record.Ref{},
		beginnings: map[*record.Site]*record.Site{},
	}
	for _, e := range r.Entries(record.Position{}) {
		if len(l.Steps) >= maxSteps {
			l.Cut = true
			break
		}
		switch e.Kind {
		case record.CallCompiled:
			l.expand(e)
			continue
		case record.BeginCompiled:
			l.firsts[e.Args[0].(*record.Routine)] = nil
			l.beginnings[e.Site] = e.Site
		}
		l.Steps = append(l.Steps, Step{Entry: e})
	}
	err := l.CloseBlocks()
	return l.Program, err
}

// beginningOf returns the site of a compiled call's block, which is that of a traced call from the same place.
func (l *loader) beginningOf(call *record.Site) *record.Site {
	if l.beginnings[call] != nil {
		return l.beginnings[call]
	}
	site := *call
	site.Kind = record.BeginCompiled
	found := &site
	for _, known := range l.beginnings {
		if *known == site {
			found = known
		}
	}
	l.beginnings[call] = found
	return found
}

// expand adds a block for a compiled call, with new refs for the handles that its function makes.
func (l *loader) expand(call record.Entry) {
	routine := call.Args[0].(*record.Routine)
	made, captured := map[record.Ref]record.Ref{}, map[record.Ref]any{}
	for i, handle := range call.Args[2].([]any) {
		captured[routine.Captured[i]] = handle
	}
	rename := func(ref record.Ref) any {
		if now, own := made[ref]; own {
			return now
		}
		return captured[ref]
	}
	first, firstRef := len(l.Steps), record.Ref(l.Refs)
	for _, e := range routine.Entries {
		copied := record.Entry{Site: e.Site, Args: record.MapRefs(e.Args, rename), Calls: call.Calls}
		for _, ref := range e.Results {
			made[ref] = l.NewRef()
			copied.Results = append(copied.Results, made[ref])
		}
		l.Steps = append(l.Steps, Step{Entry: copied})
	}
	begin, end := &l.Steps[first], &l.Steps[len(l.Steps)-1]
	begin.Site, begin.Args, end.Results = l.beginningOf(call.Site), call.Args[:2], call.Results
	// The cell has no handle to what the function is given or returns, should the replay have to run it.
	for _, ref := range slices.Concat(begin.Results, end.Operands()) {
		if ref >= firstRef {
			l.Steps = append(l.Steps, Free(ref))
		}
	}
	l.noteOriginals(routine, made)
}

func (l *loader) noteOriginals(routine *record.Routine, made map[record.Ref]record.Ref) {
	firsts, seen := l.firsts[routine]
	if !seen {
		l.firsts[routine] = made
		return
	}
	for ref, now := range made {
		if firsts != nil {
			ref = firsts[ref]
		}
		l.originals[now] = ref
	}
}

var errInterleaved = errors.New("several goroutines were in optimisers' steps, or in compiled or checkpointed functions, at once")

// CloseBlocks ends the blocks that are open after the last step.
func (p *Program) CloseBlocks() error {
	var open []record.Kind
	for _, s := range p.Steps {
		switch {
		case s.Kind.Begins():
			open = append(open, s.Kind.End())
		case !s.Kind.Ends():
		case len(open) == 0 || open[len(open)-1] != s.Kind:
			return errInterleaved
		default:
			open = open[:len(open)-1]
		}
	}
	p.Steps = slices.Clip(p.Steps)
	for _, kind := range slices.Backward(open) {
		p.Steps = append(p.Steps, Step{Entry: record.Entry{Site: &record.Site{Kind: kind}}})
	}
	return nil
}
