package dispatch

// Ops are labelled with the path of the module that they run in, such as "net.2". The path is found
// from the outermost module that the goroutine has entered.

import "github.com/gotpu/gotpu/internal/walk"

// A model is that outermost module. Its parts are named when one is first entered.
type model struct {
	root  any
	paths map[walk.ID]string
}

// LabelModule labels this goroutine's ops, until it calls leave, with the path by
// which the outermost module that it has entered reaches m.
func LabelModule(m any) (leave func()) {
	return changeModule(func(host Host, t *Thread) {
		if t.model == nil {
			t.model = &model{root: m}
			return
		}
		if host == nil {
			return
		}
		host.Alone(func() {
			if t.model.paths == nil {
				t.model.paths = host.Parts(t.model.root)
			}
			if path, known := t.model.paths[walk.Identify(m)]; known {
				t.Module = path
			}
		})
	})
}

// EnterPart is LabelModule for a part of the running module whose name is known.
func EnterPart(name string) (leave func()) {
	return changeModule(func(_ Host, t *Thread) { t.Module = joinPath(t.Module, name) })
}

func joinPath(outer, inner string) string {
	if outer == "" {
		return inner
	}
	return outer + "." + inner
}

// changeModule calls change outside the lock, since Host.Alone may be waiting for that.
func changeModule(change func(Host, *Thread)) (leave func()) {
	rt := existing()
	if rt == nil {
		return func() {}
	}
	var inner Thread
	rt.Lock(func(l *Locked) { inner = l.savedThread() })
	change(rt.host, &inner)
	rt.Lock(func(l *Locked) { leave = l.enter(inner) })
	return leave
}
