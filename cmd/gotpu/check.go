package main

// This file runs the self-check of gotpu devices, and keeps the file that a user can send.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/gotpu/gotpu/internal/atomicfile"
	"github.com/gotpu/gotpu/internal/version"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/selfcheck"
)

// A checkFile's JSON names are offered to users.
type checkFile struct {
	Format  int    `json:"format"`
	Version string `json:"gotpu_version"`
	Go      string `json:"go"`
	// Environment has those of reportedVariables that are set.
	Environment map[string]string `json:"environment"`
	// Unfinished names the step that was running, if the process did not outlive it.
	Unfinished string        `json:"unfinished,omitempty"`
	Devices    *deviceReport `json:"devices"`
}

// reportedVariables bear on what XLA does, and hold no secret or address.
var reportedVariables = []string{
	"XLA_FLAGS", "LIBTPU_INIT_ARGS", "TPU_ACCELERATOR_TYPE", "TPU_VISIBLE_CHIPS", "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS",
}

// checkFilePath returns the name that was given, or else a new one in the temporary folder.
func checkFilePath(given string) (string, error) {
	if given != "" {
		return given, atomicfile.Check(given)
	}
	file, err := os.CreateTemp("", "gotpu-check-*.json")
	if err != nil {
		return "", err
	}
	return file.Name(), file.Close()
}

// save writes the report so far, with ~ for the home folder. It is called before each step, since a plugin can end the process.
func (r *deviceReport) save(unfinished string) error {
	if r.File == "" {
		return nil
	}
	file := checkFile{
		Format: 1, Version: version.String(), Go: fmt.Sprint(runtime.Version(), " ", runtime.GOOS, "/", runtime.GOARCH),
		Environment: map[string]string{}, Unfinished: unfinished, Devices: r,
	}
	for _, name := range reportedVariables {
		if value := os.Getenv(name); value != "" {
			file.Environment[name] = value
		}
	}
	text, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return err
	}
	if home, _ := os.UserHomeDir(); len(home) > 1 {
		text = bytes.ReplaceAll(text, []byte(home+"/"), []byte("~/"))
	}
	return atomicfile.Write(r.File, func(w io.Writer) error {
		_, err := fmt.Fprintf(w, "%s\n", text)
		return err
	})
}

// runChecks reports whether all passed.
func (r *deviceReport) runChecks(chip string) (passed bool, err error) {
	passed = true
	for _, c := range selfcheck.Checks {
		if err := r.save(c.Name); err != nil {
			return false, err
		}
		result := c.Run(chip)
		r.Checks = append(r.Checks, result)
		passed = passed && result.Passed
	}
	return passed, nil
}

func (r deviceReport) addChecks(d *document.Document) {
	t := &document.Table{Limit: len(r.Checks), Columns: []document.Column{
		{Heading: "check"},
		{Heading: "result"},
		{Heading: "difference from the emulator"},
		{Heading: "limit"},
	}}
	for _, c := range r.Checks {
		result := "FAILED"
		if c.Passed {
			result = "ok"
		}
		t.Add(c.Name, result, fmt.Sprintf("%.1e", c.Difference), fmt.Sprintf("%.0e", c.Limit))
	}
	d.Table(t)
	for _, c := range r.Checks {
		for _, remark := range []string{c.Note, c.Problem} {
			if remark != "" {
				d.Paragraph(c.Name+": ", "%s", remark)
			}
		}
	}
	if r.File != "" {
		d.Sentence("%s has all this, to send with a bug report.", r.File)
	}
}
