package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/repl"
)

type cacheFlags struct {
	asJSON, xla bool
}

// cacheCommand adds "warm" and --json to the commands that gotpu cache shares with %cache.
func cacheCommand() *cobra.Command {
	var flags cacheFlags
	cmd := command.New(command.FolderTiers(), func(_ *cobra.Command, request command.Request) error {
		return outcome(0, flags.browse(request))
	})
	cmd.Long = "It covers the two folders. A KEY may be cut short, as lists show it."
	cmd.Annotations = map[string]string{variablesKey: `
  GOTPU_CACHE_SHARED        the shared tier's folder, or off
  GOTPU_CACHE_SHARED_SIZE   its limit, such as 1GiB
  GOTPU_CACHE_REMOTE        the remote tier's folder, or off
  GOTPU_CACHE_REMOTE_SIZE   its limit`}
	cmd.PersistentFlags().BoolVar(&flags.asJSON, "json", false, jsonUsage)

	warm := &cobra.Command{
		Use:   "warm [flags] FILE [-- ARGS]",
		Short: "Run a file, so that its next run compiles nothing",
		Long: `It runs the file as gotpu run does. The next run needs the same settings. With
--backend dry it computes nothing, and fails if the file reads a value.
So it is with --xla or --topology, which have libtpu compile for a TPU that
need not be here.`,
		Args:              arguments(1, math.MaxInt, "a file"),
		ValidArgsFunction: offerFiles,
		RunE:              action(flags.warm),
	}
	warm.Flags().BoolVar(&flags.xla, "xla", false, "compile with libtpu for the slice that --chip and --devices give")
	addSettingsIf(warm, func(name string) bool { return name != "inspect" })
	cmd.AddCommand(warm)
	return cmd
}

func (f *cacheFlags) browse(request command.Request) error {
	listing, err := request.Run(deferfuse.OpenCache(cache.Folders()), deferfuse.CheckExecutable)
	if listing == nil {
		return err
	}
	return cmp.Or(err, printReport(profiler.CacheListing(*listing), f.asJSON))
}

func (f *cacheFlags) warm(cmd *cobra.Command, args []string) (int, error) {
	options := fileOptions(cmd, args)
	if topology := options.Settings["topology"]; f.xla || topology != "" && topology != "none" {
		if given := options.Settings["backend"]; given != "" && given != "xla" && given != "auto" {
			return misuseStatus, fmt.Errorf("only the xla backend compiles for a topology, and --backend is %.20q", given)
		}
		options.Settings["backend"], options.Settings["topology"] = "xla", cmp.Or(topology, "auto")
	}
	report, status, err := warmCache(options)
	if report == nil {
		return status, err
	}
	return status, cmp.Or(err, printReport(*report, f.asJSON))
}

// warmCache runs the file, since what a program launches can depend on anything it computes.
// There is a report if the file could be run, even if it failed.
func warmCache(options interp.Options) (*profiler.Warmed, int, error) {
	if shared, remote := cache.Folders(); shared == "" && remote == "" {
		return nil, 1, errors.New("there is nothing to warm: GOTPU_CACHE_SHARED and GOTPU_CACHE_REMOTE are both off")
	}
	session, err := interp.New(options)
	if err != nil {
		return nil, misuseStatus, err
	}
	defer session.Close()
	file := options.Args[0]
	status, err := repl.RunFileAside(session, file) // which leaves the standard output to the report
	if err != nil {
		return nil, status, err
	}
	report, err := command.Warm(dispatch.CacheAfterCompiles())
	if status != 0 {
		err = errors.Join(fmt.Errorf("%s did not finish, so a later run may still compile", file), err)
	}
	return &profiler.Warmed{Warmed: report, XLA: profiler.CompiledAfterCompiles()}, status, err
}
