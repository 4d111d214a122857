package translate

import (
	"go/ast"
	"go/token"
	"go/types"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// target translates the left side of an assignment. With fixed set, its pointers and indices
// are read now, before any of the statement's stores.
func (t *translator) target(e ast.Expr, fixed bool) operand {
	if id, ok := ast.Unparen(e).(*ast.Ident); ok && id.Name == "_" {
		return operand{}
	} else if ok {
		x := t.object(t.ObjectOf(id).(*types.Var))
		x.declares = t.Defs[id] != nil
		return x
	}
	x := t.operand(e)
	if fixed && (x.key != nil || code.Indirect(x.base.Type(), x.path)) {
		x.base = t.hold(x.base)
	}
	if fixed && x.key != nil {
		x.key = t.hold(x.key)
	}
	for i := 0; fixed && i < len(x.indices); i++ {
		x.indices[i] = t.hold(x.indices[i])
	}
	return x
}

// assign evaluates all of the right side before it stores any of it.
func (t *translator) assign(targets, sources []operand) {
	values := make([]code.Value, len(targets))
	for i, x := range targets {
		values[i] = t.value(sources[i])
		if x.base != nil {
			values[i] = t.conversion(values[i], x.typ())
		}
		if len(targets) > 1 {
			values[i] = t.hold(values[i])
		}
	}
	for i, x := range targets {
		if x.base != nil {
			t.store(x, values[i])
		}
	}
}

func (t *translator) targets(left []ast.Expr) []operand {
	targets := make([]operand, len(left))
	for i, e := range left {
		if e != nil {
			targets[i] = t.target(e, len(left) > 1)
		}
	}
	return targets
}

func (t *translator) assignStmt(left, right []ast.Expr) {
	t.prepare(left...)
	t.prepare(right...)
	t.assign(t.targets(left), t.values(right...))
}

// receiveInto sets the variables of a range or select clause, some of which may be nil.
func (t *translator) receiveInto(left []ast.Expr, values ...operand) {
	for len(left) > 0 && (left[len(left)-1] == nil || len(left) > len(values)) {
		left = left[:len(left)-1]
	}
	t.prepare(left...)
	t.assign(t.targets(left), values)
}

// update writes x op= y, where a nil y is 1.
func (t *translator) update(x ast.Expr, operator token.Token, y ast.Expr) {
	t.prepare(x, y)
	target := t.target(x, false)
	var by code.Value = &code.Const{T: target.typ(), Value: code.Integer(1).Value}
	if y != nil {
		by = t.expr(y)
	}
	t.store(target, t.binary(t.value(target), operator, by, target.typ()))
}

func (t *translator) declStmt(d *ast.GenDecl) {
	for _, spec := range d.Specs {
		spec, ok := spec.(*ast.ValueSpec)
		if !ok || d.Tok == token.CONST { // every use of a constant is folded
			continue
		}
		var names []ast.Expr
		for _, name := range spec.Names {
			names = append(names, name)
			if x := t.target(name, false); len(spec.Values) == 0 && x.base != nil {
				t.store(x, zero(x.typ()))
			}
		}
		if len(spec.Values) > 0 {
			t.assignStmt(names, spec.Values)
		}
	}
}
