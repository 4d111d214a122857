// Package translate turns checked syntax into package code's instructions. It settles
// what Go leaves implicit: the order of evaluation, conversions, paths through embedded
// fields, and the type arguments of an instance.
package translate

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// A translator writes one declared function with those inside it, or a unit's top level.
type translator struct {
	*check.Unit
	reify.Instance
	vars map[*types.Var]*code.Var
	// prepared holds the expressions whose calls have been made, and results what those gave.
	prepared map[ast.Expr]bool
	results  map[ast.Expr][]code.Value

	// f is being written. It is fn's code, or the body of a loop over a function inside that.
	f   *code.Func
	fn  *function
	pos source.Pos
}

// A function is the state of a declaration or a literal.
type function struct {
	// results is set if they need variables, and exit is then where those are returned.
	results []*code.Var
	types   []types.Type
	exit    *code.Label
	// frame is set if it defers calls.
	frame  *code.Var
	labels map[string]*code.Label
	// loops holds the statements that a break could leave, innermost last.
	loops []*loop
}

func newTranslator(library *check.Library, u *check.Unit) *translator {
	return &translator{
		Unit: u, Instance: reify.Instance{Library: library, Pkg: u.Package},
		vars: map[*types.Var]*code.Var{}, prepared: map[ast.Expr]bool{}, results: map[ast.Expr][]code.Value{},
	}
}

// Function translates a declaration, for these type arguments if it is generic.
func Function(library *check.Library, f *check.Func, typeArgs []types.Type) *code.Func {
	t := newTranslator(library, f.Unit)
	t.Args, t.Declared, t.Body = typeArgs, f.Obj.Signature(), f.Decl.Body
	t.at(f.Decl.Pos())
	return t.function(f.Params, f.Results, f.Decl.Body, f.Decl.Recv != nil && t.isModule(f))
}

// isModule reports whether a method is one of a model's: it makes a tensor from
// another, and its receiver has parts.
func (t *translator) isModule(method *check.Func) bool {
	isTensor := func(v *types.Var) bool { return code.IsTensor(t.Actual(v.Type())) }
	receiver := t.Actual(method.Params[0].Type())
	if pointer, ok := receiver.(*types.Pointer); ok {
		receiver = pointer.Elem()
	}
	return (code.Is[*types.Struct](receiver) || code.Is[*types.Slice](receiver)) &&
		slices.ContainsFunc(method.Params, isTensor) && slices.ContainsFunc(method.Results, isTensor)
}

// TypeOf returns an expression's type in the instance that is being written.
func (t *translator) TypeOf(e ast.Expr) types.Type { return t.Actual(t.Info.TypeOf(e)) }

// at sets the line of the instructions that follow.
func (t *translator) at(pos token.Pos) {
	if !t.Hidden && pos.IsValid() {
		t.pos = t.Pos(pos)
	}
}

func (t *translator) emit(in *code.Instr) *code.Instr {
	in.Pos, t.f.Body = t.pos, append(t.f.Body, in)
	return in
}

// do emits an instruction that has no output.
func (t *translator) do(op code.Op, in ...code.Value) *code.Instr {
	return t.emit(&code.Instr{Op: op, In: in})
}

// compute gives an instruction one output, emits it, and returns that.
func (t *translator) compute(typ types.Type, in *code.Instr) *code.Var {
	return t.computeAll([]types.Type{typ}, in)[0].(*code.Var)
}

func (t *translator) computeAll(results []types.Type, in *code.Instr) (values []code.Value) {
	for _, typ := range results {
		v := t.f.Temp(types.Default(typ))
		in.Out, values = append(in.Out, v), append(values, v)
	}
	t.emit(in)
	return values
}

func op(op code.Op, in ...code.Value) *code.Instr { return &code.Instr{Op: op, In: in} }

func (t *translator) move(to *code.Var, from code.Value) {
	t.do(code.Move, from).Out = []*code.Var{to}
}

func (t *translator) newLabel() *code.Label { return &code.Label{Owner: t.f} }
func (t *translator) place(l *code.Label)   { l.Owner, t.do(code.Place).Label = t.f, l }
func (t *translator) jump(l *code.Label)    { t.do(code.Jump).Label = l }

// jumpIf jumps if a boolean has the given value.
func (t *translator) jumpIf(b code.Value, value bool, to *code.Label) {
	t.emit(&code.Instr{Op: code.If, In: []code.Value{b}, Variant: !value, Label: to})
}

func zero(typ types.Type) *code.Const { return &code.Const{T: typ} }

// variable returns the Var for a local, which is new to f if it has none.
func (t *translator) variable(v *types.Var) *code.Var {
	if t.vars[v] == nil {
		t.vars[v] = &code.Var{T: t.Actual(v.Type()), Owner: t.f, Named: true}
	}
	return t.vars[v]
}

func (t *translator) declare(v *code.Var, value code.Value) {
	t.do(code.Declare, value).Out = []*code.Var{v}
}

// inside writes another function, and then goes back to the one that was being written.
func (t *translator) inside(f *code.Func, fn *function, write func()) *code.Func {
	outerCode, outer, pos := t.f, t.fn, t.pos
	t.f, t.fn = f, fn
	write()
	t.f, t.fn, t.pos = outerCode, outer, pos
	return f
}

func (t *translator) function(params, results []*types.Var, body *ast.BlockStmt, ofModule bool) *code.Func {
	fn := &function{labels: map[string]*code.Label{}}
	for _, v := range results {
		fn.types = append(fn.types, t.Actual(v.Type()))
	}
	return t.inside(&code.Func{Results: fn.types}, fn, func() {
		for _, v := range params {
			t.f.Params = append(t.f.Params, t.variable(v))
		}
		named, defers := len(results) > 0 && results[0].Name() != "", contains(body, is[*ast.DeferStmt])
		var returned, pointers []code.Value
		if named || contains(body, t.isIteration) {
			fn.exit = t.newLabel()
			for _, v := range results {
				fn.results, returned = append(fn.results, t.variable(v)), append(returned, t.variable(v))
				t.declare(t.variable(v), zero(t.variable(v).T))
			}
		}
		if defers || ofModule {
			// Deferred calls can change named results, so those are read once they have run.
			for i := 0; defers && named && i < len(results); i++ {
				pointers, returned[i] = append(pointers, t.address(operand{base: fn.results[i]})), zero(fn.types[i])
			}
			fn.frame = t.compute(code.Opaque, op(code.Frame, pointers...))
		}
		if ofModule {
			input := t.f.Params[slices.IndexFunc(t.f.Params, func(v *code.Var) bool { return code.IsTensor(v.T) })]
			enter := op(code.Enter, fn.frame, t.conversion(t.f.Params[0], code.Any), input)
			enter.Lent = true
			t.emit(enter)
		}
		t.block(body.List)
		if fn.exit != nil {
			t.place(fn.exit)
		}
		if fn.exit != nil || len(results) == 0 {
			t.do(code.Return, returned...)
		}
	})
}

// wrapper returns a function of type sig that passes its parameters to write, and returns
// what that does.
func (t *translator) wrapper(sig *types.Signature, write func(params []code.Value) []code.Value) code.Value {
	f := &code.Func{Results: code.TupleTypes(sig.Results()), Wrapper: true}
	t.inside(f, &function{}, func() { t.do(code.Return, write(t.parameters(sig))...) })
	return t.compute(sig, &code.Instr{Op: code.Closure, Func: f})
}

// parameters gives those of sig to a function that is being written without a declaration.
func (t *translator) parameters(sig *types.Signature) (params []code.Value) {
	for v := range sig.Params().Variables() {
		param := &code.Var{T: v.Type(), Owner: t.f, Named: true}
		t.f.Params, params = append(t.f.Params, param), append(params, param)
	}
	return params
}

// contains reports whether a node, outside any function literal, has a part that satisfies f.
func contains(root ast.Node, f func(ast.Node) bool) (found bool) {
	ast.Inspect(root, func(n ast.Node) bool {
		found = found || n != nil && f(n)
		return !found && !is[*ast.FuncLit](n)
	})
	return found
}

func is[T ast.Node](n ast.Node) bool {
	_, ok := n.(T)
	return ok
}
