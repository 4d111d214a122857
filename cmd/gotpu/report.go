package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/formats"
)

const jsonUsage = "print one JSON object"

// printReport prints a report on the standard output.
func printReport(report document.Report, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(report)
	}
	return document.Print(report)
}

func addReportFlag(cmd *cobra.Command, names *[]string) {
	cmd.Flags().StringArrayVar(names, "report", nil, "write `OUT`.html, one page with every view; OUT.gotpu, a capture; "+
		"OUT.json, a Chrome trace for Perfetto; or OUT.pprof, a profile for go tool pprof. It may be repeated")
	completeFiles(cmd, "report")
}

// reportPaths checks the values of --report, so that a bad one is found before the run and not after it.
// It makes them absolute, since a notebook runs in its own folder.
func reportPaths(names []string, input string) ([]string, error) {
	source, _ := os.Stat(input)
	var paths []string
	for _, name := range names {
		if target, err := os.Stat(name); err == nil && source != nil && os.SameFile(source, target) {
			return nil, fmt.Errorf("--report %s would overwrite the file that it is made from", name)
		}
		if err := formats.CheckName(name); err != nil {
			return nil, fmt.Errorf("--report: %w", err)
		}
		path, err := filepath.Abs(name)
		if err != nil {
			return nil, fmt.Errorf("--report: %w", err)
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// writeReports writes each file that it can, and names those on notes.
func writeReports(paths []string, c *profiler.Capture, notes io.Writer) (failures error) {
	for _, path := range paths {
		if err := formats.WriteFile(path, c, inspector.WriteReport); err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		fmt.Fprintln(notes, "Wrote", path)
	}
	return failures
}

type inspectFlags struct {
	address string
	reports []string
}

func inspectCommand() *cobra.Command {
	var flags inspectFlags
	cmd := &cobra.Command{
		Use:   "inspect FILE [--inspect ADDRESS | --report OUT]",
		Short: "Open a capture in the inspector",
		Long: `gotpu run --report FILE.gotpu makes a capture. This serves it on loopback until
Ctrl-C, or with --report converts it.`,
		DisableFlagsInUseLine: true,
		Args:                  arguments(1, 1, "one capture"),
		ValidArgsFunction:     offerFiles,
		RunE:                  func(_ *cobra.Command, args []string) error { return outcome(0, flags.inspect(args[0])) },
	}
	cmd.Flags().StringVar(&flags.address, "inspect", "", "the `ADDRESS` to serve it at, such as 8080; the default is a free port")
	addReportFlag(cmd, &flags.reports)
	return cmd
}

// inspect converts a capture if reports are asked for, and otherwise serves it until it is interrupted.
func (f *inspectFlags) inspect(file string) error {
	capture, err := formats.OpenCapture(file)
	if err != nil {
		return err
	}
	reports, err := reportPaths(f.reports, file)
	if err != nil {
		return err
	}
	if len(reports) > 0 {
		return writeReports(reports, capture, os.Stderr)
	}
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server, err := inspector.Serve(cmp.Or(f.address, os.Getenv("GOTPU_INSPECT")), capture)
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Println(server.Directions())
	fmt.Println("Ctrl-C stops it.")
	<-interrupted.Done()
	return nil
}
