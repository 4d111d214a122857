package check

import (
	"fmt"
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

// suggest returns what to add to an error that may be a misspelling or a missing import.
func (u *Unit) suggest(p problem) string {
	if hint := u.newerForm(p); hint != "" {
		return hint
	}
	if !strings.Contains(p.Message, "undefined") && !strings.HasPrefix(p.Message, "unknown field") || strings.Contains(p.Message, " have ") {
		return ""
	}
	id, around := u.Find(func(id *ast.Ident) bool { return id.Pos() == p.pos })
	if id == nil {
		return ""
	}
	sel, _ := around[len(around)-1].(*ast.SelectorExpr)
	if sel != nil && sel.X == id {
		var paths []string
		for _, importPath := range symbols.Paths() {
			if symbols.Name(importPath) == id.Name && u.scope.standard(importPath).Package.Scope().Lookup(sel.Sel.Name) != nil {
				paths = append(paths, fmt.Sprintf("%q", importPath))
			}
		}
		if len(paths) > 0 {
			return "; did you mean to import " + strings.Join(paths, " or ") + "?"
		}
	}
	for _, name := range []string{"fmt", "tensor", "nn", "math", "strings"} {
		if sel == nil && !strings.HasPrefix(p.Message, "unknown field") && id.IsExported() && u.Imported(name).Package.Scope().Lookup(id.Name) != nil {
			return "; did you mean " + name + "." + id.Name + "?"
		}
	}
	return u.Hint(id, around)
}

// Hint suggests what an unknown identifier may be a misspelling of.
func (u *Unit) Hint(id *ast.Ident, around []ast.Node) string {
	members, others := u.Candidates(id, around)
	for _, obj := range members {
		others = append(others, obj.Name())
	}
	return typo.Hint(id.Name, others)
}

// Find returns the first of a cell's identifiers that matches, and the nodes around it,
// outermost first.
func (u *Unit) Find(matches func(*ast.Ident) bool) (found *ast.Ident, around []ast.Node) {
	ast.PreorderStack(u.file, nil, func(n ast.Node, stack []ast.Node) bool {
		if id, ok := n.(*ast.Ident); ok && found == nil && matches(id) {
			found, around = id, slices.Clone(stack)
		}
		return found == nil
	})
	return found, around
}

// Candidates returns what could stand where an identifier does: the objects that this check
// has seen, and the names of the rest.
func (u *Unit) Candidates(id *ast.Ident, around []ast.Node) (objects []types.Object, names []string) {
	parent := around[len(around)-1]
	if sel, ok := parent.(*ast.SelectorExpr); ok && sel.Sel == id {
		return u.members(sel.X), nil
	}
	if pair, ok := parent.(*ast.KeyValueExpr); ok && pair.Key == id {
		parent = around[len(around)-2]
	}
	if literal, ok := parent.(*ast.CompositeLit); ok && literal.Type != id && u.TypeOf(literal) != nil {
		if fields, ok := Pointee(u.TypeOf(literal)).Underlying().(*types.Struct); ok {
			objects = slices.DeleteFunc(literalKeys(fields), hidden)
			if parent != around[len(around)-1] {
				return objects, nil
			}
		}
	}
	for _, n := range append(slices.Clone(around), u.file) {
		switch function := n.(type) {
		case *ast.FuncDecl:
			n = function.Type
		case *ast.FuncLit:
			n = function.Type
		}
		for _, obj := range declaredInScope(u.Scopes[n]) {
			if u.Files.PositionFor(obj.Pos(), false).Line <= u.Files.PositionFor(id.Pos(), false).Line && u.Defs[id] != obj {
				objects = append(objects, obj)
			}
		}
	}
	slices.Reverse(objects) // the innermost come first
	objects = slices.Concat(objects, declaredInScope(u.Package.Scope()), declaredInScope(u.provided))
	for name := range u.imports {
		if name[0] != '.' {
			names = append(names, name)
		}
	}
	return objects, append(names, u.scope.Names()...)
}

func declaredInScope(s *types.Scope) (objects []types.Object) {
	if s != nil {
		for _, name := range s.Names() {
			if Plain(name) == name && name != backlinkName {
				objects = append(objects, s.Lookup(name))
			}
		}
	}
	return objects
}

// Pointee returns what t points to, or t if it is no pointer.
func Pointee(t types.Type) types.Type {
	if p, ok := t.Underlying().(*types.Pointer); ok {
		return p.Elem()
	}
	return t
}

// members lists what may follow an expression and a dot.
func (u *Unit) members(x ast.Expr) (objects []types.Object) {
	if id, ok := x.(*ast.Ident); ok {
		// A variable with a package's name hides only the members that it has itself.
		if p := u.Imported(Plain(id.Name)); p != nil {
			objects = declaredInScope(p.Package.Scope())
		}
	}
	t := u.TypeOf(x)
	if t == nil || t == types.Typ[types.Invalid] {
		return slices.DeleteFunc(objects, hidden)
	}
	for _, m := range typeutil.IntuitiveMethodSet(t, nil) {
		objects = append(objects, m.Obj())
	}
	for holders, seen := []types.Type{t}, map[*types.Struct]bool{}; len(holders) > 0 && !u.Types[x].IsType(); holders = holders[1:] {
		if fields, ok := Pointee(holders[0]).Underlying().(*types.Struct); ok && !seen[fields] {
			seen[fields] = true
			for f := range fields.Fields() {
				objects = append(objects, f)
				if f.Embedded() {
					holders = append(holders, f.Type())
				}
			}
		}
	}
	return slices.DeleteFunc(objects, hidden)
}
