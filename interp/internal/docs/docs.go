// Package docs finds the declarations and doc comments of packages. gotpu's own are compiled
// in, and the standard library's are read from the user's Go installation.
package docs

//go:generate go run ./gen

import (
	"context"
	"go/ast"
	"go/build"
	"go/doc"
	"go/parser"
	"go/printer"
	"go/token"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/gotpu/gotpu/interp/internal/modules"
)

// Entry is a declaration without a body, and its comment.
type Entry struct{ Decl, Doc string }

// Package holds entries by "Name", "Type.Method" and "Type.Field". Its own is under "".
type Package map[string]Entry

var (
	mu    sync.Mutex
	known = map[string]Package{}
)

// goroot is that of the release that built this program, whose library cells have. If that is no
// longer installed, it is that of the Go on PATH.
var goroot = sync.OnceValue(func() string {
	if text, _ := os.ReadFile(filepath.Join(build.Default.GOROOT, "VERSION")); strings.HasPrefix(string(text), runtime.Version()+"\n") {
		return build.Default.GOROOT
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if out, err := modules.Go(ctx, "", []string{"GOTOOLCHAIN=local"}, "env", "GOROOT"); err == nil {
		return strings.TrimSpace(string(out))
	}
	return build.Default.GOROOT
})

// Compiled returns the docs of one of gotpu's packages or of the standard library's, or nil.
func Compiled(importPath string) Package {
	if own[importPath] != nil {
		return own[importPath]
	}
	mu.Lock()
	defer mu.Unlock()
	if _, tried := known[importPath]; !tried {
		known[importPath] = Read(filepath.Join(goroot(), "src", importPath))
	}
	return known[importPath]
}

// Read returns the docs of the package in a folder, or nil.
func Read(dir string) Package {
	p, err := build.ImportDir(dir, 0)
	if err != nil {
		return nil
	}
	files, all := token.NewFileSet(), Package{}
	for _, name := range p.GoFiles {
		file, _ := parser.ParseFile(files, filepath.Join(dir, name), nil, parser.ParseComments|parser.SkipObjectResolution)
		if file != nil {
			all.add(files, file, p.Name == "builtin")
		}
	}
	return all
}

// Parse returns the docs of some declarations, exported or not.
func Parse(text string) Package {
	files, all := token.NewFileSet(), Package{}
	file, _ := parser.ParseFile(files, "", "package main\n"+text, parser.ParseComments|parser.SkipObjectResolution)
	all.add(files, file, true)
	return all
}

func (p Package) add(files *token.FileSet, file *ast.File, private bool) {
	put := func(key, keyword string, node any, comments ...*ast.CommentGroup) {
		var text strings.Builder
		_ = (&printer.Config{Mode: printer.UseSpaces, Tabwidth: 4}).Fprint(&text, files, node)
		entry := Entry{Decl: keyword + text.String()}
		for _, c := range comments {
			if entry.Doc == "" {
				entry.Doc = strings.TrimSpace(string(new(doc.Package).Text(c.Text())))
			}
		}
		p[key] = entry
	}
	if file.Doc != nil {
		put("", "package ", file.Name, file.Doc)
	}
	if !private {
		ast.FileExports(file)
	}
	for _, d := range file.Decls {
		switch d := d.(type) {
		case *ast.FuncDecl:
			put(funcKey(d), "", &ast.FuncDecl{Recv: d.Recv, Name: d.Name, Type: d.Type}, d.Doc)
		case *ast.GenDecl:
			for _, spec := range d.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					bare := *spec
					bare.Doc, bare.Comment = nil, nil
					put(spec.Name.Name, "type ", &bare, spec.Doc, d.Doc)
					for _, field := range members(spec.Type) {
						for _, name := range field.Names {
							put(spec.Name.Name+"."+name.Name, name.Name+" ", field.Type, field.Doc, field.Comment)
						}
					}
				case *ast.ValueSpec:
					for _, name := range spec.Names { // the checker knows its type and value
						put(name.Name, "", ast.NewIdent(""), spec.Doc, spec.Comment, d.Doc)
					}
				}
			}
		}
	}
}

func funcKey(d *ast.FuncDecl) string {
	if d.Recv == nil || len(d.Recv.List) == 0 {
		return d.Name.Name
	}
	for n := range ast.Preorder(d.Recv.List[0].Type) {
		if id, ok := n.(*ast.Ident); ok {
			return id.Name + "." + d.Name.Name
		}
	}
	return d.Name.Name
}

func members(t ast.Expr) []*ast.Field {
	switch t := t.(type) {
	case *ast.StructType:
		return t.Fields.List
	case *ast.InterfaceType:
		return t.Methods.List
	}
	return nil
}
