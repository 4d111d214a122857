package export

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/token"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/symbols"
	"github.com/gotpu/gotpu/interp/internal/translate"
)

// A version is one definition of a function, which holds from the step with its index.
type version struct {
	*check.Func
	step int
	text string
}

// A writer puts the file together.
type writer struct {
	*program
	decls, main strings.Builder
	written     map[*check.Entity]bool
	versions    map[*check.Entity][]version
	shows       bool
}

// source returns the file, which it has checked.
func (p *program) source(library *check.Library) ([]byte, error) {
	w := &writer{program: p, written: map[*check.Entity]bool{}, versions: map[*check.Entity][]version{}}
	usesTensors := false
	for i, s := range p.steps {
		if s.Unit != nil {
			w.findVersions(i, s)
			usesTensors = usesTensors || slices.ContainsFunc(s.Needs, func(u *check.Unit) bool { return symbols.Own(u.Package.Path()) })
		}
	}
	for i, s := range p.steps {
		if s.Unit == nil && usesTensors {
			fmt.Fprintf(&w.main, "\nif err := %s.Set(%q, %q); err != nil {\npanic(err)\n}\n", p.importName(gotpu+"/tensorrt/tpu", "tpu"), s.Magic[1:], s.Text)
		} else if s.Unit != nil {
			if err := w.declarations(s); err != nil {
				return nil, err
			}
			w.statements(i, s)
		}
	}
	w.ownDeclarations()
	text := "package main\n\n" + w.importDecl() + w.decls.String() + "\nfunc main() {\n" + strings.TrimSpace(w.main.String()) + "\n}"
	u, err := checkText(check.NewScope(library), cell.Part{Text: text, Pos: source.Pos{Unit: "main.go", Line: 1}})
	if err != nil {
		return nil, fmt.Errorf("the session's redefinitions do not fit in one program; restart it, and run the cells that matter once each: %w", err)
	}
	return format.Source([]byte(useUnused(u, text)))
}

func (w *writer) findVersions(i int, s step) {
	for _, f := range s.Funcs {
		all, text := w.versions[f.Entity], w.text(s.Unit, f.Decl, nil)
		if len(all) == 0 || all[len(all)-1].text != text {
			w.versions[f.Entity] = append(all, version{f, i, text})
		}
	}
}

// once reports whether an entity has yet to be written, and notes that it will be.
func (w *writer) once(e *check.Entity) bool {
	first := !w.written[e]
	w.written[e] = true
	return first
}

func (w *writer) declarations(s step) error {
	for _, v := range s.AllVariables() {
		if e := check.EntityOf(v); w.global[e] && w.once(e) {
			typ, ok := w.typeText(s.Unit, v.Type())
			if !ok {
				return fmt.Errorf("%s must be a global variable, but a program cannot name its type, %s; give it an interface type in %s", v.Name(), typ, s.Step.Unit)
			}
			fmt.Fprintf(&w.decls, "\nvar %s %s\n", w.names[e], typ)
		}
	}
	for _, n := range s.nodes() {
		if d, ok := n.(*ast.GenDecl); ok && d.Tok != token.VAR {
			w.typesOrConstants(s, d)
		}
	}
	for _, f := range s.Funcs {
		if w.once(f.Entity) {
			w.function(w.versions[f.Entity])
		}
	}
	return nil
}

// importDecl imports what the file has used, and for their side effects, the interpreted
// packages and the blank imports of cells.
func (w *writer) importDecl() (text string) {
	for _, s := range w.steps {
		for i := 0; s.Unit != nil && i < len(s.Decls); i++ {
			for n := range ast.Preorder(s.Decls[i]) {
				if spec, ok := n.(*ast.ImportSpec); ok {
					importPath, _ := strconv.Unquote(spec.Path.Value)
					if w.imports[importPath] == "" && (symbols.Name(importPath) == "" || spec.Name != nil && spec.Name.Name == "_") {
						w.imports[importPath] = "_"
					}
				}
			}
		}
	}
	for _, importPath := range slices.Sorted(maps.Keys(w.imports)) {
		if w.imports[importPath] != path.Base(importPath) {
			text += w.imports[importPath]
		}
		text += " " + strconv.Quote(importPath) + "\n"
	}
	if text == "" {
		return ""
	}
	return "import (\n" + text + ")\n"
}

// typesOrConstants writes a declaration, with blanks for the names that are already there.
func (w *writer) typesOrConstants(s step, d *ast.GenDecl) {
	var blanks []edit
	fresh := false
	for _, id := range check.DeclaredIn(d) {
		if w.once(entityFor(s.Unit, id)) {
			fresh = true
		} else {
			blanks = append(blanks, replace(id, "_"))
		}
	}
	if fresh {
		fmt.Fprintf(&w.decls, "\n%s\n", w.text(s.Unit, d, d.Doc, blanks...))
	}
}

// function writes a function's versions, and if there are several, one that chooses among them.
func (w *writer) function(versions []version) {
	first := versions[0]
	if len(versions) == 1 {
		fmt.Fprintf(&w.decls, "\n%s\n", w.text(first.Unit, first.Decl, first.Decl.Doc))
		return
	}
	sig, name := first.Obj.Signature(), w.names[first.Entity]
	var params, args, typeArgs []string
	for v := range sig.Params().Variables() {
		typ, _ := w.typeText(first.Unit, v.Type())
		args = append(args, w.fresh("arg"))
		params = append(params, args[len(args)-1]+" "+typ)
	}
	if last := len(args) - 1; sig.Variadic() {
		params[last], args[last] = strings.Replace(params[last], " []", " ...", 1), args[last]+"..."
	}
	var receiver, callee, typeParams, results, give string
	if d := first.Decl; d.Recv != nil {
		callee = w.fresh("receiver")
		receiver, callee = "("+callee+" "+w.text(first.Unit, d.Recv.List[0].Type, nil)+")", callee+"."
	} else if d.Type.TypeParams != nil {
		for p := range sig.TypeParams().TypeParams() {
			typeArgs = append(typeArgs, p.Obj().Name())
		}
		typeParams = w.text(first.Unit, d.Type.TypeParams, nil)
	}
	if sig.Results().Len() > 0 {
		results, give = w.text(first.Unit, first.Decl.Type.Results, nil), "return "
	}
	choice := ""
	for i, v := range slices.Backward(versions) {
		own := w.fresh(strings.ToLower(name[:1]) + name[1:] + "V" + fmt.Sprint(i+1))
		fmt.Fprintf(&w.decls, "\n%s\n", w.text(v.Unit, v.Decl, v.Decl.Doc, replace(v.Decl.Name, own)))
		if typeArgs != nil {
			own += "[" + strings.Join(typeArgs, ", ") + "]"
		}
		if test := fmt.Sprintf("case %s >= %d", w.counter, v.step+1); i > 0 {
			choice += test
		} else {
			choice += "default"
		}
		if choice += ":\n" + give + callee + own + "(" + strings.Join(args, ", ") + ")\n"; strings.Contains(v.text, "recover()") {
			w.note("%s was redefined, so in the program it cannot recover a panic when it is itself deferred", name)
		}
	}
	fmt.Fprintf(&w.decls, "\nfunc %s %s%s(%s) %s {\nswitch {\n%s}\n}\n", receiver, name, typeParams, strings.Join(params, ", "), results, choice)
}

// redefines reports whether a step starts a later version of some function, or with -1 whether any does.
func (w *writer) redefines(step int) bool {
	for _, all := range w.versions {
		if slices.ContainsFunc(all[1:], func(v version) bool { return step < 0 || v.step == step }) {
			return true
		}
	}
	return false
}

func (w *writer) statements(i int, s step) {
	var lines []string
	calls := func(name string) {
		for _, f := range s.Funcs {
			if f.Obj.Name() == name && f.Decl.Recv == nil {
				lines = append(lines, w.names[f.Entity]+"()")
			}
		}
	}
	stmts, whole := s.Stmts, !s.Failed || s.Panicked
	if s.Failed {
		stmts = stmts[:min(max(s.Completed, 0)+map[bool]int{true: 1}[s.Panicked], len(stmts))]
	}
	if !whole {
		w.note("%s was interrupted or exited, so the program has only the statements that it had finished", s.Step.Unit)
	}
	if whole || s.Completed >= 0 {
		lines = w.initialisers(s)
		calls("init")
	}
	comments := s.Comments
	for _, stmt := range stmts {
		for ; len(comments) > 0 && comments[0].Pos() < stmt.End(); comments = comments[1:] {
			if comments[0].Pos() < stmt.Pos() {
				lines = append(lines, s.Excerpt(comments[0].Pos(), comments[0].End()).Text)
			}
		}
		lines = append(lines, w.statement(s, stmt))
	}
	if whole && translate.RunsMain(s.Unit) {
		calls("main")
	}
	if s.Panicked {
		lines = slices.Insert(lines, 0, "defer func() { _ = recover() }() // it panicked in the session too")
	}
	if s.enclosed() && len(lines) > 0 {
		lines = slices.Concat([]string{"func() {"}, lines, []string{"}()"})
	}
	if w.redefines(i) {
		lines = slices.Insert(lines, 0, fmt.Sprintf("%s = %d", w.counter, i+1))
	}
	if len(lines) > 0 {
		fmt.Fprintf(&w.main, "\n// %s\n%s\n", strings.Join(strings.Fields(s.Step.Unit), " "), strings.Join(lines, "\n"))
	}
}

// initialisers returns what sets the variables of a pasted program.
func (w *writer) initialisers(s step) (lines []string) {
	for _, d := range s.Decls {
		for _, v := range s.Variables(d) {
			if typ, _ := w.typeText(s.Unit, v.Type()); s.Known(check.EntityOf(v)) {
				lines = append(lines, fmt.Sprintf("%s = *new(%s)", w.names[check.EntityOf(v)], typ))
			}
		}
	}
	for _, init := range s.InitOrder {
		var names []string
		for _, v := range init.Lhs {
			names = append(names, map[bool]string{true: "_", false: w.names[check.EntityOf(v)]}[v.Name() == "_"])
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
		return w.show + "(" + text + ")"
	case s.Types[e].IsVoid() || isCall && s.Types[call.Fun].IsValue():
		return text
	case s.Types[e].IsNil():
		return "// " + text
	}
	return "_ = " + text
}

// ownDeclarations writes what the program needs and no cell declared.
func (w *writer) ownDeclarations() {
	if w.redefines(-1) {
		fmt.Fprintf(&w.decls, "\n// %[1]s counts the cells that have started, for the functions that were redefined.\nvar %[1]s int\n", w.counter)
	}
	if w.shows {
		fmt.Fprintf(&w.decls, showText, w.show, w.importName("fmt", "fmt"), w.importName("reflect", "reflect"))
	}
}

const showText = `
// %[1]s prints the values that a cell ends with.
func %[1]s(values ...any) {
	if values[len(values)-1] == nil {
		values = values[:len(values)-1]
	}
	for i, value := range values {
		text, list := %[2]s.Sprint(value), %[3]s.ValueOf(value)
		switch value.(type) {
		case string:
			text = %[2]s.Sprintf("%%q", value)
		case %[2]s.Stringer, error:
		default:
			if list.Kind() == %[3]s.Slice && list.Len() > 1000 {
				text = %[2]s.Sprintf("%%v and %%d more", list.Slice(0, 1000), list.Len()-1000)
			}
		}
		if i < len(values)-1 {
			%[2]s.Print(text, ", ")
		} else {
			%[2]s.Println(text)
		}
	}
}
`
