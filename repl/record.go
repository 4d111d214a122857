package repl

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/atomicfile"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/nbformat"
	"github.com/gotpu/gotpu/interp"
)

// A recorder prints what a cell shows, and keeps that in a notebook.
type recorder struct {
	*printer
	cell *nbformat.Cell
}

func (r recorder) Stream(name, text string) {
	r.cell.Stream(name, text)
	r.printer.Stream(name, text)
}

func (r recorder) Display(id string, b display.Bundle, update bool) {
	r.cell.Display(id, b, update)
	r.printer.Display(id, b, update)
}

func (r recorder) Result(b display.Bundle) {
	r.cell.Result(b)
	r.printer.Result(b)
}

// Clear implements interp.Clearer.
func (r recorder) Clear() {
	r.cell.Clear()
	r.printer.Clear()
}

// run is printer.execute, for an output that has r in it.
func (r recorder) run(s *interp.Session, count int, name, text string, out interp.Output) *interp.Error {
	r.cell.Begin(count)
	err := r.execute(s, name, text, out)
	if err != nil && (err.Kind != "Exit" || err.Status != 0) {
		r.cell.Fail(err.Kind, err.Message, err.Detail)
	}
	return err
}

// A richRecorder asks for pictures too. That makes live output as busy as in a notebook, so
// anything but a terminal is given only the last update of each.
type richRecorder struct {
	recorder
	mu      sync.Mutex
	updates []piece
}

func (*richRecorder) Screen() display.Screen { return display.Notebook }

func (r *richRecorder) Display(id string, b display.Bundle, update bool) {
	if !update || r.printer.Screen() == display.Terminal {
		r.recorder.Display(id, b, update)
		return
	}
	r.cell.Display(id, b, update)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.updates = append(slices.DeleteFunc(r.updates, func(p piece) bool { return p.id == id }), piece{id, b[display.Text]})
}

func (r *richRecorder) printUpdates() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.updates {
		r.printer.Display("", display.Bundle{display.Text: p.text}, false)
	}
}

// A transcript runs a session's cells, and keeps them for %save as a notebook that runs the same way.
type transcript struct {
	*printer
	session  *interp.Session
	notebook *nbformat.Notebook
	count    int
	// settings are as the notebook's cells so far leave them.
	settings map[string]string
	// saved has the files that it has written.
	saved []string
}

func newTranscript(s *interp.Session) *transcript {
	t := &transcript{printer: newPrinter(), session: s, notebook: nbformat.New(), settings: map[string]string{}}
	t.notebook.MaxOutput = 1 << 20
	for _, setting := range dispatch.Settings {
		t.settings[setting.Name] = setting.Values[0]
	}
	return t
}

// changedSettings returns the magics that would do what has been done since it was last called.
func (t *transcript) changedSettings() (magics []string) {
	for _, setting := range dispatch.Settings {
		if now := dispatch.Current().Get(setting.Name); now != t.settings[setting.Name] {
			t.settings[setting.Name], magics = now, append(magics, "%"+setting.Name+" "+now)
		}
	}
	return magics
}

// A saver is the output of a transcript's cell.
type saver struct {
	recorder
	t *transcript
}

func (t *transcript) run(text string) *interp.Error {
	// Flags, keys and the inspector change settings with no cell.
	if magics := t.changedSettings(); magics != nil {
		t.notebook.Add(strings.Join(magics, "\n"))
	}
	defer t.changedSettings()
	notebook, source := t.notebook, withoutSave(text)
	if source == "" {
		notebook = nbformat.New()
		notebook.MaxOutput = 0
	}
	t.count++
	out := saver{recorder{t.printer, notebook.Add(source)}, t}
	err := out.run(t.session, t.count, cellName(t.count), text, out)
	if err != nil && err.Kind == "Interrupted" { // it might never end
		out.cell.Tag(nbformat.Skipped)
	} else if err != nil {
		out.cell.Tag(nbformat.MayFail)
	}
	return err
}

var saveLine = regexp.MustCompile(`^\s*%save\b`)

// withoutSave leaves out the lines that are %save, and not those that only look so in a string.
func withoutSave(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if saveLine.MatchString(line) {
			if complete, _ := interp.IsComplete(kept.String()); complete {
				continue
			}
		}
		kept.WriteString(line)
	}
	return strings.Trim(kept.String(), "\r\n")
}

// Save implements magics.Saver.
func (s saver) Save(name string, force bool) error {
	path, err := filepath.Abs(name)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(path); err == nil && !force && !slices.Contains(s.t.saved, path) {
		return fmt.Errorf("%s is there already; %%save -f replaces it", name)
	}
	err = atomicfile.Write(name, s.t.notebook.Encode)
	if err == nil {
		s.t.saved = append(s.t.saved, path)
	}
	return err
}
