package translate

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

func (t *translator) selector(e *ast.SelectorExpr) operand {
	s := t.Selections[e]
	if s == nil {
		return t.object(t.Uses[e.Sel].(*types.Var))
	}
	if s.Kind() == types.MethodExpr {
		return operand{base: t.methodExpr(e)}
	}
	x := t.operand(e.X)
	t.at(e.Sel.Pos())
	if s.Kind() == types.MethodVal {
		method, receiver := t.method(x, e.Sel)
		bind := &code.Instr{Op: code.Bind, In: []code.Value{method, receiver}, Dependencies: t.OfMethodValue(e)}
		return operand{base: t.compute(t.TypeOf(e), bind)}
	}
	for _, i := range s.Index() {
		x = t.field(x, i)
	}
	return x
}

// method resolves x.M, for the type that x has in this instance.
func (t *translator) method(x operand, name *ast.Ident) (*code.Callee, code.Value) {
	member := t.Uses[name]
	found, path, _ := types.LookupFieldOrMethod(x.typ(), true, member.Pkg(), member.Name())
	for _, i := range path[:len(path)-1] {
		x = t.field(x, i)
	}
	obj := found.(*types.Func)
	var receiver code.Value
	switch {
	case types.IsInterface(x.typ()):
		receiver = t.value(x)
	case !code.Is[*types.Pointer](obj.Signature().Recv().Type()):
		receiver = t.value(t.through(x))
	case code.Is[*types.Pointer](x.typ()):
		receiver = t.value(x)
	default:
		receiver = t.address(x)
	}
	return t.methodCallee(receiver.Type(), obj, name), receiver
}

// methodExpr returns the function T.M.
func (t *translator) methodExpr(e *ast.SelectorExpr) code.Value {
	sig, member := t.TypeOf(e).(*types.Signature), t.Uses[e.Sel]
	recv := sig.Params().At(0).Type()
	found, path, _ := types.LookupFieldOrMethod(recv, false, member.Pkg(), member.Name())
	if obj := found.(*types.Func); len(path) == 1 && (types.IsInterface(recv) || code.Is[*types.Pointer](recv) == code.Is[*types.Pointer](obj.Signature().Recv().Type())) {
		method := t.methodCallee(recv, obj, e.Sel)
		method.T = sig
		return method
	}
	return t.wrapper(sig, func(params []code.Value) []code.Value {
		method, receiver := t.method(operand{base: params[0]}, e.Sel)
		return t.computeAll(code.TupleTypes(sig.Results()), op(code.Call, append([]code.Value{method, receiver}, params[1:]...)...))
	})
}

func (t *translator) call(e *ast.CallExpr) []code.Value {
	t.prepare(e.Fun)
	t.prepare(e.Args...)
	if t.Types[e.Fun].IsBuiltin() {
		return t.builtin(e, t.builtinArgs(e))
	}
	in := op(code.Call)
	t.fill(in, e)
	return t.computeAll(code.TupleTypes(t.TypeOf(e.Fun).Underlying().(*types.Signature).Results()), in)
}

// callsAtOnce lists the functions of gotpu's that call their last argument and do not keep it.
var callsAtOnce = []string{"Autocast", "NoGrad", "Scope", "Try", "WithCompilerOptions", "WithPrecision"}

// fill adds the function and the arguments of a call to an instruction's inputs.
func (t *translator) fill(in *code.Instr, e *ast.CallExpr) {
	// gotpu's functions keep no tensor that they are given, and nor do fmt's.
	f, now := t.Callee(e), in.Op == code.Call
	own := f != nil && f.Pkg() != nil && symbols.Own(f.Pkg().Path())
	lends := now && (own || f != nil && f.Pkg() != nil && f.Pkg().Path() == "fmt")
	transient := func(e ast.Expr) {
		if now && is[*ast.FuncLit](ast.Unparen(e)) {
			t.f.Body[len(t.f.Body)-1].Func.Transient = true
		}
	}
	if sel, ok := ast.Unparen(e.Fun).(*ast.SelectorExpr); ok && t.Selections[sel] != nil && t.Selections[sel].Kind() == types.MethodVal {
		x := t.operand(sel.X)
		t.at(sel.Sel.Pos())
		method, receiver := t.method(x, sel.Sel)
		in.In = append(in.In, method, receiver)
		if !now && types.IsInterface(receiver.Type()) { // a nil one panics at once
			in.In = append(in.In[:len(in.In)-2], t.compute(t.TypeOf(sel), op(code.Bind, method, receiver)))
		}
	} else {
		in.In = append(in.In, t.expr(e.Fun))
		transient(e.Fun)
	}
	sig, args := t.TypeOf(e.Fun).Underlying().(*types.Signature), t.values(e.Args...)
	if own && slices.Contains(callsAtOnce, f.Name()) {
		transient(e.Args[len(e.Args)-1])
	}
	pass := func(x operand, to types.Type, packed bool) code.Value {
		if v := t.value(x); lends && (packed || types.IsInterface(to)) {
			return t.lend(in, v, to)
		} else {
			return t.conversion(v, to)
		}
	}
	for i := range sig.Params().Len() {
		to := sig.Params().At(i).Type()
		switch {
		case !sig.Variadic() || i < sig.Params().Len()-1 || e.Ellipsis.IsValid():
			in.In = append(in.In, pass(args[i], to, false))
		case len(args) == i:
			in.In = append(in.In, zero(to))
		default:
			var parts []part
			for key, x := range args[i:] {
				parts = append(parts, part{key, func() code.Value { return pass(x, to.Underlying().(*types.Slice).Elem(), true) }})
			}
			in.In = append(in.In, t.literal(to, len(parts), parts, lends))
		}
	}
	t.at(e.Lparen)
}

// lend converts a value for an instruction that will not keep it.
func (t *translator) lend(user *code.Instr, v code.Value, to types.Type) code.Value {
	if code.IsTensor(v.Type()) {
		v = t.hold(v)
	}
	converted := t.conversion(v, to)
	if variable, ok := v.(*code.Var); ok && code.IsTensor(v.Type()) {
		user.Alive = append(user.Alive, variable)
		if converted != v {
			t.f.Body[len(t.f.Body)-1].Lent = true
		}
	}
	return converted
}

// postpone finishes a go or defer statement, whose function and arguments are worked out now.
func (t *translator) postpone(in *code.Instr, e *ast.CallExpr) {
	t.prepare(e.Fun)
	t.prepare(e.Args...)
	if !t.Types[e.Fun].IsBuiltin() {
		t.fill(in, e)
		t.emit(in)
		return
	}
	args := t.builtinArgs(e)
	in.In = append(in.In, t.wrapper(code.Signature(code.Types(args), nil), func(params []code.Value) []code.Value {
		t.builtin(e, params)
		if t.builtinName(e) == "recover" {
			t.f.Body[len(t.f.Body)-1].Variant = true
		}
		return nil
	}))
	in.In = append(in.In, args...)
	t.emit(in)
}
