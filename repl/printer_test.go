package repl

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/interp"
)

func newSession(t *testing.T) *interp.Session {
	t.Helper()
	s, err := interp.New(interp.Options{Settings: map[string]string{"backend": "emulated"}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// redirect puts a file in the place of one of the package's standard files, and returns what reads it.
func redirect(t *testing.T, standard **os.File) (written func() string) {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	old := *standard
	*standard = file
	t.Cleanup(func() {
		*standard = old
		_ = file.Close()
	})
	return func() string {
		text, _ := os.ReadFile(file.Name())
		return string(text)
	}
}

func TestAFileGetsOnlyTheLastOfARunOfUpdates(t *testing.T) {
	out := redirect(t, &stdout)
	p := newPrinter()
	p.Stream("stdout", "unfinished")
	p.Display("bar", display.Bundle{display.Text: "0%"}, false)
	for _, text := range []string{"10%", "50%", "100%"} {
		p.Display("bar", display.Bundle{display.Text: text}, true)
	}
	p.Stream("stdout", "done\n")
	if want := "unfinished\n0%\n100%\ndone\n"; out() != want {
		t.Errorf("got %q, want %q", out(), want)
	}
}

func TestOutputWaitsForThePromptAndComesInWholeLines(t *testing.T) {
	out := redirect(t, &stdout)
	p := newPrinter()
	p.setAside(true)
	p.Stream("stdout", "one\ntw")
	if out() != "" || !p.hasLinesAside() {
		t.Errorf("at the prompt it prints %q", out())
	}
	p.printLinesAside()
	if out() != "one\n" || p.hasLinesAside() {
		t.Errorf("between keys it prints %q", out())
	}
	p.setAside(false)
	if out() != "one\ntw\n" {
		t.Errorf("before the next cell it prints %q", out())
	}
}

func TestASavedCellLosesOnlyItsSaveMagic(t *testing.T) {
	const inString = "s := `\n%save inside\n`"
	if got := withoutSave("%save first\n" + inString + "\n  %save -f last"); got != inString {
		t.Errorf("got %q", got)
	}
}
