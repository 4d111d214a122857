package check

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/modules"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

// importer adapts a function to types.Importer.
type importer func(importPath string) (*types.Package, error)

func (f importer) Import(importPath string) (*types.Package, error) { return f(importPath) }

// An importError says why a package cannot be used. Its cause, if it has one, is errors in
// the package's files.
type importError struct {
	text  string
	cause error
}

func (e *importError) Error() string { return e.text }
func (e *importError) Unwrap() error { return e.cause }

// load returns a package that a cell imports. One that is interpreted is read again if its
// files have changed.
func (l *Library) load(ctx context.Context, importPath string) (*Unit, error) {
	known := l.standard(importPath)
	if symbols.Private(importPath) {
		return nil, &importError{text: fmt.Sprintf("cannot import %q, which is the interpreter's own", importPath)}
	} else if known != nil && (known.Hidden || ctx.Err() != nil) {
		return known, nil
	}
	listed, err := l.Workspace.List(ctx, importPath)
	if err != nil {
		return nil, &importError{text: fmt.Sprintf("cannot import %q: %v%s", importPath, err, typo.Hint(importPath, symbols.Paths()))}
	}
	u, failure := l.read(importPath, listed, map[string]*Unit{})
	if failure != nil {
		failure.text = fmt.Sprintf("cannot import %q: it %s", importPath, failure.text)
		return nil, failure
	}
	return u, nil
}

// outOfDate reports whether a package imports, at any remove, one that has been read again since.
func (l *Library) outOfDate(p *Unit, seen map[*Unit]bool) bool {
	seen[p] = true
	return l.packages[p.Package.Path()] != p || slices.ContainsFunc(p.Needs, func(needed *Unit) bool { return !seen[needed] && l.outOfDate(needed, seen) })
}

// read checks a package after those that it imports. Its error's text follows "it".
func (l *Library) read(importPath string, listed map[string]*modules.Package, done map[string]*Unit) (*Unit, *importError) {
	known, p := l.standard(importPath), listed[importPath]
	if u, seen := done[importPath]; seen && u == nil {
		return nil, &importError{text: "is in an import cycle"}
	} else if seen || known != nil && known.Hidden {
		return known, nil
	}
	if why := unusable(importPath, p); why != "" {
		return nil, &importError{text: why}
	}
	done[importPath] = nil
	u := NewScope(l).newUnit(importPath, &cell.Code{Files: token.NewFileSet()})
	u.fingerprint = p.Fingerprint()
	for _, inner := range p.Imports {
		needed, failure := l.read(inner, listed, done)
		if failure != nil {
			failure.text = fmt.Sprintf("imports %s, which %s", inner, failure.text)
			return nil, failure
		}
		u.fingerprint += fmt.Sprint(" ", needed.serial)
	}
	if known != nil && known.fingerprint == u.fingerprint {
		u = known
	} else if failure := u.readFiles(p); failure != nil {
		return nil, failure
	} else if known != nil {
		l.reread = append(l.reread, known.imported)
	}
	done[importPath], l.packages[importPath] = u, u
	return u, nil
}

const useCompiled = "; only pure Go can be interpreted, so use it from a compiled program"

// unusable says why a package cannot be read, or returns "".
func unusable(importPath string, p *modules.Package) string {
	first, _, _ := strings.Cut(importPath, "/")
	switch {
	case importPath == "C" || p != nil && p.Error != nil && p.UsesCgo():
		return "needs cgo" + useCompiled
	case p != nil && p.Standard && p.Dir != "":
		return "is a part of the standard library that only compiled code can use"
	case (p == nil || p.Dir == "") && strings.HasPrefix(importPath, "github.com/gotpu/gotpu/"):
		return "is not among the packages that gotpu offers" + typo.Hint(importPath, symbols.Paths())
	case (p == nil || p.Dir == "") && !strings.Contains(first, "."):
		return "is in neither the standard library nor the enclosing module" + typo.Hint(importPath, symbols.Paths())
	case p == nil || p.Dir == "":
		return "is in no module that the session has; fetch it with %get " + importPath
	case p.Error != nil && len(p.GoFiles) == 0:
		return "cannot be read: " + p.Error.Err
	}
	return ""
}

func (u *Unit) readFiles(p *modules.Package) *importError {
	texts, names, version := map[string][]byte{}, []string{}, ""
	for _, name := range p.GoFiles {
		name = filepath.Join(p.Dir, name)
		text, err := os.ReadFile(name)
		if err != nil {
			return &importError{text: "cannot be read: " + err.Error()}
		}
		texts[name], names = text, append(names, name)
	}
	version = "go1.16"
	if p.Module != nil && p.Module.GoVersion != "" { // the Go tool assumes the same
		version = "go" + p.Module.GoVersion
	}
	if why := tooNew(version); why != "" {
		return &importError{text: why}
	}
	u.Package, u.imported = types.NewPackage(p.ImportPath, ""), &Entity{Name: "package " + p.ImportPath, Kind: token.IMPORT}
	err := u.checkFiles(texts, names, version)
	bodiless := slices.IndexFunc(u.Decls, func(d ast.Decl) bool {
		f, ok := d.(*ast.FuncDecl)
		return ok && f.Body == nil
	})
	switch {
	case bodiless >= 0:
		f := u.Decls[bodiless].(*ast.FuncDecl)
		return &importError{"has assembly, or links to another package's private code" + useCompiled, u.At(f.Name.Pos(), "%s has no body in Go", f.Name.Name)}
	case err != nil && p.UsesCgo():
		return &importError{text: "needs cgo" + useCompiled}
	case err != nil:
		return &importError{"does not compile", err}
	case u.Package.Name() == "main":
		return &importError{text: "is a program, and not a package"}
	}
	if err := u.readEmbedded(p); err != nil {
		return &importError{"embeds files in a way that cannot be interpreted", err}
	}
	return nil
}

func (u *Unit) checkFiles(texts map[string][]byte, names []string, version string) error {
	var files []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(u.Files, name, texts[name], parser.SkipObjectResolution|parser.ParseComments)
		if list := (scanner.ErrorList{}); errors.As(err, &list) {
			return &cell.Error{Pos: source.Pos{Unit: name, Line: list[0].Pos.Line}, Column: list[0].Pos.Column, Message: "syntax error: " + list[0].Msg}
		}
		if why := tooNew(file.GoVersion); why != "" {
			return u.At(file.Package, "the file %s", why)
		}
		files, u.Decls = append(files, file), append(u.Decls, file.Decls...)
	}
	problems := u.run(types.Config{GoVersion: version, DisableUnusedImportCheck: true, Importer: importer(func(importPath string) (*types.Package, error) {
		u.Needs = append(u.Needs, u.scope.standard(importPath))
		return u.scope.standard(importPath).Package, nil
	})}, files...)
	if len(problems) > 0 {
		return join(problems, func(problem) string { return "" })
	}
	u.entities = map[types.Object]*Entity{}
	for _, d := range u.Decls {
		for _, id := range DeclaredIn(d) {
			u.entity(u.Defs[id], nil, d.(*ast.GenDecl).Tok, "").Methods = map[string]*Entity{}
		}
	}
	for _, d := range u.Decls {
		if d, ok := d.(*ast.FuncDecl); ok && d.Name.Name != "_" {
			f := u.newFunc(d)
			f.Entity = u.entity(f.Obj, nil, token.FUNC, "")
			f.Entity.Func = f
			if d.Recv != nil {
				f.Entity.Of = u.entities[Receiver(f.Obj.Signature()).Obj()]
				f.Entity.Of.Methods[f.Obj.Name()] = f.Entity
			}
		}
	}
	return nil
}

// readEmbedded reads the files of the strings and byte slices that have a //go:embed line.
func (u *Unit) readEmbedded(p *modules.Package) error {
	u.Embedded = map[*types.Var]string{}
	for _, d := range u.Decls {
		gen, ok := d.(*ast.GenDecl)
		if !ok || gen.Tok != token.VAR {
			continue
		}
		for _, spec := range gen.Specs {
			spec := spec.(*ast.ValueSpec)
			pattern := embedPattern(gen.Doc) + embedPattern(spec.Doc)
			if pattern == "" {
				continue
			}
			v := u.Defs[spec.Names[0]].(*types.Var)
			i := slices.IndexFunc(p.EmbedFiles, func(name string) bool { matches, _ := filepath.Match(pattern, name); return matches })
			if _, isFS := v.Type().Underlying().(*types.Struct); isFS || i < 0 {
				return u.At(v.Pos(), "only a string or a []byte can be embedded, from one file; read the files with os.DirFS")
			}
			text, err := os.ReadFile(filepath.Join(p.Dir, p.EmbedFiles[i]))
			if err != nil {
				return u.At(v.Pos(), "%v", err)
			}
			u.Embedded[v] = string(text)
		}
	}
	return nil
}

func embedPattern(doc *ast.CommentGroup) string {
	for i := 0; doc != nil && i < len(doc.List); i++ {
		if pattern, ok := strings.CutPrefix(doc.List[i].Text, "//go:embed "); ok {
			if unquoted, err := strconv.Unquote(strings.TrimSpace(pattern)); err == nil {
				return unquoted
			}
			return strings.TrimSpace(pattern)
		}
	}
	return ""
}
