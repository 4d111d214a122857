// Package replay runs an exported graph through the op table.
//
// A value is a *dispatch.Handle, nil, or one of Python's numbers. Each handle in a frame
// is the frame's own, and is released after its last reader, so what is fused and what
// is in HBM never wait for the collector.
package replay

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
)

// Machine is the state of one call of a program.
type Machine struct {
	// Symbols has the sizes that the inputs give.
	Symbols map[string]int
	// Dry is set if tensors have no values.
	Dry bool
	// Substitutes has what runs in the place of some nodes of attention.
	Substitutes map[*pt2.Node]Substitute
}

// unknown stands for a number that would be read from a tensor, on the dry backend.
type unknown struct{}

// A step is a node with the values of its arguments, which it only borrows.
type step struct {
	*Machine
	*pt2.Node
	dispatch.Origin
	args []any
}

// Run leaves the inputs as they are, and gives the caller the handles among the outputs.
func (m *Machine) Run(g *pt2.Graph, inputs []any) (outputs []any) {
	if dispatch.Monitored() {
		return runGraph(g, inputs, m.runMonitored)
	}
	return runGraph(g, inputs, m.runNodes)
}

func (m *Machine) runNodes(g *pt2.Graph, frame []any) {
	for i := range g.Nodes {
		m.node(&g.Nodes[i], frame)
	}
}

func runGraph(g *pt2.Graph, inputs []any, runNodes func(g *pt2.Graph, frame []any)) (outputs []any) {
	frame := make([]any, g.Values)
	defer Release(frame)
	for i, x := range inputs {
		frame[i] = own(x)
	}
	runNodes(g, frame)
	for _, out := range g.Outputs {
		outputs = append(outputs, own(resolve(out, frame)))
	}
	return outputs
}

// own gives a new handle, since an op such as squeeze_ changes the one that it is given.
func own(x any) any {
	if h, ok := x.(*dispatch.Handle); ok && h != nil {
		return h.Alias("Call")
	}
	return x
}

// Release ends the handles among some values.
func Release(values []any) {
	for i, x := range values {
		if h, ok := x.(*dispatch.Handle); ok {
			h.Release()
		}
		values[i] = nil
	}
}

func resolve(arg any, frame []any) any {
	switch arg := arg.(type) {
	case pt2.Ref:
		return frame[arg]
	case []any:
		items := make([]any, len(arg))
		for i, item := range arg {
			items[i] = resolve(item, frame)
		}
		return items
	}
	return arg
}

func (m *Machine) node(n *pt2.Node, frame []any) {
	s := &step{m, n, dispatch.Origin{At: n.At, Module: n.Module, ModuleTypes: n.ModuleTypes}, resolve(n.Args, frame).([]any)}
	if len(n.Keywords) > 0 {
		named := dispatch.Keywords{}
		for name, arg := range n.Keywords {
			named[name] = resolve(arg, frame)
		}
		s.args = append(s.args, named)
	}
	results := s.run()
	defer Release(results)
	used := slices.ContainsFunc(n.Results, func(r pt2.Result) bool { return r.Ref != pt2.Nowhere })
	if used && len(results) != len(n.Results) {
		s.fail("it gave %d results, and the graph expects %d", len(results), len(n.Results))
	}
	for i, r := range n.Results {
		if r.Ref == pt2.Nowhere {
			continue
		}
		if h, isTensor := results[i].(*dispatch.Handle); r.IsNumber && isTensor {
			frame[r.Ref] = m.Number(h)
		} else {
			frame[r.Ref], results[i] = results[i], nil
		}
	}
	for _, dead := range n.Frees {
		Release(frame[dead : dead+1])
	}
}

func (s *step) fail(format string, args ...any) { s.Fail(s.Target, format, args...) }

func (s *step) run() []any {
	if f := s.Substitutes[s.Node]; f != nil {
		return s.substitute(f)
	}
	if s.Widening != nil {
		return s.widened()
	}
	return s.plain()
}

func (s *step) plain() []any {
	if f := special[s.Target]; f != nil {
		return f(s)
	}
	if pt2.IsFunction(s.Target) {
		return s.arithmetic()
	}
	return s.op(s.Target)
}

func (s *step) op(name string) (results []any) {
	if s.Dry && hasUnknown(s.args) {
		s.fail("it needs a number that was read from a tensor, and the dry backend has no values")
	}
	for _, h := range s.Call(name, s.args...) {
		results = append(results, nil)
		if h != nil {
			results[len(results)-1] = h
		}
	}
	return results
}

func hasUnknown(x any) bool {
	switch x := x.(type) {
	case []any:
		return slices.ContainsFunc(x, hasUnknown)
	case dispatch.Keywords:
		return hasUnknown(slices.Collect(maps.Values(x)))
	}
	_, is := x.(unknown)
	return is
}

func (s *step) arithmetic() []any {
	if hasUnknown(s.args) {
		return []any{unknown{}}
	}
	x, err := pt2.Apply(s.Target, s.args...)
	if err != nil {
		s.fail("%v", err)
	}
	return []any{x}
}

// argument returns one that must be of a certain type.
func argument[T any](s *step, i int, what string) T {
	if i < len(s.args) {
		if x, ok := s.args[i].(T); ok {
			return x
		}
	}
	s.fail("argument %d must be %s", i, what)
	panic("unreachable")
}

func (s *step) tensor(i int) *dispatch.Handle { return argument[*dispatch.Handle](s, i, "a tensor") }

// Number waits for the one element of a tensor.
func (m *Machine) Number(h *dispatch.Handle) (x any) {
	if t := h.Type("Call"); ir.Count(t.Dims) != 1 || t.DType.IsComplex() {
		dispatch.Fail("Call", "%v is not one real number", t)
	}
	if m.Dry {
		return unknown{}
	}
	h.Read("Call", 8, func(l dispatch.Layout, storage []byte) {
		switch {
		case l.DType.IsFloat():
			x = dispatch.Decode[float64](l, storage)[0]
		case l.DType == ir.Bool:
			x = dispatch.Decode[int64](l, storage)[0] != 0
		default:
			x = int(dispatch.Decode[int64](l, storage)[0])
		}
	})
	return x
}

// Unsupported returns each target that cannot be run, with the nodes that have it.
func Unsupported(g *pt2.Graph) map[string][]*pt2.Node {
	missing := map[string][]*pt2.Node{}
	g.Each(func(n *pt2.Node) {
		known := special[n.Target] != nil || pt2.IsFunction(n.Target) || ops.Knows(n.Target)
		switch w := n.Widening; {
		case w != nil && !runsWidened(n):
			target := fmt.Sprintf("%s giving %v", n.Target, w.To)
			missing[target] = append(missing[target], n)
		case !known && (w == nil || n.Target != reinterpret):
			missing[n.Target] = append(missing[n.Target], n)
		}
	})
	return missing
}
