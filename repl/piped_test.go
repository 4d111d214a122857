package repl

import (
	"slices"
	"strings"
	"testing"
)

func TestInputIsCutIntoTheFewestLinesThatMakeACell(t *testing.T) {
	for name, want := range map[string][]string{
		"statements":               {"x := 1\n", "x++\n"},
		"no last line end":         {"x := 1\n", "x"},
		"a function":               {"func f() {\n\tif true {\n\t}\n}\n", "f()\n"},
		"a comment and its code":   {"// about x\n// and more\nx := 1\n", "y := 2\n"},
		"a blank line":             {"x := 1\n", "\n", "y := 2\n"},
		"an operator":              {"x := 1 +\n\t2\n", "x\n"},
		"brackets in a raw string": {"s := `{\n}}\n`\n", "s\n"},
		"brackets in a string":     {"f(\"(\",\n\t')')\n", "g()\n"},
		"a block comment":          {"x := 1 /* {\n*/\n", "x\n"},
		"a magic and a command":    {"%mode fuse\n", "!ls (\n", "x := 1\n"},
		"a negation that goes on":  {"!ok &&\n\tready\n", "x := 1\n"},
		"a program":                {"// a program\npackage main\n\nfunc main() {}\n\nfunc f() {}\n"},
		"a bracket left open":      {"x := 1\n", "f(\ny := 2\n"},
	} {
		if got := piecesIn(slices.Collect(strings.Lines(strings.Join(want, "")))); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
