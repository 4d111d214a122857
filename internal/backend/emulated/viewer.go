package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
)

// Progress implements backend.Viewer.
func (b *Backend) Progress() func(backend.Buffer) backend.Progress {
	b.queue.mu.Lock()
	jobs, state := slices.Clone(b.queue.jobs), backend.Running
	if b.Interrupted() {
		state = backend.Pending
	}
	b.queue.mu.Unlock()
	// A search is quicker for one buffer, as a loss curve asks at every step, and a set for many.
	var set map[*buffer]bool
	asked := 0
	queued := func(own *buffer) bool {
		asked++
		if asked == 2 {
			set = map[*buffer]bool{}
			anyResult(jobs, func(result *buffer) bool { set[result] = true; return false })
		}
		return set[own] || set == nil && anyResult(jobs, func(result *buffer) bool { return result == own })
	}
	return func(of backend.Buffer) backend.Progress {
		switch own, ok := of.(*buffer); {
		case ok && own.maker != nil:
			return backend.Pending
		case ok && queued(own):
			return state
		}
		return backend.Ready
	}
}

// anyResult reports whether f is true of a buffer that one of the jobs fills.
func anyResult(jobs []*job, f func(*buffer) bool) bool {
	return slices.ContainsFunc(jobs, func(j *job) bool {
		switch t := j.task.(type) {
		case *launch:
			return slices.ContainsFunc(t.program.x.Outputs, func(out int) bool { return f(t.owners[out]) })
		case *upload:
			return f(t.to)
		case *bufferCopy:
			return f(t.to)
		}
		return false
	})
}

// Pin implements backend.Viewer.
func (b *Backend) Pin(of backend.Buffer) bool {
	own, ok := of.(*buffer)
	if ok {
		own.holds++
	}
	return ok
}

// Bytes implements backend.Viewer.
func (b *Backend) Bytes(of backend.Buffer) []byte {
	if own, ok := of.(*buffer); ok {
		return own.data
	}
	return nil
}
