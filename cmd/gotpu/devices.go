package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/internal/units"
)

type devicesFlags struct {
	check, asJSON bool
}

func devicesCommand() *cobra.Command {
	var flags devicesFlags
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "Say what hardware is here, and what each backend would use",
		Annotations: map[string]string{variablesKey: `
  GOTPU_PJRT_PLUGIN   a PJRT plugin's file, in place of libtpu or XLA's for CPUs
  TPU_LIBRARY_PATH    libtpu's file, if it is not in a Python environment`},
		Args: noArguments,
		RunE: func(*cobra.Command, []string) error { return outcome(flags.report()) },
	}
	cmd.Flags().BoolVar(&flags.check, "check", false, "run a self-test on the xla backend, against the emulator; exits with 1 if they differ")
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, jsonUsage)
	return cmd
}

// A deviceReport's JSON names are offered to users.
type deviceReport struct {
	xla.Signs
	// Auto is the backend that the setting "auto" gives.
	Auto   string `json:"auto"`
	Reason string `json:"reason"`
	// XLA is what the backend "xla" gives, or else Problem says why it gives nothing.
	XLA     *xla.Description `json:"xla"`
	Problem string           `json:"problem"`
	Checks  []check          `json:"checks,omitempty"`
}

func (f *devicesFlags) report() (status int, err error) {
	r := deviceReport{Signs: xla.Find(), Auto: "xla"}
	var automatic string
	automatic, r.Reason = r.Automatic()
	if automatic == "" {
		r.Auto = "emulated"
	}

	plugin, err := r.Explicit()
	if err == nil {
		r.XLA, err = describePlugin(plugin)
	}
	switch {
	case err != nil:
		r.Problem = err.Error()
		// To have no plugin is no failure, unless it was to be checked.
		if plugin != "" || f.check {
			status = 1
		}
	case f.check:
		r.Checks = selfTest()
	}
	for _, c := range r.Checks {
		if !c.Passed {
			status = 1
		}
	}
	if f.asJSON {
		return status, json.NewEncoder(os.Stdout).Encode(r)
	}
	r.print()
	return status, nil
}

func describePlugin(plugin string) (*xla.Description, error) {
	opened, err := xla.Open(plugin, 1)
	if err != nil {
		return nil, err
	}
	return new(opened.Describe()), nil
}

func (r deviceReport) print() {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(name, text string) { fmt.Fprintf(w, "%s\t%s\n", name, cache.Inert(cmp.Or(text, "none"))) }
	row("TPUs on the PCI bus", strings.Join(r.Chips, ", "))
	row("TPU device files", strings.Join(r.Files, ", "))
	row("GOTPU_PJRT_PLUGIN", r.Named)
	row("libtpu", r.Libtpu)
	row("XLA's CPU plugin", r.CPU)
	row("--backend auto", r.Auto+", since "+r.Reason)
	if r.XLA == nil {
		row("--backend xla", r.Problem)
	} else {
		row("--backend xla", r.XLA.Plugin)
		row("", fmt.Sprintf("platform %s, version %s, PJRT API %s", r.XLA.Platform, strings.Join(strings.Fields(r.XLA.Version), " "), r.XLA.API))
		for i, d := range r.XLA.Devices {
			text := fmt.Sprintf("device %d: %s", d.ID, d.Kind)
			if d.LimitBytes > 0 {
				text += fmt.Sprintf(", %s of %s in use", units.Bytes(d.InUseBytes), units.Bytes(d.LimitBytes))
			}
			row("", fmt.Sprint(text, ", which is tpu:", i))
		}
		if x := r.XLA; x.Hosts > 1 {
			row("", fmt.Sprintf("this is host %d of %d, which have %d devices in all", x.Host, x.Hosts, x.AllDevices))
		}
	}
	_ = w.Flush()
	if len(r.Checks) > 0 {
		fmt.Fprintln(w, "\ncheck\tresult\tdifference from the emulator\tlimit")
	}
	for _, c := range r.Checks {
		if c.Problem != "" {
			fmt.Fprintf(w, "%s\tFAILED\t%s\n", c.Name, cache.Inert(c.Problem))
		} else {
			fmt.Fprintf(w, "%s\t%s\t%.1e\t%.0e\n", c.Name, map[bool]string{true: "ok", false: "FAILED"}[c.Passed], c.Difference, c.Limit)
		}
	}
	_ = w.Flush()
}
