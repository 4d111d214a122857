// Package link makes checked code runnable. It keeps what stands for each variable and
// function, and has yaegi compile what is lowered.
//
// Each compilation gets an interpreter of its own, which knows the rest of the session only
// as compiled values. So a failure leaves nothing behind, cost does not grow with the session,
// and goroutines never share an interpreter with one that is compiling.
package link

import (
	"fmt"
	"go/types"
	"io"
	"reflect"
	"slices"
	"sync/atomic"

	yaegi "github.com/traefik/yaegi/interp"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/interp/internal/lower"
	"github.com/gotpu/gotpu/interp/internal/reify"
	"github.com/gotpu/gotpu/interp/internal/translate"
)

// Linker is one session's. Its callers hold the lock of its table of types.
type Linker struct {
	*hooks.Runtime
	// Verify has each pass's result checked.
	Verify bool

	overrides map[string]any
	// compiled holds the compiled functions and methods, and the methods of interfaces.
	compiled map[string]*linked
	// compiledCode is what a watch needs to know of those.
	compiledCode hooks.CompiledCode
	// epoch counts the changes to method sets. An instance from an earlier one is out of date.
	epoch atomic.Int64
}

// New returns a linker whose code runs on rt.
func New(rt *hooks.Runtime, library *check.Library) *Linker {
	l := &Linker{Runtime: rt, overrides: rt.Overrides(), compiled: map[string]*linked{}}
	forged := func(t reflect.Type) {
		dispatch.CountReferences(t)
		l.compiledCode.AddInterpreted(t)
	}
	rt.Types = &reify.Table{Library: library, Forged: forged, Reading: rt.Reading, Link: func(c *code.Callee) reify.Callable { return l.function(c).call }}
	return l
}

// Program is a compiled cell.
type Program struct {
	// Steps initialises the packages that are new to the session, and then runs the cell.
	Steps []reify.Callable
	// Own is the index of the first step that is the cell's.
	Own int

	linker   *Linker
	packages map[int]*check.Unit // by their last step
	bodies   map[*check.Func]reify.Callable
}

// Compile compiles a cell's statements, and its functions but for generic ones. It changes
// nothing that earlier cells use.
func (l *Linker) Compile(u *check.Unit) (p *Program, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	p, b := &Program{linker: l, packages: map[int]*check.Unit{}, bodies: map[*check.Func]reify.Callable{}}, l.newBatch()
	for _, unit := range append(uninitialised(u, nil), u) {
		steps, err := translate.Steps(l.Types.Library, unit)
		if err != nil {
			return nil, err
		}
		p.Own = len(p.Steps)
		for _, step := range steps {
			first, i := p.Own, len(p.Steps)
			p.Steps = append(p.Steps, nil)
			b.add(step, func(body reify.Callable) { p.Steps[i] = shifted(body, first) })
		}
		if unit != u && len(steps) > 0 {
			p.packages[len(p.Steps)-1] = unit
		} else if unit != u {
			unit.Initialised = !slices.ContainsFunc(unit.Needs, func(needed *check.Unit) bool { return !needed.Initialised })
		}
	}
	err = b.compile()
	for _, f := range u.Funcs {
		if !f.Generic() && err == nil {
			p.bodies[f], err = l.compileFunction(f, nil)
		}
	}
	return p, err
}

// compileFunction uses an interpreter for one function, since that keeps alive all the
// variables that its code refers to.
func (l *Linker) compileFunction(f *check.Func, typeArgs []types.Type) (body reify.Callable, err error) {
	b := l.newBatch()
	b.add(translate.Function(l.Types.Library, f, typeArgs), func(compiled reify.Callable) { body = compiled })
	err = b.compile()
	return l.UnlessOutdated(f.Unit.OfFunction(f), body), err
}

// uninitialised adds what a unit needs to a list, each after what it needs itself.
func uninitialised(u *check.Unit, list []*check.Unit) []*check.Unit {
	for _, needed := range u.Needs {
		if !needed.Initialised && !slices.Contains(list, needed) {
			list = append(uninitialised(needed, list), needed)
		}
	}
	return list
}

// shifted makes a step count from the first of its unit's.
func shifted(step reify.Callable, first int) reify.Callable {
	return func(args []reflect.Value) []reflect.Value {
		return []reflect.Value{reflect.ValueOf(int(step(args)[0].Int()) + first)}
	}
}

// Done notes that a step has run.
func (p *Program) Done(step int) {
	if u := p.packages[step]; u != nil {
		u.Initialised = true
	}
}

// Install makes one of the cell's functions what earlier code calls.
func (p *Program) Install(f *check.Func) {
	f.Entity.Func = f
	if !f.Generic() {
		p.linker.instance(f.Entity, nil).SetBody(p.bodies[f])
		return
	}
	for _, in := range instances(f.Entity) {
		in.SetBody(nil)
	}
}

// Alter notes that a type's method set has changed, and reports whether values may exist
// that have the old one.
func (l *Linker) Alter(e *check.Entity) bool {
	l.epoch.Add(1)
	return l.Types.Alter(e)
}

// A batch is the functions that one interpreter compiles.
type batch struct {
	*Linker
	file *lower.File
	// takers gives what is done with each function, by its name in the file.
	takers map[string]func(reify.Callable)
	links
	// watched is set if it compiles the bodies that are for tracing.
	watched bool
}

func (l *Linker) newBatch() *batch {
	b := &batch{Linker: l, takers: map[string]func(reify.Callable){}}
	b.links = links{closures: map[*code.Func]*hooks.Function{}, values: map[code.Value]reflect.Value{}}
	b.file = lower.NewFile(b)
	return b
}

func (b *batch) add(root *code.Func, take func(reify.Callable)) {
	lower.Lower(root, b.Types.Twin, b.Verify)
	root.Walk(func(f *code.Func) {
		set := take
		if len(f.Free)+len(f.Params)+len(f.Results) > maxInputs {
			panic(fmt.Sprintf("a function has more than %d parameters, results and captured variables; put some in a struct", maxInputs))
		}
		if f != root {
			b.closures[f] = b.newFunction(f.Results)
			b.closures[f].Wrapper, set = f.Wrapper, b.closures[f].SetBody
		}
		b.takers[b.file.Add(f)] = func(body reify.Callable) { set(b.watchable(f, body)) }
	})
}

// maxInputs is what package reflect allows a function, less the thread.
const maxInputs = 127

func (b *batch) compile() error {
	if len(b.takers) == 0 {
		return nil
	}
	// yaegi's own standard error has only its account of panics, in lowered lines.
	in := yaegi.New(yaegi.Options{Stderr: io.Discard, Unrestricted: true})
	if err := in.Use(yaegi.Exports{lower.Host + "/" + lower.Host: b.file.Symbols}); err != nil {
		return err
	}
	for _, piece := range b.file.Pieces() {
		if _, err := in.Eval(piece); err != nil && b.Verify {
			return fmt.Errorf("%w\n%s", err, piece)
		} else if err != nil {
			return err
		}
	}
	for name, f := range in.Symbols("main")["main"] {
		b.takers[name](forge.Body(f))
	}
	return nil
}
