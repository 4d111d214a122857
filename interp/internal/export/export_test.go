package export

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
)

var update = flag.Bool("update", false, "write the golden files again")

// definition matches the short declarations that the cells in testdata make.
var definition = regexp.MustCompile(`(?m)^(\w+) :=`)

// historyOf returns the steps of a session whose cells, parted by lines of ---, all ran to their ends.
func historyOf(text string) (history []Step) {
	for i, code := range strings.Split(text, "---\n") {
		step := Step{Part: cell.Part{Text: code, Pos: source.Pos{Unit: fmt.Sprintf("[%d]", i+1), Line: 1}}}
		for _, match := range definition.FindAllStringSubmatch(code, -1) {
			step.Defined = append(step.Defined, match[1])
		}
		history = append(history, step)
	}
	return history
}

// The golden files show what a user gets to read. Package interp has the Go compiler judge what such programs print.
func TestProgramsReadAsTheGoldenFiles(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.cells")
	if len(paths) == 0 {
		t.Fatal("there are no sessions")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			dir, golden := t.TempDir(), strings.TrimSuffix(path, ".cells")+".golden"
			if _, err := Write(t.Context(), check.NewScope(nil).Library, historyOf(read(t, path)), dir); err != nil {
				t.Fatal(err)
			}
			got := read(t, filepath.Join(dir, "main.go"))
			if *update {
				if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if want := read(t, golden); got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		})
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAMethodThatComesLateIsNoted(t *testing.T) {
	history := historyOf("type level int\nfmt.Println(level(1))\n---\nfunc (level) String() string { return `one` }\n")
	notes, err := Write(t.Context(), check.NewScope(nil).Library, history, t.TempDir())
	if err != nil || !strings.Contains(strings.Join(notes, "\n"), "[2] changed the methods of level") {
		t.Errorf("the notes are %q, and the error is %v", notes, err)
	}
}
