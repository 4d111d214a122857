package magics

// This file has the magics that read or write files and folders.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/profiler/formats"
)

// fileName reads a name that may be quoted, or begin with ~.
func fileName(text string) string {
	if unquoted, err := strconv.Unquote(text); err == nil {
		text = unquoted
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(text, "~/") {
		text = home + text[1:]
	}
	return text
}

// fileError leaves out the system call, and suggests a neighbour of a file that is missing.
func fileError(name string, err error) error {
	failed, ok := errors.AsType[*fs.PathError](err)
	if !ok {
		return err
	}
	var neighbours []string
	if errors.Is(err, fs.ErrNotExist) {
		entries, _ := os.ReadDir(filepath.Dir(name))
		for _, e := range entries {
			neighbours = append(neighbours, e.Name())
		}
	}
	return fmt.Errorf("%s: %w%s", name, failed.Err, typo.Hint(filepath.Base(name), neighbours))
}

func (m *Magics) writeReport(ctx context.Context, text string) error {
	name := fileName(text)
	if name == "" {
		return errors.New("the form is %report FILE, with a name that ends in .html, .json, .pprof or .gotpu")
	}
	capture, err := formats.CaptureFor(ctx, name)
	if err != nil {
		return err
	}
	if err := formats.WriteFile(name, capture, inspector.WriteReport); err != nil {
		return err
	}
	m.note("Wrote %s", name)
	return nil
}

func (m *Magics) get(ctx context.Context, text string) error {
	queries := strings.Fields(text)
	if len(queries) == 0 || slices.ContainsFunc(queries, func(q string) bool { return strings.HasPrefix(q, "-") }) {
		return errors.New("the form is %get MODULE[@VERSION]..., such as %get github.com/google/uuid")
	}
	return m.session.Get(ctx, queries)
}

func (m *Magics) export(ctx context.Context, text string) error {
	dir := fileName(text)
	if dir == "" {
		return errors.New("the form is %export DIR")
	}
	notes, err := m.session.Export(ctx, dir)
	if err != nil {
		return err
	}
	m.note("Wrote main.go and go.mod in %s", dir)
	for _, note := range notes {
		m.note("%s", note)
	}
	return nil
}

func (m *Magics) save(_ context.Context, text string) error {
	text, force := strings.CutPrefix(text+" ", "-f ")
	name := fileName(strings.TrimSpace(text))
	switch ending := strings.ToLower(filepath.Ext(name)); {
	case name == "" || strings.HasPrefix(name, "-"):
		return errors.New("the form is %save [-f] FILE")
	case ending == ".go":
		return errors.New("it writes a notebook; %export DIR writes the session as Go")
	case ending != ".ipynb":
		name += ".ipynb"
	}
	saver, ok := m.session.FrontEnd().(Saver)
	if !ok {
		return errors.New("it is for the REPL; Jupyter saves its own notebooks, and gotpu run has --output")
	}
	if err := saver.Save(name, force); err != nil {
		return err
	}
	m.note("Wrote %s", name)
	return nil
}

const maxLoads = 16

// load runs a file as part of the cell, under the file's name.
func (m *Magics) load(ctx context.Context, argument string) error {
	name := fileName(argument)
	if name == "" {
		return errors.New("the form is %load FILE, with Go code or a cell's text in it")
	}
	if m.loads == maxLoads {
		return fmt.Errorf("files load each other %d deep; does %s load itself?", maxLoads, name)
	}
	text, err := textfile.Read(name, cell.MaxBytes)
	if err != nil {
		return fileError(name, err)
	}
	if editor, ok := m.session.FrontEnd().(Editor); ok && m.wholeCell && m.loads == 0 {
		editor.Replace("// %load " + argument + "\n" + strings.TrimRight(secret.HideLikely(text), "\n"))
	}
	m.loads++
	defer func() { m.loads-- }()
	return m.session.Load(ctx, name, text)
}

func (m *Magics) changeDir(_ context.Context, text string) error {
	dir, err := m.resolveDir(fileName(text))
	if err != nil {
		return err
	}
	before, _ := os.Getwd()
	if err := os.Chdir(dir); err != nil {
		return fileError(dir, err)
	}
	now, err := os.Getwd()
	if err != nil {
		return err
	}
	m.previousDir = before
	m.session.EnteredDir()
	m.println(now)
	return os.Setenv("PWD", now)
}

// resolveDir gives ~ and - the meanings that a shell's cd does.
func (m *Magics) resolveDir(dir string) (string, error) {
	switch {
	case dir == "" || dir == "~":
		return os.UserHomeDir()
	case dir != "-":
		return dir, nil
	case m.previousDir == "":
		return "", errors.New("the folder has not been changed yet")
	}
	return m.previousDir, nil
}
