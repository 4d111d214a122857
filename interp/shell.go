package interp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/export"
)

// command runs a line in the system's shell.
func (s *Session) command(ctx context.Context, line string) error {
	if line == "" {
		return errors.New(" needs a command after it, as in !ls")
	}
	attended := isTerminal(s.streams.stdin)
	c := shell(ctx, line, attended)
	s.streams.send(func(Output) { c.Stdout, c.Stderr = s.streams.stdout.file, s.streams.stderr.file })
	c.Stdin = s.streams.stdin
	if attended {
		// A file that a child has been given takes no deadlines, and interrupts need the session's to.
		if terminal, err := os.Open("/dev/tty"); err == nil {
			defer terminal.Close()
			c.Stdin = terminal
		}
	}
	if err := c.Run(); err != nil {
		return fmt.Errorf("%.60s: %w", secret.HideKnown(line), err)
	}
	return nil
}

// isTerminal avoids f.Fd, which would end the file's deadlines.
func isTerminal(f *os.File) (is bool) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { is = term.IsTerminal(int(fd)) })
	}
	return is
}

func (s *Session) changeDir(_ context.Context, dir string) (err error) {
	switch dir = fileName(dir); dir {
	case "", "~":
		if dir, err = os.UserHomeDir(); err != nil {
			return err
		}
	case "-":
		if dir = s.previousDir; dir == "" {
			return errors.New("the folder has not been changed yet")
		}
	}
	before, _ := os.Getwd()
	if err := os.Chdir(dir); err != nil {
		return fileError(dir, err)
	}
	now, err := os.Getwd()
	if err != nil {
		return err
	}
	s.previousDir = before
	s.history = append(s.history, export.Step{Part: cell.Part{Magic: export.ChangeDir}})
	s.locked(func() { s.scope.Workspace.Dir = "" })
	s.streams.write("stdout", now+"\n")
	return os.Setenv("PWD", now)
}

// fileError leaves out the system call, and suggests a neighbour of a file that is missing.
func fileError(name string, err error) error {
	var failed *fs.PathError
	if !errors.As(err, &failed) {
		return err
	}
	var names []string
	if entries, _ := os.ReadDir(filepath.Dir(name)); errors.Is(err, fs.ErrNotExist) {
		for _, e := range entries {
			names = append(names, e.Name())
		}
	}
	return fmt.Errorf("%s: %w%s", name, failed.Err, typo.Hint(filepath.Base(name), names))
}

func (s *Session) env(_ context.Context, text string) error {
	if text == "" {
		s.listEnvironment()
		return nil
	}
	name, value, assigns := secret.Assignment(text)
	if assigns && value != secret.Hidden {
		return s.setVariable(name, value)
	}
	current, isSet := os.LookupEnv(name)
	secret.Remember(name, current)
	switch {
	case assigns && !isSet: // The line is from the history or a saved notebook.
		s.streams.write("stderr", fmt.Sprintf("%s is not set, since its value was not saved; set it before gotpu starts, or in this line.\n", name))
	case !isSet:
		return fmt.Errorf("%s is not set", name)
	case !assigns:
		s.streams.write("stdout", current+"\n")
	}
	return nil
}

// listEnvironment hides what looks like a secret, since notebooks are shared.
func (s *Session) listEnvironment() {
	var list strings.Builder
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(pair, "=")
		list.WriteString(name + "=" + secret.Listed(name, value) + "\n")
	}
	s.streams.write("stdout", secret.HideKnown(list.String()))
}

func (s *Session) setVariable(name, value string) error {
	if os.Setenv(name, value) != nil {
		return errors.New("the form is %env [NAME[=VALUE]]")
	}
	secret.Remember(name, value)
	for _, setting := range dispatch.Settings {
		if setting.Variable() == name {
			s.streams.write("stderr", fmt.Sprintf("%s is read when a session starts; %%%s changes this one.\n", name, setting.Name))
		}
	}
	return nil
}

const maxLoads = 16

// load runs a file as part of the cell, under the file's name.
func (s *Session) load(ctx context.Context, argument string) error {
	name := fileName(argument)
	if name == "" {
		return errors.New("the form is %load FILE, with Go code or a cell's text in it")
	} else if s.loads == maxLoads {
		return fmt.Errorf("files load each other %d deep; does %s load itself?", maxLoads, name)
	}
	text, err := textfile.Read(name, cell.MaxBytes)
	if err != nil {
		return fileError(name, err)
	}
	running, _, _ := s.Activity()
	alone := s.loads == 0 && !strings.Contains(strings.TrimSpace(listener{s}.SourceText(running)), "\n")
	if d := s.streams.dialog(); d != nil && alone {
		d.Replace("// %load " + argument + "\n" + strings.TrimRight(secret.HideLikely(text), "\n"))
	}
	s.loads++
	defer func() { s.loads-- }()
	if failure := s.runText(ctx, name, text); failure != nil {
		return failure
	}
	return nil
}

// fileMatches returns the paths that begin with word, or only those of folders.
func fileMatches(word string, onlyFolders bool) (matches []Match) {
	dir, base := filepath.Split(word)
	entries, _ := os.ReadDir(cmp.Or(fileName(dir), "."))
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), base) || base == "" && strings.HasPrefix(e.Name(), ".") {
			continue
		}
		if info, err := os.Stat(fileName(dir) + e.Name()); err == nil && info.IsDir() {
			matches = append(matches, Match{Text: dir + e.Name() + "/", Kind: "path"})
		} else if !onlyFolders {
			matches = append(matches, Match{Text: dir + e.Name(), Kind: "path"})
		}
	}
	return matches
}
