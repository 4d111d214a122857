package dispatch

// Ops are labelled with the path of the module that they run in, such as "net.2", and with the types along
// that path. The path begins with the variable that holds the outermost module which the goroutine has
// entered, or with that module's type if none does. Compiled Go has no variables, so there a path is
// relative to the outermost module, as in a state dict. No label enters a cache key.

import (
	"cmp"
	"reflect"
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/walk"
)

// A Namer is a Host whose user's code has variables.
type Namer interface {
	// PathOf returns the path by which a variable leads to a module, or "".
	PathOf(id walk.ID) string
	// Modules lists those in a model, under each of their paths. It is called inside Host.Alone.
	Modules(model any) []Part
}

// A Part is a module under its path in a model.
type Part struct {
	Path   string
	Module any
}

// A model is that outermost module. Its parts are named when one is first entered.
type model struct {
	root any
	// path is the root's, and paths has those of its parts, relative to that.
	path  string
	paths map[walk.ID]string
	// parts is filled only if a module is entered that paths does not have.
	parts []Part
	// other is the latest model that this one has called and does not hold, such as one in a global variable.
	other *model
}

// key tells the model from others, and does not keep it alive.
func (m *model) key() any {
	type key struct {
		id   walk.ID
		path string
	}
	return key{id: walk.Identify(m.root), path: m.path}
}

// Entered is a call of a module that has begun.
type Entered struct {
	// Leave ends the labelling of the goroutine's ops.
	Leave func()
	// returns is nil unless the runtime's monitor wants the output.
	returns func(*core.Tensor)
}

// Monitored reports whether Returns does anything.
func (e Entered) Monitored() bool { return e.returns != nil }

// Returns is given the module's output, before or after Leave.
func (e Entered) Returns(y *Handle) {
	if e.returns != nil {
		With("", func(l *Locked) { e.returns(l.monitored(y)) })
	}
}

// EnterModule labels this goroutine's ops with a module's path, until it calls Leave. The module's input may be nil.
func EnterModule(m any, x *Handle) Entered {
	return changeModule(x, func(host Host, t *Thread) {
		typeName := TypeName(m)
		if t.model == nil {
			t.model = newModel(m, rootPath(host, m, typeName))
			t.moveTo(t.model.path, typeName)
		} else if path, known := t.pathOf(host, m, typeName); known && path != t.Module {
			t.moveTo(path, typeName)
		}
	})
}

// EnterPart is EnterModule for a part of the running module whose name is known.
func EnterPart(name, typeName string, x *Handle) Entered {
	return changeModule(x, func(_ Host, t *Thread) { t.moveTo(joinPath(t.Module, name), typeName) })
}

// TypeName returns the name of a module's type, without its package, its type arguments or a pointer's star.
func TypeName(m any) string {
	t := reflect.TypeOf(m)
	if t == nil {
		return ""
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, _, _ := strings.Cut(t.Name(), "[")
	return name
}

func (t *Thread) moveTo(path, typeName string) {
	t.ModuleTypes = event.ModuleTypes(path, typeName, t.Module, t.ModuleTypes)
	t.Module = path
}

func rootPath(host Host, m any, typeName string) string {
	namer, hasVariables := host.(Namer)
	if !hasVariables {
		return ""
	}
	return cmp.Or(namer.PathOf(walk.Identify(m)), typeName)
}

// pathOf finds a module that the running one has called: in the model, or else in some variable.
func (t *Thread) pathOf(host Host, m any, typeName string) (path string, known bool) {
	if host == nil {
		return "", false
	}
	model, id := t.model, walk.Identify(m)
	namer, hasVariables := host.(Namer)
	// A container that has entered a module with no ID knows it better than a search could.
	if id == (walk.ID{}) && event.ModuleType(t.Module, t.ModuleTypes) == typeName {
		return "", false
	}
	host.Alone(func() {
		if model.paths == nil {
			model.paths = host.Parts(model.root)
		}
		path, known = model.paths[id]
		if !known && hasVariables {
			path, known = model.search(namer, m, t.Module)
		}
		if !known && hasVariables && model.other.holds(t.Module) {
			model = model.other
			path, known = model.search(namer, m, t.Module)
		}
	})
	if known {
		return joinPath(model.path, path), true
	}
	if !hasVariables {
		return "", false
	}
	path = namer.PathOf(id)
	if path != "" && !t.model.other.holds(t.Module) {
		t.model.other = newModel(m, path)
	}
	return path, path != ""
}

func newModel(root any, path string) *model { return &model{root: root, path: path} }

// holds reports whether a path is the model's or that of one of its parts. A nil model holds none.
func (m *model) holds(path string) bool {
	return m != nil && (path == m.path || strings.HasPrefix(path, m.path+"."))
}

// search finds a module that leads to no tensor, and returns its path in the model. If it has no ID, it
// cannot be told from its copies, and must be the only one of its type and value inside its caller.
func (m *model) search(namer Namer, module any, caller string) (path string, known bool) {
	if m.parts == nil {
		m.parts = append([]Part{}, namer.Modules(m.root)...)
	}
	id, matches := walk.Identify(module), 0
	for _, part := range m.parts {
		switch {
		case reflect.TypeOf(part.Module) != reflect.TypeOf(module) || walk.Identify(part.Module) != id:
		case id != walk.ID{}:
			return part.Path, true
		case strings.HasPrefix(joinPath(m.path, part.Path), caller+".") && reflect.DeepEqual(part.Module, module):
			path = part.Path
			matches++
		}
	}
	return path, matches == 1
}

func joinPath(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "." + inner
}

// changeModule calls change outside the lock, since Host.Alone may be waiting for that.
func changeModule(x *Handle, change func(Host, *Thread)) (e Entered) {
	rt := existing()
	if rt == nil {
		return Entered{Leave: func() {}}
	}
	var inner Thread
	monitored := false
	rt.Lock(func(l *Locked) { inner, monitored = l.savedThread(), l.monitor != nil })
	outerModel, outerPath := inner.model, inner.Module
	change(rt.host, &inner)
	// Several witnesses may see one call, and only the first of them changes anything.
	if monitored && inner.model != outerModel {
		e.returns = rt.monitorModule(inner, inner.model.key(), x)
	} else if monitored && inner.Module != outerPath {
		e.returns = rt.monitorModule(inner, nil, x)
	}
	rt.Lock(func(l *Locked) { e.Leave = l.enter(inner) })
	return e
}
