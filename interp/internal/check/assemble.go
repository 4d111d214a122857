package check

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/cell"
)

func isGeneric(d *ast.FuncDecl) bool {
	if d.Type.TypeParams != nil {
		return true
	}
	return d.Recv != nil && len(d.Recv.List) > 0 && strings.Contains(types.ExprString(d.Recv.List[0].Type), "[")
}

// assemble makes a file of the cell. Its statements are the body of one function. The
// bodies of its own functions follow them there, as closures, which is how they see the
// variables that the statements declare.
func (u *Unit) assemble() {
	u.file, u.closures = &ast.File{Name: ast.NewIdent("main")}, map[*ast.FuncDecl]*ast.FuncLit{}
	body := slices.Clone(u.Stmts)
	for _, d := range u.allDecls() {
		switch d := d.(type) {
		case *ast.GenDecl:
			if d.Tok != token.IMPORT {
				u.file.Decls = append(u.file.Decls, d)
			}
		case *ast.FuncDecl:
			// The order in which a program's variables are initialised depends on its functions.
			if d.Body == nil || isGeneric(d) || u.Program && len(u.Stmts) == 0 {
				u.file.Decls = append(u.file.Decls, d)
				continue
			}
			stub, lit := *d, &ast.FuncLit{Type: withReceiver(d), Body: d.Body}
			stub.Body = &ast.BlockStmt{List: []ast.Stmt{&ast.ForStmt{Body: &ast.BlockStmt{}}}}
			u.file.Decls, u.closures[d] = append(u.file.Decls, &stub), lit
			body = append(body, &ast.AssignStmt{Lhs: []ast.Expr{ast.NewIdent("_")}, Tok: token.ASSIGN, Rhs: []ast.Expr{lit}})
		}
	}
	u.wrapper = &ast.FuncType{Params: &ast.FieldList{}}
	u.file.Decls = append(u.file.Decls, &ast.FuncDecl{Name: ast.NewIdent("_"), Type: u.wrapper, Body: &ast.BlockStmt{List: []ast.Stmt{&ast.BlockStmt{List: body}}}})
}

// reserved reports whether only a function may have a name at a package's top level. An earlier
// variable of that name is a parameter of the function that holds the statements.
func reserved(name string) bool { return name == "main" || name == "init" }

// withReceiver returns a function's type with any receiver as the first parameter.
func withReceiver(d *ast.FuncDecl) *ast.FuncType {
	params := &ast.FieldList{}
	if d.Recv != nil {
		params.List = d.Recv.List
	}
	params.List = slices.Concat(params.List, d.Type.Params.List)
	for i, field := range params.List {
		if len(field.Names) == 0 {
			params.List[i] = &ast.Field{Names: []*ast.Ident{ast.NewIdent("_")}, Type: field.Type}
		}
	}
	return &ast.FuncType{Func: d.Type.Func, Params: params, Results: d.Type.Results}
}

// prelude returns a file that declares the earlier entities which the cell needs. What it
// needs from packages goes straight into a scope.
func (u *Unit) prelude() *ast.File {
	s, own := u.scope, map[string]bool{}
	for _, d := range u.file.Decls {
		for _, key := range declaredKeys(d) {
			own[key] = true
		}
	}
	u.earlier = map[string]*Entity{}
	var work []*Entity
	need := func(e *Entity) string {
		name := e.ID
		if u.repeated[e] {
			return e.Name
		} else if s.names[e.Name] == e && !own[e.Name] {
			name = e.Name
		}
		if u.earlier[name] == nil {
			u.earlier[name], work = e, append(work, e)
		}
		return name
	}
	var text strings.Builder
	write := func(stub string) {
		text.WriteString(madeUp.ReplaceAllStringFunc(stub, func(id string) string {
			if e := s.byID[id]; e != nil {
				return need(e)
			}
			u.provideForeign(id)
			return id
		}) + "\n")
	}
	mentioned := map[string]bool{}
	for n := range ast.Preorder(u.file) {
		if id, ok := n.(*ast.Ident); ok && id != u.file.Name && !own[id.Name] && !mentioned[id.Name] {
			mentioned[id.Name] = true
			if s.names[id.Name] != nil {
				need(s.names[id.Name])
			} else if stub := u.renamedVariables[id.Name]; stub != "" {
				write(stub)
			}
		}
	}
	for i := 0; i < len(work); i++ {
		e := work[i]
		write(e.stub)
		if reserved(e.Name) {
			u.wrapper.Params.List = append(u.wrapper.Params.List, &ast.Field{Names: []*ast.Ident{ast.NewIdent(e.Name)}, Type: ast.NewIdent(e.Name + renaming)})
		}
		for _, name := range slices.Sorted(maps.Keys(e.Methods)) {
			if u.earlier[e.Name] != e || !own[e.Methods[name].Key()] {
				write(e.Methods[name].stub)
			}
		}
	}
	u.providePackages(mentioned)
	file, _ := parser.ParseFile(u.Files, "an earlier cell", "package main\n"+text.String(), parser.SkipObjectResolution)
	return file
}

// providePackages gives the cell's scope the packages, and the members of those imported
// with a dot, that it mentions and that nothing else has the name of.
func (u *Unit) providePackages(mentioned map[string]bool) {
	var dotted []*Unit
	for _, imports := range []map[string]string{u.imports, u.scope.imports} {
		for name := range imports {
			if name[0] == '.' {
				dotted = append(dotted, u.Imported(name))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(mentioned)) {
		if u.earlier[name] != nil {
			continue
		}
		p := u.Imported(name)
		if shadowed := u.renamedPackages[name]; shadowed != "" {
			p = u.Imported(shadowed)
		}
		if p != nil {
			u.provided.Insert(types.NewPkgName(0, u.Package, name, p.Package))
			u.Needs = append(u.Needs, p)
		}
		for _, p := range dotted {
			if obj := p.Package.Scope().Lookup(name); obj != nil && obj.Exported() {
				u.provided.Insert(obj)
			}
		}
	}
}

// declaredKeys returns the names that a declaration declares, or for a method "Type.Method".
func declaredKeys(d ast.Decl) (keys []string) {
	switch d := d.(type) {
	case *ast.FuncDecl:
		if d.Recv == nil || len(d.Recv.List) == 0 {
			return []string{d.Name.Name}
		}
		receiver, _, _ := strings.Cut(strings.Trim(types.ExprString(d.Recv.List[0].Type), "(*)"), "[")
		return []string{receiver + "." + d.Name.Name}
	case *ast.GenDecl:
		for _, id := range DeclaredIn(d) {
			keys = append(keys, id.Name)
		}
	}
	return keys
}

// DeclaredIn returns the identifiers that a declaration of types, constants or variables
// declares, or that a statement may, but for blanks.
func DeclaredIn(n ast.Node) (all []*ast.Ident) {
	switch n := n.(type) {
	case *ast.LabeledStmt:
		return DeclaredIn(n.Stmt)
	case *ast.DeclStmt:
		return DeclaredIn(n.Decl)
	case *ast.AssignStmt:
		for _, e := range n.Lhs {
			if id, ok := e.(*ast.Ident); ok && n.Tok == token.DEFINE {
				all = append(all, id)
			}
		}
	case *ast.GenDecl:
		for _, spec := range n.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				all = append(all, spec.Name)
			case *ast.ValueSpec:
				all = append(all, spec.Names...)
			}
		}
	}
	return slices.DeleteFunc(all, func(id *ast.Ident) bool { return id.Name == "_" })
}

// renaming is added to an identifier that is made to refer to something else.
const renaming = cell.Mark + "0"

// findShadowedPackages makes data.ReadCSV mean the package where a variable named
// data has no such member. It reports whether it changed anything.
func (u *Unit) findShadowedPackages() (changed bool) {
	for n := range ast.Preorder(u.file) {
		sel, ok := n.(*ast.SelectorExpr)
		if !ok || u.Selections[sel] != nil {
			continue
		}
		id, ok := sel.X.(*ast.Ident)
		if _, isPackage := u.Uses[id].(*types.PkgName); !ok || isPackage {
			continue
		}
		if p := u.Imported(id.Name); p != nil && p.Package.Scope().Lookup(sel.Sel.Name) != nil {
			u.renamedPackages[id.Name+renaming], changed = id.Name, true
			id.Name += renaming
		}
	}
	return changed
}

// showVariablesToGenerics lets generic functions, which cannot be checked as closures, see
// the variables that the cell's statements declare. Their types are known by now, so each
// gets a stub. It reports whether it changed anything.
func (u *Unit) showVariablesToGenerics(problems []problem) (changed bool) {
	variables := map[string]*types.Var{}
	for _, s := range u.Stmts {
		for _, v := range u.Variables(s) {
			variables[v.Name()] = v
		}
	}
	for _, d := range u.allDecls() {
		f, ok := d.(*ast.FuncDecl)
		if !ok || f.Body == nil || !isGeneric(f) {
			continue
		}
		for n := range ast.Preorder(f.Body) {
			id, ok := n.(*ast.Ident)
			if !ok || variables[id.Name] == nil {
				continue
			}
			undefined := slices.ContainsFunc(problems, func(p problem) bool { return p.pos == id.Pos() && p.Message == "undefined: "+id.Name })
			if obj := u.Uses[id]; undefined || obj != nil && (obj == u.Package.Scope().Lookup(id.Name) || obj == u.provided.Lookup(id.Name) || obj.Parent() == types.Universe) {
				typ := speller{Library: u.scope.Library, own: u.Package}.spell(variables[id.Name].Type())
				id.Name += renaming
				u.renamedVariables[id.Name], changed = "var "+id.Name+" "+typ, true
			}
		}
	}
	return changed
}
