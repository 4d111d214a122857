package check

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/interp/internal/symbols"
)

// The source of the release that runs the test says which generics there are.
func TestEveryGenericOfTheStandardLibraryIsDeclared(t *testing.T) {
	library, found := NewScope(nil).Library, 0
	for _, importPath := range symbols.Paths() {
		if symbols.Own(importPath) {
			continue
		}
		pkg := library.standard(importPath).Package
		for _, key := range exportedGenerics(t, importPath) {
			found++
			name, method, isMethod := strings.Cut(key, ".")
			obj := pkg.Scope().Lookup(name)
			if obj != nil && isMethod {
				obj, _, _ = types.LookupFieldOrMethod(obj.Type(), true, pkg, method)
			}
			if obj == nil {
				t.Errorf("%s.%s is missing", importPath, key)
			}
		}
	}
	if found == 0 {
		t.Error("no generics were found in " + build.Default.GOROOT)
	}
}

// exportedGenerics returns the "Name" or "Type.Method" of each that a package of the standard library declares.
func exportedGenerics(t *testing.T, importPath string) (keys []string) {
	p, err := build.Import(importPath, "", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		ast.FileExports(file)
		for n := range ast.Preorder(file) {
			if f, ok := n.(*ast.FuncDecl); ok && isGeneric(f) && token.IsExported(declaredKeys(f)[0]) {
				keys = append(keys, declaredKeys(f)[0])
			} else if spec, ok := n.(*ast.TypeSpec); ok && spec.TypeParams != nil {
				keys = append(keys, spec.Name.Name)
			}
		}
	}
	return keys
}
