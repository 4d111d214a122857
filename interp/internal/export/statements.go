package export

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/translate"
)

// reach returns the line, if any, that makes a moment's redefinitions take effect.
func (w *writer) reach(m moment) []string {
	if i := slices.Index(w.moments, m); i >= 0 {
		return []string{fmt.Sprintf("%s = %d", w.counter, i+1)}
	}
	return nil
}

func (w *writer) statements(i int, s step) {
	var lines []string
	calls := func(name string) {
		for _, f := range translate.EntryPoints(s.Unit, name) {
			lines = append(lines, w.names[f.Entity]+"()")
		}
	}
	stmts, whole := s.Stmts, !s.Failed || s.Panicked
	if finished := max(s.Completed, 0); s.Panicked {
		stmts = stmts[:min(finished+1, len(stmts))]
	} else if s.Failed {
		stmts = stmts[:finished]
	}
	if !whole {
		w.note("%s was interrupted or exited, so the program has only the statements that it had finished", s.Step.Unit)
	}
	beforeInit := translate.BeforeInit(s.Unit)
	if whole || s.Completed >= 0 {
		lines = w.initialisers(i, s)
		if beforeInit == 0 {
			calls("init")
		}
	}
	comments := s.Comments
	for j, stmt := range stmts {
		for ; len(comments) > 0 && comments[0].Pos() < stmt.End(); comments = comments[1:] {
			if comments[0].Pos() < stmt.Pos() {
				lines = append(lines, s.Excerpt(comments[0].Pos(), comments[0].End()).Text)
			}
		}
		lines = append(lines, w.statement(s, stmt))
		for _, v := range s.Variables(stmt) {
			lines = append(lines, w.reach(moment{i, check.EntityOf(v)})...)
		}
		if j+1 == beforeInit {
			calls("init")
		}
	}
	if whole && translate.RunsMain(s.Unit) {
		calls("main")
	}
	if s.Program && w.imports["flag"] != "" && len(lines) > 0 && w.main.Len() > 0 { // each pasted program has its own flags
		lines = slices.Insert(lines, 0, fmt.Sprintf("%[1]s.CommandLine = %[1]s.NewFlagSet(\"session\", %[1]s.ExitOnError)", w.imports["flag"]))
	}
	if s.Panicked {
		lines = slices.Insert(lines, 0, "defer func() { _ = recover() }() // it panicked in the session too")
	}
	if s.enclosed() && len(lines) > 0 {
		lines = slices.Concat([]string{"func() {"}, lines, []string{"}()"})
	}
	lines = append(w.reach(moment{i, nil}), lines...)
	if len(lines) > 0 {
		fmt.Fprintf(&w.main, "\n// %s\n%s\n", strings.Join(strings.Fields(s.Step.Unit), " "), strings.Join(lines, "\n"))
	}
}

// initialisers returns what sets the variables of a pasted program.
func (w *writer) initialisers(i int, s step) (lines []string) {
	for _, d := range s.Decls {
		for _, v := range s.Variables(d) {
			if typ, _ := w.typeText(s.Unit, v.Type()); s.Known(check.EntityOf(v)) {
				lines = append(lines, fmt.Sprintf("%s = *new(%s)", w.names[check.EntityOf(v)], typ))
			}
			lines = append(lines, w.reach(moment{i, check.EntityOf(v)})...)
		}
	}
	for _, init := range s.InitOrder {
		var names []string
		for _, v := range init.Lhs {
			names = append(names, cmp.Or(w.names[check.EntityOf(v)], "_"))
		}
		lines = append(lines, strings.Join(names, ", ")+" = "+w.text(s.Unit, init.Rhs, nil))
	}
	return lines
}

// statement writes one of a cell's own. Where it declares a variable that the program already
// has, it assigns to that.
func (w *writer) statement(s step, stmt ast.Stmt) string {
	if e, ok := stmt.(*ast.ExprStmt); ok && e.X == s.Last() {
		return w.last(s, e.X)
	}
	var existing []*ast.Ident
	fresh := false
	for _, id := range check.DeclaredIn(stmt) {
		if e := entityFor(s.Unit, id); w.global[e] || s.Defs[id] != nil && s.Known(e) {
			existing = append(existing, id)
		} else {
			fresh = fresh || s.Defs[id] != nil
		}
	}
	if assign, ok := stmt.(*ast.AssignStmt); ok && !fresh && assign.Tok == token.DEFINE {
		return w.text(s.Unit, stmt, nil, edit{assign.TokPos, len(":="), "="})
	}
	var edits []edit
	after := ""
	for _, id := range existing {
		name := w.names[entityFor(s.Unit, id)]
		temporary := w.fresh(name)
		edits, after = append(edits, replace(id, temporary)), after+"\n"+name+" = "+temporary
	}
	return w.text(s.Unit, stmt, nil, edits...) + after
}

func (w *writer) last(s step, e ast.Expr) string {
	text := w.text(s.Unit, e, nil)
	call, isCall := ast.Unparen(e).(*ast.CallExpr)
	switch {
	case s.Shown() != nil && !strings.HasSuffix(s.TypeOf(e).String(), gotpu+"/widgets.Output"):
		w.shows = true
		w.renders = w.renders || rendered.MatchString(s.TypeOf(e).String())
		return w.show + "(" + text + ")"
	case s.Types[e].IsVoid() || isCall && s.Types[call.Fun].IsValue():
		return text
	case s.Types[e].IsNil():
		return "// " + text
	}
	return "_ = " + text
}
