package export

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/check"
)

// An edit replaces so many bytes at a position.
type edit struct {
	pos    token.Pos
	length int
	text   string
}

// apply makes edits to text that starts at a position. Of two at one place, the first stands.
func apply(text string, start token.Pos, edits []edit) string {
	slices.SortStableFunc(edits, func(a, b edit) int { return int(a.pos - b.pos) })
	var b strings.Builder
	done := 0
	for _, e := range edits {
		if at := int(e.pos - start); at >= done {
			b.WriteString(text[done:at] + e.text)
			done = at + e.length
		}
	}
	return b.String() + text[done:]
}

func replace(id *ast.Ident, text string) edit { return edit{id.Pos(), len(check.Plain(id.Name)), text} }

// text returns a node's source with the file's names, from the start of any doc comment.
func (p *program) text(u *check.Unit, n ast.Node, doc *ast.CommentGroup, edits ...edit) string {
	ast.PreorderStack(n, nil, func(inner ast.Node, around []ast.Node) bool {
		id, ok := inner.(*ast.Ident)
		if !ok {
			return true
		}
		obj := u.Uses[id]
		selected := false
		if len(around) > 0 {
			sel, ok := around[len(around)-1].(*ast.SelectorExpr)
			selected = ok && sel.Sel == id
		}
		if pkg, ok := obj.(*types.PkgName); ok {
			edits = append(edits, replace(id, p.importName(pkg.Imported().Path(), pkg.Imported().Name())))
		} else if e := entityFor(u, id); e != nil {
			edits = append(edits, replace(id, p.names[e]))
		} else if !selected && obj != nil && obj.Pkg() != nil && obj.Pkg() != u.Package && obj.Pkg().Scope().Lookup(id.Name) == obj { // imported with a dot
			edits = append(edits, replace(id, p.importName(obj.Pkg().Path(), obj.Pkg().Name())+"."+id.Name))
		}
		return true
	})
	start := n.Pos()
	if doc != nil {
		start = doc.Pos()
	}
	return apply(u.Excerpt(start, n.End()).Text, start, edits)
}

var qualified = regexp.MustCompile("\x00([^\x00]*)\x00([^\x00]*)\x00\\.([\\pL\\pN_]+)")

// typeText writes a type with the file's names. It reports false if one of them is private
// to another package.
func (p *program) typeText(u *check.Unit, t types.Type) (text string, ok bool) {
	ok, text = true, types.TypeString(t, func(pkg *types.Package) string { return "\x00" + pkg.Path() + "\x00" + pkg.Name() + "\x00" })
	return qualified.ReplaceAllStringFunc(text, func(match string) string {
		m := qualified.FindStringSubmatch(match)
		if m[1] == "main" {
			return p.names[check.EntityOf(u.Package.Scope().Lookup(m[3]))]
		}
		if ok = ok && token.IsExported(m[3]); !ok {
			return m[2] + "." + m[3]
		}
		return p.importName(m[1], m[2]) + "." + m[3]
	}), ok
}

// useUnused adds what makes the compiler accept a file's unused variables, and removes its
// unused labels.
func useUnused(u *check.Unit, text string) string {
	var edits []edit
	for _, pos := range u.Unused {
		id, around := u.Find(func(id *ast.Ident) bool { return id.Pos() == pos })
		if labelled, ok := around[len(around)-1].(*ast.LabeledStmt); ok {
			edits = append(edits, edit{pos, int(labelled.Colon-pos) + 1, ""})
			continue
		}
		i := len(around) - 1
		for _, isStmt := around[i].(ast.Stmt); !isStmt; _, isStmt = around[i].(ast.Stmt) {
			i--
		}
		at, use := around[i].End(), "\n_ = "+id.Name+";"
		if loop, ok := around[i].(*ast.RangeStmt); ok {
			at = loop.Body.Lbrace + 1
		} else {
			at, use = firstInside(around[i-1], around[i], at, use)
		}
		edits = append(edits, edit{at, 0, use})
	}
	main := u.Decls[len(u.Decls)-1].Pos()
	return apply(text, main-token.Pos(u.Offset(main)), edits)
}

// firstInside returns where a variable that a statement declares can be used, if the statement
// is in the header of outer, and otherwise returns what it is given.
func firstInside(outer, stmt ast.Node, at token.Pos, use string) (token.Pos, string) {
	var clauses *ast.BlockStmt
	switch outer := outer.(type) {
	case *ast.IfStmt:
		return outer.Body.Lbrace + 1, use
	case *ast.ForStmt:
		return outer.Body.Lbrace + 1, use
	case *ast.CommClause:
		if outer.Comm == stmt {
			return outer.Colon + 1, use
		}
	case *ast.SwitchStmt:
		clauses = outer.Body
	case *ast.TypeSwitchStmt:
		clauses = outer.Body
	}
	switch {
	case clauses == nil:
		return at, use
	case len(clauses.List) == 0:
		return clauses.Lbrace + 1, "default:" + use
	}
	return clauses.List[0].(*ast.CaseClause).Colon + 1, use
}
