package dispatch

import (
	"strings"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/walk"
)

// A module is the part of a model whose method is running. Its path labels ops.
type module struct {
	path string
	tree *tree
	// hooked is the innermost running call of a module that has hooks.
	hooked ModuleCall
}

// A tree is the outermost module. Its parts are named when one is first entered.
type tree struct {
	root  any
	paths map[walk.ID]string
}

// Cells is the interpreter, when the user's code runs in one. Its code counts references.
type Cells interface {
	// Alone runs f, unless another goroutine of the user's could be writing their data.
	Alone(f func())
	// Watch calls f, and meanwhile tells state of all the Go state that the user's code uses on this goroutine.
	Watch(state *guard.Set, f func())
	// Host calls f as the whole life of a goroutine that compiled code has started, so that f can recover the panics of the user's code.
	Host(f func())
	// Parts gives the paths of the modules in a model.
	Parts(model any) map[walk.ID]string
}

var cells atomic.Pointer[Cells]

// Serve says that the user's code runs in c, or with nil that it is compiled.
func Serve(c Cells) {
	if cells.Store(&c); c == nil {
		cells.Store(nil)
	}
}

// Hosted is Cells.Host, if the user's code runs in cells.
func Hosted(f func()) {
	if c := cells.Load(); c != nil {
		(*c).Host(f)
	} else {
		f()
	}
}

// Lent ends the caller's reference to a handle that the user's code has been given, or
// has returned. Compiled code may have kept it without a reference, so there it does nothing.
func (h *Handle) Lent() {
	if cells.Load() != nil {
		h.Release()
	}
}

// EnterModule is how one of gotpu's layers begins its Forward. It is GuardFields and then LabelModule.
func EnterModule(m any) (leave func()) {
	GuardFields(m)
	return LabelModule(m)
}

// LabelModule labels this goroutine's ops, until it calls leave, with the path by
// which the outermost module that it has entered reaches m.
func LabelModule(m any) (leave func()) {
	return changeModule(func(now module) module {
		if now.tree == nil {
			now.tree = &tree{root: m}
		} else if c := cells.Load(); c != nil {
			(*c).Alone(func() {
				if now.tree.paths == nil {
					now.tree.paths = (*c).Parts(now.tree.root)
				}
				if path, known := now.tree.paths[walk.Identify(m)]; known {
					now.path = path
				}
			})
		}
		return now
	})
}

// EnterPart is LabelModule for a part of the running module whose name is known.
func EnterPart(name string) (leave func()) {
	return changeModule(func(now module) module {
		now.path = strings.TrimPrefix(now.path+"."+name, ".")
		return now
	})
}

// changeModule calls change outside the lock, since Alone may be waiting for that.
func changeModule(change func(module) module) (leave func()) {
	lock.Lock()
	rt := current
	if rt == nil {
		lock.Unlock()
		return func() {}
	}
	inner := rt.thread()
	lock.Unlock()
	inner.module = change(inner.module)
	lock.Lock()
	defer lock.Unlock()
	return rt.enter(inner)
}
