package export

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/modules"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

const gotpu = "github.com/gotpu/gotpu"

// Write writes the module in a folder, and returns what the user should know about it.
func Write(ctx context.Context, library *check.Library, history []Step, dir string) (notes []string, err error) {
	if err := mayWrite(dir); err != nil {
		return nil, err
	}
	p, err := replay(library, history)
	if err != nil {
		return nil, err
	}
	text, err := p.source(library, dir)
	if err != nil {
		return nil, err
	}
	if hidden := secret.HideLikely(string(text)); hidden != string(text) {
		p.note("a secret that %%env set is %s in the program; have it read by os.Getenv", secret.Hidden)
		text = []byte(hidden)
	}
	requirements, sums, err := p.requirements(ctx, &library.Workspace)
	if err != nil {
		return nil, err
	}
	// The module has the session's version of the language, whose new forms the cells may use.
	goMod := fmt.Sprintf("module %s\n\ngo %s.0\n%s", p.modulePath(), strings.TrimPrefix(check.Language, "go"), requirements)
	files := map[string][]byte{"main.go": append([]byte(header(text)), text...), "go.mod": []byte(goMod)}
	if requirements != "" {
		files["go.sum"] = sums
	}
	err = os.MkdirAll(dir, 0o777)
	for name, text := range files {
		err = cmp.Or(err, os.WriteFile(filepath.Join(dir, name), text, 0o666))
	}
	if err == nil && requirements != "" {
		// This adds the indirect requirements, and builds nothing.
		if _, err := modules.Go(ctx, dir, []string{"GOWORK=off"}, "list", "-mod=mod", "-deps", "."); err != nil {
			p.note("the module's requirements are not complete; run go mod tidy there: %v", err)
		}
	}
	return p.notes, err
}

// modulePath is one from which the program may import what the cells did.
func (p *program) modulePath() string {
	name := "session"
	for importPath := range p.imports {
		if i := strings.LastIndex(importPath+"/", "/internal/"); i >= 0 && i >= len(name)-len("/session") {
			name = importPath[:i] + "/session"
		}
	}
	return name
}

// header has a sum of the file, by which a later export knows that nobody has changed it.
func header(text []byte) string {
	sum := sha256.Sum256(text)
	return fmt.Sprintf("// Exported from a gotpu session (%x).\n\n", sum[:4])
}

func mayWrite(dir string) error {
	old, err := os.ReadFile(filepath.Join(dir, "main.go"))
	if n := len(header(nil)); len(old) >= n && bytes.HasPrefix(old, []byte(header(old[n:]))) {
		return nil
	} else if err == nil {
		return fmt.Errorf("%s has a main.go that was changed or written by hand; choose another folder", dir)
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name == "go.mod" || name == "go.sum" || strings.HasSuffix(name, ".go") {
			return fmt.Errorf("%s already has %s; choose another folder", dir, name)
		}
	}
	return nil
}

// requirements returns the lines of go.mod for what the program imports, and the sums known of those.
func (p *program) requirements(ctx context.Context, w *modules.Workspace) (lines string, sums []byte, err error) {
	needed := map[string]*modules.Module{}
	for importPath := range p.imports {
		if symbols.Own(importPath) {
			needed[gotpu] = &modules.Module{Path: gotpu, Dir: clone()}
		} else if symbols.Name(importPath) == "" {
			listed, err := w.List(ctx, importPath)
			if err != nil {
				return "", nil, err
			}
			for _, pkg := range listed {
				if pkg.Module != nil && needed[pkg.Module.Path] == nil {
					needed[pkg.Module.Path] = pkg.Module
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		m := needed[name]
		lines += fmt.Sprintf("\nrequire %s %s\n", name, cmp.Or(m.Version, placeholder(name)))
		switch {
		case m.Replace != nil && m.Replace.Version != "":
			lines += fmt.Sprintf("\nreplace %s => %s %s\n", name, m.Replace.Path, m.Replace.Version)
		case m.Version != "" && m.Replace == nil:
		case m.Dir == "":
			p.note("gotpu's source was not found; run go mod edit -replace %s=CLONE there, and then go mod tidy", name)
		default:
			own, _ := os.ReadFile(filepath.Join(m.Dir, "go.sum"))
			lines, sums = lines+fmt.Sprintf("\nreplace %s => %q\n", name, m.Dir), append(sums, own...)
		}
	}
	if lines != "" {
		sums = append(sums, w.Sums(ctx)...)
	}
	return lines, sums, nil
}

// placeholder is a version for a module that is only a folder.
func placeholder(modulePath string) string {
	if i := strings.LastIndex(modulePath, "/v"); i >= 0 && i+2 < len(modulePath) && strings.Trim(modulePath[i+2:], "0123456789") == "" {
		return modulePath[i+1:] + ".0.0"
	}
	return "v0.0.0"
}

// clone returns the folder that gotpu was built from, if it is still there.
func clone() string {
	_, file, _, _ := runtime.Caller(0)
	dir := filepath.Join(filepath.Dir(file), "../../..")
	if text, _ := os.ReadFile(filepath.Join(dir, "go.mod")); filepath.IsAbs(dir) && bytes.HasPrefix(text, []byte("module "+gotpu+"\n")) {
		return dir
	}
	return ""
}
