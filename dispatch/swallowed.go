package dispatch

import (
	"errors"

	"github.com/gotpu/gotpu/internal/backend"
)

// A catcher is a Cells that can raise an error in the user's code later.
type catcher interface{ Swallowed(*Error) }

// Swallowed reports an error from Try that its caller has no way to return, as in a String
// method. In cells it is raised as soon as the user's own code runs again. In a compiled program
// nothing happens, nor when the error only says that the dry backend has no values.
func Swallowed(err error) {
	var failed *Error
	if !errors.As(err, &failed) || failed.message == backend.ErrNoValues.Error() {
		return
	}
	if c := cells.Load(); c != nil {
		if session, ok := (*c).(catcher); ok {
			session.Swallowed(failed)
		}
	}
}
