// Check asks fit and the time model about every published measurement, fits the model's constants, and
// prints the tables of docs/accuracy.md. Run it from the repository's root:
//
//	go run ./profiler/accuracy/check
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/gotpu/gotpu/profiler/accuracy"
	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/profiler/fit"
)

const manualFile, constantsFile = "docs/accuracy.md", "profiler/cost/fitted.json"

var (
	write   = flag.Bool("write", false, "write the constants to "+constantsFile+", and the tables to "+manualFile)
	records = flag.String("records", "", "keep each run's record in this `folder`, and use those that are there")
	every   = flag.Bool("rows", false, "print every row's errors too")
	show    = flag.String("show", "", "only print the flags, the peak and the parts of the rows whose ids match this `pattern`")
)

func main() {
	flag.Parse()
	debug.SetGCPercent(fit.GCPercent)
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	pattern, err := regexp.Compile(*show)
	if err != nil {
		return err
	}
	if *records == "" {
		if *records, err = os.MkdirTemp("", "gotpu-accuracy"); err != nil {
			return err
		}
		defer os.RemoveAll(*records)
	}
	cases, failed := record(pattern)
	if *show != "" {
		return failed
	}
	study := accuracy.NewStudy(cases)
	if *every {
		fmt.Println(study.EveryRow())
	}
	for _, section := range study.Sections() {
		fmt.Println(section.Text)
	}
	if failed != nil || !*write {
		return failed
	}
	return save(study)
}

// record goes on past a row that cannot be asked.
func record(pattern *regexp.Regexp) (cases []accuracy.Case, failed error) {
	rows, err := accuracy.Rows()
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if !pattern.MatchString(row.ID) {
			continue
		}
		c, err := accuracy.Recorder{Folder: *records}.Record(row)
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("%s cannot be asked: %w", row.ID, err))
			continue
		}
		cases = append(cases, c)
		if *show != "" {
			describe(&c)
		}
	}
	return cases, failed
}

func describe(c *accuracy.Case) {
	fmt.Printf("%s: %+.0f%% of %v %s; %s\n", c.ID, 100*c.ErrorOf(c.Predict(cost.Fitted)), c.Value, c.Unit, c.Estimate(cost.Fitted).Parts)
	if flags, err := c.Flags(); c.Model != "" && err == nil {
		fmt.Printf("  peak %.1f GiB, fits %v, outcome %s\n", float64(c.PeakBytes)/(1<<30), c.Fits, c.Outcome)
		fmt.Printf("  gotpu fit profiler/accuracy/published/configs/%s.json %s\n", c.Model, strings.Join(flags, " "))
	}
}

func save(study *accuracy.Study) error {
	before, err := os.ReadFile(manualFile)
	if err != nil {
		return err
	}
	manual, err := accuracy.Update(string(before), study.Sections())
	if err != nil {
		return err
	}
	constants, err := json.MarshalIndent(study.Calibration, "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(manualFile, []byte(manual), 0o644), os.WriteFile(constantsFile, append(constants, '\n'), 0o644))
}
