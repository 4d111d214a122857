package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/profiler/formats"
	"github.com/gotpu/gotpu/pytorch"
)

func isPython(file string) bool { return strings.EqualFold(filepath.Ext(file), ".py") }

// runPython runs the PyTorch script args[0], and writes reports to some paths.
func runPython(cmd *cobra.Command, args, reports []string) (int, error) {
	if _, err := os.Stat(args[0]); err != nil {
		return 1, err
	}
	settings := chosenSettings(cmd)
	server, err := pytorch.New(pytorch.Options{Settings: settings, Name: filepath.Base(args[0])})
	if err != nil {
		return misuseStatus, err
	}
	defer server.Close()
	if _, asked := settings["inspect"]; asked {
		directions, err := server.Inspect()
		if err != nil {
			return 1, err
		}
		fmt.Fprintln(os.Stderr, directions)
	}
	status, failure := server.Run(pytorch.Script{Args: append([]string{"--"}, args...)})
	if len(reports) == 0 {
		return status, failure
	}
	capture, err := formats.CaptureFor(cmd.Context(), reports...)
	if err == nil {
		err = writeReports(reports, capture, os.Stderr)
	}
	return status, errors.Join(failure, err)
}

// pytorchServerCommand is what the Python package starts, when gotpu run has not started the script.
func pytorchServerCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pytorch",
		Short: "Run the ops of a PyTorch process, which starts this itself",
		Long: `The Python package starts this by itself, when gotpu run has not started the
script. It speaks to that package on its standard input and output.`,
		Args: cobra.NoArgs,
		RunE: action(func(*cobra.Command, []string) (int, error) {
			// The script decides what Ctrl-C means, and this process ends when that does.
			signal.Ignore(os.Interrupt, syscall.SIGPIPE)
			server, err := pytorch.New(pytorch.Options{})
			if err != nil {
				return misuseStatus, err
			}
			defer server.Close()
			replies := os.Stdout
			os.Stdout = os.Stderr
			return 0, server.Serve(os.Stdin, replies)
		}),
	}
}
