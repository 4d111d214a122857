// Command gotpu is a Go notebook kernel and REPL on an embedded TPU tensor runtime.
//
// The commands are cobra's, which parses the command line, prints help and answers shells.
// Each file here defines one or two commands, and only wires them to the packages that do the work.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/internal/version"
)

// A session's own heap is about 2 MiB, so Go would collect every thousand ops. The collector counts
// a ballast as live, and lets that much more garbage gather. Nothing touches its pages.
const ballastBytes = 16 << 20

func main() {
	ballast := make([]byte, ballastBytes)
	cobra.MousetrapHelpText = "" // on Windows, a double click starts the REPL
	cobra.EnableCommandSorting = false
	cmd, err := rootCommand().ExecuteC()
	runtime.KeepAlive(ballast)

	var failed failure
	switch {
	case err == nil:
		os.Exit(0)
	case errors.As(err, &failed):
		if failed.cause != nil {
			fmt.Fprintln(os.Stderr, "gotpu:", failed.cause)
		}
		os.Exit(failed.status)
	default:
		fmt.Fprintf(os.Stderr, "gotpu: %v\nRun %s --help for more.\n", err, cmd.CommandPath())
		os.Exit(misuseStatus)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "gotpu [COMMAND]",
		Short:             "gotpu runs Go on an embedded TPU tensor runtime",
		Long:              "With no command it starts the REPL.",
		Version:           version.String(),
		Args:              noSubcommand,
		ValidArgsFunction: offerCommandsAfterSettings,
		RunE:              action(startREPL),
		SilenceErrors:     true,
		SilenceUsage:      true,
	}
	addSettings(root)
	root.Flags().Bool("version", false, "print gotpu's version")
	root.SetVersionTemplate("gotpu {{.Version}}\n")
	root.AddCommand(
		replCommand(),
		runCommand(),
		inspectCommand(),
		installCommand(),
		kernelCommand(),
		cacheCommand(),
		fitCommand(),
		serveCommand(),
		devicesCommand(),
		completionCommand(),
		pytorchServerCommand(),
	)
	root.SetFlagErrorFunc(explainFlagError)
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	addHelp(root)
	return root
}

// misuseStatus is the exit status for a mistake in the command line. Every error that is not a failure is one.
const misuseStatus = 2

// A failure ends a command whose command line was right.
type failure struct {
	status int
	// cause is nil if the command has already said what went wrong.
	cause error
}

func (f failure) Error() string { return fmt.Sprintf("exit status %d: %v", f.status, f.cause) }

// outcome turns the result of a command's work into what its RunE returns. An error makes the status at least 1.
func outcome(status int, err error) error {
	switch {
	case err != nil:
		return failure{status: max(status, 1), cause: err}
	case status != 0:
		return failure{status: status}
	default:
		return nil
	}
}

// action adapts the work of a command, whose arguments have been checked, to be its RunE.
func action(work func(cmd *cobra.Command, args []string) (status int, err error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error { return outcome(work(cmd, args)) }
}
