// Package magics runs the lines of a cell that are not Go: %hbm, %%time, !ls, ?name and the rest.
//
// Each magic is a row of one table, from which its help, its completion and its --json follow.
// A magic sees the session only through the interface [Session], and reads the runtime through
// package profiler. It formats no report: it returns one, and package document renders that.
package magics

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/profiler/document"
)

// Magics runs the magics of one session, and keeps what they remember between cells.
type Magics struct {
	session Session
	panel   atomic.Pointer[panel]
	// previousDir is where "%cd -" goes, and loads counts the files that %load is inside.
	previousDir string
	loads       int
	// wholeCell is that of the latest Call.
	wholeCell bool
}

// New returns the magics of a session.
func New(s Session) *Magics { return &Magics{session: s} }

// A Call is one use of a magic.
type Call struct {
	// Part is the magic's line, and Rest the parts of the cell below it.
	Part cell.Part
	Rest []cell.Part
	// WholeCell is set if the cell that the user ran has no other line.
	WholeCell bool
}

// TakesRest reports whether a part is a cell magic, which runs the parts below it itself.
func TakesRest(part cell.Part) bool { return strings.HasPrefix(part.Magic, "%%") }

// Check returns an *Error if there is no such magic. It runs nothing.
func Check(part cell.Part) error {
	_, err := find(part)
	return err
}

func find(part cell.Part) (magic, error) {
	switch part.Magic {
	case cell.Command:
		return magic{run: (*Magics).command}, nil
	case cell.Query:
		return magic{run: (*Magics).query}, nil
	}
	if row, found := lookUp(part.Magic); found {
		return row, nil
	}
	var names []string
	for _, row := range table() {
		names = append(names, row.name)
	}
	return magic{}, &Error{Part: part, Err: errors.New("there is no such magic; %help lists them" + typo.Hint(part.Magic, names))}
}

// Run runs a magic. Its error is an *Error or a *CodeError.
func (m *Magics) Run(ctx context.Context, c Call) error {
	row, err := find(c.Part)
	if err != nil {
		return err
	}
	m.wholeCell = c.WholeCell
	switch {
	case row.read != nil:
		err = m.runReport(ctx, row, c.Part.Text)
	case row.measure != nil:
		err = m.runCellMagic(ctx, row, c)
	case c.Part.Magic == cell.Command: // in which // is no comment
		err = row.run(m, ctx, c.Part.Text)
	default:
		err = row.run(m, ctx, withoutComment(c.Part.Text))
	}
	return locate(ctx, c.Part, err)
}

func (m *Magics) runReport(ctx context.Context, row magic, text string) error {
	words, asJSON := splitArguments(text)
	argument := strings.Join(words, " ")
	if argument != "" && row.argument == "" || strings.HasPrefix(argument, "-") && !row.flags {
		return fmt.Errorf("%q is not understood; the form is %s", argument, row.usage())
	}
	report, err := row.read(m, ctx, argument)
	if report != nil {
		m.show(report, asJSON)
	}
	return err
}

// A cellCall is a call of a cell magic, with its line parsed.
type cellCall struct {
	Call
	arguments []string
	asJSON    bool
}

var errCodeGoesBelow = errors.New("the code goes on the lines below it")

func (m *Magics) runCellMagic(ctx context.Context, row magic, c Call) error {
	words, asJSON := splitArguments(c.Part.Text)
	if len(words) > 0 && row.argument == "" {
		return errCodeGoesBelow
	}
	return row.measure(m, ctx, cellCall{Call: c, arguments: words, asJSON: asJSON})
}

func (m *Magics) show(report document.Report, asJSON bool) {
	if asJSON {
		encoded, err := json.Marshal(report)
		if err != nil {
			m.note("the report has no JSON, which is a bug in gotpu: %v", err)
			return
		}
		m.println(string(encoded))
		return
	}
	if d := report.Document(); d.Plain {
		m.println(d.Text(display.Columns()))
	} else {
		display.Show("", d.Bundle(), false)
	}
}

// println writes a magic's answer.
func (m *Magics) println(text string) { m.session.Print("stdout", text+"\n") }

// note writes a remark on standard error, where it does not mix with the cell's own output.
func (m *Magics) note(format string, args ...any) {
	m.session.Print("stderr", fmt.Sprintf(format, args...)+"\n")
}

// splitArguments returns a magic's words other than --json, and whether that is among them.
func splitArguments(text string) (words []string, asJSON bool) {
	words = strings.Fields(withoutComment(text))
	asJSON = slices.Contains(words, "--json")
	return slices.DeleteFunc(words, func(w string) bool { return w == "--json" }), asJSON
}

func withoutComment(text string) string {
	text, _, _ = strings.Cut(" "+text, " //")
	return strings.TrimSpace(text)
}

// set shows a setting if no value is given.
func (m *Magics) set(ctx context.Context, name, value string) error {
	if value == "" {
		m.println(dispatch.Current().Get(name))
		return nil
	}
	defer m.session.InterruptDevice(ctx)() // since a backend's device may have to be opened
	return m.session.Set(name, value)
}

var errNoArgument = errors.New("it takes no argument")

// reset leaves the panel working, since that shows the settings, which stay.
func (m *Magics) reset(ctx context.Context, text string) error {
	if text != "" && text != "-f" { // which IPython needs, so as not to ask
		return errNoArgument
	}
	m.session.Reset(ctx)
	if controls := display.LiveControls(); controls != nil {
		controls.CloseAll(m.panelID())
	}
	return nil
}
