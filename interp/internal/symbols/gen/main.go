// Command gen lists what the standard library and gotpu's own packages offer to cells.
package main

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/build"
	"go/constant"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const module = "github.com/gotpu/gotpu/"

// leftOut matches what cannot be imported, or only from compiled code.
var leftOut = regexp.MustCompile(`(^|/)(internal|vendor)(/|$)|^(unsafe|plugin|runtime/(cgo|race)|time/tzdata|testing/(synctest|cryptotest))$`)

func main() {
	linux := newSystem("linux", "amd64")
	writeStandard(linux)
	own := table{}
	for _, path := range slices.DeleteFunc(list("{{.ImportPath}}", module+"tensorrt/...", module+"widgets"), leftOut.MatchString) {
		own[path] = linux.entries(path)
	}
	own.write("own.go", "", "var own = []listing{\n%s}\n", linux)
}

func list(template string, patterns ...string) []string {
	command := exec.Command("go", append([]string{"list", "-f", template}, patterns...)...)
	command.Stderr = os.Stderr
	out, err := command.Output()
	if err != nil {
		log.Fatal(err)
	}
	return strings.Fields(string(out))
}

// A system reads packages as they are on one operating system. It checks their
// declarations from source, which is far quicker than compiling them for each.
type system struct {
	context  build.Context
	files    *token.FileSet
	packages map[string]*types.Package
	found    table
}

func newSystem(name, processor string) *system {
	s := &system{build.Default, token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}, table{}}
	s.context.GOOS, s.context.GOARCH, s.context.CgoEnabled = name, processor, false
	return s
}

func (s *system) Import(path string) (*types.Package, error) {
	if s.packages[path] != nil {
		return s.packages[path], nil
	}
	dir := filepath.Join(s.context.GOROOT, "src", path)
	if own, ok := strings.CutPrefix(path, module); ok {
		dir = filepath.Join("../../..", own)
	}
	p, err := s.context.ImportDir(dir, 0)
	if err != nil {
		return nil, err
	}
	var files []*ast.File
	for _, name := range p.GoFiles {
		f, err := parser.ParseFile(s.files, filepath.Join(dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			log.Fatal(err)
		}
		files = append(files, f)
	}
	// What is imported from other modules is missing, and no exported name's kind depends on it.
	config := types.Config{Importer: s, IgnoreFuncBodies: true, Error: func(error) {}}
	s.packages[path], _ = config.Check(path, s.files, files, nil)
	return s.packages[path], nil
}

// entries gives each exported name's kind and value, where PKG stands for the package.
func (s *system) entries(path string) map[string]string {
	p, err := s.Import(path)
	if err != nil || s.found[path] != nil {
		return s.found[path]
	}
	s.found[path] = map[string]string{}
	for _, name := range p.Scope().Names() {
		if entry := entryFor(p.Scope().Lookup(name)); token.IsExported(name) && entry != "" {
			s.found[path][name] = strings.ReplaceAll(entry, "X", "PKG."+name)
		}
	}
	return s.found[path]
}

// entryFor returns "" for a generic or a constraint, which has no value.
func entryFor(obj types.Object) string {
	if generic, ok := obj.Type().(interface{ TypeParams() *types.TypeParamList }); ok && generic.TypeParams().Len() > 0 {
		return ""
	}
	switch obj := obj.(type) {
	case *types.Func:
		return "'f', X"
	case *types.Var:
		return "'v', &X"
	case *types.Const:
		switch types.Unalias(obj.Type()) {
		case types.Typ[types.UntypedInt]:
			if constant.Sign(obj.Val()) < 0 {
				return "'i', int64(X)"
			}
			return "'i', uint64(X)"
		case types.Typ[types.UntypedFloat]:
			return fmt.Sprintf("'x', %q", obj.Val().ExactString())
		case types.Typ[types.UntypedRune], types.Typ[types.UntypedString], types.Typ[types.UntypedBool]:
			return "'u', X"
		}
		return "'c', X"
	}
	if iface, ok := obj.Type().Underlying().(*types.Interface); ok && !iface.IsMethodSet() {
		return ""
	}
	return "'t', (*X)(nil)"
}

// A table holds entries by package and name.
type table map[string]map[string]string

func (t table) add(path, name, entry string) {
	if t[path] == nil {
		t[path] = map[string]string{}
	}
	t[path][name] = entry
}

// write writes a file with a build constraint, which may be empty. The listings go where frame has %s.
func (t table) write(file, constraint, frame string, s *system) {
	if constraint != "" {
		constraint = "//go:build " + constraint + "\n\n"
	}
	var imports, body bytes.Buffer
	for _, path := range slices.Sorted(maps.Keys(t)) {
		alias := strings.ReplaceAll(strings.TrimPrefix(path, module), "/", "_")
		if len(t[path]) > 0 {
			fmt.Fprintf(&imports, "%s %q\n", strings.TrimPrefix(alias, path), path)
		}
		fmt.Fprintf(&body, "{%q, %q, []entry{\n", path, s.packages[path].Name())
		for _, name := range slices.Sorted(maps.Keys(t[path])) {
			fmt.Fprintf(&body, "{%q, %s},\n", name, strings.Replace(t[path][name], "PKG.", alias+".", 1))
		}
		body.WriteString("}},\n")
	}
	text, err := format.Source(fmt.Appendf(nil, "// Code generated by go generate; DO NOT EDIT.\n\n%spackage symbols\n\nimport (\n%s)\n\n%s",
		constraint, &imports, strings.Replace(frame, "%s", body.String(), 1)))
	if err == nil {
		err = os.WriteFile(file, text, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}
