package interp

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
)

// A fault is a few cells on which a careless runtime gives a wrong answer, or loses work.
type fault struct {
	Name  string
	Cells []string
	// Stdout is what all the cells print, and Errors lists those that must fail.
	Stdout string
	Errors []int
	// It runs in a new session with the Settings, in a folder with the Files.
	Settings, Files map[string]string
}

// forEachFault runs every fault in every mode.
func forEachFault(t *testing.T, settings ...string) {
	text, err := os.ReadFile("testdata/faults.json")
	if err != nil {
		t.Fatal(err)
	}
	var faults []fault
	if err := json.Unmarshal(text, &faults); err != nil {
		t.Fatal(err)
	}
	for _, f := range faults {
		for _, mode := range []string{"strict", "debug", "fuse"} {
			t.Run(f.Name+"/"+mode, func(t *testing.T) { f.check(t, append([]string{"mode", mode}, settings...)) })
		}
	}
}

func (f fault) check(t *testing.T, settings []string) {
	t.Chdir(t.TempDir())
	for name, text := range f.Files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, value := range f.Settings {
		settings = append(settings, name, value)
	}
	n, stdout := open(t, settings...), ""
	for i, text := range f.Cells {
		if err := n.try(text); (err != nil) != slices.Contains(f.Errors, i) {
			t.Errorf("cell %d: %v", i, err)
		}
		stdout += n.stdout.String()
	}
	if stdout != f.Stdout {
		t.Errorf("got %q, want %q", stdout, f.Stdout)
	}
}

func TestFaults(t *testing.T) { forEachFault(t) }
