package deferfuse

// Bounds let graphs of different lengths share an executable. A value always has its true shape, and
// so has its buffer. Only a launch is padded: its graph is rewritten before it is keyed, and copies
// pad its inputs and crop its outputs.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse/internal/padding"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A boundedLength is a bounded dimension's size, and how it is padded.
type boundedLength struct {
	size int
	padding.Mark
	// largest is the most elements that a value has had in a padded launch, since it was set.
	largest int
}

// Length returns the size of the dimension that was last given a bound, or 0.
func (e *Engine) Length() int { return e.latestBound.size }

// Bound returns the attributes of a Copy that gives a dimension of some size a bound.
func (e *Engine) Bound(dim, size, bound int) []int {
	e.latestBound = boundedLength{size: size, Mark: padding.For(size, bound)}
	return []int{dim, e.latestBound.Padded}
}

// Bound does to v itself what such a Copy does to its result.
func (v *Value) Bound(dim, bound int) {
	e := v.Device.engine
	e.Bound(dim, v.Dims[dim], bound)
	if v.marks == nil {
		v.marks = make([]padding.Mark, len(v.Dims))
	}
	v.marks = slices.Clone(v.marks)
	v.marks[dim] = e.latestBound.Mark
}

// pad returns t, or if it has a bounded dimension, its padded form. It marks the outputs.
func (e *Engine) pad(t *trace) *trace {
	if e.latestBound.Padded == 0 || t.mesh != nil {
		return t
	}
	g, guessed := e.padGradient(t), true
	if g == nil {
		g = padding.Pad(t.graph, t.scalars, func(node int) []padding.Mark { return t.values[node].marks })
		guessed = false
		if g == nil {
			return t
		}
		e.latestBound.largest = max(e.latestBound.largest, largestValue(g.Graph))
	}
	p := &trace{graph: &ir.Graph{Nodes: g.Nodes, Outputs: g.Outputs}, scalars: g.Scalars, ops: t.ops, padded: g}
	for node, origin := range g.Origins {
		p.values = append(p.values, t.values[origin])
		if g.Nodes[node].Prim == ir.Param && slices.Contains(t.graph.Donated, origin) {
			p.graph.Donated = append(p.graph.Donated, node)
		}
	}
	for i, node := range t.graph.Outputs {
		if !guessed {
			t.values[node].marks = g.Marks[i]
		}
	}
	return p
}

// padGradient serves an op's gradient that is launched alone, which may read nothing that is
// marked, as a mean's does. Each dimension that has the latest length is taken to be that
// one, unless that makes a value larger than the forward pass had, as chance can.
func (e *Engine) padGradient(t *trace) *padding.Graph {
	if t.ops > 1 || !t.values[len(t.values)-1].site.Backward {
		return nil
	}
	g := padding.Pad(t.graph, t.scalars, func(node int) []padding.Mark {
		v := t.values[node]
		if v.marks != nil {
			return v.marks
		}
		marks := make([]padding.Mark, len(v.Dims))
		for d, n := range v.Dims {
			if n == e.latestBound.size {
				marks[d] = e.latestBound.Mark
			}
		}
		return marks
	})
	if g == nil || largestValue(g.Graph) > e.latestBound.largest {
		return nil
	}
	return g
}

func largestValue(g *ir.Graph) (most int) {
	for _, n := range g.Nodes {
		most = max(most, ir.Count(n.Type.Dims))
	}
	return most
}

// compiled is the graph that is keyed and compiled. Only the emulator's has copies of its inputs to donate.
func (t *trace) compiled() *ir.Graph {
	if t.padded != nil && t.device().compiler() == nil {
		return t.padded.Graph
	}
	return t.graph
}

// link makes a padded launch's executable take and give true shapes.
func (l *launch) link() (err error) {
	if native, ok := l.x.program.(backend.Compiled); ok {
		types, cropped := make([]ir.Type, len(l.outputs)), *l.x
		for i, b := range l.outputs {
			types[i] = b.typ
		}
		cropped.program = native.Cropped(types)
		l.x = &cropped
		return nil
	}
	linked := l.padded.Link(l.x.Executable)
	l.x = &executable{Executable: linked, Plan: event.NewPlan(linked, l.device.engine.chip.Size)}
	l.sites ^= l.padded.Copies()
	l.x.program, err = l.outputs[0].backend.Load(linked)
	return err
}
