package translate

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
)

// An operand is a value, a part of one, or a map's element, which has yet to be read or
// written. The zero operand is the blank identifier.
type operand struct {
	base    code.Value
	path    []code.Step
	indices []code.Value
	// key is set if base is a map.
	key code.Value
	// declares is set for a new local variable.
	declares bool
}

func (x operand) typ() types.Type {
	switch {
	case x.key != nil:
		return x.base.Type().Underlying().(*types.Map).Elem()
	case len(x.path) > 0:
		return x.path[len(x.path)-1].T
	}
	return x.base.Type()
}

func (x operand) access(op code.Op, more ...code.Value) *code.Instr {
	return &code.Instr{Op: op, In: slices.Concat([]code.Value{x.base}, x.indices, more), Path: x.path}
}

// value reads an operand. A variable is not copied, so it is read when the value is used.
func (t *translator) value(x operand) code.Value {
	switch {
	case x.key != nil:
		return t.compute(x.typ(), op(code.Lookup, x.base, x.key))
	case len(x.path) > 0:
		return t.compute(x.typ(), x.access(code.Load))
	}
	return x.base
}

// hold returns a value that no later assignment can change.
func (t *translator) hold(v code.Value) code.Value {
	if variable, ok := v.(*code.Var); ok && variable.Named {
		return t.compute(v.Type(), op(code.Move, v))
	}
	return v
}

// store takes a value of the operand's type.
func (t *translator) store(x operand, v code.Value) {
	switch {
	case x.key != nil:
		t.do(code.Update, x.base, x.key, v)
	case len(x.path) > 0:
		t.emit(x.access(code.Store, v))
	case x.declares:
		t.declare(x.base.(*code.Var), v)
	default:
		t.move(x.base.(*code.Var), v)
	}
}

func (t *translator) address(x operand) code.Value {
	if g, ok := x.base.(*code.Global); ok && g.Entity != nil {
		g.Entity.Captured = true
	}
	return t.compute(types.NewPointer(x.typ()), x.access(code.Addr))
}

// step goes on from an operand. It reads what is there first, if the step leaves that memory.
func (t *translator) step(x operand, s code.Step, index ...code.Value) operand {
	if x.key != nil || code.Indirect(x.typ(), []code.Step{s}) {
		x = operand{base: t.value(x)}
	}
	return operand{base: x.base, path: append(slices.Clip(x.path), s), indices: append(slices.Clip(x.indices), index...)}
}

// through follows a pointer, if x is one.
func (t *translator) through(x operand) operand {
	if p, ok := x.typ().Underlying().(*types.Pointer); ok {
		return t.step(x, code.Step{Kind: code.Deref, T: p.Elem()})
	}
	return x
}

func (t *translator) field(x operand, i int) operand {
	x = t.through(x)
	return t.step(x, code.Step{Kind: code.Field, Field: i, T: x.typ().Underlying().(*types.Struct).Field(i).Type()})
}

func (t *translator) element(x operand, index code.Value) operand {
	x = t.through(x)
	var element types.Type = types.Typ[types.Byte]
	if container, ok := x.typ().Underlying().(interface{ Elem() types.Type }); ok {
		element = container.Elem()
	}
	return t.step(x, code.Step{Kind: code.Index, T: element, Unsigned: code.Has(index.Type(), types.IsUnsigned)}, t.conversion(index, code.Int))
}

// object returns the operand for a variable.
func (t *translator) object(v *types.Var) operand {
	e := check.EntityOf(v)
	if e == nil && (v.Pkg() == nil || v.Parent() != v.Pkg().Scope()) {
		return operand{base: t.variable(v)}
	}
	return t.through(operand{base: &code.Global{Obj: v, Entity: e}})
}

// prepare runs the calls, receives and logical operators inside expressions, from left to
// right. What remains only reads variables, and is evaluated afterwards. The language
// leaves that order open, and this is the one that Go's compiler takes.
func (t *translator) prepare(exprs ...ast.Expr) {
	for _, e := range exprs {
		if e == nil {
			continue
		}
		ast.Inspect(e, func(n ast.Node) bool {
			e, ok := n.(ast.Expr)
			if !ok || t.prepared[e] || t.Types[e].Value != nil || t.Types[e].IsType() || is[*ast.FuncLit](e) {
				return false
			}
			t.prepared[e] = true
			if t.acts(e) {
				t.results[e] = t.act(e)
				return false
			}
			return true
		})
	}
}

func (t *translator) acts(e ast.Expr) bool {
	switch e := e.(type) {
	case *ast.CallExpr:
		return !t.Types[e.Fun].IsType()
	case *ast.UnaryExpr:
		return e.Op == token.ARROW
	case *ast.BinaryExpr:
		return e.Op == token.LAND || e.Op == token.LOR
	}
	return is[*ast.SliceExpr](e) || is[*ast.TypeAssertExpr](e)
}

func (t *translator) act(e ast.Expr) []code.Value {
	results := code.TupleTypes(t.TypeOf(e))
	switch e := e.(type) {
	case *ast.CallExpr:
		return t.call(e)
	case *ast.UnaryExpr:
		value, ok := t.receive(t.expr(e.X))
		return []code.Value{value, ok}[:len(results)]
	case *ast.SliceExpr:
		return []code.Value{t.slice(e)}
	case *ast.TypeAssertExpr:
		x := t.expr(e.X)
		t.at(e.Lparen)
		return t.computeAll(results, op(code.Assert, x))
	}
	// It is named, since it is assigned twice and cannot stand for one value.
	logical, result, end := e.(*ast.BinaryExpr), &code.Var{T: types.Default(results[0]), Owner: t.f, Named: true}, t.newLabel()
	t.move(result, t.typed(logical.X, result.T))
	t.jumpIf(result, logical.Op == token.LOR, end)
	t.move(result, t.typed(logical.Y, result.T))
	t.place(end)
	return []code.Value{result}
}

// values translates a list of expressions, or one that has several values.
func (t *translator) values(exprs ...ast.Expr) (all []operand) {
	t.prepare(exprs...)
	if len(exprs) == 1 {
		e := ast.Unparen(exprs[0])
		results, ok := t.results[e]
		if tuple, several := t.TypeOf(e).(*types.Tuple); several && !ok { // v, ok = m[k]
			x := t.operand(e)
			results, ok = t.computeAll(code.TupleTypes(tuple), op(code.Lookup, x.base, x.key)), true
		}
		for _, v := range results {
			all = append(all, operand{base: v})
		}
		if ok {
			return all
		}
	}
	for _, e := range exprs {
		all = append(all, t.operand(e))
	}
	return all
}
