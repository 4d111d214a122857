package interp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/export"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/formats"
)

// A magic is a command on a line of its own.
type magic struct {
	name, argument, help string
	run                  func(s *Session, ctx context.Context, text string) error
	// read is set instead of run for a report, which is shown, or with --json printed.
	// One that comes with an error is shown before it.
	read func(s *Session, ctx context.Context, argument string) (any, error)
	// flags is set if read takes flags of its own.
	flags bool
	// wrap is set instead for one that runs the rest of its cell, and reports on that.
	wrap func(s *Session, ctx context.Context, m cellMagic) *Error
	// words are offered as its first argument.
	words []string
}

// magics lists them, those of the settings last.
func magics() []magic {
	all := []magic{
		{name: "%who", argument: "[NAME]", help: "the tensors that variables hold, or one's statistics", read: readWho},
		{name: "%hbm", argument: "[peak | timeline]", help: "what is in HBM, and who holds it; or at the last peak, or over time", read: readHBM, words: []string{"peak", "timeline"}},
		{name: "%graph", argument: "[KEY]", help: "the kernels of the last cell that ran ops, or of one of its executables", read: readGraph},
		{name: "%mesh", help: "each device's HBM, how tensors lie on a mesh, and that cell's collectives", read: readMesh},
		{name: "%hlo", argument: "[KEY]", help: "the StableHLO of that cell's largest executable, or of another", read: readHLO},
		{name: "%profile", help: "where the time of that cell went", read: readProfile},
		{name: "%cache", argument: "[COMMAND]", help: "the compile cache and its misses; list, show KEY, remove KEY, prune or verify its entries", read: readCache, flags: true},
		{name: "%layout", argument: "SHAPE", help: "the padded size of a shape such as f32[8,3], or of a variable's", read: readLayout},
		{name: "%inspect", argument: "[ADDRESS]", help: "a link to the live inspector", read: func(s *Session, _ context.Context, address string) (any, error) { return s.inspect(address) }},
		{name: "%report", argument: "FILE", help: "write the reports as a page (.html), a Chrome trace (.json), a profile (.pprof) or a capture (.gotpu)", run: (*Session).writeReport},
		{name: "%get", argument: "MODULE[@VERSION]...", help: "fetch pure-Go modules for this session to import", run: (*Session).get},
		{name: "%export", argument: "DIR", help: "write the session as a Go module", run: (*Session).export},
		{name: "%save", argument: "[-f] FILE", help: "in the REPL, write the session as a notebook", run: (*Session).save},
		{name: "%panel", help: "switches for the mode, the precision and the chip, and a gauge of HBM", run: (*Session).showPanel},
		{name: "%load", argument: "FILE", help: "run a file's code in this session; in Jupyter, it also becomes the cell's text", run: (*Session).load},
		{name: "%reset", help: "forget all variables, functions, types and imports, and stop goroutines", run: (*Session).reset},
		{name: "%cd", argument: "[DIR]", help: "change the working folder: to DIR, to home, or with - to the last", run: (*Session).changeDir},
		{name: "%env", argument: "[NAME[=VALUE]]", help: "list, show or set environment variables", run: (*Session).env},
		{name: "%help", argument: "[NAME]", help: "this list, or the signature and doc comment of a name; also ?NAME and NAME?", run: (*Session).help},
		{name: "%%time", help: "the time, kernels and peak HBM of the rest of the cell", wrap: (*Session).timeOnce},
		{name: "%%timeit", argument: "[-n RUNS]", help: "the same, as the median of many runs", wrap: (*Session).timeMany},
		{name: "%%profile", help: "the time of the rest of the cell by line, module and op", wrap: (*Session).profile},
		{name: "%%compare", argument: "[SETTING [VALUE...]]", help: "the rest of the cell under each mode, precision or chip, from the same state", wrap: (*Session).compare, words: comparedSettings},
	}
	for _, setting := range dispatch.Settings {
		all = append(all, magic{
			name: "%" + setting.Name, argument: "[VALUE]", help: fmt.Sprintf("%s: %s (now %s)", setting.Help, setting.Choices(), dispatch.Get(setting.Name)),
			run: func(s *Session, _ context.Context, text string) error { return s.set(setting.Name, text) },
		})
	}
	return all
}

func (m magic) usage() string {
	form := strings.TrimSpace(m.name + " " + m.argument)
	if m.run == nil {
		form += " [--json]"
	}
	return form
}

// Setting is something that has one name as a magic, a flag and a variable.
type Setting struct{ Name, Help string }

const inspectSetting = "inspect"

// Settings lists what Options.Settings may hold.
func Settings() []Setting {
	var all []Setting
	for _, s := range dispatch.Settings {
		all = append(all, Setting{s.Name, s.Help + ": " + s.Choices()})
	}
	return append(all, Setting{inspectSetting, "start the inspector at this address, such as 8080; 0 is a free port"})
}

func inspectorAddress(settings map[string]string) (string, error) {
	return inspector.Address(cmp.Or(settings[inspectSetting], os.Getenv("GOTPU_INSPECT")))
}

func magicError(part cell.Part, err error) *Error {
	lead := part.Magic + ": "
	if part.Magic == cell.Command || part.Magic == cell.Query {
		lead = strings.TrimPrefix(part.Magic, cell.Query)
	}
	lines := strings.Split(fmt.Sprintf("%v: %s%v", part.Pos, lead, secret.HideKnown(err.Error())), "\n")
	return &Error{Kind: "MagicError", Message: lines[0], Detail: lines[1:]}
}

func findMagic(part cell.Part) (magic, *Error) {
	switch part.Magic {
	case cell.Command:
		return magic{run: (*Session).command}, nil
	case cell.Query:
		return magic{run: (*Session).page}, nil
	}
	var names []string
	for _, m := range magics() {
		if names = append(names, m.name); m.name == part.Magic {
			return m, nil
		}
	}
	return magic{}, magicError(part, errors.New("there is no such magic; %help lists them"+typo.Hint(part.Magic, names)))
}

func (s *Session) runMagic(ctx context.Context, part cell.Part) *Error {
	m, failure := findMagic(part)
	if failure != nil {
		return failure
	}
	var err error
	switch {
	case m.read != nil:
		err = s.runReport(ctx, m, part.Text)
	case part.Magic == cell.Command:
		err = m.run(s, ctx, part.Text)
	default:
		err = m.run(s, ctx, withoutComment(part.Text))
	}
	if errors.As(err, &failure) { // of code that was loaded
		return failure
	}
	return magicFailure(ctx, part, err)
}

// magicFailure is nil if err is, and an interrupt if ctx has ended.
func magicFailure(ctx context.Context, part cell.Part, err error) *Error {
	if err != nil && ctx.Err() != nil {
		return &Error{Kind: "Interrupted", Message: fmt.Sprintf("%v: interrupted", part.Pos)}
	} else if err != nil {
		return magicError(part, err)
	}
	return nil
}

func isCellMagic(part cell.Part) bool { return strings.HasPrefix(part.Magic, "%%") }

func (s *Session) runCellMagic(ctx context.Context, part cell.Part, rest []cell.Part) *Error {
	m, failure := findMagic(part)
	if failure != nil {
		return failure
	}
	words, asJSON := withoutJSON(part.Text)
	if len(words) > 0 && m.argument == "" {
		return magicError(part, errors.New("the code goes on the lines below it"))
	}
	return m.wrap(s, ctx, cellMagic{part, words, rest, func(r any) { s.report(r, asJSON) }})
}

func withoutComment(text string) string {
	text, _, _ = strings.Cut(" "+text, " //")
	return strings.TrimSpace(text)
}

func (s *Session) set(name, value string) error {
	if value == "" {
		s.streams.write("stdout", dispatch.Get(name)+"\n")
		return nil
	}
	err := dispatch.Set(name, value)
	if err == nil {
		s.recordSetting(name, value)
	}
	return err
}

// recordSetting has an exported program make the same choice at this point.
func (s *Session) recordSetting(name, value string) {
	s.history = append(s.history, export.Step{Part: cell.Part{Magic: "%" + name, Text: value}})
}

func (s *Session) get(ctx context.Context, text string) (err error) {
	queries := strings.Fields(text)
	if len(queries) == 0 || slices.ContainsFunc(queries, func(q string) bool { return strings.HasPrefix(q, "-") }) {
		return errors.New("the form is %get MODULE[@VERSION]..., such as %get github.com/google/uuid")
	}
	s.locked(func() { err = s.scope.Workspace.Get(ctx, queries) })
	return err
}

// fileName reads one that may be quoted, or begin with ~.
func fileName(text string) string {
	if unquoted, err := strconv.Unquote(text); err == nil {
		text = unquoted
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(text, "~/") {
		text = home + text[1:]
	}
	return text
}

func (s *Session) writeReport(_ context.Context, name string) error {
	if name = fileName(name); name == "" {
		return errors.New("the form is %report FILE, with a name that ends in .html, .json, .pprof or .gotpu")
	}
	err := formats.WriteFile(name, profiler.ReadCapture(), inspector.WriteReport)
	if err == nil {
		s.streams.write("stderr", "Wrote "+name+"\n")
	}
	return err
}

func (s *Session) export(ctx context.Context, dir string) (err error) {
	if dir = fileName(dir); dir == "" {
		return errors.New("the form is %export DIR")
	}
	var notes []string
	s.locked(func() { notes, err = export.Write(ctx, s.scope.Library, s.history, dir) })
	if err != nil {
		return err
	}
	for _, note := range append([]string{"Wrote main.go and go.mod in " + dir}, notes...) {
		s.streams.write("stderr", note+"\n")
	}
	return nil
}

// page is help on a name, in the front end's pager if it has one.
func (s *Session) page(ctx context.Context, name string) error {
	if d, text := s.streams.dialog(), s.Help(name, len(name)); d != nil && text != "" {
		d.Page(text)
		return nil
	}
	return s.help(ctx, name)
}

func (s *Session) help(_ context.Context, name string) error {
	if name != "" {
		text := s.Help(name, len(name))
		if text == "" {
			return fmt.Errorf("nothing is called %s%s", name, s.hint(name))
		}
		s.streams.write("stdout", text+"\n")
		return nil
	}
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "Cells are Go, with tensor, nn, optim, data, tpu, widgets and common standard packages imported.")
	for _, m := range magics() {
		fmt.Fprintf(w, "  %s\t%s\n", m.usage(), m.help)
	}
	fmt.Fprintln(w, "  !COMMAND\trun a line in the shell")
	_ = w.Flush()
	s.streams.write("stdout", text.String())
	return nil
}
