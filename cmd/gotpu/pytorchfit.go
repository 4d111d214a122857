package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gotpu/gotpu/profiler/fit"
	"github.com/gotpu/gotpu/pytorch"
)

// fitArguments takes one model, or a script and its own arguments.
func fitArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && isPython(args[0]) {
		return nil
	}
	return arguments(1, 1, "one model")(cmd, args)
}

// scriptFlags has those that mean something for a script, beside the settings. It does no search, with or without --verdict-only.
var scriptFlags = []string{"json", "report", "verdict-only"}

// answerScript is answer for the PyTorch script args[0].
func (f *fitFlags) answerScript(cmd *cobra.Command, args []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains(scriptFlags, flag.Name) && !slices.Contains(fit.SettingNames, flag.Name) {
			err = cmp.Or(err, fmt.Errorf("a script decides what --%s would; its own arguments go after --, as in gotpu fit train.py -- --batch 8", flag.Name))
		}
	})
	if err != nil {
		return err
	}
	if _, err := os.Stat(args[0]); err != nil {
		return err
	}
	reports, err := reportPaths(f.reports, args[0])
	if err != nil {
		return err
	}
	report, capture, err := pytorch.Fit(pytorch.FitOptions{Args: args, Settings: chosenSettings(cmd), Capture: len(reports) > 0})
	if err != nil {
		return err
	}
	err = printReport(report, f.asJSON)
	return cmp.Or(err, writeReports(reports, capture, os.Stderr))
}
