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

func TestPipedInputAndItsExitStatus(t *testing.T) {
	for _, c := range []struct {
		name, input, stdout, stderr string
		status                      int
	}{
		{name: "values", input: "x := 6\nx * 7\n", stdout: "42\n"},
		{name: "a function from below", input: "twice(4)\nfunc twice(n int) int { return 2 * n }\n", stdout: "8\n"},
		{name: "an error", input: "missing\n2\n", stdout: "2\n", stderr: "[1]:1:1: undefined: missing", status: 1},
		{name: "an exit", input: "1\nos.Exit(3)\n2\n", stdout: "1\n", status: 3},
		{name: "an exit after an error", input: "missing\nos.Exit(0)\n", stderr: "undefined: missing"},
	} {
		t.Run(c.name, func(t *testing.T) {
			out, errs := redirect(t, &stdout), redirect(t, &stderr)
			status, err := RunPiped(newSession(t), strings.NewReader(c.input))
			if err != nil || status != c.status || out() != c.stdout || !strings.Contains(errs(), c.stderr) {
				t.Errorf("it gives %d and %v, and prints %q and %q", status, err, out(), errs())
			}
		})
	}
}
