package export

// An exported program is run from its own folder, but its cells' relative paths began at the
// session's. So main first enters that folder, and moves on wherever %cd did. A cell's own call of
// os.Chdir is simply repeated. Where the export lies inside the session's first folder, the way is
// written from main.go, so that the whole project can be moved.

import (
	"fmt"
	"path/filepath"
	"slices"
)

// ChangeDir is the Magic of a Step after which code runs in another folder.
const ChangeDir = "%cd"

// folders writes the calls that change the program's working folder.
type folders struct {
	*writer
	// module is the folder of main.go, and first the one where the session's first code ran.
	module, first string
	// due is set if the next code runs in a folder that the program has not entered.
	due bool
	// function is the name of the one that enters a folder, once it has been declared.
	function string
}

func (f *folders) enter(dir string) {
	if !f.due || dir == "" {
		return
	}
	f.due = false
	dir = realPath(dir)
	if f.function == "" {
		f.first = dir
		f.function = f.fresh("enter")
		fmt.Fprintf(&f.decls, enterText, f.function,
			f.importName("path/filepath", "filepath"), f.importName("runtime", "runtime"), f.importName("os", "os"), f.importName("fmt", "fmt"),
			f.fresh("sourceFolder"))
	}
	if way, err := filepath.Rel(f.module, dir); err == nil && contains(f.first, f.module) && contains(f.first, dir) {
		dir = way
	}
	fmt.Fprintf(&f.main, "\n%s(%q)\n", f.function, filepath.ToSlash(dir))
}

const enterText = `
// %[6]s is the folder of this file. In a build with -trimpath, it is where the program starts.
var %[6]s = func() string {
	dir := "."
	if _, file, _, _ := %[3]s.Caller(0); %[2]s.IsAbs(file) {
		dir = %[2]s.Dir(file)
	}
	dir, _ = %[2]s.Abs(dir)
	return dir
}()

// %[1]s goes to a folder that the session was in, so that relative paths name the same files.
func %[1]s(dir string) {
	if !%[2]s.IsAbs(dir) {
		dir = %[6]s + "/" + dir
	}
	if err := %[4]s.Chdir(dir); err != nil {
		%[5]s.Fprintln(%[4]s.Stderr, "staying in the working folder:", err)
	}
}
`

func contains(folder, path string) bool {
	way, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(way)
}

// realPath returns an absolute path without links. Its last parts need not exist yet.
func realPath(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}

// fileless has the common packages that take no path. A program that uses only these stays where it is.
var fileless = []string{
	"bufio", "bytes", "cmp", "container/heap", "container/list", "context", "encoding/json", "errors", "fmt", "io", "iter", "log",
	"maps", "math", "math/big", "math/bits", "math/cmplx", "math/rand", "math/rand/v2", "reflect", "regexp", "runtime", "slices", "sort",
	"strconv", "strings", "sync", "sync/atomic", "time", "unicode", "unicode/utf8", "unsafe",
	gotpu + "/tensorrt/dist", gotpu + "/tensorrt/nn", gotpu + "/tensorrt/optim", gotpu + "/tensorrt/tensor",
	gotpu + "/tensorrt/transformer",
}

func (s step) mayUseFiles() bool {
	if s.Unit == nil {
		return false
	}
	for _, obj := range s.Uses {
		if pkg := obj.Pkg(); pkg != nil && pkg != s.Package && !slices.Contains(fileless, pkg.Path()) {
			return true
		}
	}
	return false
}
