package autograd

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Snapshot is how some tensors were linked at one moment, with their gradients and the graphs
// behind them. It has none of their values, and takes no reference.
type Snapshot struct {
	// Tensors has all that it has found.
	Tensors []*core.Tensor

	tensors map[*core.Tensor]tensorState
	nodes   map[*Node]Node
	unmet   map[*Region]int
	saves   map[*Save]Save
}

type tensorState struct {
	ir.Type
	store *core.Storage
	views []core.View
	history
}

// TakeSnapshot copies the links of all that the roots lead to.
func TakeSnapshot(roots []*core.Tensor) *Snapshot {
	s := &Snapshot{tensors: map[*core.Tensor]tensorState{}, nodes: map[*Node]Node{}, unmet: map[*Region]int{}, saves: map[*Save]Save{}}
	noteSaves := func(saves []Save) {
		for i := range saves {
			s.saves[&saves[i]] = saves[i]
		}
	}
	search := &Search{}
	for _, t := range roots {
		push(search, t)
		search.run(func(found any) {
			switch p := found.(type) {
			case *core.Tensor:
				s.Tensors = append(s.Tensors, p)
				s.tensors[p] = tensorState{Type: p.Type, store: p.Store, views: p.Views, history: historyOf(p)}
			case *Node:
				s.nodes[p] = *p
				noteSaves(p.Saves)
				push(search, p.Leaf)
			case *Region:
				s.unmet[p] = p.unmet
				noteSaves(p.inputs)
			}
		})
	}
	return s
}

// Restore puts the links back, and revives what has died. The storages must have their values
// again. Each tensor gets a reference in the call's scratch.
func (s *Snapshot) Restore(ctx *core.Context) {
	for t, was := range s.tensors {
		t.Rehouse(was.Type, was.store, was.views)
		ctx.Lend(t)
	}
	s.reviveNodes()
	s.relinkTensors()
	for save, was := range s.saves {
		dropSaved(save.t)
		*save = was
		holdSaved(save.t)
	}
	for r, unmet := range s.unmet {
		r.unmet = unmet
	}
	for n, was := range s.nodes {
		n.Saves, n.spent, n.Leaf, n.Hooks = was.Saves, was.spent, was.Leaf, was.Hooks
	}
	for n := range s.nodes {
		n.Release()
	}
}

// reviveNodes gives every node one more reference. One that had died gets its edges back.
func (s *Snapshot) reviveNodes() {
	var revived []*Node
	for n := range s.nodes {
		if n.Retain().refs == 1 {
			revived = append(revived, n)
		}
	}
	for _, n := range revived {
		n.Edges = s.nodes[n].Edges
		for _, e := range n.Edges {
			e.To.Retain()
		}
	}
}

func (s *Snapshot) relinkTensors() {
	for t, was := range s.tensors {
		if IsLeaf(t) {
			historyOf(t).node.Leaf = nil
		}
		SetNode(t, was.node)
		SetGrad(t, nil)
		SetGradRows(t, nil)
		ForgetBase(t)
		h := editHistory(t)
		h.base, h.fromBase, h.version = was.base.Retain(), was.fromBase, was.version
	}
	// A gradient that has moved to another tensor had to leave that one first.
	for t, was := range s.tensors {
		SetGrad(t, was.grad)
		SetGradRows(t, was.gradRows)
	}
}
