package interp

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The Go compiler says what each program prints. Those in a folder named for a release need that release,
// and end in .txt since an earlier one's gofmt cannot read them.
func TestProgramsPrintWhatCompiledGoDoes(t *testing.T) {
	paths, _ := filepath.Glob("testdata/programs/*.go")
	if len(paths) == 0 {
		t.Fatal("no programs")
	}
	for _, release := range build.Default.ReleaseTags {
		newer, _ := filepath.Glob("testdata/programs/" + release + "/*.go.txt")
		paths = append(paths, newer...)
	}
	for _, path := range paths {
		t.Run(strings.TrimPrefix(filepath.ToSlash(path), "testdata/programs/"), func(t *testing.T) { compareWithGo(t, path) })
	}
}

// compareWithGo runs a program as one cell, and again with main's statements in a cell of their
// own, which know the rest only as the session keeps it.
func compareWithGo(t *testing.T, path string) {
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if name, isText := strings.CutSuffix(filepath.Base(path), ".txt"); isText {
		path = filepath.Join(t.TempDir(), name)
		writeFiles(t, filepath.Dir(path), map[string]string{name: string(source)})
	}
	// The compiler works while the sessions do.
	var compiled strings.Builder
	command := exec.CommandContext(t.Context(), "go", "run", path)
	command.Stdout, command.Stderr = &compiled, &compiled
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), path, source, 0)
	if err != nil {
		t.Fatal(err)
	}
	text, offset := string(source), func(pos token.Pos) int { return int(pos - file.FileStart) }
	forms := [][]string{{text}}
	for _, d := range file.Decls {
		if f, ok := d.(*ast.FuncDecl); ok && f.Name.Name == "main" {
			forms = append(forms, []string{text[:offset(f.Pos())] + text[offset(f.End()):], text[offset(f.Body.Lbrace)+1:offset(f.Body.Rbrace)] + ";"})
		}
	}
	printed := make([]string, len(forms))
	for i, cells := range forms {
		n := open(t)
		for _, text := range cells {
			printed[i] += n.run(text)
		}
	}
	if err := command.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &compiled)
	}
	for i, cells := range forms {
		compareLines(t, len(cells), printed[i], compiled.String())
	}
}

func compareLines(t *testing.T, cells int, printed, want string) {
	got := strings.Split(printed, "\n")
	for i, line := range strings.Split(want, "\n") {
		if i >= len(got) {
			t.Fatalf("as %d cells, the output ends before %q", cells, line)
		} else if got[i] != line {
			t.Errorf("as %d cells:\ngot  %s\nwant %s", cells, got[i], line)
		}
	}
	if len(printed) > len(want) {
		t.Errorf("as %d cells, the output goes on: %q", cells, printed[len(want):])
	}
}
