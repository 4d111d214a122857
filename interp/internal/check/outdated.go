package check

// A redefinition reaches a declared function by checking it again (see refresh.go). It cannot reach
// a function value, which holds code and variables from the moment it was made, nor a declared
// function that no longer compiles. Such code is outdated: it would go on using a variable, a type
// or a constant that its name no longer means. Calling it is an error that names the cell to run again.
//
// An entity is marked when it is replaced, and code looks at the marks of what it uses each time it
// is called. The marks are atomic, since goroutines make calls while cells are committed.
//
// Two kinds of code are meant to use what was replaced. A statement may build the new meaning of a
// name from the old, as in "train := tensor.Compile(train)". And a value keeps its type when that is
// declared again, so the old type's methods, with the functions that they call, keep their own
// types, constants and functions. They are outdated only by a replaced variable.

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/source"
)

// A failure says why a declared function did not compile when it was checked again.
type failure struct {
	problem string
	// waits is set if the cause is a variable that the cell has yet to define. The function works until then.
	waits bool
}

// Dependencies is what a function literal, a method value or a declared function uses of the session.
type Dependencies struct {
	library *Library
	// what names the code in messages, and at is where it was written.
	what string
	at   source.Pos
	used []*Entity
	// owner is the declared function that the code is, or is inside. It is nil in a cell's statements.
	// ownerType is the type of which that is a method.
	owner, ownerType *Entity
	// declared is set if the code is a declared function.
	declared *Func
}

// OfFunction returns the dependencies of a declared function, or nil for one that is not a cell's.
func (u *Unit) OfFunction(f *Func) *Dependencies {
	if !inCell(f.Obj) {
		return nil
	}
	d := u.dependencies(f.Entity.Key(), f.Decl, u.usedIn(f.Decl.Body))
	d.declared = f
	f.Entity.isUsed = true
	return d
}

// OfLiteral returns the dependencies of a function literal, or nil if it has none.
func (u *Unit) OfLiteral(e *ast.FuncLit) *Dependencies {
	if used := u.usedIn(e.Body); len(used) > 0 {
		return u.dependencies("the function literal", e, used)
	}
	return nil
}

// OfMethodValue returns the dependencies of x.M, or nil if it has none. They are the method, and
// the variable that the receiver is taken from.
func (u *Unit) OfMethodValue(e *ast.SelectorExpr) *Dependencies {
	if u.Package.Path() != "main" {
		return nil
	}
	used := append(u.usedIn(e.Sel), u.hiders(e)...)
	if root := rootOf(e.X); root != nil {
		used = append(used, u.usedIn(root)...)
	}
	if len(used) == 0 {
		return nil
	}
	return u.dependencies("the method value "+Plain(types.ExprString(e)), e, used)
}

// rootOf returns the x of x.f, x[i], *x, &x or x.(T), and otherwise nil.
func rootOf(e ast.Expr) *ast.Ident {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return e
	case *ast.SelectorExpr:
		return rootOf(e.X)
	case *ast.IndexExpr:
		return rootOf(e.X)
	case *ast.StarExpr:
		return rootOf(e.X)
	case *ast.UnaryExpr:
		return rootOf(e.X)
	case *ast.TypeAssertExpr:
		return rootOf(e.X)
	}
	return nil
}

func (u *Unit) dependencies(what string, code ast.Node, used []*Entity) *Dependencies {
	d := &Dependencies{library: u.scope.Library, what: what, at: u.Pos(code.Pos())}
	isAround := func(n ast.Node) bool { return n.Pos() <= code.Pos() && code.End() <= n.End() }
	for _, f := range u.Funcs {
		if isAround(f.Decl) {
			d.owner, d.ownerType = f.Entity, f.Entity.Of
		}
	}
	var redeclared []*types.Var
	if i := slices.IndexFunc(u.Stmts, func(s ast.Stmt) bool { return isAround(s) }); i >= 0 {
		redeclared = u.Variables(u.Stmts[i])
	}
	for _, e := range used {
		if e != d.owner && !replacesEntity(redeclared, e) {
			e.isUsed = true
			d.used = append(d.used, e)
		}
	}
	return d
}

// replacesEntity reports whether one of a cell's variables takes an entity's name from it.
func replacesEntity(variables []*types.Var, e *Entity) bool {
	return slices.ContainsFunc(variables, func(v *types.Var) bool { return v.Name() == e.Key() && EntityOf(v) != e })
}

// usedIn returns the entities of the session, and those that stand for packages, that a cell's code mentions.
func (u *Unit) usedIn(code ast.Node) (used []*Entity) {
	if u.Package.Path() != "main" {
		return nil
	}
	add := func(e *Entity) {
		if e != nil && !slices.Contains(used, e) {
			used = append(used, e)
		}
	}
	for n := range ast.Preorder(code) {
		switch n := n.(type) {
		case *ast.SelectorExpr:
			for _, e := range u.hiders(n) {
				add(e)
			}
		case *ast.Ident:
			switch obj := u.Uses[n]; {
			case obj == nil:
			case inCell(obj):
				add(EntityOf(obj))
			case UnitOf(obj) != nil && obj.Parent() == obj.Pkg().Scope():
				add(UnitOf(obj).imported)
			}
		}
	}
	return used
}

// hiders returns, for a promoted field or method, an entity for each of the session's types that it
// is promoted through. That entity is replaced when the type gets a method which hides the member.
func (u *Unit) hiders(e *ast.SelectorExpr) (all []*Entity) {
	selection := u.Selections[e]
	if selection == nil {
		return nil
	}
	t, path := selection.Recv(), selection.Index()
	for _, index := range path[:len(path)-1] {
		if named, ok := types.Unalias(Pointee(t)).(*types.Named); ok && inCell(named.Obj()) && EntityOf(named.Obj()) != nil {
			all = append(all, EntityOf(named.Obj()).promotedMember(e.Sel.Name))
		}
		t = Pointee(t).Underlying().(*types.Struct).Field(index).Type()
	}
	return all
}

func (e *Entity) promotedMember(name string) *Entity {
	if e.promoted == nil {
		e.promoted = map[string]*Entity{}
	}
	if e.promoted[name] == nil {
		e.promoted[name] = &Entity{Name: name, Kind: token.FUNC, Of: e}
	}
	return e.promoted[name]
}

// Outdated reports whether calling the code would use something that has been replaced. It needs no lock.
func (d *Dependencies) Outdated() bool {
	return d.firstReplaced() != nil || d.declared != nil && (d.failed() || d.withdrawn())
}

// servesOldValues reports whether the code is part of the methods of a type that has been replaced.
func (d *Dependencies) servesOldValues() bool {
	e := d.owner
	return e != nil && e.servesOldType.Load() && (e.replaced.Load() != nil || d.ownerType != nil && d.ownerType.replaced.Load() != nil)
}

func (d *Dependencies) firstReplaced() *Entity {
	for _, e := range d.used {
		if e.replaced.Load() != nil && (e.Kind == token.VAR || !d.servesOldValues()) {
			return e
		}
	}
	return nil
}

func (d *Dependencies) failed() bool {
	f := d.declared.failure.Load()
	return f != nil && !f.waits && !d.servesOldValues()
}

// withdrawn reports whether a declared function has itself been replaced, and is reached through an old value.
func (d *Dependencies) withdrawn() bool {
	return d.owner.replaced.Load() != nil && !d.owner.wrapped.Load() && !d.servesOldValues()
}

// Explain says why outdated code may not be called, and what to do. For a function value, madeIn is
// the cell that made it. It returns "" if a call began just as the function was given a new body.
func (d *Dependencies) Explain(madeIn string) string {
	var uses string
	if e := d.firstReplaced(); e != nil {
		uses = fmt.Sprintf("still uses the %s that %s replaced", e.Key(), *e.replaced.Load())
	}
	if d.declared == nil {
		return fmt.Sprintf("%s at %v %s; run %s again", d.what, d.at, uses, madeIn)
	}
	if d.owner.Func != d.declared {
		return ""
	}
	switch failure := d.declared.failure.Load(); {
	case d.withdrawn():
		return fmt.Sprintf("this is the %s that %s replaced, which an earlier value still holds; run %s again", d.what, *d.owner.replaced.Load(), d.owner.holders())
	case d.servesOldValues():
		return fmt.Sprintf("%s at %v belongs to a type that was declared again, and %s; run the cell that made the value again", d.what, d.at, uses)
	case failure != nil:
		return fmt.Sprintf("%s no longer compiles: %s; correct it, and run %s again", d.what, failure.problem, d.at.Unit)
	}
	return fmt.Sprintf("%s at %v %s; run %s again", d.what, d.at, uses, d.at.Unit)
}

// maxHolders is how many of the cells that took a function as a value are remembered.
const maxHolders = 3

func (e *Entity) holders() string {
	if len(e.takenIn) == 0 {
		return "the cell that made that value"
	}
	return strings.Join(e.takenIn, " or ")
}

// LatestCell names the cell that was last committed, which is the one that is running if any is.
func (d *Dependencies) LatestCell() string { return *d.library.latestCell.Load() }

// Outdatings counts the changes that may have made code outdated. What stands in for a call, as a
// compiled trace does, must make the call again when this has grown.
func (l *Library) Outdatings() int64 { return l.outdatings.Load() }

// replace marks an entity with the name of the cell that replaces it, unless this is a rehearsal.
func (s *Scope) replace(e *Entity, by string) {
	if s.undo != nil {
		return
	}
	for _, method := range e.Methods {
		keepForOldType(method)
	}
	e.replaced.Store(&by)
	if e.isUsed {
		s.outdatings.Add(1)
	}
}

// keepForOldType marks a method of a replaced type, and the functions that it leads to.
func keepForOldType(e *Entity) {
	if e.Func == nil || e.servesOldType.Swap(true) {
		return
	}
	for _, used := range e.Func.Unit.usedIn(e.Func.Decl.Body) {
		keepForOldType(used)
	}
}

// markOutdated is the part of Commit that marks what the cell replaces other than by declaring its
// name. before has the methods that each earlier type had.
func (u *Unit) markOutdated(before map[*Entity]map[string]*Entity) {
	s, by := u.scope, u.name
	if s.undo != nil {
		return
	}
	s.latestCell.Store(new(u.name))
	for e, methods := range before {
		for name, method := range methods {
			if e.Methods[name] != method {
				s.replace(method, by)
			}
		}
		for name := range e.Methods {
			if hidden := e.promoted[name]; hidden != nil {
				s.replace(hidden, by)
				delete(e.promoted, name)
			}
		}
	}
	if len(u.imports) > 0 { // Only such a cell checks the users of a package again.
		for _, e := range s.reread {
			s.replace(e, by)
		}
		s.reread = nil
	}
	for f, why := range u.failures {
		f.failure.Store(why)
		s.outdatings.Add(1)
	}
	u.markFunctionValues()
}

// markFunctionValues notes the declared functions that the cell's statements take as values, and
// those that they use and then replace with a variable.
func (u *Unit) markFunctionValues() {
	variables, called := u.AllVariables(), map[*ast.Ident]bool{}
	for _, stmt := range u.Stmts {
		for n := range ast.Preorder(stmt) {
			if call, ok := n.(*ast.CallExpr); ok {
				called[Named(call.Fun)] = true
			}
			id, _ := n.(*ast.Ident)
			f, ok := u.Uses[id].(*types.Func)
			if !ok || !inCell(f) || EntityOf(f) == nil {
				continue
			}
			e := EntityOf(f)
			if replacesEntity(variables, e) {
				e.wrapped.Store(true)
			}
			if !called[id] && !slices.Contains(e.takenIn, u.name) {
				e.takenIn = append(e.takenIn[max(len(e.takenIn)+1-maxHolders, 0):], u.name)
			}
		}
	}
}
