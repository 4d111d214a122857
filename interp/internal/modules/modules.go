// Package modules asks the user's Go tool for the source of packages.
package modules

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gotpu/gotpu/internal/scratch"
)

// Workspace is the module around the working directory, if there is one, with what
// Get has added. The user's own go.mod is never written.
type Workspace struct {
	// Dir stands for the working directory, if it is in a module.
	Dir string

	// added is set once Get has worked.
	added bool
	// scratch holds the go.mod that Get writes: a copy of the one in root, if that is set.
	scratch *scratch.Folder
	root    string
}

// Package is what the Go tool says of one.
type Package struct {
	ImportPath, Dir                     string
	Standard                            bool
	GoFiles, IgnoredGoFiles, EmbedFiles []string
	Imports                             []string
	Module                              *Module
	Error                               *struct{ Err string }
}

// Module is where a package comes from. Version is empty for the enclosing one.
type Module struct {
	Path, Version, Dir, GoVersion string
	Replace                       *Module
}

// Go runs the Go tool in a folder, and returns its output.
func Go(ctx context.Context, dir string, env []string, args ...string) ([]byte, error) {
	tool, err := exec.LookPath("go")
	if err != nil {
		tool, err = exec.LookPath(filepath.Join(build.Default.GOROOT, "bin", "go"))
	}
	if err != nil {
		return nil, errors.New("this needs the Go tool, and there is no go on PATH")
	}
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, tool, args...)
	command.Dir, command.Stderr, command.WaitDelay = dir, &stderr, 100*time.Millisecond
	command.Env = append(append(command.Environ(), "CGO_ENABLED=0"), env...)
	out, err := command.Output()
	if err != nil {
		return nil, cmp.Or(ctx.Err(), errors.New(cmp.Or(strings.TrimSpace(stderr.String()), err.Error())))
	}
	return out, nil
}

func (w *Workspace) dir() string {
	for dir, _ := filepath.Abs(w.Dir); w.Dir != "" && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return ""
}

func (w *Workspace) run(ctx context.Context, verb string, args ...string) ([]byte, error) {
	if w.scratch == nil {
		return Go(ctx, w.dir(), nil, append([]string{verb}, args...)...)
	}
	flags := []string{verb, "-modfile", filepath.Join(w.scratch.Path, "go.mod")}
	if verb == "list" {
		flags = append(flags, "-mod=mod")
	}
	return Go(ctx, cmp.Or(w.root, w.scratch.Path), []string{"GOWORK=off"}, append(flags, args...)...)
}

// enclosing returns the folder of the module around the working directory, or "".
func (w *Workspace) enclosing(ctx context.Context) (string, error) {
	out, err := Go(ctx, w.dir(), nil, "env", "GOMOD")
	if file := strings.TrimSpace(string(out)); err == nil && file != "" && file != os.DevNull {
		return filepath.Dir(file), nil
	}
	return "", err
}

// Get downloads modules, such as "example.com/m" or "example.com/m@v1.2.0", for this
// workspace alone.
func (w *Workspace) Get(ctx context.Context, queries []string) (err error) {
	if w.scratch == nil {
		if err := w.startScratch(ctx); err != nil {
			return err
		}
	}
	if _, err = w.run(ctx, "get", append([]string{"--"}, queries...)...); err == nil {
		w.added = true
	} else if !w.added {
		w.Close()
	}
	return err
}

func (w *Workspace) startScratch(ctx context.Context) (err error) {
	if w.root, err = w.enclosing(ctx); err != nil {
		return err
	}
	files := map[string][]byte{"go.mod": []byte("module session\n\ngo 1.26.0\n")}
	if w.root != "" {
		if files["go.mod"], err = os.ReadFile(filepath.Join(w.root, "go.mod")); err != nil {
			return err
		}
		files["go.sum"], _ = os.ReadFile(filepath.Join(w.root, "go.sum"))
	}
	const prefix = "gotpu-modules-"
	scratch.Sweep(os.TempDir(), prefix)
	w.scratch, err = scratch.New(os.TempDir(), prefix)
	for name, text := range files {
		if err == nil {
			err = os.WriteFile(filepath.Join(w.scratch.Path, name), text, 0o600)
		}
	}
	return err
}

// Sums returns the go.sum that the workspace has, if any.
func (w *Workspace) Sums(ctx context.Context) []byte {
	var dir string
	if w.scratch != nil {
		dir = w.scratch.Path
	} else {
		dir, _ = w.enclosing(ctx)
	}
	if dir == "" {
		return nil
	}
	text, _ := os.ReadFile(filepath.Join(dir, "go.sum"))
	return text
}

// Close removes what Get wrote, but for the Go tool's own cache.
func (w *Workspace) Close() {
	if w.scratch != nil {
		w.scratch.Remove()
	}
	w.scratch, w.root = nil, ""
}

// List returns a package and all that it imports, by path. By convention, the tags choose
// the variants that have no assembly.
func (w *Workspace) List(ctx context.Context, importPath string) (map[string]*Package, error) {
	if build.IsLocalImport(importPath) || filepath.IsAbs(importPath) || strings.Contains(importPath, "...") || strings.HasSuffix(importPath, ".go") && !strings.Contains(importPath, "/") ||
		slices.Contains([]string{"", "all", "std", "cmd", "tool", "work"}, importPath) {
		return nil, errors.New("an import path names one package, and starts with its module's path")
	}
	out, err := w.run(ctx, "list", "-e", "-deps", "-tags=purego,noasm",
		"-json=ImportPath,Dir,Standard,GoFiles,IgnoredGoFiles,EmbedFiles,Imports,Module,Error", "--", importPath)
	all := map[string]*Package{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		p := new(Package)
		err = decoder.Decode(p)
		all[p.ImportPath] = p
	}
	return all, err
}

// Fingerprint changes when a package's files do.
func (p *Package) Fingerprint() string {
	text := p.Dir
	for _, name := range slices.Concat(p.GoFiles, p.EmbedFiles) {
		if info, err := os.Stat(filepath.Join(p.Dir, name)); err == nil {
			text += fmt.Sprint(" ", name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return text
}

// UsesCgo reports whether some of a package's files were left out for importing "C".
func (p *Package) UsesCgo() bool {
	return slices.ContainsFunc(p.IgnoredGoFiles, func(name string) bool {
		text, _ := os.ReadFile(filepath.Join(p.Dir, name))
		return bytes.Contains(text, []byte("\nimport \"C\""))
	})
}
