package repl

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/interp"
)

// A printer shows cells' output as text.
type printer struct {
	stdout, stderr *os.File

	mu      sync.Mutex
	midLine bool
	// lastID names the display that was the last thing printed, and lastText is
	// what it said. On a terminal, an update then takes its place.
	lastID, lastText string
	// stale is set when lastText has yet to be printed.
	stale bool
}

// These are the process's own. Once a session has started, those in package os are its cells'.
var stdin, stdout, stderr = os.Stdin, os.Stdout, os.Stderr

func newPrinter() *printer { return &printer{stdout: stdout, stderr: stderr} }

// settle prints an update that was held back, and forgets its display.
func (p *printer) settle() {
	if p.stale {
		p.line(p.lastText)
	}
	p.lastID, p.stale = "", false
}

func (p *printer) endLine() {
	if p.midLine {
		fmt.Fprintln(p.stdout)
	}
	p.midLine = false
}

func (p *printer) line(text string) {
	p.endLine()
	fmt.Fprintln(p.stdout, text)
}

func (p *printer) Stream(name, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settle()
	if name == "stderr" {
		_, _ = io.WriteString(p.stderr, text)
		return
	}
	_, _ = io.WriteString(p.stdout, text)
	p.midLine = !strings.HasSuffix(text, "\n")
}

func (p *printer) Display(id string, b display.Bundle, update bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	width, height, err := term.GetSize(int(p.stdout.Fd()))
	switch rows := strings.Count(ansi.Hardwrap(p.lastText, width, true), "\n") + 1; {
	case !update || id != p.lastID:
		p.settle()
		p.line(b[display.Text])
	case err == nil && rows < height && !p.stale:
		p.line(ansi.CursorPreviousLine(rows) + ansi.EraseScreenBelow + b[display.Text])
	default: // a file gets only the last of a run of updates
		p.stale = true
	}
	p.lastID, p.lastText = id, b[display.Text]
}

func (p *printer) Result(b display.Bundle) { p.Display("", b, false) }

// execute runs a cell, which Ctrl-C interrupts.
func (p *printer) execute(s *interp.Session, name, text string) *interp.Error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// A second Ctrl-C ends the process, in case the device does not come back.
	context.AfterFunc(ctx, stop)
	err := s.Execute(ctx, name, text, p)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settle()
	return err
}

// report prints a cell's error, if it has one, on a line of its own.
func (p *printer) report(err *interp.Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if term.IsTerminal(int(p.stdout.Fd())) {
		p.midLine = p.midLine || err != nil && err.Kind == "Interrupted" // after the terminal's ^C
		p.endLine()
	}
	if err != nil {
		first, rest, _ := strings.Cut(err.Error()+"\n", "\n")
		fmt.Fprint(p.stderr, paint(p.stderr, red, first)+"\n"+rest)
	}
}

// Styles, as SGR parameters.
const (
	red    = "31"
	faint  = "2"
	accent = "1;34"
)

// paint styles text for a terminal that allows colour.
func paint(f *os.File, style, text string) string {
	if os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(f.Fd())) {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[m"
}
