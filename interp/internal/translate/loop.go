package translate

import (
	"go/ast"
	"go/token"
	"go/types"
	"go/version"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
)

// A loop is a statement that a break can leave, with the places that it has to jump to.
type loop struct {
	label                string
	end, again, nextCase *code.Label
}

// within writes the inside of a loop, and then its end.
func (t *translator) within(l *loop, write func()) {
	l.end, t.fn.loops = t.newLabel(), append(t.fn.loops, l)
	write()
	t.fn.loops = t.fn.loops[:len(t.fn.loops)-1]
	t.place(l.end)
}

// repeat writes a loop. Test jumps to the label that it is given, to end it.
func (t *translator) repeat(label string, test func(end *code.Label), body *ast.BlockStmt, post func()) {
	l, top, pos := &loop{label: label, again: t.newLabel()}, t.newLabel(), t.pos
	t.within(l, func() {
		t.place(top)
		test(l.end)
		t.block(body.List)
		t.pos = pos
		t.place(l.again)
		post()
		t.jump(top)
	})
}

// sharesLoopVariables reports whether a loop is in a file of a module from before Go 1.22.
func (t *translator) sharesLoopVariables(s ast.Stmt) bool {
	for file, v := range t.FileVersions {
		if file.FileStart <= s.Pos() && s.Pos() < file.FileEnd {
			return v != "" && version.Compare(v, "go1.22") < 0
		}
	}
	return false
}

func (t *translator) forStmt(s *ast.ForStmt, label string) {
	t.stmt(s.Init)
	t.repeat(label, func(end *code.Label) {
		if s.Cond != nil {
			t.condition(s.Cond, false, end)
		}
	}, s.Body, func() {
		for _, v := range t.Variables(s.Init) {
			if !t.sharesLoopVariables(s) {
				t.do(code.Renew, t.variable(v))
			}
		}
		t.stmt(s.Post)
	})
}

func (t *translator) isIteration(n ast.Node) bool {
	s, ok := n.(*ast.RangeStmt)
	return ok && code.Is[*types.Signature](t.TypeOf(s.X))
}

// counter returns a variable for a loop's own use, which starts at zero.
func (t *translator) counter(typ types.Type) *code.Var {
	v := &code.Var{T: typ, Owner: t.f, Named: true}
	t.move(v, zero(typ))
	return v
}

func (t *translator) rangeStmt(s *ast.RangeStmt, label string) {
	left := []ast.Expr{s.Key, s.Value}
	if s.Tok == token.DEFINE && t.sharesLoopVariables(s) {
		for i, x := range t.targets(left) {
			if x.base != nil {
				t.store(x, zero(x.typ()))
				use := ast.NewIdent("")
				left[i], t.Uses[use] = use, t.Defs[left[i].(*ast.Ident)]
			}
		}
	}
	set := func(values ...code.Value) {
		var operands []operand
		for _, v := range values {
			operands = append(operands, operand{base: v})
		}
		t.receiveInto(left, operands...)
	}
	switch core := t.TypeOf(s.X).Underlying().(type) {
	case *types.Signature:
		t.rangeFunc(s, label, set)
	case *types.Map:
		entries := t.compute(code.Opaque, op(code.Entries, t.expr(s.X)))
		t.repeat(label, func(end *code.Label) {
			next := t.computeAll([]types.Type{code.Bool, core.Key(), core.Elem()}, op(code.Next, entries))
			t.jumpIf(next[0], false, end)
			set(next[1:]...)
		}, s.Body, func() {})
	case *types.Chan:
		channel := t.hold(t.expr(s.X))
		t.repeat(label, func(end *code.Label) {
			value, ok := t.receive(channel)
			t.jumpIf(ok, false, end)
			set(value)
		}, s.Body, func() {})
	default:
		t.rangeCounting(s, label, left, set)
	}
}

// rangeCounting writes a loop over an integer, a string, a slice or an array.
func (t *translator) rangeCounting(s *ast.RangeStmt, label string, left []ast.Expr, set func(...code.Value)) {
	typ, wantsValue := t.TypeOf(s.X), s.Value != nil && types.ExprString(s.Value) != "_"
	var x, count code.Value
	if array, ok := check.Pointee(typ).Underlying().(*types.Array); ok && !wantsValue {
		if contains(s.X, func(n ast.Node) bool { e, ok := n.(ast.Expr); return ok && t.Types[e].Value == nil && t.acts(e) }) {
			t.expr(s.X) // otherwise its length is a constant, and it is not read
		}
		count = code.Integer(int(array.Len()))
	} else if code.Has(typ, types.IsInteger) {
		count = t.hold(t.expr(s.X))
	} else {
		x = t.hold(t.expr(s.X))
		count = t.size(x, false)
	}
	i := t.counter(count.Type())
	var next code.Value
	t.repeat(label, func(end *code.Label) {
		t.jumpIf(t.binary(i, token.LSS, count, code.Bool), false, end)
		switch {
		case code.Has(typ, types.IsString):
			decoded := t.computeAll([]types.Type{types.Typ[types.Rune], code.Int}, op(code.Rune, x, i))
			next = decoded[1]
			set(i, decoded[0])
		case wantsValue:
			t.receiveInto(left, operand{base: i}, t.element(operand{base: x}, i))
		default:
			t.receiveInto(left[:1], operand{base: i})
		}
	}, s.Body, func() {
		if next == nil {
			next = t.binary(i, token.ADD, t.conversion(code.Integer(1), i.T), i.T)
		}
		t.move(i, next)
	})
}

// rangeFunc makes a loop's body a function, which is still part of the one around it:
// it has the same results, labels and deferred calls.
func (t *translator) rangeFunc(s *ast.RangeStmt, label string, set func(...code.Value)) {
	iterator := t.hold(t.expr(s.X))
	yield := iterator.Type().Underlying().(*types.Signature).Params().At(0).Type().Underlying().(*types.Signature)
	l := &loop{label: label}
	t.within(l, func() {
		body := &code.Func{Results: code.TupleTypes(yield.Results()), Transient: true}
		t.inside(body, t.fn, func() {
			l.again = t.newLabel()
			set(t.parameters(yield)...)
			t.block(s.Body.List)
			t.place(l.again)
		})
		t.do(code.Iterate, iterator).Func = body
	})
}
