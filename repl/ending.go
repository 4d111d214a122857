package repl

import "github.com/gotpu/gotpu/interp"

// interruptedStatus is a shell's for SIGINT.
const interruptedStatus = 130

// An ending works out the exit status of a run that has no prompt.
type ending struct {
	session *interp.Session
	printer *printer

	cellFailed bool
	// goroutineFailed does not stop a run, since a goroutine's panic fails no cell.
	goroutineFailed bool
	// exited is set by os.Exit or an interrupt, which stop the run with exitStatus.
	exited     bool
	exitStatus int
}

// afterCell reports a cell's error, if it has one. With mayFail, neither that nor a panic of a goroutine meanwhile counts.
func (e *ending) afterCell(err *interp.Error, mayFail bool) {
	if err == nil || err.Kind != "Exit" {
		e.printer.report(err)
	}
	if e.isFailure(err) && !mayFail {
		e.cellFailed = true
	}
	if e.isFailure(e.session.GoroutineFailure()) && !mayFail {
		e.goroutineFailed = true
	}
}

// isFailure reports whether something ended badly. It takes note of an exit or an interrupt instead.
func (e *ending) isFailure(err *interp.Error) bool {
	switch {
	case err == nil:
	case err.Kind == "Exit":
		e.exit(err.Status)
	case err.Kind == "Interrupted":
		e.exit(interruptedStatus)
	default:
		return true
	}
	return false
}

func (e *ending) exit(status int) {
	if !e.exited {
		e.exited = true
		e.exitStatus = status
	}
}

// status is what the process exits with. An exit with 0 does not hide a goroutine's panic, which
// would have ended a compiled program first.
func (e *ending) status() int {
	late := e.isFailure(e.session.GoroutineFailure())
	switch {
	case e.exitStatus != 0:
		return e.exitStatus
	case late || e.goroutineFailed || e.cellFailed && !e.exited:
		return 1
	}
	return 0
}
