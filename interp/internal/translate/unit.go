package translate

import (
	"go/ast"
	"go/constant"
	"go/types"
	"math"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
)

// Steps translates what a cell or a package runs. Each step returns the index of the one
// to run next. They are functions of their own, since yaegi keeps what a function has
// computed, tensors included, until it returns.
func Steps(library *check.Library, u *check.Unit) ([]*code.Func, error) {
	t, fn := newTranslator(library, u), &function{labels: map[string]*code.Label{}, exit: &code.Label{}}
	var steps []*code.Func
	step := func(write func()) {
		steps = append(steps, t.inside(&code.Func{Results: []types.Type{code.Int}}, fn, func() {
			write()
			t.do(code.Return, code.Integer(len(steps)+1))
		}))
	}
	if initialises(u) {
		step(t.initialise)
	}
	if last := u.Shown(); last != nil && overflows(u.Types[last]) {
		return nil, u.At(last.Pos(), "cannot show %v, which overflows %v; use a float or math/big", u.Types[last].Value, types.Default(u.Types[last].Type))
	}
	beforeInit := BeforeInit(u)
	for i, s := range u.Stmts {
		step(func() {
			t.topLevel(s)
			if i+1 == beforeInit {
				t.callAll("init")
			}
		})
	}
	if RunsMain(u) {
		step(func() { t.callAll("main") })
	}
	for _, f := range steps {
		leaveByReturning(f, steps)
	}
	return steps, nil
}

func initialises(u *check.Unit) bool {
	return len(u.InitOrder)+len(u.Embedded)+len(EntryPoints(u, "init")) > 0 || u.Program
}

// Statements returns how many of a cell's statements are among its first steps.
func Statements(u *check.Unit, steps int) int {
	if initialises(u) {
		steps--
	}
	return min(steps, len(u.Stmts))
}

func overflows(tv types.TypeAndValue) bool {
	switch {
	case tv.Value == nil || !code.Has(tv.Type, types.IsUntyped):
		return false
	case code.Has(tv.Type, types.IsInteger):
		_, exact := constant.Int64Val(tv.Value)
		return !exact
	case code.Has(tv.Type, types.IsFloat):
		x, _ := constant.Float64Val(tv.Value)
		return math.IsInf(x, 0)
	}
	return false
}

// RunsMain reports whether a cell declares a main that its statements do not call themselves.
func RunsMain(u *check.Unit) bool {
	return len(EntryPoints(u, "main")) > 0 && u.Package.Path() == "main" && !slices.ContainsFunc(u.Stmts, func(s ast.Stmt) bool {
		return slices.ContainsFunc(slices.Collect(ast.Preorder(s)), func(n ast.Node) bool {
			id, ok := n.(*ast.Ident)
			return ok && id.Name == "main"
		})
	})
}

// EntryPoints returns the functions that a unit declares as main, or as init.
func EntryPoints(u *check.Unit, name string) (all []*check.Func) {
	for _, f := range u.Funcs {
		if f.Obj.Name() == name && f.Decl.Recv == nil {
			all = append(all, f)
		}
	}
	return all
}

func (t *translator) callAll(name string) {
	for _, f := range EntryPoints(t.Unit, name) {
		t.do(code.Call, &code.Callee{Obj: f.Obj, T: f.Obj.Signature()}).Pos.Line = 0
	}
}

// initialise sets the variables of a package or a program, and calls its init functions.
func (t *translator) initialise() {
	for _, d := range t.Decls {
		for _, v := range t.Variables(d) {
			if text, ok := t.Embedded[v]; ok {
				t.store(t.object(v), t.conversion(&code.Const{T: code.String, Value: constant.MakeString(text)}, v.Type()))
			} else if t.Known(check.EntityOf(v)) {
				t.store(t.object(v), zero(v.Type()))
			}
			t.defined(v)
		}
	}
	for _, init := range t.InitOrder {
		targets := make([]operand, len(init.Lhs))
		for i, v := range init.Lhs {
			if v.Name() != "_" {
				targets[i] = t.object(v)
			}
		}
		t.at(init.Rhs.Pos())
		t.assign(targets, t.values(init.Rhs))
	}
	if BeforeInit(t.Unit) == 0 {
		t.callAll("init")
	}
}

// BeforeInit returns how many of a cell's statements run before its init functions: the
// declarations of variables that it starts with.
func BeforeInit(u *check.Unit) (n int) {
	for n < len(u.Stmts) && is[*ast.DeclStmt](u.Stmts[n]) {
		n++
	}
	return n
}

func (t *translator) defined(v *types.Var) {
	if g := t.object(v).base.(*code.Global); g.InSession() {
		t.do(code.Defined, g)
	}
}

func (t *translator) topLevel(s ast.Stmt) {
	t.at(s.Pos())
	if contains(s, is[*ast.DeferStmt]) {
		t.fn.frame = t.compute(code.Opaque, op(code.Frame))
	}
	if e, ok := s.(*ast.ExprStmt); ok && e.X == t.Shown() {
		t.show(t.values(e.X))
		return
	} else if ok && e.X == t.LastWrite() { // Its count is not worth seeing, but its error fails the cell.
		t.show(t.values(e.X)[1:])
		return
	}
	t.stmt(s)
	for _, v := range t.Variables(s) {
		t.defined(v)
	}
}

func (t *translator) show(values []operand) {
	show := op(code.Show)
	for _, v := range values {
		show.In = append(show.In, t.lend(show, t.value(v), code.Any))
	}
	t.emit(show)
}

// leaveByReturning makes a step's jumps to other steps, and to the cell's end, return.
func leaveByReturning(f *code.Func, steps []*code.Func) {
	own, stubs := map[*code.Func]bool{}, map[*code.Label]*code.Label{}
	f.Walk(func(inner *code.Func) { own[inner] = true })
	f.Walk(func(inner *code.Func) {
		for _, in := range inner.Body {
			if in.Label == nil || own[in.Label.Owner] {
				continue
			}
			if stubs[in.Label] == nil {
				next := slices.Index(steps, in.Label.Owner)
				if next < 0 {
					next = len(steps)
				}
				stubs[in.Label] = &code.Label{Owner: f}
				f.Body = append(f.Body, &code.Instr{Op: code.Place, Label: stubs[in.Label]}, op(code.Return, code.Integer(next)))
			}
			in.Label = stubs[in.Label]
		}
	})
}
