package replay

// This file finds a graph's attention, so that a caller can compute it another way.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
)

// An Attention is a node of scaled_dot_product_attention.
type Attention struct {
	Node *pt2.Node
	// Copies is how often the graph repeats each head of the key and the value, for grouped queries.
	Copies int
	// Causal is set if the node says so, or if its mask is made by comparing positions.
	Causal bool
}

// Attentions lists those that a graph runs itself, and not through the graphs in it.
func Attentions(g *pt2.Graph) (all []Attention) {
	makers := makers{}
	for i := range g.Nodes {
		n := &g.Nodes[i]
		if n.Name() == "scaled_dot_product_attention" && n.Widening == nil && len(n.Args) >= 3 {
			a := Attention{Node: n, Copies: 1}
			if copies := makers.copies(n.Args[1]); copies == makers.copies(n.Args[2]) {
				a.Copies = copies
			}
			a.Causal = n.Argument(5, "is_causal") == true || makers.ordersPositions(n.Argument(3, "attn_mask"), map[*pt2.Node]bool{})
			all = append(all, a)
		}
		for _, r := range n.Results {
			makers[r.Ref] = n
		}
	}
	return all
}

// makers has the node that makes each value.
type makers map[pt2.Ref]*pt2.Node

// of returns nil for an argument that no node makes.
func (m makers) of(arg any) *pt2.Node {
	if ref, isValue := arg.(pt2.Ref); isValue {
		return m[ref]
	}
	return nil
}

// copies knows transformers' repeat_kv, which expands [batch, heads, 1, length, size] and joins the heads with their copies.
func (m makers) copies(arg any) int {
	n := m.of(arg)
	for n != nil && slices.Contains([]string{"reshape", "view", "_unsafe_view", "clone", "contiguous"}, n.Name()) {
		n = m.of(n.Argument(0, "self"))
	}
	if n == nil || n.Name() != "expand" {
		return 1
	}
	if sizes, _ := n.Argument(1, "size").([]any); len(sizes) == 5 {
		if copies, isFixed := sizes[2].(int); isFixed {
			return max(copies, 1)
		}
	}
	return 1
}

// ordersPositions reports whether a value comes from a triangle, or from asking which of two tensors is the greater.
func (m makers) ordersPositions(arg any, seen map[*pt2.Node]bool) bool {
	n := m.of(arg)
	if n == nil || seen[n] {
		return false
	}
	seen[n] = true
	if slices.Contains([]string{"aten.le.Tensor", "aten.lt.Tensor", "aten.ge.Tensor", "aten.gt.Tensor", "aten.tril", "aten.triu"}, n.Target) {
		return true
	}
	return slices.ContainsFunc(n.Args, func(arg any) bool { return m.ordersPositions(arg, seen) })
}

// A Substitute runs in the place of an attention. It borrows its arguments, of which the mask may be nil, and returns a new handle.
type Substitute func(query, key, value, mask *dispatch.Handle, scale float64) *dispatch.Handle

func (s *step) substitute(f Substitute) []any {
	argument := func(position int, name string) any {
		last := len(s.args) - 1
		if named, hasNames := s.args[last].(dispatch.Keywords); hasNames && position >= last {
			return named[name]
		} else if position <= last {
			return s.args[position]
		}
		return nil
	}
	mask, _ := argument(3, "attn_mask").(*dispatch.Handle)
	scale, _ := argument(6, "scale").(float64)
	return []any{f(s.tensor(0), s.tensor(1), s.tensor(2), mask, scale)}
}
