package check

import (
	"embed"
	"go/token"
	"go/types"
	"path"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/cell"
)

// Reflection cannot reach a generic, so the standard library's are written here, and are
// checked into the packages that they belong to. What a release added is in a folder named for it.
//
//go:embed generic
var generic embed.FS

// genericFolders gives the folders of generic, and the version of Go that each needs.
var genericFolders = []struct{ name, since string }{{name: "generic"}, {name: "generic/go1.27", since: "go1.27"}}

// standard returns a package that is compiled in, or that has been loaded. It returns nil
// for any other.
func (l *Library) standard(importPath string) *Unit {
	if l.packages[importPath] != nil {
		return l.packages[importPath]
	}
	u := NewScope(l).newUnit(importPath, &cell.Code{Files: token.NewFileSet()})
	u.Info, u.Package, u.Hidden = new(types.Info), l.Compiled.Import(importPath), true
	if importPath == "unsafe" {
		u.Package = types.Unsafe
	} else if u.Package == nil {
		return nil
	} else if l.packages[importPath] != nil { // importing it needed iter, which needed it
		return l.packages[importPath]
	}
	l.packages[importPath] = u
	u.addGenerics(importPath)
	return u
}

func (u *Unit) addGenerics(importPath string) {
	texts, names := map[string][]byte{}, []string{}
	for _, folder := range genericFolders {
		name := path.Join(folder.name, strings.ReplaceAll(importPath, "/", "_")+".go.txt")
		if text, err := generic.ReadFile(name); err == nil && Supports(folder.since) {
			texts[name] = text
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return
	}
	if err := u.checkFiles(texts, names, Language); err != nil {
		panic(err)
	}
	u.moveMethodsToCompiledTypes()
}

// standInPrefix starts the name of a type that stands in for a compiled one, as in
// "type methodsOfRand struct{ Rand }". The checker takes methods only on types whose source it has read.
const standInPrefix = "methodsOf"

// moveMethodsToCompiledTypes gives each compiled type the generic methods of its stand-in, whose
// receivers must be pointers, and be used only to call the compiled type's methods.
func (u *Unit) moveMethodsToCompiledTypes() {
	for _, f := range u.Funcs {
		if f.Entity.Of == nil {
			continue
		}
		if name, isStandIn := strings.CutPrefix(f.Entity.Of.Name, standInPrefix); isStandIn {
			compiled := u.Package.Scope().Lookup(name).Type().(*types.Named)
			receiver := f.Obj.Signature().Recv()
			*receiver = *types.NewParam(receiver.Pos(), u.Package, receiver.Name(), types.NewPointer(compiled))
			compiled.AddMethod(f.Obj)
		}
	}
}
