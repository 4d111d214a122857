package magics_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/interp/magics"
)

type discard struct{}

func (discard) Stream(string, string)                {}
func (discard) Display(string, display.Bundle, bool) {}
func (discard) Result(display.Bundle)                {}
func (discard) Screen() display.Screen               { return display.File }

// Each file in testdata is a cell whose last line is a report's magic, and what that shows. To
// test a new report, write the cell in a new file and run this with -update.
func TestReportsAreAsTheirGoldenFilesSay(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("there are no golden files")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			s, err := interp.New(interp.Options{Settings: map[string]string{"backend": "emulated"}})
			if err != nil {
				t.Fatal(err)
			}
			defer s.Close()
			file := golden.Open(t, path)
			text := strings.TrimSpace(file.Input())
			if failure := s.Execute(t.Context(), "[1]", text, discard{}); failure != nil {
				t.Fatal(failure)
			}
			report, err := magics.ReadLine(t.Context(), text[strings.LastIndex(text, "\n")+1:])
			if err != nil {
				t.Fatal(err)
			}
			d := report.Document()
			for _, width := range []int{160, 80, 60} {
				file.Add(fmt.Sprint(width, " columns"), d.Text(width))
			}
			file.Add("html", d.HTML())
			file.Compare()
		})
	}
}
