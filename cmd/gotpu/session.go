package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/profiler/formats"
	"github.com/gotpu/gotpu/repl"
)

// inSession starts a session, with the inspector if a flag asks for it, and closes it after serve.
func inSession(options interp.Options, serve func(*interp.Session) (int, error)) (status int, err error) {
	stderr := os.Stderr // a session replaces it
	session, err := interp.New(options)
	if err != nil {
		return misuseStatus, err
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

// fileOptions returns the options of a session that runs the file args[0].
func fileOptions(cmd *cobra.Command, args []string) interp.Options {
	return interp.Options{Settings: chosenSettings(cmd), Stdin: os.Stdin, Args: args, Dir: filepath.Dir(args[0])}
}

func replCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repl",
		Short: "Read cells of Go from the terminal, or from a pipe",
		Long: `This is what gotpu does with no command. F1 lists the keys, %help the magics,
and Ctrl-D leaves.

With piped input it prints plain text, runs each complete piece as a cell, goes
on after errors, and exits with 1 if there were any.`,
		Annotations: map[string]string{variablesKey: `
  GOTPU_HISTORY    the file that the history is kept in, or off
  VISUAL, EDITOR   the editor that Ctrl-X Ctrl-E starts
  NO_COLOR         if it is set, nothing is coloured`},
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%w; to run a file, use gotpu run FILE", wrongForm(cmd))
			}
			return nil
		},
		RunE: action(startREPL),
	}
	addSettings(cmd)
	return cmd
}

func startREPL(cmd *cobra.Command, _ []string) (int, error) {
	stdin := os.Stdin // a session replaces it
	options := interp.Options{Settings: chosenSettings(cmd)}
	if !term.IsTerminal(int(stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return inSession(options, func(s *interp.Session) (int, error) { return repl.RunPiped(s, stdin) })
	}
	options.Stdin = stdin
	// Unlike a read of the standard input, a read of this file can be interrupted.
	if terminal, err := os.Open("/dev/tty"); err == nil {
		options.Stdin = terminal
	}
	return inSession(options, repl.Run)
}

type runFlags struct {
	output  string
	reports []string
}

func runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] FILE [-- ARGS]",
		Short: "Run a .go program, a .ipynb notebook or a PyTorch script",
		Long: `It stops at the first error, and exits with 1, or with 130 if it was
interrupted. A goroutine's panic makes it exit with 1 too. A notebook runs in
its own folder, and needs no Python. ARGS are the program's os.Args.

It skips a notebook's cells that are tagged skip-execution, and goes on after
an error in one that is tagged raises-exception.

A .py file is a PyTorch script, which gets the device "tpu". ARGS are its
sys.argv, and its exit status is gotpu's.`,
		Annotations: map[string]string{variablesKey: `
  GOTPU_PYTHON   the Python that runs a .py file, in place of python3`},
		Args:              arguments(1, math.MaxInt, "a file"),
		ValidArgsFunction: offerFiles,
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("output") && isPython(args[0]) {
				return errors.New("--output writes a notebook of Go cells, so a .py file cannot have it")
			}
			if cmd.Flags().Changed("output") && flags.output == "" {
				return errors.New("--output needs a file's name")
			}
			return nil
		},
		RunE: action(flags.run),
	}
	cmd.Flags().StringVar(&flags.output, "output", "", "write the cells and what they showed to `OUT.ipynb`, even after an error. It may be FILE itself")
	completeFiles(cmd, "output")
	addReportFlag(cmd, &flags.reports)
	addSettings(cmd)
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, args []string) (int, error) {
	stderr := os.Stderr // a session replaces it
	reports, err := reportPaths(f.reports, args[0])
	if err != nil {
		return 1, err
	}
	if isPython(args[0]) {
		return runPython(cmd, args, reports)
	}
	return inSession(fileOptions(cmd, args), func(s *interp.Session) (int, error) {
		status, err := repl.RunFile(s, args[0], f.output)
		// Reports are written whatever the status, since a run that has failed needs one most.
		if err != nil || len(reports) == 0 {
			return status, err
		}
		capture, err := formats.CaptureFor(cmd.Context(), reports...)
		if err != nil {
			return status, err
		}
		return status, writeReports(reports, capture, stderr)
	})
}
