package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/term"

	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/repl"
)

// inSession starts a session, with the inspector if a flag asks for it, and closes it after serve.
func inSession(options interp.Options, serve func(*interp.Session) (int, error)) (status int, err error) {
	stderr := os.Stderr // a session replaces it
	session, err := interp.New(options)
	if err != nil {
		return 2, err
	}
	defer session.Close()
	if _, asked := options.Settings["inspect"]; asked {
		directions, err := session.Inspect()
		if err != nil {
			return 1, err
		}
		fmt.Fprintln(stderr, directions)
	}
	return serve(session)
}

func replCommand() command {
	return command{
		name: "repl", form: "[SETTINGS]", summary: "read cells of Go from the terminal, or from a pipe",
		about: `This is what gotpu does with no command. F1 lists the keys, %help the magics, and Ctrl-D leaves.

With piped input it prints plain text, runs each complete piece as a cell, goes on after errors, and
exits with 1 if there were any.`,
		options: settingOptions(),
		variables: [][2]string{
			{"GOTPU_HISTORY", "the file that the history is kept in, or off"},
			{"VISUAL, EDITOR", "the editor that Ctrl-X Ctrl-E starts"},
			{"NO_COLOR", "if it is set, nothing is coloured"},
		},
		run: startREPL,
	}
}

func startREPL(c commandLine) (int, error) {
	if len(c.words)+len(c.rest) > 0 {
		return 0, misuse{fmt.Errorf("%w; to run a file, use gotpu run FILE", c.wrongForm())}
	}
	stdin, options := os.Stdin, interp.Options{Settings: c.settings}
	if !term.IsTerminal(int(stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return inSession(options, func(s *interp.Session) (int, error) { return repl.RunPiped(s, stdin) })
	}
	// Unlike a read of the standard input, one of this can be interrupted.
	options.Stdin = stdin
	if terminal, err := os.Open("/dev/tty"); err == nil {
		options.Stdin = terminal
	}
	return inSession(options, repl.Run)
}

func runCommand() command {
	return command{
		name: "run", form: "[FLAGS] [SETTINGS] FILE [-- ARGS]", summary: "run a .go program, a file of statements or a .ipynb notebook",
		about: `It stops at the first error, and exits with 1, or with 130 if it was interrupted. A goroutine's
panic makes it exit with 1 too. A notebook runs in its own folder, and needs no Python. ARGS are
the program's os.Args.

It skips a notebook's cells that are tagged skip-execution, and goes on after an error in one that is
tagged raises-exception.`,
		options: append(settingOptions(), option{
			name: "output", value: "OUT.ipynb", offer: files,
			help: "write the cells and what they showed as a notebook, even after an error. It may be FILE itself",
		}, reportOption),
		operand: anyFiles,
		run:     runFile,
	}
}

func runFile(c commandLine) (int, error) {
	if len(c.words) == 0 {
		return 0, misuse{fmt.Errorf("run needs a file; %w", c.wrongForm())}
	}
	if c.has("output") && c.value("output") == "" {
		return 0, misuse{errors.New("--output needs a file's name")}
	}
	file, reports, stderr := c.words[0], c.flags["report"], os.Stderr
	if err := checkReports(reports, file); err != nil {
		return 1, err
	}
	options := interp.Options{Settings: c.settings, Stdin: os.Stdin, Args: append(c.words, c.rest...), Dir: filepath.Dir(file)}
	return inSession(options, func(s *interp.Session) (int, error) {
		status, err := repl.RunFile(s, file, c.value("output"))
		if err == nil && len(reports) > 0 { // a run that has failed needs one most
			err = writeReports(reports, profiler.ReadCapture(), stderr)
		}
		return status, err
	})
}
