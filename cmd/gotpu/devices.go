package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/selfcheck"
)

type devicesFlags struct {
	check, asJSON bool
	chip, output  string
}

func devicesCommand() *cobra.Command {
	var flags devicesFlags
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "Say what hardware is here, and what each backend would use",
		Annotations: map[string]string{variablesKey: `
  GOTPU_PJRT_PLUGIN   a PJRT plugin's file, in place of libtpu or XLA's for CPUs
  TPU_LIBRARY_PATH    libtpu's file, if it is not in a Python environment
  GOTPU_OPEN_TIMEOUT  how long to wait for a device to open; 90s by default`},
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("output") && !flags.check {
				return errors.New("--output goes with --check")
			}
			flags.chip = chosenSettings(cmd)["tpu"]
			return outcome(flags.report())
		},
	}
	cmd.Flags().BoolVar(&flags.check, "check", false, "run a self-test on the xla backend, against the emulator; exits with 1 if they differ")
	cmd.Flags().StringVar(&flags.output, "output", "", "write the check's `FILE` here, and not in the temporary folder")
	completeFiles(cmd, "output")
	addSettingsIf(cmd, func(name string) bool { return name == "tpu" })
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
	XLA     *xla.Description   `json:"xla"`
	Problem string             `json:"problem"`
	Checks  []selfcheck.Result `json:"checks,omitempty"`
	// File is where the self-check is written.
	File string `json:"file,omitempty"`
}

func (f *devicesFlags) report() (status int, err error) {
	var request backend.Request
	if request.TPU, err = backend.ParseTPU(cmp.Or(f.chip, os.Getenv("GOTPU_TPU"), backend.AllTPUs)); err != nil {
		return misuseStatus, err
	}
	r := &deviceReport{Signs: xla.Find(), Auto: "xla"}
	var automatic string
	automatic, r.Reason = r.Automatic()
	if automatic == "" {
		r.Auto = "emulated"
	}
	if f.check {
		if r.File, err = checkFilePath(f.output); err != nil {
			return 1, err
		}
	}
	if err := r.save("opening the plugin"); err != nil {
		return 1, err
	}

	// To have no plugin is no failure, unless it was to be checked.
	_, missing := r.Explicit()
	passed := r.open(request) || missing != nil && !f.check
	if passed && f.check {
		passed, err = r.runChecks(f.chip)
	}
	if !passed {
		status = 1
	}
	return status, cmp.Or(err, r.save(""), printReport(r, f.asJSON))
}

// open describes the plugin, or else the problem.
func (r *deviceReport) open(request backend.Request) (opened bool) {
	b, err := xla.Open(request)
	if err != nil {
		r.Problem = err.Error()
		return false
	}
	r.XLA = new(b.Describe())
	return true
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
	r.addChecks(d)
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
