package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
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
	return status, printReport(r, f.asJSON)
}

func describePlugin(plugin string) (*xla.Description, error) {
	opened, err := xla.Open(plugin, 1)
	if err != nil {
		return nil, err
	}
	return new(opened.Describe()), nil
}

// Document lists what was found, and then the result of each check.
func (r deviceReport) Document() *document.Document {
	found := &document.Table{Columns: make([]document.Column, 2)}
	add := func(name, text string) { found.Add(name, cmp.Or(text, "none")) }
	add("TPUs on the PCI bus", strings.Join(r.Chips, ", "))
	add("TPU device files", strings.Join(r.Files, ", "))
	add("GOTPU_PJRT_PLUGIN", r.Named)
	add("libtpu", r.Libtpu)
	add("XLA's CPU plugin", r.CPU)
	add("--backend auto", r.Auto+", since "+r.Reason)
	if r.XLA == nil {
		add("--backend xla", r.Problem)
	} else {
		add("--backend xla", r.XLA.Plugin)
		for _, line := range pluginLines(r.XLA) {
			add("", line)
		}
	}
	found.Limit = len(found.Rows)
	d := new(document.Document)
	d.Table(found)
	d.Table(checkTable(r.Checks))
	return d
}

func pluginLines(x *xla.Description) []string {
	lines := []string{fmt.Sprintf("platform %s, version %s, PJRT API %s", x.Platform, strings.Join(strings.Fields(x.Version), " "), x.API)}
	for i, d := range x.Devices {
		text := fmt.Sprintf("device %d: %s", d.ID, d.Kind)
		if d.LimitBytes > 0 {
			text += fmt.Sprintf(", %s of %s in use", units.Bytes(d.InUseBytes), units.Bytes(d.LimitBytes))
		}
		lines = append(lines, fmt.Sprint(text, ", which is tpu:", i))
	}
	if x.Hosts > 1 {
		lines = append(lines, fmt.Sprintf("this is host %d of %d, which have %d devices in all", x.Host, x.Hosts, x.AllDevices))
	}
	return lines
}

func checkTable(checks []check) *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "check"},
		{Heading: "result"},
		{Heading: "difference from the emulator"},
		{Heading: "limit"},
	}}
	for _, c := range checks {
		result := "FAILED"
		if c.Passed {
			result = "ok"
		}
		if c.Problem != "" {
			t.Add(c.Name, result, c.Problem, "")
		} else {
			t.Add(c.Name, result, fmt.Sprintf("%.1e", c.Difference), fmt.Sprintf("%.0e", c.Limit))
		}
	}
	return t
}
