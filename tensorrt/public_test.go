package tensorrt_test

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// cores lists the files that implement each package's public API for layers and optimisers.
// Any other file must be one that a user could have written.
var cores = map[string][]string{
	"nn": {
		"convert.go", "hidden.go", "hook.go", "mode.go", "module.go", "parameters.go", "part.go", "sequential.go", "state.go",
		"loraattach.go", "loramerge.go", "projections.go",
	},
	"transformer": {"sequence.go"},
	"optim":       {"optim.go", "slot.go", "state.go", "step.go"},
}

func TestLayersAndOptimisersUseOnlyThePublicAPI(t *testing.T) {
	for pkg, core := range cores {
		positions := token.NewFileSet()
		files := parsePackage(t, positions, pkg)
		inCore := func(pos token.Pos) bool {
			return slices.Contains(core, filepath.Base(positions.Position(pos).Filename))
		}
		// Only the package's own names matter, so its imports are left unresolved.
		info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
		config := types.Config{Importer: noImports{}, Error: func(error) {}}
		_, _ = config.Check(pkg, positions, files, info)

		usesOfCore := 0
		check := func(n ast.Node) bool {
			if name, isName := n.(*ast.Ident); isName && info.Uses[name] != nil && inCore(info.Uses[name].Pos()) {
				usesOfCore++
				if !name.IsExported() {
					t.Errorf("%v: %s is private to the core", positions.Position(n.Pos()), name)
				}
			}
			if problem := notForUsers(n); problem != "" {
				t.Errorf("%v: %s", positions.Position(n.Pos()), problem)
			}
			return true
		}
		for _, file := range files {
			if !inCore(file.Pos()) {
				ast.Inspect(file, check)
			}
		}
		if usesOfCore == 0 {
			t.Errorf("no file of %s was found to use its core", pkg)
		}
	}
}

// notForUsers describes an import that a user cannot or should not make, or the counting of a reference by hand.
func notForUsers(n ast.Node) string {
	switch n := n.(type) {
	case *ast.ImportSpec:
		path := strings.Trim(n.Path.Value, `"`)
		rest, inModule := strings.CutPrefix(path, "github.com/gotpu/gotpu/")
		if inModule && rest != "tensorrt/tensor" && rest != "tensorrt/nn" || path == "unsafe" {
			return "it imports " + path
		}
	case *ast.SelectorExpr:
		if n.Sel.Name == "Free" || n.Sel.Name == "Keep" {
			return "it calls " + n.Sel.Name + "; use tensor.Pipe or tensor.Scope"
		}
	}
	return ""
}

type noImports struct{}

func (noImports) Import(string) (*types.Package, error) { return nil, errors.ErrUnsupported }

func parsePackage(t *testing.T, positions *token.FileSet, folder string) (files []*ast.File) {
	paths, err := filepath.Glob(filepath.Join(folder, "*.go"))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return files
}
