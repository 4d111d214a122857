// Package display carries rich output from the code in a cell to the front end
// that shows it.
package display

import (
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/term"
)

// MIME types that front ends choose among. Every Bundle has Text.
const (
	Text     = "text/plain"
	HTML     = "text/html"
	Markdown = "text/markdown"
	// PNG is in base64, and has Density pixels for each of a page's.
	PNG = "image/png"
)

// Density keeps images sharp on fine screens.
const Density = 2

// Accent is the colour of bars and charts, a blue that reads on light and dark pages.
const Accent = "#2b8cd0"

// A Screen is what output ends up on.
type Screen int32

const (
	// File takes text, and cannot change what it has shown.
	File Screen = iota
	// Terminal takes text, and updates it in place.
	Terminal
	// Notebook takes every form.
	Notebook
)

var screen atomic.Int32

// SetScreen says what the sink shows output on.
func SetScreen(s Screen) { screen.Store(int32(s)) }

// Current returns the screen, so that no time goes on a form that it cannot show.
func Current() Screen { return Screen(screen.Load()) }

// stdout is the process's own. Once a session has started, that in package os is its cells'.
var stdout = os.Stdout

// Columns returns how wide text may be now. It is 0, for no limit, in a notebook, a pipe or a file.
func Columns() int {
	if Current() == Notebook {
		return 0
	}
	columns, _, err := term.GetSize(int(stdout.Fd()))
	if err != nil {
		return 0
	}
	return columns
}

// A Bundle holds one piece of output in several forms, by MIME type.
type Bundle map[string]string

// A Sink shows a bundle. With update set, the bundle replaces the one that was
// shown under the same id. The id is empty for output that never changes.
type Sink func(id string, b Bundle, update bool)

var sink atomic.Pointer[Sink]

// SetSink routes Show to s. A nil s goes back to printing text.
func SetSink(s Sink) {
	if s == nil {
		sink.Store(nil)
		SetScreen(File)
		return
	}
	sink.Store(&s)
}

// Show sends a bundle to the session's front end, or prints its text when the
// program is compiled Go.
func Show(id string, b Bundle, update bool) {
	if s := sink.Load(); s != nil {
		(*s)(id, b, update)
		return
	}
	fmt.Println(b[Text])
}
