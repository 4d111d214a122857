package dispatch

import (
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/goid"
)

// A Task is the work of one goroutine, which can be stopped without disturbing any other.
// While it is stopped, its ops and reads fail with ErrInterrupted. Stopping it does not end a
// wait that has begun: Preempt does that.
//
// A nil Task is that of a goroutine which has joined none. Only Interrupt stops it.
type Task struct{ stopped atomic.Bool }

var tasks struct {
	sync.Mutex
	byGoroutine map[goid.ID]*Task
	// stopped counts the tasks that are stopped. While it is zero, no op looks for its task.
	stopped atomic.Int64
}

// CurrentTask returns the calling goroutine's task.
func CurrentTask() *Task {
	tasks.Lock()
	defer tasks.Unlock()
	return tasks.byGoroutine[goid.Get()]
}

// Join makes the calling goroutine work for t, until it calls leave.
func (t *Task) Join() (leave func()) {
	previous := setTask(t)
	return func() { setTask(previous) }
}

func setTask(t *Task) (previous *Task) {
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

// Abandon undoes what the task has left of a training step that it will not finish. A stopped task
// calls it before it cleans up, so that what it saves is the state after a whole step.
func (t *Task) Abandon() {
	with("", func(rt *runtime) {
		if rt.provisional.task == t {
			rt.undoProvisional()
		}
	})
}

// Interrupted reports whether the task's work should end. Any goroutine may ask.
func (t *Task) Interrupted() bool {
	if t != nil && t.stopped.Load() {
		return true
	}
	d := device.Load()
	return d != nil && d.stopsAll.Load()
}

// Interrupted reports whether the calling goroutine's work should end.
func Interrupted() bool {
	var t *Task
	if tasks.stopped.Load() != 0 {
		t = CurrentTask()
	}
	return t.Interrupted()
}
