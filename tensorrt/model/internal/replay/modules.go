package replay

// An exported graph has no calls of modules, only the path of the module that ran each node. While %numerics
// watches, a run of nodes inside one module counts as a call of it. Its input is the first computed tensor
// that the run's first node reads, and its output is the first result of the last node.

import (
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
)

// moduleCalls has the calls that have begun and not returned, the outermost first.
type moduleCalls []moduleCall

type moduleCall struct {
	dispatch.Origin
	dispatch.Entered
}

// enter begins a call of each module that a node is the first in. Values from firstComputed on are nodes' results.
func (calls *moduleCalls) enter(n *pt2.Node, frame []any, firstComputed int) {
	var input *dispatch.Handle
	for _, arg := range n.Args {
		if ref, isRef := arg.(pt2.Ref); isRef && input == nil && int(ref) >= firstComputed {
			input, _ = frame[ref].(*dispatch.Handle)
		}
	}
	var caller dispatch.Origin
	if len(*calls) > 0 {
		caller = (*calls)[len(*calls)-1].Origin
	}
	for end := len(caller.Module) + 1; end <= len(n.Module); end++ {
		path := n.Module[:end]
		if !within(n.Module, path) || event.ModuleType(path, n.ModuleTypes) == "" { // as a ModuleList's is
			continue
		}
		called := dispatch.Origin{At: n.At, Module: path, ModuleTypes: n.ModuleTypes}
		*calls = append(*calls, moduleCall{Origin: called, Entered: called.Monitor(caller, input)})
		caller = called
	}
}

// leave ends each call that the next node is not in. The output may be nil.
func (calls *moduleCalls) leave(next string, output *dispatch.Handle) {
	for last := len(*calls) - 1; last >= 0 && !within(next, (*calls)[last].Module); last-- {
		(*calls)[last].Returns(output)
		*calls = (*calls)[:last]
	}
}

func within(path, outer string) bool {
	rest, found := strings.CutPrefix(path, outer)
	return found && (rest == "" || rest[0] == '.')
}

// runMonitored is runNodes for a whole program, whose modules the runtime's monitor is told of.
func (m *Machine) runMonitored(g *pt2.Graph, frame []any) {
	var calls moduleCalls
	for i := range g.Nodes {
		n, next := &g.Nodes[i], ""
		if i+1 < len(g.Nodes) {
			next = g.Nodes[i+1].Module
		}
		calls.enter(n, frame, g.Inputs)
		m.node(n, frame)
		var output *dispatch.Handle
		if len(n.Results) > 0 && n.Results[0].Ref != pt2.Nowhere {
			output, _ = frame[n.Results[0].Ref].(*dispatch.Handle)
		}
		calls.leave(next, output)
	}
}
