package translate

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
)

// expr evaluates an expression of one value.
func (t *translator) expr(e ast.Expr) code.Value { return t.value(t.operand(e)) }

// typed evaluates an expression that is assigned to a type.
func (t *translator) typed(e ast.Expr, to types.Type) code.Value { return t.conversion(t.expr(e), to) }

func (t *translator) operand(e ast.Expr) operand {
	t.prepare(e)
	typ := types.Default(t.TypeOf(e))
	if results, ok := t.results[e]; ok {
		return operand{base: results[0]}
	} else if tv := t.Types[e]; tv.Value != nil || tv.IsNil() {
		return operand{base: &code.Const{T: typ, Value: tv.Value}}
	}
	id := check.Named(e)
	if f, ok := t.Uses[id].(*types.Func); ok && f.Signature().Recv() == nil {
		return operand{base: &code.Callee{Obj: f, T: typ.(*types.Signature), TypeArgs: t.All(t.Instances[id].TypeArgs)}}
	} else if ok { // A generic method gets its type arguments from the checker, as a function does.
		e = withoutTypeArguments(e)
	}
	switch e := e.(type) {
	case *ast.Ident:
		return t.object(t.ObjectOf(e).(*types.Var))
	case *ast.ParenExpr:
		return t.operand(e.X)
	case *ast.SelectorExpr:
		return t.selector(e)
	case *ast.StarExpr:
		return t.through(t.operand(e.X))
	case *ast.IndexExpr:
		x := t.operand(e.X)
		if m, ok := x.typ().Underlying().(*types.Map); ok {
			return operand{base: t.value(x), key: t.typed(e.Index, m.Key())}
		}
		defer t.at(e.Lbrack)
		return t.element(x, t.expr(e.Index))
	case *ast.FuncLit:
		sig := t.Info.TypeOf(e).(*types.Signature)
		f := t.function(slices.Collect(sig.Params().Variables()), slices.Collect(sig.Results().Variables()), e.Body, false)
		return operand{base: t.compute(typ, &code.Instr{Op: code.Closure, Func: f, Dependencies: t.OfLiteral(e)})}
	case *ast.CompositeLit:
		return operand{base: t.composite(e, typ)}
	case *ast.CallExpr:
		return operand{base: t.hold(t.conversion(t.expr(e.Args[0]), typ))}
	case *ast.UnaryExpr:
		return operand{base: t.unary(e, typ)}
	}
	binary := e.(*ast.BinaryExpr)
	x, y := t.expr(binary.X), t.expr(binary.Y)
	t.at(binary.OpPos)
	return operand{base: t.binary(x, binary.Op, y, typ)}
}

func (t *translator) unary(e *ast.UnaryExpr, typ types.Type) code.Value {
	literal, isLiteral := ast.Unparen(e.X).(*ast.CompositeLit)
	switch {
	case e.Op == token.AND && isLiteral:
		return t.composite(literal, typ)
	case e.Op == token.AND:
		return t.address(t.operand(e.X))
	case e.Op == token.ADD:
		return t.hold(t.expr(e.X))
	}
	return t.compute(typ, &code.Instr{Op: code.Unary, Token: e.Op, In: []code.Value{t.expr(e.X)}})
}

func isNil(v code.Value) bool { return v.Type() == types.Typ[types.UntypedNil] }

func (t *translator) binary(x code.Value, operator token.Token, y code.Value, typ types.Type) code.Value {
	switch {
	case operator == token.SHL || operator == token.SHR:
		if count, ok := y.(*code.Const); ok {
			y = &code.Const{T: types.Typ[types.Uint64], Value: count.Value}
		}
	case isNil(x):
		x, y = y, zero(y.Type())
	case isNil(y) || types.AssignableTo(y.Type(), x.Type()) || types.IsInterface(x.Type()) && !types.IsInterface(y.Type()):
		y = t.conversion(y, x.Type())
	default:
		x = t.conversion(x, y.Type())
	}
	return t.compute(typ, &code.Instr{Op: code.Binary, Token: operator, In: []code.Value{x, y}})
}

// conversion makes a conversion, or what an assignment does implicitly.
func (t *translator) conversion(v code.Value, to types.Type) code.Value {
	c, isConst := v.(*code.Const)
	switch {
	case isNil(v):
		return zero(to)
	case types.Identical(v.Type(), to):
		return v
	case types.IsInterface(to):
		return t.compute(to, op(code.Box, v))
	case isConst && c.Value != nil && code.Has(to, types.IsNumeric) && (!code.Has(to, types.IsInteger) || constant.ToInt(c.Value).Kind() == constant.Int):
		return &code.Const{T: to, Value: c.Value}
	}
	return t.compute(to, op(code.Convert, v))
}

func (t *translator) slice(e *ast.SliceExpr) code.Value {
	t.prepare(e.X, e.Low, e.High, e.Max)
	x, in := t.operand(e.X), op(code.Slice, nil)
	if code.Is[*types.Array](x.typ()) {
		in.In[0] = t.address(x)
	} else {
		in.In[0] = t.value(x)
	}
	for i, bound := range []ast.Expr{e.Low, e.High, e.Max} {
		if bound != nil {
			wide := code.Int
			if code.Has(t.TypeOf(bound), types.IsUnsigned) {
				wide = types.Typ[types.Uint64]
			}
			in.In, in.Keys = append(in.In, t.typed(bound, wide)), append(in.Keys, i)
		}
	}
	t.at(e.Lbrack)
	return t.compute(t.TypeOf(e), in)
}

func (t *translator) receive(channel code.Value) (value, ok code.Value) {
	element := channel.Type().Underlying().(*types.Chan).Elem()
	results := t.computeAll([]types.Type{code.Int, code.Bool, element}, &code.Instr{Op: code.Select, In: []code.Value{channel}, Keys: []int{code.Receive}})
	return results[2], results[1]
}
