package dispatch

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/walk"
)

// A Host runs the user's code, when that is not simply compiled Go. Its code counts references to handles.
// The runtime calls it without holding the lock, except for Here.
type Host interface {
	// Here returns the user's line on the calling goroutine.
	Here() source.Pos
	// SourceText returns the text of a cell or a file, or "".
	SourceText(unit string) string
	// Alone runs f, unless another goroutine of the user's could be writing their data.
	Alone(f func())
	// Watch calls f, and meanwhile tells state of all the Go state that the user's code uses on this goroutine.
	Watch(state *guard.Set, f func())
	// Host calls f as the whole life of a goroutine that compiled code has started, so that f can
	// recover the panics of the user's code.
	Host(f func())
	// Parts gives the paths of the modules in a model.
	Parts(model any) map[walk.ID]string
	// Swallowed raises an error in the user's code, as soon as that runs again.
	Swallowed(*Error)
}

// Host returns nil if the user's code is compiled.
func (l *Locked) Host() Host { return l.rt.host }

// currentHost returns that of the calling goroutine's runtime, or nil.
func currentHost() Host {
	if rt := existing(); rt != nil {
		return rt.host
	}
	return nil
}

// Here returns the user's line on the calling goroutine.
func Here() source.Pos { return here(currentHost()) }

func here(host Host) source.Pos {
	if host != nil {
		return host.Here()
	}
	return source.Here()
}

// SourceText returns the text of a cell or a file that the host has run, what an
// exported program quotes of a file, or "".
func SourceText(unit string) string {
	if host := currentHost(); host != nil {
		return cmp.Or(host.SourceText(unit), source.Quoted(unit))
	}
	return source.Quoted(unit)
}

// Hosted is Host.Host, if there is a host.
func Hosted(f func()) {
	if host := currentHost(); host != nil {
		host.Host(f)
	} else {
		f()
	}
}

// Swallowed reports an error from Try that its caller has no way to return, as in a String
// method. Without a host nothing happens, nor when the error only says that the backend has no values.
func Swallowed(err error) {
	failed, ok := errors.AsType[*Error](err)
	noValues := []string{backend.ErrNoValues.Error(), backend.ErrOnlyCompiled.Error()}
	if host := currentHost(); host != nil && ok && !slices.Contains(noValues, fault.CauseOf(failed)) {
		host.Swallowed(failed)
	}
}
