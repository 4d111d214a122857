package check

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/cell"
)

// A declaration is the text of a function, a method, a type or a group of constants. When
// something that it uses becomes another entity, it is checked again with the cell that
// does that, which is how a redefinition reaches earlier callers.
type declaration struct {
	cell.Part
	entities []*Entity
	// exposes holds the keys that it uses outside a body, which its own users depend on.
	exposes map[string]bool
	// unit is the serial number of the cell in which the user typed it.
	unit int
	// packages holds the interpreted packages that it uses, by name.
	packages map[string]*types.Package
}

// current reports whether the declaration is still what all its names mean.
func (s *Scope) current(d *declaration) bool {
	return !slices.ContainsFunc(d.entities, func(e *Entity) bool {
		if e.Of != nil {
			return e.source != d || s.names[e.Of.Name] != e.Of || e.Of.Methods[e.Name] != e
		}
		return e.source != d || s.names[e.Name] != e
	})
}

// Source returns the text that declared a function, a method, a type or a constant of a
// cell, with its comment, and otherwise "".
func (e *Entity) Source() string {
	if e.source == nil {
		return ""
	}
	return e.source.Text
}

// remember has Commit keep the text of a declaration.
func (u *Unit) remember(d ast.Decl) {
	excerpt := func(doc *ast.CommentGroup, n ast.Node) cell.Part {
		if doc != nil {
			return u.Excerpt(doc.Pos(), n.End())
		}
		return u.Excerpt(n.Pos(), n.End())
	}
	switch d := d.(type) {
	case *ast.FuncDecl:
		u.rememberText(d, excerpt(d.Doc, d), d.Body, d.Name)
	case *ast.GenDecl:
		switch {
		case d.Tok == token.CONST || d.Tok == token.TYPE && !d.Lparen.IsValid():
			u.rememberText(d, excerpt(d.Doc, d), nil, DeclaredIn(d)...)
		case d.Tok == token.TYPE:
			for _, spec := range d.Specs {
				part := u.Excerpt(spec.Pos(), spec.End())
				part.Text = "type " + part.Text
				u.rememberText(spec, part, nil, spec.(*ast.TypeSpec).Name)
			}
		}
	}
}

func (u *Unit) rememberText(n ast.Node, part cell.Part, body *ast.BlockStmt, names ...*ast.Ident) {
	s := u.scope
	d, uses := &declaration{Part: part, exposes: map[string]bool{}, unit: u.serial, packages: map[string]*types.Package{}}, map[string]bool{}
	for _, id := range names {
		if e := u.entities[u.Defs[id]]; e != nil {
			d.entities = append(d.entities, e)
		}
	}
	f, _ := n.(*ast.FuncDecl)
	generic := f != nil && isGeneric(f)
	var refreshed *Func
	if i := slices.IndexFunc(u.Refreshed, func(r ast.Decl) bool { return r == n }); i >= 0 {
		d.unit = u.stale[i].unit
		if j := slices.IndexFunc(u.Funcs, func(f *Func) bool { return f.Decl == n }); j >= 0 && u.Known(u.Funcs[j].Entity) {
			refreshed = u.Funcs[j]
		}
	}
	for inner := range ast.Preorder(n) {
		// A method that is added later may hide a member that is promoted.
		if sel, ok := inner.(*ast.SelectorExpr); ok && u.Selections[sel] != nil && len(u.Selections[sel].Index()) > 1 {
			uses["."+sel.Sel.Name] = true
		}
		id, _ := inner.(*ast.Ident)
		var key string
		switch obj := u.Uses[id].(type) {
		case nil:
		case *types.PkgName:
			key = Plain(obj.Name())
			d.packages[key] = obj.Imported()
		default:
			if e := EntityOf(obj); e != nil && obj.Pkg() == u.Package {
				key, e.Captured, e.InGeneric = e.key(), true, e.InGeneric || generic
				if refreshed != nil && e.Kind == token.VAR && !u.Known(e) && (refreshed.After == nil || refreshed.After.order < e.order) {
					refreshed.After = e
				}
			}
		}
		if key != "" {
			uses[key], d.exposes[key] = true, d.exposes[key] || body == nil || id.Pos() < body.Pos()
		}
	}
	u.changes = append(u.changes, func() {
		for _, e := range d.entities {
			set(s, &e.source, d)
		}
		for key := range uses {
			// Those that have been replaced go whenever the list would grow.
			users := s.users[key]
			if len(users) == cap(users) {
				users = slices.DeleteFunc(slices.Clone(users), func(old *declaration) bool {
					return !slices.ContainsFunc(old.entities, func(e *Entity) bool { return e.source == old })
				})
			}
			put(s, s.users, key, append(users, d))
		}
	})
}

// checkWithUsers checks the cell together with the earlier declarations that it affects.
// One that no longer compiles is left as it was.
func (u *Unit) checkWithUsers() []problem {
	own, failed := map[string]bool{}, map[*declaration]bool{}
	for _, d := range u.Decls {
		for _, key := range declaredKeys(d) {
			own[key] = true
		}
	}
	for _, s := range u.Stmts {
		for _, id := range DeclaredIn(s) {
			own[id.Name] = true
		}
	}
	changed, widened := u.reloaded(), false
	for {
		u.stale, u.Refreshed = u.affected(own, changed, failed), nil
		for _, d := range u.stale {
			u.Refreshed = append(u.Refreshed, u.Declaration(d.Part))
		}
		problems := u.check()
		if !widened {
			widened = true
			u.findChanged(changed, own, len(problems) > 0)
			if len(u.affected(own, changed, failed)) > len(u.stale) {
				continue
			}
		}
		count := len(failed)
		for _, p := range problems {
			i := slices.IndexFunc(u.Refreshed, func(d ast.Decl) bool { return d.Pos() <= p.pos && p.pos <= d.End() })
			if i >= 0 && !failed[u.stale[i]] {
				failed[u.stale[i]] = true
				u.Notes = append(u.Notes, u.note(u.stale[i].entities[0], own, p))
			}
		}
		if len(failed) == count {
			return problems
		}
	}
}

// findChanged adds the keys that mean something else once the cell is in. If it has errors,
// those may be there only because the users of what it declares are out of date.
func (u *Unit) findChanged(changed, own map[string]bool, hasErrors bool) {
	for key := range own {
		changed[key] = hasErrors
	}
	for _, e := range u.Entities() {
		if !u.Known(e) {
			changed[e.key()], changed["."+e.Name] = true, changed["."+e.Name] || e.Of != nil
		}
		for _, m := range e.Methods {
			changed[m.key()] = changed[m.key()] || own[e.Name] && !own[m.key()] && m.source.dropped(own)
		}
	}
}

// dropped reports whether d is a method that was typed with its type, which is among the names
// that a cell now declares again.
func (d *declaration) dropped(own map[string]bool) bool {
	of := d.entities[0].Of
	return of != nil && own[of.Name] && of.source != nil && of.source.unit == d.unit
}

func (u *Unit) note(e *Entity, own map[string]bool, p problem) string {
	outcome := "keeps using the earlier definitions"
	if e.Of != nil && own[e.Of.Name] {
		outcome = "is not carried over to the new " + e.Of.Name
	}
	message, _, _ := strings.Cut(p.Message, "\n")
	return fmt.Sprintf("note: %s %s, since it no longer compiles: %v: %s", e.key(), outcome, p.Pos, message)
}

// reloaded returns the names of the cell's imports whose source has changed since it was used.
func (u *Unit) reloaded() map[string]bool {
	changed := map[string]bool{}
	for name, importPath := range u.imports {
		changed[name] = slices.ContainsFunc(u.scope.users[name], func(d *declaration) bool {
			old := d.packages[name]
			return old != nil && old.Path() == importPath && old != u.Imported(name).Package && u.scope.current(d)
		})
	}
	return changed
}

// affected returns the declarations to check again, when a cell declares own and changed
// are other entities than they were.
func (u *Unit) affected(own, changed map[string]bool, failed map[*declaration]bool) (all []*declaration) {
	s, seen, visited := u.scope, map[*declaration]bool{}, map[string]bool{}
	take := func(d *declaration) bool {
		usable := !failed[d] && s.current(d) && !slices.ContainsFunc(d.entities, func(e *Entity) bool { return own[e.key()] })
		if usable && !seen[d] {
			all, seen[d] = append(all, d), true
		}
		return usable
	}
	var visit func(key string)
	visit = func(key string) {
		if visited[key] {
			return
		}
		visited[key] = true
		for _, d := range s.users[key] {
			if len(d.entities) > 0 && !d.dropped(own) && take(d) && d.exposes[key] {
				for _, e := range d.entities {
					visit(e.key())
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if old := s.names[key]; old != nil {
			for _, name := range slices.Sorted(maps.Keys(old.Methods)) {
				if d := old.Methods[name].source; !d.dropped(own) && u.declaresType(key) {
					take(d)
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		if changed[key] {
			visit(key)
		}
	}
	return all
}

func (u *Unit) declaresType(name string) bool {
	return slices.ContainsFunc(u.Decls, func(d ast.Decl) bool {
		gen, ok := d.(*ast.GenDecl)
		return ok && gen.Tok == token.TYPE && slices.Contains(declaredKeys(d), name)
	})
}
