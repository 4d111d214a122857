package check

import (
	"cmp"
	"context"
	"errors"
	"go/ast"
	"go/token"
	"go/types"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/cell"
)

// Unit is a checked cell or package.
type Unit struct {
	*cell.Code
	*types.Info
	Package *types.Package
	// Needs lists the packages that must be initialised before it runs.
	Needs []*Unit
	// Funcs holds its functions and methods.
	Funcs []*Func
	// Refreshed holds the declarations of earlier cells that were checked again with this
	// one, and Notes says which of those that should have been could not be.
	Refreshed []ast.Decl
	Notes     []string
	// Unused holds the positions of the variables and labels that the compiler would refuse for that.
	Unused []token.Pos
	// Hidden is set for the standard library, whose lines are not shown.
	Hidden bool
	// Embedded gives the contents of the variables that //go:embed sets.
	Embedded map[*types.Var]string
	// Initialised is for the linker, and Docs for help.
	Initialised bool
	Docs        any

	scope    *Scope
	name     string
	serial   int
	imports  map[string]string
	entities map[types.Object]*Entity
	// changes is what Commit does, and declared is what it then defines.
	changes  []func()
	declared []*Entity
	// earlier holds the entities that the prelude declares, by their names in it.
	earlier map[string]*Entity
	// repeated holds the earlier types that the cell's own declarations stand for.
	repeated map[*Entity]bool
	// closures holds the literal that each function's body was checked as.
	closures map[*ast.FuncDecl]*ast.FuncLit
	// These give the packages and the stubs of variables that identifiers have been
	// renamed to refer to.
	renamedPackages, renamedVariables map[string]string
	file                              *ast.File
	provided                          *types.Scope
	// wrapper is the type of the function that holds the statements.
	wrapper *ast.FuncType
	// stale holds what Refreshed was parsed from.
	stale []*declaration
	// failures holds the earlier functions that no longer compile.
	failures map[*Func]*failure
	// fingerprint is a package's, and imported stands for it among what code depends on.
	fingerprint string
	imported    *Entity
}

// Sizes are those of the running program.
var Sizes = types.SizesFor("gc", runtime.GOARCH)

// maxProblems is how many of a cell's errors are shown.
const maxProblems = 5

// Check returns a cell's types, or up to a few *cell.Error values, joined.
func (s *Scope) Check(ctx context.Context, name string, code *cell.Code) (*Unit, error) {
	u := s.newUnit(name, code)
	if err := u.readImports(ctx); err != nil {
		return nil, err
	}
	if problems := u.checkWithUsers(); len(problems) > 0 {
		return nil, join(problems, u.suggest)
	}
	return u, nil
}

// Probe returns what can be told of the types of a cell that may have errors. It runs no
// Go tool.
func (s *Scope) Probe(code *cell.Code) *Unit {
	u := s.newUnit("", code)
	_ = u.readImports(Offline())
	u.check()
	return u
}

// Offline returns a context in which a check uses the packages that it has, and no Go tool.
func Offline() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (s *Scope) newUnit(name string, code *cell.Code) *Unit {
	s.count++
	return &Unit{
		Code: code, scope: s, name: name, serial: s.count,
		imports: map[string]string{}, renamedPackages: map[string]string{}, renamedVariables: map[string]string{},
	}
}

// A problem is an error, and its position.
type problem struct {
	*cell.Error
	pos token.Pos
}

func join(problems []problem, hint func(problem) string) error {
	var all []error
	for _, p := range problems[:min(len(problems), maxProblems)] {
		p.Message += hint(p)
		all = append(all, p.Error)
	}
	return errors.Join(all...)
}

func (u *Unit) readImports(ctx context.Context) (err error) {
	for _, d := range u.Decls {
		gen, ok := d.(*ast.GenDecl)
		if !ok || gen.Tok != token.IMPORT {
			continue
		}
		for _, spec := range gen.Specs {
			spec := spec.(*ast.ImportSpec)
			importPath, _ := strconv.Unquote(spec.Path.Value)
			p, failure := u.scope.load(ctx, importPath)
			if failure != nil {
				err = cmp.Or(err, errors.Join(u.At(spec.Path.Pos(), "%v", failure), errors.Unwrap(failure)))
				continue
			}
			u.Needs = append(u.Needs, p)
			switch {
			case spec.Name == nil:
				u.imports[p.Package.Name()] = importPath
			case spec.Name.Name == ".":
				u.imports["."+importPath] = importPath
			case spec.Name.Name != "_":
				u.imports[spec.Name.Name] = importPath
			}
		}
	}
	if len(u.Needs) == 0 {
		return err
	}
	// Reading a package again leaves behind those that import it.
	for _, p := range u.interpretedImports() {
		if err == nil && u.scope.outOfDate(p, map[*Unit]bool{}) {
			if _, failure := u.scope.load(ctx, p.Package.Path()); failure != nil {
				err = errors.Join(u.At(u.Decls[0].Pos(), "%v", failure), errors.Unwrap(failure))
			}
		}
	}
	return err
}

// interpretedImports returns the packages from source that the cell can name.
func (u *Unit) interpretedImports() map[string]*Unit {
	all := map[string]*Unit{}
	for _, imports := range []map[string]string{u.scope.imports, u.imports} {
		for name, importPath := range imports {
			delete(all, name)
			if u.scope.packages[importPath] != nil && !u.scope.packages[importPath].Hidden {
				all[name] = u.scope.packages[importPath]
			}
		}
	}
	return all
}

// Imported returns the package that a name stands for, or nil.
func (u *Unit) Imported(name string) *Unit {
	if importPath := cmp.Or(u.imports[name], u.scope.imports[name]); importPath != "" {
		return u.scope.standard(importPath)
	}
	return nil
}

// allDecls returns the cell's own declarations, and then the refreshed ones.
func (u *Unit) allDecls() []ast.Decl { return slices.Concat(u.Decls, u.Refreshed) }

// check checks the cell as it stands, and finds its entities if it has no errors.
func (u *Unit) check() []problem {
	u.repeated = map[*Entity]bool{}
	problems := u.checkOnce()
	if u.findRepeatedTypes() {
		problems = u.checkOnce()
	}
	if len(problems) > 0 && u.findShadowedPackages() {
		problems = u.checkOnce()
	}
	if u.showVariablesToGenerics(problems) {
		problems = u.checkOnce()
	}
	if len(problems) == 0 {
		u.collect()
	}
	return problems
}

func (u *Unit) checkOnce() []problem {
	// What the cell takes from packages is in a scope around its own.
	u.Package, u.provided = types.NewPackage("main", "main"), types.NewScope(types.Universe, 0, 0, "provided")
	*u.Package.Scope() = *types.NewScope(u.provided, 0, 0, "cell")
	u.assemble()
	problems := u.run(types.Config{GoVersion: Language}, u.prelude(), u.file)
	for _, d := range u.Decls {
		if f, ok := d.(*ast.FuncDecl); ok && f.Body == nil {
			problems = append(problems, problem{u.At(f.Name.Pos(), "missing function body"), f.Name.Pos()})
		}
	}
	u.entities = map[types.Object]*Entity{}
	for name, e := range u.earlier {
		obj := u.Package.Scope().Lookup(name)
		if reserved(name) {
			obj = u.Scopes[u.wrapper].Lookup(name)
		}
		u.entities[obj] = e
		if named, ok := obj.Type().(*types.Named); ok && e.Kind == token.TYPE {
			for m := range named.Methods() {
				u.entities[m] = e.Methods[m.Name()]
			}
		}
	}
	return problems
}

// run checks files into the unit's package.
func (u *Unit) run(config types.Config, files ...*ast.File) (problems []problem) {
	u.Info = &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Instances: map[*ast.Ident]types.Instance{},
		Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{}, Scopes: map[ast.Node]*types.Scope{},
		Implicits: map[ast.Node]types.Object{}, Selections: map[*ast.SelectorExpr]*types.Selection{}, FileVersions: map[*ast.File]string{},
	}
	u.Unused = nil
	seen := map[cell.Error]bool{}
	config.Sizes, config.Error = Sizes, func(err error) {
		var e types.Error
		if !errors.As(err, &e) || u.allowed(e) {
			return
		}
		if found := u.At(e.Pos, "%s", u.readable(e.Msg)); !seen[*found] {
			problems, seen[*found] = append(problems, problem{found, e.Pos}), true
		}
	}
	_ = types.NewChecker(&config, u.Files, u.Package, u.Info).Files(files)
	if len(problems) == 0 {
		u.recordInstances()
	}
	u.Package.Scope().Insert(types.NewVar(0, u.Package, backlinkName, backlink{types.Typ[types.Invalid], u}))
	slices.SortStableFunc(problems, func(a, b problem) int { return cmp.Or(strings.Compare(a.Unit, b.Unit), a.Line-b.Line) })
	return problems
}

// allowed reports whether an error is a notebook's habit.
func (u *Unit) allowed(e types.Error) bool {
	if strings.HasPrefix(e.Msg, "declared and not used") || strings.HasSuffix(e.Msg, "declared and not used") {
		u.Unused = append(u.Unused, e.Pos)
		return true
	}
	last := u.Last()
	return strings.HasPrefix(e.Msg, "\t") || last != nil && strings.HasSuffix(e.Msg, "is not used") && (e.Pos == last.Pos() || e.Pos == ast.Unparen(last).Pos())
}

// Last returns the expression that the cell ends with, or nil.
func (u *Unit) Last() ast.Expr {
	if len(u.Stmts) > 0 {
		if s, ok := u.Stmts[len(u.Stmts)-1].(*ast.ExprStmt); ok {
			return s.X
		}
	}
	return nil
}

// Shown returns the cell's last expression if its value is worth seeing, and otherwise nil.
func (u *Unit) Shown() ast.Expr {
	last := u.Last()
	if last == nil || u.Types[last].IsVoid() || u.Types[last].IsNil() || u.Quiet || u.LastWrite() != nil {
		return nil
	}
	return last
}

// LastWrite returns the cell's last expression if no semicolon follows it, and it is a call such as
// fmt.Println or f.Write, which gives a count of bytes and an error. Otherwise it returns nil.
func (u *Unit) LastWrite() ast.Expr {
	call, ok := ast.Unparen(u.Last()).(*ast.CallExpr)
	if !ok || u.Quiet {
		return nil
	}
	f := u.Callee(call)
	if f != nil && (strings.Contains(strings.ToLower(f.Name()), "print") || strings.HasPrefix(f.Name(), "Write")) &&
		f.Pkg() != nil && f.Pkg().Path() != "main" && countsBytes(f.Signature().Results()) {
		return u.Last()
	}
	return nil
}

// countsBytes reports whether results are a count and an error.
func countsBytes(results *types.Tuple) bool {
	return results.Len() == 2 && strings.HasPrefix(results.At(0).Type().String(), "int") && results.At(1).Type().String() == "error"
}

// Callee returns the function or method that a call names, or nil.
func (u *Unit) Callee(call *ast.CallExpr) *types.Func {
	f, _ := u.Uses[Named(call.Fun)].(*types.Func)
	return f
}

// Named returns the name in f, pkg.f, x.f or f[T], and otherwise nil.
func Named(e ast.Expr) *ast.Ident {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return e
	case *ast.SelectorExpr:
		return e.Sel
	case *ast.IndexExpr:
		return Named(e.X)
	case *ast.IndexListExpr:
		return Named(e.X)
	}
	return nil
}

func (u *Unit) readable(message string) string {
	return madeUp.ReplaceAllStringFunc(message, func(id string) string {
		if e := u.earlier[id]; e != nil {
			return e.Name + " (as declared in " + e.cell + ")"
		}
		return Plain(id)
	})
}
