package dispatch_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/gotpu/gotpu/"

// eachSource visits the module's Go files, but for tests and test data.
func eachSource(t *testing.T, visit func(dir string, f *ast.File)) {
	t.Helper()
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{"testdata", "node_modules", ".git"}, entry.Name()):
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		f, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			visit(strings.TrimPrefix(filepath.ToSlash(filepath.Dir(path)), "../"), f)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// Package core and the type Locked lead to the engine, which the rest of the module may see only in snapshots.
func TestOnlyThisFolderSeesALockedRuntime(t *testing.T) {
	t.Parallel()
	sealed := []string{"dispatch/core", "dispatch/autograd"}
	eachSource(t, func(dir string, f *ast.File) {
		if top, _, _ := strings.Cut(dir, "/"); top == "dispatch" || top == "deferfuse" {
			return
		}
		for _, spec := range f.Imports {
			if path := strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module); slices.Contains(sealed, path) {
				t.Errorf("%s imports %s", dir, path)
			}
		}
		for n := range ast.Preorder(f) {
			s, ok := n.(*ast.SelectorExpr)
			if !ok {
				continue
			}
			switch name := fmt.Sprint(s.X, ".", s.Sel); {
			case name == "deferfuse.OpenCache", name == "deferfuse.CheckExecutable": // which need no engine
			case name == "dispatch.Locked", strings.HasPrefix(name, "deferfuse."):
				t.Errorf("%s uses %s", dir, name)
			}
		}
	})
}

func TestNoPackageButTheOpsHasOverThirtyFiles(t *testing.T) {
	t.Parallel()
	counts := map[string]int{}
	eachSource(t, func(dir string, _ *ast.File) { counts[dir]++ })
	if counts["dispatch"] == 0 {
		t.Fatal("the sources were not found")
	}
	for dir, count := range counts {
		if count > 30 && dir != "dispatch/ops" {
			t.Errorf("%s has %d source files", dir, count)
		}
	}
}
