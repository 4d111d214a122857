package stablehlo

import "github.com/gotpu/gotpu/internal/ir"

// inline prints a graph's nodes, once they are legalized, and returns its outputs.
func (p *printer) inline(source *ir.Graph, params, scalars []value) (outputs []value) {
	g := legalize(source)
	values := make([]value, len(g.Nodes))
	barriers := map[string]value{}
	for i, live := range g.live() {
		if !live {
			continue
		}
		n := g.Nodes[i]
		if source == p.graph {
			p.locate(g.origins[i])
		}
		switch n.Prim {
		case ir.Param:
			values[i] = params[n.Attr[0]]
		case ir.Scalar:
			values[i] = p.convert(scalars[n.Attr[0]], n.Type.DType)
		default:
			args := make([]value, len(n.Args))
			for j, a := range n.Args {
				args[j] = values[a]
				if g.needsBarrier(i, a) {
					args[j] = p.behindBarrier(values[a], barriers)
				}
			}
			switch {
			case n.Prim.IsRagged():
				values[i] = p.ragged(n, args, operandShardings(source, g.origins[i]))
			case n.Prim == ir.Reshape && n.Sharding != nil:
				values[i] = p.reshapeShards(n, args[0], source.Nodes[n.Attr[0]].Sharding)
			default:
				values[i] = p.node(n, args)
			}
		}
		if isConstrained(n) {
			values[i] = p.constrain(values[i], n.Sharding)
		}
	}
	for _, out := range g.Outputs {
		outputs = append(outputs, values[out])
	}
	return outputs
}

func operandShardings(g *ir.Graph, node int) (shardings []*ir.Sharding) {
	for _, arg := range g.Nodes[node].Args {
		shardings = append(shardings, g.Nodes[arg].Sharding)
	}
	return shardings
}

// isConstrained reports whether XLA is told a node's sharding, and not left to infer one. It could
// split a pooling's planes, and gives wrong numbers for the gradient of an average if it does.
func isConstrained(n ir.Node) bool {
	return n.Prim == ir.Reshard || n.Sharding != nil && (n.Prim == ir.Const || n.Prim == ir.Iota || n.Prim.IsPool())
}
