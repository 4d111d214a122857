package profiler

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/event"
)

// Inputs counts the nodes that come before the kernels.
func (p Program) Inputs() int {
	if first := slices.IndexFunc(p.Nodes, func(n Node) bool { return n.Kind != "input" }); first >= 0 {
		return first
	}
	return len(p.Nodes)
}

// Module returns the name of the innermost module that has a part in all of a kernel's ops.
func (n Node) Module() string {
	if len(n.Ops) == 0 {
		return ""
	}
	shared := n.Ops[0].Module
	for _, op := range n.Ops {
		shared = CommonModule(shared, op.Module)
	}
	return event.ModuleName(shared, n.Ops[0].ModuleTypes)
}

// shortName leaves out the overload, and has ∇ before a gradient's.
func (op Op) shortName() string {
	name, _, _ := strings.Cut(op.Name, ".")
	if op.Backward {
		return "∇" + name
	}
	return name
}

// OpNames returns up to most short names, and then a count of the rest.
func OpNames(ops []Op, most int) []string {
	var names []string
	for _, op := range ops[:min(len(ops), most)] {
		names = append(names, op.shortName())
	}
	if len(ops) > most {
		names = append(names, fmt.Sprintf("+%d", len(ops)-most))
	}
	return names
}

// Main returns the index of the program that is most worth a look: the one with
// the most kernel launches, among those with more than one op if there are any.
func (g Graph) Main() int {
	best := 0
	weight := func(p Program) []int { return []int{min(p.Ops, 2), p.Launches * p.Kernels} }
	for i, p := range g.Programs {
		if slices.Compare(weight(p), weight(g.Programs[best])) > 0 {
			best = i
		}
	}
	return best
}

// CommonModule returns the innermost module that has the modules at both paths within it.
func CommonModule(a, b string) string {
	for a != "" && b != a && !strings.HasPrefix(b, a+".") {
		a = a[:max(strings.LastIndexByte(a, '.'), 0)]
	}
	return a
}
