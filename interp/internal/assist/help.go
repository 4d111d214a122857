package assist

import (
	"fmt"
	"go/ast"
	"go/types"
	"path/filepath"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/docs"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

type description docs.Entry

// signature is the declaration on one line.
func (d description) signature() string {
	first, _, more := strings.Cut(d.Decl, "\n")
	if more && strings.HasPrefix(first, "type ") {
		return strings.TrimSuffix(first, " {")
	}
	return strings.Join(strings.Fields(d.Decl), " ")
}

// Help returns the declaration and the doc comment of the name that text ends with, or else of
// the function whose call it ends inside. It returns "" if there is neither.
func Help(scope *check.Scope, text string) string {
	ends := []string{text}
	open, inCode := cell.Open(text)
	for _, at := range open {
		if text[at] == '(' {
			ends = append(ends, text[:at])
		}
	}
	if !inCode {
		ends = ends[1:]
	}
	for _, end := range ends {
		if c := findName(scope, end); c != nil && c.ObjectOf(c.id) != nil {
			d := c.describe(c.ObjectOf(c.id))
			return strings.TrimSpace(d.Decl + "\n\n" + d.Doc)
		}
	}
	return ""
}

// findName is find for text that ends in a name. A package that is not imported is found by it too.
func findName(scope *check.Scope, text string) *cursor {
	if strings.TrimRightFunc(text, InName) == text {
		return nil
	}
	c := find(scope, text)
	first, _, _ := strings.Cut(lastChain(text), ".")
	for _, importPath := range symbols.Paths() {
		if (c == nil || c.ObjectOf(c.id) == nil) && symbols.Name(importPath) == first {
			c = find(scope, fmt.Sprintf("import %q\n%s", importPath, lastChain(text)))
		}
	}
	return c
}

// Hint returns "; did you mean X?" for a name that Help does not know, or "".
func Hint(scope *check.Scope, text string) string {
	c := findName(scope, text)
	if c == nil {
		return ""
	}
	return c.Hint(c.id, c.around)
}

func (c *cursor) describe(obj types.Object) description {
	if name, ok := obj.(*types.PkgName); ok {
		p := name.Imported()
		return description{fmt.Sprintf("package %s // import %q", p.Name(), p.Path()), packageDocs(p)[""].Doc}
	}
	var d description
	switch e := check.EntityOf(obj); {
	case e != nil && obj.Pkg().Path() == "main":
		d = ofEntity(e)
	case obj.Parent() == nil:
		d = c.member(obj)
	case obj.Pkg() == nil:
		d = description(docs.Compiled("builtin")[obj.Name()])
	default:
		d = description(packageDocs(obj.Pkg())[obj.Name()])
	}
	if d.Decl == "" {
		d.Decl = check.Plain(types.ObjectString(obj, qualifier))
	}
	if constant, ok := obj.(*types.Const); ok {
		d.Decl += " = " + constant.Val().String()
	}
	if obj.Pkg() != nil && symbols.Name(obj.Pkg().Path()) != "" && packageDocs(obj.Pkg()) == nil {
		d.Doc = "The standard library's doc comments are read from a Go installation, and none was found."
	}
	return d
}

func qualifier(p *types.Package) string {
	if p.Path() == "main" {
		return ""
	}
	return p.Name()
}

func packageDocs(p *types.Package) docs.Package {
	if symbols.Name(p.Path()) != "" || p == types.Unsafe {
		return docs.Compiled(p.Path())
	}
	u := check.UnitOf(types.NewVar(0, p, "", nil))
	if u == nil || p.Path() == "main" || len(u.Decls) == 0 {
		return nil
	}
	if u.Docs == nil {
		u.Docs = docs.Read(filepath.Dir(u.Pos(u.Decls[0].Pos()).Unit))
	}
	return u.Docs.(docs.Package)
}

// ofEntity describes a function, a method or a type that a cell declared.
func ofEntity(e *check.Entity) description {
	if e.Source() == "" {
		return description{}
	}
	return description(docs.Parse(e.Source())[e.Key()])
}

// member describes a field or a method, from the docs of the type that declares it. That may
// be embedded in the one that it is selected from.
func (c *cursor) member(obj types.Object) description {
	sel, _ := c.around[len(c.around)-1].(*ast.SelectorExpr)
	if sel == nil || c.TypeOf(sel.X) == nil {
		return description{}
	}
	seen := map[types.Type]bool{}
	for holders := []types.Type{c.TypeOf(sel.X)}; len(holders) > 0; holders = holders[1:] {
		t := types.Unalias(check.Pointee(holders[0]))
		if seen[t] {
			continue
		}
		seen[t] = true
		if code.Is[*types.Struct](t) {
			for f := range t.Underlying().(*types.Struct).Fields() {
				if f.Embedded() {
					holders = append(holders, f.Type())
				}
			}
		}
		named, _ := t.(*types.Named)
		if named == nil || named.Obj().Pkg() == nil {
			continue
		}
		p := packageDocs(named.Obj().Pkg())
		if e := check.EntityOf(named.Obj()); e != nil && e.Source() != "" {
			p = docs.Parse(e.Source())
		}
		if entry, ok := p[named.Obj().Name()+"."+obj.Name()]; ok {
			if types.IsInterface(t) { // its methods are written as fields
				entry.Decl = "func (" + named.Obj().Name() + ") " + strings.Replace(entry.Decl, " func", "", 1)
			}
			return description(entry)
		}
	}
	return description{}
}
