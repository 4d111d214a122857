// Package repl is the terminal's front end to an interp.Session: the prompt, piped
// input, and files. It exports only what the gotpu command needs.
package repl

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/repl/internal/edit"
	"github.com/gotpu/gotpu/repl/internal/history"
	"github.com/gotpu/gotpu/repl/internal/style"
)

// A model is the prompt. It is drawn inline, and gives the terminal back while a
// cell runs, so that output goes to the scrollback as any program's would.
type model struct {
	session       *interp.Session
	transcript    *transcript
	paint         style.Painter
	width, height int

	buffer  edit.Buffer
	history *history.History
	// At most one of these is in use.
	menu   *menu
	search *search
	recall *recall
	// chord is set after Ctrl-X.
	chord bool
	// note is shown until the next key, and else hint for as long as it fits the text.
	note string
	hint hint

	gauges profiler.Gauges
	// unsettled is set while the gauges may count what the last cell has dropped.
	unsettled bool
	// serial changes with each key, which outdates what was being worked out.
	serial int
	// drawn is the last frame, up to the cursor, and top the first of the cell's rows in it.
	top   int
	drawn []string

	// hidden is set while a job has the terminal, and typed holds the keys that
	// were read before it took over.
	hidden bool
	typed  []tea.Msg
	quit   bool
	exit   int
}

// Run reads cells from the terminal until Ctrl-D, and returns the status to exit with.
func Run(s *interp.Session) (int, error) {
	m := &model{session: s, transcript: newTranscript(s), paint: style.For(stdout), width: 80, height: 24, gauges: profiler.GaugesNow()}
	fmt.Fprintln(stdout, banner(m.gauges))
	var err error
	m.history, err = history.Open(history.Path())
	if err != nil {
		warn(err)
	}
	// A Ctrl-C that comes just after its cell has ended must not end the session.
	strays := make(chan os.Signal, 1)
	signal.Notify(strays, os.Interrupt)
	defer signal.Stop(strays)
	m.transcript.setAside(true)
	defer m.transcript.setAside(false)
	program := tea.NewProgram(m, tea.WithoutSignalHandler(), tea.WithInput(stdin), tea.WithOutput(screen{stdout}))
	defer restoreOnTermination()()
	_, err = program.Run()
	return m.exit, err
}

func warn(err error) { fmt.Fprintln(stderr, "gotpu:", style.Inert(err.Error())) }

func (m *model) Init() tea.Cmd { return tea.Batch(watchGauges(), m.awaitAside()) }

type (
	// finished says that the terminal is back.
	finished struct{}
	// printed says that a goroutine of a cell has written something.
	printed struct{}
	// paused says that no key has come since a serial, if that is still the model's.
	paused int
)

const pause = 100 * time.Millisecond

func (m *model) awaitAside() tea.Cmd {
	news := m.transcript.news
	return func() tea.Msg {
		<-news
		time.Sleep(pause)
		return printed{}
	}
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmds []tea.Cmd
	due := false
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		cmds = append(cmds, m.resize(msg.Width, msg.Height))
	case tea.ModeReportMsg:
		// bubbletea measures by the same rule.
		if msg.Mode == ansi.ModeUnicodeCore && !msg.Value.IsNotRecognized() && !msg.Value.IsPermanentlyReset() {
			termtext.MeasureClusters()
		}
	case tea.KeyPressMsg, tea.PasteMsg:
		m.typed = append(m.typed, msg)
	case finished:
		m.hidden = m.quit
		if m.quit {
			return m, tea.Quit
		}
	case printed:
		cmds, due = append(cmds, m.awaitAside()), true
	case paused:
		if int(msg) == m.serial {
			m.findHint()
		}
	case tick: // which also catches what was printed just as a job ended
		cmds, due = append(cmds, m.readGauges()), true
	case reading:
		if msg.serial == m.serial {
			m.gauges = msg.Gauges
		}
		cmds = append(cmds, watchGauges())
	}
	before := m.serial
	for !m.hidden && len(m.typed) > 0 {
		next := m.typed[0]
		m.typed = m.typed[1:]
		m.note = ""
		m.serial++
		if pasted, ok := next.(tea.PasteMsg); ok {
			m.paste(pasted.Content)
		} else if key := next.(tea.KeyPressMsg); key.Text != "" {
			cmds = append(cmds, m.press("", key.Text))
		} else {
			cmds = append(cmds, m.press(key.Keystroke(), ""))
		}
	}
	if serial := m.serial; serial != before {
		cmds = append(cmds, tea.Tick(pause, func(time.Time) tea.Msg { return paused(serial) }))
	}
	if due && !m.hidden && m.transcript.hasLinesAside() {
		cmds = append(cmds, m.away(func() {}))
	}
	return m, tea.Batch(cmds...)
}

// A job runs on the model's goroutine, while bubbletea has let go of the terminal.
type job func()

func (j job) Run() error        { j(); return nil }
func (job) SetStdin(io.Reader)  {}
func (job) SetStdout(io.Writer) {}
func (job) SetStderr(io.Writer) {}

// away takes the prompt off the screen for the length of f. Then it prints what goroutines have written.
func (m *model) away(f func()) tea.Cmd {
	m.hidden, m.drawn = true, nil
	return tea.Exec(job(func() {
		f()
		m.transcript.printLinesAside()
	}), func(error) tea.Msg { return finished{} })
}

// submit moves the cell to the scrollback, and runs it if asked to.
func (m *model) submit(run bool) tea.Cmd {
	text := m.buffer.Text()
	echo := m.echo()
	m.buffer.Reset()
	m.menu, m.recall, m.hint = nil, nil, hint{}
	return m.away(func() {
		if !run {
			fmt.Fprintln(stdout, echo)
			return
		}
		m.transcript.setAside(false)
		defer m.transcript.setAside(true)
		fmt.Fprintln(stdout, echo)
		if word := strings.TrimSuffix(strings.TrimSpace(text), "()"); word == "exit" || word == "quit" {
			m.quit = m.session.Help(word, len(word)) == ""
			if m.quit {
				return
			}
		}
		// It is saved first, in case it never ends.
		if err := m.history.Add(text); err != nil {
			warn(err)
		}
		if err := m.transcript.run(text); err != nil && err.Kind == "Exit" {
			m.exit, m.quit = err.Status, true
		} else {
			m.transcript.report(err)
			m.gauges, m.unsettled = profiler.GaugesNow(), true
		}
	})
}

// restoreOnTermination has SIGTERM leave the terminal as it was found, whoever has it then.
func restoreOnTermination() (stop func()) {
	state, err := term.GetState(int(stdin.Fd()))
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	go func() {
		if _, terminated := <-signals; !terminated {
			return
		}
		if err == nil {
			_ = term.Restore(int(stdin.Fd()), state)
		}
		fmt.Fprintln(stdout, ansi.ResetModeAltScreen+ansi.ResetModeBracketedPaste+ansi.ResetModifyOtherKeys+
			ansi.PopKittyKeyboard(1)+ansi.ShowCursor+ansi.EraseScreenBelow)
		os.Exit(128 + int(syscall.SIGTERM))
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}
