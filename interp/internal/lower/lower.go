// Package lower turns a function's instructions into the small part of Go that yaegi gets
// right: flat functions of assignments, calls and gotos, on types without methods.
package lower

import (
	"go/types"
	"reflect"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// Twins gives the type that yaegi has for one of Go's.
type Twins func(types.Type) reflect.Type

// A pass rewrites a function, and those inside it.
type pass struct {
	name string
	run  func(*code.Func, Twins)
}

var passes = []pass{
	// This makes closures, and variables that they capture, so it comes first.
	{"iterators", each(expandIterations)},
	// After this, a variable belongs to one function and has no address.
	{"closures", moveVariablesToHeap},
	// This follows the user's own operations, before checks split them up.
	{"tensors", each(countReferences)},
	{"checks", each(addChecks)},
	// This takes over paths whose indices are already checked.
	{"hooks", each(chooseHooks)},
	// Only now is it known which instructions can fail.
	{"marks", each(addMarks)},
	{"branches", each(fuseBranches)},
	// This gives a variable several meanings, so it comes last.
	{"slots", each(shareSlots)},
}

// Lower runs the passes. With verify set, it panics if one leaves a function malformed.
func Lower(f *code.Func, twins Twins, verify bool) {
	for i, p := range passes {
		p.run(f, twins)
		if verify {
			f.Walk(func(f *code.Func) { check(f, twins, i) })
		}
	}
}

// A rewriter builds a function's body anew.
type rewriter struct {
	*code.Func
	twin Twins
	// old is the body as it was, and current is the instruction of it that is being rewritten.
	old     []*code.Instr
	current *code.Instr
}

func each(run func(*rewriter)) func(*code.Func, Twins) {
	return func(f *code.Func, twins Twins) {
		f.Walk(func(f *code.Func) {
			r := &rewriter{Func: f, twin: twins, old: f.Body, current: new(code.Instr)}
			f.Body = make([]*code.Instr, 0, len(r.old)+4)
			run(r)
		})
	}
}

// all yields the old instructions, which the caller is to emit or replace.
func (r *rewriter) all(yield func(int, *code.Instr) bool) {
	for i, in := range r.old {
		r.current = in
		if !yield(i, in) {
			return
		}
	}
}

func (r *rewriter) emit(in *code.Instr) *code.Instr {
	in.Pos, r.Body = r.current.Pos, append(r.Body, in)
	return in
}

func (r *rewriter) do(op code.Op, in ...code.Value) *code.Instr {
	return r.emit(&code.Instr{Op: op, In: in})
}

func (r *rewriter) compute(t types.Type, op code.Op, in ...code.Value) *code.Var {
	v := r.Temp(t)
	r.do(op, in...).Out = []*code.Var{v}
	return v
}

func (r *rewriter) move(to *code.Var, from code.Value) { r.do(code.Move, from).Out = []*code.Var{to} }

func (r *rewriter) place(l *code.Label) { r.do(code.Place).Label = l }

func deref(pointer code.Value) []code.Step {
	return []code.Step{{Kind: code.Deref, T: pointer.Type().Underlying().(*types.Pointer).Elem()}}
}

func (r *rewriter) load(pointer code.Value) *code.Var {
	v := r.compute(deref(pointer)[0].T, code.Load, pointer)
	r.Body[len(r.Body)-1].Path = deref(pointer)
	return v
}

func (r *rewriter) store(pointer, value code.Value) {
	r.do(code.Store, pointer, value).Path = deref(pointer)
}

// variables yields those that an instruction reads.
func variables(in *code.Instr) func(func(*code.Var) bool) {
	return func(yield func(*code.Var) bool) {
		for _, value := range in.In {
			if v, ok := value.(*code.Var); ok && !yield(v) {
				return
			}
		}
		for _, v := range in.Alive {
			if !yield(v) {
				return
			}
		}
	}
}

func isZero(v code.Value) bool {
	c, ok := v.(*code.Const)
	return ok && c.Value == nil
}

func isVar(v code.Value) bool {
	_, ok := v.(*code.Var)
	return ok
}

// places gives the index of each label.
func places(body []*code.Instr) map[*code.Label]int {
	found := map[*code.Label]int{}
	for i, in := range body {
		if in.Op == code.Place {
			found[in.Label] = i
		}
	}
	return found
}

func jumps(in *code.Instr) bool { return in.Op == code.Jump || in.Op == code.If }
