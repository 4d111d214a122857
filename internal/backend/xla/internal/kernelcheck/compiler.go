// Package kernelcheck keeps a wrong Mosaic kernel from giving a wrong result.
//
// gotpu's Mosaic has never been run on a TPU, but every kernel also has a plain form, a loop in
// StableHLO. A graph that has a new kernel is compiled with a probe: a second graph that runs both forms
// on the operands of the real launch, and gives only how far they differ. The probe runs before the first
// launch. A kernel that differs, or that does not compile, is plain from then on, and the user gets a note.
//
// All of this is done by rewriting graphs, so it needs nothing of the compiler that it wraps.
package kernelcheck

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Compiler wraps one that compiles kernels with Mosaic, unless their grids are Plain.
type Compiler struct {
	backend.Compiler
	// Device runs what it compiles.
	Device   backend.Backend
	Verdicts *Verdicts
}

// Module implements backend.Compiler.
func (c *Compiler) Module(g *ir.Graph, sites []*event.Site) string {
	_, failed := c.Verdicts.split(c.kernelsOf(g))
	return c.Compiler.Module(withPlain(g, failed), sites)
}

// Compile implements backend.Compiler.
func (c *Compiler) Compile(g *ir.Graph, sites []*event.Site, o backend.Options) (backend.Compiled, []byte, error) {
	l := c.newLauncher(g, sites, o)
	if len(l.kernels) == 0 {
		return c.Compiler.Compile(g, sites, o)
	}
	saved, err := l.compile()
	if err != nil {
		return nil, nil, err
	}
	return &program{launcher: l}, saved.encode(), nil
}

// Restore implements backend.Compiler. It also takes what the wrapped compiler has made by
// itself, ahead of time, and then compiles the probe.
func (c *Compiler) Restore(g *ir.Graph, data []byte, o backend.Options) (backend.Compiled, error) {
	l := c.newLauncher(g, nil, o)
	if len(l.kernels) == 0 {
		return c.Compiler.Restore(g, data, o)
	}
	saved, err := decode(data)
	if err != nil {
		return nil, err
	}
	if err := l.restore(saved); err != nil {
		return nil, err
	}
	return &program{launcher: l}, nil
}

// An entry is what the cache keeps of a graph that has kernels.
type entry struct {
	Main, Probe []byte
	// Verdicts has those that were known. Main has a plain loop for each that is a failure.
	Verdicts map[key]Verdict
}

// magic begins an entry, and has its version.
const magic = "gotpu kernels 1\n"

func (e entry) encode() []byte {
	data := bytes.NewBufferString(magic)
	if e.Main == nil || gob.NewEncoder(data).Encode(e) != nil {
		return nil
	}
	return data.Bytes()
}

func decode(data []byte) (e entry, err error) {
	rest, ours := bytes.CutPrefix(data, []byte(magic))
	if !ours {
		return entry{Main: data}, nil
	}
	return e, gob.NewDecoder(bytes.NewReader(rest)).Decode(&e)
}

// A launcher is a graph that has kernels, and its executables.
type launcher struct {
	inner    backend.Compiler
	device   backend.Backend
	verdicts *Verdicts

	graph   *ir.Graph
	sites   []*event.Site
	options backend.Options
	kernels []kernel

	// main has the Mosaic form of the kernels in mosaic, and the plain form of the others.
	main   backend.Compiled
	mosaic []kernel
	// probe compares all of mosaic. It is nil once they have passed.
	probe backend.Compiled
	// noted is set once the user has been told of each plain kernel.
	noted bool
}

func (c *Compiler) newLauncher(g *ir.Graph, sites []*event.Site, o backend.Options) *launcher {
	return &launcher{inner: c.Compiler, device: c.Device, verdicts: c.Verdicts, graph: g, sites: sites, options: o, kernels: c.kernelsOf(g)}
}

// compile makes the launcher's executables. If it fails, nothing has changed.
func (l *launcher) compile() (entry, error) {
	saved, err := l.compileAsKnown()
	if err == nil {
		return saved, nil
	}
	suspects, _ := l.verdicts.split(l.kernels)
	if len(suspects) == 0 {
		return saved, err
	}
	// The kernels are to blame only if the graph compiles without them.
	plain, data, plainErr := l.inner.Compile(withPlain(l.graph, l.kernels), l.sites, l.options)
	if plainErr != nil {
		return saved, plainErr
	}
	if refused := l.failEachAlone(suspects); refused > 0 && refused < len(suspects) {
		if saved, err = l.compileAsKnown(); err == nil {
			return saved, nil
		}
	}
	for _, k := range suspects {
		l.verdicts.fail(k, 0, "it does not compile with the rest of its graph: "+summary(err))
	}
	l.main, l.mosaic, l.probe, l.noted = plain, nil, nil, false
	return entry{Main: data, Verdicts: l.verdicts.of(l.kernels)}, nil
}

// failEachAlone compiles each kernel as a graph of its own, and counts those that are refused.
func (l *launcher) failEachAlone(kernels []kernel) (refused int) {
	for _, k := range kernels {
		if _, _, err := l.inner.Compile(alone(l.graph, k), nil, l.options); err != nil {
			l.verdicts.fail(k, 0, "it does not compile: "+summary(err))
			refused++
		}
	}
	return refused
}

// compileAsKnown gives Mosaic every kernel that has not failed yet.
func (l *launcher) compileAsKnown() (saved entry, err error) {
	saved.Verdicts = l.verdicts.of(l.kernels)
	mosaic, failed := splitBy(saved.Verdicts, l.kernels)
	var main, probe backend.Compiled
	main, saved.Main, err = l.inner.Compile(withPlain(l.graph, failed), l.sites, l.options)
	if err == nil && len(saved.Verdicts) < len(l.kernels) {
		probe, saved.Probe, err = l.inner.Compile(newProbe(l.graph, l.kernels, mosaic), nil, l.options)
	}
	if err == nil {
		l.main, l.mosaic, l.probe, l.noted = main, mosaic, probe, false
	}
	return saved, err
}

func (l *launcher) restore(saved entry) (err error) {
	l.verdicts.adopt(saved.Verdicts, l.kernels)
	mosaic, failed := splitBy(saved.Verdicts, l.kernels)
	l.mosaic = mosaic
	if l.main, err = l.inner.Restore(withPlain(l.graph, failed), saved.Main, l.options); err != nil {
		return err
	}
	switch probe := newProbe(l.graph, l.kernels, mosaic); {
	case len(l.verdicts.of(mosaic)) == len(mosaic):
	case saved.Probe != nil:
		l.probe, err = l.inner.Restore(probe, saved.Probe, l.options)
	default:
		l.probe, _, err = l.inner.Compile(probe, nil, l.options)
	}
	return err
}

// settle makes sure that main has no kernel which is wrong, or has never been compared.
func (l *launcher) settle(inputs []backend.Buffer, scalars []ir.Number) error {
	if err := l.dropFailed(); err != nil {
		return err
	}
	if len(l.verdicts.of(l.mosaic)) == len(l.mosaic) {
		l.probe = nil
		return nil
	}
	if err := l.compare(inputs, scalars); err != nil {
		return err
	}
	return l.dropFailed()
}

// dropFailed compiles again if a kernel has failed since the last compile, here or in another graph.
func (l *launcher) dropFailed() error {
	if _, failed := l.verdicts.split(l.mosaic); len(failed) == 0 {
		return nil
	}
	if _, err := l.compile(); err != nil {
		return fmt.Errorf("a kernel's Mosaic form has failed, and its plain loop does not compile: %w", err)
	}
	return nil
}

// A program implements backend.Compiled.
type program struct {
	*launcher
	// outputs is nil unless it is cropped.
	outputs []ir.Type
}

func (p *program) Kernels(g *ir.Graph) *ir.Executable { return p.main.Kernels(g) }

func (p *program) Cropped(outputs []ir.Type) backend.Program {
	return &program{launcher: p.launcher, outputs: outputs}
}

func (p *program) Run(inputs []backend.Buffer, scalars []ir.Number) ([]backend.Buffer, error) {
	if err := p.settle(inputs, scalars); err != nil {
		return nil, err
	}
	return p.current().Run(inputs, scalars)
}

// RunTimed implements backend.Timed.
func (p *program) RunTimed(inputs []backend.Buffer, scalars []ir.Number, timer backend.Timer, launch int) ([]backend.Buffer, error) {
	if err := p.settle(inputs, scalars); err != nil {
		return nil, err
	}
	if timed, ok := p.current().(backend.Timed); ok {
		return timed.RunTimed(inputs, scalars, timer, launch)
	}
	return p.current().Run(inputs, scalars)
}

func (p *program) current() backend.Program {
	if p.outputs == nil {
		return p.main
	}
	return p.main.Cropped(p.outputs)
}

// Notes implements backend.Noter.
func (p *program) Notes() []string {
	if p.noted {
		return nil
	}
	p.noted = true
	return p.verdicts.notes(slices.DeleteFunc(slices.Clone(p.kernels), func(k kernel) bool { return slices.ContainsFunc(p.mosaic, k.is) }))
}
