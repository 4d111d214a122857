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
	return runExported(n.t, dir)
}

func runExported(t testing.TB, dir string) string {
	t.Helper()
	command := exec.Command("go", "run", ".")
	command.Dir, command.Stderr = dir, new(strings.Builder)
	out, err := command.Output()
	if err != nil {
		text, _ := os.ReadFile(filepath.Join(dir, "main.go"))
		t.Fatalf("%v\n%s\n%s", err, command.Stderr, text)
	}
	return string(out)
}

func TestAnExportedSessionPrintsTheSame(t *testing.T) {
	// The sessions run in turn, and then the programs are compiled side by side.
	check := func(name, want string, play func(*notebook)) {
		dir := filepath.Join(t.TempDir(), "a folder")
		t.Run(name, func(t *testing.T) {
			n := open(t)
			play(n)
			n.run("%export " + dir)
		})
		t.Run(name+" compiled", func(t *testing.T) {
			t.Parallel()
			if got := runExported(t, dir); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	for name, script := range scripts {
		check(name, script[1], func(n *notebook) { n.play(script[0]) })
	}
	for _, c := range notebookCases(t) {
		if strings.Contains(c.Name, "goroutine-panic") || strings.Contains(c.Name, "timer") || strings.Contains(c.Name, "recursion") {
			continue // a program does not outlive these
		}
		check(c.Name, c.Stdout, func(n *notebook) {
			for _, text := range c.Cells {
				_ = n.try(text + "\n;")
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

func TestAnExportFindsTheFilesThatItsCellsDid(t *testing.T) {
	project := filepath.Join(inFolder(t, map[string]string{"project/a.txt": "top", "project/sub/a.txt": "sub", "project/sub/deep/a.txt": "deep"}), "project")
	t.Chdir(project)
	n := open(t)
	n.run(`func enter() { text, err := os.ReadFile("a.txt"); fmt.Println(string(text), err) }`)
	for _, text := range []string{"enter()", "%cd sub\nenter()", `_ = os.Chdir("deep")`, "enter()", "%cd ../..\nenter()"} {
		n.run(text)
	}
	const want = "top <nil>\nsub <nil>\ndeep <nil>\ntop <nil>\n"
	if got := n.exported(); got != want {
		t.Errorf("outside the project, it prints %q", got)
	}

	n.run("%export build/program")
	t.Chdir(filepath.Dir(project))
	if err := os.Rename("project", "moved"); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", "run", "moved/build/program/main.go").CombinedOutput(); string(out) != want {
		t.Errorf("inside a project that has moved, it prints %q, %v", out, err)
	}
}

func TestNoSecretIsExportedOrInspected(t *testing.T) {
	t.Setenv("GOTPU_TEST_TOKEN", "")
	n, dir := open(t), t.TempDir()
	n.run("%env GOTPU_TEST_TOKEN=exported-secret\n// %env OLD_TOKEN=older-secret\nfmt.Println(\"exported-secret\")\n%export " + dir)
	program, err := os.ReadFile(filepath.Join(dir, "main.go"))
	if err != nil || !strings.Contains(n.stderr.String(), "have it read by os.Getenv") {
		t.Errorf("%v, with the notes %q", err, &n.stderr)
	}
	for _, text := range []string{string(program), n.Sources()[0].Text} {
		if strings.Contains(text, "exported-secret") || strings.Contains(text, "older-secret") || !strings.Contains(text, `fmt.Println("<hidden>")`) {
			t.Errorf("the text is\n%s", text)
		}
	}
}
