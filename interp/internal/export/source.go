package export

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/token"
	"go/types"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

// A version is one definition of a function, which holds from a moment on.
type version struct {
	*check.Func
	from moment
	text string
}

// A moment is the start of the step with an index, or when that has defined a variable.
type moment struct {
	step  int
	after *check.Entity
}

// A writer puts the file together.
type writer struct {
	*program
	decls, main strings.Builder
	written     map[*check.Entity]bool
	versions    map[*check.Entity][]version
	// moments holds those at which a function is redefined, in order.
	moments []moment
	shows   bool
	// renders is set if a value that is shown is one that package widgets describes.
	renders bool
}

// source returns the file, which it has checked. It will be in the folder dir.
func (p *program) source(library *check.Library, dir string) ([]byte, error) {
	w := &writer{program: p, written: map[*check.Entity]bool{}, versions: map[*check.Entity][]version{}}
	usesTensors := false
	for i, s := range p.steps {
		if s.Unit != nil {
			w.findVersions(i, s)
			usesTensors = usesTensors || slices.ContainsFunc(s.Needs, func(u *check.Unit) bool { return symbols.Own(u.Package.Path()) })
		}
	}
	folders := folders{writer: w, module: realPath(dir), due: true}
	usesFiles := slices.ContainsFunc(p.steps, step.mayUseFiles)
	for i, s := range p.steps {
		if s.Magic == ChangeDir {
			folders.due = true
		} else if s.Unit == nil && usesTensors {
			fmt.Fprintf(&w.main, "\nif err := %s.Set(%q, %q); err != nil {\npanic(err)\n}\n", p.importName(gotpu+"/tensorrt/tpu", "tpu"), s.Magic[1:], s.Text)
		} else if s.Unit != nil {
			if err := w.declarations(s); err != nil {
				return nil, err
			}
			if usesFiles {
				folders.enter(s.Dir)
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
			w.versions[f.Entity] = append(all, version{f, moment{i, f.After}, text})
		}
	}
	candidates := []moment{{i, nil}}
	for _, v := range s.AllVariables() {
		candidates = append(candidates, moment{i, check.EntityOf(v)})
	}
	for _, m := range candidates {
		if slices.ContainsFunc(s.Funcs, func(f *check.Func) bool {
			all := w.versions[f.Entity]
			return len(all) > 1 && all[len(all)-1].from == m
		}) {
			w.moments = append(w.moments, m)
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
			if ok {
				fmt.Fprintf(&w.decls, "\nvar %s %s\n", w.names[e], typ)
			} else if sample := w.sample(v.Type()); sample != "" {
				fmt.Fprintf(&w.decls, "\nvar %s = %s // for its type, which has no public name\n", w.names[e], sample)
			} else {
				return fmt.Errorf("%s must be a global variable, but a program cannot name its type, %s; give it an interface type in %s", v.Name(), typ, s.Step.Unit)
			}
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

// sample returns an expression that has a type which is private to a package, and does nothing:
// one of its variables, or the zero result of one of its functions. It returns "" if there is none.
func (w *writer) sample(t types.Type) string {
	named, ok := types.Unalias(check.Pointee(t)).(*types.Named)
	if !ok {
		return ""
	}
	pkg := named.Obj().Pkg()
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		qualified := func() string { return w.importName(pkg.Path(), pkg.Name()) + "." + name }
		switch obj := pkg.Scope().Lookup(name).(type) {
		case *types.Var:
			if types.Identical(obj.Type(), t) {
				return qualified()
			}
		case *types.Func:
			if sig := obj.Signature(); sig.TypeParams() == nil && sig.Results().Len() > 0 && types.Identical(sig.Results().At(0).Type(), t) {
				return w.zeroResult(sig) + "(" + qualified() + ")"
			}
		}
	}
	return ""
}

// zeroResult declares a function that returns the zero of the first result of one like sig.
func (w *writer) zeroResult(sig *types.Signature) string {
	var all []string
	for i := range sig.Params().Len() + sig.Results().Len() {
		all = append(all, fmt.Sprint("T", i))
	}
	name, params, results := w.fresh("zeroResult"), slices.Clone(all[:sig.Params().Len()]), all[sig.Params().Len():]
	if sig.Variadic() {
		params[len(params)-1] = "..." + params[len(params)-1]
	}
	fmt.Fprintf(&w.decls, "\nfunc %s[%s any](func(%s) (%s)) (zero %s) { return zero }\n",
		name, strings.Join(all, ", "), strings.Join(params, ", "), strings.Join(results, ", "), results[0])
	return name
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
	}
	if d := first.Decl; d.Type.TypeParams != nil {
		for p := range sig.TypeParams().TypeParams() {
			typeArgs = append(typeArgs, p.Obj().Name())
		}
		typeParams = w.text(first.Unit, d.Type.TypeParams, nil)
	}
	if sig.Results().Len() > 0 {
		results, give = w.text(first.Unit, first.Decl.Type.Results, nil), "return "
	}
	choice := ""
	initial, size := utf8.DecodeRuneInString(name)
	for i, v := range slices.Backward(versions) {
		own := w.fresh(string(unicode.ToLower(initial)) + name[size:] + "V" + fmt.Sprint(i+1))
		fmt.Fprintf(&w.decls, "\n%s\n", w.text(v.Unit, v.Decl, v.Decl.Doc, replace(v.Decl.Name, own)))
		if typeArgs != nil {
			own += "[" + strings.Join(typeArgs, ", ") + "]"
		}
		if test := fmt.Sprintf("case %s >= %d", w.counter, slices.Index(w.moments, v.from)+1); i > 0 {
			choice += test
		} else {
			choice += "default"
		}
		choice += ":\n" + give + callee + own + "(" + strings.Join(args, ", ") + ")\n"
		if strings.Contains(v.text, "recover()") {
			w.note("%s was redefined, so in the program it cannot recover a panic when it is itself deferred", name)
		}
	}
	fmt.Fprintf(&w.decls, "\nfunc %s %s%s(%s) %s {\nswitch {\n%s}\n}\n", receiver, name, typeParams, strings.Join(params, ", "), results, choice)
}

// ownDeclarations writes what the program needs and no cell declared.
func (w *writer) ownDeclarations() {
	if len(w.moments) > 0 {
		fmt.Fprintf(&w.decls, "\n// %[1]s counts the times that functions have been redefined.\nvar %[1]s int\n", w.counter)
	}
	if w.shows {
		text := w.importName("fmt", "fmt") + ".Sprint(value)"
		if w.renders {
			text = w.importName(gotpu+"/widgets", "widgets") + `.Render(value)["text/plain"]`
		}
		fmt.Fprintf(&w.decls, showText, w.show, w.importName("fmt", "fmt"), w.importName("reflect", "reflect"), text)
	}
}

// rendered matches the types whose values show as more than package fmt prints.
var rendered = regexp.MustCompile(`(^|[ (])\*?(image\.|` + gotpu + `/(widgets\.|tensorrt/tensor\.Tensor))`)

const showText = `
// %[1]s prints the values that a cell ends with.
func %[1]s(values ...any) {
	if values[len(values)-1] == nil {
		values = values[:len(values)-1]
	}
	for i, value := range values {
		text, list := %[4]s, %[3]s.ValueOf(value)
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
