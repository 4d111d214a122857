package magics

import (
	"context"
	"os"

	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// Session is all that magics see of the session that runs them. The methods that run the user's
// code return a *CodeError when that fails.
type Session interface {
	// Print writes to the cell's "stdout" or "stderr".
	Print(stream, text string)
	// Files returns the cell's standard files, for a child process.
	Files() (stdin, stdout, stderr *os.File)
	// FrontEnd returns what takes the cell's output. It may be a Pager, an Editor or a Saver.
	FrontEnd() any

	// Set changes a setting, for this session and for a program that is exported from it.
	Set(name, value string) error
	// InterruptDevice has the end of ctx end the calling goroutine's waits for the device, until release is called.
	InterruptDevice(ctx context.Context) (release func())
	// Describe returns the declaration and doc comment of a name, or an error if nothing has that name.
	Describe(name string) (string, error)
	// Variable returns the value of one, or nil if none has that name.
	Variable(name string) any
	// Inspect starts the inspector, unless it is running. An empty address keeps the present one.
	Inspect(address string) (inspector.Link, error)
	// Get fetches modules for cells to import.
	Get(ctx context.Context, queries []string) error
	// Export writes the session as a Go module. The notes say how its output may differ.
	Export(ctx context.Context, dir string) (notes []string, err error)
	// EnteredDir says that the working folder has changed.
	EnteredDir()
	// Reset forgets what cells have declared, and stops their goroutines.
	Reset(ctx context.Context)

	// Load runs a file's text as part of the cell.
	Load(ctx context.Context, name, text string) error
	// Run runs the code and the magics in some parts of the cell. Like every time that the
	// session gives, the seconds leave out compiling Go and showing values.
	Run(ctx context.Context, parts []cell.Part) (seconds float64, err error)
	// Compile takes the declarations of one part, and returns its statements to be run.
	Compile(ctx context.Context, part cell.Part) (Code, error)
}

// Code is compiled statements, which may run any number of times.
type Code interface {
	// Run runs them once, as a cell does.
	Run(ctx context.Context) (seconds float64, err error)
	// Repeat runs them with their output dropped, until again returns false. Reports count all
	// these runs as one cell, and an exported program makes none of them.
	Repeat(ctx context.Context, again func(seconds float64) bool) error
	// Snapshot copies the session's variables, so that the code can run from the same state
	// under each value of a setting.
	Snapshot(ctx context.Context, setting string) (Snapshot, error)
}

// Snapshot is the session's state before some code ran.
type Snapshot interface {
	// Restore goes back to that state, and has an exported program leave out the runs since.
	Restore(ctx context.Context) error
	// Own returns the value of the setting that the session had, or the one that leaves the code as it is written.
	Own() string
	// Vary gives the setting a value, and prints nothing.
	Vary(value string) error
	// Run runs the code, and adds the values that it ends with to results. A quiet run's output is dropped.
	Run(ctx context.Context, quiet bool, results *tensorinfo.Results) (seconds float64, err error)
	// AddChanges adds the variables that differ from the snapshot to results. It returns how many
	// tensors have changed that the snapshot does not have.
	AddChanges(results *tensorinfo.Results) (missed int)
	// Close frees the copy.
	Close()
}

// A Pager is a front end that can show text apart from the cell's output.
type Pager interface{ Page(text string) }

// An Editor is a front end that can give the running cell other text.
type Editor interface{ Replace(text string) }

// A Saver is a front end that keeps the session's cells, with what they showed.
type Saver interface {
	// Save writes them as a notebook. It replaces a file that it did not write only if forced to.
	Save(path string, force bool) error
}
