package check

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/cell"
)

// A declaration is the text of a function, a method, a type or a group of constants. When
// something that it uses becomes another entity, it is checked again with the cell that
// does that, which is how a redefinition reaches earlier callers.
type declaration struct {
	// Part has no text for a statement whose function literals are in its variables. That
	// cannot be run again, so the user is told, and calling them is an error.
	cell.Part
	entities []*Entity
	// exposes holds the keys that it uses outside a body, which its own users depend on.
	exposes map[string]bool
	// unit is the serial number of the cell in which the user typed it.
	unit int
	// packages holds the interpreted packages that it uses, by name.
	packages map[string]*types.Package
}

// means reports whether one of a declaration's entities is still what its name means.
func (s *Scope) means(d *declaration, e *Entity) bool {
	if e.Of != nil {
		return e.source == d && s.names[e.Of.Name] == e.Of && e.Of.Methods[e.Name] == e
	}
	return e.source == d && s.names[e.Name] == e
}

// left returns the entities of a declaration that are current, and that a cell which declares
// own leaves so.
func (s *Scope) left(d *declaration, own map[string]bool) []*Entity {
	return slices.DeleteFunc(slices.Clone(d.entities), func(e *Entity) bool { return own[e.Key()] || !s.means(d, e) })
}

// reparse parses a declaration again. In a group of constants, those that have been replaced
// become blanks.
func (u *Unit) reparse(d *declaration, own map[string]bool) ast.Decl {
	parsed, left, text := u.Declaration(d.Part), u.scope.left(d, own), []byte(d.Text)
	if len(left) == len(d.entities) {
		return parsed
	}
	for _, id := range DeclaredIn(parsed) {
		if !slices.ContainsFunc(left, func(e *Entity) bool { return e.Name == id.Name }) {
			copy(text[u.Offset(id.Pos()):], "_"+strings.Repeat(" ", len(id.Name)-1))
		}
	}
	return u.Declaration(cell.Part{Text: string(text), Pos: d.Pos})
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

// rememberLiterals has Commit note what the function literals use that a statement puts in its
// variables.
func (u *Unit) rememberLiterals(s ast.Stmt) {
	d, uses := &declaration{Part: cell.Part{Pos: u.Pos(s.Pos())}}, map[string]bool{}
	for _, v := range u.Variables(s) {
		if holdsFunctions(v.Type(), 0) {
			d.entities = append(d.entities, u.entities[v])
		}
	}
	if len(d.entities) == 0 {
		return
	}
	ast.PreorderStack(s, nil, func(n ast.Node, around []ast.Node) bool {
		if id, ok := n.(*ast.Ident); ok && u.Uses[id] != nil && u.Uses[id].Pkg() == u.Package && EntityOf(u.Uses[id]) != nil &&
			slices.ContainsFunc(around, func(n ast.Node) bool { _, ok := n.(*ast.FuncLit); return ok }) {
			uses[EntityOf(u.Uses[id]).Key()] = true
		}
		return true
	})
	u.register(d, uses)
}

func holdsFunctions(t types.Type, depth int) bool {
	switch t := t.Underlying().(type) {
	case *types.Struct:
		return depth < 4 && slices.ContainsFunc(slices.Collect(t.Fields()), func(f *types.Var) bool { return holdsFunctions(f.Type(), depth+1) })
	case interface{ Elem() types.Type }:
		return depth < 4 && holdsFunctions(t.Elem(), depth+1)
	}
	_, ok := t.Underlying().(*types.Signature)
	return ok
}

func (u *Unit) rememberText(n ast.Node, part cell.Part, body *ast.BlockStmt, names ...*ast.Ident) {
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
		case *types.Builtin:
			key = builtin + obj.Name()
		case *types.PkgName:
			key = Plain(obj.Name())
			d.packages[key] = obj.Imported()
		default:
			if e := EntityOf(obj); e != nil && obj.Pkg() == u.Package {
				key, e.Captured, e.InGeneric = e.Key(), true, e.InGeneric || generic
				if refreshed != nil && e.Kind == token.VAR && !u.Known(e) && (refreshed.After == nil || refreshed.After.order < e.order) {
					refreshed.After = e
				}
			}
		}
		if key != "" {
			uses[key], d.exposes[key] = true, d.exposes[key] || body == nil || id.Pos() < body.Pos()
		}
	}
	u.register(d, uses)
}

func (u *Unit) register(d *declaration, uses map[string]bool) {
	s := u.scope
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
