package main

import (
	"encoding/json"
	"strings"
	"testing"
)

// writeNotebook gives each cell the same tags.
func (u user) writeNotebook(path string, tags []string, sources ...string) {
	var cells []map[string]any
	for _, source := range sources {
		cells = append(cells, map[string]any{"cell_type": "code", "source": source, "metadata": map[string]any{"tags": tags}})
	}
	text, err := json.Marshal(map[string]any{"nbformat": 4, "cells": cells})
	if err != nil {
		u.Fatal(err)
	}
	u.write(path, string(text))
}

const failingWorker = `var wg sync.WaitGroup
wg.Add(1)
go func() { defer wg.Done(); panic("worker") }()
wg.Wait()
`

func TestTheExitStatusSaysWhetherAnythingFailed(t *testing.T) {
	for name, c := range map[string]struct {
		cells   []string
		status  int
		message string
	}{
		"a goroutine's panic":       {cells: []string{failingWorker}, status: 1, message: "panic: worker"},
		"one before a cell":         {cells: []string{failingWorker, "x := 1"}, status: 1, message: "panic: worker"},
		"one before an exit with 0": {cells: []string{failingWorker, "os.Exit(0)"}, status: 1, message: "panic: worker"},
		"one in a later cell": {
			cells:  []string{"c := make(chan int)\ngo func() { defer close(c); <-c; panic(\"late\") }()", "c <- 1\n<-c;"},
			status: 1, message: "panic: late",
		},
		"one in a program":     {cells: []string{"package main\nfunc main() {\n" + failingWorker + "}"}, status: 1, message: "panic: worker"},
		"a recovered one":      {cells: []string{"c := make(chan any)\ngo func() { defer func() { c <- recover() }(); panic(1) }()\n<-c"}},
		"a print out of HBM":   {cells: []string{"%mode fuse\n%capacity 1MiB", "fmt.Println(tensor.Ones(1024, 1024))"}, status: 1, message: "out of HBM"},
		"a last error":         {cells: []string{`os.Remove("missing")`}, status: 1, message: "remove missing"},
		"a value and an error": {cells: []string{`data.ReadCSV("missing.csv")`}, status: 1, message: "missing.csv"},
		"a nil error":          {cells: []string{`strconv.Atoi("1")`}},
		"an exit":              {cells: []string{"os.Exit(3)", "panic(1)"}, status: 3},
	} {
		t.Run(name, func(t *testing.T) {
			u, text := newUser(t), strings.Join(c.cells, "\n")
			u.write("cells.go", text)
			u.writeNotebook("cells.ipynb", nil, c.cells...)
			_, fromFile := u.gotpu("run cells.go", c.status)
			_, fromNotebook := u.gotpu("run cells.ipynb --output out.ipynb", c.status)
			_, fromPipe := u.pipe(text, c.status)
			for _, errs := range []string{fromFile, fromNotebook, fromPipe} {
				if c.message != "" && !strings.Contains(errs, c.message) {
					t.Errorf("it printed %q", errs)
				}
			}
		})
	}
}

func TestACellThatMayFailLeavesTheStatusAlone(t *testing.T) {
	u := newUser(t)
	u.writeNotebook("cells.ipynb", []string{"raises-exception"}, failingWorker, `errors.New("expected")`, `fmt.Println("reached")`)
	if out, _ := u.gotpu("run cells.ipynb", 0); out != "reached\n" {
		t.Errorf("it printed %q", out)
	}
}
