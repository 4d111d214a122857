package repl

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gotpu/gotpu/internal/atomicfile"
	"github.com/gotpu/gotpu/internal/nbformat"
	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/interp"
)

const maxFileBytes = 256 << 20

// RunFile runs a Go program, a file of statements or a notebook, up to its first
// error, and returns the status to exit with. A notebook runs in its own folder,
// as in Jupyter. Unless output is "", the cells and what they showed are written
// there as a notebook, even after an error.
func RunFile(s *interp.Session, path, output string) (int, error) {
	return newPrinter().runFile(s, path, output)
}

// RunFileAside is RunFile with all of its output on standard error.
func RunFileAside(s *interp.Session, path string) (int, error) {
	return (&printer{stdout: stderr, stderr: stderr}).runFile(s, path, "")
}

func isNotebook(path string) bool { return strings.EqualFold(filepath.Ext(path), ".ipynb") }

func (p *printer) runFile(s *interp.Session, path, output string) (status int, err error) {
	notebook, err := readNotebook(path)
	target := output
	if err == nil && output != "" {
		target, err = checkOutput(output)
		// A notebook that is run in place may have the only copy of a secret.
		notebook.KeepSources = sameFile(path, output)
	}
	if err == nil && isNotebook(path) {
		err = os.Chdir(filepath.Dir(path))
	}
	if err != nil {
		return 1, err
	}
	end := ending{session: s, printer: p}
	for i, cell := range notebook.Code() {
		name := filepath.Base(path)
		if isNotebook(path) {
			name = cellName(i + 1)
		}
		var failure *interp.Error
		if output == "" {
			failure = p.execute(s, name, cell.Source, p)
		} else {
			r := &richRecorder{recorder: recorder{p, cell}}
			failure = r.run(s, i+1, name, cell.Source, r)
			r.printUpdates()
		}
		end.afterCell(failure, cell.Has(nbformat.MayFail))
		if end.exited || end.cellFailed {
			break
		}
	}
	status = end.status()
	if output == "" {
		return status, nil
	}
	// A Ctrl-C now would only lose the run.
	_, stop := interruptible()
	defer stop()
	err = atomicfile.Write(target, notebook.Encode)
	if err == nil {
		fmt.Fprintln(p.stderr, "Wrote", output)
	}
	return status, err
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

// readNotebook makes one cell of any other file.
func readNotebook(path string) (*nbformat.Notebook, error) {
	if !isNotebook(path) {
		text, err := textfile.Read(path, maxFileBytes)
		if err != nil {
			return nil, err
		}
		notebook := nbformat.New()
		notebook.Add(text)
		return notebook, nil
	}
	text, err := textfile.ReadUTF8(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	notebook, err := nbformat.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return notebook, nil
}

// checkOutput finds a bad name before the run. It returns an absolute one, since cells may change folder.
func checkOutput(name string) (string, error) {
	if !isNotebook(name) {
		return "", fmt.Errorf("--output writes a notebook, so %q should end in .ipynb", name)
	} else if err := atomicfile.Check(name); err != nil {
		return "", fmt.Errorf("--output: %w", err)
	}
	return filepath.Abs(name)
}

func cellName(n int) string { return fmt.Sprintf("[%d]", n) }
