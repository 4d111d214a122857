package translate

import (
	"go/ast"
	"go/token"
	"go/types"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// cases writes a statement with clauses. Choose jumps to the label of the clause to run, or
// to the one that it is given after those, and body writes a clause.
func (t *translator) cases(label string, count int, choose func(starts []*code.Label), body func(i int)) {
	l := &loop{label: label}
	t.within(l, func() {
		starts := make([]*code.Label, count)
		for i := range starts {
			starts[i] = t.newLabel()
		}
		starts = append(starts, l.end)
		choose(starts)
		for i := range count {
			l.nextCase = starts[i+1]
			t.place(starts[i])
			body(i)
			t.jump(l.end)
		}
	})
}

// firstMatch has test jump to a clause if one of its expressions matches, and otherwise
// goes to the default.
func (t *translator) firstMatch(clauses []ast.Stmt, test func(e ast.Expr, clause int, to *code.Label)) func([]*code.Label) {
	return func(starts []*code.Label) {
		fallback := len(clauses)
		for i, clause := range clauses {
			list := clause.(*ast.CaseClause).List
			if list == nil {
				fallback = i
			}
			for _, e := range list {
				t.at(e.Pos())
				test(e, i, starts[i])
			}
		}
		t.jump(starts[fallback])
	}
}

func (t *translator) switchStmt(s *ast.SwitchStmt, label string) {
	t.stmt(s.Init)
	var tag code.Value
	if s.Tag != nil {
		tag = t.hold(t.expr(s.Tag))
	}
	t.cases(label, len(s.Body.List), t.firstMatch(s.Body.List, func(e ast.Expr, _ int, to *code.Label) {
		if tag != nil {
			t.jumpIf(t.binary(tag, token.EQL, t.expr(e), code.Bool), true, to)
		} else if types.IsInterface(t.TypeOf(e)) {
			t.jumpIf(t.binary(code.Boolean(true), token.EQL, t.expr(e), code.Bool), true, to)
		} else {
			t.condition(e, true, to)
		}
	}), func(i int) { t.block(s.Body.List[i].(*ast.CaseClause).Body) })
}

func (t *translator) typeSwitch(s *ast.TypeSwitchStmt, label string) {
	t.stmt(s.Init)
	var guard ast.Expr
	switch a := s.Assign.(type) {
	case *ast.AssignStmt:
		guard = a.Rhs[0]
	case *ast.ExprStmt:
		guard = a.X
	}
	subject, asserted := t.hold(t.expr(ast.Unparen(guard).(*ast.TypeAssertExpr).X)), map[int]code.Value{}
	t.cases(label, len(s.Body.List), t.firstMatch(s.Body.List, func(e ast.Expr, clause int, to *code.Label) {
		if t.Types[e].IsNil() {
			t.jumpIf(t.binary(subject, token.EQL, zero(subject.Type()), code.Bool), true, to)
			return
		}
		results := t.computeAll([]types.Type{t.TypeOf(e), code.Bool}, op(code.Assert, subject))
		asserted[clause] = results[0]
		t.jumpIf(results[1], true, to)
	}), func(i int) {
		clause := s.Body.List[i].(*ast.CaseClause)
		if v, ok := t.Implicits[clause].(*types.Var); ok && len(clause.List) == 1 && asserted[i] != nil {
			t.declare(t.variable(v), asserted[i])
		} else if ok {
			t.declare(t.variable(v), subject)
		}
		t.block(clause.Body)
	})
}

func (t *translator) selectStmt(s *ast.SelectStmt, label string) {
	in, outputs, received, pos := op(code.Select), []types.Type{code.Int, code.Bool}, map[int]int{}, t.pos
	for i, clause := range s.Body.List {
		var receive ast.Expr
		switch comm := clause.(*ast.CommClause).Comm.(type) {
		case nil:
			in.Keys = append(in.Keys, code.Otherwise)
		case *ast.SendStmt:
			in.In, in.Keys = append(in.In, t.send(comm)...), append(in.Keys, code.Send)
		case *ast.ExprStmt:
			receive = comm.X
		case *ast.AssignStmt:
			receive = comm.Rhs[0]
		}
		if receive != nil {
			channel := t.hold(t.expr(ast.Unparen(receive).(*ast.UnaryExpr).X))
			in.In, in.Keys = append(in.In, channel), append(in.Keys, code.Receive)
			received[i], outputs = len(outputs), append(outputs, channel.Type().Underlying().(*types.Chan).Elem())
		}
	}
	t.pos = pos
	results := t.computeAll(outputs, in)
	t.cases(label, len(s.Body.List), func(starts []*code.Label) {
		for i := 1; i < len(s.Body.List); i++ {
			t.jumpIf(t.binary(results[0], token.EQL, code.Integer(i), code.Bool), true, starts[i])
		}
	}, func(i int) {
		clause := s.Body.List[i].(*ast.CommClause)
		if a, ok := clause.Comm.(*ast.AssignStmt); ok {
			t.receiveInto(a.Lhs, operand{base: results[received[i]]}, operand{base: results[1]})
		}
		t.block(clause.Body)
	})
}
