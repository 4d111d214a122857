// Package golden compares what a test makes with a file that holds both its input and its
// expected output. Running the test with -update writes the output, for a person to review.
package golden

import (
	"flag"
	"os"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

var update = flag.Bool("update", false, "write golden files in place of comparing with them")

// A File is a txtar archive. Its first section is the input, and the others are the output.
type File struct {
	t       testing.TB
	path    string
	archive *txtar.Archive
	made    []txtar.File
}

// Open reads a golden file.
func Open(t testing.TB, path string) *File {
	t.Helper()
	archive, err := txtar.ParseFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if len(archive.Files) == 0 {
		t.Fatalf("%s has no section of input", path)
	}
	return &File{t: t, path: path, archive: archive}
}

// Input returns the first section.
func (f *File) Input() string { return string(f.archive.Files[0].Data) }

// Add gives a section of output.
func (f *File) Add(name, text string) {
	f.made = append(f.made, txtar.File{Name: name, Data: []byte(strings.TrimSuffix(text, "\n") + "\n")})
}

// Compare fails the test unless the file has just the sections that were added.
func (f *File) Compare() {
	f.t.Helper()
	made := &txtar.Archive{Comment: f.archive.Comment, Files: append([]txtar.File{f.archive.Files[0]}, f.made...)}
	if *update {
		if err := os.WriteFile(f.path, txtar.Format(made), 0o644); err != nil {
			f.t.Fatal(err)
		}
		return
	}
	if len(made.Files) != len(f.archive.Files) {
		f.t.Fatalf("%s has %d sections, and the test made %d; -update writes them", f.path, len(f.archive.Files), len(made.Files))
	}
	for i, want := range f.archive.Files {
		if got := made.Files[i]; got.Name != want.Name || string(got.Data) != string(want.Data) {
			f.t.Errorf("%s differs; -update writes it again\n-- got %s --\n%s-- want %s --\n%s", f.path, got.Name, got.Data, want.Name, want.Data)
		}
	}
}
