// Package export writes a session as a Go module.
//
// It checks the session's cells again, in order, and edits their text as little as it can.
// Statements go in main, and declarations beside it. What was declared more than once gets a
// name for each version, and a function that was redefined chooses among its own.
package export

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
)

// Step is a piece of code that compiled, or a magic that the program repeats.
type Step struct {
	cell.Part
	// Dir is the working folder that code began in, or "" if that is not known.
	Dir string
	// Defined names the variables that it got as far as.
	Defined []string
	// Failed is set if it ended after Completed statements, and Panicked if that was by a
	// panic, which a program can repeat.
	Failed, Panicked bool
	Completed        int
}

// A step is one that has been checked again. A magic has no unit.
type step struct {
	Step
	*check.Unit
}

// A program is a session on its way to being a file.
type program struct {
	steps []step
	notes []string

	// entities is in the order of declaration, and names gives each its name in the file.
	entities []*check.Entity
	names    map[*check.Entity]string
	// taken holds every identifier that the session has used, or that has been made up.
	taken map[string]bool
	// global holds the variables that cannot be main's own.
	global map[*check.Entity]bool
	// imports gives each package's name by its path.
	imports map[string]string
	// The file's own names: its count of redefinitions, and its function for a cell's last value.
	counter, show string
}

func (p *program) note(format string, args ...any) {
	if text := "note: " + fmt.Sprintf(format, args...); !slices.Contains(p.notes, text) {
		p.notes = append(p.notes, text)
	}
}

func checkText(scope *check.Scope, part cell.Part) (*check.Unit, error) {
	code, err := cell.Parse(part)
	if err != nil {
		return nil, err
	}
	return scope.Check(check.Offline(), part.Unit, code)
}

// consulted matches the start of the names of the methods that the standard library looks for.
var consulted = []string{"String", "GoString", "Format", "Error", "Unwrap", "Marshal", "Unmarshal", "LogValue"}

func replay(library *check.Library, history []Step) (*program, error) {
	p := &program{names: map[*check.Entity]string{}, taken: map[string]bool{}, global: map[*check.Entity]bool{}, imports: map[string]string{}}
	scope, ran, counts := check.NewScope(library), map[*check.Entity]bool{}, map[*check.Entity]int{}
	for _, s := range history {
		if s.Magic != "" {
			p.steps = append(p.steps, step{Step: s})
			continue
		}
		u, err := checkText(scope, s.Part)
		if err != nil {
			return nil, fmt.Errorf("%s no longer compiles, now that a package has changed: %w", s.Unit, err)
		}
		p.steps = append(p.steps, step{s, u})
		_, altered := u.Commit()
		for _, v := range u.AllVariables() {
			if slices.Contains(s.Defined, v.Name()) {
				scope.Define(check.EntityOf(v))
			}
		}
		for _, e := range slices.SortedFunc(slices.Values(altered), func(a, b *check.Entity) int { return a.Order() - b.Order() }) {
			// A method that is simply new, under a name that nothing has asked for, changes nothing.
			matters := len(e.Methods) < counts[e] || slices.ContainsFunc(u.Funcs, func(f *check.Func) bool {
				name := f.Entity.Name
				return f.Entity.Of == e && !u.Known(f.Entity) && (p.taken[name] || slices.ContainsFunc(consulted, func(c string) bool { return strings.HasPrefix(name, c) }))
			})
			if ran[e] && matters {
				p.note("%s changed the methods of %s, which in the program has its last ones throughout; what is printed before that may differ", s.Unit, e.Name)
			}
		}
		for _, e := range u.Entities() {
			ran[e], counts[e] = ran[e] || len(u.Stmts) > 0 || u.Program, len(e.Methods)
		}
		p.survey(step{s, u})
	}
	p.chooseNames(ran)
	return p, nil
}

// nodes returns a cell's declarations, the refreshed ones and its statements.
func (s step) nodes() (all []ast.Node) {
	for _, d := range slices.Concat(s.Decls, s.Refreshed) {
		if gen, ok := d.(*ast.GenDecl); !ok || gen.Tok != token.IMPORT {
			all = append(all, d)
		}
	}
	for _, stmt := range s.Stmts {
		all = append(all, stmt)
	}
	return all
}

// enclosed reports whether a cell's statements need a function of their own.
func (s step) enclosed() (needed bool) {
	for _, stmt := range s.Stmts {
		ast.Inspect(stmt, func(n ast.Node) bool {
			switch n.(type) {
			case *ast.DeferStmt, *ast.ReturnStmt, *ast.LabeledStmt:
				needed = true
			case *ast.FuncLit:
				return false
			}
			return true
		})
	}
	return needed || s.Failed
}

func (p *program) survey(s step) {
	enclosed := s.enclosed()
	for _, n := range s.nodes() {
		_, inDeclaration := n.(ast.Decl)
		for inner := range ast.Preorder(n) {
			id, ok := inner.(*ast.Ident)
			if !ok {
				continue
			}
			p.taken[check.Plain(id.Name)] = true
			e := entityFor(s.Unit, id)
			if e != nil && !slices.Contains(p.entities, e) {
				p.entities = append(p.entities, e)
			}
			if e != nil && e.Kind == token.VAR && (inDeclaration || s.Defs[id] != nil && !s.Known(e) && enclosed) {
				p.global[e] = true
			}
		}
	}
	slices.SortStableFunc(p.entities, func(a, b *check.Entity) int { return a.Order() - b.Order() })
}

// entityFor returns the session's entity that an identifier names, or nil. The name of an
// embedded field is its type's.
func entityFor(u *check.Unit, id *ast.Ident) *check.Entity {
	obj := u.ObjectOf(id)
	if v, ok := obj.(*types.Var); ok && v.Embedded() {
		t := v.Type()
		if pointer, ok := t.(*types.Pointer); ok {
			t = pointer.Elem()
		}
		if named, ok := t.(interface{ Obj() *types.TypeName }); ok {
			obj = named.Obj()
		}
	}
	if obj == nil || obj.Pkg() != u.Package || obj.Name() == "_" {
		return nil
	}
	return check.EntityOf(obj)
}

// fresh returns a name that nothing else has, which is hint if it can be.
func (p *program) fresh(hint string) string {
	name := hint
	for i := 1; p.taken[name]; i++ {
		name = hint + "_" + strconv.Itoa(i)
	}
	p.taken[name] = true
	return name
}

// chooseNames lets the last of the entities that have had a name keep it.
func (p *program) chooseNames(ran map[*check.Entity]bool) {
	type key struct {
		of   *check.Entity
		name string
	}
	last := map[key]*check.Entity{}
	for _, e := range p.entities {
		last[key{e.Of, e.Name}] = e
	}
	for _, e := range p.entities {
		reserved := e.Of == nil && (e.Name == "main" || e.Name == "init" || types.Universe.Lookup(e.Name) != nil)
		p.names[e] = e.Name
		if reserved || last[key{e.Of, e.Name}] != e || e.Of != nil && e.Of.Methods[e.Name] != e {
			p.names[e] = p.fresh(e.Name)
			if e.Kind == token.TYPE && ran[e] {
				p.note("an earlier %s is called %s in the program, which shows where its name is printed", e.Name, p.names[e])
			}
		}
	}
	p.counter, p.show = p.fresh("redefinitions"), p.fresh("show")
}

// importName returns the name under which the file imports a package.
func (p *program) importName(importPath, name string) string {
	if p.imports[importPath] != "" {
		return p.imports[importPath]
	}
	clashes := false
	for _, other := range p.imports {
		clashes = clashes || other == name
	}
	for _, s := range p.steps {
		for id, obj := range s.definitions() {
			v, isVar := obj.(*types.Var)
			clashes = clashes || id.Name == name && (!isVar || !v.IsField())
		}
	}
	p.imports[importPath] = name
	if clashes {
		p.imports[importPath] = p.fresh(name + "pkg")
	}
	return p.imports[importPath]
}

func (s step) definitions() map[*ast.Ident]types.Object {
	if s.Unit == nil {
		return nil
	}
	return s.Defs
}
