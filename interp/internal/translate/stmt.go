package translate

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/code"
)

func (t *translator) block(list []ast.Stmt) {
	for _, s := range list {
		t.stmt(s)
	}
}

func (t *translator) label(name string) *code.Label {
	if t.fn.labels[name] == nil {
		t.fn.labels[name] = new(code.Label)
	}
	return t.fn.labels[name]
}

func (t *translator) stmt(s ast.Stmt) {
	if s == nil {
		return
	}
	label := ""
	for labelled, ok := s.(*ast.LabeledStmt); ok; labelled, ok = s.(*ast.LabeledStmt) {
		label, s = labelled.Label.Name, labelled.Stmt
		if label != "_" {
			t.place(t.label(label))
		}
	}
	switch t.at(s.Pos()); s := s.(type) {
	case *ast.BlockStmt:
		t.block(s.List)
	case *ast.ExprStmt:
		values := t.values(s.X)
		t.assign(make([]operand, len(values)), values)
	case *ast.AssignStmt:
		if s.Tok == token.ASSIGN || s.Tok == token.DEFINE {
			t.assignStmt(s.Lhs, s.Rhs)
		} else {
			t.update(s.Lhs[0], s.Tok-token.ADD_ASSIGN+token.ADD, s.Rhs[0])
		}
	case *ast.IncDecStmt:
		t.update(s.X, map[token.Token]token.Token{token.INC: token.ADD, token.DEC: token.SUB}[s.Tok], nil)
	case *ast.DeclStmt:
		t.declStmt(s.Decl.(*ast.GenDecl))
	case *ast.SendStmt:
		t.computeAll([]types.Type{code.Int, code.Bool}, &code.Instr{Op: code.Select, In: t.send(s), Keys: []int{code.Send}})
	case *ast.GoStmt:
		t.postpone(op(code.Go), s.Call)
	case *ast.DeferStmt:
		t.postpone(op(code.Defer, t.fn.frame), s.Call)
	case *ast.ReturnStmt:
		t.returnStmt(s)
	case *ast.BranchStmt:
		t.branch(s)
	case *ast.IfStmt:
		t.ifStmt(s)
	case *ast.ForStmt:
		t.forStmt(s, label)
	case *ast.RangeStmt:
		t.rangeStmt(s, label)
	case *ast.SwitchStmt:
		t.switchStmt(s, label)
	case *ast.TypeSwitchStmt:
		t.typeSwitch(s, label)
	case *ast.SelectStmt:
		t.selectStmt(s, label)
	}
}

func (t *translator) ifStmt(s *ast.IfStmt) {
	otherwise, end := t.newLabel(), t.newLabel()
	t.stmt(s.Init)
	t.condition(s.Cond, false, otherwise)
	t.block(s.Body.List)
	if s.Else != nil {
		t.jump(end)
	}
	t.place(otherwise)
	t.stmt(s.Else)
	t.place(end)
}

// condition jumps if an expression has the given value.
func (t *translator) condition(e ast.Expr, value bool, to *code.Label) {
	binary, _ := ast.Unparen(e).(*ast.BinaryExpr)
	unary, _ := ast.Unparen(e).(*ast.UnaryExpr)
	switch {
	case t.Types[e].Value != nil:
		if constant.BoolVal(t.Types[e].Value) == value {
			t.jump(to)
		}
	case unary != nil && unary.Op == token.NOT:
		t.condition(unary.X, !value, to)
	case binary == nil || binary.Op != token.LAND && binary.Op != token.LOR:
		t.jumpIf(t.expr(e), value, to)
	case (binary.Op == token.LOR) == value:
		t.condition(binary.X, value, to)
		t.condition(binary.Y, value, to)
	default:
		end := t.newLabel()
		t.condition(binary.X, !value, end)
		t.condition(binary.Y, value, to)
		t.place(end)
	}
}

// send evaluates a send's channel and value.
func (t *translator) send(s *ast.SendStmt) []code.Value {
	t.prepare(s.Chan, s.Value)
	return []code.Value{t.hold(t.expr(s.Chan)), t.hold(t.typed(s.Value, t.TypeOf(s.Chan).Underlying().(*types.Chan).Elem()))}
}

func (t *translator) returnStmt(s *ast.ReturnStmt) {
	values := t.values(s.Results...)
	if t.fn.exit == nil {
		results := make([]code.Value, len(values))
		for i, x := range values {
			results[i] = t.conversion(t.value(x), t.fn.types[i])
		}
		t.do(code.Return, results...)
		return
	}
	targets := make([]operand, len(values))
	for i := range targets {
		targets[i].base = t.fn.results[i]
	}
	t.assign(targets, values)
	t.jump(t.fn.exit)
}

func (t *translator) branch(s *ast.BranchStmt) {
	if s.Tok == token.GOTO {
		t.jump(t.label(s.Label.Name))
		return
	}
	for _, l := range slices.Backward(t.fn.loops) {
		to := map[token.Token]*code.Label{token.BREAK: l.end, token.CONTINUE: l.again, token.FALLTHROUGH: l.nextCase}[s.Tok]
		if to != nil && (s.Label == nil || s.Label.Name == l.label) {
			t.jump(to)
			return
		}
	}
}
