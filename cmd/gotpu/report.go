package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/formats"
)

// checkReports finds a bad name before the run, and not after it. It makes the names
// absolute, since a notebook runs in its own folder.
func checkReports(names []string, input string) error {
	source, _ := os.Stat(input)
	for i, name := range names {
		if target, err := os.Stat(name); err == nil && source != nil && os.SameFile(source, target) {
			return fmt.Errorf("--report %s would overwrite the file that it is made from", name)
		}
		err := formats.CheckName(name)
		if err == nil {
			names[i], err = filepath.Abs(name)
		}
		if err != nil {
			return fmt.Errorf("--report: %w", err)
		}
	}
	return nil
}

func writeReports(names []string, c *profiler.Capture, notes io.Writer) (failures error) {
	for _, name := range names {
		err := formats.WriteFile(name, c, inspector.WriteReport)
		if failures = errors.Join(failures, err); err == nil {
			fmt.Fprintln(notes, "Wrote", name)
		}
	}
	return failures
}

var reportOption = option{
	name: "report", value: "OUT", offer: files,
	help: "write OUT.html, one page with every view; OUT.gotpu, a capture; OUT.json, a Chrome trace for Perfetto; " +
		"or OUT.pprof, a profile for go tool pprof. It may be repeated",
}

func inspectCommand() command {
	return command{
		name: "inspect", form: "FILE [--inspect ADDRESS | --report OUT]", summary: "open a capture in the inspector",
		about: `gotpu run --report FILE.gotpu makes a capture. This serves it on loopback until Ctrl-C, or with --report
converts it.`,
		options: []option{{name: "inspect", value: "ADDRESS", help: "where to serve it, such as 8080; the default is a free port"}, reportOption},
		operand: anyFiles,
		run:     func(c commandLine) (int, error) { return 0, inspect(c) },
	}
}

// inspect serves a capture until it is interrupted, or else converts it.
func inspect(c commandLine) error {
	if len(c.words) != 1 || len(c.rest) > 0 {
		return c.wrongForm()
	}
	file, reports := c.words[0], c.flags["report"]
	capture, err := formats.OpenCapture(file)
	if err != nil {
		return err
	}
	if len(reports) > 0 {
		if err := checkReports(reports, file); err != nil {
			return err
		}
		return writeReports(reports, capture, os.Stderr)
	}
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server, err := inspector.Serve(cmp.Or(c.value("inspect"), os.Getenv("GOTPU_INSPECT")), capture)
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Println(server.Directions())
	fmt.Println("Ctrl-C stops it.")
	<-interrupted.Done()
	return nil
}
