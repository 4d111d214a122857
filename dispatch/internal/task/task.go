// Package task lets one goroutine's tensor work be stopped without disturbing any other's.
package task

import (
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/goid"
)

// A Task is the work of one goroutine. A nil Task is that of a goroutine which has joined none,
// and is never stopped.
type Task struct{ stopped atomic.Bool }

// tasks is about goroutines, which belong to the process and not to any runtime.
var tasks struct {
	sync.Mutex
	byGoroutine map[goid.ID]*Task
	// stopped counts the tasks that are stopped. While it is zero, no op looks for its task.
	stopped atomic.Int64
}

// Current returns the calling goroutine's task.
func Current() *Task {
	tasks.Lock()
	defer tasks.Unlock()
	return tasks.byGoroutine[goid.Get()]
}

// Join makes the calling goroutine work for t, until it calls leave.
func (t *Task) Join() (leave func()) {
	previous := swap(t)
	return func() { swap(previous) }
}

func swap(t *Task) (previous *Task) {
	id := goid.Get()
	tasks.Lock()
	defer tasks.Unlock()
	previous = tasks.byGoroutine[id]
	switch {
	case t == nil:
		delete(tasks.byGoroutine, id)
	case tasks.byGoroutine == nil:
		tasks.byGoroutine = map[goid.ID]*Task{id: t}
	default:
		tasks.byGoroutine[id] = t
	}
	return previous
}

// SetStopped stops the task, or lets it go on. Any goroutine may call it. A task that was left
// stopped would slow every op a little, so its owner ends with SetStopped(false).
func (t *Task) SetStopped(stopped bool) {
	if t.stopped.Swap(stopped) == stopped {
		return
	}
	if stopped {
		tasks.stopped.Add(1)
	} else {
		tasks.stopped.Add(-1)
	}
}

// Stopped may be asked by any goroutine.
func (t *Task) Stopped() bool { return t != nil && t.stopped.Load() }

// CurrentIsStopped is Current().Stopped(), and costs next to nothing while no task is stopped.
func CurrentIsStopped() bool { return tasks.stopped.Load() != 0 && Current().Stopped() }
