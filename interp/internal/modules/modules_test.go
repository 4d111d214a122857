package modules

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const goMod = "module example.com/m\n\ngo 1.26.0\n\nreplace example.com/dep => ./dep\n"

// newModule returns a workspace in a folder of a new module, and that module's root. It may download nothing.
func newModule(t *testing.T) (*Workspace, string) {
	t.Setenv("GOPROXY", "off")
	t.Setenv("GOFLAGS", "")
	root := t.TempDir()
	for name, text := range map[string]string{
		"go.mod":       goMod,
		"a/a.go":       "package a\n\nimport _ \"example.com/m/b\"\n",
		"b/fast.go":    "//go:build !purego\n\npackage b\n",
		"b/plain.go":   "//go:build purego\n\npackage b\n",
		"c/c.go":       "package c\n\nimport \"C\"\n",
		"dep/go.mod":   "module example.com/dep\n\ngo 1.26.0\n",
		"dep/value.go": "package dep\n",
	} {
		write(t, filepath.Join(root, name), text)
	}
	w := &Workspace{Dir: filepath.Join(root, "a")}
	t.Cleanup(w.Close)
	return w, root
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func list(t *testing.T, w *Workspace, importPath string) map[string]*Package {
	t.Helper()
	all, err := w.List(t.Context(), importPath)
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestListGivesImportsInTheirPortableVariants(t *testing.T) {
	w, root := newModule(t)
	all := list(t, w, "example.com/m/a")
	b := all["example.com/m/b"]
	if len(all) != 2 || b == nil || !slices.Equal(b.GoFiles, []string{"plain.go"}) || b.UsesCgo() {
		t.Fatalf("got %v, with %+v", all, b)
	}
	before := b.Fingerprint()
	write(t, filepath.Join(root, "b", "plain.go"), "//go:build purego\n\npackage b\n\nconst Edited = true\n")
	if b.Fingerprint() == before {
		t.Error("an edit leaves the fingerprint as it was")
	}
	if c := list(t, w, "example.com/m/c")["example.com/m/c"]; !c.UsesCgo() {
		t.Errorf("cgo is not noticed in %+v", c)
	}
}

func TestListRefusesPatterns(t *testing.T) {
	w, root := newModule(t)
	for _, path := range []string{"", "all", "std", "./a", "example.com/m/...", "a.go", root} {
		if _, err := w.List(t.Context(), path); err == nil || !strings.Contains(err.Error(), "names one package") {
			t.Errorf("%q gives %v", path, err)
		}
	}
}

func TestGetLeavesTheUsersModuleAlone(t *testing.T) {
	w, root := newModule(t)
	if p := list(t, w, "example.com/dep")["example.com/dep"]; p.Error == nil {
		t.Fatalf("before Get it is found: %+v", p)
	}
	if err := w.Get(t.Context(), []string{"example.com/dep@v0.0.0"}); err != nil {
		t.Fatal(err)
	}
	if p := list(t, w, "example.com/dep")["example.com/dep"]; p.Error != nil {
		t.Errorf("after Get: %s", p.Error.Err)
	}
	if text, _ := os.ReadFile(filepath.Join(root, "go.mod")); string(text) != goMod {
		t.Errorf("go.mod has become\n%s", text)
	}
	copied := w.scratch.Path
	w.Close()
	if _, err := os.Stat(copied); err == nil {
		t.Errorf("%s is left", copied)
	}
}
