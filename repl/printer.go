package repl

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/repl/internal/style"
)

// A printer shows cells' output as text.
type printer struct {
	stdout, stderr *os.File

	mu      sync.Mutex
	midLine bool
	// tail is what a terminal has shown since the oldest display that is still on it. An
	// update draws it again from that display on.
	tail []piece
	// held is the last of a run of updates, which is all of them that a file gets.
	held *piece
	// clearing is set if what the cell has shown is to go when it shows more.
	clearing bool
	// aside collects what goroutines write while the prompt has the terminal, and news says so.
	aside *strings.Builder
	news  chan struct{}
}

// A piece is a display, or with no id other text.
type piece struct{ id, text string }

// These are the process's own. Once a session has started, those in package os are its cells'.
var stdin, stdout, stderr = os.Stdin, os.Stdout, os.Stderr

func newPrinter() *printer {
	return &printer{stdout: stdout, stderr: stderr, news: make(chan struct{}, 1)}
}

func (p *printer) Screen() display.Screen {
	if term.IsTerminal(int(p.stdout.Fd())) && os.Getenv("TERM") != "dumb" {
		return display.Terminal
	}
	return display.File
}

// cellStart is the id of an empty piece, which is where Clear goes back to.
const cellStart = "start"

// Clear takes back what the cell has shown when it shows more, if all of that is still on the screen.
func (p *printer) Clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clearing = p.aside == nil
}

func (p *printer) clearIfDue() {
	if !p.clearing || p.Screen() != display.Terminal {
		return
	}
	p.clearing, p.held = false, nil
	if len(p.tail) == 0 || p.tail[0].id != cellStart {
		p.endLine()
	} else if rows := p.rows(p.tail); rows >= 0 {
		// A count of 0 would be taken for 1.
		_, _ = screen{p.stdout}.Write([]byte("\r" + strings.Repeat(ansi.CUU1, rows) + ansi.EraseScreenBelow))
		p.midLine = false
	}
	p.tail = []piece{{id: cellStart}}
}

// settle prints an update that was held back.
func (p *printer) settle() {
	if held := p.held; held != nil {
		p.held = nil
		p.endLine()
		p.print(*held)
	}
}

func (p *printer) endLine() {
	if p.midLine {
		p.print(piece{text: "\n"})
	}
}

func (p *printer) print(next piece) {
	_, _ = io.WriteString(p.stdout, next.text)
	p.midLine = !strings.HasSuffix(next.text, "\n")
	if len(p.tail) == 0 && next.id == "" {
		return
	}
	p.tail = append(p.tail, next)
	for len(p.tail) > 0 && (p.tail[0].id == "" || p.rows(p.tail) < 0) {
		p.tail = p.tail[1:]
	}
}

// rows is how far above the cursor some pieces begin, or -1 if it cannot go back there.
func (p *printer) rows(pieces []piece) int {
	width, height, err := term.GetSize(int(p.stdout.Fd()))
	text := joined(pieces)
	if err != nil || p.Screen() != display.Terminal || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
		return -1
	}
	if rows := strings.Count(ansi.Hardwrap(text, width, true), "\n"); rows < height {
		return rows
	}
	return -1
}

func joined(pieces []piece) string {
	var text strings.Builder
	for _, piece := range pieces {
		text.WriteString(piece.text)
	}
	return text.String()
}

func (p *printer) Stream(name, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.aside != nil {
		p.putAside(text)
		return
	}
	p.clearIfDue()
	p.settle()
	if name == "stderr" {
		_, _ = io.WriteString(p.stderr, text)
		p.tail = nil
		return
	}
	p.print(piece{text: text})
}

func (p *printer) Display(id string, b display.Bundle, update bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := piece{id, b[display.Text] + "\n"}
	if p.aside != nil {
		if !update { // what it would replace has scrolled away
			p.putAside(next.text)
		}
		return
	}
	if !update {
		p.clearIfDue()
	}
	if p.held != nil && p.held.id != id {
		p.settle()
	}
	switch i := slices.IndexFunc(p.tail, func(old piece) bool { return old.id == id }); {
	case update && i >= 0 && p.rows(p.tail[i:]) > 0:
		back := ansi.CursorPreviousLine(p.rows(p.tail[i:]))
		p.tail[i] = next
		_, _ = io.WriteString(p.stdout, back+ansi.EraseScreenBelow+joined(p.tail[i:]))
	case update && p.rows([]piece{next}) < 0:
		p.held = &next
	default:
		p.held = nil
		p.endLine()
		p.print(next)
	}
}

func (p *printer) Result(b display.Bundle) { p.Display("", b, false) }

// patience is how long a cell has after a second Ctrl-C, before another ends the process, in case
// the device does not come back. One that comes sooner is only a finger that was quick.
const patience = 2 * time.Second

// interruptible returns a context that Ctrl-C ends. A second Ctrl-C stops the cell's deferred calls.
func interruptible() (_ context.Context, stop func()) {
	parent, cancel := context.WithCancel(context.Background())
	ctx, interrupt := interp.Interruptible(parent)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt)
	go func() {
		defer cancel()
		count := 0
		var second time.Time
		for range signals {
			interrupt()
			count++
			if count == 2 {
				second = time.Now()
			} else if count > 2 && time.Since(second) > patience {
				os.Exit(interruptedStatus)
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
	}
}

// execute runs a cell, which Ctrl-C interrupts. Its output goes to out, which passes it on to p.
func (p *printer) execute(s *interp.Session, name, text string, out interp.Output) *interp.Error {
	ctx, stop := interruptible()
	defer stop()
	p.mu.Lock()
	p.clearing = false
	if p.Screen() == display.Terminal && !p.midLine {
		p.tail = []piece{{id: cellStart}}
	}
	p.mu.Unlock()
	err := s.Execute(ctx, name, text, out)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settle()
	p.tail = nil // the prompt comes next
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
		fmt.Fprint(p.stderr, style.For(p.stderr).Paint(style.Error, first)+"\n"+rest)
	}
}
