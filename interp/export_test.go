package interp

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// exported returns what the session prints as a compiled program.
func (n *notebook) exported() string {
	n.t.Helper()
	dir := filepath.Join(n.t.TempDir(), "a folder")
	n.run("%export " + dir)
	command := exec.Command("go", "run", ".")
	command.Dir, command.Stderr = dir, new(strings.Builder)
	out, err := command.Output()
	if err != nil {
		text, _ := os.ReadFile(filepath.Join(dir, "main.go"))
		n.t.Fatalf("%v\n%s\n%s", err, command.Stderr, text)
	}
	return string(out)
}

func TestAnExportedSessionPrintsTheSame(t *testing.T) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			n := open(t)
			if n.play(script[0]); n.exported() != script[1] {
				t.Errorf("got %q, want %q", n.exported(), script[1])
			}
		})
	}
	for _, c := range notebookCases(t) {
		if strings.Contains(c.Name, "goroutine-panic") || strings.Contains(c.Name, "timer") || strings.Contains(c.Name, "recursion") {
			continue // a program does not outlive these
		}
		t.Run(c.Name, func(t *testing.T) {
			n := open(t)
			for _, text := range c.Cells {
				_ = n.try(text + "\n;")
			}
			if got := n.exported(); got != c.Stdout {
				t.Errorf("got %q, want %q", got, c.Stdout)
			}
		})
	}
}

func TestExportKeepsSettings(t *testing.T) {
	n := open(t, "precision", "highest")
	want := n.play("x := tensor.Full(1.001, 1, 1)\nx.MatMul(x).Item()\n---\n%precision medium\nx.MatMul(x).Item()")
	if got := n.exported(); got != want || !strings.HasSuffix(got, "\n1\n") || strings.HasPrefix(got, "1\n") {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestExportOverwritesOnlyItsOwnFiles(t *testing.T) {
	n, dir := open(t), t.TempDir()
	n.run("// a comment\nx := 1\n%export " + dir)
	n.run("%export " + dir)
	text, _ := os.ReadFile(filepath.Join(dir, "main.go"))
	if !strings.Contains(string(text), "// a comment\n\tx := 1\n") {
		t.Errorf("main.go is\n%s", text)
	}
	writeFiles(t, dir, map[string]string{"main.go": string(text) + "// mine\n", "other/go.mod": "module other\n"})
	n.wantError("%export "+dir, "has a main.go that was changed")
	n.wantError("%export "+filepath.Join(dir, "other"), "already has go.mod")
	n.wantError("%export", "the form is %export DIR")
}
