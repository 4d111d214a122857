package stablehlo

import (
	"fmt"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// CheckForTPU returns an error that names the first op of a graph which a TPU's compiler is known to
// refuse. That spells most 64-bit arithmetic out in 32 bits, but not these. The sites may be nil.
func CheckForTPU(source *ir.Graph, sites []*event.Site) error {
	g := legalize(source)
	for i, live := range g.live() {
		what := ""
		if live {
			what = refusal(g.Nodes[i])
		}
		if what == "" {
			continue
		}
		op := "it"
		if origin := g.origins[i]; sites != nil && sites[origin] != nil {
			op = describeSite(sites[origin])
		}
		return fmt.Errorf("a TPU cannot run %s, since it needs %s, or move its operands to device cpu", op, what)
	}
	return nil
}

func describeSite(site *event.Site) string {
	text := "aten." + site.Op
	if site.Backward {
		text = "the gradient of " + text
	}
	if site.At.Line > 0 {
		text += " at " + site.At.String()
	}
	return text
}

// refusal says what a node needs that a TPU lacks, and the remedy. It is empty if there is nothing.
func refusal(n ir.Node) string {
	switch {
	case n.Prim == ir.FFT && n.Type.DType == ir.Float64:
		return "an FFT in Complex128; Cast to Float32 or Complex64"
	case n.Prim == ir.Dot && n.Type.DType == ir.Int64:
		return "a matmul in Int64; Cast to Int32"
	case n.Prim == ir.Conv && n.Type.DType == ir.Int64:
		return "a convolution in Int64; Cast to Int32"
	case n.Prim == ir.Custom:
		_, body := ir.GridOf(n.Attr)
		g := legalize(body)
		for i, live := range g.live() {
			if live && refusal(g.Nodes[i]) != "" {
				return refusal(g.Nodes[i])
			}
		}
	}
	return ""
}
