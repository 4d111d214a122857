// Package repl is the terminal's front end to an interp.Session: the prompt, piped
// input, and files. It exports only what the gotpu command needs.
package repl

import (
	"fmt"
	"io"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/profiler"
)

// A model is the prompt. It is drawn inline, and gives the terminal back while a
// cell runs, so that output goes to the scrollback as any program's would.
type model struct {
	session       *interp.Session
	printer       *printer
	editor        editor
	count         int
	width, height int
	// status is the line under the prompt, unless there are matches to show.
	status  string
	matches []string
	// hidden is set while a cell has the terminal, and typed holds the keys that
	// were read before it took over.
	hidden bool
	typed  []tea.Msg
	exit   int
}

// Run reads cells from the terminal until Ctrl-D, and returns the status to exit with.
func Run(s *interp.Session) (int, error) {
	m := &model{session: s, printer: newPrinter(), count: 1, width: 80, height: 24}
	m.editor.reset(false)
	m.readStatus()
	fmt.Fprintln(stdout, "gotpu: Go on an emulated TPU. Try tensor.Randn(2, 3), or %help. Ctrl-D leaves.")
	_, err := tea.NewProgram(m, tea.WithoutSignalHandler(), tea.WithInput(stdin), tea.WithOutput(stdout)).Run()
	return m.exit, err
}

func (m *model) readStatus() {
	s := profiler.ReadStatus()
	m.status = fmt.Sprintf("%s %s · %s mode · %s precision", s.Backend, s.Chip, s.Mode, s.Precision)
}

func (m *model) Init() tea.Cmd { return nil }

// finished says that the terminal is back.
type finished struct{ quit bool }

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		if msg.Width > 0 && msg.Height > 0 {
			m.width, m.height = msg.Width, msg.Height
		}
	case tea.KeyPressMsg, tea.PasteMsg:
		m.typed = append(m.typed, msg)
	case finished:
		if msg.quit {
			return m, tea.Quit
		}
		m.hidden = false
		m.readStatus()
	}
	for !m.hidden && len(m.typed) > 0 {
		next := m.typed[0]
		m.typed, m.matches = m.typed[1:], nil
		if pasted, ok := next.(tea.PasteMsg); ok {
			m.editor.insert(pasted.Content)
		} else if cmd := m.press(next.(tea.KeyPressMsg)); cmd != nil {
			return m, cmd
		}
	}
	return m, nil
}

func (m *model) press(key tea.KeyPressMsg) tea.Cmd {
	e := &m.editor
	switch name := key.String(); {
	case name == "enter" || name == "ctrl+j" || name == "alt+enter" || name == "shift+enter":
		if complete, _ := interp.IsComplete(e.String()); complete && (name == "enter" || name == "ctrl+j") {
			return m.submit(strings.TrimSpace(e.String()) != "")
		}
		_, depth := interp.IsComplete(string(e.text[:e.cursor]))
		if strings.Count(string(e.text[:e.cursor]), "`")%2 == 1 { // an indent would be part of the string
			depth = 0
		}
		e.insert("\n" + strings.Repeat("\t", depth))
	case name == "ctrl+c":
		return m.submit(false)
	case name == "ctrl+d" && len(e.text) == 0:
		m.hidden = true
		return tea.Quit
	case name == "ctrl+l":
		return tea.ClearScreen
	case name == "tab" && e.atIndent():
		e.insert("\t")
	case name == "tab":
		m.complete()
	default:
		e.press(name, key.Text)
	}
	return nil
}

func (m *model) complete() {
	matches, word := m.session.Complete(string(m.editor.text[:m.editor.cursor]))
	if len(matches) == 0 {
		return
	}
	shared := []rune(matches[0].Text)
	for !strings.HasPrefix(matches[len(matches)-1].Text, string(shared)) {
		shared = shared[:len(shared)-1]
	}
	m.editor.insert(strings.TrimPrefix(string(shared), word))
	for _, match := range matches {
		if len(matches) > 1 {
			m.matches = append(m.matches, match.Text)
		} else if match.Signature != "" {
			m.matches = []string{match.Signature}
		}
	}
}

// A job runs while bubbletea has let go of the terminal.
type job func()

func (j job) Run() error        { j(); return nil }
func (job) SetStdin(io.Reader)  {}
func (job) SetStdout(io.Writer) {}
func (job) SetStderr(io.Writer) {}

// submit moves the cell to the scrollback, and runs it if asked to.
func (m *model) submit(run bool) tea.Cmd {
	name, text, quit := cellName(m.count), m.editor.String(), false
	echo := m.rows(text)
	if m.editor.reset(run); run {
		m.count++
	}
	m.hidden = true
	return tea.Exec(job(func() {
		fmt.Fprintln(stdout, strings.Join(echo, "\n"))
		if !run {
			return
		}
		if err := m.printer.execute(m.session, name, text); err != nil && err.Kind == "Exit" {
			m.exit, quit = err.Status, true
		} else {
			m.printer.report(err)
		}
	}), func(error) tea.Msg { return finished{quit} })
}

// rows lays text out after the prompt, wrapped to the terminal.
func (m *model) rows(text string) (rows []string) {
	prompt := cellName(m.count) + " "
	for line := range strings.SplitSeq(strings.ReplaceAll(text, "\t", "    "), "\n") {
		for row := range strings.SplitSeq(ansi.Hardwrap(line, max(m.width-len(prompt)-1, 2), true), "\n") {
			if len(rows) == 0 {
				rows = append(rows, paint(stdout, accent, prompt)+row)
			} else {
				rows = append(rows, strings.Repeat(" ", len(prompt))+row)
			}
		}
	}
	return rows
}

func (m *model) View() tea.View {
	if m.hidden {
		return tea.NewView("")
	}
	footer := strings.Split(ansi.Wordwrap(strings.Join(m.matches, "  "), m.width-1, ""), "\n")
	if footer = footer[:min(len(footer), max(m.height/3, 1))]; m.matches == nil {
		footer = []string{ansi.Truncate(m.status, m.width-1, "…")}
	}
	for i, row := range footer {
		footer[i] = paint(stdout, faint, row)
	}
	// Of a cell that is taller than the terminal, the rows up to the cursor show.
	rows, before := m.rows(m.editor.String()), m.rows(string(m.editor.text[:m.editor.cursor]))
	room := max(m.height-len(footer)-1, 1)
	top := max(len(before)-room, 0)
	v := tea.NewView(strings.Join(slices.Concat(rows[top:min(top+room, len(rows))], footer), "\n"))
	v.Cursor = tea.NewCursor(ansi.StringWidth(before[len(before)-1]), len(before)-1-top)
	return v
}
