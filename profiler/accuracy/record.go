package accuracy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/profiler/fit"
)

// Record is what running a row gave. No fitted constant is in it, so it can be priced with any.
type Record struct {
	Fits bool
	// StateBytes is the part of PeakBytes that is parameters and the optimiser's state.
	PeakBytes, StateBytes int64
	// Work has that of each of fit's stages, or of opStage.
	Work map[string]cost.Run
}

const opStage = "op"

// Case is a row with its record.
type Case struct {
	Row
	Record
}

// A Recorder runs rows. It runs a model once, however many rows have the same flags.
type Recorder struct {
	// Folder keeps the models' configurations and records. A record that is already there is used, so
	// it must be emptied once anything but the constants has changed.
	Folder string
}

// Record runs a row.
func (rec Recorder) Record(r Row) (c Case, err error) {
	c.Row = r
	var work cost.Run
	switch r.Kind {
	case "op":
		work, err = r.runOp()
	case "collective":
		work, err = r.runCollective()
	default:
		c.Record, err = rec.ask(r)
		return c, err
	}
	c.Work = map[string]cost.Run{opStage: work}
	return c, err
}

func (rec Recorder) ask(r Row) (record Record, err error) {
	flags, err := r.Flags()
	if err != nil {
		return record, err
	}
	name := filepath.Join(rec.Folder, fmt.Sprintf("%s-%.6x.json", r.Model, sha256.Sum256([]byte(strings.Join(flags, " ")))))
	if text, err := os.ReadFile(name); err == nil {
		return record, json.Unmarshal(text, &record)
	}
	config, err := rec.writeConfig(r.Model)
	if err != nil {
		return record, err
	}
	if record, err = answer(append(flags, config)); err != nil {
		return record, err
	}
	text, err := json.Marshal(record)
	if err != nil {
		return record, err
	}
	return record, os.WriteFile(name, text, 0o644)
}

func (rec Recorder) writeConfig(model string) (path string, err error) {
	text, err := fs.ReadFile(published, "published/configs/"+model+".json")
	if err != nil {
		return "", err
	}
	path = filepath.Join(rec.Folder, model, "config.json")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	return path, os.WriteFile(path, text, 0o644)
}

func answer(args []string) (Record, error) {
	question, err := fit.ParseFlags(args)
	if err != nil {
		return Record{}, err
	}
	report, _, err := fit.Answer(question)
	if err != nil {
		return Record{}, err
	}
	record := Record{Fits: report.Fits, PeakBytes: report.PeakBytes, Work: map[string]cost.Run{}}
	for _, stage := range report.Stages {
		if stage.Name != "load" && stage.Name != "first step" {
			record.Work[stage.Name] = stage.Work
		}
	}
	for _, usage := range report.Kinds {
		if usage.Kind == "parameter" || usage.Kind == "optimiser state" {
			record.StateBytes += usage.PaddedBytes
		}
	}
	return record, nil
}

// Estimate prices the stage that the row measures.
func (c *Case) Estimate(constants *cost.Constants) cost.Estimate {
	stage := "step"
	switch c.Kind {
	case "op", "collective":
		stage = opStage
	case "serve":
		stage = strings.TrimSuffix(c.Quantity, "_time")
	}
	return constants.Price(c.Work[stage])
}

// Predict returns the model's figure for what the row measures, in the units of Measured.
func (c *Case) Predict(constants *cost.Constants) float64 {
	if c.Quantity == "xla_program_hbm" {
		return float64(c.PeakBytes - c.StateBytes)
	}
	if c.Kind == "memory" {
		return float64(c.PeakBytes)
	}
	e := c.Estimate(constants)
	switch c.Quantity {
	case "bandwidth":
		return e.LinkBytes / e.ModelledSeconds
	case "matmuls":
		return e.Parts.Matmuls
	case "attention":
		return e.Parts.Attention
	case "elementwise":
		return e.Parts.Elementwise
	case "collectives":
		return e.Parts.Collectives
	}
	if strings.Contains(c.Note, "host clock") {
		return e.ModelledSeconds + cost.BlockingSeconds
	}
	return e.ModelledSeconds
}
