package kernelcheck

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

// A key is the same for nodes that are the same Mosaic module on the same kind of device.
type key [sha256.Size]byte

// A kernel is a Mosaic module, and the nodes of a graph that call it. The first of them is the one that is checked.
type kernel struct {
	key   key
	name  string
	nodes []int
}

func (k kernel) is(other kernel) bool { return k.key == other.key }

// kernelsOf leaves out those that Mosaic is never given.
func (c *Compiler) kernelsOf(g *ir.Graph) (kernels []kernel) {
	for i, n := range g.Nodes {
		if n.Prim != ir.Custom || ir.Count(n.Type.Dims) == 0 {
			continue
		}
		text := fmt.Append(nil, c.Target(backend.Options{}), n.Type, n.Sharding)
		for _, number := range n.Attr {
			text = binary.AppendVarint(text, int64(number))
		}
		k := kernel{key: sha256.Sum256(text), nodes: []int{i}}
		if at := slices.IndexFunc(kernels, k.is); at >= 0 {
			kernels[at].nodes = append(kernels[at].nodes, i)
		} else if _, err := stablehlo.Mosaic(n); err == nil {
			grid, _ := ir.GridOf(n.Attr)
			k.name = grid.Name
			kernels = append(kernels, k)
		}
	}
	return kernels
}

// withPlain returns a copy of a graph, node for node, in which some kernels are plain.
func withPlain(g *ir.Graph, kernels []kernel) *ir.Graph {
	changed := &ir.Graph{Nodes: slices.Clone(g.Nodes), Outputs: g.Outputs, Donated: g.Donated}
	for _, k := range kernels {
		attr := ir.PlainGrid(g.Nodes[k.nodes[0]].Attr)
		for _, node := range k.nodes {
			changed.Nodes[node].Attr = attr
		}
	}
	return changed
}

// alone returns a graph that takes a kernel's operands, and only calls it.
func alone(g *ir.Graph, k kernel) *ir.Graph {
	call, only := g.Nodes[k.nodes[0]], new(ir.Graph)
	for i, arg := range call.Args {
		operand := ir.Node{Prim: ir.Scalar, Type: g.Nodes[arg].Type}
		if i < ir.GridInputs(call.Attr) {
			operand.Prim, operand.Sharding = ir.Param, g.Nodes[arg].Sharding
		}
		only.Nodes = append(only.Nodes, operand)
	}
	call.Args = ir.Others(len(call.Args), nil)
	only.Outputs = []int{len(only.Nodes)}
	only.Nodes = append(only.Nodes, call)
	return only
}
